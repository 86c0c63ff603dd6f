/* Makes the submission that stands in for a job, with its dependencies moved to the other reruns.
 */
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "core/recall/plan.h"

enum {
    /* One command stops after either. */
    MOST_STEPS = 1000,
    MOST_BYTES = 8 << 20,
};

struct draft {
    struct lattice__plan *plan;
    const PB(StoredAllocation) *job; /* The first that it stands in for. */
    PB(RerunStep) step;
    PB(Submission) submission;
    PB(AllocationSpec) spec;
    const char *obstacle;
};

static lattice_status number_blob(struct draft *draft, ProtobufCBinaryData key, uint32_t *number,
                                  lattice_error *error)
{
    struct lattice__plan *plan = draft->plan;
    if (!key.len || draft->obstacle)
        return LATTICE_OK;
    uint64_t start = 0;
    memcpy(&start, key.data, LESSER(key.len, sizeof(start)));
    ProtobufCBinaryData *blob = lattice__map_get(&plan->blob_numbers, start);
    if (!blob) {
        blob = &plan->rerun.blobs[plan->rerun.n_blobs];
        TRY(plan->find_blob(plan->userdata, key, blob, error));
        if (!blob->len) {
            draft->obstacle = "its script or its environment is no longer kept";
            return LATTICE_OK;
        }
        if (!lattice__map_put(&plan->blob_numbers, start, blob))
            return lattice__fail_nomem(error);
        plan->rerun.n_blobs++;
    }
    *number = (uint32_t)(blob - plan->rerun.blobs) + 1;
    return LATTICE_OK;
}

static lattice_status add_dependency(struct draft *draft, PB(Dependency) dependency, uint32_t step,
                                     lattice_error *error)
{
    struct lattice__plan *plan = draft->plan;
    if (!step && dependency.condition != PB_ENUM(CONDITION, MUTEX) &&
        dependency.state != PB_ENUM(DEPENDENCY_STATE, MET)) {
        struct lattice__fates fates = { 0 };
        TRY(plan->count_fates(plan->userdata, dependency.id, dependency.whole_array, &fates,
                              error));
        if (memcmp(&fates, &(struct lattice__fates){ 0 }, sizeof(fates)) != 0)
            dependency.state = lattice__dependency_judge(dependency.condition, &fates);
    }
    draft->step.awaited[draft->step.n_awaited++] = step;
    draft->spec.depends_on[draft->spec.n_depends_on++] =
        lattice__arena_memdup(plan->arena, &dependency, sizeof(dependency));
    return LATTICE_OK;
}

static lattice_status await_rerun(struct draft *draft, PB(Dependency) dependency,
                                  const struct lattice__case *source, lattice_error *error)
{
    dependency.state = PB_ENUM(DEPENDENCY_STATE, WAITING);
    dependency.id = dependency.whole_array ? source->rerun_array_id : source->rerun_as;
    return add_dependency(draft, dependency, source->step, error);
}

/* The old array still speaks for the tasks that are not rerun. */
static lattice_status await_rest(struct draft *draft, PB(Dependency) dependency,
                                 const struct lattice__array_summary *array, lattice_error *error)
{
    PB(DependencyState) rest = lattice__dependency_judge(dependency.condition, &array->rest);
    bool needs_success = dependency.condition != PB_ENUM(CONDITION, ANY) &&
                         dependency.condition != PB_ENUM(CONDITION, STARTED);
    if (rest == PB_ENUM(DEPENDENCY_STATE, MET) || dependency.alternative ||
        dependency.condition == PB_ENUM(CONDITION, FAILURE))
        return LATTICE_OK;
    if (rest == PB_ENUM(DEPENDENCY_STATE, BROKEN) || (needs_success && array->is_broken)) {
        draft->obstacle = lattice__arena_format(
            draft->plan->arena, "other tasks of array %" PRIu64 " %s", dependency.id,
            rest == PB_ENUM(DEPENDENCY_STATE, BROKEN)
                ? "did not succeed"
                : "have yet to end: ask again when they have");
        return LATTICE_OK;
    }
    dependency.only_orders = true;
    return add_dependency(draft, dependency, 0, error);
}

