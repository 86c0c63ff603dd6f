#include <inttypes.h>

#include "base/text.h"
#include "core/state/apply.h"

enum {
    LONGEST_MESSAGE_BYTES = 1024
};

bool lattice__spec_needs_staging(const PB(AllocationSpec) *spec)
{
    for (size_t i = 0; spec->data && i < spec->data->n_mounts; i++) {
        if (lattice__mount_is_staged(spec->data->mounts[i]))
            return true;
    }
    return false;
}

PB(StagingStatus) *lattice__job_staging(const struct lattice__allocation *job)
{
    return job->array ? job->array->staging : job->staging;
}

static bool is_complete(const PB(StagingStatus) *status)
{
    return status && status->complete;
}

bool lattice__job_awaits_data(const struct lattice__allocation *job)
{
    return lattice__spec_needs_staging(job->submission->spec) &&
           lattice__state_is_waiting(job->state) && !is_complete(lattice__job_staging(job));
}

lattice_status lattice__apply_set_staging(lattice_state *state, const PB(StagingChange) *change,
                                          lattice_error *error)
{
    struct lattice__allocation *job;
    struct lattice__jobs jobs;
    TRY(lattice__state_find_jobs(state, change->id, true, &job, &jobs, error));
    if (!lattice__is_live(job))
        return lattice__refuse_ended(job, error);
    if (!change->status || !lattice__spec_needs_staging(job->submission->spec))
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "job %" PRIu64 " has nothing to stage",
                             job->id);
    if (job->array)
        jobs = (struct lattice__jobs){ job->array->tasks, job->array->count };
    PB(StagingStatus) *status = lattice__message_clone(change->status);
    if (!status)
        return lattice__fail_nomem(error);
    lattice__text_cut(status->message, LONGEST_MESSAGE_BYTES);

    PB(StagingStatus) **place = job->array ? &job->array->staging : &job->staging;
    bool has_turned = is_complete(*place) != is_complete(status);
    lattice__message_free(*place);
    *place = status;
    for (size_t i = 0; has_turned && i < jobs.count; i++) {
        if (jobs.items[i] && lattice__state_is_waiting(jobs.items[i]->state))
            lattice__emit(state,
                          status->complete ? LATTICE_EVENT_JOB_RELEASED : LATTICE_EVENT_JOB_HELD,
                          jobs.items[i]->id, NULL);
    }
    lattice__emit(state, LATTICE_EVENT_STAGING_CHANGED, job->id, NULL);
    return LATTICE_OK;
}

void lattice__staging_retry(lattice_state *state, const struct lattice__allocation *job)
{
    PB(StagingStatus) *status = lattice__job_staging(job);
    if (!status || !status->given_up)
        return;
    status->given_up = false;
    status->failures = 0;
    lattice__emit(state, LATTICE_EVENT_STAGING_CHANGED, job->id, NULL);
}
