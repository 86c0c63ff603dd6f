#include "service/agent/confinement/confinement.h"
#include "service/agent/probes.h"
#include "system/runtime/spool.h"

/* Most outcomes are committed and forgotten well within this, and so never need a sync. */
enum {
    CHORE_DELAY_MS = 100
};

static struct lattice__duty *make(struct lattice__roster *roster, uint64_t allocation,
                                  uint32_t number)
{
    struct lattice__attempt *attempt = lattice__attempt_new(
        CONTAINER_OF(roster, struct lattice__agent, roster), allocation, number);
    return attempt ? &attempt->duty : NULL;
}

static void record(struct lattice__duty *duty, PB(Launch) *launch)
{
    lattice__attempt_record(attempt_of(duty), launch);
}

static void start(struct lattice__duty *duty)
{
    struct lattice__attempt *attempt = attempt_of(duty);
    bool is_admitted = true;
    /* Each is asked, so that their waits overlap. */
    FOR_EACH_PART_WITH (admit, part)
        is_admitted &= duty->phase == LATTICE__PHASE_WAITING && part->admit(attempt);
    attempt->preflight.has_waited |= !is_admitted;
    if (is_admitted && lattice__preflight_admit(attempt) && lattice__coverage_admit(attempt) &&
        lattice__clearing_admit(attempt))
        lattice__attempt_start(attempt);
}

static void stop(struct lattice__duty *duty)
{
    lattice__control_send_stop(attempt_of(duty)->control, PB_ENUM(OUTCOME_KIND, STOPPED), 0);
}

static void end(struct lattice__duty *duty, PB(OutcomeKind) kind, const char *message)
{
    /* Without a visit or a wait there may be no record of the attempt, and so no telling. */
    struct lattice__attempt *attempt = attempt_of(duty);
    duty->outcome.never_started =
        duty->phase == LATTICE__PHASE_WAITING && (attempt->visit || attempt->preflight.has_waited);
    lattice__attempt_end(attempt, kind, message);
}

static bool is_settled(struct lattice__attempt *attempt)
{
    bool have_all = true;
    FOR_EACH_PART_WITH (settle, part)
        have_all &= !attempt->launch || part->settle(attempt);
    return have_all;
}

static bool send_report(struct lattice__duty *duty, PB(Report) *report)
{
    PB(AgentMessage) message = PB_TO_SERVER(REPORT, .report = report);
    struct lattice__attempt *attempt = attempt_of(duty);
    return lattice__coverage_is_complete(attempt) && is_settled(attempt) &&
           lattice__link_send(attempt->agent, &message);
}

static void forget(struct lattice__duty *duty)
{
    struct lattice__attempt *attempt = attempt_of(duty);
    if (duty->is_in_the_way)
        lattice__link_restart(attempt->agent, "the server has given out a job id again");
    lattice__attempt_free(attempt, true);
}

static bool needs_sync(const struct lattice__attempt *attempt)
{
    return attempt->duty.phase == LATTICE__PHASE_ENDED && !attempt->is_synced;
}

static void reconcile(void *userdata)
{
    struct lattice__agent *agent = userdata;
    lattice__roster_reconcile(&agent->roster);
    lattice__care_on_reconciled(agent);
    FOR_EACH_PART_WITH (on_reconciled, part)
        part->on_reconciled(agent);
    bool has_chores = !lattice__steps_advance(agent);
    FOR_EACH_ATTEMPT (attempt, agent) {
        has_chores |= !lattice__attempt_update_walltime(attempt);
        has_chores |= attempt->is_orphaned || needs_sync(attempt);
    }
    if (has_chores)
        lattice__timer_start(agent->chore_timer, CHORE_DELAY_MS);
    else
        lattice__timer_stop(agent->chore_timer);
}

static void do_chores(void *userdata)
{
    struct lattice__agent *agent = userdata;
    FOR_EACH_ATTEMPT (attempt, agent) {
        if (attempt->is_orphaned) {
            lattice__attempt_sweep(attempt);
        } else if (needs_sync(attempt)) {
            lattice__outcome_sync(attempt->directory);
            attempt->is_synced = true;
        }
    }
    reconcile(agent);
}

void lattice__attempts_wake(struct lattice__agent *agent)
{
    lattice__task_defer(&agent->reconcile, &agent->service.loop);
}

lattice_status lattice__attempts_assign(struct lattice__agent *agent,
                                        const PB(Assignments) *assignments, lattice_error *error)
{
    if (agent->probes)
        lattice__probing_on_epoch(&agent->probes->probing,
                                  assignments->epoch > agent->roster.epoch);
    TRY(lattice__roster_assign(&agent->roster, assignments, error));
    lattice__attempts_wake(agent);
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
    static const struct lattice__roster_ops ops = { make, record,      start, stop,
                                                    end,  send_report, forget };
    agent->roster.ops = &ops;
    agent->reconcile = (struct lattice__task){ reconcile, agent };
    agent->chore_timer = lattice__timer_new(&agent->service.loop, do_chores, agent);
    if (!agent->chore_timer)
        return lattice__fail_nomem(error);
    FOR_EACH_PART_WITH (open, part)
        TRY(part->open(agent, error));
    return lattice__spool_for_each(agent->config.spool_dir, take_up, agent, error);
}

void lattice__attempts_close(struct lattice__agent *agent)
{
    lattice__timer_free(MOVE(agent->chore_timer));
    lattice__steps_close(agent);
    FOR_EACH_ATTEMPT (attempt, agent) {
        if (needs_sync(attempt))
            lattice__outcome_sync(attempt->directory);
        lattice__coverage_save(attempt);
        lattice__attempt_free(attempt, false);
    }
    FOR_EACH_PART_WITH (close, part)
        part->close(agent);
    lattice__task_cancel(&agent->reconcile);
}
