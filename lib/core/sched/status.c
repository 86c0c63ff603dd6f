/* A job's way between waiting and running. A pass writes its changes in a journal, so one that runs
 * out of memory, or only asks what would happen, can be undone without allocating. */
#include "base/memory.h"
#include "core/sched/model.h"

enum {
    ASSUMED_MINUTES = 60,
    MOST_MINUTES = 365 * 24 * 60,
};

/* GPU-minutes for the backlog factor, where a node without GPUs counts as one. They are whole, so
 * that a total does not depend on the order in which jobs came and went. */
static uint64_t work_of(const struct job *job)
{
    const lattice_scheduler_job *request = &job->queue->request;
    uint64_t limit_ms = request->time_limit_ms;
    uint64_t minutes = limit_ms ? (limit_ms - 1) / MINUTE_MS + 1 : ASSUMED_MINUTES;
    return LESSER(minutes, MOST_MINUTES) * request->min_nodes * GREATER(request->gpus, 1);
}

static void enter_timeline(struct entry **timeline, struct entry *entry, uint64_t time_ms)
{
    entry->time_ms = time_ms;
    lattice__timeline_insert(timeline, entry);
}

/* A job that has outlived its prediction is expected to take its limit. */
static uint64_t predict_end(const struct job *job, uint64_t now_ms)
{
    uint64_t limit_end_ms = job->entry.time_ms;
    uint64_t end_ms = end_after(job->status.start_ms, job->status.predicted_ms);
    return end_ms > now_ms && limit_end_ms != ENDLESS_MS ? LESSER(end_ms, limit_end_ms)
                                                         : limit_end_ms;
}

static void begin_running(lattice_scheduler *scheduler, struct job *job)
{
    const lattice_scheduler_job *request = &job->queue->request;
    uint64_t end_ms = end_after(job->status.start_ms, request->time_limit_ms);
    enter_timeline(&scheduler->running, &job->entry, job->status.is_stopping ? 0 : end_ms);
    job->predicted_end.id = job->entry.id;
    job->predicted_end.part = job->entry.part;
    enter_timeline(&scheduler->predicted, &job->predicted_end,
                   predict_end(job, scheduler->clock.now_ms));
    scheduler->running_work += work_of(job);
    scheduler->running_by_class[request->priority_class]++;
    lattice__sched_occupy(scheduler, job);
}

static void end_running(lattice_scheduler *scheduler, struct job *job)
{
    lattice__sched_vacate(scheduler, job);
    lattice__timeline_remove(&scheduler->running, &job->entry);
    lattice__timeline_remove(&scheduler->predicted, &job->predicted_end);
    scheduler->running_work -= work_of(job);
    scheduler->running_by_class[job->queue->request.priority_class]--;
}

static void begin_ready(lattice_scheduler *scheduler, struct job *job)
{
    struct queue *queue = job->queue;
    if (!queue->ready)
        lattice__list_append(&queue->vcluster->ready_queues, &queue->ready_link);
    enter_timeline(&queue->ready, &job->entry, job->submit_time_ms);
    queue->user->tenant->ready_nodes += queue->request.min_nodes;
    queue->ready_count++;
    scheduler->ready_count++;
    scheduler->ready_by_class[queue->request.priority_class]++;
    scheduler->ready_work += work_of(job);
}

static void end_ready(lattice_scheduler *scheduler, struct job *job)
{
    struct queue *queue = job->queue;
    lattice__timeline_remove(&queue->ready, &job->entry);
    if (!queue->ready)
        lattice__list_remove(&queue->ready_link);
    queue->user->tenant->ready_nodes -= queue->request.min_nodes;
    queue->ready_count--;
    scheduler->ready_count--;
    scheduler->ready_by_class[queue->request.priority_class]--;
    scheduler->ready_work -= work_of(job);
}

