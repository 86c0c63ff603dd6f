#include "core/control/roster.h"

#include <inttypes.h>

#include "base/error.h"

void lattice__roster_add(struct lattice__roster *roster, struct lattice__duty *duty,
                         uint64_t allocation, uint32_t attempt)
{
    *duty = (struct lattice__duty){ .allocation = allocation,
                                    .attempt = attempt,
                                    .outcome = PB_INIT(OUTCOME) };
    lattice__list_append(&roster->duties, &duty->link);
}

struct lattice__duty *lattice__roster_find(const struct lattice__roster *roster,
                                           uint64_t allocation, uint32_t attempt)
{
    LIST_FOR_EACH (duty, &roster->duties, struct lattice__duty, link) {
        if (duty->allocation == allocation && duty->attempt == attempt)
            return duty;
    }
    return NULL;
}

static PB(Report) report_of(struct lattice__duty *duty)
{
    PB(Report) report = PB_INIT(REPORT);
    report.allocation = duty->allocation;
    report.attempt = duty->attempt;
    report.outcome = &duty->outcome;
    report.coverage = duty->coverage;
    report.n_coverage = duty->coverage_count;
    return report;
}

static void act(const struct lattice__roster_ops *ops, struct lattice__duty *duty,
                enum lattice__action action)
{
    PB(Report) report = report_of(duty);
    switch (action) {
    case LATTICE__ACTION_START:
        ops->start(duty);
        break;
    case LATTICE__ACTION_STOP:
        duty->phase = LATTICE__PHASE_STOPPING;
        ops->stop(duty);
        break;
    case LATTICE__ACTION_WITHDRAW:
        ops->end(duty, PB_ENUM(OUTCOME_KIND, STOPPED), "");
        break;
    case LATTICE__ACTION_REPORT:
        duty->is_reported = duty->is_reported || ops->report(duty, &report);
        break;
    case LATTICE__ACTION_FORGET:
        ops->forget(duty);
        break;
    case LATTICE__ACTION_NONE:
        break;
    }
}

void lattice__roster_reconcile(struct lattice__roster *roster)
{
    bool has_leftovers = false;
    LIST_FOR_EACH (duty, &roster->duties, struct lattice__duty, link) {
        bool has_processes =
            duty->phase == LATTICE__PHASE_RUNNING || duty->phase == LATTICE__PHASE_STOPPING;
        has_leftovers |= has_processes && duty->wish == LATTICE__WISH_GONE;
    }
    LIST_FOR_EACH (duty, &roster->duties, struct lattice__duty, link)
        act(roster->ops, duty, lattice__reconcile(duty->phase, duty->wish, has_leftovers));
}

static lattice_status take_assignment(struct lattice__roster *roster,
                                      const PB(Assignment) *assignment, lattice_error *error)
{
    struct lattice__duty *duty =
        lattice__roster_find(roster, assignment->allocation, assignment->attempt);
    if (!duty && assignment->launch_follows)
        return LATTICE_OK;
    if (!duty) {
        duty = roster->ops->make(roster, assignment->allocation, assignment->attempt);
        if (!duty)
            return lattice__fail_nomem(error);
        if (assignment->launch)
            roster->ops->record(duty, assignment->launch);
        else if (!assignment->stop)
            roster->ops->end(duty, PB_ENUM(OUTCOME_KIND, LOST), "it has no record of the job");
    }
    /* A server that went back to older data gives an id out again, to another job. */
    duty->is_in_the_way = duty->is_disowned;
    if (duty->is_disowned)
        return LATTICE_OK;
    duty->wish = assignment->stop ? LATTICE__WISH_STOP : LATTICE__WISH_RUN;
    duty->has_walltime = assignment->has_walltime_seconds_case;
    duty->walltime_seconds = assignment->walltime_seconds;
    duty->awaits_preflight = assignment->awaits_preflight;
    return LATTICE_OK;
}

lattice_status lattice__roster_assign(struct lattice__roster *roster,
                                      const PB(Assignments) *assignments, lattice_error *error)
{
    if (assignments->epoch < roster->epoch ||
        (assignments->epoch == roster->epoch && assignments->index < roster->index))
        return lattice__fail(
            error, LATTICE_ERR_INVALID,
            "If the server's data was replaced on purpose, start the agent again: it "
            "then stops the jobs that the server does not know.",
            "the server is at entry %" PRIu64 " of its log, but this node has seen "
            "entry %" PRIu64 "%s",
            assignments->index, roster->index,
            assignments->epoch < roster->epoch ? " of a cluster that was restored since" : "");
    roster->epoch = assignments->epoch;
    roster->index = assignments->index;

    LIST_FOR_EACH (duty, &roster->duties, struct lattice__duty, link) {
        duty->is_disowned = duty->wish == LATTICE__WISH_GONE;
        duty->wish = LATTICE__WISH_GONE;
    }
    for (size_t i = 0; i < assignments->n_assignments; i++)
        TRY(take_assignment(roster, assignments->assignments[i], error));
    return LATTICE_OK;
}

void lattice__roster_describe(struct lattice__roster *roster, struct lattice__arena *arena,
                              PB(Hello) *hello)
{
    size_t count = 0;
    LIST_FOR_EACH (duty, &roster->duties, struct lattice__duty, link)
        count++;
    hello->reports = lattice__arena_calloc(arena, count, sizeof(*hello->reports));
    hello->present = lattice__arena_calloc(arena, count, sizeof(*hello->present));
    LIST_FOR_EACH (duty, &roster->duties, struct lattice__duty, link) {
        bool is_wanted = duty->wish != LATTICE__WISH_GONE;
        duty->is_reported = is_wanted && duty->phase == LATTICE__PHASE_ENDED;
        if (!is_wanted || arena->failed)
            continue;
        PB(Report) report = report_of(duty);
        PB(AttemptId) id = PB_INIT(ATTEMPT_ID);
        id.allocation = duty->allocation;
        id.attempt = duty->attempt;
        hello->present[hello->n_present++] = lattice__arena_memdup(arena, &id, sizeof(id));
        if (duty->is_reported)
            hello->reports[hello->n_reports++] =
                lattice__arena_memdup(arena, &report, sizeof(report));
    }
}
