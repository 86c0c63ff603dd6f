/* The records that tie jobs together: arrays, dependencies and DAGs. */
#ifndef LATTICE_CORE_STATE_WORKFLOW_H
#define LATTICE_CORE_STATE_WORKFLOW_H

#include <lattice/state.h>

#include "base/list.h"
#include "core/message/message.h"

struct lattice__allocation;

enum {
    LATTICE__LARGEST_ARRAY = 1000000 /* That a setting can allow. */
};

/* What has become of a job, as far as its dependents care. Snapshots hold these values. */
enum lattice__fate {
    LATTICE__UNSTARTED,
    LATTICE__STARTED,
    LATTICE__COMPLETED,
    LATTICE__FAILED,
    LATTICE__CANCELLED,
    LATTICE__SKIPPED,
    LATTICE__FATE_COUNT,
};

struct lattice__fates {
    uint32_t of[LATTICE__FATE_COUNT];
};

static inline uint32_t lattice__fates_live(const struct lattice__fates *fates)
{
    return fates->of[LATTICE__UNSTARTED] + fates->of[LATTICE__STARTED];
}

/* A task's id is the array's plus its offset. The array outlasts its tasks while another one has a
 * corresponding dependency on it. */
struct lattice__array {
    struct lattice__list link, dependents;
    uint64_t id;
    size_t references;
    PB(Submission) *submission; /* Its tasks share it. */
    struct lattice__wait *waits;
    PB(StagingStatus) *staging; /* NULL until the first. */

    uint32_t count;
    uint32_t *indices;                  /* Rising. */
    uint8_t *fate_of;                   /* By offset, like the next. */
    struct lattice__allocation **tasks; /* NULL once it has left the state. */
    struct lattice__fates fates;

    uint32_t concurrency, admitted; /* Live tasks that the throttle has let through. */
    uint32_t next_in_line;          /* No task before this offset waits only for the throttle. */
};

/* One for each of a live submission's dependencies, in their order. */
struct lattice__wait {
    struct lattice__list link; /* Among the dependents of the job or array that it waits for. */
    PB(Dependency) *dependency;
    struct lattice__allocation *job; /* Who waits: this, or else the array. */
    struct lattice__array *array;
    struct lattice__array *partner; /* If task corresponds to task. */
    uint64_t awaited_id;
};

/* A user's live jobs are linked by their name, and by their mutex's, so that a mutex need not look
 * at any others. Names with one hash share a chain. */
enum {
    LATTICE__BY_NAME,
    LATTICE__BY_MUTEX,
    LATTICE__CHAIN_COUNT,
};

struct lattice__chain {
    struct lattice__allocation *earlier, *later;
};

/* A cancelled one has that state already while its jobs are being stopped. */
struct lattice__dag {
    struct lattice__list link;
    PB(Dag) *is;
    uint64_t live_jobs;
    struct lattice__round *round; /* NULL unless it is one. */
};

/* indices.c */
struct lattice__indices {
    uint32_t *items; /* Rising, each once. The caller frees them. */
    uint32_t count, concurrency;
};
/* Fails with INVALID, NOMEM, or LIMIT for more than `most`. */
lattice_status lattice__array_parse(const PB(TaskGroup) *group, uint64_t most,
                                    struct lattice__indices *indices, lattice_error *error);
bool lattice__indices_find(const uint32_t *items, uint32_t count, uint32_t index, uint32_t *offset);

/* array.c */
struct lattice__array *lattice__state_array(const lattice_state *state, uint64_t id);

/* dependency.c */
enum lattice__fate lattice__fate_of(const struct lattice__allocation *job);
/* For any condition but a mutex. A corresponding one is judged as success is. */
PB(DependencyState) lattice__dependency_judge(PB(Condition) condition,
                                              const struct lattice__fates *fates);
/* A live job's, as many as its spec has dependencies. */
struct lattice__wait *lattice__job_waits(const struct lattice__allocation *job);
PB(DependencyState) lattice__wait_state(const struct lattice__wait *wait,
                                        const struct lattice__allocation *job);

/* dag.c */
lattice_status lattice__state_find_dag(const lattice_state *state, uint64_t id,
                                       struct lattice__dag **dag, lattice_error *error);
static inline uint32_t lattice__step_live(const PB(DagStep) *step)
{
    return step->tasks - step->completed - step->failed - step->cancelled - step->skipped;
}
/* What a DAG's other allocations call this one. */
static inline char *lattice__step_name(const PB(AllocationSpec) *spec)
{
    return *spec->id ? spec->id : spec->name;
}

#endif
