/* All about why one job waits. */
#include "base/error.h"
#include "core/sched/decide.h"

static void add_holder(lattice_scheduler *scheduler, const struct job *job)
{
    size_t *count = &scheduler->explanation.holder_count;
    for (size_t i = 0; i < *count; i++) {
        if (scheduler->holders[i] == job->entry.id)
            return;
    }
    if (*count < ARRAY_LENGTH(scheduler->holders))
        scheduler->holders[(*count)++] = job->entry.id;
}

static void add_holders_of(lattice_scheduler *scheduler, struct entry *timeline,
                           const uint64_t *nodes, bool must_be_stopping)
{
    struct cursor cursor;
    FOR_EACH_JOB (other, &cursor, timeline) {
        if ((other->status.is_stopping || !must_be_stopping) &&
            lattice__holding_count_in(other->status.nodes, nodes))
            add_holder(scheduler, other);
    }
}

/* The waiting jobs of other vClusters for which idle nodes are not lent to it. */
static void add_owners(lattice_scheduler *scheduler, const struct queue *queue,
                       const uint64_t *withheld)
{
    struct layout *layout = &scheduler->layout;
    LIST_FOR_EACH (owner, &scheduler->vcluster_list, struct vcluster, link) {
        if (!owner->home || owner == queue->vcluster)
            continue;
        lattice__bitset_intersect(layout->part, withheld, owner->home, layout->words);
        LIST_FOR_EACH (other, &owner->ready_queues, struct queue, ready_link) {
            if (scheduler->explanation.holder_count < ARRAY_LENGTH(scheduler->holders) &&
                lattice__sched_find_bar(scheduler, other) == LATTICE_WAIT_NONE &&
                lattice__bitset_count_common(layout->part, other->pool->nodes, layout->words))
                add_holder(scheduler, job_of(lattice__timeline_first(other->ready)));
        }
    }
}

static void explain_nodes(lattice_scheduler *scheduler, const struct job *job)
{
    struct layout *layout = &scheduler->layout;
    const struct queue *queue = job->queue;
    uint64_t *lacking = layout->eligible;
    lattice__sched_mark_open(scheduler, job);
    size_t others = lattice__bitset_count(layout->open, layout->words) -
                    lattice__sched_count_required(queue, layout->open);
    if (!has_shape(queue) && others + queue->required_count >= queue->request.min_nodes)
        lattice__sched_mark_required(layout, queue, lacking);
    else
        lattice__bitset_intersect(lacking, queue->pool->nodes, layout->usable, layout->words);
    lattice__bitset_subtract(lacking, layout->open, layout->words);
    lattice__sched_drop_booked(scheduler, queue, scheduler->clock.now_ms, lacking);
    add_holders_of(scheduler, scheduler->running, lacking, false);
    add_holders_of(scheduler, scheduler->owed, lacking, false);

    lattice__bitset_intersect(lacking, lacking, layout->idle, layout->words);
    lattice__bitset_subtract(lacking, lattice__sched_find_reach(scheduler, queue), layout->words);
    add_owners(scheduler, queue, lacking);
}

static void explain_unavailable(lattice_scheduler *scheduler, const struct queue *queue)
{
    struct layout *layout = &scheduler->layout;
    const struct pool *pool = queue->pool;
    uint64_t *usable = layout->eligible, *lacking = layout->ready;
    lattice__bitset_intersect(usable, pool->nodes, layout->usable, layout->words);
    size_t required = lattice__sched_count_required(queue, usable);
    if (required < queue->required_count &&
        lattice__bitset_count(usable, layout->words) - required >= count_unnamed(queue))
        lattice__sched_mark_required(layout, queue, lacking);
    else
        lattice__bitset_copy(lacking, pool->all, layout->words);
    lattice__bitset_subtract(lacking, usable, layout->words);
    BITSET_FOR_EACH (position, lacking, layout->node_count) {
        scheduler->explanation.unavailable_nodes += !lattice__bitset_has(layout->usable, position);
        if (!lattice__bitset_has(pool->nodes, position))
            scheduler->explanation.held_gpus += layout->nodes[position]->trust.held_gpus;
    }
}

static void explain_conformance(lattice_scheduler *scheduler, const struct job *job)
{
    struct layout *layout = &scheduler->layout;
    lattice_explanation *explanation = &scheduler->explanation;
    if (!job->queue->lacks_conforming)
        explain_nodes(scheduler, job);
    uint64_t *suited = layout->eligible;
    lattice__bitset_intersect(suited, job->queue->pool->all, layout->usable, layout->words);
    explanation->drifted_nodes =
        lattice__bitset_count_common(suited, layout->drifted, layout->words);
    explanation->ungrouped_nodes =
        lattice__bitset_count_common(suited, layout->nonconforming, layout->words) -
        explanation->drifted_nodes;
    lattice__bitset_intersect(suited, suited, job->queue->pool->offered, layout->words);
    explanation->largest_group = lattice__sched_count_largest_conforming(layout, suited);
}

