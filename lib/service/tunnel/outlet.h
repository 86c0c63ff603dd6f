/* The agent's ends of the tunnels on its stream. Each is a conduit to a step's socket. */
#ifndef LATTICE_SERVICE_TUNNEL_OUTLET_H
#define LATTICE_SERVICE_TUNNEL_OUTLET_H

#include "system/net/channel.h"

/* For each new stream, set the first three members and zero the rest. */
struct lattice__outlets {
    struct lattice__loop *loop;
    struct lattice__stream *stream;
    const char *spool;
    struct lattice__list all, waiting_tasks;
    struct lattice__task resume;
};

void lattice__outlets_take(struct lattice__outlets *outlets, const PB(Tunnel) *message);
/* For others who send much on the stream. If it is behind, `task` is deferred once that is over,
 * unless it is cancelled. It must be deferred in no other way. */
bool lattice__outlets_are_behind(struct lattice__outlets *outlets, struct lattice__task *task);
/* For when the stream has ended. The steps wait for their clients to come back. */
void lattice__outlets_close(struct lattice__outlets *outlets);

#endif
