/* One pass over the waiting jobs: claims, then those that have preempted, and then the rest in the
 * order of their vClusters' policies. Free nodes and room under limits only shrink during a sweep,
 * so a queue that fails once is done with, however many jobs it holds. */
#include "base/error.h"
#include "base/memory.h"
#include "core/sched/decide.h"

/* Scores drift with time, so a job that is held back may come to the front with no other change. */
#define RECHECK_MS (5 * MINUTE_MS)

enum {
    MOST_ROUNDS = 3,
    MOST_SWEEPS = 16,
};

enum rank {
    RANK_CLAIM,
    RANK_URGENT,
    RANK_ORDINARY,
};

static void start(lattice_scheduler *scheduler, struct job *job, const struct choice *choice)
{
    const struct queue *queue = job->queue;
    if (is_claim(queue))
        lattice__sched_override_kept(scheduler, job);
    struct status status = {
        .nodes = lattice__holding_new(scheduler->layout.chosen, scheduler->layout.words),
        .start_ms = scheduler->clock.now_ms,
        .predicted_ms = lattice__sched_predict_ms(queue),
        .is_running = true,
        .is_packed = queue->is_packed,
    };
    scheduler->journal.failed |= !status.nodes;
    if (!status.nodes || !lattice__sched_try_status(scheduler, job, status))
        return;
    job->started_in = scheduler->pass;
    lattice__sched_charge_plan(scheduler, job, choice->is_harmless ? NULL : status.nodes,
                               choice->watts);
}

static bool has_room(const lattice_scheduler *scheduler, const struct queue *queue)
{
    return lattice__sched_count_room(scheduler, queue) >= queue->request.min_nodes;
}

static void block_behind(const struct job *job)
{
    if (job->queue->vcluster->policy == LATTICE_POLICY_FIFO && !job->queue->vcluster->blocker)
        job->queue->vcluster->blocker = job;
}

static bool try_to_start(lattice_scheduler *scheduler, struct job *job)
{
    struct choice choice;
    if (lattice__sched_choose(scheduler, job, &choice) != LATTICE_WAIT_NONE)
        return false;
    start(scheduler, job, &choice);
    return true;
}

static void serve_owed_job(lattice_scheduler *scheduler, struct job *job)
{
    bool may_go = lattice__sched_find_bar(scheduler, job->queue) == LATTICE_WAIT_NONE &&
                  has_room(scheduler, job->queue);
    if (may_go && try_to_start(scheduler, job))
        return;
    const struct holding *kept = job->status.nodes;
    if (!may_go || !lattice__sched_preempt(scheduler, job)) {
        lattice__sched_try_status(scheduler, job, (struct status){ 0 });
        return;
    }
    block_behind(job);
    /* The nodes that it has been given instead may all be free. */
    scheduler->plan.has_regranted |= job->status.nodes != kept;
}

static void serve_owed(lattice_scheduler *scheduler, bool are_claims)
{
    /* Serving one changes the timeline, so they are listed first. */
    size_t count = 0;
    struct cursor cursor;
    FOR_EACH_JOB (job, &cursor, scheduler->owed) {
        if (is_claim(job->queue) != are_claims)
            continue;
        if (!RESERVE(scheduler->contenders, scheduler->contender_capacity, count + 1)) {
            scheduler->journal.failed = true;
            return;
        }
        scheduler->contenders[count++] = job;
    }
    for (size_t i = 0; i < count && !scheduler->journal.failed; i++)
        serve_owed_job(scheduler, scheduler->contenders[i]);
}

/* Bin packing starts whatever fits, but not for ever past the same job. */
static bool deserves_reservation(const lattice_scheduler *scheduler, const struct job *job)
{
    return job->queue->vcluster->policy != LATTICE_POLICY_BIN_PACK ||
           scheduler->clock.now_ms >=
               end_after(job->submit_time_ms, scheduler->options.reference_wait_ms);
}

