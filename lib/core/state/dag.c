/* A DAG only gives its jobs a name together, and sums them up. Its edges are their dependencies. */
#include <inttypes.h>
#include <string.h>

#include "core/state/apply.h"

enum {
    /* Beyond either, the oldest that has ended is forgotten. Its jobs are in the ledger. */
    MOST_ENDED_DAGS = 1000,
    MOST_ENDED_BYTES = 16 << 20,
    BYTES_PER_ITEM = 128,
};

lattice_status lattice__state_find_dag(const lattice_state *state, uint64_t id,
                                       struct lattice__dag **dag, lattice_error *error)
{
    *dag = lattice__map_get(&state->records->dags_by_id, id);
    if (!*dag)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND,
                             "`lattice dag list` shows them. Of one that ended long ago, only the "
                             "jobs are kept.",
                             "there is no DAG %" PRIu64, id);
    return LATTICE_OK;
}

/* Unlike its packed size, this stays the same as its jobs end. */
static uint64_t bytes_of(const PB(Dag) *dag)
{
    uint64_t bytes = strlen(dag->name);
    for (size_t i = 0; i < dag->n_allocations; i++) {
        const PB(DagStep) *step = dag->allocations[i];
        bytes += BYTES_PER_ITEM + strlen(step->name);
        for (size_t j = 0; j < step->n_depends_on; j++)
            bytes += BYTES_PER_ITEM + strlen(step->depends_on[j]->ref);
    }
    return bytes;
}

static void count_dag(struct lattice__records *records, const struct lattice__dag *dag, int sign)
{
    *(dag->live_jobs ? &records->stored_bytes : &records->ended_dag_bytes) +=
        (uint64_t)sign * bytes_of(dag->is);
    records->ended_dag_count += dag->live_jobs ? 0 : (uint64_t)sign;
}

lattice_status lattice__dag_add(struct lattice__records *records, const PB(Dag) *dag,
                                lattice_error *error)
{
    OWNED(lattice_free) struct lattice__dag *made = lattice__calloc(1, sizeof(*made));
    if (!made || !lattice__map_reserve(&records->dags_by_id, 1) ||
        !(made->is = lattice__message_clone(dag)))
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < dag->n_allocations; i++)
        made->live_jobs += lattice__step_live(dag->allocations[i]);
    count_dag(records, made, 1);
    lattice__list_append(&records->dags, &made->link);
    lattice__map_put(&records->dags_by_id, dag->id, MOVE(made));
    return LATTICE_OK;
}

void lattice__dag_free(struct lattice__records *records, struct lattice__dag *dag)
{
    count_dag(records, dag, -1);
    lattice__map_remove(&records->dags_by_id, dag->is->id);
    lattice__list_remove(&dag->link);
    lattice__message_free(dag->is);
    lattice_free(dag->round);
    lattice_free(dag);
}

static PB(DagStep) *step_of_job(const PB(Dag) *dag, uint64_t id)
{
    size_t low = 0, high = dag->n_allocations;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(dag->allocations[middle]->id <= id ? &low : &high) = middle;
    }
    return dag->allocations[low];
}

static bool is_caught(const PB(Dag) *dag, const PB(DagStep) *failed)
{
    for (size_t i = 0; i < dag->n_allocations; i++) {
        const PB(DagStep) *step = dag->allocations[i];
        for (size_t j = 0; j < step->n_depends_on && step->skipped < step->tasks; j++) {
            if (step->depends_on[j]->condition == PB_ENUM(CONDITION, FAILURE) &&
                step->depends_on[j]->id == failed->id)
                return true;
        }
    }
    return false;
}

static PB(AllocationState) final_state(const PB(Dag) *dag)
{
    if (dag->state == PB_ENUM(ALLOCATION_STATE, CANCELLED))
        return dag->state;
    for (size_t i = 0; i < dag->n_allocations; i++) {
        const PB(DagStep) *step = dag->allocations[i];
        if ((step->failed || step->cancelled) && !is_caught(dag, step))
            return PB_ENUM(ALLOCATION_STATE, FAILED);
    }
    return PB_ENUM(ALLOCATION_STATE, COMPLETED);
}

static void forget_oldest(struct lattice__records *records, const struct lattice__dag *newest)
{
    LIST_FOR_EACH (dag, &records->dags, struct lattice__dag, link) {
        if (records->ended_dag_count <= MOST_ENDED_DAGS &&
            records->ended_dag_bytes <= MOST_ENDED_BYTES)
            return;
        if (!dag->live_jobs && dag != newest)
            lattice__dag_free(records, dag);
    }
}

void lattice__dag_note_end(lattice_state *state, const struct lattice__allocation *job)
{
    struct lattice__dag *dag =
        lattice__map_get(&state->records->dags_by_id, job->submission->dag_id);
    if (!dag || !dag->live_jobs)
        return;
    PB(DagStep) *step = step_of_job(dag->is, job->id);
    enum lattice__fate fate = lattice__fate_of(job);
    step->completed += fate == LATTICE__COMPLETED;
    step->failed += fate == LATTICE__FAILED;
    step->cancelled += fate == LATTICE__CANCELLED;
    step->skipped += fate == LATTICE__SKIPPED;
    dag->is->end_time_ms = GREATER(dag->is->end_time_ms, job->end_time_ms);
    if (dag->live_jobs > 1) {
        dag->live_jobs--;
        return;
    }
    count_dag(state->records, dag, -1);
    dag->live_jobs = 0;
    dag->is->state = final_state(dag->is);
    count_dag(state->records, dag, 1);
    forget_oldest(state->records, dag);
}

struct builder {
    lattice_state *state;
    struct lattice__arena arena;
    struct lattice__map steps_by_name;
    PB(Dag) dag;
    uint64_t next_id;
};

