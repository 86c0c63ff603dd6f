/* Describes jobs to the broker, and says what it makes of them. */
#include <math.h>

#include "base/error.h"
#include "base/memory.h"
#include "core/control/brokering.h"
#include "lattice/v1/hardware.pb-c.h"

enum {
    LONGEST_COMMIT_MS = 10000,
    MOST_DOUBLINGS = 16,
    /* A write that takes longer than this many times the usual gives up its turn. */
    SLOWEST_WRITE = 4,
    UNMEASURED_WRITE_MS = 30000,
    BRIEF_EVALUATIONS = 4,
};

/* One that came unasked, and not through the API, has no known start. */
static uint64_t measured_write_ms(const struct lattice__allocation *job)
{
    for (size_t i = job->checkpoints->n_kept; i-- > 0;) {
        const PB(Checkpoint) *each = job->checkpoints->kept[i];
        if (each->start_time_ms && each->end_time_ms > each->start_time_ms)
            return each->end_time_ms - each->start_time_ms;
    }
    return 0;
}

static uint64_t gpu_memory_bytes(const lattice_state *state, const struct lattice__allocation *job)
{
    const struct lattice__node *node = lattice__state_node(state, job->nodes[0]);
    const PB(Hardware) *hardware = node ? lattice__node_attributes(node).hardware : NULL;
    uint32_t index = job->gpu_index_count ? job->gpu_indices[0] : 0;
    return hardware && index < hardware->n_gpus ? job->gpus * hardware->gpus[index]->memory_bytes
                                                : 0;
}

static uint64_t size_bytes(const lattice_state *state, const struct lattice__allocation *job)
{
    const PB(Checkpoint) *last = lattice__job_last_checkpoint(job);
    uint64_t estimate = job->submission->spec->checkpoint->size_bytes;
    return last ? last->size_bytes : estimate ? estimate : gpu_memory_bytes(state, job);
}

static double demand_for(lattice_scheduler *scheduler, const struct lattice__allocation *job)
{
    lattice_scheduler_pressure pressure;
    if (lattice_scheduler_get_pressure(scheduler, job->id, &pressure, NULL) != LATTICE_OK)
        return 0;
    return fmin((double)pressure.nodes / (double)job->node_count, 1);
}

static bool is_asked(const struct lattice__saver *saver, uint64_t now_ms)
{
    return lattice__job_owes_checkpoint(saver->job) ||
           (saver->proposed_ms && now_ms < saver->proposed_ms + LONGEST_COMMIT_MS);
}

static lattice_broker_job describe(const struct lattice__brokering *brokering,
                                   const struct lattice__saver *saver, uint64_t now_ms)
{
    const struct lattice__allocation *job = saver->job;
    const PB(Checkpoint) *last = lattice__job_last_checkpoint(job);
    uint64_t saved_ms = GREATER(job->start_time_ms, last ? last->end_time_ms : 0);
    uint64_t limit_ms = lattice__limit_ms(job->start_time_ms, job->walltime_seconds);
    /* Hardware that keeps coming under suspicion is no reason to do nothing but write. */
    uint64_t calm_ms =
        saver->alarmed_ms + lattice__brokering_config(brokering)->shortest_interval_ms;
    lattice_broker_job described = {
        .size = sizeof(described),
        .gpus = job->gpus ? job->gpus : job->node_count,
        .unsaved_ms = now_ms - LESSER(saved_ms, now_ms),
        .size_bytes = size_bytes(brokering->state, job),
        .write_ms = measured_write_ms(job),
        .remaining_ms = !limit_ms           ? 0
                        : limit_ms > now_ms ? limit_ms - now_ms
                                            : 1,
        .demand = demand_for(*brokering->scheduler, job),
        .backlog = lattice_scheduler_get_backlog(*brokering->scheduler),
        .is_writing = is_asked(saver, now_ms),
        .has_no_storage = lattice__job_lacks_storage(job),
        .is_alarmed = saver->is_alarmed && (!saver->alarmed_ms || now_ms >= calm_ms),
    };
    for (size_t i = 0; i < job->node_count; i++)
        described.failure_rate += lattice_broker_get_failure_rate(brokering->engine, job->nodes[i]);
    return described;
}

/* Each request in a row that comes to nothing doubles the time until the next. */
static uint64_t rest_ends_ms(const struct lattice__brokering *brokering,
                             const struct lattice__allocation *job)
{
    const struct lattice__checkpoint_config *config = lattice__brokering_config(brokering);
    const PB(CheckpointStatus) *status = job->checkpoints->status;
    uint64_t pause_ms = GREATER(config->shortest_interval_ms, config->evaluation_interval_ms);
    if (!status->failures)
        return 0;
    return status->asked_time_ms +
           lattice__checkpoint_spec(brokering->state, job->submission->spec).timeout_ms +
           (pause_ms << LESSER(status->failures - 1, MOST_DOUBLINGS));
}

