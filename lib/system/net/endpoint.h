/* Where a server is, or where to listen. */
#ifndef LATTICE_SYSTEM_NET_ENDPOINT_H
#define LATTICE_SYSTEM_NET_ENDPOINT_H

#include <limits.h>
#include <netinet/in.h>
#include <stdbool.h>

#include <lattice/error.h>

#include "base/arena.h"

#define LATTICE__SYSTEM_SOCKET "/run/lattice/api.sock"
#define LATTICE__AGENT_SOCKET "/run/lattice/agent.sock"

enum {
    LATTICE__API_PORT = 50051,
    LATTICE__QUORUM_PORT = 9000,
};

union lattice__address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct lattice__endpoint {
    char text[PATH_MAX];            /* "unix:PATH", "http://HOST:PORT" or "https://HOST:PORT" */
    char host[256];                 /* Without the brackets of an IPv6 address. */
    union lattice__address address; /* Of no family if the host is a name. */
    uint16_t port;
    bool is_tls;
};

/* Also takes "unix://PATH", "/PATH" and, for plain HTTP, "ADDRESS:PORT". Refuses plain HTTP beyond
 * loopback. */
lattice_status lattice__endpoint_parse(const char *text, struct lattice__endpoint *endpoint,
                                       lattice_error *error);
/* Reads "[https://]HOST[:PORT]". */
lattice_status lattice__endpoint_parse_tls(const char *text, uint16_t default_port,
                                           struct lattice__endpoint *endpoint,
                                           lattice_error *error);
void lattice__endpoint_set_port(struct lattice__endpoint *endpoint, uint16_t port);

/* NULL for a TCP endpoint. */
const char *lattice__endpoint_get_path(const struct lattice__endpoint *endpoint);
/* "HOST:PORT", of a TCP endpoint. */
const char *lattice__endpoint_get_authority(const struct lattice__endpoint *endpoint);
bool lattice__endpoint_is_wildcard(const struct lattice__endpoint *endpoint);

/* The servers of one cluster, which are tried in turn. */
struct lattice__endpoints {
    struct lattice__endpoint *items;
    size_t count, current;
    bool has_tls;
};
/* Reads endpoints that are separated by commas. */
lattice_status lattice__endpoints_parse(const char *text, struct lattice__arena *arena,
                                        struct lattice__endpoints *endpoints, lattice_error *error);
/* Joins a list that is ended by NULL in that way. NULL when memory runs out. */
char *lattice__endpoints_join(const char *const *list, struct lattice__arena *arena);

#endif
