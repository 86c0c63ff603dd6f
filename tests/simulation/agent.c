/* A node: the real roster, over processes that are only a time at which they end. */
#include <stdio.h>

#include "base/memory.h"
#include "connection.h"
#include "history.h"

enum {
    LONGEST_JOB_MS = 1500,
    USUAL_STOP_MS = 200,
    USUAL_REDIAL_MS = 150,
};

struct attempt {
    struct lattice__duty duty;
    struct agent *agent;
    bool is_first; /* The others of a job's nodes only wait to be stopped. */
    bool is_service, has_started;
    uint64_t end_ms;
    PB(OutcomeKind) fate;
};

#define FOR_EACH_ATTEMPT(each, agent) \
    LIST_FOR_EACH (each, &(agent)->roster.duties, struct attempt, duty.link)

struct agent agents[NODE_COUNT];

static struct attempt *attempt_of(struct lattice__duty *duty)
{
    return CONTAINER_OF(duty, struct attempt, duty);
}

static bool has_processes(const struct attempt *attempt)
{
    return attempt->has_started && attempt->duty.phase != LATTICE__PHASE_ENDED;
}

static void hang_up(struct agent *agent)
{
    if (agent->connection)
        connection_close(MOVE(agent->connection), AGENT_END);
    agent->is_welcome = false;
    agent->due_ms = after_delay(USUAL_REDIAL_MS);
}

static struct lattice__duty *make(struct lattice__roster *roster, uint64_t allocation,
                                  uint32_t number)
{
    struct attempt *attempt = present(lattice__calloc(1, sizeof(*attempt)));
    attempt->agent = CONTAINER_OF(roster, struct agent, roster);
    lattice__roster_add(roster, &attempt->duty, allocation, number);
    return &attempt->duty;
}

static void record(struct lattice__duty *duty, PB(Launch) *launch)
{
    attempt_of(duty)->is_first = *launch->token;
    attempt_of(duty)->is_service = launch->is_service;
}

static PB(OutcomeKind) choose_fate(void)
{
    static const PB(OutcomeKind) mishaps[] = {
        PB_ENUM(OUTCOME_KIND, TIMED_OUT),
        PB_ENUM(OUTCOME_KIND, LAUNCH_FAILED),
        PB_ENUM(OUTCOME_KIND, NODE_FAULT),
        PB_ENUM(OUTCOME_KIND, LOST),
    };
    return !run.is_calm && one_in(10) ? mishaps[below(ARRAY_LENGTH(mishaps))]
                                      : PB_ENUM(OUTCOME_KIND, EXITED);
}

static void start(struct lattice__duty *duty)
{
    struct attempt *attempt = attempt_of(duty);
    struct agent *agent = attempt->agent;
    trace("%s starts %" PRIu64 ".%u", agent->name, duty->allocation, duty->attempt);
    history_on_launch(duty->allocation, duty->attempt, (unsigned)(agent - agents));
    FOR_EACH_ATTEMPT (other, agent) {
        if (has_processes(other))
            violate(TWO_OWNERS, "%s runs jobs %" PRIu64 " and %" PRIu64 " at once", agent->name,
                    other->duty.allocation, duty->allocation);
    }
    duty->phase = LATTICE__PHASE_RUNNING;
    attempt->has_started = true;
    attempt->fate = choose_fate();
    bool goes_on = (attempt->is_service || !attempt->is_first) &&
                   attempt->fate == PB_ENUM(OUTCOME_KIND, EXITED);
    attempt->end_ms = goes_on ? UINT64_MAX : now_ms() + below(LONGEST_JOB_MS);
}

static void stop(struct lattice__duty *duty)
{
    struct attempt *attempt = attempt_of(duty);
    uint64_t end_ms = after_delay(USUAL_STOP_MS);
    if (end_ms < attempt->end_ms) {
        attempt->end_ms = end_ms;
        attempt->fate = PB_ENUM(OUTCOME_KIND, STOPPED);
    }
}

static void end(struct lattice__duty *duty, PB(OutcomeKind) kind, const char *message)
{
    struct agent *agent = attempt_of(duty)->agent;
    trace("%s ends %" PRIu64 ".%u with outcome %d %s", agent->name, duty->allocation, duty->attempt,
          kind, message);
    duty->phase = LATTICE__PHASE_ENDED;
    duty->outcome.kind = kind;
    duty->outcome.end_time_ms = now_ms();
    if (kind == PB_ENUM(OUTCOME_KIND, EXITED)) {
        duty->outcome.has_exit_code_case = PB_HAS(OUTCOME, EXIT_CODE);
        duty->outcome.exit_code = one_in(5);
    }
    agent->must_reconcile = true;
}

static bool send_report(struct lattice__duty *duty, PB(Report) *report)
{
    struct agent *agent = attempt_of(duty)->agent;
    if (agent->is_welcome)
        connection_send(agent->connection, MEMBER_END, &PB_TO_SERVER(REPORT, .report = report));
    return agent->is_welcome;
}

static void forget(struct lattice__duty *duty)
{
    if (duty->is_in_the_way)
        hang_up(attempt_of(duty)->agent);
    lattice__list_remove(&duty->link);
    lattice_free(attempt_of(duty));
}