static void explain_preemption(lattice_scheduler *scheduler, const struct job *job)
{
    struct layout *layout = &scheduler->layout;
    lattice__bitset_empty(layout->eligible, layout->words);
    lattice__holding_add_to(job->status.nodes, layout->eligible);
    add_holders_of(scheduler, scheduler->running, layout->eligible, true);
}

static bool is_in_the_way(const lattice_scheduler *scheduler, const struct queue *queue,
                          const struct reservation *reservation)
{
    const struct layout *layout = &scheduler->layout;
    return lattice__bitset_count_common(layout->open, reservation->sealed, layout->words) ||
           lattice__bitset_count_common(layout->open, reservation->shared, layout->words) ||
           lattice__sched_has_power_budget(scheduler) ||
           queue->request.storage_bandwidth > reservation->spare_draw.bandwidth;
}

static void explain_priority(lattice_scheduler *scheduler, const struct job *job)
{
    const struct queue *queue = job->queue;
    if (queue->vcluster->blocker && queue->vcluster->blocker != job)
        add_holder(scheduler, queue->vcluster->blocker);
    bool lacks_room = lattice__sched_count_room(scheduler, queue) < queue->request.min_nodes;
    uint64_t overlapped = lattice__sched_find_overlapped(scheduler, job, queue->ahead);
    lattice__sched_mark_open(scheduler, job);
    for (size_t i = 0; i < queue->ahead; i++) {
        const struct reservation *each = &scheduler->plan.reservations[i];
        if ((overlapped >> i & 1 && is_in_the_way(scheduler, queue, each)) ||
            (lacks_room && lattice__sched_share_limit(queue, each->job->queue)))
            add_holder(scheduler, each->job);
    }
    const struct draw *pledged = &scheduler->plan.pledged;
    bool shares_budget = pledged->watts || (pledged->bandwidth && queue->request.storage_bandwidth);
    struct cursor cursor;
    FOR_EACH_JOB (other, &cursor, scheduler->owed) {
        if (shares_budget || (lacks_room && lattice__sched_share_limit(queue, other->queue)))
            add_holder(scheduler, other);
    }
    /* A job that came later in the pass has taken the nodes that were free. */
    if (scheduler->explanation.holder_count == 0)
        explain_nodes(scheduler, job);
    /* Or, past a claim, the power or bandwidth that was kept for it. */
    bool is_past_claim = scheduler->explanation.holder_count == 0 && is_claim(queue);
    for (size_t i = 0; is_past_claim && i < scheduler->journal.count; i++) {
        const struct change *change = &scheduler->journal.changes[i];
        if (change->before.nodes && !change->before.is_running)
            add_holder(scheduler, change->job);
    }
}

static struct limit find_budget(const lattice_scheduler *scheduler, const struct queue *queue,
                                lattice_wait_reason reason)
{
    if (reason == LATTICE_WAIT_STORAGE)
        return (struct limit){ reason, "B/s", scheduler->options.storage_bandwidth,
                               scheduler->bandwidth_drawn, queue->request.storage_bandwidth };
    uint64_t most = scheduler->options.power_watts;
    return (struct limit){ reason, "W", most, scheduler->layout.watts_drawn,
                           queue->least_watts > most ? queue->least_watts : queue->needed_watts };
}

static bool counts_against(const struct limit *limit, const struct queue *queue,
                           const struct job *other)
{
    const lattice_scheduler_job *request = &other->queue->request;
    switch (limit->reason) {
    case LATTICE_WAIT_POWER:
        return other->watts || other->status.is_packed;
    case LATTICE_WAIT_STORAGE:
        return request->storage_bandwidth;
    case LATTICE_WAIT_USER_LIMIT:
        return other->queue->user == queue->user && (request->gpus || !limit->is_on_gpus);
    default:
        return other->queue->user->tenant == queue->user->tenant;
    }
}

static void explain_limit(lattice_scheduler *scheduler, const struct job *job, struct limit limit)
{
    lattice_explanation *explanation = &scheduler->explanation;
    explanation->unit = limit.unit;
    explanation->limit = limit.most;
    explanation->used = limit.used;
    explanation->needed = limit.needed;
    struct cursor cursor;
    FOR_EACH_JOB (other, &cursor, scheduler->running) {
        if (counts_against(&limit, job->queue, other))
            add_holder(scheduler, other);
    }
}