static lattice_status resolve(const struct builder *builder, const PB(AllocationSpec) *spec,
                              lattice_error *error)
{
    for (size_t i = 0; i < spec->n_depends_on; i++) {
        PB(Dependency) *dependency = spec->depends_on[i];
        if (dependency->condition == PB_ENUM(CONDITION, MUTEX))
            continue;
        const PB(DagStep) *step = lattice__map_get_name(&builder->steps_by_name, dependency->ref);
        if (!step)
            return lattice__fail(error, LATTICE_ERR_INVALID, "",
                                 "no allocation \"%.100s\" comes before it", dependency->ref);
        dependency->id = step->id;
        dependency->whole_array = lattice__state_array(builder->state, step->id) != NULL;
    }
    return LATTICE_OK;
}

static lattice_status add_step(struct builder *builder, PB(Submission) *submission,
                               ProtobufCBinaryData env, lattice_error *error)
{
    PB(AllocationSpec) *spec = submission->spec;
    PB(DagStep) *step = lattice__message_new(&builder->arena, PB_TYPE(dag_step));
    if (!step || !lattice__map_reserve(&builder->steps_by_name, 1))
        return lattice__fail_nomem(error);
    TRY(resolve(builder, spec, error));
    if (submission->has_dag_env)
        spec->inherited_env = env;
    submission->has_dag_env = false;
    submission->dag_id = builder->dag.id;
    step->id = builder->next_id;
    TRY(lattice__submission_draft(builder->state, submission, builder->dag.submit_time_ms,
                                  &builder->next_id, error));
    step->name = lattice__step_name(spec);
    step->tasks = (uint32_t)(builder->next_id - step->id);
    step->depends_on = spec->depends_on;
    step->n_depends_on = spec->n_depends_on;
    for (size_t i = 0; i < spec->n_depends_on; i++)
        spec->depends_on[i]->state = PB_ENUM(DEPENDENCY_STATE, UNSPECIFIED);
    lattice__map_put_name(&builder->steps_by_name, step->name, step);
    builder->dag.allocations[builder->dag.n_allocations++] = step;
    return LATTICE_OK;
}

static lattice_status build(struct builder *builder, const PB(DagSubmission) *submission,
                            lattice_error *error)
{
    PB(Dag) *dag = &builder->dag;
    dag->allocations =
        lattice__arena_calloc(&builder->arena, submission->n_allocations, sizeof(void *));
    if (!dag->allocations)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < submission->n_allocations; i++) {
        PB(Submission) *each = submission->allocations[i];
        if (!each->spec)
            return lattice__fail(error, LATTICE_ERR_INVALID, "", "an allocation has no spec");
        lattice_status status = add_step(builder, each, submission->env, error);
        if (status != LATTICE_OK) {
            lattice__error_locate(error, "%.60s", lattice__step_name(each->spec));
            return status;
        }
    }
    const PB(Submission) *first = submission->allocations[0];
    dag->user = first->owner->user;
    dag->uid = first->owner->uid;
    dag->parent = first->parent;
    dag->tenant = first->spec->tenant;
    dag->allocation_count = (uint32_t)dag->n_allocations;
    return lattice__dag_add(builder->state->records, dag, error);
}

lattice_status lattice__apply_submit_dag(lattice_state *state, const PB(DagSubmission) *submission,
                                         uint64_t time_ms, uint64_t *id, lattice_error *error)
{
    if (!submission->n_allocations)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "the DAG has no allocations");
    OWNED(lattice_free) struct lattice__round *round = NULL;
    TRY(lattice__round_new(submission, &round, error));
    uint64_t dag_id = state->records->last_id + 1;
    struct builder builder = { state, .dag = PB_INIT(DAG), .next_id = dag_id + 1 };
    builder.dag.id = dag_id;
    builder.dag.name = submission->name;
    builder.dag.state = PB_ENUM(ALLOCATION_STATE, RUNNING);
    builder.dag.submit_time_ms = time_ms;
    lattice_status status = build(&builder, submission, error);
    lattice__map_clear(&builder.steps_by_name);
    lattice__arena_clear(&builder.arena);
    if (status != LATTICE_OK) {
        lattice__drafts_discard(state, dag_id + 1, builder.next_id);
        return status;
    }
    struct lattice__dag *dag = lattice__map_get(&state->records->dags_by_id, dag_id);
    dag->round = MOVE(round);
    lattice__drafts_accept(state, dag_id + 1, builder.next_id);
    *id = dag_id;
    return LATTICE_OK;
}

lattice_status lattice__apply_cancel_dag(lattice_state *state, const PB(Cancel) *cancel,
                                         uint64_t time_ms, lattice_error *error)
{
    struct lattice__dag *dag;
    TRY(lattice__state_find_dag(state, cancel->id, &dag, error));
    if (dag->is->state == PB_ENUM(ALLOCATION_STATE, CANCELLED))
        return LATTICE_OK;
    if (!dag->live_jobs)
        return lattice__fail(error, LATTICE_ERR_STATE, "`lattice dag status` shows how.",
                             "DAG %" PRIu64 " has already ended", cancel->id);
    const PB(DagStep) *last = dag->is->allocations[dag->is->n_allocations - 1];
    size_t count = last->id + last->tasks - 1 - cancel->id;
    OWNED(lattice_free) struct lattice__allocation **jobs = lattice__calloc(count, sizeof(*jobs));
    if (!jobs)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < count; i++)
        jobs[i] = lattice__state_allocation(state, cancel->id + 1 + i);
    TRY(lattice__jobs_cancel(state, (struct lattice__jobs){ jobs, count }, cancel->user, time_ms,
                             error));
    dag->is->state = PB_ENUM(ALLOCATION_STATE, CANCELLED);
    return LATTICE_OK;
}
