/* The jobs that quarantined GPUs touched. A mark outlasts its job's stay in the state. The leader
 * traces the jobs that are there already, and the state marks those that come later. */
#ifndef LATTICE_CORE_STATE_MARK_H
#define LATTICE_CORE_STATE_MARK_H

#include "core/state/card.h"

enum {
    LATTICE__MOST_MARKS = 250000 /* Beyond these, the oldest jobs lose theirs. */
};

struct lattice__mark {
    uint64_t job, array_id, via, rerun_as;
    const struct lattice__card *card;
    uint32_t array_index;
    PB(Touch) touch;
};

struct lattice__marks {
    struct lattice__mark *items; /* By rising id. */
    size_t count, capacity;
};

/* NULL if it has none. */
const struct lattice__mark *lattice__state_mark(const lattice_state *state, uint64_t job);

/* A way in which one job's results can reach another. The index holds these values. */
enum lattice__link_kind {
    LATTICE__ON_JOB,
    LATTICE__ON_ARRAY, /* On each of its tasks. */
    LATTICE__ON_TASK,  /* On the task of that array which has the same index. */
    LATTICE__BY_PARENT,
    LATTICE__FROM_CHECKPOINT, /* It resumes from one of that job's. */
};

struct lattice__link {
    uint64_t source;
    enum lattice__link_kind kind;
    uint64_t attempt, time_ms; /* Of that checkpoint. */
};

/* Gives each link of a submission, and then false. Start `*at` at 0. */
bool lattice__link_next(const PB(Submission) *submission, size_t *at, struct lattice__link *link);
/* False for a dependency that only sets an order. */
bool lattice__link_of(const PB(Submission) *submission, const PB(Dependency) *dependency,
                      struct lattice__link *link);
/* False unless it resumes from a path that ends as a job's checkpoints do. */
bool lattice__link_of_resumption(const PB(AllocationSpec) *spec, struct lattice__link *link);

static inline PB(Touch) lattice__touch_by(enum lattice__link_kind kind)
{
    return kind == LATTICE__BY_PARENT ? PB_ENUM(TOUCH, SUBMITTED) : PB_ENUM(TOUCH, DEPENDS);
}

#endif
