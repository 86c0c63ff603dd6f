/* Stops jobs for another, and keeps the nodes for it until it starts.
 *
 * A job that preempts never borrows for it. It can therefore not be made to give the nodes back,
 * and since classes only preempt downwards, two jobs cannot take turns to stop each other. */
#include "base/memory.h"
#include "core/sched/decide.h"

/* How often the searches of one pass may look at a running job. Claims are not held to it. */
enum {
    MOST_SEARCH_WORK = 1 << 22
};

static void stop(lattice_scheduler *scheduler, struct job *victim, uint64_t for_id,
                 lattice_preemption_reason reason)
{
    FOR_EACH_EXTENSION (extension, victim)
        stop(scheduler, extension, for_id, reason);
    struct status status = victim->status;
    status.is_stopping = true;
    struct change *change = lattice__sched_try_status(scheduler, victim, status);
    if (change)
        change->preemption = (lattice_preemption){ victim->entry.id, for_id, reason };
}

/* Makes the layout's `eligible` the nodes that the job may have by preempting. */
static void mark_eligible(lattice_scheduler *scheduler, const struct job *job, uint64_t overlapped)
{
    struct layout *layout = &scheduler->layout;
    lattice__sched_mark_own(scheduler, job->queue, layout->eligible);
    lattice__bitset_intersect(layout->eligible, layout->eligible, layout->usable, layout->words);
    lattice__sched_drop_kept(scheduler, job, layout->eligible);
    lattice__sched_drop_booked(scheduler, job->queue, scheduler->clock.now_ms, layout->eligible);
    while (overlapped) {
        const struct reservation *each = &scheduler->plan.reservations[take_first(&overlapped)];
        lattice__bitset_subtract(layout->eligible, each->sealed, layout->words);
        if (each->spare < job->queue->request.min_nodes)
            lattice__bitset_subtract(layout->eligible, each->shared, layout->words);
    }
}

static struct outlook look_past_stopping(lattice_scheduler *scheduler, const struct queue *queue,
                                         const uint64_t *eligible)
{
    struct outlook outlook = lattice__outlook_begin(scheduler, queue, eligible);
    struct cursor cursor;
    FOR_EACH_JOB (job, &cursor, scheduler->running) {
        if (!job->status.is_stopping)
            break;
        lattice__outlook_release(&outlook, job);
    }
    return outlook;
}

static void pledge(lattice_scheduler *scheduler, const struct job *job, uint64_t watts)
{
    lattice__sched_pledge(scheduler, job->queue);
    scheduler->plan.pledged.watts += watts;
    scheduler->plan.pledged.bandwidth += job->queue->request.storage_bandwidth;
    scheduler->revision++;
}

/* Whether what is kept for the job is still just what it needs. If so, pledges the rest. */
static bool renew(lattice_scheduler *scheduler, const struct job *job)
{
    struct layout *layout = &scheduler->layout;
    if (job->status.nodes->node_count != job->queue->request.min_nodes)
        return false;
    lattice__bitset_empty(layout->choosable, layout->words);
    lattice__holding_add_to(job->status.nodes, layout->choosable);
    lattice__bitset_intersect(layout->choosable, layout->choosable, layout->eligible,
                              layout->words);
    struct outlook outlook = look_past_stopping(scheduler, job->queue, layout->choosable);
    if (!lattice__outlook_is_enough(&outlook))
        return false;
    pledge(scheduler, job, lattice__outlook_choose(&outlook));
    return true;
}

static void choose_among(struct layout *layout, const struct queue *queue, uint64_t *nodes)
{
    lattice__bitset_subtract(nodes, layout->chosen, layout->words);
    size_t missing =
        queue->request.min_nodes - lattice__bitset_count(layout->chosen, layout->words);
    size_t count = lattice__bitset_count(nodes, layout->words);
    lattice__layout_select(layout, nodes, layout->chosen, LESSER(missing, count));
}

/* Prefers what is kept already, and then what is being freed, which leaves free nodes to others. */
static uint64_t choose_kept(struct outlook *outlook, const struct job *job)
{
    struct layout *layout = &outlook->scheduler->layout;
    if (has_shape(job->queue) || lattice__sched_has_power_budget(outlook->scheduler))
        return lattice__outlook_choose(outlook);
    lattice__sched_mark_required(layout, job->queue, layout->chosen);
    if (job->state == JOB_OWED) {
        lattice__bitset_empty(layout->candidates, layout->words);
        lattice__holding_add_to(job->status.nodes, layout->candidates);
        lattice__bitset_intersect(layout->candidates, layout->candidates, outlook->ready,
                                  layout->words);
        choose_among(layout, job->queue, layout->candidates);
    }
    lattice__bitset_copy(layout->candidates, outlook->ready, layout->words);
    lattice__bitset_subtract(layout->candidates, layout->free, layout->words);
    choose_among(layout, job->queue, layout->candidates);
    choose_among(layout, job->queue, outlook->ready);
    return 0;
}

static struct job *find_owed_chosen(const lattice_scheduler *scheduler, const struct job *claim)
{
    struct cursor cursor;
    FOR_EACH_JOB (job, &cursor, scheduler->owed) {
        if (job != claim && lattice__holding_count_in(job->status.nodes, scheduler->layout.chosen))
            return job;
    }
    return NULL;
}

void lattice__sched_override_kept(lattice_scheduler *scheduler, const struct job *claim)
{
    for (struct job *job; !scheduler->journal.failed && (job = find_owed_chosen(scheduler, claim));)
        lattice__sched_try_status(scheduler, job, (struct status){ 0 });
}

