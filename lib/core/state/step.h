/* The steps of an allocation: those that run, and the latest that ended. */
#ifndef LATTICE_CORE_STATE_STEP_H
#define LATTICE_CORE_STATE_STEP_H

#include <lattice/state.h>

#include "core/message/message.h"

struct lattice__allocation;

enum {
    LATTICE__MOST_RUNNING_STEPS = 4096,
    LATTICE__MOST_ENDED_STEPS = 256,
    LATTICE__LONGEST_STEP_NAME = 128,
    LATTICE__LONGEST_STEP_MESSAGE = 512,
};

static inline bool lattice__step_runs(const PB(StoredStep) *step)
{
    return step->step->state == PB_ENUM(ALLOCATION_STATE, RUNNING);
}

static inline bool lattice__step_can_end_as(PB(AllocationState) state)
{
    return state == PB_ENUM(ALLOCATION_STATE, COMPLETED) ||
           state == PB_ENUM(ALLOCATION_STATE, FAILED) ||
           state == PB_ENUM(ALLOCATION_STATE, CANCELLED);
}

/* Both accept a job that is NULL, and give NULL for a step that is not kept. */
PB(StoredStep) *lattice__job_step(const struct lattice__allocation *job, uint32_t number);
PB(StoredStep) *lattice__job_running_step(const struct lattice__allocation *job,
                                          const PB(StepId) *id);
/* Fails with NOT_FOUND instead. */
lattice_status lattice__job_find_step(const struct lattice__allocation *job, uint32_t number,
                                      const PB(StoredStep) **step, lattice_error *error);

/* The last step of its latest attempt that ran out of memory, or NULL. */
const PB(Step) *lattice__job_starved_step(const struct lattice__allocation *job);

PB(StepId) lattice__step_id(const struct lattice__allocation *job, const PB(StoredStep) *step);
/* Of one that has ended. It borrows from the step. */
PB(StepEnd) lattice__step_end(const PB(StoredStep) *step);

/* Whether it runs and is not being stopped. Fails with STATE. */
lattice_status lattice__job_check_takes_steps(const struct lattice__allocation *job,
                                              lattice_error *error);
/* Whether the job can keep this step beside those that run, and beside `proposed` others. */
bool lattice__job_has_room_for_step(const struct lattice__allocation *job,
                                    const PB(StoredStep) *step, PB(StoredStep) *const *proposed,
                                    size_t proposed_count);

/* The result of the command that starts a step. */
static inline uint64_t lattice__step_result(uint64_t job_id, uint32_t number)
{
    return job_id << 32 | number;
}

#endif