static void begin_owed(lattice_scheduler *scheduler, struct job *job)
{
    struct layout *layout = &scheduler->layout;
    enter_timeline(&scheduler->owed, &job->entry, job->submit_time_ms);
    lattice__holding_add_to(job->status.nodes, layout->kept);
    if (is_claim(job->queue))
        lattice__holding_add_to(job->status.nodes, layout->kept_by_claims);
    layout->kept_count += job->status.nodes->node_count;
}

static void end_owed(lattice_scheduler *scheduler, struct job *job)
{
    struct layout *layout = &scheduler->layout;
    lattice__timeline_remove(&scheduler->owed, &job->entry);
    lattice__holding_remove_from(job->status.nodes, layout->kept);
    lattice__holding_remove_from(job->status.nodes, layout->kept_by_claims);
    layout->kept_count -= job->status.nodes->node_count;
}

void lattice__sched_enter(lattice_scheduler *scheduler, struct job *job)
{
    scheduler->revision++;
    if (job->status.has_ended) {
        job->state = JOB_ENDED;
    } else if (job->status.is_running) {
        job->state = JOB_RUNNING;
        begin_running(scheduler, job);
    } else if (job->status.nodes) {
        job->state = JOB_OWED;
        begin_owed(scheduler, job);
    } else if (job->is_held) {
        job->state = JOB_HELD;
    } else if (job->begin_time_ms > scheduler->clock.latest_ms) {
        job->state = JOB_DEFERRED;
        enter_timeline(&scheduler->deferred, &job->entry, job->begin_time_ms);
    } else {
        job->state = JOB_READY;
        begin_ready(scheduler, job);
    }
}

void lattice__sched_leave(lattice_scheduler *scheduler, struct job *job)
{
    scheduler->revision++;
    if (job->state == JOB_RUNNING)
        end_running(scheduler, job);
    else if (job->state == JOB_OWED)
        end_owed(scheduler, job);
    else if (job->state == JOB_DEFERRED)
        lattice__timeline_remove(&scheduler->deferred, &job->entry);
    else if (job->state == JOB_READY)
        end_ready(scheduler, job);
}

struct job *lattice__sched_find_holder(struct entry *timeline, size_t position)
{
    struct cursor cursor;
    FOR_EACH_JOB (job, &cursor, timeline) {
        if (lattice__holding_has(job->status.nodes, position))
            return job;
    }
    return NULL;
}

static void move(lattice_scheduler *scheduler, struct job *job, struct status status)
{
    lattice__sched_leave(scheduler, job);
    job->status = status;
    lattice__sched_enter(scheduler, job);
}

void lattice__sched_set_status(lattice_scheduler *scheduler, struct job *job, struct status status)
{
    struct holding *nodes = job->status.nodes;
    move(scheduler, job, status);
    if (nodes != status.nodes)
        lattice_free(nodes);
}

struct change *lattice__sched_try_status(lattice_scheduler *scheduler, struct job *job,
                                         struct status status)
{
    struct journal *journal = &scheduler->journal;
    if (!RESERVE(journal->changes, journal->capacity, journal->count + 1)) {
        journal->failed = true;
        if (status.nodes != job->status.nodes)
            lattice_free(status.nodes);
        return NULL;
    }
    struct change *change = &journal->changes[journal->count++];
    *change = (struct change){ job, job->status, status.nodes,
                               .is_start = status.is_running && !job->status.is_running };
    move(scheduler, job, status);
    return change;
}

void lattice__sched_undo(lattice_scheduler *scheduler, size_t count)
{
    struct journal *journal = &scheduler->journal;
    while (journal->count > count) {
        const struct change *change = &journal->changes[--journal->count];
        lattice__sched_set_status(scheduler, change->job, change->before);
    }
}

void lattice__sched_commit(lattice_scheduler *scheduler)
{
    struct journal *journal = &scheduler->journal;
    for (size_t i = 0; i < journal->count; i++) {
        if (journal->changes[i].before.nodes != journal->changes[i].nodes)
            lattice_free(journal->changes[i].before.nodes);
    }
    journal->count = 0;
}