/* Preempts for a job that cannot start, or reserves for it. Says whether it preempted. */
static bool provide_for(lattice_scheduler *scheduler, struct job *job, lattice_wait_reason verdict)
{
    bool is_over_budget = verdict == LATTICE_WAIT_POWER || verdict == LATTICE_WAIT_STORAGE;
    bool has_preempted = false, has_reserved = false;
    if (has_room(scheduler, job->queue)) {
        has_preempted = !is_over_budget && lattice__sched_preempt(scheduler, job);
        has_reserved = !has_preempted && deserves_reservation(scheduler, job) &&
                       lattice__sched_reserve(scheduler, job);
    }
    /* A budget or a booking may keep a job out for good, and then it has no reservation. */
    if (has_preempted || has_reserved || !(is_over_budget || verdict == LATTICE_WAIT_BOOKING))
        block_behind(job);
    return has_preempted;
}

/* Says whether the queue's contender has left it, so that the next has a chance. */
static bool serve(lattice_scheduler *scheduler, struct queue *queue)
{
    struct plan *plan = &scheduler->plan;
    struct job *job = queue->contender;
    queue->ahead = plan->count;
    queue->verdict = lattice__sched_find_bar(scheduler, queue);
    if (queue->verdict != LATTICE_WAIT_NONE)
        return false;

    struct choice choice;
    queue->verdict = lattice__sched_choose(scheduler, job, &choice);
    if (queue->vcluster->blocker) {
        if (queue->verdict == LATTICE_WAIT_NONE)
            queue->verdict = LATTICE_WAIT_PRIORITY;
        return false;
    }
    if (queue->verdict == LATTICE_WAIT_NONE) {
        start(scheduler, job, &choice);
        return true;
    }
    if (queue->verdict == LATTICE_WAIT_PRIORITY) {
        plan->has_held_back = true;
        if (goes_by_score(queue->vcluster) || scheduler->vclusters.count > 1)
            plan->recheck_ms =
                LESSER(plan->recheck_ms, end_after(scheduler->clock.now_ms, RECHECK_MS));
    }
    return provide_for(scheduler, job, queue->verdict);
}

static bool has_better_contender(const void *a, const void *b)
{
    const struct queue *first = a, *second = b;
    if (first->is_passing != second->is_passing)
        return second->is_passing;
    return job_goes_before(first->contender, first->contender_score, second->contender,
                           second->contender_score);
}

static bool find_contender(lattice_scheduler *scheduler, struct queue *queue)
{
    queue->contender = job_of(lattice__timeline_first(queue->ready));
    if (queue->contender && !queue->is_passing)
        queue->contender_score = lattice__sched_rank_job(scheduler, queue->contender);
    return queue->contender != NULL;
}

static bool is_hopeful(const lattice_scheduler *scheduler, const struct queue *queue)
{
    return queue->request.min_nodes <=
               scheduler->layout.free_count +
                   (queue->is_packed ? scheduler->layout.packed_count : 0) ||
           lattice__sched_may_preempt(scheduler, queue);
}

/* Gives each vCluster its queues of a rank, and returns how many must be served. */
static size_t line_up(lattice_scheduler *scheduler, enum rank rank, enum pass_kind kind,
                      bool has_urgent)
{
    size_t hopeful = 0;
    void **next = scheduler->contenders;
    LIST_FOR_EACH (vcluster, &scheduler->vcluster_list, struct vcluster, link) {
        struct lattice__heap *heap = &vcluster->contenders;
        *heap = (struct lattice__heap){ next, 0, has_better_contender };
        vcluster->has_leader_score = false;
        if ((vcluster->policy == LATTICE_POLICY_RESERVATION) != (rank == RANK_CLAIM))
            continue;
        LIST_FOR_EACH (queue, &vcluster->ready_queues, struct queue, ready_link) {
            bool is_urgent = has_urgent && queue->urgent_in == scheduler->pass;
            if (rank != RANK_CLAIM && is_urgent != (rank == RANK_URGENT))
                continue;
            queue->is_hopeful =
                kind == THOROUGH_PASS || rank != RANK_ORDINARY || is_hopeful(scheduler, queue);
            queue->is_passing = false;
            hopeful += queue->is_hopeful;
            heap->items[heap->count++] = queue;
        }
        next += heap->count;
    }
    return hopeful;
}

static const struct job *leader_of(const struct vcluster *vcluster)
{
    return ((const struct queue *)vcluster->contenders.items[0])->contender;
}

static double leader_score(lattice_scheduler *scheduler, struct vcluster *vcluster)
{
    if (!vcluster->has_leader_score)
        vcluster->leader_score = lattice__sched_plain_score(scheduler, leader_of(vcluster));
    vcluster->has_leader_score = true;
    return vcluster->leader_score;
}

