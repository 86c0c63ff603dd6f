/* One pass over the ready jobs, best score first. Free nodes and quota only shrink during a pass,
 * so a queue that fails once is done with, however many jobs it holds. */
#include "base/error.h"
#include "base/heap.h"
#include "base/memory.h"
#include "core/sched/model.h"

enum pass_kind {
    REAL_PASS,
    REHEARSAL
};

static bool has_better_contender(const void *a, const void *b)
{
    const struct queue *first = a, *second = b;
    return job_goes_before(first->contender, first->contender_score, second->contender,
                           second->contender_score);
}

static bool find_contender(const lattice_scheduler *scheduler, struct queue *queue)
{
    queue->contender = job_of(lattice__timeline_first(queue->ready, queue->longest_limit_ms));
    if (queue->contender)
        queue->contender_score = lattice__sched_score_job(scheduler, queue->contender, NULL);
    return queue->contender != NULL;
}

static void place(lattice_scheduler *scheduler, struct job *job, size_t count)
{
    struct layout *layout = &scheduler->layout;
    lattice__sched_choose_allowed(scheduler, job, count);
    lattice__layout_list_chosen(layout);
    lattice__sched_start_job(scheduler, job, layout->chosen_nodes, count, scheduler->now_ms);

    const char **names = scheduler->placed_names + scheduler->placed_name_count;
    for (size_t i = 0; i < count; i++)
        names[i] = layout->chosen_nodes[i]->name;
    names[count] = NULL;
    scheduler->placed_name_count += count + 1;
    scheduler->placements[scheduler->placement_count++] =
        (lattice_placement){ job->entry.id, names, count };
}

/* Starts the queue's contender or reserves for it. Says whether a later job there has a chance. */
static bool serve(lattice_scheduler *scheduler, struct queue *queue, enum pass_kind kind)
{
    struct job *job = queue->contender;
    size_t ahead = scheduler->plan.count, least = queue->request.min_nodes;
    lattice_wait_reason shortage = lattice__sched_find_shortage(scheduler, queue);
    if ((shortage != LATTICE_WAIT_NONE && shortage != LATTICE_WAIT_RESOURCES) ||
        lattice__sched_count_quota_left(scheduler, queue, ahead) < least)
        return false;

    bool has_free_nodes = shortage == LATTICE_WAIT_NONE;
    size_t allowed = has_free_nodes ? lattice__sched_count_allowed(scheduler, job, ahead) : 0;
    if (allowed >= least) {
        if (kind == REAL_PASS)
            place(scheduler, job, allowed);
        return kind == REAL_PASS;
    }
    if (lattice__sched_could_reserve(scheduler, queue))
        lattice__sched_reserve(scheduler, job, queue->contender_score);
    if (!has_free_nodes || job->entry.limit_ms == 0)
        return false;
    queue->longest_limit_ms = lattice__sched_next_window_ms(scheduler, job);
    return true;
}

static void run_pass(lattice_scheduler *scheduler, enum pass_kind kind)
{
    lattice__sched_clear_plan(scheduler);
    struct lattice__heap heap = { scheduler->contenders, 0, has_better_contender };
    LIST_FOR_EACH (queue, &scheduler->queue_list, struct queue, link) {
        queue->longest_limit_ms = UINT64_MAX;
        if (find_contender(scheduler, queue))
            heap.items[heap.count++] = queue;
    }
    lattice__heap_arrange(&heap);

    while (heap.count && (scheduler->free_count || kind == REHEARSAL)) {
        struct queue *queue = heap.items[0];
        if (serve(scheduler, queue, kind) && find_contender(scheduler, queue))
            lattice__heap_demote_first(&heap);
        else
            lattice__heap_pop(&heap);
    }
}

void lattice__sched_rehearse(lattice_scheduler *scheduler)
{
    if (scheduler->plan.revision == scheduler->revision)
        return;
    run_pass(scheduler, REHEARSAL);
    scheduler->plan.revision = scheduler->revision;
}

static lattice_status make_room_for_placements(lattice_scheduler *scheduler, lattice_error *error)
{
    size_t most = LESSER(scheduler->free_count, scheduler->jobs.count);
    if (!RESERVE(scheduler->placements, scheduler->placement_capacity, most) ||
        !RESERVE(scheduler->placed_names, scheduler->placed_name_capacity,
                 scheduler->free_count + most))
        return lattice__fail_nomem(error);
    return LATTICE_OK;
}

lattice_status lattice_scheduler_step(lattice_scheduler *scheduler, uint64_t now_ms,
                                      const lattice_placement **placements, size_t *count,
                                      lattice_error *error)
{
    now_ms = GREATER(LESSER(now_ms, LAST_REAL_TIME_MS), scheduler->latest_ms);
    bool is_job_due = lattice_scheduler_get_deadline_ms(scheduler) <= now_ms;
    bool has_news = scheduler->has_changed || is_job_due;
    bool may_place = has_news && scheduler->free_count && (scheduler->ready_count || is_job_due);
    if (may_place) {
        TRY(lattice__sched_prepare(scheduler, error));
        TRY(make_room_for_placements(scheduler, error));
    }

    scheduler->latest_ms = now_ms;
    scheduler->placement_count = scheduler->placed_name_count = 0;
    if (has_news) {
        lattice__sched_wake_jobs(scheduler);
        scheduler->now_ms = now_ms;
        scheduler->backlog =
            lattice_cost_backlog((double)scheduler->ready_work, (double)scheduler->running_work);
        scheduler->revision++;
    }
    if (may_place)
        run_pass(scheduler, REAL_PASS);
    scheduler->has_changed = false;
    *placements = scheduler->placements;
    *count = scheduler->placement_count;
    return LATTICE_OK;
}
