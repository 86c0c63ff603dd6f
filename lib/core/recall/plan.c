/* A job comes after all that it is linked to, so one pass by rising id decides them all. */
#include "core/recall/plan.h"

#include <inttypes.h>

#include "base/error.h"

#define OUTCOME(VALUE) PB_ENUM(RERUN_OUTCOME, VALUE)

PB(Mark) lattice__touched_mark(const struct lattice__touched *touched)
{
    PB(Mark) mark = PB_INIT(MARK);
    mark.job = touched->id;
    mark.array_id = touched->array_id;
    mark.array_index = touched->array_index;
    mark.touch = touched->touch;
    mark.via = touched->via;
    return mark;
}

/* The first from `id` on that is no task of array `id` with an index below `index`. */
static const struct lattice__case *seek(const struct lattice__plan *plan, uint64_t id,
                                        uint32_t index)
{
    size_t low = 0, high = plan->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        const struct lattice__touched *each = &plan->cases[middle].touched;
        if (each->id < id || (each->array_id == id && each->array_index < index))
            low = middle + 1;
        else
            high = middle;
    }
    return low < plan->count ? &plan->cases[low] : NULL;
}

const struct lattice__case *lattice__plan_case(const struct lattice__plan *plan, uint64_t id)
{
    const struct lattice__case *found = seek(plan, id, 0);
    return found && found->touched.id == id ? found : NULL;
}

static bool is_stuck(const struct lattice__case *each)
{
    return each->outcome == OUTCOME(BLOCKED) || each->outcome == OUTCOME(DEFERRED);
}

/* Of an array, the task that matters most. NULL if none is touched. */
static const struct lattice__case *source_of(const struct lattice__plan *plan,
                                             struct lattice__link link, uint32_t index)
{
    if (link.kind == LATTICE__ON_ARRAY) {
        const struct lattice__array_summary *array = lattice__map_get(&plan->arrays, link.source);
        return !array ? NULL : array->stuck ? array->stuck : array->replaced[0];
    }
    if (link.kind != LATTICE__ON_TASK)
        return lattice__plan_case(plan, link.source);
    const struct lattice__case *task = seek(plan, link.source, index);
    return task && task->touched.array_id == link.source && task->touched.array_index == index
               ? task
               : NULL;
}

static bool will_restart(const PB(StoredAllocation) *job)
{
    return lattice__state_is_waiting(job->state) ||
           (job->state == PB_ENUM(ALLOCATION_STATE, RUNNING) &&
            job->cause == PB_ENUM(CAUSE, GPU_QUARANTINED) &&
            lattice__spec_lifecycle(job->submission->spec)->requeue !=
                PB_ENUM(REQUEUE_POLICY, NEVER));
}

/* Whether all that it had done by this time came from attempts that it has since given up. */
static bool has_started_over(const struct lattice__case *each, uint64_t time_ms)
{
    return each->touched.attempt && time_ms &&
           (will_restart(each->job) ||
            (each->job->attempt > each->touched.attempt && time_ms < each->job->start_time_ms));
}

static void settle(struct lattice__case *each, PB(RerunOutcome) outcome, const char *note)
{
    each->outcome = outcome;
    each->note = note;
}

/* Unlike a dependency, it has no need of the other job's rerun. */
static void look_at_resumption(struct lattice__case *each, const struct lattice__case *maker,
                               struct lattice__link link)
{
    const struct lattice__allocation job = lattice__allocation_borrow(maker->job);
    PB(Checkpoint) start = PB_INIT(CHECKPOINT);
    start.attempt = (uint32_t)link.attempt;
    start.end_time_ms = link.time_ms;
    if (!lattice__checkpoint_is_exposed(&job, &start, maker->exposed_ms))
        return;
    lattice__case_forgo_checkpoint(each);
    each->has_exposed_start = true;
    if (maker->checkpoint && maker->touched.uid == each->touched.uid) {
        each->checkpoint = maker->checkpoint;
        each->checkpoint_note = NULL;
    } else {
        each->checkpoint_note = "the checkpoint that it resumed from is exposed";
    }
}

/* False if that settles it. */
static bool look_at_sources(const struct lattice__plan *plan, struct lattice__case *each,
                            bool *has_bad_input)
{
    const PB(StoredAllocation) *job = each->job;
    struct lattice__link link;
    for (size_t at = 0; lattice__link_next(job->submission, &at, &link);) {
        const struct lattice__case *source = source_of(plan, link, job->array_index);
        if (!source)
            continue;
        if (link.kind == LATTICE__BY_PARENT && source->checkpoint &&
            job->submit_time_ms < source->checkpoint->start_time_ms)
            continue;
        if (link.kind == LATTICE__FROM_CHECKPOINT) {
            if (source < each)
                look_at_resumption(each, source, link);
        } else if (link.kind == LATTICE__BY_PARENT &&
                   (lattice__case_is_replaced(source) ||
                    has_started_over(source, job->submit_time_ms))) {
            settle(each, OUTCOME(BLOCKED),
                   lattice__arena_format(
                       plan->arena, "left to job %" PRIu64 ", which submitted it and runs again",
                       source->touched.id));
        } else if (is_stuck(source)) {
            if (each->outcome != OUTCOME(BLOCKED))
                settle(each, source->outcome,
                       lattice__arena_format(plan->arena,
                                             "job %" PRIu64 " would have to be rerun first",
                                             source->touched.id));
        } else if (link.kind != LATTICE__BY_PARENT) {
            *has_bad_input |=
                lattice__case_is_replaced(source) || has_started_over(source, job->start_time_ms);
        }
    }
    return !each->outcome;
}

