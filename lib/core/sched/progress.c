/* How a job's data and checkpoints stand, and what a checkpoint would be worth to the queue. */
#include "base/error.h"
#include "base/options.h"
#include "core/sched/decide.h"

lattice_status lattice_scheduler_set_progress(lattice_scheduler *scheduler, uint64_t id,
                                              const lattice_scheduler_progress *progress,
                                              lattice_error *error)
{
    lattice_scheduler_progress given;
    TRY(lattice__options_copy(&given, sizeof(given), progress, error));
    if (!(given.checkpoint_risk >= 0 && given.checkpoint_risk <= 1))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use a number from 0 to 1.",
                             "the risk of a checkpoint is %g", given.checkpoint_risk);
    if (given.flags > LATTICE_SCHEDULER_STORAGE_DOWN)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "the progress has an unknown flag");
    struct job *job;
    TRY(lattice__sched_find_job(scheduler, id, &job, error));

    lattice_scheduler_job request = job->queue->request;
    if (request.input_bytes != given.input_bytes ||
        request.hot_input_bytes != given.hot_input_bytes ||
        request.checkpoint_ms != given.checkpoint_ms) {
        request.input_bytes = given.input_bytes;
        request.hot_input_bytes = given.hot_input_bytes;
        request.checkpoint_ms = given.checkpoint_ms;
        TRY(lattice__sched_change_request(scheduler, job, &request, error));
        scheduler->has_changed |= job->state == JOB_READY;
    }
    if (job->state != JOB_RUNNING)
        return LATTICE_OK;
    /* A cost decides which job is stopped, and hardly whether one is, so it calls for no pass. */
    bool cannot_save = given.flags & LATTICE_SCHEDULER_STORAGE_DOWN;
    scheduler->has_changed |= job->cannot_save != cannot_save;
    scheduler->revision++;
    job->cannot_save = cannot_save;
    job->saved_ms = given.saved_time_ms;
    job->risk_percent = (uint8_t)(100 * given.checkpoint_risk + 0.5);
    return LATTICE_OK;
}

double lattice_scheduler_get_backlog(const lattice_scheduler *scheduler)
{
    return lattice_cost_backlog((double)scheduler->ready_work, (double)scheduler->running_work);
}

static bool presses_on(lattice_scheduler *scheduler, const struct queue *queue,
                       const struct job *job)
{
    if (!queue->can_fit || !lattice__holding_count_in(job->status.nodes, queue->pool->offered) ||
        lattice__sched_find_limit(scheduler, queue).reason != LATTICE_WAIT_NONE)
        return false;
    uint64_t *own = scheduler->layout.eligible;
    lattice__sched_mark_own_among(scheduler, queue, queue->pool->offered, own);
    return lattice__holding_count_in(job->status.nodes, own) &&
           (lattice__sched_outranks(queue, job->queue) ||
            lattice__sched_may_reclaim(queue, job, own));
}

static bool add_pressure(lattice_scheduler *scheduler, const struct vcluster *vcluster,
                         const struct job *job, lattice_scheduler_pressure *pressure)
{
    bool may_own = vcluster->home && vcluster != job->queue->vcluster;
    LIST_FOR_EACH (queue, &vcluster->ready_queues, struct queue, ready_link) {
        if (!may_own && !lattice__sched_outranks(queue, job->queue))
            continue;
        if (!lattice__sched_bind_queue(scheduler, queue))
            return false;
        if (!presses_on(scheduler, queue, job))
            continue;
        uint64_t submit_ms = lattice__timeline_first(queue->ready)->time_ms;
        if (!pressure->jobs || submit_ms < pressure->first_submit_time_ms)
            pressure->first_submit_time_ms = submit_ms;
        pressure->jobs += queue->ready_count;
        pressure->nodes += queue->ready_count * queue->request.min_nodes;
        pressure->highest_class = GREATER(pressure->highest_class, queue->request.priority_class);
    }
    return true;
}

lattice_status lattice_scheduler_get_pressure(lattice_scheduler *scheduler, uint64_t id,
                                              lattice_scheduler_pressure *pressure,
                                              lattice_error *error)
{
    struct job *job;
    TRY(lattice__sched_find_running_job(scheduler, id, &job, error));
    TRY(lattice__sched_prepare(scheduler, error));
    lattice_scheduler_pressure sum = { 0 };
    LIST_FOR_EACH (vcluster, &scheduler->vcluster_list, struct vcluster, link) {
        if (!add_pressure(scheduler, vcluster, job, &sum))
            return lattice__fail_nomem(error);
    }
    *pressure = sum;
    return LATTICE_OK;
}
