/* Decides which of the jobs that a GPU touched are run again, and makes the command for that. */
#ifndef LATTICE_CORE_RECALL_PLAN_H
#define LATTICE_CORE_RECALL_PLAN_H

#include "core/state/model.h"

struct lattice__touched {
    uint64_t id, array_id;
    uint32_t array_index, uid;
    PB(Touch) touch;
    uint32_t attempt; /* The last that had the GPU, if one did. */
    uint64_t via;
    uint64_t first_ms; /* When the GPU first touched it; 0 if through another job. */
};

/* It leaves out the GPU. */
PB(Mark) lattice__touched_mark(const struct lattice__touched *touched);

struct lattice__case {
    struct lattice__touched touched;
    PB(StoredAllocation) *job; /* With the owner and the reservation that a rerun would have. */
    uint64_t rerun_as, rerun_array_id;
    const struct lattice__fates *array_fates; /* NULL unless its array is in the state. */
    const char *obstacle;                     /* Why it may not be submitted, or NULL. */

    /* From lattice__case_find_checkpoint(). They borrow from the arena. */
    uint64_t exposed_ms;         /* Its checkpoints from then on hold what the GPU computed, */
    bool carries_exposure;       /* and its last or next attempt resumes from one of those. */
    PB(Checkpoint) *checkpoint;  /* The one to rerun it from, or NULL, */
    const char *checkpoint_note; /* and then why, or NULL. */
    bool has_exposed_start;      /* Its spec resumes from another job's that is exposed. */

    PB(RerunOutcome) outcome;
    const char *note;
    uint32_t step; /* Of the command, from 1. */
};

/* A GPU's windows. `until_ms` may be 0. */
struct lattice__exposure {
    const char *uuid;
    uint64_t since_ms, until_ms;
    const struct lattice__windows *earlier;
};
/* checkpoint.c. Lack of memory sets `arena->failed`. */
void lattice__case_find_checkpoint(struct lattice__case *each, const lattice_state *state,
                                   struct lattice__exposure exposure, uint64_t now_ms,
                                   struct lattice__arena *arena);
/* All of its work is spoilt, since it rests on another job's. */
void lattice__case_forgo_checkpoint(struct lattice__case *each);

/* Set the members up to `userdata`, and zero the rest. */
struct lattice__plan {
    struct lattice__arena *arena;
    struct lattice__case *cases; /* By rising id. */
    size_t count;
    uint64_t held_ms; /* When the GPU was last quarantined. */
    /* `*blob` is empty if it is gone, and otherwise lasts as long as the arena. */
    lattice_status (*find_blob)(void *userdata, ProtobufCBinaryData key, ProtobufCBinaryData *blob,
                                lattice_error *error);
    /* Of the job, or of the array's tasks, as far as they have ended. */
    lattice_status (*count_fates)(void *userdata, uint64_t id, bool is_array,
                                  struct lattice__fates *fates, lattice_error *error);
    void *userdata;

    PB(Rerun) rerun; /* Its recall has only the marks. */
    size_t bytes;
    struct lattice__map arrays, blob_numbers;
};

lattice_status lattice__plan_make(struct lattice__plan *plan, lattice_error *error);

/* What plan.c and step.c share. */

/* What comes of the touched tasks of one array. */
struct lattice__array_summary {
    const struct lattice__case *stuck;     /* One that needs a rerun, and does not get it now. */
    const struct lattice__case **replaced; /* One for each array that stands in for some of them. */
    size_t replaced_count;
    bool is_broken;             /* Some that are replaced will never have succeeded. */
    struct lattice__fates rest; /* Of the tasks that are not replaced. */
};

static inline bool lattice__case_is_replaced(const struct lattice__case *each)
{
    return each && (each->outcome == PB_ENUM(RERUN_OUTCOME, REQUEUED) ||
                    each->outcome == PB_ENUM(RERUN_OUTCOME, ALREADY_REQUEUED));
}

/* NULL if it is not touched. */
const struct lattice__case *lattice__plan_case(const struct lattice__plan *plan, uint64_t id);
/* Makes steps of those cases that are to be requeued: a job's, or the tasks of one array. It
 * blocks or defers them if it cannot. */
lattice_status lattice__plan_add_steps(struct lattice__plan *plan, struct lattice__case *cases,
                                       size_t count, lattice_error *error);

#endif
