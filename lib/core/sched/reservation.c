/* Reservations are made afresh in every pass, in the order of the jobs' scores.
 *
 * A timed reservation starts when time limits say that enough nodes will be free. It claims every
 * node that the job could have, so jobs that compete for the same nodes get one between them, as in
 * EASY backfill, while a job that waits for other nodes gets its own.
 *
 * An open-ended reservation awaits a job that has no time limit. It keeps out only other such jobs.
 * Their hold on its nodes can then only shrink, until the reservation becomes a timed one. */
#include "base/bitset.h"
#include "core/sched/model.h"

void lattice__sched_clear_plan(lattice_scheduler *scheduler)
{
    struct plan *plan = &scheduler->plan;
    const struct layout *layout = &scheduler->layout;
    plan->count = 0;
    lattice__bitset_copy(plan->unclaimed, layout->usable, layout->words);
    lattice__bitset_copy(plan->timely, layout->usable, layout->words);
    lattice__bitset_subtract(plan->timely, layout->endless, layout->words);
    scheduler->revision++;
}

/* A walk through the running jobs in the order in which they end. */
struct forecast {
    const uint64_t *nodes;
    size_t wanted;
    uint64_t time_ms;  /* Moves on until enough nodes are idle, */
    size_t idle_count; /* and counts all that are idle by then. */
};

static bool await_job(struct entry *entry, void *userdata)
{
    struct forecast *forecast = userdata;
    if (forecast->idle_count >= forecast->wanted && entry->time_ms > forecast->time_ms)
        return false;
    forecast->time_ms = GREATER(forecast->time_ms, entry->time_ms);
    for (const struct node *node = job_of(entry)->nodes; node; node = node->next_of_job)
        forecast->idle_count += lattice__bitset_has(forecast->nodes, node->position);
    return true;
}

static uint64_t idle_from_ms(const struct node *node)
{
    return node->job ? node->job->entry.time_ms : 0;
}

static size_t count_unnamed(const struct queue *queue)
{
    return queue->request.min_nodes - queue->required_count;
}

static void make_timed(lattice_scheduler *scheduler, struct reservation *reservation)
{
    const struct layout *layout = &scheduler->layout;
    const struct queue *queue = reservation->job->queue;
    struct forecast forecast = { reservation->shared, count_unnamed(queue), scheduler->now_ms };
    for (size_t i = 0; i < queue->required_count; i++)
        forecast.time_ms =
            GREATER(forecast.time_ms, idle_from_ms(layout->nodes[queue->required[i]]));

    if (forecast.wanted) {
        /* Endless nodes too, or a spare node that turned endless would alter later reservations. */
        lattice__bitset_subtract(scheduler->plan.unclaimed, queue->pool->nodes, layout->words);
        lattice__bitset_intersect(reservation->shared, reservation->shared, scheduler->plan.timely,
                                  layout->words);
        forecast.idle_count =
            lattice__bitset_count_common(reservation->shared, layout->idle, layout->words);
        lattice__timeline_walk(scheduler->running, await_job, &forecast);
    } else {
        lattice__bitset_empty(reservation->shared, layout->words);
    }
    reservation->start_ms = forecast.time_ms;
    reservation->spare = forecast.idle_count - forecast.wanted;
    lattice__bitset_subtract(scheduler->plan.timely, reservation->sealed, layout->words);
    lattice__bitset_subtract(scheduler->plan.timely, reservation->shared, layout->words);
}

