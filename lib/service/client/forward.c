/* The listener of a forward, which lasts as long as its job. */
#include "service/client/forward.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>

#include "base/options.h"
#include "base/text.h"
#include "core/message/json.h"
#include "system/net/socket_owner.h"
#include "system/os/clock.h"
#include "system/os/file.h"

enum {
    MOST_CONNECTIONS = 2048, /* Any more wait to be accepted. */
    ALL_FLAGS = LATTICE_FORWARD_ANYONE | LATTICE_FORWARD_SAME_PORT | LATTICE_FORWARD_UNCHECKED,
};

DEFINE_OWNED(lattice_forward, lattice_forward_free)

/* Every user of a host can connect to its loopback address. */
static lattice_status check_visitor(int fd, lattice_error *error)
{
    static const char hint[] = "Use --anyone to let others in.";
    struct lattice__socket_owner owner;
    TRY(lattice__peer_find_owner(fd, &owner, error));
    if (!owner.is_known)
        return lattice__fail(error, LATTICE_ERR_DENIED, hint,
                             "refused a connection that was closed before its user was known");
    if (owner.uid != geteuid())
        return lattice__fail(error, LATTICE_ERR_DENIED, hint,
                             "refused a connection from another user, uid %u", owner.uid);
    return LATTICE_OK;
}

static void on_accepted(struct lattice__listener *listener, int fd)
{
    lattice_forward *forward = listener->userdata;
    lattice_error error;
    if (forward->takes_anyone || check_visitor(fd, &error) == LATTICE_OK) {
        lattice__forward_add_connection(forward, fd);
        return;
    }
    lattice__forward_complain(forward, &error);
    close(fd);
}

static bool has_room(struct lattice__listener *listener)
{
    return ((lattice_forward *)listener->userdata)->connection_count < MOST_CONNECTIONS;
}

static lattice_status read_address(const lattice_forward_options *options,
                                   struct lattice__endpoint *endpoint, lattice_error *error)
{
    const char *host = options->address ? options->address : "127.0.0.1";
    union lattice__address *address = &endpoint->address;
    bool is_loopback;
    if (inet_pton(AF_INET, host, &address->v4.sin_addr) == 1) {
        address->any.sa_family = AF_INET;
        is_loopback = ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    } else if (inet_pton(AF_INET6, host, &address->v6.sin6_addr) == 1) {
        address->any.sa_family = AF_INET6;
        is_loopback = IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
    } else {
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give one such as 127.0.0.1 or ::1.",
                             "\"%.80s\" is not an IP address", host);
    }
    if (!is_loopback && !(options->flags & LATTICE_FORWARD_ANYONE))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Add --anyone, if that is what you want.",
                             "whoever reaches %s would reach the job's port as you", host);
    lattice__text_format(endpoint->host, sizeof(endpoint->host), "%s", host);
    return LATTICE_OK;
}

static lattice_status listen_on(lattice_forward *forward, struct lattice__endpoint *endpoint,
                                uint32_t port, lattice_error *error)
{
    lattice__listener_close(&forward->listener);
    forward->listener = (struct lattice__listener){ on_accepted, has_room, forward };
    lattice__endpoint_set_port(endpoint, (uint16_t)port);
    return lattice__listener_open(&forward->listener, &forward->client->network, endpoint, error);
}

static lattice_status open_listener(lattice_forward *forward, struct lattice__endpoint *endpoint,
                                    const lattice_forward_options *options, lattice_error *error)
{
    /* On the job's own host, it might take the port before the job does, and lead to itself. */
    bool tries_same = !options->local_port && forward->found && !forward->found->is_local &&
                      (options->flags & LATTICE_FORWARD_SAME_PORT);
    if (!tries_same || listen_on(forward, endpoint, forward->found->port, error) != LATTICE_OK)
        TRY(listen_on(forward, endpoint, options->local_port, error));
    if (forward->takes_anyone)
        return LATTICE_OK;
    struct lattice__socket_owner own;
    TRY(lattice__listener_find_owner(&forward->listener.endpoint.address, &own, error));
    if (!own.is_known)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED,
                             "Load the module tcp_diag, or use --anyone on a host of your own.",
                             "this kernel does not tell which user connects");
    return LATTICE_OK;
}

static lattice_status on_job_changed(void *reply, void *userdata, lattice_error *error)
{
    (void)error;
    ((lattice_forward *)userdata)->job_state = ((const PB(Allocation) *)reply)->state;
    return LATTICE_OK;
}

static void on_watch_done(struct lattice__request *watch)
{
    lattice_forward *forward = watch->userdata;
    lattice__listener_close(&forward->listener);
    if (watch->result.status == LATTICE_OK)
        lattice__log(&forward->client->log, LATTICE_LOG_INFO,
                     "Job %" PRIu64 " has ended as %s, so %s is closed", forward->request.id,
                     lattice__enum_name(PB_TYPE(allocation_state), forward->job_state).text,
                     lattice_forward_get_address(forward));
    else
        lattice__log(&forward->client->log, LATTICE_LOG_WARNING,
                     "job %" PRIu64 " cannot be followed, so %s is closed: %s", forward->request.id,
                     lattice_forward_get_address(forward), watch->result.message);
}

