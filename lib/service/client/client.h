#ifndef LATTICE_SERVICE_CLIENT_CLIENT_H
#define LATTICE_SERVICE_CLIENT_CLIENT_H

#include "base/error.h"
#include "base/log.h"
#include "base/memory.h"
#include "service/client/config.h"
#include "system/net/channel.h"

struct lattice_client {
    struct lattice__arena arena;
    struct lattice__client_config config;
    struct lattice__log log;
    uint64_t timeout_ms;

    struct lattice__endpoints servers;
    struct lattice__network network;
    struct lattice__loop loop;
    struct lattice__timer *timer;
    struct lattice__channel *channel; /* To the current one of `servers`. */
    bool has_reached_server;          /* If so, a server that has gone is expected back. */
    struct lattice__request *request;
    int interrupt_fd; /* Or -1. */
};

DEFINE_OWNED(lattice_client, lattice_client_free)

struct lattice__request {
    const char *method;
    const void *message; /* It is packed anew for each try, so `on_reply` may move it on. */
    /* Returning CANCELLED ends the call as a success. */
    lattice_status (*on_reply)(void *reply, void *userdata, lattice_error *error);
    void *userdata;
    uint64_t timeout_ms; /* Over all tries. 0: none. */
    bool is_repeatable;  /* False for a stream that cannot go on from where it broke off. */
    bool is_impatient;   /* It tries each server only once. */
    bool is_interruptible;

    lattice_error result;
    bool is_done, has_reply, was_interrupted;
};

/* For `on_reply`: hands data to the caller, who may end the call. */
static inline lattice_status lattice__client_give(lattice_client_data_fn take, const void *data,
                                                  size_t size, void *userdata, lattice_error *error)
{
    return take(data, size, userdata)
               ? lattice__fail(error, LATTICE_ERR_CANCELLED, "", "the caller has had enough")
               : LATTICE_OK;
}

static inline lattice_status lattice__client_fail_interrupted(lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_CANCELLED, "", "the wait was interrupted");
}

/* A connection to one of the client's servers. NULL when memory runs out. */
struct lattice__channel *lattice__client_dial(const lattice_client *client,
                                              const struct lattice__network *network,
                                              size_t server);
/* A spec's message, with what it inherits from this process. It borrows the text of `spec`. */
lattice_status lattice__client_describe(struct lattice__arena *arena, const lattice_job_spec *spec,
                                        PB(AllocationSpec) **out, lattice_error *error);
lattice_status lattice__client_find_method(const char *name, struct lattice__channel_call *call,
                                           lattice_error *error);
/* Has the next call go to the next server. */
void lattice__client_move_on(lattice_client *client);
lattice_status lattice__client_request(lattice_client *client, struct lattice__request *request,
                                       lattice_error *error);
/* Keeps the last reply. Release `*(Type **)reply` with lattice__message_free(). */
lattice_status lattice__client_last_reply(lattice_client *client,
                                          const struct lattice__request *request, void *reply,
                                          lattice_error *error);
/* The same with the usual timeout. */
lattice_status lattice__client_ask(lattice_client *client, const char *method, const void *message,
                                   void *reply, lattice_error *error);

#endif
