/* A client's connection, and the calls that block on it. */
#include "service/client/client.h"

#include <inttypes.h>
#include <poll.h>
#include <string.h>

#include "base/options.h"
#include "base/text.h"
#include "system/os/clock.h"
#include "system/os/random.h"

enum {
    DEFAULT_TIMEOUT_MS = 30000,
    FIRST_RETRY_MS = 10,
    LONGEST_RETRY_MS = 500,
    /* How long a silent server is waited for before it is pinged, and then again. */
    PATIENCE_AMONG_SEVERAL_MS = 2000,
    PATIENCE_OVER_TLS_MS = 30000,
};

static void on_end(const lattice_error *failure, void *userdata)
{
    lattice_client *client = userdata;
    if (client->request->is_done)
        return;
    client->request->is_done = true;
    client->request->result = failure ? *failure : (lattice_error){ 0 };
    lattice__loop_stop(&client->loop);
}

static lattice_status on_message(void *message, void *userdata, lattice_error *error)
{
    struct lattice__request *request = ((lattice_client *)userdata)->request;
    request->has_reply = true;
    return request->on_reply(message, request->userdata, error);
}

static void on_timeout(void *userdata)
{
    lattice_client *client = userdata;
    lattice_error error;
    lattice__describe(&error, LATTICE_ERR_TIMEOUT, "It may still take effect. Check the server.",
                      "the server at %s did not answer %s within %" PRIu64 " ms",
                      client->servers.items[client->servers.current].text, client->request->method,
                      client->request->timeout_ms);
    on_end(&error, client);
}

static void on_interrupt(void *userdata)
{
    lattice_client *client = userdata;
    if (client->request->is_done)
        return;
    client->request->was_interrupted = true;
    on_end(&(lattice_error){ LATTICE_ERR_CANCELLED }, client);
}

static lattice_status open_tls(lattice_client *client, lattice_error *error)
{
    if (!client->config.tls.ca)
        return lattice__fail(
            error, LATTICE_ERR_INVALID,
            "Set tls.ca in the configuration file, or LATTICE_TLS_CA, to the cluster's ca.crt.",
            "there is no CA to check %s against", client->config.api_url);
    return lattice__tls_new(&client->config.tls, &client->log, &client->network.tls, error);
}

lattice_status lattice_client_new(const lattice_client_options *options, lattice_client **out,
                                  lattice_error *error)
{
    lattice_client_options given;
    TRY(lattice__options_copy(&given, sizeof(given), options, error));
    OWNED(lattice_client_free) lattice_client *client = lattice__calloc(1, sizeof(*client));
    if (!client)
        return lattice__fail_nomem(error);
    client->log = (struct lattice__log){ given.log, given.log_userdata };
    client->interrupt_fd = -1;
    client->timeout_ms = given.timeout_ms ? given.timeout_ms : DEFAULT_TIMEOUT_MS;
    TRY(lattice__client_config_load(&client->config, &client->arena, &given, error));
    TRY(lattice__endpoints_parse(client->config.api_url, &client->arena, &client->servers, error));
    client->network.loop = &client->loop;
    if (client->servers.has_tls)
        TRY(open_tls(client, error));
    TRY(lattice__loop_open(&client->loop, error));
    client->timer = lattice__timer_new(&client->loop, on_timeout, client);
    if (!client->timer)
        return lattice__fail_nomem(error);
    *out = MOVE(client);
    return LATTICE_OK;
}

void lattice_client_free(lattice_client *client)
{
    if (!client)
        return;
    lattice__channel_free(client->channel);
    lattice__tls_free(client->network.tls);
    lattice__timer_free(client->timer);
    lattice__loop_close(&client->loop);
    lattice__arena_clear(&client->arena);
    lattice_free(client);
}

const char *lattice_client_get_setting(const lattice_client *client, const char *key)
{
    return lattice__client_config_get(&client->config, key);
}

void lattice_client_set_interrupt_fd(lattice_client *client, int fd)
{
    client->interrupt_fd = fd;
}

lattice_status lattice__client_find_method(const char *name, struct lattice__channel_call *call,
                                           lattice_error *error)
{
    const ProtobufCServiceDescriptor *const *services = lattice__public_services;
    struct lattice__spelling spelling = { .word = name };
    for (size_t i = 0; services[i]; i++) {
        call->service = services[i];
        call->method = protobuf_c_service_descriptor_get_method_by_name(services[i], name);
        if (call->method)
            return LATTICE_OK;
        for (unsigned j = 0; j < services[i]->n_methods; j++)
            lattice__spelling_offer(&spelling, services[i]->methods[j].name);
    }
    lattice__describe(error, LATTICE_ERR_UNSUPPORTED, "The manual's API page lists the methods.",
                      "there is no method \"%s\"", name);
    if (spelling.nearest)
        lattice__error_set_hint(error, "Did you mean \"%s\"?", spelling.nearest);
    return LATTICE_ERR_UNSUPPORTED;
}

struct lattice__channel *lattice__client_dial(const lattice_client *client,
                                              const struct lattice__network *network, size_t server)
{
    const struct lattice__endpoints *servers = &client->servers;
    uint64_t patience_ms = servers->count > 1 ? PATIENCE_AMONG_SEVERAL_MS
                           : servers->has_tls ? PATIENCE_OVER_TLS_MS
                                              : 0;
    return lattice__channel_new(network, &servers->items[server], patience_ms);
}

