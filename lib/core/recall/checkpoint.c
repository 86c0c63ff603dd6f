/* Which checkpoint a touched job can be rerun from. */
#include <inttypes.h>

#include "core/recall/plan.h"

static uint64_t exposed_from_ms(const struct lattice__allocation *job,
                                struct lattice__exposure exposure)
{
    uint64_t first_ms =
        lattice__job_exposed_ms(job, exposure.uuid, exposure.since_ms, exposure.until_ms);
    for (size_t i = 0; i < exposure.earlier->count; i++) {
        const uint64_t *ends_ms = &exposure.earlier->ends_ms[2 * i];
        uint64_t from_ms = lattice__job_exposed_ms(job, exposure.uuid, ends_ms[0], ends_ms[1]);
        first_ms = LESSER(first_ms, from_ms);
    }
    return first_ms;
}

/* The state passes over what a quarantined GPU touched, but knows of no other window. */
static bool carries_exposure(const lattice_state *state, const struct lattice__allocation *job,
                             uint64_t exposed_ms)
{
    if (!lattice__state_is_waiting(job->state) &&
        !(lattice__allocation_runs(job) && job->cause == PB_ENUM(CAUSE, GPU_QUARANTINED)))
        return exposed_ms != LATTICE__NEVER_EXPOSED;
    const PB(Checkpoint) *next = lattice__job_resume_point(state, job);
    return next && next->end_time_ms >= exposed_ms;
}

void lattice__case_forgo_checkpoint(struct lattice__case *each)
{
    each->exposed_ms = 0;
    each->checkpoint = NULL;
    if (each->job->checkpoints && each->job->checkpoints->count)
        each->checkpoint_note = "its checkpoints all rest on a touched job";
}

void lattice__case_find_checkpoint(struct lattice__case *each, const lattice_state *state,
                                   struct lattice__exposure exposure, uint64_t now_ms,
                                   struct lattice__arena *arena)
{
    const struct lattice__allocation job = lattice__allocation_borrow(each->job);
    each->exposed_ms = exposed_from_ms(&job, exposure);
    if (!job.checkpoints || !job.checkpoints->count)
        return;
    if (!each->touched.attempt) {
        each->checkpoint_note = "its checkpoints all rest on a touched job";
        return;
    }
    each->carries_exposure = carries_exposure(state, &job, each->exposed_ms);
    uint64_t by_others_ms = lattice__job_first_exposed_ms(state, &job);
    const PB(Checkpoint) *last = lattice__last_unexposed(
        job.checkpoints->kept, job.checkpoints->n_kept, LESSER(each->exposed_ms, by_others_ms));
    if (!last)
        each->checkpoint_note = "no checkpoint is kept from before the fault";
    else if (lattice__job_checkpoints_have_expired(state, &job, now_ms))
        each->checkpoint_note =
            lattice__arena_format(arena, "checkpoint %" PRIu32 " has expired", last->number);
    else
        each->checkpoint = lattice__message_copy(arena, last);
}