/* An order is repeated until its answer is committed, and so is the answer. */
static void answer_order(struct agent *agent, const PB(Assignment) *assignment)
{
    char path[64];
    snprintf(path, sizeof(path), "/%" PRIu64 "/%u", assignment->allocation,
             assignment->checkpoint->request);
    PB(Checkpoint) made = PB_INIT(CHECKPOINT);
    made.path = path;
    PB(CheckpointReport) report = PB_INIT(CHECKPOINT_REPORT);
    report.allocation = assignment->allocation;
    report.attempt = assignment->attempt;
    report.request = assignment->checkpoint->request;
    report.phase =
        one_in(4) ? PB_ENUM(CHECKPOINT_PHASE, TIMED_OUT) : PB_ENUM(CHECKPOINT_PHASE, DONE);
    report.checkpoint = &made;
    connection_send(agent->connection, MEMBER_END,
                    &PB_TO_SERVER(CHECKPOINT_REPORT, .checkpoint_report = &report));
}

void agent_on_message(struct agent *agent, const PB(ServerMessage) *message)
{
    if (!message) {
        hang_up(agent);
    } else if (message->kind_case == PB_KIND(SERVER_MESSAGE, WELCOME)) {
        agent->is_welcome = true;
    } else {
        MUST(lattice__roster_assign(&agent->roster, message->assignments, &last_error));
        agent->must_reconcile = true;
        for (size_t i = 0; i < message->assignments->n_assignments; i++) {
            if (message->assignments->assignments[i]->checkpoint)
                answer_order(agent, message->assignments->assignments[i]);
        }
    }
}

static void dial(struct agent *agent)
{
    struct member *member = find_leader(true);
    if (!member || now_ms() < agent->cut_off_until_ms) {
        hang_up(agent);
        return;
    }
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(Hello) hello = PB_INIT(HELLO);
    hello.node = agent->name;
    hello.incarnation = present(lattice__arena_format(&arena, "boot %u", agent->boot_count));
    lattice__roster_describe(&agent->roster, &arena, &hello);
    agent->connection = connection_new(agent, member);
    connection_send(agent->connection, MEMBER_END, &PB_TO_SERVER(HELLO, .hello = &hello));
}

void agent_step(struct agent *agent)
{
    FOR_EACH_ATTEMPT (attempt, agent) {
        if (has_processes(attempt) && now_ms() >= attempt->end_ms)
            end(&attempt->duty, attempt->fate, "");
    }
    if (now_ms() < agent->down_until_ms)
        return;
    if (agent->must_reconcile) {
        agent->must_reconcile = false;
        lattice__roster_reconcile(&agent->roster);
    }
    if (now_ms() < agent->due_ms)
        return;
    agent->due_ms = now_ms() + AGENT_HEARTBEAT_MS;
    PB(Heartbeat) heartbeat = PB_INIT(HEARTBEAT);
    if (!agent->connection)
        dial(agent);
    else if (agent->is_welcome)
        connection_send(agent->connection, MEMBER_END,
                        &PB_TO_SERVER(HEARTBEAT, .heartbeat = &heartbeat));
}

/* What is left is what the spool shows: the attempts that started, and their outcomes. */
void agent_restart(struct agent *agent, unsigned down_ms)
{
    trace("the agent of %s stops for %u ms", agent->name, down_ms);
    hang_up(agent);
    agent->down_until_ms = now_ms() + down_ms;
    agent->roster.epoch = agent->roster.index = 0;
    FOR_EACH_ATTEMPT (attempt, agent) {
        struct lattice__duty *duty = &attempt->duty;
        duty->wish = LATTICE__WISH_UNKNOWN;
        duty->is_reported = duty->is_disowned = duty->is_in_the_way = false;
        if (!attempt->has_started)
            forget(duty);
        else if (duty->phase == LATTICE__PHASE_STOPPING)
            duty->phase = LATTICE__PHASE_RUNNING;
    }
}

void agent_reboot(struct agent *agent, unsigned down_ms)
{
    trace("%s reboots", agent->name);
    if (agent->connection)
        connection_break(agent->connection);
    agent_restart(agent, down_ms);
    agent->boot_count++;
    bool keeps_spool = one_in(2);
    FOR_EACH_ATTEMPT (attempt, agent) {
        if (!keeps_spool)
            forget(&attempt->duty);
        else if (has_processes(attempt))
            end(&attempt->duty, PB_ENUM(OUTCOME_KIND, LOST), "");
    }
}

void agent_cut_off(struct agent *agent, unsigned duration_ms)
{
    trace("%s is cut off for %u ms", agent->name, duration_ms);
    agent->cut_off_until_ms = now_ms() + duration_ms;
    if (agent->connection)
        connection_break(agent->connection);
}

void agents_open(void)
{
    static const struct lattice__roster_ops ops = { make, record,      start, stop,
                                                    end,  send_report, forget };
    for (unsigned i = 0; i < NODE_COUNT; i++) {
        agents[i] = (struct agent){ .roster = { &ops } };
        snprintf(agents[i].name, sizeof(agents[i].name), "n%u", i);
    }
}

void agents_close(void)
{
    FOR_EACH_AGENT (agent) {
        FOR_EACH_ATTEMPT (attempt, agent)
            forget(&attempt->duty);
    }
}
