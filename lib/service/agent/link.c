#include <string.h>

#include "service/agent/agent.h"

enum {
    FIRST_REDIAL_MS = 20,
    LONGEST_REDIAL_MS = 1000,
};

bool lattice__link_send(struct lattice__agent *agent, const PB(AgentMessage) *message)
{
    if (agent->heartbeat_interval_ms)
        lattice__channel_send(agent->channel, message, false);
    return agent->heartbeat_interval_ms != 0;
}

static lattice_status on_message(void *received, void *userdata, lattice_error *error)
{
    struct lattice__agent *agent = userdata;
    const PB(ServerMessage) *message = received;
    if (message->kind_case == PB_KIND(SERVER_MESSAGE, ASSIGNMENTS))
        return lattice__attempts_assign(agent, message->assignments, error);
    if (message->kind_case == PB_KIND(SERVER_MESSAGE, READ_ORDER))
        lattice__reads_start(agent, message->read_order);
    if (message->kind_case == PB_KIND(SERVER_MESSAGE, WELCOME)) {
        agent->heartbeat_interval_ms = GREATER(message->welcome->heartbeat_interval_ms, 1);
        agent->redial_ms = FIRST_REDIAL_MS;
        agent->has_complained = false;
        lattice__timer_start(agent->link_timer, agent->heartbeat_interval_ms);
        lattice__log(&agent->service.log, LATTICE_LOG_INFO, "%s has joined the cluster at %s",
                     agent->config.name, agent->endpoint.text);
    }
    return LATTICE_OK;
}

/* The server has turned this agent away, and would do so again. */
static bool is_final(lattice_status status)
{
    return status == LATTICE_ERR_INVALID || status == LATTICE_ERR_NOT_FOUND ||
           status == LATTICE_ERR_EXISTS || status == LATTICE_ERR_DENIED;
}

static void on_end(const lattice_error *failure, void *userdata)
{
    struct lattice__agent *agent = userdata;
    agent->is_linked = false;
    agent->heartbeat_interval_ms = 0;
    lattice__reads_cancel(agent);
    if (failure && is_final(failure->status)) {
        lattice__loop_fail(&agent->service.loop, failure);
        return;
    }
    if (!agent->has_complained)
        lattice__log(&agent->service.log, LATTICE_LOG_WARNING,
                     "%s; trying again, while any job runs on",
                     failure ? failure->message : "the server ended the stream");
    agent->has_complained = true;
    lattice__timer_start(agent->link_timer, agent->redial_ms);
    agent->redial_ms = LESSER(agent->redial_ms * 2, LONGEST_REDIAL_MS);
}

void lattice__link_restart(struct lattice__agent *agent)
{
    lattice__channel_free(MOVE(agent->channel));
    on_end(&(lattice_error){ LATTICE_ERR_UNAVAILABLE, "the server has given out a job id again" },
           agent);
}

static PB(NodeAttributes) describe(const struct lattice__agent_config *config)
{
    PB(NodeAttributes) attributes = PB_INIT(NODE_ATTRIBUTES);
    attributes.cpus = (uint32_t)config->cpus;
    attributes.memory_bytes = config->memory_bytes;
    attributes.gpu_count = (uint32_t)config->gpu_count;
    attributes.gpu_type = lattice__text_field(config->gpu_type);
    attributes.gpus_simulated = config->gpus_simulated;
    attributes.features = lattice__list_field(config->features, &attributes.n_features);
    attributes.group = lattice__text_field(config->group);
    attributes.conformance_group = lattice__text_field(config->conformance_group);
    return attributes;
}

static lattice_status say_hello(struct lattice__agent *agent, lattice_error *error)
{
    PB(NodeAttributes) attributes = describe(&agent->config);
    PB(Hello) hello = PB_INIT(HELLO);
    hello.protocol_version = LATTICE__AGENT_PROTOCOL_VERSION;
    hello.node = (char *)agent->config.name;
    hello.agent_version = (char *)lattice_version();
    hello.incarnation = (char *)agent->incarnation;
    hello.attributes = &attributes;

    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    OWNED(lattice_free) PB(Report) **reports = NULL;
    size_t capacity = 0;
    LIST_FOR_EACH (attempt, &agent->attempts, struct lattice__attempt, link) {
        attempt->is_reported =
            attempt->phase == LATTICE__PHASE_ENDED && attempt->wish != LATTICE__WISH_GONE;
        if (!attempt->is_reported)
            continue;
        PB(Report) report = lattice__attempt_report(attempt);
        void *copy = lattice__arena_memdup(&arena, &report, sizeof(report));
        if (!copy || !RESERVE(reports, capacity, hello.n_reports + 1))
            return lattice__fail_nomem(error);
        reports[hello.n_reports++] = copy;
    }
    hello.reports = reports;
    PB(AgentMessage) message = PB_TO_SERVER(HELLO, .hello = &hello);
    lattice__channel_send(agent->channel, &message, false);
    return LATTICE_OK;
}

static lattice_status dial(struct lattice__agent *agent, lattice_error *error)
{
    const ProtobufCServiceDescriptor *service = PB_TYPE(agent_service);
    struct lattice__channel_call call = { service, &service->methods[0], "", on_message, on_end,
                                          agent };
    lattice__channel_free(MOVE(agent->channel));
    TRY(lattice__channel_new(&agent->service.loop, &agent->endpoint, &agent->channel, error));
    TRY(lattice__channel_start(agent->channel, &call, error));
    TRY(say_hello(agent, error));
    agent->is_linked = true;
    return LATTICE_OK;
}

static void on_timer(void *userdata)
{
    struct lattice__agent *agent = userdata;
    if (!agent->is_linked) {
        lattice_error error;
        if (dial(agent, &error) != LATTICE_OK)
            on_end(&error, agent);
        return;
    }
    PB(Heartbeat) heartbeat = PB_INIT(HEARTBEAT);
    heartbeat.sequence = ++agent->heartbeat_sequence;
    PB(AgentMessage) message = PB_TO_SERVER(HEARTBEAT, .heartbeat = &heartbeat);
    lattice__link_send(agent, &message);
    lattice__timer_start(agent->link_timer, agent->heartbeat_interval_ms);
}

lattice_status lattice__link_open(struct lattice__agent *agent, lattice_error *error)
{
    TRY(lattice__endpoint_parse(agent->config.server, &agent->endpoint, error));
    /* Whoever takes a free port could have the agent run anything as anyone. */
    const char *path = lattice__endpoint_get_path(&agent->endpoint);
    if (!path || path[0] != '/')
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Set `server` to unix:/PATH, its api.socket.",
                             "an agent cannot tell who is serving %s", agent->endpoint.text);
    agent->redial_ms = FIRST_REDIAL_MS;
    agent->link_timer = lattice__timer_new(&agent->service.loop, on_timer, agent);
    if (!agent->link_timer)
        return lattice__fail_nomem(error);
    lattice__timer_start(agent->link_timer, 0);
    return LATTICE_OK;
}

void lattice__link_close(struct lattice__agent *agent)
{
    lattice__reads_cancel(agent);
    lattice__channel_free(MOVE(agent->channel));
    lattice__timer_free(MOVE(agent->link_timer));
}
