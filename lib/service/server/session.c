#include "service/server/session.h"

#include <string.h>

#include "service/server/handlers.h"

struct lattice__session *lattice__session_find(const struct lattice__server *server,
                                               const char *node)
{
    return lattice__map_get_name(&server->sessions, node);
}

static void detach(struct lattice__call *call)
{
    struct lattice__session *session = call->userdata;
    struct lattice__server *server = session->server;
    lattice__task_cancel(&session->assign);
    lattice__map_remove_name(&server->sessions, session->node);
    LIST_FOR_EACH (read, &session->reads, struct lattice__read, link) {
        lattice__list_remove(&read->link);
        read->done(read, NULL);
    }
    if (server->is_serving) {
        lattice__log(&server->service.log, LATTICE_LOG_INFO, "the agent of %s has gone",
                     session->node);
        lattice__control_on_disconnected(server, session->node);
    }
}

static void dismiss(struct lattice__session *session, const lattice_error *why)
{
    detach(session->call);
    lattice__call_end(session->call, why);
}

static void assign(void *userdata)
{
    struct lattice__session *session = userdata;
    lattice_error error;
    session->is_owed_assignments = lattice__call_is_behind(session->call);
    if (!session->is_owed_assignments && lattice__session_assign(session, &error) != LATTICE_OK)
        dismiss(session, &error);
}

static void on_drained(struct lattice__call *call)
{
    struct lattice__session *session = call->userdata;
    if (session->is_owed_assignments)
        lattice__task_defer(&session->assign, &session->server->service.loop);
}

void lattice__session_on_node_changed(struct lattice__server *server, const char *node)
{
    struct lattice__session *session = lattice__session_find(server, node);
    if (!session)
        return;
    if (lattice__state_node(server->state, node)) {
        lattice__task_defer(&session->assign, &server->service.loop);
        return;
    }
    lattice_error error;
    lattice__describe(&error, LATTICE_ERR_NOT_FOUND, "Start the agent again to add it back.",
                      "node %s was removed from the cluster", node);
    dismiss(session, &error);
}

void lattice__session_read(struct lattice__session *session, struct lattice__read *read,
                           PB(ReadOrder) *order)
{
    order->id = read->id = ++session->server->last_read_id;
    lattice__list_append(&session->reads, &read->link);
    PB(ServerMessage) message = PB_TO_AGENT(READ_ORDER, .read_order = order);
    lattice__call_send(session->call, &message);
}

static void on_read_result(struct lattice__session *session, const PB(ReadResult) *result)
{
    LIST_FOR_EACH (read, &session->reads, struct lattice__read, link) {
        if (read->id == result->id) {
            lattice__list_remove(&read->link);
            read->done(read, result->reply);
            return;
        }
    }
}

static lattice_status on_report(struct lattice__session *session, const PB(Report) *report,
                                lattice_error *error)
{
    const struct lattice__node *node = lattice__state_node(session->server->state, session->node);
    if (!node || node->owner != report->allocation || node->owner_attempt != report->attempt)
        return LATTICE_OK; /* It is committed already, as the next assignments will show. */
    PB(Finish) finish = PB_INIT(FINISH);
    finish.id = report->allocation;
    finish.attempt = report->attempt;
    finish.node = (char *)session->node;
    finish.outcome = report->outcome;
    PB(Command) command = PB_COMMAND(FINISH, .finish = &finish);
    return lattice__server_propose(session->server, &command, NULL, NULL, error);
}

static void note_heartbeat(struct lattice__session *session)
{
    session->heard_time_ms = lattice__wall_ms();
    lattice__control_on_heard(session->server, session->node);
}

static lattice_status on_message(struct lattice__call *call, void *received, lattice_error *error)
{
    struct lattice__session *session = call->userdata;
    const PB(AgentMessage) *message = received;
    if (message->kind_case == PB_KIND(AGENT_MESSAGE, REPORT))
        return on_report(session, message->report, error);
    if (message->kind_case == PB_KIND(AGENT_MESSAGE, READ_RESULT))
        on_read_result(session, message->read_result);
    if (message->kind_case == PB_KIND(AGENT_MESSAGE, HEARTBEAT) &&
        message->heartbeat->sequence > session->heartbeat_sequence) {
        session->heartbeat_sequence = message->heartbeat->sequence;
        note_heartbeat(session);
    }
    return LATTICE_OK;
}

