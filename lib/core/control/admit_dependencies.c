/* Turns the refs of a job's dependencies into ids, and decides those on jobs that have ended. */
#include <inttypes.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "core/control/admission.h"

bool lattice__reference_read(const char *text, uint64_t *id, int64_t *index)
{
    uint64_t number;
    *index = -1;
    if (!lattice__text_scan_number(&text, id))
        return false;
    if (*text != '_')
        return *text == '\0';
    if (!lattice__text_to_number(text + 1, &number) || number > UINT32_MAX)
        return false;
    *index = (int64_t)number;
    return true;
}

lattice_status lattice__task_id(const lattice_state *state, uint64_t array_id,
                                const struct lattice__allocation *first, uint32_t index,
                                uint64_t *id, lattice_error *error)
{
    const struct lattice__array *array = lattice__state_array(state, array_id);
    struct lattice__indices read = { 0 };
    if (!array && (!first || first->array_id != array_id))
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "`lattice status` lists your jobs.",
                             "there is no array %" PRIu64, array_id);
    if (!array)
        TRY(lattice__array_parse(first->submission->spec->task_group, LATTICE__LARGEST_ARRAY, &read,
                                 error));
    uint32_t offset;
    bool is_found = array ? lattice__indices_find(array->indices, array->count, index, &offset)
                          : lattice__indices_find(read.items, read.count, index, &offset);
    lattice_free(read.items);
    if (!is_found)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "`lattice status ID` lists its tasks.",
                             "array %" PRIu64 " has no task %u", array_id, index);
    *id = array_id + offset;
    return LATTICE_OK;
}

static lattice_status judge_array(const lattice_state *state, const PB(AllocationSpec) *spec,
                                  PB(Dependency) *dependency, const struct lattice__fates *fates,
                                  lattice_error *error)
{
    const struct lattice__array *array = lattice__state_array(state, dependency->id);
    dependency->state =
        lattice__dependency_judge(dependency->condition, array ? &array->fates : fates);
    if (!spec->task_group || dependency->condition != PB_ENUM(CONDITION, CORRESPONDING) ||
        dependency->state == PB_ENUM(DEPENDENCY_STATE, MET))
        return LATTICE_OK;
    dependency->state = PB_ENUM(DEPENDENCY_STATE, WAITING);
    if (!array)
        return lattice__fail(error, LATTICE_ERR_STATE,
                             "Submit only the indices that `lattice status ID` shows as Completed.",
                             "array %" PRIu64 " ended too long ago to be matched task by task, and "
                             "not all of its tasks succeeded",
                             dependency->id);
    return LATTICE_OK;
}

static lattice_status resolve(struct lattice__admission *admission, const PB(AllocationSpec) *spec,
                              PB(Dependency) *dependency, lattice_error *error)
{
    const lattice_state *state = admission->scheduling->state;
    int64_t index;
    if (!lattice__reference_read(dependency->ref, &dependency->id, &index))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Give an id, such as 12 or 12_3. Names are for a DAG's allocations.",
                             "\"%.80s\" is not a job to depend on", dependency->ref);
    struct lattice__precursor precursor = { 0 };
    TRY(admission->find_job(admission, dependency->id, &precursor, error));
    if (index >= 0) {
        TRY(lattice__task_id(state, dependency->id, precursor.job, (uint32_t)index, &dependency->id,
                             error));
        TRY(admission->find_job(admission, dependency->id, &precursor, error));
    }
    dependency->whole_array = index < 0 && precursor.job->array_id == dependency->id;
    if (dependency->whole_array)
        return judge_array(state, spec, dependency, &precursor.array_fates, error);
    struct lattice__fates fates = { 0 };
    fates.of[lattice__fate_of(precursor.job)] = 1;
    dependency->state = lattice__dependency_judge(dependency->condition, &fates);
    return LATTICE_OK;
}

lattice_status lattice__admit_dependencies(struct lattice__admission *admission,
                                           PB(AllocationSpec) *spec, lattice_error *error)
{
    uint64_t most = admission->scheduling->state->records->config.max_dag_size;
    if (spec->n_depends_on > most)
        return lattice__fail(
            error, LATTICE_ERR_LIMIT, "Depend on an array, or raise scheduling.max_dag_size.",
            "the job has %zu dependencies, and the limit is %" PRIu64, spec->n_depends_on, most);
    for (size_t i = 0; i < spec->n_depends_on; i++) {
        PB(Dependency) *dependency = spec->depends_on[i];
        if (!dependency->condition)
            dependency->condition = PB_ENUM(CONDITION, SUCCESS);
        dependency->state = PB_ENUM(DEPENDENCY_STATE, UNSPECIFIED);
        dependency->id = dependency->whole_array = 0;
        if (dependency->condition == PB_ENUM(CONDITION, MUTEX))
            continue;
        if (admission->is_in_dag)
            dependency->alternative |= dependency->condition == PB_ENUM(CONDITION, FAILURE);
        else
            TRY(resolve(admission, spec, dependency, error));
        if (dependency->state == PB_ENUM(DEPENDENCY_STATE, BROKEN) && !dependency->alternative)
            lattice__admission_warn(admission,
                                    "the dependency on %s cannot be met, so the job is skipped",
                                    dependency->ref);
    }
    return LATTICE_OK;
}
