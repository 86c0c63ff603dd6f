/* The flow control of one tunnel between the leader and an agent. It depends on neither the client
 * nor the step, so they can stall only their own tunnel, and never the stream that all share. */
#ifndef LATTICE_SERVICE_TUNNEL_CREDIT_H
#define LATTICE_SERVICE_TUNNEL_CREDIT_H

#include "core/message/message.h"

enum {
    LATTICE__TUNNEL_MESSAGE_BYTES = 256 << 10,
    LATTICE__TUNNEL_CREDIT_BYTES = 512 << 10,
    LATTICE__TUNNEL_INSTALMENT_BYTES = 128 << 10, /* What a Tunnel of no kind gives back. */
    LATTICE__TUNNEL_OVERHEAD_BYTES = 64, /* Of each message, so that empty ones count too. */
};

#define PB_TUNNEL(KIND, ...) PB_OF_KIND(Tunnel, tunnel, PB_KIND(TUNNEL, KIND), __VA_ARGS__)

struct lattice__credit {
    size_t spent_bytes; /* Sent, and not yet passed on by the other end. */
    size_t owed_bytes;  /* Received, and not yet credited to the other end. */
};

static inline size_t lattice__credit_cost(const void *message)
{
    return protobuf_c_message_get_packed_size(message) + LATTICE__TUNNEL_OVERHEAD_BYTES;
}

static inline bool lattice__credit_is_left(const struct lattice__credit *credit)
{
    return credit->spent_bytes < LATTICE__TUNNEL_CREDIT_BYTES;
}

static inline void lattice__credit_regain(struct lattice__credit *credit)
{
    credit->spent_bytes -= LESSER(LATTICE__TUNNEL_INSTALMENT_BYTES, credit->spent_bytes);
}

/* For when all that was received has been passed on. Each time that it is true, send one. */
static inline bool lattice__credit_take_instalment(struct lattice__credit *credit)
{
    bool is_due = credit->owed_bytes >= LATTICE__TUNNEL_INSTALMENT_BYTES;
    credit->owed_bytes -= is_due ? LATTICE__TUNNEL_INSTALMENT_BYTES : 0;
    return is_due;
}

#endif
