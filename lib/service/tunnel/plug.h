/* The TCP socket at either end of a forwarded connection. Each direction ends by itself. */
#ifndef LATTICE_SERVICE_TUNNEL_PLUG_H
#define LATTICE_SERVICE_TUNNEL_PLUG_H

#include "base/buffer.h"
#include "system/os/loop.h"

struct lattice__plug;

struct lattice__plug_ops {
    /* `size` is 0 at the end of the data. */
    void (*on_data)(struct lattice__plug *plug, uint8_t *data, size_t size);
    /* After each turn of reading and writing. Only this one may close the plug. */
    void (*on_turn)(struct lattice__plug *plug);
};

struct lattice__plug {
    const struct lattice__plug_ops *ops;
    struct lattice__watch *watch; /* NULL unless it is open. */
    int fd;
    struct lattice__buffer backlog;
    size_t sent_bytes; /* Of the backlog. */
    bool is_paused, is_finishing, was_reset;

    bool has_read_all, has_written_all;
    bool is_deaf; /* The peer takes no more, so writes are dropped. What it sent is still read. */
    int failure;  /* The errno value with which reading ended, or 0. */
};

/* It starts paused. Takes `fd`, even if it fails for lack of memory. */
bool lattice__plug_open(struct lattice__plug *plug, struct lattice__loop *loop, int fd,
                        const struct lattice__plug_ops *ops);
/* Unless it was finished and has written all, the peer gets a reset, so that it cannot take a part
 * for the whole. Does nothing to a zeroed plug. */
void lattice__plug_close(struct lattice__plug *plug);

/* These call nothing back. */
void lattice__plug_pause(struct lattice__plug *plug, bool is_paused);
void lattice__plug_write(struct lattice__plug *plug, const void *data, size_t size);
/* Ends the data, after the backlog. */
void lattice__plug_finish(struct lattice__plug *plug);

#endif