/* NULL if its last attempt had the GPU, and is the one that counts. */
static const char *why_sound(const struct lattice__plan *plan, const struct lattice__case *each)
{
    const PB(StoredAllocation) *job = each->job;
    if (!each->touched.attempt)
        return "it rests only on attempts that did not have the GPU";
    if (will_restart(job) && !each->carries_exposure)
        return each->checkpoint ? "it will resume from a checkpoint that is unexposed"
                                : "it will run again from its start";
    if (job->attempt > each->touched.attempt && !each->carries_exposure)
        return job->checkpoints && job->checkpoints->resumed_from
                   ? "it was moved, and resumed from a checkpoint that is unexposed"
                   : "it was moved, and ran again from its start";
    /* Otherwise a GPU that stays in service would have its jobs rerun without end. */
    if (job->submission->rerun_of && job->submit_time_ms > plan->held_ms)
        return "it is a rerun, and the GPU has not been quarantined since";
    return NULL;
}

static void decide(const struct lattice__plan *plan, struct lattice__case *each)
{
    bool has_bad_input = false;
    bool is_open = look_at_sources(plan, each, &has_bad_input);
    if (has_bad_input)
        lattice__case_forgo_checkpoint(each);
    if (each->rerun_as) {
        settle(each, OUTCOME(ALREADY_REQUEUED), "");
        return;
    }
    if (!is_open)
        return;
    if (!has_bad_input && !each->has_exposed_start && why_sound(plan, each))
        settle(each, OUTCOME(NOT_NEEDED), why_sound(plan, each));
    else if (each->job->cause == PB_ENUM(CAUSE, CANCELLED))
        settle(each, OUTCOME(BLOCKED), "it was cancelled");
    else if (each->obstacle)
        settle(each, OUTCOME(BLOCKED), each->obstacle);
    else
        settle(each, OUTCOME(REQUEUED), "");
}

static void note_replaced(struct lattice__array_summary *array, const struct lattice__case *task)
{
    struct lattice__allocation job = lattice__allocation_borrow(task->job);
    enum lattice__fate fate = lattice__fate_of(&job);
    array->rest.of[fate] -= array->rest.of[fate] > 0;
    array->is_broken |= fate != LATTICE__COMPLETED;
    for (size_t i = 0; i < array->replaced_count; i++) {
        if (array->replaced[i]->rerun_array_id == task->rerun_array_id &&
            array->replaced[i]->step == task->step)
            return;
    }
    array->replaced[array->replaced_count++] = task;
}

static lattice_status summarize(struct lattice__plan *plan, const struct lattice__case *tasks,
                                size_t count, lattice_error *error)
{
    struct lattice__array_summary *array = lattice__arena_calloc(plan->arena, 1, sizeof(*array));
    if (!array || !lattice__map_put(&plan->arrays, tasks->touched.array_id, array) ||
        !(array->replaced = lattice__arena_calloc(plan->arena, count, sizeof(*array->replaced))))
        return lattice__fail_nomem(error);
    const struct lattice__fates *fates = NULL;
    for (size_t i = 0; i < count && !fates; i++)
        fates = tasks[i].array_fates;
    if (fates)
        array->rest = *fates;
    else
        TRY(plan->count_fates(plan->userdata, tasks->touched.array_id, true, &array->rest, error));
    for (size_t i = 0; i < count; i++) {
        if (is_stuck(&tasks[i]))
            array->stuck = &tasks[i];
        else if (lattice__case_is_replaced(&tasks[i]))
            note_replaced(array, &tasks[i]);
    }
    return LATTICE_OK;
}

static lattice_status decide_all(struct lattice__plan *plan, lattice_error *error)
{
    for (size_t first = 0, end = 0; first < plan->count; first = end) {
        struct lattice__case *cases = &plan->cases[first];
        do
            decide(plan, &plan->cases[end++]);
        while (end < plan->count && cases->touched.array_id &&
               plan->cases[end].touched.array_id == cases->touched.array_id);
        TRY(lattice__plan_add_steps(plan, cases, end - first, error));
        if (cases->touched.array_id)
            TRY(summarize(plan, cases, end - first, error));
    }
    return plan->arena->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

lattice_status lattice__plan_make(struct lattice__plan *plan, lattice_error *error)
{
    PB(Rerun) *rerun = &plan->rerun;
    *rerun = (PB(Rerun))PB_INIT(RERUN);
    rerun->steps = lattice__arena_calloc(plan->arena, plan->count, sizeof(*rerun->steps));
    rerun->blobs = lattice__arena_calloc(plan->arena, 2 * plan->count, sizeof(*rerun->blobs));
    rerun->recall = lattice__message_new(plan->arena, PB_TYPE(recall));
    PB(Mark) **marks = lattice__arena_calloc(plan->arena, plan->count, sizeof(*marks));
    if (plan->arena->failed)
        return lattice__fail_nomem(error);
    rerun->recall->marks = marks;
    lattice_status status = decide_all(plan, error);
    lattice__map_clear(&plan->arrays);
    lattice__map_clear(&plan->blob_numbers);
    return status;
}
