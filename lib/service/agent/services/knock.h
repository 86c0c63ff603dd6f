/* One TCP or HTTP probe of a port. It never blocks. */
#ifndef LATTICE_SERVICE_AGENT_SERVICES_KNOCK_H
#define LATTICE_SERVICE_AGENT_SERVICES_KNOCK_H

#include "system/net/endpoint.h"
#include "system/os/loop.h"

struct lattice__knock;

struct lattice__knock_order {
    union lattice__address address;
    const char *path; /* NULL if a connection is enough. */
    uint64_t timeout_ms;
    /* Called once, later, and may free the knock. `failure` is NULL if it passed. */
    void (*done)(const char *failure, bool was_refused, void *userdata);
    void *userdata;
};

/* Takes `fd`, a new non-blocking socket. NULL when memory runs out. After `done` it goes on reading
 * for a while, so that a server does not log a reset for each probe. */
struct lattice__knock *lattice__knock_new(struct lattice__loop *loop, int fd,
                                          const struct lattice__knock_order *order);
/* Accepts NULL. */
void lattice__knock_free(struct lattice__knock *knock);

/* The size is 0 unless `text` is a numeric address. */
socklen_t lattice__address_of(const char *text, uint32_t port, union lattice__address *address);

#endif
