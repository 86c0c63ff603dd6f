#include "service/supervisor/steps.h"

#include <string.h>

#include "base/bitset.h"
#include "base/error.h"
#include "base/memory.h"

struct lattice__kept_step {
    uint32_t number;
    pid_t keeper;
};

static bool make_room(struct lattice__kept_steps *steps, uint32_t number)
{
    size_t had = steps->started_words;
    if (!RESERVE(steps->started, steps->started_words, lattice__bitset_words((size_t)number + 1)))
        return false;
    memset(steps->started + had, 0, (steps->started_words - had) * sizeof(*steps->started));
    return RESERVE(steps->running, steps->capacity, steps->count + 1);
}

lattice_status lattice__kept_steps_start(struct lattice__kept_steps *steps,
                                         const struct lattice__job_site *job, uint32_t number,
                                         const int files[LATTICE__STEP_FILE_COUNT],
                                         lattice_error *error)
{
    if (!make_room(steps, number))
        return lattice__fail_nomem(error);
    if (lattice__bitset_has(steps->started, number))
        return lattice__fail(error, LATTICE_ERR_EXISTS, "", "the step is over");
    lattice__bitset_put(steps->started, number, true);
    pid_t keeper;
    TRY(lattice__keeper_start(job, files, &keeper, error));
    steps->running[steps->count++] = (struct lattice__kept_step){ number, keeper };
    return LATTICE_OK;
}

void lattice__kept_steps_on_exit(struct lattice__kept_steps *steps, pid_t child)
{
    for (size_t i = 0; i < steps->count; i++) {
        if (steps->running[i].keeper == child) {
            steps->running[i] = steps->running[--steps->count];
            return;
        }
    }
}

void lattice__kept_steps_signal(const struct lattice__kept_steps *steps, const uint32_t *number,
                                int signal)
{
    for (size_t i = 0; i < steps->count; i++) {
        if (!number || *number == steps->running[i].number)
            lattice__keeper_signal_ranks(steps->running[i].keeper, signal);
    }
}

void lattice__kept_steps_clear(struct lattice__kept_steps *steps)
{
    lattice_free(steps->running);
    lattice_free(steps->started);
    *steps = (struct lattice__kept_steps){ 0 };
}
