/* A gRPC client's connection, which carries one call at a time. */
#ifndef LATTICE_SYSTEM_NET_CHANNEL_H
#define LATTICE_SYSTEM_NET_CHANNEL_H

#include "system/net/socket.h"
#include "system/net/wire.h"
#include "system/os/loop.h"

struct lattice__channel;

/* Neither callback may free the channel. */
struct lattice__channel_call {
    const ProtobufCServiceDescriptor *service;
    const ProtobufCMethodDescriptor *method;
    const char *token; /* Empty for none. */
    /* `message` is lent. A failure ends the call, and breaks the channel. */
    lattice_status (*on_message)(void *message, void *userdata, lattice_error *error);
    /* `failure` is NULL for success. A lost connection is UNAVAILABLE. */
    void (*on_end)(const lattice_error *failure, void *userdata);
    void *userdata;
};

/* `endpoint` must outlive it. Fails with UNAVAILABLE, or leaves that for the first call to find. */
lattice_status lattice__channel_new(struct lattice__loop *loop,
                                    const struct lattice__endpoint *endpoint,
                                    struct lattice__channel **out, lattice_error *error);
/* Calls nothing back. Accepts NULL. */
void lattice__channel_free(struct lattice__channel *channel);
/* Whether another call can be started. */
bool lattice__channel_is_idle(const struct lattice__channel *channel);
/* Whether the server has ever answered on it. */
bool lattice__channel_has_connected(const struct lattice__channel *channel);

lattice_status lattice__channel_start(struct lattice__channel *channel,
                                      const struct lattice__channel_call *call,
                                      lattice_error *error);
void lattice__channel_send(struct lattice__channel *channel, const void *message, bool is_last);

#endif
