/* Whose a TCP socket in this network namespace is, as the kernel's sock_diag tells. */
#ifndef LATTICE_SYSTEM_NET_SOCKET_OWNER_H
#define LATTICE_SYSTEM_NET_SOCKET_OWNER_H

#include "system/net/endpoint.h"

struct lattice__socket_owner {
    /* False if there is no such socket, or no process has it: it is closed, or not yet accepted. */
    bool is_known;
    uint32_t uid;
};

/* Of the listener that a connection to `address` would reach. */
lattice_status lattice__listener_find_owner(const union lattice__address *address,
                                            struct lattice__socket_owner *owner,
                                            lattice_error *error);
/* Of the other end of a connection. */
lattice_status lattice__peer_find_owner(int fd, struct lattice__socket_owner *owner,
                                        lattice_error *error);

#endif
