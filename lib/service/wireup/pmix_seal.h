/* PMIx runs over loopback TCP, where any user of the host can connect. libpmix believes what a peer
 * says of its user, and one that stays silent stalls it. So its own port is sealed, and ranks come
 * through another, where the kernel says who they are. */
#ifndef LATTICE_SERVICE_WIREUP_PMIX_SEAL_H
#define LATTICE_SERVICE_WIREUP_PMIX_SEAL_H

#include <stdbool.h>
#include <stdint.h>

#include <lattice/error.h>

/* Whether the other end of a connection on loopback belongs to this process's user. */
lattice_status lattice__loopback_is_own(int fd, bool *is_own, lattice_error *error);

/* A sealed listener hears only from one source port, which no other user can have. */
struct lattice__seal {
    int holder; /* Keeps `source_port`, and so stays open as long as the listener. */
    uint16_t source_port, port;
    uint32_t connection_count;
};

/* Seals this process's listener on `port`, and ends the connections that it has accepted. */
lattice_status lattice__seal_apply(struct lattice__seal *seal, uint16_t port, lattice_error *error);
lattice_status lattice__seal_connect(struct lattice__seal *seal, int *fd, lattice_error *error);

#endif