static lattice_status refuse_early_message(struct lattice__call *call, void *received,
                                           lattice_error *error)
{
    (void)call, (void)received;
    return lattice__fail(error, LATTICE_ERR_INVALID, "",
                         "an agent says hello, and then waits for its welcome");
}

static lattice_status welcome(struct lattice__call *call, const lattice_verdict *verdict,
                              lattice_error *error)
{
    (void)verdict;
    struct lattice__session *session = call->userdata;
    struct lattice__server *server = session->server;
    struct lattice__session *earlier = lattice__session_find(server, session->node);
    if (earlier) {
        lattice__describe(error, LATTICE_ERR_EXISTS, "Give each agent a name of its own.",
                          "another agent has taken the name %s", session->node);
        dismiss(earlier, error);
    }
    if (!lattice__map_reserve(&server->sessions, 1))
        return lattice__fail_nomem(error);

    PB(Welcome) greeting = PB_INIT(WELCOME);
    greeting.heartbeat_interval_ms = server->config.heartbeat_interval_ms;
    PB(ServerMessage) message = PB_TO_AGENT(WELCOME, .welcome = &greeting);
    lattice__call_send(call, &message);

    lattice__map_put_name(&server->sessions, session->node, session);
    lattice__task_defer(&session->assign, &server->service.loop);
    call->on_message = on_message;
    call->on_drained = on_drained;
    call->on_abandoned = detach;
    lattice__log(&server->service.log, LATTICE_LOG_INFO, "the agent of %s has connected",
                 session->node);
    note_heartbeat(session);
    return LATTICE_OK;
}

static lattice_status check_hello(const struct lattice__server *server, const PB(Hello) *hello,
                                  lattice_error *error)
{
    if (hello->protocol_version != LATTICE__AGENT_PROTOCOL_VERSION)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "Run the same release on both.",
                             "the agent speaks protocol %u, and the server %d",
                             hello->protocol_version, LATTICE__AGENT_PROTOCOL_VERSION);
    /* Two live agents with one name would take turns at ending each other's jobs. */
    const struct lattice__session *rival = lattice__session_find(server, hello->node);
    if (rival && strcmp(rival->incarnation, hello->incarnation) != 0 &&
        lattice__state_node(server->state, hello->node)->liveness == PB_ENUM(NODE_STATE, READY))
        return lattice__fail(error, LATTICE_ERR_EXISTS, "Give each agent a name of its own.",
                             "node %s already has an agent", hello->node);
    return LATTICE_OK;
}

static lattice_status on_hello(struct lattice__session *session, const PB(Hello) *hello,
                               lattice_error *error)
{
    struct lattice__call *call = session->call;
    TRY(check_hello(session->server, hello, error));
    session->node = lattice__arena_strdup(&call->arena, hello->node);
    session->incarnation = lattice__arena_strdup(&call->arena, hello->incarnation);
    session->agent_version = lattice__arena_strdup(&call->arena, hello->agent_version);
    if (call->arena.failed)
        return lattice__fail_nomem(error);
    /* These go first, since a new incarnation counts what is unreported as lost. */
    for (size_t i = 0; i < hello->n_reports; i++)
        TRY(on_report(session, hello->reports[i], error));

    PB(Register) registration = PB_INIT(REGISTER);
    registration.name = hello->node;
    registration.attributes = hello->attributes;
    registration.incarnation = hello->incarnation;
    const struct lattice__node *node = lattice__state_node(session->server->state, hello->node);
    if (node && lattice__message_equal(node->registration, &registration))
        return welcome(call, NULL, error);
    PB(Command) command = PB_COMMAND(REGISTER_NODE, .register_node = &registration);
    call->on_message = refuse_early_message;
    return lattice__call_commit(call, &command, welcome, session, error);
}

static lattice_status on_first_message(struct lattice__call *call, void *received,
                                       lattice_error *error)
{
    const PB(AgentMessage) *message = received;
    if (message->kind_case != PB_KIND(AGENT_MESSAGE, HELLO))
        return refuse_early_message(call, received, error);
    return on_hello(call->userdata, message->hello, error);
}

lattice_status lattice__serve_connect(struct lattice__call *call, lattice_error *error)
{
    struct lattice__session *session = lattice__arena_calloc(&call->arena, 1, sizeof(*session));
    if (!session)
        return lattice__fail_nomem(error);
    *session = (struct lattice__session){ server_of(call), call, .assign = { assign, session } };
    call->userdata = session;
    call->on_message = on_first_message;
    return LATTICE_OK;
}
