/* Sockets. Every descriptor is non-blocking and closed on exec. */
#ifndef LATTICE_SYSTEM_NET_SOCKET_H
#define LATTICE_SYSTEM_NET_SOCKET_H

#include <sys/socket.h>

#include "system/net/endpoint.h"

/* Port 0 is replaced in `endpoint` by the one chosen. A socket file that nobody serves is
 * replaced, and the new one is open to every user. `interface` may be NULL. */
lattice_status lattice__socket_listen(struct lattice__endpoint *endpoint, const char *interface,
                                      int *fd, lattice_error *error);
/* Fails unless this host has it. Accepts NULL. */
lattice_status lattice__interface_check(const char *interface, lattice_error *error);
/* These return a descriptor, or -1 with errno set. A TCP connection may still be under way. */
int lattice__socket_connect(const union lattice__address *address, const char *interface);
int lattice__socket_accept(int listener, bool is_tcp);
/* For a path of any length. `type` is SOCK_STREAM or SOCK_SEQPACKET. */
int lattice__unix_listen(const char *path, int type);
int lattice__unix_connect(const char *path, int type);

/* The process that connected to a Unix socket, as the kernel saw it. */
struct lattice__peer {
    uint32_t uid, gid;
    uint32_t *groups;
    size_t group_count;
};
lattice_status lattice__socket_read_peer(int fd, struct lattice__arena *arena,
                                         struct lattice__peer *peer, lattice_error *error);

#endif
