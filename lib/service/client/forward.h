#ifndef LATTICE_SERVICE_CLIENT_FORWARD_H
#define LATTICE_SERVICE_CLIENT_FORWARD_H

#include <lattice/forward.h>

#include "service/client/client.h"
#include "system/net/dialogue.h"
#include "system/net/listener.h"

struct lattice_forward {
    lattice_client *client;
    struct lattice__arena arena;
    PB(PortRequest) request;
    PB(JobPort) *found; /* NULL if it is unchecked. */
    bool takes_anyone;

    struct lattice__listener listener;
    struct lattice__request watch; /* It listens until this is done. */
    PB(AllocationState) job_state;

    struct lattice__list connections, lines;
    size_t connection_count;
    size_t server;           /* That the next connection tries first. */
    lattice_error complaint; /* The last, until a connection is made. */
};

/* forward_connection.c: each is a call of Forward. */

/* Takes `fd`. */
void lattice__forward_add_connection(lattice_forward *forward, int fd);
void lattice__forward_drop_connections(lattice_forward *forward);
/* Logs why a connection failed, unless the one before it failed in the same way. */
void lattice__forward_complain(lattice_forward *forward, const lattice_error *failure);

#endif
