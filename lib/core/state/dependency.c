/* Dependencies are decided in the command that ends or starts what they wait for. Later, that job
 * might have left the state. */
#include <inttypes.h>

#include "core/state/apply.h"

#define WAITING PB_ENUM(DEPENDENCY_STATE, WAITING)
#define MET PB_ENUM(DEPENDENCY_STATE, MET)
#define BROKEN PB_ENUM(DEPENDENCY_STATE, BROKEN)

enum lattice__fate lattice__fate_of(const struct lattice__allocation *job)
{
    if (job->state == PB_ENUM(ALLOCATION_STATE, COMPLETED))
        return LATTICE__COMPLETED;
    if (job->state == PB_ENUM(ALLOCATION_STATE, FAILED))
        return LATTICE__FAILED;
    if (job->state != PB_ENUM(ALLOCATION_STATE, CANCELLED))
        return job->attempt ? LATTICE__STARTED : LATTICE__UNSTARTED;
    return job->cause == PB_ENUM(CAUSE, DEPENDENCY_FAILED) ? LATTICE__SKIPPED : LATTICE__CANCELLED;
}

PB(DependencyState) lattice__dependency_judge(PB(Condition) condition,
                                              const struct lattice__fates *fates)
{
    bool has_failure = fates->of[LATTICE__FAILED] || fates->of[LATTICE__CANCELLED];
    switch (condition) {
    case PB_ENUM(CONDITION, STARTED):
        return fates->of[LATTICE__UNSTARTED] ? WAITING : MET;
    case PB_ENUM(CONDITION, ANY):
        return lattice__fates_live(fates) ? WAITING : MET;
    case PB_ENUM(CONDITION, FAILURE):
        return lattice__fates_live(fates) ? WAITING : has_failure ? MET : BROKEN;
    default:
        return has_failure || fates->of[LATTICE__SKIPPED] ? BROKEN
               : lattice__fates_live(fates)               ? WAITING
                                                          : MET;
    }
}

static PB(DependencyState) judge_one(PB(Condition) condition, enum lattice__fate fate)
{
    struct lattice__fates fates = { 0 };
    fates.of[fate] = 1;
    return lattice__dependency_judge(condition, &fates);
}

struct lattice__wait *lattice__job_waits(const struct lattice__allocation *job)
{
    return job->array ? job->array->waits : job->waits;
}

PB(DependencyState) lattice__wait_state(const struct lattice__wait *wait,
                                        const struct lattice__allocation *job)
{
    const struct lattice__array *partner = wait->partner;
    uint32_t offset;
    if (!partner)
        return wait->dependency->state;
    if (!lattice__indices_find(partner->indices, partner->count, job->array_index, &offset))
        return MET;
    return judge_one(wait->dependency->condition, partner->fate_of[offset]);
}

/* A bit for each state that a required dependency has, and above those the same for alternatives.
 */
enum {
    ALTERNATIVE_SHIFT = 4
};

static unsigned summarize(const struct lattice__wait *waits, const PB(Submission) *submission,
                          const struct lattice__allocation *job)
{
    unsigned summary = 0;
    for (size_t i = 0; i < submission->spec->n_depends_on; i++) {
        if (job || !waits[i].partner)
            summary |= 1U << lattice__wait_state(&waits[i], job)
                          << (waits[i].dependency->alternative ? ALTERNATIVE_SHIFT : 0);
    }
    return summary;
}

void lattice__job_reconsider(lattice_state *state, struct lattice__allocation *job,
                             uint64_t time_ms)
{
    if (!job || job->blocker != PB_ENUM(BLOCKER, DEPENDENCY) || lattice__allocation_has_ended(job))
        return;
    unsigned summary = summarize(lattice__job_waits(job), job->submission, job);
    unsigned alternatives = summary >> ALTERNATIVE_SHIFT;
    if (summary & 1U << BROKEN || alternatives == 1U << BROKEN)
        lattice__allocation_drop(state, job, PB_ENUM(CAUSE, DEPENDENCY_FAILED), time_ms);
    else if (!(summary & 1U << WAITING) && (!alternatives || alternatives & 1U << MET))
        lattice__job_pass(state, job);
}

/* It waits for the latest holder before it, and looks on from there when that has ended. */
static PB(DependencyState) await_mutex(struct lattice__wait *wait,
                                       const struct lattice__allocation *from)
{
    struct lattice__allocation *holder = lattice__mutex_holder(
        from, wait->job ? wait->job->submission : wait->array->submission, wait->dependency);
    if (!holder)
        return MET;
    wait->awaited_id = holder->id;
    lattice__list_append(&holder->dependents, &wait->link);
    return WAITING;
}

