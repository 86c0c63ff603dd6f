/* Which nodes there are for a job, leaving reservations aside. */
#include "core/sched/decide.h"

static bool might_draw_too_much(const lattice_scheduler *scheduler, const struct queue *queue)
{
    const struct layout *layout = &scheduler->layout;
    return lattice__sched_has_power_budget(scheduler) &&
           queue->request.min_nodes * layout->watts[layout->by_watts[layout->node_count - 1]] >
               scheduler->options.power_watts;
}

/* Whether the usable nodes of the pool, or of its own part, would do on an idle cluster. */
static bool do_usable_suffice(lattice_scheduler *scheduler, const struct queue *queue, bool are_own)
{
    struct layout *layout = &scheduler->layout;
    struct memo *memo = &queue->pool->usable[are_own];
    size_t least = queue->request.min_nodes;
    bool is_hot = might_draw_too_much(scheduler, queue);
    if (memo->revision == scheduler->pass && !queue->required_count && !has_shape(queue) && !is_hot)
        return memo->count >= least;

    uint64_t *nodes = layout->tier;
    if (are_own)
        lattice__sched_mark_own(scheduler, queue, nodes);
    lattice__bitset_intersect(nodes, are_own ? nodes : queue->pool->nodes, layout->usable,
                              layout->words);
    *memo = (struct memo){ scheduler->pass, lattice__bitset_count(nodes, layout->words) };
    return lattice__sched_is_enough(layout, queue, nodes) &&
           lattice__sched_is_tight_enough(layout, queue, nodes, least) &&
           (!is_hot || lattice__sched_mark_frugal(layout, queue, nodes, NULL) <=
                           scheduler->options.power_watts);
}

/* The same for a pool that has just changed, and without what bookings keep from the job. */
static bool would_suffice(lattice_scheduler *scheduler, const struct queue *queue, bool are_own)
{
    struct layout *layout = &scheduler->layout;
    queue->pool->usable[are_own].revision = 0;
    bool suffices = do_usable_suffice(scheduler, queue, are_own);
    queue->pool->usable[are_own].revision = 0;
    if (!suffices ||
        !lattice__sched_drop_booked(scheduler, queue, scheduler->clock.now_ms, layout->tier))
        return suffices;
    return lattice__sched_is_enough(layout, queue, layout->tier) &&
           lattice__sched_is_tight_enough(layout, queue, layout->tier, queue->request.min_nodes);
}

static bool could_start_now(const struct layout *layout, const struct queue *queue,
                            const uint64_t *nodes)
{
    size_t count = lattice__bitset_count_common(nodes, layout->free, layout->words);
    BITSET_FOR_EACH (at, layout->packed, queue->is_packed ? layout->node_count : 0) {
        struct amounts room = room_for(layout, at, queue);
        count += lattice__bitset_has(nodes, at) && lattice__bitset_has(layout->available, at) &&
                 lattice__load_has_room(&layout->loads[at], &room, queue);
    }
    return count >= queue->request.min_nodes;
}

/* It does not borrow in order to avoid a node, since what is borrowed can be taken back. */
static void avoid_nodes(lattice_scheduler *scheduler, const struct queue *queue)
{
    struct pool *pool = queue->pool;
    lattice__bitset_copy(pool->nodes, pool->offered, scheduler->layout.words);
    bool are_own = !queue->always_borrows && would_suffice(scheduler, queue, true);
    for (const char *const *name = queue->request.avoided_nodes; *name; name++) {
        const struct node *node = lattice__map_get_name(&scheduler->nodes, *name);
        if (!node || !lattice__bitset_has(pool->nodes, node->position))
            continue;
        lattice__bitset_put(pool->nodes, node->position, false);
        /* The other nodes may run services too, and never come free. */
        if (!would_suffice(scheduler, queue, are_own) ||
            (queue->request.flags & LATTICE_SCHEDULER_JOB_SERVICE &&
             !could_start_now(&scheduler->layout, queue, scheduler->layout.tier)))
            lattice__bitset_put(pool->nodes, node->position, true);
    }
}

