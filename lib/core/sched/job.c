/* The calls that add, change and remove jobs. */
#include <inttypes.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "core/sched/model.h"

static lattice_status check_node_is_open(const lattice_scheduler *scheduler, const struct job *job,
                                         const struct node *node, lattice_error *error)
{
    const struct layout *layout = &scheduler->layout;
    const struct load *load = &layout->loads[node->position];
    if (!job->status.is_running) {
        if (lattice__bitset_has(layout->kept, node->position))
            return lattice__fail(error, LATTICE_ERR_STATE, "", "node %s is kept for two jobs",
                                 node->name);
        return LATTICE_OK;
    }
    if (lattice__bitset_has(layout->idle, node->position) ||
        (job->status.is_packed && load->job_count && load->vcluster == job->queue->vcluster))
        return LATTICE_OK;
    return lattice__fail(error, LATTICE_ERR_STATE, "Remove that job first.",
                         "node %s already runs job %" PRIu64, node->name,
                         lattice__sched_find_holder(scheduler->running, node->position)->entry.id);
}

lattice_status lattice__sched_hold_nodes(lattice_scheduler *scheduler, struct job *job,
                                         const char *const *names, lattice_error *error)
{
    struct layout *layout = &scheduler->layout;
    TRY(lattice__sched_prepare(scheduler, error));
    lattice__bitset_empty(layout->chosen, layout->words);
    for (; *names; names++) {
        struct node *node;
        TRY(lattice__sched_find_node(scheduler, *names, &node, error));
        TRY(check_node_is_open(scheduler, job, node, error));
        lattice__bitset_put(layout->chosen, node->position, true);
    }
    job->status.nodes = lattice__holding_new(layout->chosen, layout->words);
    return job->status.nodes ? LATTICE_OK : lattice__fail_nomem(error);
}

/* Leaves its queue open. */
static void forget_job(lattice_scheduler *scheduler, struct job *job)
{
    if (job->growth)
        lattice__sched_end_growth(scheduler, job);
    lattice__sched_leave(scheduler, job);
    lattice__sched_count_job(scheduler, job->queue->user, -1);
    lattice__map_remove(&scheduler->jobs, job->entry.id);
    lattice__list_remove(&job->link);
    lattice_free(job->status.nodes);
    lattice_free(job);
}

static bool is_dormant(const struct job *job)
{
    return job->state == JOB_HELD || job->state == JOB_DEFERRED;
}

lattice_status lattice__sched_insert_job(lattice_scheduler *scheduler, const struct job *draft,
                                         const char *const *node_names, lattice_error *error)
{
    if (lattice__map_get(&scheduler->jobs, draft->entry.id))
        return lattice__fail(error, LATTICE_ERR_EXISTS, "", "there is already a job %" PRIu64,
                             draft->entry.id);
    OWNED(lattice_free) struct job *copy = lattice__calloc(1, sizeof(*copy));
    if (!copy || !lattice__map_reserve(&scheduler->jobs, 1))
        return lattice__fail_nomem(error);
    *copy = *draft;
    if (node_names)
        TRY(lattice__sched_hold_nodes(scheduler, copy, node_names, error));

    struct job *job = MOVE(copy);
    lattice__map_put(&scheduler->jobs, job->entry.id, job);
    lattice__list_append(&job->queue->jobs, &job->link);
    lattice__sched_count_job(scheduler, job->queue->user, 1);
    lattice__sched_enter(scheduler, job);
    scheduler->has_changed |= !is_dormant(job);
    return LATTICE_OK;
}

/* The nodes beyond its least become extensions. */
static lattice_status insert_grown_job(lattice_scheduler *scheduler, const struct job *draft,
                                       const char *const *nodes, lattice_error *error)
{
    size_t least = draft->queue->request.min_nodes;
    OWNED(lattice_free) const char **first = lattice__memdup(nodes, (least + 1) * sizeof(*nodes));
    if (!first)
        return lattice__fail_nomem(error);
    first[least] = NULL;
    TRY(lattice__sched_insert_job(scheduler, draft, first, error));
    struct job *job = lattice__map_get(&scheduler->jobs, draft->entry.id);
    lattice_status status = LATTICE_OK;
    for (nodes += least; *nodes && status == LATTICE_OK; nodes++)
        status = lattice__sched_extend(scheduler, job, *nodes, draft->status, error);
    if (status != LATTICE_OK)
        forget_job(scheduler, job);
    return status;
}