static lattice_status move_dependency(struct draft *draft, PB(Dependency) dependency,
                                      lattice_error *error)
{
    struct lattice__link link;
    bool is_link = lattice__link_of(draft->job->submission, &dependency, &link);
    dependency.only_orders = !is_link && dependency.condition != PB_ENUM(CONDITION, MUTEX);
    if (!is_link)
        return add_dependency(draft, dependency, 0, error);
    if (link.kind == LATTICE__ON_JOB) {
        const struct lattice__case *source = lattice__plan_case(draft->plan, link.source);
        return lattice__case_is_replaced(source) ? await_rerun(draft, dependency, source, error)
                                                 : add_dependency(draft, dependency, 0, error);
    }

    const struct lattice__array_summary *array =
        lattice__map_get(&draft->plan->arrays, link.source);
    if (link.kind == LATTICE__ON_TASK && draft->job->attempt)
        dependency.state = PB_ENUM(DEPENDENCY_STATE, MET);
    if (!array || !array->replaced_count)
        return add_dependency(draft, dependency, 0, error);
    for (size_t i = 0; i < array->replaced_count; i++)
        TRY(await_rerun(draft, dependency, array->replaced[i], error));
    if (link.kind == LATTICE__ON_ARRAY)
        return await_rest(draft, dependency, array, error);
    dependency.only_orders = true;
    return array->is_broken ? LATTICE_OK : add_dependency(draft, dependency, 0, error);
}

static lattice_status move_dependencies(struct draft *draft, lattice_error *error)
{
    struct lattice__plan *plan = draft->plan;
    const PB(AllocationSpec) *old = draft->job->submission->spec;
    size_t most = old->n_depends_on;
    for (size_t i = 0; i < old->n_depends_on; i++) {
        const struct lattice__array_summary *array =
            lattice__map_get(&plan->arrays, old->depends_on[i]->id);
        most += array ? array->replaced_count : 0;
    }
    draft->spec.n_depends_on = 0;
    draft->spec.depends_on = lattice__arena_calloc(plan->arena, most, sizeof(void *));
    draft->step.awaited = lattice__arena_calloc(plan->arena, most, sizeof(uint32_t));
    if (plan->arena->failed)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < old->n_depends_on; i++)
        TRY(move_dependency(draft, *old->depends_on[i], error));
    return LATTICE_OK;
}

static bool is_chosen(const struct lattice__case *each)
{
    return each->outcome == PB_ENUM(RERUN_OUTCOME, REQUEUED) && !each->step;
}

/* Its tasks keep their indices. */
static PB(TaskGroup) *group_of(const struct draft *draft, const struct lattice__case *cases,
                               size_t count)
{
    struct lattice__arena *arena = draft->plan->arena;
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    for (size_t first = 0, end = 1; first < count; first = end++) {
        if (!is_chosen(&cases[first]))
            continue;
        while (end < count && is_chosen(&cases[end]) &&
               cases[end].touched.array_index == cases[end - 1].touched.array_index + 1)
            end++;
        lattice__buffer_format(&text, "%s%u", text.size ? "," : "",
                               cases[first].touched.array_index);
        if (end - first > 1)
            lattice__buffer_format(&text, "-%u", cases[end - 1].touched.array_index);
    }
    PB(TaskGroup) group = *draft->spec.task_group;
    arena->failed |= text.failed;
    group.indices = lattice__arena_memdup(arena, text.data, text.size);
    return lattice__arena_memdup(arena, &group, sizeof(group));
}

static void set_start(struct draft *draft, const struct lattice__case *first)
{
    if (!draft->spec.checkpoint || (!first->checkpoint && !first->has_exposed_start))
        return;
    PB(CheckpointSpec) spec = *draft->spec.checkpoint;
    spec.resume_from = first->checkpoint ? first->checkpoint->path : "";
    draft->spec.checkpoint = lattice__arena_memdup(draft->plan->arena, &spec, sizeof(spec));
}

