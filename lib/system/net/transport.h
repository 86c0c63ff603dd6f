/* A connected socket with its buffers. It asks for output only as fast as the peer takes it. */
#ifndef LATTICE_SYSTEM_NET_TRANSPORT_H
#define LATTICE_SYSTEM_NET_TRANSPORT_H

#include "base/buffer.h"
#include "system/os/loop.h"

/* Once this much output waits, a producer should stop. */
enum {
    LATTICE__TRANSPORT_FULL_BYTES = 64 * 1024
};

struct lattice__transport;

struct lattice__transport_ops {
    /* Takes what it can from `input`, and adds to `output`. False breaks the connection. */
    bool (*pump)(struct lattice__transport *transport);
    /* The last call, from which the owner should close it. `cause` is an errno value, or 0. */
    void (*broken)(struct lattice__transport *transport, int cause);
};

struct lattice__transport {
    const struct lattice__transport_ops *ops;
    struct lattice__buffer input, output;
    struct lattice__loop *loop;
    struct lattice__watch *watch;
    struct lattice__task flush;
    int fd;
    bool is_ending; /* Set by the owner: send what is there, and then wait for the peer to close. */
};

/* Takes `fd`, even if it fails for lack of memory. */
bool lattice__transport_open(struct lattice__transport *transport, struct lattice__loop *loop,
                             int fd, const struct lattice__transport_ops *ops);
/* Not from within `pump`. Does nothing to a zeroed transport. */
void lattice__transport_close(struct lattice__transport *transport);
/* Has `pump` called soon. */
void lattice__transport_wake(struct lattice__transport *transport);

#endif