static struct vcluster *find_next_vcluster(lattice_scheduler *scheduler)
{
    struct vcluster *best = NULL;
    LIST_FOR_EACH (each, &scheduler->vcluster_list, struct vcluster, link) {
        if (each->contenders.count &&
            (!best || job_goes_before(leader_of(each), leader_score(scheduler, each),
                                      leader_of(best), leader_score(scheduler, best))))
            best = each;
    }
    return best;
}

/* Once all its nodes are claimed, a job can only backfill, and those go shortest first. */
static bool put_off(lattice_scheduler *scheduler, struct queue *queue)
{
    if (queue->is_passing || !queue->is_hopeful || !queue->can_fit || scheduler->plan.count == 0 ||
        queue->vcluster->policy != LATTICE_POLICY_BACKFILL ||
        lattice__sched_has_room_to_reserve(scheduler, queue) ||
        (!is_flooding(queue) &&
         scheduler->clock.now_ms >= lattice__sched_patient_until_ms(scheduler, queue->contender)))
        return false;
    queue->is_passing = true;
    queue->contender_score = lattice__sched_score_passing(scheduler, queue);
    return true;
}

/* Empties a heap of queues, and returns how many of them were hopeful. */
static size_t dismiss(struct lattice__heap *heap)
{
    size_t hopeful = 0;
    while (heap->count)
        hopeful += ((const struct queue *)heap->items[--heap->count])->is_hopeful;
    return hopeful;
}

static void serve_rank(lattice_scheduler *scheduler, enum rank rank, enum pass_kind kind,
                       bool has_urgent)
{
    size_t hopeful = scheduler->journal.failed ? 0 : line_up(scheduler, rank, kind, has_urgent);
    if (hopeful == 0)
        return;
    LIST_FOR_EACH (vcluster, &scheduler->vcluster_list, struct vcluster, link) {
        for (size_t i = 0; i < vcluster->contenders.count; i++)
            find_contender(scheduler, vcluster->contenders.items[i]);
        lattice__heap_arrange(&vcluster->contenders);
    }
    while (hopeful && !scheduler->journal.failed) {
        struct vcluster *vcluster = find_next_vcluster(scheduler);
        struct queue *queue = vcluster->contenders.items[0];
        vcluster->has_leader_score = false;
        if (put_off(scheduler, queue) ||
            (serve(scheduler, queue) && find_contender(scheduler, queue))) {
            lattice__heap_demote_first(&vcluster->contenders);
        } else {
            hopeful -= queue->is_hopeful;
            lattice__heap_pop(&vcluster->contenders);
        }
        if (vcluster->blocker && kind == QUICK_PASS)
            hopeful -= dismiss(&vcluster->contenders);
    }
}

/* Says whether another sweep could start more. */
static bool sweep(lattice_scheduler *scheduler, enum pass_kind kind, bool has_urgent)
{
    const struct journal *journal = &scheduler->journal;
    size_t first = journal->count, started = 0;
    lattice__sched_clear_plan(scheduler);
    lattice__sched_mark_wanted(scheduler);
    LIST_FOR_EACH (vcluster, &scheduler->vcluster_list, struct vcluster, link)
        vcluster->blocker = NULL;

    scheduler->plan.has_regranted = false;
    serve_owed(scheduler, true);
    serve_rank(scheduler, RANK_CLAIM, kind, has_urgent);
    serve_owed(scheduler, false);
    if (has_urgent)
        serve_rank(scheduler, RANK_URGENT, kind, has_urgent);
    serve_rank(scheduler, RANK_ORDINARY, kind, has_urgent);
    for (size_t i = first; i < journal->count; i++)
        started += journal->changes[i].is_start;
    /* Once an owner's jobs have started, what they leave can be borrowed. */
    return !journal->failed && (scheduler->plan.has_regranted ||
                                (started && scheduler->homeless && scheduler->ready_count));
}

