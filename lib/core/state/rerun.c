/* Submits jobs in place of recalled ones. Each is replaced once, however many ask for it. */
#include <inttypes.h>

#include "core/state/apply.h"

struct replacing {
    lattice_state *state;
    const PB(Rerun) *rerun;
    uint64_t time_ms, next_id;
    struct lattice__arena arena;
    uint64_t *step_ids;
    PB(Recall) done; /* With the marks of the steps that are drafted. */
};

static void clear_replacing_at_exit(struct replacing *replacing)
{
    lattice__arena_clear(&replacing->arena);
}

static lattice_status refuse_step(lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_INVALID, "", "a step of the rerun is malformed");
}

static lattice_status resolve(struct replacing *replacing, size_t number, lattice_error *error)
{
    const lattice_state *state = replacing->state;
    const PB(RerunStep) *step = replacing->rerun->steps[number];
    for (size_t i = 0; i < step->n_awaited; i++) {
        PB(Dependency) *dependency = step->submission->spec->depends_on[i];
        if (step->awaited[i] > number)
            return refuse_step(error);
        if (dependency->condition == PB_ENUM(CONDITION, MUTEX)) {
            dependency->state = PB_ENUM(DEPENDENCY_STATE, WAITING);
            continue;
        }
        if (step->awaited[i]) {
            dependency->id = replacing->step_ids[step->awaited[i] - 1];
            dependency->whole_array = lattice__state_array(state, dependency->id) != NULL;
        }
        if (dependency->whole_array ? lattice__state_array(state, dependency->id) != NULL
                                    : lattice__state_allocation(state, dependency->id) != NULL)
            dependency->state = PB_ENUM(DEPENDENCY_STATE, WAITING);
        dependency->ref = lattice__arena_format(&replacing->arena, "%" PRIu64, dependency->id);
    }
    return replacing->arena.failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

static lattice_status name_successors(struct replacing *replacing, uint64_t first_id,
                                      lattice_error *error)
{
    const PB(Recall) *recall = replacing->rerun->recall;
    size_t at = replacing->done.n_marks;
    for (uint64_t id = first_id; id < replacing->next_id; id++) {
        if (at == recall->n_marks)
            return refuse_step(error);
        PB(Mark) *mark = recall->marks[at++];
        const struct lattice__mark *known = lattice__state_mark(replacing->state, mark->job);
        if (known && known->rerun_as)
            return lattice__fail(error, LATTICE_ERR_STATE, "Ask again for the rest.",
                                 "job %" PRIu64 " has just been rerun as %" PRIu64, mark->job,
                                 known->rerun_as);
        mark->rerun_as = id;
        mark->rerun_array_id = lattice__state_allocation(replacing->state, id)->array_id;
    }
    replacing->done.n_marks = at;
    return LATTICE_OK;
}

static lattice_status draft_step(struct replacing *replacing, size_t number, lattice_error *error)
{
    const PB(Rerun) *rerun = replacing->rerun;
    const PB(RerunStep) *step = rerun->steps[number];
    PB(AllocationSpec) *spec = step->submission ? step->submission->spec : NULL;
    if (!spec || step->n_awaited != spec->n_depends_on || step->script_blob > rerun->n_blobs ||
        step->env_blob > rerun->n_blobs)
        return refuse_step(error);
    if (step->script_blob)
        spec->raw_script = rerun->blobs[step->script_blob - 1];
    if (step->env_blob)
        spec->inherited_env = rerun->blobs[step->env_blob - 1];
    step->submission->dag_id = 0;
    TRY(resolve(replacing, number, error));
    TRY(lattice__submission_draft(replacing->state, step->submission, replacing->time_ms,
                                  &replacing->next_id, error));
    return name_successors(replacing, replacing->step_ids[number], error);
}

static lattice_status draft_steps(struct replacing *replacing, lattice_error *error)
{
    for (size_t i = 0; i < replacing->rerun->n_steps; i++) {
        lattice_error refusal;
        replacing->step_ids[i] = replacing->next_id;
        lattice_status status = draft_step(replacing, i, &refusal);
        if (status == LATTICE_OK)
            continue;
        lattice__drafts_discard(replacing->state, replacing->step_ids[i], replacing->next_id);
        replacing->next_id = replacing->step_ids[i];
        return i && status != LATTICE_ERR_NOMEM ? LATTICE_OK : lattice__error_copy(error, &refusal);
    }
    return LATTICE_OK;
}

/* The last step that can fail. */
static lattice_status cancel_originals(struct replacing *replacing, struct lattice__leaf **leaf,
                                       lattice_error *error)
{
    const PB(Recall) *done = &replacing->done;
    struct lattice__jobs jobs = {
        lattice__arena_calloc(&replacing->arena, done->n_marks, sizeof(*jobs.items)), done->n_marks
    };
    const char *user = lattice__arena_format(&replacing->arena, "%s, to be rerun",
                                             done->origin ? done->origin->user : "a recall");
    *leaf = lattice__leaf_of_recall(done, replacing->time_ms);
    if (replacing->arena.failed || !*leaf ||
        !lattice__marks_reserve(&replacing->state->records->marks, 2 * done->n_marks))
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < jobs.count; i++)
        jobs.items[i] = lattice__state_allocation(replacing->state, done->marks[i]->job);
    return lattice__jobs_cancel(replacing->state, jobs, user, replacing->time_ms, error);
}

lattice_status lattice__apply_rerun(lattice_state *state, const PB(Rerun) *rerun,
                                    PB(Origin) *origin, uint64_t time_ms, lattice_error *error)
{
    struct lattice__card *card;
    TRY(lattice__recall_check(state, rerun->recall, &card, error));
    if (!rerun->n_steps)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "there is nothing to rerun");
    uint64_t first_id = state->records->last_id + 1;
    OWNED(clear_replacing)
    struct replacing replacing = { state, rerun, time_ms, first_id, .done = *rerun->recall };
    replacing.done.n_marks = 0;
    replacing.done.origin = origin;
    replacing.step_ids = lattice__arena_calloc(&replacing.arena, rerun->n_steps, sizeof(uint64_t));
    if (!replacing.step_ids)
        return lattice__fail_nomem(error);

    OWNED(lattice_free) struct lattice__leaf *leaf = NULL;
    lattice_status status = draft_steps(&replacing, error);
    if (status == LATTICE_OK)
        status = cancel_originals(&replacing, &leaf, error);
    if (status != LATTICE_OK) {
        lattice__drafts_discard(state, first_id, replacing.next_id);
        return status;
    }
    lattice__marks_add(&state->records->marks, card, &replacing.done);
    lattice__leaf_add(state, MOVE(leaf));
    lattice__drafts_accept(state, first_id, replacing.next_id);
    return LATTICE_OK;
}
