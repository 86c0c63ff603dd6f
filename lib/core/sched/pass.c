/* One pass over the waiting jobs: claims, then those that have preempted, and then the rest in the
 * order of their vClusters' policies. Free nodes and room under limits only shrink during a sweep,
 * so a queue that fails once is done with, however many jobs it holds. */
#include "base/error.h"
#include "base/memory.h"
#include "core/sched/decide.h"

enum {
    MOST_ROUNDS = 3,
    MOST_SWEEPS = 16,
};

enum rank {
    RANK_CLAIM,
    RANK_URGENT,
    RANK_ORDINARY,
};

static bool is_better(const void *a, const void *b)
{
    const struct contender *first = a, *second = b;
    if (first->is_passing != second->is_passing)
        return second->is_passing;
    return job_goes_before(first->job, first->score, second->job, second->score);
}

static bool find_job(lattice_scheduler *scheduler, struct contender *contender)
{
    contender->job = job_of(lattice__timeline_first(contender->queue->ready));
    if (contender->job && !contender->is_passing)
        contender->score = lattice__sched_rank_job(scheduler, contender->job);
    return contender->job != NULL;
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
    size_t to_serve = 0;
    void **next = scheduler->contenders;
    struct contender *contender = scheduler->lineup;
    LIST_FOR_EACH (vcluster, &scheduler->vcluster_list, struct vcluster, link) {
        struct lattice__heap *heap = &vcluster->contenders;
        *heap = (struct lattice__heap){ next, 0, is_better };
        vcluster->has_leader_score = false;
        if ((vcluster->policy == LATTICE_POLICY_RESERVATION) != (rank == RANK_CLAIM))
            continue;
        LIST_FOR_EACH (queue, &vcluster->ready_queues, struct queue, ready_link) {
            bool is_urgent = has_urgent && queue->urgent_in == scheduler->pass;
            if (rank != RANK_CLAIM && is_urgent != (rank == RANK_URGENT))
                continue;
            *contender =
                (struct contender){ .queue = queue, .is_hopeful = is_hopeful(scheduler, queue) };
            contender->must_serve =
                contender->is_hopeful || kind == THOROUGH_PASS || rank != RANK_ORDINARY;
            to_serve += contender->must_serve;
            heap->items[heap->count++] = contender++;
        }
        next += heap->count;
    }
    return to_serve;
}

