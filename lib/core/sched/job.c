#include <inttypes.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "core/sched/model.h"
#include "core/sched/request.h"

enum {
    MINUTE_MS = 60 * 1000,
    ASSUMED_MINUTES = 60,
    MOST_MINUTES = 365 * 24 * 60,
};

/* GPU-minutes for the backlog factor, where a node without GPUs counts as one. They are whole, so
 * that a total does not depend on the order in which jobs came and went. */
static uint64_t work_of(const struct job *job)
{
    const lattice_scheduler_job *request = &job->queue->request;
    uint64_t limit_ms = job->entry.limit_ms;
    uint64_t minutes = limit_ms ? (limit_ms - 1) / MINUTE_MS + 1 : ASSUMED_MINUTES;
    return LESSER(minutes, MOST_MINUTES) * request->min_nodes * GREATER(request->gpus, 1);
}

static void enter_timeline(struct entry **timeline, struct job *job, uint64_t time_ms)
{
    job->entry.time_ms = time_ms;
    lattice__timeline_insert(timeline, &job->entry);
}

static void begin_waiting(lattice_scheduler *scheduler, struct job *job)
{
    if (job->is_held) {
        job->state = JOB_HELD;
    } else if (job->begin_time_ms > scheduler->latest_ms) {
        job->state = JOB_DEFERRED;
        enter_timeline(&scheduler->deferred, job, job->begin_time_ms);
    } else {
        job->state = JOB_READY;
        enter_timeline(&job->queue->ready, job, job->submit_time_ms);
        scheduler->ready_count++;
        scheduler->ready_work += work_of(job);
        note_change(scheduler);
    }
}

static void free_nodes(lattice_scheduler *scheduler, struct job *job)
{
    for (; job->nodes; job->nodes = job->nodes->next_of_job)
        lattice__sched_assign_node(scheduler, job->nodes, NULL);
}

static void give_node(lattice_scheduler *scheduler, struct job *job, struct node *node)
{
    lattice__sched_assign_node(scheduler, node, job);
    node->next_of_job = job->nodes;
    job->nodes = node;
}

static void leave_state(lattice_scheduler *scheduler, struct job *job)
{
    if (job->state == JOB_DEFERRED) {
        lattice__timeline_remove(&scheduler->deferred, &job->entry);
    } else if (job->state == JOB_READY) {
        lattice__timeline_remove(&job->queue->ready, &job->entry);
        scheduler->ready_count--;
        scheduler->ready_work -= work_of(job);
        note_change(scheduler);
    } else if (job->state == JOB_RUNNING) {
        lattice__timeline_remove(&scheduler->running, &job->entry);
        scheduler->running_work -= work_of(job);
        free_nodes(scheduler, job);
        job->start_time_ms = 0;
    }
}

static void begin_running(lattice_scheduler *scheduler, struct job *job)
{
    job->state = JOB_RUNNING;
    enter_timeline(&scheduler->running, job, job_end_ms(job, job->start_time_ms));
    scheduler->running_work += work_of(job);
}

void lattice__sched_start_job(lattice_scheduler *scheduler, struct job *job,
                              struct node *const *nodes, size_t node_count, uint64_t start_ms)
{
    leave_state(scheduler, job);
    job->start_time_ms = start_ms;
    begin_running(scheduler, job);
    for (size_t i = 0; i < node_count; i++)
        give_node(scheduler, job, nodes[i]);
}

void lattice__sched_wake_jobs(lattice_scheduler *scheduler)
{
    while (lattice_scheduler_get_deadline_ms(scheduler) <= scheduler->latest_ms) {
        struct job *job = job_of(lattice__timeline_first(scheduler->deferred, UINT64_MAX));
        leave_state(scheduler, job);
        begin_waiting(scheduler, job);
    }
}

uint64_t lattice_scheduler_get_deadline_ms(const lattice_scheduler *scheduler)
{
    const struct entry *first = lattice__timeline_first(scheduler->deferred, UINT64_MAX);
    return first ? first->time_ms : UINT64_MAX;
}

static lattice_status check_nodes_are_idle(const lattice_scheduler *scheduler,
                                           const char *const *names, lattice_error *error)
{
    for (; names && *names; names++) {
        struct node *node;
        TRY(lattice__sched_find_node(scheduler, *names, &node, error));
        if (node->job)
            return lattice__fail(error, LATTICE_ERR_STATE, "Remove that job first.",
                                 "node %s already runs job %" PRIu64, *names, node->job->entry.id);
    }
    return LATTICE_OK;
}

lattice_status lattice__sched_insert_job(lattice_scheduler *scheduler, const struct job *draft,
                                         const char *const *node_names, lattice_error *error)
{
    if (lattice__map_get(&scheduler->jobs, draft->entry.id))
        return lattice__fail(error, LATTICE_ERR_EXISTS, "", "there is already a job %" PRIu64,
                             draft->entry.id);
    TRY(check_nodes_are_idle(scheduler, node_names, error));
    OWNED(lattice_free) struct job *copy = lattice__calloc(1, sizeof(*copy));
    if (!copy || !lattice__map_put(&scheduler->jobs, draft->entry.id, copy))
        return lattice__fail_nomem(error);

    struct job *job = MOVE(copy);
    *job = *draft;
    lattice__list_append(&job->queue->jobs, &job->link);
    if (job->state != JOB_RUNNING) {
        begin_waiting(scheduler, job);
        return LATTICE_OK;
    }
    begin_running(scheduler, job);
    for (; node_names && *node_names; node_names++) {
        struct node *node = lattice__map_get_name(&scheduler->nodes, *node_names);
        if (node->job != job)
            give_node(scheduler, job, node);
    }
    return LATTICE_OK;
}