static void make_open_ended(lattice_scheduler *scheduler, struct reservation *reservation)
{
    const struct layout *layout = &scheduler->layout;
    uint64_t *nodes = reservation->shared;
    size_t wanted = count_unnamed(reservation->job->queue);
    size_t finite = lattice__bitset_count(nodes, layout->words) -
                    lattice__bitset_count_common(nodes, layout->endless, layout->words);

    /* If only a required node is endless, the wait may be long, so keep no more than is needed:
     * the last nodes, since selection fills groups from the front. */
    if (finite >= wanted) {
        lattice__bitset_subtract(nodes, layout->endless, layout->words);
        for (size_t i = 0; finite > wanted; finite--) {
            i = lattice__bitset_next(nodes, i, layout->node_count);
            lattice__bitset_put(nodes, i, false);
        }
    }
    lattice__bitset_unite(reservation->sealed, nodes, layout->words);
    lattice__bitset_empty(nodes, layout->words);
    reservation->start_ms = OPEN_ENDED_MS;
    reservation->spare = 0;
}

/* The nodes that earlier reservations leave for one of this queue; NULL if they are too few. */
static const uint64_t *find_room(const lattice_scheduler *scheduler, const struct queue *queue)
{
    const struct plan *plan = &scheduler->plan;
    struct pool *pool = queue->pool;
    if (queue->request.time_limit_ms &&
        lattice__sched_fits_within(scheduler, queue, plan->timely, &pool->timely))
        return plan->timely;
    if (lattice__sched_fits_within(scheduler, queue, plan->unclaimed, &pool->unclaimed))
        return plan->unclaimed;
    return NULL;
}

bool lattice__sched_could_reserve(const lattice_scheduler *scheduler, const struct queue *queue)
{
    /* Nothing can delay a job that takes the first node to come free. It is given a reservation
     * only at the very front, to show when it will start. */
    size_t most = queue->request.min_nodes > 1 ? MOST_RESERVATIONS : 1;
    return scheduler->plan.count < most && find_room(scheduler, queue);
}

void lattice__sched_reserve(lattice_scheduler *scheduler, struct job *job, double score)
{
    struct plan *plan = &scheduler->plan;
    const struct queue *queue = job->queue;
    size_t words = scheduler->layout.words;
    const uint64_t *room = find_room(scheduler, queue);

    struct reservation *reservation = &plan->reservations[plan->count++];
    reservation->job = job;
    reservation->score = score;
    lattice__sched_mark_required(&scheduler->layout, queue, reservation->sealed);
    lattice__bitset_intersect(reservation->shared, queue->pool->nodes, room, words);
    lattice__bitset_subtract(reservation->shared, reservation->sealed, words);

    if (lattice__sched_count_required(queue, plan->timely) == queue->required_count &&
        lattice__bitset_count_common(reservation->shared, plan->timely, words) >=
            count_unnamed(queue))
        make_timed(scheduler, reservation);
    else
        make_open_ended(scheduler, reservation);
    lattice__bitset_subtract(plan->unclaimed, reservation->sealed, words);
    lattice__bitset_subtract(plan->unclaimed, reservation->shared, words);
    scheduler->revision++;
}

void lattice__sched_choose_reserved(lattice_scheduler *scheduler,
                                    const struct reservation *reservation)
{
    struct layout *layout = &scheduler->layout;
    const struct queue *queue = reservation->job->queue;
    bool is_open_ended = reservation->start_ms == OPEN_ENDED_MS;
    const uint64_t *nodes = is_open_ended ? reservation->sealed : reservation->shared;

    lattice__sched_mark_required(layout, queue, layout->chosen);
    lattice__bitset_empty(layout->candidates, layout->words);
    size_t end = layout->node_count;
    for (size_t i = 0; (i = lattice__bitset_next(nodes, i, end)) < end; i++) {
        bool is_idle_by_then = idle_from_ms(layout->nodes[i]) <= reservation->start_ms;
        if (is_open_ended)
            lattice__bitset_put(is_idle_by_then ? layout->chosen : layout->candidates, i, true);
        else
            lattice__bitset_put(layout->candidates, i, is_idle_by_then);
    }
    lattice__bitset_subtract(layout->candidates, layout->chosen, layout->words);
    size_t chosen = lattice__bitset_count(layout->chosen, layout->words);
    lattice__layout_select(layout, layout->candidates, layout->chosen,
                           queue->request.min_nodes - chosen);
}
