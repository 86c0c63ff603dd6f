/* Why a job waits. Nothing is recorded while deciding: the answers are worked out on request. */
#include "base/error.h"
#include "base/memory.h"
#include "core/sched/model.h"

static const char *const reason_names[] = {
    [LATTICE_WAIT_NONE] = "none",
    [LATTICE_WAIT_HELD] = "held",
    [LATTICE_WAIT_BEGIN_TIME] = "begin_time",
    [LATTICE_WAIT_NEVER_FITS] = "never_fits",
    [LATTICE_WAIT_QUOTA] = "quota",
    [LATTICE_WAIT_NODES_UNAVAILABLE] = "nodes_unavailable",
    [LATTICE_WAIT_RESOURCES] = "resources",
    [LATTICE_WAIT_PRIORITY] = "priority",
};

const char *lattice_wait_reason_name(lattice_wait_reason reason)
{
    return (size_t)reason < ARRAY_LENGTH(reason_names) ? reason_names[reason] : "unknown";
}

static size_t count_reservations_ahead(const lattice_scheduler *scheduler, const struct job *job)
{
    const struct reservation *each = scheduler->plan.reservations;
    double score = lattice__sched_score_job(scheduler, job, NULL);
    size_t ahead = 0;
    while (ahead < scheduler->plan.count &&
           job_goes_before(each[ahead].job, each[ahead].score, job, score))
        ahead++;
    return ahead;
}

static lattice_wait_reason find_reason(lattice_scheduler *scheduler, const struct job *job)
{
    lattice_wait_reason shortage = lattice__sched_find_shortage(scheduler, job->queue);
    if (shortage != LATTICE_WAIT_NONE)
        return shortage;
    lattice__sched_rehearse(scheduler);
    size_t allowed =
        lattice__sched_count_allowed(scheduler, job, count_reservations_ahead(scheduler, job));
    return allowed < job->queue->request.min_nodes ? LATTICE_WAIT_PRIORITY : LATTICE_WAIT_NONE;
}

lattice_status lattice_scheduler_get_reason(lattice_scheduler *scheduler, uint64_t id,
                                            lattice_wait_reason *reason, lattice_error *error)
{
    struct job *job;
    TRY(lattice__sched_find_job(scheduler, id, &job, error));
    if (job->state == JOB_READY) {
        TRY(lattice__sched_prepare(scheduler, error));
        *reason = find_reason(scheduler, job);
    } else if (job->state == JOB_RUNNING) {
        *reason = LATTICE_WAIT_NONE;
    } else {
        *reason = job->state == JOB_HELD ? LATTICE_WAIT_HELD : LATTICE_WAIT_BEGIN_TIME;
    }
    return LATTICE_OK;
}

static lattice_status describe(lattice_scheduler *scheduler, const struct reservation *reservation,
                               lattice_reservation *description, lattice_error *error)
{
    lattice__sched_choose_reserved(scheduler, reservation);
    size_t count = lattice__layout_list_chosen(&scheduler->layout);
    if (!RESERVE(scheduler->reserved_names, scheduler->reserved_name_capacity, count + 1))
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < count; i++)
        scheduler->reserved_names[i] = scheduler->layout.chosen_nodes[i]->name;
    scheduler->reserved_names[count] = NULL;

    uint64_t start_ms = reservation->start_ms == OPEN_ENDED_MS ? UINT64_MAX : reservation->start_ms;
    *description = (lattice_reservation){ start_ms, scheduler->reserved_names, count };
    return LATTICE_OK;
}

lattice_status lattice_scheduler_get_reservation(lattice_scheduler *scheduler, uint64_t id,
                                                 lattice_reservation *reservation,
                                                 lattice_error *error)
{
    struct job *job;
    TRY(lattice__sched_find_job(scheduler, id, &job, error));
    if (job->state == JOB_READY) {
        TRY(lattice__sched_prepare(scheduler, error));
        lattice__sched_rehearse(scheduler);
        for (size_t i = 0; i < scheduler->plan.count; i++) {
            if (scheduler->plan.reservations[i].job == job)
                return describe(scheduler, &scheduler->plan.reservations[i], reservation, error);
        }
    }
    *reservation = (lattice_reservation){ 0 };
    return LATTICE_OK;
}

lattice_status lattice_scheduler_get_score(lattice_scheduler *scheduler, uint64_t id,
                                           lattice_cost_score *score, lattice_error *error)
{
    struct job *job;
    TRY(lattice__sched_find_job(scheduler, id, &job, error));
    TRY(lattice__sched_prepare(scheduler, error));
    lattice__sched_score_job(scheduler, job, score);
    return LATTICE_OK;
}