static lattice_status attach(lattice_state *state, struct lattice__wait *wait,
                             const struct lattice__allocation *job, lattice_error *error)
{
    PB(Dependency) *dependency = wait->dependency;
    if (dependency->state == MET || dependency->state == BROKEN)
        return LATTICE_OK;
    if (dependency->condition == PB_ENUM(CONDITION, MUTEX)) {
        dependency->state = await_mutex(wait, job);
        return LATTICE_OK;
    }
    uint64_t id = wait->awaited_id = dependency->id;
    struct lattice__array *array = dependency->whole_array ? lattice__state_array(state, id) : NULL;
    struct lattice__allocation *other =
        dependency->whole_array ? NULL : lattice__state_allocation(state, id);
    if (id >= (job->array ? job->array->id : job->id) || (!array && !other))
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND,
                             "If it has only just ended, submit again.",
                             "job %" PRIu64 " is not there to depend on", id);
    if (array && wait->array && dependency->condition == PB_ENUM(CONDITION, CORRESPONDING)) {
        wait->partner = array;
        array->references++;
    } else {
        dependency->state = array ? lattice__dependency_judge(dependency->condition, &array->fates)
                                  : judge_one(dependency->condition, lattice__fate_of(other));
    }
    if (wait->partner || dependency->state == WAITING)
        lattice__list_append(array ? &array->dependents : &other->dependents, &wait->link);
    return LATTICE_OK;
}

lattice_status lattice__waits_make(lattice_state *state, struct lattice__allocation *job,
                                   lattice_error *error)
{
    const PB(AllocationSpec) *spec = job->submission->spec;
    struct lattice__wait **waits = job->array ? &job->array->waits : &job->waits;
    if (*waits || !spec->n_depends_on)
        return LATTICE_OK;
    *waits = lattice__calloc(spec->n_depends_on, sizeof(**waits));
    if (!*waits)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < spec->n_depends_on; i++) {
        (*waits)[i] = (struct lattice__wait){ .dependency = spec->depends_on[i],
                                              .job = job->array ? NULL : job,
                                              .array = job->array };
        TRY(attach(state, &(*waits)[i], job, error));
    }
    return LATTICE_OK;
}

void lattice__waits_free(struct lattice__records *records, struct lattice__wait **waits,
                         const PB(Submission) *submission)
{
    for (size_t i = 0; *waits && i < submission->spec->n_depends_on; i++) {
        lattice__list_remove(&(*waits)[i].link);
        lattice__array_release(records, (*waits)[i].partner);
    }
    lattice_free(MOVE(*waits));
}

static void decide(lattice_state *state, struct lattice__wait *wait, PB(DependencyState) verdict,
                   uint64_t time_ms)
{
    if (verdict == WAITING)
        return;
    lattice__list_remove(&wait->link);
    struct lattice__array *array = wait->array;
    unsigned before = array ? summarize(array->waits, array->submission, NULL) : 0;
    wait->dependency->state = verdict;
    if (!array) {
        lattice__job_reconsider(state, wait->job, time_ms);
    } else if (summarize(array->waits, array->submission, NULL) != before) {
        for (uint32_t i = 0; i < array->count; i++)
            lattice__job_reconsider(state, array->tasks[i], time_ms);
    }
}

void lattice__dependents_wake(lattice_state *state, struct lattice__allocation *job,
                              uint64_t time_ms)
{
    LIST_FOR_EACH (wait, &job->dependents, struct lattice__wait, link) {
        PB(Condition) condition = wait->dependency->condition;
        if (condition != PB_ENUM(CONDITION, MUTEX))
            decide(state, wait, judge_one(condition, lattice__fate_of(job)), time_ms);
        else if (lattice__allocation_has_ended(job))
            decide(state, wait, await_mutex(wait, job), time_ms);
    }
    if (!job->array)
        return;
    lattice__array_note_fate(state, job);
    LIST_FOR_EACH (wait, &job->array->dependents, struct lattice__wait, link) {
        uint32_t offset;
        if (!wait->partner)
            decide(state, wait,
                   lattice__dependency_judge(wait->dependency->condition, &job->array->fates),
                   time_ms);
        else if (lattice__indices_find(wait->array->indices, wait->array->count, job->array_index,
                                       &offset))
            lattice__job_reconsider(state, wait->array->tasks[offset], time_ms);
    }
}
