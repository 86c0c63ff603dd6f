/* A leader's end of the connection to an agent. */
#include <string.h>

#include "connection.h"

enum {
    USUAL_CONFIRM_MS = 20
};

static struct connection *find_session(const struct member *member, const char *node)
{
    LIST_FOR_EACH (connection, &connections, struct connection, link) {
        if (connection->member == member && connection->is_open[MEMBER_END] &&
            connection->session.stage == SESSION_WELCOME &&
            strcmp(connection->agent->name, node) == 0)
            return connection;
    }
    return NULL;
}

static void dismiss(struct connection *connection)
{
    struct member *member = connection->member;
    connection_close(connection, MEMBER_END);
    if (member->is_serving && connection->session.stage == SESSION_WELCOME) {
        lattice__liveness_on_disconnected(&member->liveness, connection->agent->name);
        lattice__scheduling_on_connection(&member->scheduling, connection->agent->name);
        member->has_news = true;
    }
}

void sessions_close(struct member *member)
{
    LIST_FOR_EACH (connection, &connections, struct connection, link) {
        if (connection->member == member && connection->is_open[MEMBER_END])
            dismiss(connection);
    }
}

void session_on_node_changed(struct member *member, const char *node)
{
    struct connection *connection = find_session(member, node);
    if (connection && lattice__state_node(member->state, node))
        connection->session.is_owed_assignments = true;
    else if (connection)
        dismiss(connection);
}

static void note_heartbeat(struct member *member, const char *node)
{
    bool was_connected = lattice__liveness_is_connected(&member->liveness, node);
    MUST(lattice__liveness_on_heard(&member->liveness, node, now_ms(), &last_error));
    if (!was_connected) {
        lattice__scheduling_on_connection(&member->scheduling, node);
        member->has_news = true;
    }
}

static void propose_reports(struct connection *connection)
{
    struct member *member = connection->member;
    MUST(lattice__hello_propose_reports(member->state, &member->liveness.proposer,
                                        connection->session.hello, &last_error));
}

static void welcome(struct connection *connection)
{
    struct connection *earlier = find_session(connection->member, connection->agent->name);
    if (earlier)
        dismiss(earlier);
    connection->session.stage = SESSION_WELCOME;
    connection->session.is_owed_assignments = true;
    PB(Welcome) greeting = PB_INIT(WELCOME);
    connection_send(connection, AGENT_END, &PB_TO_AGENT(WELCOME, .welcome = &greeting));
    note_heartbeat(connection->member, connection->agent->name);
}

static void on_registered(const lattice_verdict *verdict, void *userdata)
{
    struct connection *connection = userdata;
    if (!connection->is_open[MEMBER_END])
        return;
    if (verdict->refusal.status != LATTICE_OK) {
        dismiss(connection);
        return;
    }
    propose_reports(connection);
    welcome(connection);
}

/* What lattice_quorum_confirm() would find. */
static bool is_confirmed(const struct member *member)
{
    unsigned voters = 0, answers = 0;
    FOR_EACH_MEMBER (other) {
        if (lattice__replica_rank(&member->replica, other->id) != LATTICE__RANK_VOTER)
            continue;
        voters++;
        answers +=
            can_talk(member, other) && raft_current_term(other->raft) <= member->replica.term;
    }
    return answers > voters / 2;
}

/* An agent that has restarted has forgotten the index, and would obey a deposed leader. */
static void admit_if_confirmed(struct connection *connection)
{
    struct session *session = &connection->session;
    if (!is_confirmed(connection->member)) {
        session->confirm_ms = after_delay(USUAL_CONFIRM_MS);
        return;
    }
    propose_reports(connection);
    PB(Register) registration;
    if (!lattice__hello_needs_registration(connection->member->state, session->hello,
                                           &registration)) {
        welcome(connection);
        return;
    }
    session->stage = SESSION_REGISTERING;
    leader_propose(connection->member, &PB_COMMAND(REGISTER_NODE, .register_node = &registration),
                   on_registered, connection);
}

void session_on_message(struct connection *connection, const PB(AgentMessage) *message)
{
    struct member *member = connection->member;
    if (!message || !member->is_serving) {
        dismiss(connection);
    } else if (message->kind_case == PB_KIND(AGENT_MESSAGE, HELLO)) {
        connection->session.hello = present(lattice__message_clone(message->hello));
        connection->session.stage = SESSION_CONFIRMING;
        connection->session.confirm_ms = after_delay(USUAL_CONFIRM_MS);
    } else if (message->kind_case == PB_KIND(AGENT_MESSAGE, REPORT)) {
        MUST(lattice__report_propose(member->state, &member->liveness.proposer,
                                     connection->agent->name, message->report, &last_error));
    } else if (message->kind_case == PB_KIND(AGENT_MESSAGE, CHECKPOINT_REPORT)) {
        MUST(lattice__checkpoint_report_propose(member->state, &member->liveness.proposer,
                                                connection->agent->name, message->checkpoint_report,
                                                &last_error));
    } else {
        note_heartbeat(member, connection->agent->name);
    }
}

static void assign(struct connection *connection)
{
    const struct member *member = connection->member;
    struct lattice__node *node;
    MUST(lattice__state_find_node(member->state, connection->agent->name, &node, &last_error));
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    struct lattice__node_plan plan =
        lattice__node_plan_make(&arena, member->state, node, raft_last_applied(member->raft),
                                &connection->session.launched);
    PB(Launch) launch = PB_INIT(LAUNCH);
    if (plan.to_launch) {
        launch.token = strcmp(plan.to_launch->nodes[0], node->name) == 0 ? "first" : "";
        launch.is_service = lattice__spec_is_service(plan.to_launch->submission->spec);
        plan.launching->launch = &launch;
    }
    connection_send(connection, AGENT_END, &PB_TO_AGENT(ASSIGNMENTS, .assignments = &plan.message));
}

void session_step(struct connection *connection)
{
    struct session *session = &connection->session;
    if (session->stage == SESSION_CONFIRMING && now_ms() >= session->confirm_ms)
        admit_if_confirmed(connection);
    if (session->is_owed_assignments) {
        session->is_owed_assignments = false;
        assign(connection);
    }
}
