#include <inttypes.h>

#include "service/agent/agent.h"
#include "system/runtime/spool.h"

/* Most outcomes are committed and forgotten well within this, and so never need a sync. */
enum {
    CHORE_DELAY_MS = 100
};

struct lattice__attempt *lattice__attempt_find(const struct lattice__agent *agent,
                                               uint64_t allocation, uint32_t number)
{
    LIST_FOR_EACH (attempt, &agent->attempts, struct lattice__attempt, link) {
        if (attempt->allocation == allocation && attempt->number == number)
            return attempt;
    }
    return NULL;
}

PB(Report) lattice__attempt_report(struct lattice__attempt *attempt)
{
    PB(Report) report = PB_INIT(REPORT);
    report.allocation = attempt->allocation;
    report.attempt = attempt->number;
    report.outcome = &attempt->outcome;
    return report;
}

static void report_once(struct lattice__attempt *attempt)
{
    if (attempt->is_reported)
        return;
    PB(Report) report = lattice__attempt_report(attempt);
    PB(AgentMessage) message = PB_TO_SERVER(REPORT, .report = &report);
    attempt->is_reported = lattice__link_send(attempt->agent, &message);
}

static void act(struct lattice__attempt *attempt, enum lattice__action action)
{
    switch (action) {
    case LATTICE__ACTION_START:
        lattice__attempt_start(attempt);
        break;
    case LATTICE__ACTION_STOP:
        attempt->phase = LATTICE__PHASE_STOPPING;
        lattice__control_send_stop(attempt->control, PB_ENUM(OUTCOME_KIND, STOPPED), 0);
        break;
    case LATTICE__ACTION_WITHDRAW:
        lattice__attempt_end(attempt, PB_ENUM(OUTCOME_KIND, STOPPED), "");
        break;
    case LATTICE__ACTION_REPORT:
        report_once(attempt);
        break;
    case LATTICE__ACTION_FORGET:
        if (attempt->is_in_the_way)
            lattice__link_restart(attempt->agent);
        lattice__attempt_directory_remove(attempt->directory);
        lattice__attempt_free(attempt);
        break;
    case LATTICE__ACTION_NONE:
        break;
    }
}

static void reconcile(void *userdata)
{
    struct lattice__agent *agent = userdata;
    bool has_leftovers = false, has_chores = false;
    LIST_FOR_EACH (attempt, &agent->attempts, struct lattice__attempt, link) {
        bool has_processes =
            attempt->phase == LATTICE__PHASE_RUNNING || attempt->phase == LATTICE__PHASE_STOPPING;
        has_leftovers |= has_processes && attempt->wish == LATTICE__WISH_GONE;
    }
    LIST_FOR_EACH (attempt, &agent->attempts, struct lattice__attempt, link)
        act(attempt, lattice__reconcile(attempt->phase, attempt->wish, has_leftovers));
    LIST_FOR_EACH (attempt, &agent->attempts, struct lattice__attempt, link)
        has_chores |=
            attempt->is_orphaned || (attempt->phase == LATTICE__PHASE_ENDED && !attempt->is_synced);

    if (has_chores)
        lattice__timer_start(agent->chore_timer, CHORE_DELAY_MS);
    else
        lattice__timer_stop(agent->chore_timer);
}

static void do_chores(void *userdata)
{
    struct lattice__agent *agent = userdata;
    LIST_FOR_EACH (attempt, &agent->attempts, struct lattice__attempt, link) {
        if (attempt->is_orphaned) {
            lattice__attempt_sweep(attempt);
        } else if (attempt->phase == LATTICE__PHASE_ENDED && !attempt->is_synced) {
            lattice__outcome_sync(attempt->directory);
            attempt->is_synced = true;
        }
    }
    reconcile(agent);
}

static lattice_status take_assignment(struct lattice__agent *agent,
                                      const PB(Assignment) *assignment, lattice_error *error)
{
    struct lattice__attempt *attempt =
        lattice__attempt_find(agent, assignment->allocation, assignment->attempt);
    if (!attempt) {
        attempt = lattice__attempt_new(agent, assignment->allocation, assignment->attempt);
        if (!attempt)
            return lattice__fail_nomem(error);
        if (assignment->launch)
            lattice__attempt_record(attempt, assignment->launch);
        else if (!assignment->stop)
            lattice__attempt_end(attempt, PB_ENUM(OUTCOME_KIND, LOST),
                                 "it has no record of the job");
    }
    /* A server that went back to older data gives an id out again, to another job. */
    attempt->is_in_the_way = attempt->is_disowned;
    if (!attempt->is_disowned)
        attempt->wish = assignment->stop ? LATTICE__WISH_STOP : LATTICE__WISH_RUN;
    return LATTICE_OK;
}

lattice_status lattice__attempts_assign(struct lattice__agent *agent,
                                        const PB(Assignments) *assignments, lattice_error *error)
{
    if (assignments->epoch < agent->epoch ||
        (assignments->epoch == agent->epoch && assignments->index < agent->index))
        return lattice__fail(
            error, LATTICE_ERR_INVALID,
            "If the server's data was replaced on purpose, start the agent again: it "
            "then stops the jobs that the server does not know.",
            "the server is at entry %" PRIu64 " of its log, but this node has seen "
            "entry %" PRIu64,
            assignments->index, agent->index);
    agent->epoch = assignments->epoch;
    agent->index = assignments->index;

    LIST_FOR_EACH (attempt, &agent->attempts, struct lattice__attempt, link) {
        attempt->is_disowned = attempt->wish == LATTICE__WISH_GONE;
        attempt->wish = LATTICE__WISH_GONE;
    }
    for (size_t i = 0; i < assignments->n_assignments; i++)
        TRY(take_assignment(agent, assignments->assignments[i], error));
    lattice__task_defer(&agent->reconcile, &agent->service.loop);
    return LATTICE_OK;
}

static lattice_status take_up(const char *directory, uint64_t allocation, uint32_t number,
                              void *agent, lattice_error *error)
{
    (void)directory;
    struct lattice__attempt *attempt = lattice__attempt_new(agent, allocation, number);
    return attempt ? lattice__attempt_recover(attempt, error) : lattice__fail_nomem(error);
}

lattice_status lattice__attempts_open(struct lattice__agent *agent, lattice_error *error)
{
    agent->reconcile = (struct lattice__task){ reconcile, agent };
    agent->chore_timer = lattice__timer_new(&agent->service.loop, do_chores, agent);
    if (!agent->chore_timer)
        return lattice__fail_nomem(error);
    return lattice__spool_for_each(agent->config.spool_dir, take_up, agent, error);
}

void lattice__attempts_close(struct lattice__agent *agent)
{
    lattice__task_cancel(&agent->reconcile);
    lattice__timer_free(MOVE(agent->chore_timer));
    LIST_FOR_EACH (attempt, &agent->attempts, struct lattice__attempt, link) {
        if (attempt->phase == LATTICE__PHASE_ENDED && !attempt->is_synced)
            lattice__outcome_sync(attempt->directory);
        lattice__attempt_free(attempt);
    }
}