static bool bind_waiting_queues(lattice_scheduler *scheduler)
{
    LIST_FOR_EACH (vcluster, &scheduler->vcluster_list, struct vcluster, link) {
        LIST_FOR_EACH (queue, &vcluster->ready_queues, struct queue, ready_link) {
            if (queue->sets_version != scheduler->sets_version &&
                !lattice__sched_bind_queue(scheduler, queue))
                return false;
        }
    }
    struct cursor cursor;
    FOR_EACH_JOB (job, &cursor, scheduler->owed) {
        if (!lattice__sched_bind_queue(scheduler, job->queue))
            return false;
    }
    return RESERVE(scheduler->contenders, scheduler->contender_capacity, scheduler->queues.count);
}

/* A reservation by predictions moves when one of them passes, and when its job loses patience. */
static uint64_t find_recheck_ms(const lattice_scheduler *scheduler)
{
    const struct plan *plan = &scheduler->plan;
    uint64_t recheck_ms = plan->recheck_ms;
    for (size_t i = 0; plan->has_held_back && i < plan->count; i++) {
        if (!plan->reservations[i].is_predicted)
            continue;
        uint64_t patient_ms = lattice__sched_patient_until_ms(scheduler, plan->reservations[i].job);
        struct cursor cursor;
        const struct entry *end = lattice__cursor_begin(&cursor, scheduler->predicted);
        while (end && end->time_ms <= scheduler->clock.now_ms)
            end = lattice__cursor_next(&cursor);
        recheck_ms = LESSER(recheck_ms, LESSER(patient_ms, end ? end->time_ms : UINT64_MAX));
    }
    /* At the end of time there is no later step to ask for. */
    return recheck_ms < LAST_REAL_TIME_MS ? recheck_ms : UINT64_MAX;
}

void lattice__sched_run_pass(lattice_scheduler *scheduler, enum pass_kind kind)
{
    struct plan *plan = &scheduler->plan;
    scheduler->pass++;
    scheduler->journal.failed |= !bind_waiting_queues(scheduler);
    lattice__sched_weigh_tenants(scheduler);
    lattice__sched_clear_bookings(scheduler);
    size_t first = scheduler->journal.count;
    for (int round = 0; round < MOST_ROUNDS && !scheduler->journal.failed; round++) {
        lattice__sched_undo(scheduler, first);
        plan->has_urgent = plan->has_held_back = false;
        plan->recheck_ms = UINT64_MAX;
        plan->search_work = 0;
        for (int i = 0; i < MOST_SWEEPS && sweep(scheduler, kind, round > 0); i++)
            continue;
        scheduler->clock.recheck_ms = find_recheck_ms(scheduler);
        if (!plan->has_urgent)
            break;
    }
}

static struct job *find_outlived_prediction(const lattice_scheduler *scheduler)
{
    struct cursor cursor;
    struct entry *end = lattice__cursor_begin(&cursor, scheduler->predicted);
    for (; end && end->time_ms <= scheduler->clock.now_ms; end = lattice__cursor_next(&cursor)) {
        struct job *job = CONTAINER_OF(end, struct job, predicted_end);
        if (end->time_ms < job->entry.time_ms)
            return job;
    }
    return NULL;
}

static struct job *find_due_job(const lattice_scheduler *scheduler)
{
    struct entry *first = lattice__timeline_first(scheduler->deferred);
    return first && first->time_ms <= scheduler->clock.now_ms ? job_of(first)
                                                              : find_outlived_prediction(scheduler);
}

void lattice__sched_advance(lattice_scheduler *scheduler, uint64_t now_ms)
{
    struct clock *clock = &scheduler->clock;
    *clock = (struct clock){ now_ms, now_ms, .recheck_ms = UINT64_MAX };
    /* Entering its timelines again is all that such a job needs. */
    for (struct job *job; !scheduler->journal.failed && (job = find_due_job(scheduler));)
        lattice__sched_try_status(scheduler, job, job->status);
    clock->backlog =
        lattice_cost_backlog((double)scheduler->ready_work, (double)scheduler->running_work);
    scheduler->revision++;
}

lattice_status lattice__sched_give_up(lattice_scheduler *scheduler, struct clock clock,
                                      lattice_error *error)
{
    bool has_failed = scheduler->journal.failed;
    scheduler->journal.failed = false;
    scheduler->clock = clock;
    lattice__sched_undo(scheduler, 0);
    scheduler->revision++;
    return has_failed ? lattice__fail_nomem(error) : LATTICE_OK;
}