static bool would_suffice_if_conforming(struct layout *layout, const struct queue *queue)
{
    const struct pool *pool = queue->pool;
    for (size_t i = 0; i < layout->words; i++)
        layout->tier[i] =
            pool->all[i] & layout->usable[i] & (pool->nodes[i] | layout->nonconforming[i]);
    return lattice__sched_is_enough(layout, queue, layout->tier);
}

void lattice__sched_review_supply(lattice_scheduler *scheduler, struct queue *queue)
{
    queue->must_borrow = queue->always_borrows;
    queue->lacks_usable = queue->lacks_conforming = false;
    struct layout *layout = &scheduler->layout;
    if (queue->is_choosy && queue->request.avoided_nodes && queue->can_fit)
        avoid_nodes(scheduler, queue);
    if ((layout->usable_count == layout->node_count && !layout->impaired_count &&
         !queue->is_choosy) ||
        !queue->can_fit || (!queue->always_borrows && do_usable_suffice(scheduler, queue, true)))
        return;
    queue->must_borrow = true;
    queue->lacks_usable = !do_usable_suffice(scheduler, queue, false);
    queue->lacks_conforming =
        queue->lacks_usable && must_conform(queue) && would_suffice_if_conforming(layout, queue);
}

lattice_wait_reason lattice__sched_find_bar(lattice_scheduler *scheduler, const struct queue *queue)
{
    if (!queue->can_fit)
        return LATTICE_WAIT_NEVER_FITS;
    lattice_wait_reason limit = lattice__sched_find_limit(scheduler, queue).reason;
    if (limit != LATTICE_WAIT_NONE)
        return limit;
    struct draw budget = lattice__sched_budget_left(scheduler, (struct draw){ 0 });
    if (queue->least_watts > budget.watts)
        return LATTICE_WAIT_POWER;
    if (queue->request.storage_bandwidth > budget.bandwidth)
        return LATTICE_WAIT_STORAGE;
    if (!lattice__sched_is_within_booking(queue, scheduler->clock.now_ms))
        return LATTICE_WAIT_BOOKING;
    if (queue->lacks_conforming)
        return LATTICE_WAIT_CONFORMANCE;
    return queue->lacks_usable ? LATTICE_WAIT_NODES_UNAVAILABLE : LATTICE_WAIT_NONE;
}

static void want(lattice_scheduler *scheduler, const struct queue *queue, size_t kind)
{
    struct plan *plan = &scheduler->plan;
    if (queue->pool->wanted_in[kind] == plan->sweep)
        return;
    queue->pool->wanted_in[kind] = plan->sweep;
    for (size_t i = 0; i < scheduler->layout.words; i++)
        plan->wanted[kind][i] |= queue->pool->nodes[i] & queue->vcluster->home[i];
}

/* Two jobs that each need the other's home nodes would wait for each other for ever, so among jobs
 * that must borrow, the order decides. The same goes for those stuck behind one in a FIFO. */
static void mark_wanted_by(lattice_scheduler *scheduler, const struct vcluster *vcluster)
{
    const struct job *head = NULL;
    LIST_FOR_EACH (queue, &vcluster->ready_queues, struct queue, ready_link) {
        if (lattice__sched_find_bar(scheduler, queue) != LATTICE_WAIT_NONE)
            continue;
        want(scheduler, queue, 0);
        const struct job *first = job_of(lattice__timeline_first(queue->ready));
        if (!head || job_goes_before(first, 0, head, 0))
            head = first;
        if (!queue->must_borrow && vcluster->policy != LATTICE_POLICY_FIFO)
            want(scheduler, queue, 1);
    }
    if (head && !head->queue->must_borrow)
        want(scheduler, head->queue, 1);
}

void lattice__sched_mark_wanted(lattice_scheduler *scheduler)
{
    if (!scheduler->homeless)
        return;
    lattice__bitset_empty(scheduler->plan.wanted[0], scheduler->layout.words);
    lattice__bitset_empty(scheduler->plan.wanted[1], scheduler->layout.words);
    LIST_FOR_EACH (vcluster, &scheduler->vcluster_list, struct vcluster, link) {
        if (vcluster->home)
            mark_wanted_by(scheduler, vcluster);
    }
}

