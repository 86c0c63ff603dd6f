/* The agent's ends of the tunnels that lead to ports. */
#include <inttypes.h>
#include <sys/resource.h>

#include "lattice/v1/forwarding.pb-c.h"
#include "service/agent/forward/dialling.h"
#include "service/tunnel/credit.h"
#include "service/tunnel/plug.h"
#include "system/net/socket_owner.h"

struct lattice__agent_forward {
    struct lattice__list connections;
    struct lattice__map by_tunnel;
};

struct connection {
    struct lattice__list link;
    struct lattice__agent *agent;
    uint64_t tunnel;
    struct lattice__dialling dialling;
    struct lattice__plug plug;
    struct lattice__credit credit;
    struct lattice__task resume;
    bool has_outlived_job;
};

static void tell_server(const struct connection *connection, PB(Tunnel) *message)
{
    message->number = connection->tunnel;
    lattice__link_send(connection->agent, &PB_TO_SERVER(TUNNEL, .tunnel = message));
}

static void send_output(struct connection *connection, PB(StepOutput) *output)
{
    connection->credit.spent_bytes += lattice__credit_cost(output);
    tell_server(connection, &PB_TUNNEL(OUTPUT, .output = output));
}

static void send_failure(struct lattice__agent *agent, uint64_t tunnel, const lattice_error *error)
{
    PB(PortFailure) failure = PB_INIT(PORT_FAILURE);
    failure.status = (char *)lattice_status_name(error->status);
    failure.message = (char *)error->message;
    failure.hint = (char *)error->hint;
    PB(ForwardPacket) packet =
        PB_OF_KIND(ForwardPacket, forward_packet, PB_KIND(FORWARD_PACKET, FAILURE),
                   .tunnel = tunnel, .failure = &failure);
    lattice__link_send(agent, &PB_TO_SERVER(FORWARD, .forward = &packet));
}

static void free_connection(struct connection *connection)
{
    lattice__dialling_stop(&connection->dialling);
    lattice__plug_close(&connection->plug);
    lattice__task_cancel(&connection->resume);
    lattice__list_remove(&connection->link);
    lattice__map_remove(&connection->agent->forward->by_tunnel, connection->tunnel);
    lattice_free(connection);
}

static void fail(struct connection *connection, const lattice_error *error)
{
    send_failure(connection->agent, connection->tunnel, error);
    free_connection(connection);
}

/* It may free the connection. */
static void advance(void *userdata)
{
    struct connection *connection = userdata;
    struct lattice__plug *plug = &connection->plug;
    if (plug->failure) {
        lattice_error error;
        lattice__describe_errno(&error, plug->failure, "See `lattice logs`.",
                                "port %u of job %" PRIu64 " broke off the connection",
                                connection->dialling.port, connection->dialling.allocation);
        error.status = LATTICE_ERR_STATE;
        fail(connection, &error);
        return;
    }
    if (plug->has_read_all &&
        (plug->has_written_all || plug->is_deaf || connection->has_outlived_job)) {
        tell_server(connection, &PB_TUNNEL(CLOSE, .close = ""));
        free_connection(connection);
        return;
    }
    while (!plug->backlog.size && lattice__credit_take_instalment(&connection->credit))
        tell_server(connection, &PB_TUNNEL(_NOT_SET));
    /* Heartbeats share the stream, so little may wait in it. */
    lattice__plug_pause(
        plug, !lattice__credit_is_left(&connection->credit) ||
                  lattice__outlets_are_behind(&connection->agent->outlets, &connection->resume));
}

static void on_data(struct lattice__plug *plug, uint8_t *data, size_t size)
{
    PB(StepEnd) end = PB_INIT(STEP_END);
    send_output(CONTAINER_OF(plug, struct connection, plug),
                size ? &PB_TO_CLIENT(DATA, .data = { size, data })
                     : &PB_TO_CLIENT(END, .end = &end));
}

static void on_turn(struct lattice__plug *plug)
{
    advance(CONTAINER_OF(plug, struct connection, plug));
}

static void on_dialled(struct lattice__dialling *dialling, int fd, const lattice_error *failure)
{
    static const struct lattice__plug_ops ops = { on_data, on_turn };
    struct connection *connection = CONTAINER_OF(dialling, struct connection, dialling);
    lattice_error error;
    if (failure) {
        fail(connection, failure);
    } else if (!lattice__plug_open(&connection->plug, &connection->agent->service.loop, fd, &ops)) {
        (void)lattice__fail_nomem(&error);
        fail(connection, &error);
    } else {
        send_output(connection, &PB_TO_CLIENT(ATTACHED));
        advance(connection);
    }
}

