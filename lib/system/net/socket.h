/* Endpoints, and sockets on them. Every descriptor is non-blocking and closed on exec. */
#ifndef LATTICE_SYSTEM_NET_SOCKET_H
#define LATTICE_SYSTEM_NET_SOCKET_H

#include <limits.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <sys/socket.h>

#include <lattice/error.h>

#include "base/arena.h"

#define LATTICE__SYSTEM_SOCKET "/run/lattice/api.sock"

struct lattice__endpoint {
    char text[PATH_MAX]; /* "unix:PATH" or "http://ADDRESS:PORT" */
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } address;
};

/* Also takes "unix://PATH", "/PATH" and "ADDRESS:PORT". Refuses any address beyond loopback, since
 * the connection is not encrypted. */
lattice_status lattice__endpoint_parse(const char *text, struct lattice__endpoint *endpoint,
                                       lattice_error *error);
/* NULL for a TCP endpoint. */
const char *lattice__endpoint_get_path(const struct lattice__endpoint *endpoint);

/* Port 0 is replaced in `endpoint` by the one chosen. A socket file that nobody serves is
 * replaced, and the new one is open to every user. */
lattice_status lattice__socket_listen(struct lattice__endpoint *endpoint, int *fd,
                                      lattice_error *error);
/* These return a descriptor, or -1 with errno set. A TCP connection may still be under way. */
int lattice__socket_connect(const struct lattice__endpoint *endpoint);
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
