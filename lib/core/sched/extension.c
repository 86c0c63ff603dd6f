/* Keeps the extensions of elastic jobs. growth.c decides on new ones. */
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "core/sched/model.h"

struct job *lattice__sched_base_of(const lattice_scheduler *scheduler, const struct job *job)
{
    return lattice__map_get(&scheduler->jobs, job->entry.id);
}

size_t lattice__sched_count_nodes(const struct job *job)
{
    size_t count = job->status.nodes->node_count;
    FOR_EACH_EXTENSION (extension, job)
        count++;
    return count;
}

void lattice__sched_mark_nodes(const struct job *job, uint64_t *nodes)
{
    lattice__holding_add_to(job->status.nodes, nodes);
    FOR_EACH_EXTENSION (extension, job)
        lattice__holding_add_to(extension->status.nodes, nodes);
}

/* The job, or the extension of it, that has the node; or NULL. */
static struct job *find_part(struct job *job, const struct node *node)
{
    if (node->position == NO_POSITION)
        return NULL;
    FOR_EACH_EXTENSION (extension, job) {
        if (lattice__holding_has(extension->status.nodes, node->position))
            return extension;
    }
    return lattice__holding_has(job->status.nodes, node->position) ? job : NULL;
}

static void line_up(lattice_scheduler *scheduler, struct growth *growth)
{
    growth->entry.id = growth->job->entry.id;
    growth->entry.time_ms = HIGHEST_CLASS - growth->job->queue->request.priority_class;
    lattice__timeline_insert(&scheduler->growths, &growth->entry);
}

static bool ensure_growth(lattice_scheduler *scheduler, struct job *job)
{
    if (job->growth)
        return true;
    job->growth = lattice__calloc(1, sizeof(*job->growth));
    if (!job->growth)
        return false;
    job->growth->job = job;
    line_up(scheduler, job->growth);
    return true;
}

static lattice_status place(lattice_scheduler *scheduler, struct job *job, struct job *extension,
                            const char *name, lattice_error *error)
{
    struct node *node;
    TRY(lattice__sched_find_node(scheduler, name, &node, error));
    if (find_part(job, node))
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "job %" PRIu64 " has node %s twice",
                             job->entry.id, name);
    return lattice__sched_hold_nodes(scheduler, extension, (const char *const[]){ name, NULL },
                                     error);
}

lattice_status lattice__sched_extend(lattice_scheduler *scheduler, struct job *job,
                                     const char *node_name, struct status status,
                                     lattice_error *error)
{
    OWNED(lattice_free) struct job *fresh = lattice__calloc(1, sizeof(*fresh));
    if (!fresh || !ensure_growth(scheduler, job) ||
        !RESERVE(job->growth->extensions, job->growth->capacity, job->growth->count + 1))
        return lattice__fail_nomem(error);
    *fresh = (struct job){ .entry.id = job->entry.id, .status = status, .is_held = true };
    fresh->status.is_running = node_name != NULL;
    TRY(lattice__sched_open_extension_queue(scheduler, job, job->queue, &fresh->queue, error));
    lattice_status placed = node_name ? place(scheduler, job, fresh, node_name, error) : LATTICE_OK;
    if (placed != LATTICE_OK) {
        lattice__sched_close_queue_if_empty(scheduler, fresh->queue);
        return placed;
    }

    struct growth *growth = job->growth;
    fresh->entry.part = growth->count ? growth->extensions[growth->count - 1]->entry.part + 1 : 1;
    lattice__list_append(&fresh->queue->jobs, &fresh->link);
    lattice__sched_enter(scheduler, fresh);
    growth->extensions[growth->count++] = MOVE(fresh);
    return LATTICE_OK;
}

static void delete_extension(lattice_scheduler *scheduler, struct growth *growth, size_t index)
{
    struct job *extension = growth->extensions[index];
    memmove(&growth->extensions[index], &growth->extensions[index + 1],
            (--growth->count - index) * sizeof(struct job *));
    lattice__sched_leave(scheduler, extension);
    lattice__list_remove(&extension->link);
    lattice__sched_close_queue_if_empty(scheduler, extension->queue);
    lattice_free(extension->status.nodes);
    lattice_free(extension);
}

void lattice__sched_take_node(lattice_scheduler *scheduler, struct job *job, size_t position)
{
    if (is_extension(job->queue)) {
        struct growth *growth = lattice__sched_base_of(scheduler, job)->growth;
        size_t index = 0;
        while (growth->extensions[index] != job)
            index++;
        delete_extension(scheduler, growth, index);
        return;
    }
    lattice__sched_leave(scheduler, job);
    lattice__holding_drop(job->status.nodes, position);
    lattice__sched_enter(scheduler, job);
}

void lattice__sched_move_extensions(lattice_scheduler *scheduler, struct job *job,
                                    struct queue *queue)
{
    struct growth *growth = job->growth;
    for (size_t i = 0; i < growth->count; i++)
        lattice__sched_move_to_queue(scheduler, growth->extensions[i], queue);
    lattice__sched_close_queue_if_empty(scheduler, queue);
    lattice__timeline_remove(&scheduler->growths, &growth->entry);
    line_up(scheduler, growth);
}

void lattice__sched_end_growth(lattice_scheduler *scheduler, struct job *job)
{
    struct growth *growth = MOVE(job->growth);
    while (growth->count)
        delete_extension(scheduler, growth, growth->count - 1);
    lattice__timeline_remove(&scheduler->growths, &growth->entry);
    lattice_free(growth->extensions);
    lattice_free(growth);
}

lattice_status lattice_scheduler_set_wanted_nodes(lattice_scheduler *scheduler, uint64_t id,
                                                  uint32_t nodes, lattice_error *error)
{
    struct job *job;
    TRY(lattice__sched_find_running_job(scheduler, id, &job, error));
    if (!(job->queue->request.flags & LATTICE_SCHEDULER_JOB_ELASTIC))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Add it as an elastic job.",
                             "job %" PRIu64 " cannot grow", id);
    if (!ensure_growth(scheduler, job))
        return lattice__fail_nomem(error);
    if (job->growth->wanted != nodes)
        note_change(scheduler);
    job->growth->wanted = nodes;
    return LATTICE_OK;
}

lattice_status lattice_scheduler_release_node(lattice_scheduler *scheduler, uint64_t id,
                                              const char *node, lattice_error *error)
{
    struct job *job;
    struct node *known;
    TRY(lattice__sched_find_running_job(scheduler, id, &job, error));
    TRY(lattice__sched_find_node(scheduler, node, &known, error));
    struct job *part = find_part(job, known);
    if (!part)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "",
                             "job %" PRIu64 " does not have node %s", id, node);
    lattice__sched_take_node(scheduler, part, known->position);
    note_change(scheduler);
    return LATTICE_OK;
}