const uint64_t *lattice__sched_find_reach(lattice_scheduler *scheduler, const struct queue *queue)
{
    const struct pool *pool = queue->pool;
    if (pool->node_count == pool->own_count)
        return pool->nodes;
    const uint64_t *wanted = scheduler->plan.wanted[queue->must_borrow];
    const uint64_t *home = queue->vcluster->home;
    for (size_t i = 0; i < scheduler->layout.words; i++)
        scheduler->layout.reach[i] = pool->nodes[i] & (~wanted[i] | (home ? home[i] : 0));
    return scheduler->layout.reach;
}

bool lattice__sched_is_enough(const struct layout *layout, const struct queue *queue,
                              const uint64_t *nodes)
{
    return lattice__sched_count_required(queue, nodes) == queue->required_count &&
           lattice__bitset_count(nodes, layout->words) >= queue->request.min_nodes;
}

size_t lattice__sched_count_span(struct layout *layout, const struct queue *queue,
                                 const uint64_t *nodes, size_t count)
{
    lattice__sched_mark_required(layout, queue, layout->required);
    return lattice__layout_count_span(layout, nodes, layout->required, count);
}

bool lattice__sched_is_tight_enough(struct layout *layout, const struct queue *queue,
                                    const uint64_t *nodes, size_t count)
{
    if (queue->is_uniform)
        return lattice__sched_has_conforming(layout, queue, nodes, count);
    return !queue->most_groups ||
           lattice__sched_count_span(layout, queue, nodes, count) <= queue->most_groups;
}

void lattice__sched_drop_kept(lattice_scheduler *scheduler, const struct job *job, uint64_t *nodes)
{
    struct layout *layout = &scheduler->layout;
    if (layout->kept_count == 0)
        return;
    lattice__bitset_copy(layout->part, is_claim(job->queue) ? layout->kept_by_claims : layout->kept,
                         layout->words);
    if (job->state == JOB_OWED)
        lattice__holding_remove_from(job->status.nodes, layout->part);
    lattice__bitset_subtract(nodes, layout->part, layout->words);
}

/* A job may have been stopped for the power of its node, which a newcomer would keep on. */
static void drop_stopping(const lattice_scheduler *scheduler, uint64_t *nodes)
{
    struct cursor cursor;
    FOR_EACH_JOB (job, &cursor, scheduler->running) {
        if (!job->status.is_stopping)
            return;
        lattice__holding_remove_from(job->status.nodes, nodes);
    }
}

void lattice__sched_mark_open(lattice_scheduler *scheduler, const struct job *job)
{
    struct layout *layout = &scheduler->layout;
    const struct queue *queue = job->queue;
    const uint64_t *reach = lattice__sched_find_reach(scheduler, queue);
    lattice__bitset_intersect(layout->open, reach, layout->free, layout->words);
    for (size_t i = 0; queue->is_packed && i < layout->words; i++) {
        struct patch rest = { i, reach[i] & layout->packed[i] & layout->available[i] };
        while (rest.bits) {
            size_t at = take_position(&rest);
            struct amounts room = room_for(layout, at, queue);
            if (lattice__load_has_room(&layout->loads[at], &room, queue))
                lattice__bitset_put(layout->open, at, true);
        }
    }
    if (job->state == JOB_OWED) {
        /* It goes before reservations that it had to respect, so it takes only what it was given.
         */
        lattice__bitset_empty(layout->part, layout->words);
        lattice__holding_add_to(job->status.nodes, layout->part);
        lattice__bitset_intersect(layout->open, layout->open, layout->part, layout->words);
        return;
    }
    lattice__sched_drop_kept(scheduler, job, layout->open);
    if (is_extension(queue))
        lattice__sched_narrow_for_growth(scheduler, job, layout->open);
    if (queue->is_packed && scheduler->owed && lattice__sched_has_power_budget(scheduler))
        drop_stopping(scheduler, layout->open);
}