static const struct job *leader_of(const struct vcluster *vcluster)
{
    return ((const struct contender *)vcluster->contenders.items[0])->job;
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
static bool put_off(lattice_scheduler *scheduler, struct contender *contender)
{
    const struct queue *queue = contender->queue;
    if (contender->is_passing || !contender->is_hopeful || !queue->can_fit ||
        scheduler->plan.count == 0 || queue->vcluster->policy != LATTICE_POLICY_BACKFILL ||
        lattice__sched_has_room_to_reserve(scheduler, queue))
        return false;
    if (!is_flooding(queue) &&
        scheduler->clock.now_ms >= lattice__sched_patient_until_ms(scheduler, contender->job))
        return false;
    contender->is_passing = true;
    contender->score = lattice__sched_score_passing(scheduler, queue);
    return true;
}

/* Empties a heap of contenders, and returns how many of them had to be served. */
static size_t dismiss(struct lattice__heap *heap)
{
    size_t to_serve = 0;
    while (heap->count)
        to_serve += ((const struct contender *)heap->items[--heap->count])->must_serve;
    return to_serve;
}

static bool is_all_claimed(const lattice_scheduler *scheduler)
{
    size_t end = scheduler->layout.node_count;
    return lattice__bitset_next(scheduler->plan.unclaimed, 0, end) == end &&
           lattice__bitset_next(scheduler->plan.timely, 0, end) == end;
}

/* With no room for another reservation, the order of the jobs that cannot start is of no account,
 * so they are dealt with unsorted. Returns how many had to be served. */
static size_t thin_out(lattice_scheduler *scheduler, struct lattice__heap *heap,
                       enum pass_kind kind)
{
    size_t kept = 0, served = 0;
    for (size_t i = 0; i < heap->count; i++) {
        struct contender *contender = heap->items[i];
        if (contender->is_hopeful && is_hopeful(scheduler, contender->queue)) {
            put_off(scheduler, contender);
            heap->items[kept++] = contender;
            continue;
        }
        if (kind == THOROUGH_PASS)
            lattice__sched_note_verdict(scheduler, contender->job);
        served += contender->must_serve;
    }
    heap->count = kept;
    lattice__heap_arrange(heap);
    return served;
}

/* Thins out once all is claimed, and again whenever the free nodes are down to a quarter. */
static size_t review(lattice_scheduler *scheduler, size_t *free_count, enum pass_kind kind)
{
    if (scheduler->plan.count == 0 || 4 * scheduler->layout.free_count >= *free_count ||
        !is_all_claimed(scheduler))
        return 0;
    *free_count = scheduler->layout.free_count;
    size_t served = 0;
    LIST_FOR_EACH (vcluster, &scheduler->vcluster_list, struct vcluster, link) {
        if (vcluster->policy != LATTICE_POLICY_FIFO)
            served += thin_out(scheduler, &vcluster->contenders, kind);
        vcluster->has_leader_score = false;
    }
    return served;
}

static void serve_rank(lattice_scheduler *scheduler, enum rank rank, enum pass_kind kind,
                       bool has_urgent)
{
    size_t to_serve = scheduler->journal.failed ? 0 : line_up(scheduler, rank, kind, has_urgent);
    if (to_serve == 0)
        return;
    LIST_FOR_EACH (vcluster, &scheduler->vcluster_list, struct vcluster, link) {
        for (size_t i = 0; i < vcluster->contenders.count; i++)
            find_job(scheduler, vcluster->contenders.items[i]);
        lattice__heap_arrange(&vcluster->contenders);
    }
    size_t reviewed_free_count = SIZE_MAX;
    while (to_serve && !scheduler->journal.failed) {
        struct vcluster *vcluster = find_next_vcluster(scheduler);
        struct contender *contender = vcluster->contenders.items[0];
        vcluster->has_leader_score = false;
        if (put_off(scheduler, contender) ||
            (lattice__sched_serve(scheduler, contender->job) && find_job(scheduler, contender))) {
            lattice__heap_demote_first(&vcluster->contenders);
        } else {
            to_serve -= contender->must_serve;
            lattice__heap_pop(&vcluster->contenders);
        }
        if (vcluster->blocker && kind == QUICK_PASS)
            to_serve -= dismiss(&vcluster->contenders);
        if (rank == RANK_ORDINARY)
            to_serve -= review(scheduler, &reviewed_free_count, kind);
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

    scheduler->plan.may_start_owed = false;
    lattice__sched_serve_owed(scheduler, true);
    serve_rank(scheduler, RANK_CLAIM, kind, has_urgent);
    lattice__sched_serve_owed(scheduler, false);
    if (has_urgent)
        serve_rank(scheduler, RANK_URGENT, kind, has_urgent);
    serve_rank(scheduler, RANK_ORDINARY, kind, has_urgent);
    for (size_t i = first; i < journal->count; i++)
        started += journal->changes[i].is_start;
    /* Once an owner's jobs have started, what they leave can be borrowed. */
    return !journal->failed && (scheduler->plan.may_start_owed ||
                                (started && scheduler->homeless && scheduler->ready_count));
}

static bool bind_waiting_queues(lattice_scheduler *scheduler)
{
    LIST_FOR_EACH (vcluster, &scheduler->vcluster_list, struct vcluster, link) {
        LIST_FOR_EACH (queue, &vcluster->ready_queues, struct queue, ready_link) {
            if (queue->sets_version != scheduler->sets_version &&
                !lattice__sched_bind_queue(scheduler, queue))
                return false;
            lattice__sched_review_supply(scheduler, queue);
        }
    }
    struct cursor cursor;
    FOR_EACH_JOB (job, &cursor, scheduler->owed) {
        if (!lattice__sched_bind_queue(scheduler, job->queue))
            return false;
        lattice__sched_review_supply(scheduler, job->queue);
    }
    return RESERVE(scheduler->contenders, scheduler->contender_capacity, scheduler->queues.count) &&
           RESERVE(scheduler->lineup, scheduler->lineup_capacity, scheduler->queues.count);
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
