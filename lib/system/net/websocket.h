/* The WebSocket face of a dialogue (RFC 6455). What the client sends is put into the call's input
 * as gRPC would have framed it. */
#ifndef LATTICE_SYSTEM_NET_WEBSOCKET_H
#define LATTICE_SYSTEM_NET_WEBSOCKET_H

#include "system/net/rpc.h"

struct lattice__websocket_ops {
    /* Checks the handshake. Sets `*token` if it is NULL and a subprotocol holds one. */
    lattice_status (*check)(struct lattice__call *call, const char **token, lattice_error *error);
    /* For when the HTTP request is complete. Sets `call->websocket`. */
    lattice_status (*open)(struct lattice__call *call, lattice_error *error);
    lattice_status (*receive)(struct lattice__call *call, const void *bytes, size_t size,
                              lattice_error *error);
    /* The first reply accepts the upgrade, so that a failure before it is an HTTP error. */
    void (*write_reply)(struct lattice__call *call, const void *message);
    void (*write_end)(struct lattice__call *call, const lattice_error *failure);
    void (*close)(struct lattice__call *call);
};
extern const struct lattice__websocket_ops lattice__websocket;

/* websocket_handshake.c */
lattice_status lattice__handshake_check(struct lattice__call *call, const char **token,
                                        lattice_error *error);
void lattice__handshake_accept(struct lattice__exchange *exchange);
/* Adds to an error what a client of another version needs to know. */
void lattice__handshake_refuse(struct lattice__exchange *exchange);

/* What frames mean for one method. */
struct lattice__framing {
    /* Sets `*awaits_start`, or else adds the `start` that the URL stands for to the call's input.
     */
    lattice_status (*read_url)(struct lattice__call *call, bool *awaits_start,
                               lattice_error *error);
    /* Adds one to the call's input. */
    lattice_status (*read_frame)(struct lattice__call *call, bool is_text,
                                 const struct lattice__buffer *payload, bool awaits_start,
                                 lattice_error *error);
    /* Whether the frame is text. */
    bool (*write_frame)(const void *reply, struct lattice__buffer *payload);
};
extern const struct lattice__framing lattice__attach_framing, lattice__forward_framing;

#endif