static lattice_status watch_job(lattice_forward *forward, lattice_error *error)
{
    char json[48];
    lattice__text_format(json, sizeof(json), "{\"id\":\"%" PRIu64 "\"}", forward->request.id);
    forward->watch =
        (struct lattice__request){ "Watch", .on_reply = on_job_changed, .userdata = forward,
                                   .is_repeatable = true, .on_done = on_watch_done };
    TRY(lattice__client_read_request(&forward->arena, "Watch", json, &forward->watch.message,
                                     error));
    return lattice__request_start(forward->client, &forward->watch, error);
}

static lattice_status check_options(const lattice_forward_options *options, lattice_error *error)
{
    if (options->flags & ~(uint32_t)ALL_FLAGS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use values of lattice_forward_flag.",
                             "the forward has an unknown flag");
    if (!options->port || !*options->port)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give its number, or its name.",
                             "the job's port is missing");
    if (options->local_port > UINT16_MAX)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give at most 65535, or 0 for a free one.",
                             "there is no local port %u", options->local_port);
    return LATTICE_OK;
}

lattice_status lattice_forward_new(lattice_client *client, uint64_t job_id,
                                   const lattice_forward_options *options, lattice_forward **out,
                                   lattice_error *error)
{
    lattice_forward_options given;
    struct lattice__endpoint endpoint = { 0 };
    TRY(lattice__options_copy(&given, sizeof(given), options, error));
    TRY(check_options(&given, error));
    TRY(read_address(&given, &endpoint, error));
    OWNED(lattice_forward_free) lattice_forward *forward = lattice__calloc(1, sizeof(*forward));
    if (!forward)
        return lattice__fail_nomem(error);
    *forward = (lattice_forward){ client, .request = PB_INIT(PORT_REQUEST),
                                  .takes_anyone = given.flags & LATTICE_FORWARD_ANYONE };
    forward->request.id = job_id;
    forward->request.port = lattice__arena_strdup(&forward->arena, given.port);
    forward->request.node = lattice__arena_strdup(&forward->arena, given.node ? given.node : "");
    if (forward->arena.failed)
        return lattice__fail_nomem(error);
    if (!(given.flags & LATTICE_FORWARD_UNCHECKED))
        TRY(lattice__client_ask(client, "FindPort", &forward->request, &forward->found, error));
    forward->server = client->servers.current;
    lattice_error failure; /* A try that fails must not touch `error`. */
    if (open_listener(forward, &endpoint, &given, &failure) != LATTICE_OK)
        return lattice__error_copy(error, &failure);
    TRY(watch_job(forward, error));
    *out = MOVE(forward);
    return LATTICE_OK;
}

void lattice_forward_free(lattice_forward *forward)
{
    if (!forward)
        return;
    lattice__request_stop(&forward->watch, false);
    lattice__listener_close(&forward->listener);
    lattice__forward_drop_connections(forward);
    lattice__message_free(forward->found);
    lattice__arena_clear(&forward->arena);
    lattice_free(forward);
}

const char *lattice_forward_get_address(const lattice_forward *forward)
{
    return lattice__endpoint_get_authority(&forward->listener.endpoint);
}

const char *lattice_forward_get_host(const lattice_forward *forward)
{
    return forward->listener.endpoint.host;
}

uint32_t lattice_forward_get_port(const lattice_forward *forward)
{
    return forward->listener.endpoint.port;
}

uint32_t lattice_forward_get_job_port(const lattice_forward *forward)
{
    return forward->found ? forward->found->port : 0;
}

const char *lattice_forward_get_protocol(const lattice_forward *forward)
{
    return forward->found ? forward->found->protocol : "tcp";
}

int lattice_forward_is_over(const lattice_forward *forward)
{
    return forward->watch.is_done && forward->connection_count == 0;
}

lattice_status lattice_forward_wait(lattice_forward *forward, uint64_t timeout_ms,
                                    lattice_error *error)
{
    lattice_client *client = forward->client;
    for (uint64_t start_ms = lattice__monotonic_ms();;) {
        TRY(lattice_client_process(client, error));
        if (lattice_forward_is_over(forward))
            break;
        uint64_t waited_ms = lattice__monotonic_ms() - start_ms;
        if (timeout_ms && waited_ms >= timeout_ms)
            return lattice__fail(error, LATTICE_ERR_TIMEOUT, "Wait again.",
                                 "job %" PRIu64 " has not ended", forward->request.id);
        int due_ms = lattice_client_get_timeout_ms(client);
        uint64_t sleep_ms = due_ms < 0 ? INT_MAX : (uint64_t)due_ms;
        if (timeout_ms)
            sleep_ms = LESSER(sleep_ms, timeout_ms - waited_ms);
        struct pollfd waits[] = { { client->interrupt_fd, POLLIN },
                                  { lattice_client_get_fd(client), POLLIN } };
        if (poll(waits, ARRAY_LENGTH(waits), (int)sleep_ms) < 0 && errno != EINTR)
            return lattice__fail_nomem(error);
        if (waits[0].revents)
            return lattice__client_fail_interrupted(error);
    }
    return forward->watch.result.status ? lattice__error_copy(error, &forward->watch.result)
                                        : LATTICE_OK;
}
