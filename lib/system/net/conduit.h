/* StepPackets over a connection. On a network they are sealed with a key that both ends hold, so a
 * packet that arrives comes from a holder of the key, in order, and is no replay. */
#ifndef LATTICE_SYSTEM_NET_CONDUIT_H
#define LATTICE_SYSTEM_NET_CONDUIT_H

#include "core/message/message.h"
#include "system/os/loop.h"

enum {
    LATTICE__CONDUIT_KEY_BYTES = 32
};

struct lattice__conduit;

/* None is called from within a call to the conduit, and each may free it. */
struct lattice__conduit_ops {
    /* `packet` is lent. */
    void (*on_packet)(struct lattice__conduit *conduit, PB(StepPacket) *packet, void *userdata);
    /* The last call, which comes after all that the peer sent. The owner should free it. */
    void (*on_closed)(struct lattice__conduit *conduit, const char *cause, void *userdata);
    /* All that was sent has left, and the peer has proved its key, if it needs one. May be NULL. */
    void (*on_drained)(struct lattice__conduit *conduit, void *userdata);
};

struct lattice__conduit_options {
    struct lattice__loop *loop;
    const struct lattice__conduit_ops *ops;
    void *userdata;
    const uint8_t *key; /* Copied. NULL for a Unix socket, which is not sealed. */
    size_t limit_bytes; /* Of one packet from the peer. */
    /* With a key: how long the peer has to prove that it holds it, and how long its host may stay
     * silent after that. A process that is merely stopped is not given up. */
    uint64_t patience_ms;
};

/* These give NULL when memory runs out. The first takes `fd` even so. */
struct lattice__conduit *lattice__conduit_open(const struct lattice__conduit_options *options,
                                               int fd);
/* `host` is an address or a name. Packets can be sent at once, and a failure comes later. */
struct lattice__conduit *lattice__conduit_dial(const struct lattice__conduit_options *options,
                                               const char *host, uint16_t port);
/* Like lattice__conduit_open(), for the end that has called connect(), which may be under way. */
struct lattice__conduit *
lattice__conduit_open_dialled(const struct lattice__conduit_options *options, int fd);
/* What has not left is lost, but for what the kernel takes at once. Accepts NULL. */
void lattice__conduit_free(struct lattice__conduit *conduit);

/* Packets of one turn of the loop leave together. */
void lattice__conduit_send(struct lattice__conduit *conduit, const PB(StepPacket) *packet);
/* The bytes that have not left yet. */
size_t lattice__conduit_get_backlog(const struct lattice__conduit *conduit);
/* While it is paused, neither packets nor the end of the connection are delivered. */
void lattice__conduit_pause(struct lattice__conduit *conduit, bool is_paused);
/* Gives it another owner, for instance once its first packet has said what it is for. */
void lattice__conduit_hand_over(struct lattice__conduit *conduit,
                                const struct lattice__conduit_ops *ops, void *userdata);

#endif