/* The agent needs descriptors to start jobs with. */
static lattice_status check_room(const struct lattice__agent *agent, lattice_error *error)
{
    struct rlimit files = { 0 };
    getrlimit(RLIMIT_NOFILE, &files);
    if (agent->forward->by_tunnel.count < files.rlim_cur / 2)
        return LATTICE_OK;
    return lattice__fail(error, LATTICE_ERR_LIMIT, "Raise its agent's limit of open files.",
                         "node %s is at its limit of %zu forwarded connections", agent->config.name,
                         agent->forward->by_tunnel.count);
}

static lattice_status dial(struct lattice__agent *agent, uint64_t tunnel, const PB(PortDial) *order,
                           lattice_error *error)
{
    if (!agent->forward)
        agent->forward = lattice__calloc(1, sizeof(*agent->forward));
    if (!agent->forward)
        return lattice__fail_nomem(error);
    TRY(check_room(agent, error));
    struct connection *connection = lattice__calloc(1, sizeof(*connection));
    if (!connection || !lattice__map_put(&agent->forward->by_tunnel, tunnel, connection)) {
        lattice_free(connection);
        return lattice__fail_nomem(error);
    }
    *connection = (struct connection){
        .agent = agent,
        .tunnel = tunnel,
        .dialling = { agent, order->allocation, order->attempt, (uint16_t)order->port, on_dialled },
        .resume = { advance, connection },
    };
    lattice__list_append(&agent->forward->connections, &connection->link);
    lattice__dialling_start(&connection->dialling);
    return LATTICE_OK;
}

static void take(struct connection *connection, const PB(Tunnel) *message)
{
    if (message->kind_case == PB_KIND(TUNNEL, CLOSE)) {
        free_connection(connection);
        return;
    }
    if (!connection->plug.watch)
        return;
    if (message->kind_case == PB_KIND(TUNNEL, INPUT)) {
        const PB(StepInput) *input = message->input;
        connection->credit.owed_bytes += lattice__credit_cost(input);
        if (input->kind_case == PB_KIND(STEP_INPUT, DATA))
            lattice__plug_write(&connection->plug, input->data.data, input->data.len);
        else if (input->kind_case == PB_KIND(STEP_INPUT, END_OF_INPUT))
            lattice__plug_finish(&connection->plug);
    } else if (message->kind_case == PB_KIND(TUNNEL, _NOT_SET)) {
        lattice__credit_regain(&connection->credit);
    }
    advance(connection);
}

static void on_message(struct lattice__agent *agent, const PB(ServerMessage) *message)
{
    if (message->kind_case == PB_KIND(SERVER_MESSAGE, TUNNEL) && agent->forward) {
        struct connection *connection =
            lattice__map_get(&agent->forward->by_tunnel, message->tunnel->number);
        if (connection)
            take(connection, message->tunnel);
    } else if (message->kind_case == PB_KIND(SERVER_MESSAGE, FORWARD) &&
               message->forward->kind_case == PB_KIND(FORWARD_PACKET, DIAL)) {
        lattice_error error;
        if (dial(agent, message->forward->tunnel, message->forward->dial, &error) != LATTICE_OK)
            send_failure(agent, message->forward->tunnel, &error);
    }
}

/* What the job wrote before its end is still delivered. But its user may have other processes on
 * the node, and the way to those ends with the job. */
static void outlive_job(struct connection *connection)
{
    struct lattice__socket_owner peer = { 0 };
    connection->has_outlived_job = true;
    if (connection->plug.watch && connection->dialling.shares_network) {
        lattice__peer_find_owner(connection->plug.fd, &peer, NULL);
        if (!peer.is_known) /* It may have yet to accept the connection. */
            lattice__listener_find_owner(&connection->dialling.address, &peer, NULL);
    }
    if (connection->plug.watch && !peer.is_known) {
        advance(connection);
        return;
    }
    lattice_error error;
    lattice__describe(&error, LATTICE_ERR_STATE, "See `lattice status`.",
                      "job %" PRIu64 " no longer runs on %s", connection->dialling.allocation,
                      connection->agent->config.name);
    fail(connection, &error);
}

static bool settle(struct lattice__attempt *attempt)
{
    if (!attempt->agent->forward)
        return true;
    LIST_FOR_EACH (each, &attempt->agent->forward->connections, struct connection, link) {
        if (each->dialling.allocation == attempt->duty.allocation &&
            each->dialling.attempt == attempt->duty.attempt && !each->has_outlived_job)
            outlive_job(each);
    }
    return true;
}

static void drop(struct lattice__attempt *attempt, bool is_forgotten)
{
    if (is_forgotten)
        settle(attempt);
}

static void close_all(struct lattice__agent *agent)
{
    if (!agent->forward)
        return;
    LIST_FOR_EACH (each, &agent->forward->connections, struct connection, link)
        free_connection(each);
    lattice__map_clear(&agent->forward->by_tunnel);
    lattice_free(MOVE(agent->forward));
}

const struct lattice__agent_part lattice__forward_part = {
    .close = close_all,
    .on_message = on_message,
    .on_disconnected = close_all,
    .settle = settle,
    .drop = drop,
};