/* Its own, if that is not open; otherwise the first to start of those that it would run into. */
static const char *find_booking(const lattice_scheduler *scheduler, const struct queue *queue)
{
    uint64_t now_ms = scheduler->clock.now_ms;
    if (!lattice__sched_is_within_booking(queue, now_ms))
        return queue->request.booking;
    const lattice_scheduler_booking *first = NULL;
    LIST_FOR_EACH (booking, &scheduler->booking_list, struct booking, link) {
        if (lattice__sched_overlaps(booking, queue, now_ms) &&
            lattice__bitset_count_common(booking->nodes, queue->pool->nodes,
                                         scheduler->layout.words) &&
            (!first || booking->settings.start_time_ms < first->start_time_ms))
            first = &booking->settings;
    }
    return first ? first->name : NULL;
}

static void explain_reason(lattice_scheduler *scheduler, const struct job *job)
{
    lattice_wait_reason reason = scheduler->explanation.reason = lattice__sched_read_verdict(job);
    if (reason == LATTICE_WAIT_RESOURCES || reason == LATTICE_WAIT_TOPOLOGY)
        explain_nodes(scheduler, job);
    else if (reason == LATTICE_WAIT_NODES_UNAVAILABLE)
        explain_unavailable(scheduler, job->queue);
    else if (reason == LATTICE_WAIT_CONFORMANCE)
        explain_conformance(scheduler, job);
    else if (reason == LATTICE_WAIT_PREEMPTING)
        explain_preemption(scheduler, job);
    else if (reason == LATTICE_WAIT_PRIORITY)
        explain_priority(scheduler, job);
    else if (reason == LATTICE_WAIT_BOOKING)
        scheduler->explanation.booking = find_booking(scheduler, job->queue);
    else if (reason == LATTICE_WAIT_POWER || reason == LATTICE_WAIT_STORAGE)
        explain_limit(scheduler, job, find_budget(scheduler, job->queue, reason));
    else if (reason == LATTICE_WAIT_QUOTA || reason == LATTICE_WAIT_USER_LIMIT ||
             reason == LATTICE_WAIT_BURST)
        explain_limit(scheduler, job, lattice__sched_find_limit(scheduler, job->queue));
}

static uint64_t count_jobs_ahead(lattice_scheduler *scheduler, const struct job *job)
{
    const struct vcluster *vcluster = job->queue->vcluster;
    double rank = lattice__sched_rank_job(scheduler, job);
    uint64_t count = 0;
    struct cursor cursor;
    FOR_EACH_JOB (other, &cursor, scheduler->owed)
        count += other->queue->vcluster == vcluster;
    LIST_FOR_EACH (queue, &vcluster->ready_queues, struct queue, ready_link) {
        FOR_EACH_JOB (other, &cursor, queue->ready) {
            if (!job_goes_before(other, lattice__sched_rank_job(scheduler, other), job, rank))
                break;
            count++;
        }
    }
    return count;
}

static lattice_status explain_wait(lattice_scheduler *scheduler, struct job *job,
                                   lattice_error *error)
{
    lattice_explanation *explanation = &scheduler->explanation;
    struct clock clock = scheduler->clock;
    lattice__sched_run_pass(scheduler, THOROUGH_PASS);
    if (!scheduler->journal.failed) {
        explain_reason(scheduler, job);
        explanation->jobs_ahead = job->state == JOB_READY ? count_jobs_ahead(scheduler, job) : 0;
    }
    bool is_stuck = job->state == JOB_READY;
    TRY(lattice__sched_give_up(scheduler, clock, error));

    lattice_wait_reason reason = explanation->reason;
    if (reason != LATTICE_WAIT_HELD && reason != LATTICE_WAIT_NEVER_FITS &&
        reason != LATTICE_WAIT_NODES_UNAVAILABLE && !(is_stuck && job->queue->lacks_conforming))
        TRY(lattice__sched_forecast_start(scheduler, job, &explanation->expected_start_ms, error));
    return is_stuck && job->state == JOB_READY ? lattice__sched_advise(scheduler, job, error)
                                               : LATTICE_OK;
}

lattice_status lattice_scheduler_explain(lattice_scheduler *scheduler, uint64_t id,
                                         const lattice_explanation **explanation,
                                         lattice_error *error)
{
    struct job *job;
    TRY(lattice__sched_find_job(scheduler, id, &job, error));
    bool is_running = job->state == JOB_RUNNING;
    scheduler->explanation = (lattice_explanation){
        .holders = scheduler->holders,
        .advice = scheduler->advice,
        .predicted_run_ms = is_running && job->status.predicted_ms
                                ? job->status.predicted_ms
                                : lattice__sched_predict_ms(job->queue),
        .expected_start_ms = is_running ? job->status.start_ms : UINT64_MAX,
    };
    TRY(lattice_scheduler_get_score(scheduler, id, &scheduler->explanation.score, error));
    if (!is_running)
        TRY(explain_wait(scheduler, job, error));
    *explanation = &scheduler->explanation;
    return LATTICE_OK;
}