static bool is_automatic(const lattice_state *state, const struct lattice__allocation *job)
{
    return lattice__checkpoint_spec(state, job->submission->spec).strategy ==
           PB_ENUM(CHECKPOINT_STRATEGY, AUTO);
}

/* Otherwise a few jobs that never answer would keep all others from their checkpoints. */
static bool holds_turn(const struct lattice__brokering *brokering,
                       const struct lattice__saver *saver, uint64_t now_ms)
{
    const struct lattice__allocation *job = saver->job;
    const PB(CheckpointStatus) *status = job->checkpoints->status;
    if (!lattice__job_owes_checkpoint(job))
        return true;
    uint64_t measured_ms = measured_write_ms(job);
    double usual_ms = measured_ms
                          ? (double)measured_ms
                          : 1000 * (double)size_bytes(brokering->state, job) /
                                (double)lattice__brokering_config(brokering)->write_bandwidth;
    return !status->failures &&
           (double)now_ms <
               (double)status->asked_time_ms + SLOWEST_WRITE * fmax(usual_ms, UNMEASURED_WRITE_MS);
}

static bool takes_part(const struct lattice__brokering *brokering,
                       const struct lattice__saver *saver, uint64_t now_ms)
{
    if (is_asked(saver, now_ms))
        return holds_turn(brokering, saver, now_ms);
    return !saver->job->cause && is_automatic(brokering->state, saver->job) &&
           now_ms >= rest_ends_ms(brokering, saver->job);
}

/* The engine leaves whole evaluation intervals before a time limit, so it would never ask a job
 * that has only a few. That is asked at three quarters of its time, unless it was in the second
 * half. */
uint64_t lattice__brief_job_due_ms(const struct lattice__brokering *brokering,
                                   const struct lattice__allocation *job)
{
    uint64_t limit_ms = lattice__limit_ms(job->start_time_ms, job->walltime_seconds);
    uint64_t span_ms = limit_ms - job->start_time_ms;
    if (!limit_ms || lattice__job_lacks_storage(job) ||
        span_ms / BRIEF_EVALUATIONS >
            lattice__brokering_config(brokering)->evaluation_interval_ms ||
        job->checkpoints->status->asked_time_ms >= limit_ms - span_ms / 2)
        return LATTICE__NO_DEADLINE;
    return limit_ms - span_ms / 4;
}

static PB(CheckpointReason) reason_for(lattice_broker_advice advice)
{
    if (advice == LATTICE_BROKER_LAST_CHANCE)
        return PB_ENUM(CHECKPOINT_REASON, WALLTIME);
    return advice == LATTICE_BROKER_ALARMED ? PB_ENUM(CHECKPOINT_REASON, RISK)
                                            : PB_ENUM(CHECKPOINT_REASON, PERIODIC);
}

static lattice_status ask(struct lattice__brokering *brokering, struct lattice__saver *saver,
                          lattice_broker_advice advice, uint64_t now_ms, lattice_error *error)
{
    PB(AskCheckpoint) request = PB_INIT(ASK_CHECKPOINT);
    request.id = saver->job->id;
    request.attempt = saver->job->attempt;
    request.reason = reason_for(advice);
    saver->proposed_ms = now_ms;
    saver->alarmed_ms = saver->is_alarmed ? now_ms : saver->alarmed_ms;
    saver->is_alarmed = false;
    return brokering->proposer.propose(&PB_COMMAND(ASK_CHECKPOINT, .ask_checkpoint = &request),
                                       brokering->proposer.userdata, error);
}

lattice_status lattice__appraise_all(struct lattice__brokering *brokering, uint64_t now_ms,
                                     lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    size_t most = brokering->savers_by_id.count, count = 0;
    brokering->has_queue = false;
    if (!most)
        return LATTICE_OK;
    struct lattice__saver **savers = lattice__arena_calloc(&arena, most, sizeof(*savers));
    lattice_broker_job *jobs = lattice__arena_calloc(&arena, most, sizeof(*jobs));
    lattice_broker_assessment *found = lattice__arena_calloc(&arena, most, sizeof(*found));
    if (arena.failed)
        return lattice__fail_nomem(error);
    lattice_broker_step(brokering->engine, now_ms);
    LIST_FOR_EACH (saver, &brokering->savers, struct lattice__saver, link) {
        if (takes_part(brokering, saver, now_ms)) {
            savers[count] = saver;
            jobs[count++] = describe(brokering, saver, now_ms);
        }
    }
    TRY(lattice_broker_assess(brokering->engine, jobs, count, found, error));
    for (size_t i = 0; i < count; i++) {
        uint64_t brief_ms = jobs[i].is_writing
                                ? LATTICE__NO_DEADLINE
                                : lattice__brief_job_due_ms(brokering, savers[i]->job);
        if (found[i].is_chosen) {
            TRY(ask(brokering, savers[i], found[i].advice, now_ms, error));
        } else if (brief_ms <= now_ms) {
            TRY(ask(brokering, savers[i], LATTICE_BROKER_LAST_CHANCE, now_ms, error));
        } else {
            brokering->has_queue |= found[i].advice != LATTICE_BROKER_WAIT;
            lattice__brokering_assess_by(brokering, brief_ms);
        }
    }
    return LATTICE_OK;
}