static void fill_in(struct draft *draft, const struct lattice__case *cases, size_t count)
{
    struct lattice__arena *arena = draft->plan->arena;
    const PB(StoredAllocation) *job = draft->job;
    PB(Lifecycle) lifecycle = *lattice__spec_lifecycle(&draft->spec);
    if (!*draft->spec.reservation)
        lifecycle.walltime_seconds = job->walltime_seconds;
    lifecycle.preemption_class = job->preemption_class;
    lifecycle.nice = job->nice;
    draft->spec.lifecycle = lattice__arena_memdup(arena, &lifecycle, sizeof(lifecycle));
    /* Ending lifts a hold, so one that never started may not have been released. */
    draft->spec.hold =
        job->held || (draft->spec.hold && !job->attempt && !lattice__state_is_waiting(job->state));
    if (draft->spec.task_group)
        draft->spec.task_group = group_of(draft, cases, count);
    set_start(draft, cases);
    draft->submission.spec = lattice__arena_memdup(arena, &draft->spec, sizeof(draft->spec));
    draft->submission.rerun_of = job->array_id ? job->array_id : job->id;
    if (lattice__plan_case(draft->plan, draft->submission.parent))
        draft->submission.parent = 0;
    draft->step.submission =
        lattice__arena_memdup(arena, &draft->submission, sizeof(draft->submission));
}

static void keep(struct draft *draft, struct lattice__case *cases, size_t count)
{
    struct lattice__plan *plan = draft->plan;
    PB(Rerun) *rerun = &plan->rerun;
    rerun->steps[rerun->n_steps++] =
        lattice__arena_memdup(plan->arena, &draft->step, sizeof(draft->step));
    plan->bytes += protobuf_c_message_get_packed_size(&draft->step.base);
    for (size_t i = 0; i < count; i++) {
        if (!is_chosen(&cases[i]))
            continue;
        cases[i].step = (uint32_t)rerun->n_steps;
        PB(Mark) mark = lattice__touched_mark(&cases[i].touched);
        rerun->recall->marks[rerun->recall->n_marks++] =
            lattice__arena_memdup(plan->arena, &mark, sizeof(mark));
    }
}

static void turn_down(struct lattice__case *cases, size_t count, PB(RerunOutcome) outcome,
                      const char *note)
{
    for (size_t i = 0; i < count; i++) {
        if (is_chosen(&cases[i])) {
            cases[i].outcome = outcome;
            cases[i].note = note;
        }
    }
}

static lattice_status add_step(struct lattice__plan *plan, struct lattice__case *cases,
                               size_t count, lattice_error *error)
{
    for (; count && !is_chosen(cases); count--)
        cases++;
    if (!count || plan->rerun.n_steps == MOST_STEPS || plan->bytes >= MOST_BYTES) {
        turn_down(cases, count, PB_ENUM(RERUN_OUTCOME, DEFERRED), "this call is full");
        return LATTICE_OK;
    }
    const PB(Submission) *old = cases->job->submission;
    struct draft draft = { plan, cases->job, PB_INIT(RERUN_STEP), *old, *old->spec };
    size_t blob_count = plan->rerun.n_blobs;
    TRY(move_dependencies(&draft, error));
    TRY(number_blob(&draft, old->script_key, &draft.step.script_blob, error));
    TRY(number_blob(&draft, old->env_key, &draft.step.env_blob, error));
    for (; blob_count < plan->rerun.n_blobs; blob_count++)
        plan->bytes += plan->rerun.blobs[blob_count].len;
    fill_in(&draft, cases, count);
    if (plan->arena->failed)
        return lattice__fail_nomem(error);
    if (draft.obstacle)
        turn_down(cases, count, PB_ENUM(RERUN_OUTCOME, BLOCKED), draft.obstacle);
    else
        keep(&draft, cases, count);
    return LATTICE_OK;
}

lattice_status lattice__plan_add_steps(struct lattice__plan *plan, struct lattice__case *cases,
                                       size_t count, lattice_error *error)
{
    /* An array has one spec, so a task with a checkpoint of its own becomes an array by itself. */
    for (struct lattice__case *each = cases; each < cases + count; each++) {
        if (each->checkpoint && each->checkpoint->allocation == each->touched.id)
            TRY(add_step(plan, each, 1, error));
    }
    return add_step(plan, cases, count, error);
}
