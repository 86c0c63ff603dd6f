/* What the scheduler is told of a job's data, checkpoints and scaling. */
#include <stdlib.h>

#include "base/error.h"
#include "base/memory.h"
#include "core/control/mirror.h"

enum {
    /* Jobs that differ have queues of their own, so progress and times are rounded. */
    STAGING_STEPS = 10,
    CHECKPOINT_BITS = 3,
    SECOND_MS = 1000,
    UNMEASURED_CHECKPOINT_MS = 60000,
};

/* That a checkpoint fails, for a job whose last one did not. */
#define USUAL_RISK 0.1

uint64_t lattice__workload_flags(const PB(AllocationSpec) *spec)
{
    const PB(Constraints) *constraints = lattice__spec_constraints(spec);
    bool refuses_checkpoints =
        spec->checkpoint && spec->checkpoint->strategy == PB_ENUM(CHECKPOINT_STRATEGY, NONE);
    return (constraints->require_unified_memory ? LATTICE_SCHEDULER_JOB_UNIFIED_MEMORY : 0) |
           (constraints->allow_cxl_memory ? LATTICE_SCHEDULER_JOB_CXL_MEMORY : 0) |
           (lattice__spec_is_reactive(spec) ? LATTICE_SCHEDULER_JOB_ELASTIC : 0) |
           (lattice__spec_is_service(spec) ? LATTICE_SCHEDULER_JOB_SERVICE : 0) |
           (lattice__spec_makes_checkpoints(spec) ? 0 : LATTICE_SCHEDULER_JOB_NO_CHECKPOINT) |
           (refuses_checkpoints ? LATTICE_SCHEDULER_JOB_FRAGILE : 0);
}

/* 0 if the job makes none. */
static uint64_t expected_checkpoint_ms(const lattice_state *state,
                                       const struct lattice__allocation *job)
{
    if (!lattice__spec_makes_checkpoints(job->submission->spec))
        return 0;
    const PB(Checkpoint) *last = lattice__job_last_checkpoint(job);
    if (last)
        return GREATER(last->end_time_ms - LESSER(last->start_time_ms, last->end_time_ms), 1);
    PB(CheckpointSpec) spec = lattice__checkpoint_spec(state, job->submission->spec);
    uint64_t bandwidth = state->records->config.checkpoint.write_bandwidth;
    double estimate_ms = UNMEASURED_CHECKPOINT_MS;
    if (spec.size_bytes && bandwidth)
        estimate_ms = (double)spec.size_bytes / (double)bandwidth * SECOND_MS;
    else if (spec.strategy == PB_ENUM(CHECKPOINT_STRATEGY, MANUAL))
        estimate_ms = (double)spec.timeout_ms;
    return GREATER((uint64_t)LESSER(estimate_ms, (double)spec.timeout_ms), 1);
}

static uint64_t round_time(uint64_t time_ms)
{
    uint64_t seconds = time_ms / SECOND_MS + (time_ms % SECOND_MS != 0), unit = 1;
    while (seconds / unit >> CHECKPOINT_BITS)
        unit *= 2;
    return seconds / unit * unit * SECOND_MS;
}

static uint64_t count_staged_steps(const PB(StagingStatus) *staging)
{
    if (!staging || staging->complete)
        return staging ? STAGING_STEPS : 0;
    double part = (double)staging->staged_bytes / (double)GREATER(staging->total_bytes, 1);
    return (uint64_t)(LESSER(part, 1) * STAGING_STEPS);
}

lattice_scheduler_progress lattice__job_progress(const lattice_state *state,
                                                 const struct lattice__allocation *job)
{
    lattice_scheduler_progress progress = { .size = sizeof(progress) };
    if (lattice__spec_needs_staging(job->submission->spec)) {
        progress.input_bytes = STAGING_STEPS;
        progress.hot_input_bytes = count_staged_steps(lattice__job_staging(job));
    }
    progress.checkpoint_ms = round_time(expected_checkpoint_ms(state, job));
    if (!progress.checkpoint_ms)
        return progress;
    const PB(Checkpoint) *last = lattice__job_last_checkpoint(job);
    const PB(CheckpointStatus) *status = job->checkpoints ? job->checkpoints->status : NULL;
    progress.saved_time_ms = last ? last->start_time_ms : 0;
    progress.checkpoint_risk = 1 - (1 - USUAL_RISK) / (1.0 + (status ? status->failures : 0));
    progress.flags = lattice__job_awaits_storage(job) ? LATTICE_SCHEDULER_STORAGE_DOWN : 0;
    return progress;
}

static bool is_resting(const struct lattice__scheduling *scheduling,
                       const struct lattice__allocation *job)
{
    return job && lattice__job_missing_nodes(job) && job->restart_time_ms > scheduling->now_ms;
}