static lattice_status add_job(lattice_scheduler *scheduler, const lattice_scheduler_job *job,
                              const char *const *nodes, uint64_t start_time_ms,
                              lattice_error *error)
{
    lattice_scheduler_job given;
    TRY(lattice__options_copy(&given, sizeof(given), job, error));
    struct job draft = {
        .entry.id = given.id,
        .submit_time_ms = given.submit_time_ms,
        .begin_time_ms = given.begin_time_ms,
        .is_held = given.flags & LATTICE_SCHEDULER_JOB_HELD,
    };
    TRY(lattice__sched_open_queue(scheduler, &given, &draft.queue, error));
    if (nodes)
        draft.status = (struct status){ .start_ms = start_time_ms,
                                        .is_running = true,
                                        .is_packed = is_packed(&given, draft.queue->vcluster) };
    bool has_grown = nodes && given.flags & LATTICE_SCHEDULER_JOB_ELASTIC &&
                     lattice__names_count(nodes) > draft.queue->request.min_nodes;
    lattice_status status = has_grown ? insert_grown_job(scheduler, &draft, nodes, error)
                                      : lattice__sched_insert_job(scheduler, &draft, nodes, error);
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

lattice_status lattice__sched_find_running_job(const lattice_scheduler *scheduler, uint64_t id,
                                               struct job **job, lattice_error *error)
{
    TRY(lattice__sched_find_job(scheduler, id, job, error));
    if ((*job)->state != JOB_RUNNING)
        return lattice__fail(error, LATTICE_ERR_STATE, "", "job %" PRIu64 " is not running", id);
    return LATTICE_OK;
}

void lattice__sched_delete_job(lattice_scheduler *scheduler, struct job *job)
{
    struct queue *queue = job->queue;
    forget_job(scheduler, job);
    lattice__sched_close_queue_if_empty(scheduler, queue);
}

lattice_status lattice_scheduler_remove_job(lattice_scheduler *scheduler, uint64_t id,
                                            lattice_error *error)
{
    struct job *job;
    TRY(lattice__sched_find_job(scheduler, id, &job, error));
    scheduler->has_changed |= !is_dormant(job);
    lattice__sched_delete_job(scheduler, job);
    return LATTICE_OK;
}

void lattice__sched_move_to_queue(lattice_scheduler *scheduler, struct job *job,
                                  struct queue *queue)
{
    struct queue *old_queue = job->queue;
    lattice__sched_leave(scheduler, job);
    job->queue = queue;
    lattice__list_append(&queue->jobs, &job->link);
    lattice__sched_enter(scheduler, job);
    lattice__sched_close_queue_if_empty(scheduler, old_queue);
}

lattice_status lattice__sched_change_request(lattice_scheduler *scheduler, struct job *job,
                                             const lattice_scheduler_job *request,
                                             lattice_error *error)
{
    struct queue *queue, *for_extensions = NULL;
    TRY(lattice__sched_open_queue(scheduler, request, &queue, error));
    if (job->growth && lattice__sched_open_extension_queue(scheduler, job, queue, &for_extensions,
                                                           error) != LATTICE_OK) {
        lattice__sched_close_queue_if_empty(scheduler, queue);
        return LATTICE_ERR_NOMEM;
    }
    lattice__sched_move_to_queue(scheduler, job, queue);
    if (for_extensions)
        lattice__sched_move_extensions(scheduler, job, for_extensions);
    return LATTICE_OK;
}

lattice_status lattice_scheduler_update_job(lattice_scheduler *scheduler,
                                            const lattice_scheduler_job *job, lattice_error *error)
{
    lattice_scheduler_job given;
    TRY(lattice__options_copy(&given, sizeof(given), job, error));
    struct job *known;
    TRY(lattice__sched_find_job(scheduler, given.id, &known, error));
    lattice_scheduler_job request = known->queue->request;
    request.time_limit_ms = given.time_limit_ms;
    request.priority_class = given.priority_class;
    request.nice = given.nice;
    request.avoided_nodes = given.avoided_nodes;
    TRY(lattice__sched_change_request(scheduler, known, &request, error));
    note_change(scheduler);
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
        lattice__sched_set_status(scheduler, job, (struct status){ 0 });
        note_change(scheduler);
    }
    return LATTICE_OK;
}

lattice_status lattice_scheduler_requeue_job(lattice_scheduler *scheduler, uint64_t id,
                                             lattice_error *error)
{
    struct job *job;
    TRY(lattice__sched_find_running_job(scheduler, id, &job, error));
    if (job->growth)
        lattice__sched_end_growth(scheduler, job);
    job->saved_ms = job->risk_percent = job->cannot_save = 0;
    lattice__sched_set_status(scheduler, job, (struct status){ 0 });
    note_change(scheduler);
    return LATTICE_OK;
}

static void mark_stopping(lattice_scheduler *scheduler, struct job *job, bool is_stopping)
{
    FOR_EACH_EXTENSION (extension, job)
        mark_stopping(scheduler, extension, is_stopping);
    struct status status = job->status;
    if (status.is_stopping == is_stopping)
        return;
    status.is_stopping = is_stopping;
    lattice__sched_set_status(scheduler, job, status);
    note_change(scheduler);
}

static lattice_status keep_nodes(lattice_scheduler *scheduler, const struct job *victim,
                                 struct job *heir, lattice_error *error)
{
    struct layout *layout = &scheduler->layout;
    if (heir->status.nodes && victim->status.is_stopping &&
        lattice__holding_count_in(victim->status.nodes, layout->kept))
        return LATTICE_OK;
    lattice__bitset_empty(layout->chosen, layout->words);
    lattice__sched_mark_nodes(victim, layout->chosen);
    lattice__bitset_subtract(layout->chosen, layout->kept, layout->words);
    if (heir->status.nodes)
        lattice__holding_add_to(heir->status.nodes, layout->chosen);
    struct holding *nodes = lattice__holding_new(layout->chosen, layout->words);
    if (!nodes)
        return lattice__fail_nomem(error);
    lattice__sched_set_status(scheduler, heir, (struct status){ .nodes = nodes });
    note_change(scheduler);
    return LATTICE_OK;
}

lattice_status lattice_scheduler_set_stopping(lattice_scheduler *scheduler, uint64_t id,
                                              uint64_t for_id, lattice_error *error)
{
    struct job *job, *heir = for_id ? lattice__map_get(&scheduler->jobs, for_id) : NULL;
    TRY(lattice__sched_find_running_job(scheduler, id, &job, error));
    if (heir && (heir->state == JOB_READY || heir->state == JOB_OWED))
        TRY(keep_nodes(scheduler, job, heir, error));
    mark_stopping(scheduler, job, true);
    return LATTICE_OK;
}

lattice_status lattice_scheduler_spare_job(lattice_scheduler *scheduler, uint64_t id,
                                           lattice_error *error)
{
    struct job *job;
    TRY(lattice__sched_find_job(scheduler, id, &job, error));
    mark_stopping(scheduler, job, false);
    return LATTICE_OK;
}
