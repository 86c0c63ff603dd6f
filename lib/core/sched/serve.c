/* What a pass does for one job: it starts it, preempts for it, reserves for it, or notes why not.
 */
#include "base/memory.h"
#include "core/sched/decide.h"

/* Scores drift with time, so a job that is held back may come to the front with no other change. */
#define RECHECK_MS (5 * MINUTE_MS)

void lattice__sched_start(lattice_scheduler *scheduler, struct job *job, struct choice *choice)
{
    const struct queue *queue = job->queue;
    lattice__choice_steer(choice);
    if (is_claim(queue))
        lattice__sched_override_kept(scheduler, job);
    struct status status = {
        .nodes = lattice__holding_new(scheduler->layout.chosen, scheduler->layout.words),
        .start_ms = scheduler->clock.now_ms,
        .predicted_ms = lattice__sched_predict_ms(queue),
        .is_running = true,
        .is_packed = queue->is_packed,
    };
    if (is_extension(queue)) {
        const struct status *base = &lattice__sched_base_of(scheduler, job)->status;
        status.start_ms = base->start_ms;
        status.predicted_ms = base->predicted_ms;
    }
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
    lattice__sched_start(scheduler, job, &choice);
    return true;
}

static void serve_owed_job(lattice_scheduler *scheduler, struct job *job)
{
    bool may_go = lattice__sched_find_bar(scheduler, job->queue) == LATTICE_WAIT_NONE &&
                  has_room(scheduler, job->queue);
    if (may_go && try_to_start(scheduler, job))
        return;
    if (may_go && lattice__sched_preempt(scheduler, job))
        block_behind(job);
    else
        lattice__sched_try_status(scheduler, job, (struct status){ 0 });
}

void lattice__sched_serve_owed(lattice_scheduler *scheduler, bool are_claims)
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

static bool could_overtake(const struct plan *plan, const struct queue *queue)
{
    for (size_t i = 0; i < plan->count; i++) {
        if (plan->reservations[i].job->queue->vcluster != queue->vcluster)
            return true;
    }
    return goes_by_score(queue->vcluster);
}

/* Gives the queue its verdict. False if something bars it, whatever nodes are free. */
static bool judge(lattice_scheduler *scheduler, const struct job *job, struct choice *choice)
{
    struct queue *queue = job->queue;
    queue->ahead = scheduler->plan.count;
    queue->verdict = lattice__sched_find_bar(scheduler, queue);
    if (queue->verdict != LATTICE_WAIT_NONE)
        return false;
    queue->verdict = lattice__sched_choose(scheduler, job, choice);
    return true;
}

void lattice__sched_note_verdict(lattice_scheduler *scheduler, const struct job *job)
{
    struct choice choice;
    judge(scheduler, job, &choice);
}

static bool serve_ready_job(lattice_scheduler *scheduler, struct job *job)
{
    struct plan *plan = &scheduler->plan;
    struct queue *queue = job->queue;
    struct choice choice;
    if (!judge(scheduler, job, &choice))
        return false;
    if (queue->vcluster->blocker) {
        if (queue->verdict == LATTICE_WAIT_NONE)
            queue->verdict = LATTICE_WAIT_PRIORITY;
        return false;
    }
    if (queue->verdict == LATTICE_WAIT_NONE) {
        lattice__sched_start(scheduler, job, &choice);
        return true;
    }
    if (queue->verdict == LATTICE_WAIT_PRIORITY) {
        plan->has_held_back = true;
        if (could_overtake(plan, queue))
            plan->recheck_ms =
                LESSER(plan->recheck_ms, end_after(scheduler->clock.now_ms, RECHECK_MS));
    }
    return provide_for(scheduler, job, queue->verdict);
}

/* What the jobs that have preempted will draw, on nodes that the claim could not take from them. */
static struct draw count_owed_draw(const lattice_scheduler *scheduler, const struct queue *claim)
{
    struct draw draw = { 0 };
    struct cursor cursor;
    FOR_EACH_JOB (job, &cursor, scheduler->owed) {
        if (is_claim(job->queue) ||
            lattice__holding_count_in(job->status.nodes, claim->pool->nodes))
            continue;
        draw.bandwidth += job->queue->request.storage_bandwidth;
        FOR_EACH_PATCH (patch, job->status.nodes) {
            for (struct patch rest = *patch; rest.bits;)
                draw.watts += scheduler->layout.watts[take_position(&rest)];
        }
    }
    return draw;
}

bool lattice__sched_serve(lattice_scheduler *scheduler, struct job *job)
{
    const lattice_scheduler_options *options = &scheduler->options;
    if (!is_claim(job->queue) || !(options->power_watts || options->storage_bandwidth))
        return serve_ready_job(scheduler, job);

    /* Claims are served before those jobs have renewed their pledges. */
    struct draw owed = count_owed_draw(scheduler, job->queue), *pledged = &scheduler->plan.pledged;
    pledged->watts += owed.watts;
    pledged->bandwidth += owed.bandwidth;
    bool has_left = serve_ready_job(scheduler, job);
    pledged->watts -= owed.watts;
    pledged->bandwidth -= owed.bandwidth;
    return has_left;
}