/* NULL if the broker decides for it. */
static const char *why_undecided(const lattice_state *state, const struct lattice__allocation *job)
{
    if (!lattice__spec_makes_checkpoints(job->submission->spec))
        return "it makes no checkpoints";
    if (!lattice__allocation_runs(job))
        return lattice__is_live(job) ? "it is not running" : "it has ended";
    if (lattice__job_lacks_storage(job))
        return "its directory cannot be written";
    if (lattice__job_owes_checkpoint(job))
        return "it has been asked for one";
    if (job->cause)
        return "it is being stopped";
    return is_automatic(state, job)
               ? NULL
               : "it is manual: it is asked only on request, and before it is stopped";
}

static const char *why_due(const struct lattice__checkpoint_config *config,
                           const lattice_broker_assessment *found)
{
    if (found->advice == LATTICE_BROKER_ALARMED)
        return "its hardware has come under suspicion";
    if (found->interval_ms >= config->longest_interval_ms)
        return "checkpoint.longest_interval allows no more work between two";
    if (found->interval_ms <= config->shortest_interval_ms)
        return "checkpoint.shortest_interval allows none sooner";
    return "by then, the work at risk outweighs the cost of writing";
}

lattice_status lattice__appraisal_view(struct lattice__brokering *brokering,
                                       const struct lattice__allocation *job, uint64_t now_ms,
                                       PB(CheckpointAssessment) *view, lattice_error *error)
{
    const struct lattice__checkpoint_config *config = lattice__brokering_config(brokering);
    *view = (PB(CheckpointAssessment))PB_INIT(CHECKPOINT_ASSESSMENT);
    view->message = (char *)why_undecided(brokering->state, job);
    if (view->message)
        return LATTICE_OK;
    lattice_broker_step(brokering->engine, now_ms);
    lattice_broker_job described =
        describe(brokering, lattice__map_get(&brokering->savers_by_id, job->id), now_ms);
    lattice_broker_assessment found;
    TRY(lattice_broker_assess(brokering->engine, &described, 1, &found, error));
    uint64_t brief_ms = lattice__brief_job_due_ms(brokering, job);
    if (brief_ms != LATTICE__NO_DEADLINE && brief_ms - LESSER(brief_ms, now_ms) < found.due_in_ms) {
        found.due_in_ms = brief_ms - LESSER(brief_ms, now_ms);
        found.is_last = 1;
    }
    view->message = (char *)why_due(config, &found);
    view->reason = reason_for(found.advice);
    view->due_time_ms = now_ms + found.due_in_ms;
    if (found.is_last) {
        view->message = "its time limit leaves room for no later one";
        view->reason = PB_ENUM(CHECKPOINT_REASON, WALLTIME);
    }
    if (found.due_in_ms == UINT64_MAX) {
        view->message = "it reaches its time limit first";
        view->due_time_ms = 0;
        view->reason = PB_ENUM(CHECKPOINT_REASON, UNSPECIFIED);
    } else if (rest_ends_ms(brokering, job) > view->due_time_ms) {
        view->message = "it is asked less often, since its last request came to nothing";
        view->due_time_ms = rest_ends_ms(brokering, job);
    } else if (!found.due_in_ms && brokering->has_queue) {
        view->message = "it waits its turn, while other jobs write theirs";
    }
    view->interval_ms = found.interval_ms;
    view->unsaved_ms = described.unsaved_ms;
    view->write_ms = found.write_ms;
    view->measured = described.write_ms != 0;
    view->size_bytes = described.size_bytes;
    view->failures_per_day = 24 * described.failure_rate;
    view->suspect = lattice__job_has_suspect_hardware(brokering->state, job);
    view->demand = described.demand;
    view->backlog = described.backlog;
    view->value = found.value;
    view->cost = found.cost;
    return LATTICE_OK;
}
