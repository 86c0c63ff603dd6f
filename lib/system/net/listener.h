/* Accepts connections. */
#ifndef LATTICE_SYSTEM_NET_LISTENER_H
#define LATTICE_SYSTEM_NET_LISTENER_H

#include "system/net/transport.h"

/* Set the first three members, and zero the rest. */
struct lattice__listener {
    /* Takes the descriptor. */
    void (*accepted)(struct lattice__listener *listener, int fd);
    /* While this says no, connections wait. */
    bool (*has_room)(struct lattice__listener *listener);
    void *userdata;

    struct lattice__endpoint endpoint; /* With the port that was chosen, in place of 0. */
    struct lattice__watch *watch;
    struct lattice__timer *pause;
    struct lattice__list link; /* For its owner. */
    int fd;
};

lattice_status lattice__listener_open(struct lattice__listener *listener,
                                      const struct lattice__network *network,
                                      const struct lattice__endpoint *endpoint,
                                      lattice_error *error);
/* Also after a failure to open. */
void lattice__listener_close(struct lattice__listener *listener);

#endif
