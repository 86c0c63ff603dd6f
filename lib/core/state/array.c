#include "core/state/apply.h"

struct lattice__array *lattice__state_array(const lattice_state *state, uint64_t id)
{
    return lattice__map_get(&state->records->arrays_by_id, id);
}

lattice_status lattice__state_find_jobs(const lattice_state *state, uint64_t id,
                                        bool is_whole_array, struct lattice__allocation **job,
                                        struct lattice__jobs *jobs, lattice_error *error)
{
    const struct lattice__array *array = is_whole_array ? lattice__state_array(state, id) : NULL;
    *jobs = array ? (struct lattice__jobs){ array->tasks, array->count }
                  : (struct lattice__jobs){ job, 1 };
    *job = NULL;
    for (size_t i = 0; array && i < array->count; i++) {
        if (array->tasks[i] && (!*job || !lattice__allocation_has_ended(array->tasks[i])))
            *job = array->tasks[i];
        if (*job && !lattice__allocation_has_ended(*job))
            break;
    }
    return *job ? LATTICE_OK : lattice__state_find_allocation(state, id, job, error);
}

void lattice__array_release(struct lattice__records *records, struct lattice__array *array)
{
    if (!array || --array->references)
        return;
    lattice__map_remove(&records->arrays_by_id, array->id);
    lattice__list_remove(&array->link);
    lattice__waits_free(records, &array->waits, array->submission);
    lattice__submission_release(records, array->submission);
    lattice__message_free(array->staging);
    lattice_free(array->indices);
    lattice_free(array->fate_of);
    lattice_free(array->tasks);
    lattice_free(array);
}

static bool has_mutex(const PB(AllocationSpec) *spec)
{
    for (size_t i = 0; i < spec->n_depends_on; i++) {
        if (spec->depends_on[i]->condition == PB_ENUM(CONDITION, MUTEX))
            return true;
    }
    return false;
}

lattice_status lattice__array_add(struct lattice__records *records, uint64_t id,
                                  const PB(Submission) *submission, uint64_t most,
                                  struct lattice__array **out, lattice_error *error)
{
    struct lattice__indices indices;
    TRY(lattice__array_parse(submission->spec->task_group, most, &indices, error));
    struct lattice__array *array = lattice__calloc(1, sizeof(*array));
    if (!array) {
        lattice_free(indices.items);
        return lattice__fail_nomem(error);
    }
    *array = (struct lattice__array){
        .id = id,
        .references = 1,
        .submission = lattice__submission_keep(records, submission),
        .count = indices.count,
        .indices = indices.items,
        .fate_of = lattice__calloc(indices.count, sizeof(*array->fate_of)),
        .tasks = lattice__calloc(indices.count, sizeof(*array->tasks)),
        .fates.of[LATTICE__UNSTARTED] = indices.count,
        .concurrency = has_mutex(submission->spec) ? 1 : indices.concurrency,
    };
    if (!array->submission || !array->fate_of || !array->tasks ||
        !lattice__map_put(&records->arrays_by_id, id, array)) {
        lattice__array_release(records, array);
        return lattice__fail_nomem(error);
    }
    lattice__list_append(&records->arrays, &array->link);
    *out = array;
    return LATTICE_OK;
}

static void unblock(lattice_state *state, struct lattice__allocation *job)
{
    if (job->array && job->array->concurrency && job->blocker)
        job->array->admitted++;
    job->blocker = PB_ENUM(BLOCKER, UNSPECIFIED);
    lattice__emit(state, LATTICE_EVENT_JOB_RELEASED, job->id, NULL);
}

static void admit_next(lattice_state *state, struct lattice__array *array)
{
    for (; array->admitted < array->concurrency && array->next_in_line < array->count;
         array->next_in_line++) {
        struct lattice__allocation *task = array->tasks[array->next_in_line];
        if (task && task->blocker == PB_ENUM(BLOCKER, ARRAY_THROTTLE) && !task->is_held &&
            !lattice__allocation_has_ended(task))
            unblock(state, task);
    }
}

/* While the throttle has room, nobody else is in line. */
void lattice__job_pass(lattice_state *state, struct lattice__allocation *job)
{
    struct lattice__array *array = job->array;
    if (array && array->concurrency && job->blocker &&
        (job->is_held || array->admitted >= array->concurrency)) {
        job->blocker = PB_ENUM(BLOCKER, ARRAY_THROTTLE);
        array->next_in_line = LESSER(array->next_in_line, (uint32_t)(job->id - array->id));
    } else {
        unblock(state, job);
    }
}

void lattice__job_hold(lattice_state *state, struct lattice__allocation *job)
{
    bool has_place = job->array && job->array->concurrency && !job->blocker;
    job->is_held = true;
    if (has_place)
        job->blocker = PB_ENUM(BLOCKER, ARRAY_THROTTLE);
    lattice__emit(state, LATTICE_EVENT_JOB_HELD, job->id, NULL);
    if (has_place) {
        job->array->admitted--;
        admit_next(state, job->array);
    }
}

void lattice__array_note_fate(lattice_state *state, const struct lattice__allocation *task)
{
    struct lattice__array *array = task->array;
    uint8_t *fate = &array->fate_of[task->id - array->id];
    array->fates.of[*fate]--;
    *fate = (uint8_t)lattice__fate_of(task);
    array->fates.of[*fate]++;
    if (array->concurrency && !task->blocker && lattice__allocation_has_ended(task)) {
        array->admitted--;
        admit_next(state, array);
    }
    if (!lattice__fates_live(&array->fates))
        lattice__waits_free(state->records, &array->waits, array->submission);
}
