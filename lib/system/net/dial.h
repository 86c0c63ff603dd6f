/* Connects without holding up the loop, trying each address of a host in turn. */
#ifndef LATTICE_SYSTEM_NET_DIAL_H
#define LATTICE_SYSTEM_NET_DIAL_H

#include "system/net/endpoint.h"
#include "system/os/loop.h"

/* Gives a connected descriptor, or -1 and the cause. The dial is gone by then. */
typedef void (*lattice__dialled_fn)(int fd, const char *cause, void *userdata);

/* Calls `done` once, later. `interface` may be NULL, and binds only TLS. NULL: no memory. */
struct lattice__dial *lattice__dial_start(struct lattice__loop *loop,
                                          const struct lattice__endpoint *endpoint,
                                          const char *interface, lattice__dialled_fn done,
                                          void *userdata);
/* Accepts NULL. */
void lattice__dial_cancel(struct lattice__dial *dial);

#endif