static lattice_status add_job(lattice_scheduler *scheduler, const lattice_scheduler_job *job,
                              const char *const *nodes, uint64_t start_time_ms,
                              lattice_error *error)
{
    lattice_scheduler_job given;
    TRY(lattice__options_copy(&given, sizeof(given), job, error));
    struct job draft = {
        .entry = { .id = given.id, .limit_ms = given.time_limit_ms },
        .submit_time_ms = given.submit_time_ms,
        .begin_time_ms = given.begin_time_ms,
        .start_time_ms = start_time_ms,
        .state = nodes ? JOB_RUNNING : JOB_READY,
        .is_held = given.held != 0,
    };
    TRY(lattice__sched_open_queue(scheduler, &given, &draft.queue, error));
    lattice_status status = lattice__sched_insert_job(scheduler, &draft, nodes, error);
    lattice__sched_close_queue_if_empty(scheduler, draft.queue);
    return status;
}

lattice_status lattice_scheduler_add_job(lattice_scheduler *scheduler,
                                         const lattice_scheduler_job *job, lattice_error *error)
{
    return add_job(scheduler, job, NULL, 0, error);
}

lattice_status lattice_scheduler_add_running_job(lattice_scheduler *scheduler,
                                                 const lattice_scheduler_job *job,
                                                 const char *const *nodes, uint64_t start_time_ms,
                                                 lattice_error *error)
{
    if (lattice__names_count(nodes) == 0)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "a running job needs a node");
    return add_job(scheduler, job, nodes, start_time_ms, error);
}

lattice_status lattice__sched_find_job(const lattice_scheduler *scheduler, uint64_t id,
                                       struct job **job, lattice_error *error)
{
    *job = lattice__map_get(&scheduler->jobs, id);
    if (!*job)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "", "there is no job %" PRIu64, id);
    return LATTICE_OK;
}

lattice_status lattice_scheduler_remove_job(lattice_scheduler *scheduler, uint64_t id,
                                            lattice_error *error)
{
    struct job *job;
    TRY(lattice__sched_find_job(scheduler, id, &job, error));
    leave_state(scheduler, job);
    lattice__map_remove(&scheduler->jobs, id);
    lattice__list_remove(&job->link);
    lattice__sched_close_queue_if_empty(scheduler, job->queue);
    lattice_free(job);
    return LATTICE_OK;
}

lattice_status lattice_scheduler_set_held(lattice_scheduler *scheduler, uint64_t id, bool held,
                                          lattice_error *error)
{
    struct job *job;
    TRY(lattice__sched_find_job(scheduler, id, &job, error));
    bool must_move = job->is_held != held && job->state != JOB_RUNNING;
    job->is_held = held;
    if (must_move) {
        leave_state(scheduler, job);
        begin_waiting(scheduler, job);
    }
    return LATTICE_OK;
}

lattice_status lattice_scheduler_requeue_job(lattice_scheduler *scheduler, uint64_t id,
                                             lattice_error *error)
{
    struct job *job;
    TRY(lattice__sched_find_job(scheduler, id, &job, error));
    if (job->state != JOB_RUNNING)
        return lattice__fail(error, LATTICE_ERR_STATE, "", "job %" PRIu64 " is not running", id);
    leave_state(scheduler, job);
    begin_waiting(scheduler, job);
    return LATTICE_OK;
}

double lattice__sched_score_job(const lattice_scheduler *scheduler, const struct job *job,
                                lattice_cost_score *score)
{
    const lattice_scheduler_job *request = &job->queue->request;
    const lattice_scheduler_tenant *tenant = &job->queue->tenant->settings;
    const struct layout *layout = &scheduler->layout;
    uint64_t waited_ms = scheduler->now_ms - LESSER(job->submit_time_ms, scheduler->now_ms);
    uint32_t groups = (request->min_nodes - 1) / GREATER(layout->largest_topology_size, 1) + 1;

    lattice_cost_inputs inputs = { .budget_used = tenant->budget_used, .nice = request->nice };
    double *of = inputs.factors;
    of[LATTICE_FACTOR_PRIORITY] = lattice_cost_priority(request->priority_class);
    of[LATTICE_FACTOR_WAIT] = lattice_cost_wait(waited_ms, scheduler->reference_wait_ms);
    of[LATTICE_FACTOR_FAIR_SHARE] =
        lattice_cost_fair_share(tenant->target_share, tenant->used_share);
    of[LATTICE_FACTOR_TOPOLOGY] = lattice_cost_topology(groups, (uint32_t)layout->topology_count);
    of[LATTICE_FACTOR_DATA] = lattice_cost_data(request->hot_input_bytes, request->input_bytes);
    of[LATTICE_FACTOR_BACKLOG] = scheduler->backlog;
    of[LATTICE_FACTOR_ENERGY] = lattice_cost_energy(scheduler->energy_price);
    of[LATTICE_FACTOR_CHECKPOINT] = lattice_cost_checkpoint(request->checkpoint_ms);
    /* Conformance steers the choice of nodes, which comes after the order. */
    of[LATTICE_FACTOR_CONFORMANCE] = 1;
    for (size_t i = 0; i < ARRAY_LENGTH(request->own_factors); i++)
        of[LATTICE_FACTOR_OWN + i] = request->own_factors[i];
    return lattice_cost_evaluate(&scheduler->weights, &inputs, score);
}
