/* PMIx runs over loopback TCP, where any user of the host can connect. libpmix believes what a peer
 * says of its user, and one that stays silent stalls it. So its own port is closed, and ranks come
 * through another, where the kernel says who they are. */
#ifndef LATTICE_SERVICE_WIREUP_PMIX_SEAL_H
#define LATTICE_SERVICE_WIREUP_PMIX_SEAL_H

#include <stdbool.h>
#include <stdint.h>

#include <lattice/error.h>

/* Whether the other end of a connection on loopback belongs to this process's user. */
lattice_status lattice__loopback_is_own(int fd, bool *is_own, lattice_error *error);

/* Puts a Unix socket at `path` in the place of this process's listener on `port`, and ends the
 * connections that it has accepted. Its owner must not wait for it with epoll. */
lattice_status lattice__seal_port(uint16_t port, const char *path, lattice_error *error);

#endif