static bool carry_out(struct outlook *outlook, struct job *job, size_t victim_count)
{
    lattice_scheduler *scheduler = outlook->scheduler;
    lattice__outlook_steer(outlook);
    uint64_t watts = choose_kept(outlook, job);
    bool is_for_claim = is_claim(job->queue);
    if (is_for_claim)
        lattice__sched_override_kept(scheduler, job);
    struct holding *nodes =
        scheduler->journal.failed
            ? NULL
            : lattice__holding_new(scheduler->layout.chosen, scheduler->layout.words);
    scheduler->journal.failed |= !nodes;
    if (!nodes || !lattice__sched_try_status(scheduler, job, (struct status){ .nodes = nodes }))
        return false;
    for (size_t i = 0; i < victim_count; i++) {
        const struct victim *victim = &scheduler->plan.best[i];
        lattice_preemption_reason reason =
            is_for_claim ? LATTICE_PREEMPT_CLAIM : LATTICE_PREEMPT_PRIORITY;
        stop(scheduler, victim->job, job->entry.id,
             victim->is_reclaimed ? LATTICE_PREEMPT_RECLAIM : reason);
    }
    scheduler->plan.may_start_owed |= victim_count == 0;
    lattice__sched_charge_plan(scheduler, job, nodes, 0);
    pledge(scheduler, job, watts);
    return true;
}

/* A job that this pass started should rather not have, so the pass is made again with the queue in
 * front. Where the order is fixed, the next step preempts. */
static bool spares_fresh_victim(lattice_scheduler *scheduler, struct queue *queue, size_t count)
{
    struct plan *plan = &scheduler->plan;
    size_t i = 0;
    while (i < count && plan->best[i].job->started_in != scheduler->pass)
        i++;
    if (i == count)
        return false;
    if (goes_by_score(queue->vcluster) && queue->urgent_in != scheduler->pass) {
        queue->urgent_in = scheduler->pass;
        plan->has_urgent = true;
    }
    plan->recheck_ms = scheduler->clock.now_ms;
    return true;
}

/* Whether only its number of nodes sets the job apart from the others of its pool. */
static bool is_ordinary(const lattice_scheduler *scheduler, const struct job *job)
{
    const struct queue *queue = job->queue;
    return job->state != JOB_OWED && !queue->required_count && !has_shape(queue) &&
           !queue->request.storage_bandwidth && !is_past_budget(queue) &&
           !lattice__sched_drop_booked(scheduler, queue, scheduler->clock.now_ms, NULL);
}

bool lattice__sched_preempt(lattice_scheduler *scheduler, struct job *job)
{
    struct queue *queue = job->queue;
    struct pool *pool = queue->pool;
    bool is_entitled = job->state == JOB_OWED || is_claim(queue);
    if (!is_entitled && (!lattice__sched_may_preempt(scheduler, queue) ||
                         scheduler->plan.search_work > MOST_SEARCH_WORK))
        return false;
    uint64_t overlapped = lattice__sched_find_overlapped(scheduler, job, scheduler->plan.count);
    if (pool->beyond_preemption.revision == scheduler->revision &&
        pool->preemption_under == overlapped && is_ordinary(scheduler, job) &&
        queue->request.min_nodes >= pool->beyond_preemption.count)
        return false;

    mark_eligible(scheduler, job, overlapped);
    if (job->state == JOB_OWED && renew(scheduler, job))
        return true;
    struct outlook outlook = look_past_stopping(scheduler, queue, scheduler->layout.eligible);
    if (lattice__outlook_is_enough(&outlook))
        return is_entitled && carry_out(&outlook, job, 0);
    size_t count = lattice__sched_find_victims(&outlook);
    if (count == 0 && is_ordinary(scheduler, job)) {
        pool->beyond_preemption = (struct memo){ scheduler->revision, queue->request.min_nodes };
        pool->preemption_under = overlapped;
    }
    return count && !spares_fresh_victim(scheduler, queue, count) &&
           carry_out(&outlook, job, count);
}

static bool is_intruder(const lattice_scheduler *scheduler, const struct job *job,
                        const struct booking *booking)
{
    const struct queue *queue = job->queue;
    const char *own = queue->request.booking;
    /* One that is at its limit ends by itself, and should not be run again. */
    return job->entry.time_ms > scheduler->clock.now_ms && !job->cannot_save &&
           lattice__holding_count_in(job->status.nodes, booking->nodes) &&
           !(own && lattice__map_get_name(&scheduler->bookings, own) == booking) &&
           is_preemptible(&queue->request, queue->vcluster) &&
           !(queue->vcluster->flags & LATTICE_VCLUSTER_NO_PREEMPT);
}

void lattice__sched_clear_bookings(lattice_scheduler *scheduler)
{
    struct plan *plan = &scheduler->plan;
    uint64_t now_ms = scheduler->clock.now_ms;
    LIST_FOR_EACH (booking, &scheduler->booking_list, struct booking, link) {
        if (now_ms < booking->settings.start_time_ms || now_ms >= booking->settings.end_time_ms)
            continue;
        size_t count = 0;
        struct cursor cursor;
        FOR_EACH_JOB (job, &cursor, scheduler->running) {
            if (!is_intruder(scheduler, job, booking))
                continue;
            if (!RESERVE(plan->victims, plan->victim_capacity, count + 1)) {
                scheduler->journal.failed = true;
                return;
            }
            plan->victims[count++].job = job;
        }
        for (size_t i = 0; i < count; i++)
            stop(scheduler, plan->victims[i].job, 0, LATTICE_PREEMPT_BOOKING);
    }
}
