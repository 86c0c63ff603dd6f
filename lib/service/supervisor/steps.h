/* The steps that a supervisor has started. */
#ifndef LATTICE_SERVICE_SUPERVISOR_STEPS_H
#define LATTICE_SERVICE_SUPERVISOR_STEPS_H

#include "system/runtime/keeper.h"

/* Zeroed, it has none. */
struct lattice__kept_steps {
    struct lattice__kept_step *running;
    size_t count, capacity;
    uint64_t *started; /* A set of their numbers. It outlasts their files. */
    size_t started_words;
};

/* Fails with EXISTS for one that has been started before. */
lattice_status lattice__kept_steps_start(struct lattice__kept_steps *steps,
                                         const struct lattice__job_site *job, uint32_t number,
                                         const int files[LATTICE__STEP_FILE_COUNT],
                                         lattice_error *error);
/* For every child that is reaped. */
void lattice__kept_steps_on_exit(struct lattice__kept_steps *steps, pid_t child);
/* Signals the ranks of one step, or of all if `number` is NULL. */
void lattice__kept_steps_signal(const struct lattice__kept_steps *steps, const uint32_t *number,
                                int signal);
void lattice__kept_steps_clear(struct lattice__kept_steps *steps);

#endif