static lattice_status connect_if_needed(lattice_client *client, lattice_error *error)
{
    /* The server may have closed it since the last call. */
    if (client->channel)
        TRY(lattice__loop_process(&client->loop, error));
    if (client->channel && lattice__channel_has_room(client->channel))
        return LATTICE_OK;

    lattice__channel_free(client->channel);
    client->channel = lattice__client_dial(client, &client->network, client->servers.current);
    return client->channel ? LATTICE_OK : lattice__fail_nomem(error);
}

void lattice__client_move_on(lattice_client *client)
{
    lattice__channel_free(MOVE(client->channel));
    client->servers.current = (client->servers.current + 1) % client->servers.count;
}

DEFINE_OWNED(struct lattice__watch, lattice__watch_free)

static lattice_status try_once(lattice_client *client, const struct lattice__channel_call *call,
                               struct lattice__request *request, uint64_t timeout_ms,
                               lattice_error *error)
{
    struct lattice__stream *stream;
    TRY(connect_if_needed(client, error));
    OWNED(lattice__watch_free) struct lattice__watch *interrupt = NULL;
    if (request->is_interruptible && client->interrupt_fd >= 0) {
        interrupt = lattice__watch_new(&client->loop, client->interrupt_fd, on_interrupt, client);
        if (!interrupt)
            return lattice__fail(error, LATTICE_ERR_INVALID, "Give a pipe, or an eventfd.",
                                 "cannot watch the descriptor %d", client->interrupt_fd);
    }
    TRY(lattice__channel_start(client->channel, call, &stream, error));
    lattice__stream_send(stream, request->message, true);
    if (request->timeout_ms)
        lattice__timer_start(client->timer, timeout_ms);

    request->is_done = false;
    client->request = request;
    lattice_status status = LATTICE_OK;
    while (status == LATTICE_OK && !request->is_done)
        status = lattice__loop_run(&client->loop, error);
    client->request = NULL;
    lattice__timer_stop(client->timer);

    client->has_reached_server |= lattice__channel_has_connected(client->channel);
    lattice_status result = request->result.status;
    if (result == LATTICE_ERR_UNAVAILABLE || result == LATTICE_ERR_TIMEOUT)
        lattice__client_move_on(client);
    else if (status != LATTICE_OK || result == LATTICE_ERR_CANCELLED)
        lattice__channel_free(MOVE(client->channel));
    TRY(status);
    if (request->was_interrupted)
        return lattice__client_fail_interrupted(error);
    return result && result != LATTICE_ERR_CANCELLED ? lattice__error_copy(error, &request->result)
                                                     : LATTICE_OK;
}

lattice_status lattice__client_request(lattice_client *client, struct lattice__request *request,
                                       lattice_error *error)
{
    struct lattice__random_id id;
    TRY(lattice__random_id(&id, error));
    struct lattice__channel_call call = {
        .on_message = on_message,
        .on_end = on_end,
        .userdata = client,
        .token = client->config.token,
        .request_id = id.text,
    };
    TRY(lattice__client_find_method(request->method, &call, error));

    uint64_t start_ms = lattice__monotonic_ms(), spent_ms = 0, pause_ms = FIRST_RETRY_MS;
    for (size_t tries = 1;; tries++) {
        lattice_error cause;
        lattice_status status =
            try_once(client, &call, request, request->timeout_ms - spent_ms, &cause);
        if (status == LATTICE_OK)
            return LATTICE_OK;

        bool has_tried_all = tries % client->servers.count == 0;
        spent_ms = lattice__monotonic_ms() - start_ms + pause_ms;
        if (status != LATTICE_ERR_UNAVAILABLE || (request->has_reply && !request->is_repeatable) ||
            (has_tried_all && (!client->has_reached_server || request->is_impatient)) ||
            (request->timeout_ms && spent_ms >= request->timeout_ms))
            return lattice__error_copy(error, &cause);
        if (!has_tried_all)
            continue;
        if (pause_ms == FIRST_RETRY_MS)
            lattice__log(&client->log, LATTICE_LOG_WARNING, "%s; waiting for it to return",
                         cause.message);
        struct pollfd interrupt = { request->is_interruptible ? client->interrupt_fd : -1, POLLIN };
        if (poll(&interrupt, 1, (int)pause_ms) > 0)
            return lattice__client_fail_interrupted(error);
        pause_ms = LESSER(pause_ms * 2, LONGEST_RETRY_MS);
    }
}

static lattice_status keep_reply(void *reply, void *userdata, lattice_error *error)
{
    void **kept = userdata;
    lattice__message_free(*kept);
    *kept = lattice__message_clone(reply);
    return *kept ? LATTICE_OK : lattice__fail_nomem(error);
}

lattice_status lattice__client_last_reply(lattice_client *client,
                                          const struct lattice__request *request, void *reply,
                                          lattice_error *error)
{
    OWNED(lattice__message_free) void *kept = NULL;
    struct lattice__request keeping = *request;
    keeping.on_reply = keep_reply;
    keeping.userdata = &kept;
    TRY(lattice__client_request(client, &keeping, error));
    if (!kept)
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "", "the server sent no reply to %s",
                             request->method);
    void *last = MOVE(kept);
    memcpy(reply, &last, sizeof(last));
    return LATTICE_OK;
}

lattice_status lattice__client_ask(lattice_client *client, const char *method, const void *message,
                                   void *reply, lattice_error *error)
{
    struct lattice__request request = { method, message, .timeout_ms = client->timeout_ms,
                                        .is_repeatable = true };
    return lattice__client_last_reply(client, &request, reply, error);
}