static lattice_status note_resting(struct lattice__scheduling *scheduling,
                                   const struct lattice__allocation *job, lattice_error *error)
{
    scheduling->refresh_ms = LESSER(scheduling->refresh_ms, job->restart_time_ms);
    for (size_t i = 0; i < scheduling->resting_count; i++) {
        if (scheduling->resting_ids[i] == job->id)
            return LATTICE_OK;
    }
    if (!RESERVE(scheduling->resting_ids, scheduling->resting_capacity,
                 scheduling->resting_count + 1))
        return lattice__fail_nomem(error);
    scheduling->resting_ids[scheduling->resting_count++] = job->id;
    return LATTICE_OK;
}

lattice_status lattice__mirror_workload(struct lattice__scheduling *scheduling,
                                        const struct lattice__allocation *job, lattice_error *error)
{
    if (!lattice__is_live(job))
        return LATTICE_OK;
    lattice_scheduler_progress progress = lattice__job_progress(scheduling->state, job);
    if (progress.input_bytes || progress.checkpoint_ms)
        TRY(lattice_scheduler_set_progress(scheduling->scheduler, job->id, &progress, error));
    if (!lattice__spec_is_reactive(job->submission->spec) || !lattice__allocation_runs(job))
        return LATTICE_OK;
    uint32_t wanted = (uint32_t)job->node_count;
    if (is_resting(scheduling, job))
        TRY(note_resting(scheduling, job, error));
    else
        wanted += lattice__job_missing_nodes(job);
    return lattice_scheduler_set_wanted_nodes(scheduling->scheduler, job->id, wanted, error);
}

lattice_status lattice__mirror_resting(struct lattice__scheduling *scheduling, lattice_error *error)
{
    for (size_t i = scheduling->resting_count; i-- > 0;) {
        const struct lattice__allocation *job =
            lattice__state_allocation(scheduling->state, scheduling->resting_ids[i]);
        if (!is_resting(scheduling, job))
            scheduling->resting_ids[i] = scheduling->resting_ids[--scheduling->resting_count];
        TRY(lattice__mirror_workload(scheduling, job, error));
    }
    return LATTICE_OK;
}

/* An array can be long, and its tasks are held until the end, so they learn only of that. */
lattice_status lattice__mirror_staging(struct lattice__scheduling *scheduling,
                                       const struct lattice__allocation *job, lattice_error *error)
{
    const PB(StagingStatus) *staging = lattice__job_staging(job);
    for (uint32_t i = 0; job->array && staging && staging->complete && i < job->array->count; i++)
        TRY(lattice__mirror_workload(scheduling, job->array->tasks[i], error));
    return lattice__mirror_workload(scheduling, job, error);
}

struct stager {
    uint64_t id, begin_ms;
    bool is_blocked;
    double score;
};

static int compare_stagers(const void *a, const void *b)
{
    const struct stager *first = a, *second = b;
    if (first->is_blocked != second->is_blocked)
        return first->is_blocked ? 1 : -1;
    if (first->begin_ms != second->begin_ms)
        return first->begin_ms > second->begin_ms ? 1 : -1;
    if (first->score != second->score)
        return first->score < second->score ? 1 : -1;
    return first->id > second->id ? 1 : -1;
}

static lattice_status rank(const struct lattice__scheduling *scheduling,
                           const struct lattice__allocation *job, struct stager *stager,
                           lattice_error *error)
{
    lattice_cost_score score;
    TRY(lattice_scheduler_get_score(scheduling->scheduler, job->id, &score, error));
    uint64_t begin_ms = lattice__spec_lifecycle(job->submission->spec)->begin_time_ms;
    *stager = (struct stager){ job->id, GREATER(begin_ms, scheduling->now_ms),
                               job->is_held || job->blocker, score.total };
    return LATTICE_OK;
}

lattice_status lattice__scheduling_list_staging(const struct lattice__scheduling *scheduling,
                                                uint64_t **ids, size_t *count, lattice_error *error)
{
    OWNED(lattice_free) struct stager *stagers = NULL;
    size_t found = 0, capacity = 0;
    const struct lattice__array *last_array = NULL;
    LIST_FOR_EACH (job, &scheduling->state->records->allocations, struct lattice__allocation,
                   link) {
        if ((job->array && job->array == last_array) || !lattice__job_awaits_data(job))
            continue;
        last_array = job->array;
        if (!RESERVE(stagers, capacity, found + 1))
            return lattice__fail_nomem(error);
        TRY(rank(scheduling, job, &stagers[found++], error));
    }
    uint64_t *list = lattice__calloc(found + 1, sizeof(*list));
    if (!list)
        return lattice__fail_nomem(error);
    if (found)
        qsort(stagers, found, sizeof(*stagers), compare_stagers);
    for (size_t i = 0; i < found; i++)
        list[i] = stagers[i].id;
    *ids = list;
    *count = found;
    return LATTICE_OK;
}
