/* A job's score, and what the backfill policy predicts about it. */
#include <math.h>

#include "core/sched/decide.h"

#define SHORTEST_PREDICTION_MS 1000

/* A job with half the head start is as large as all its nodes for a minute. */
#define MIDDLING_WORK_MS ((double)MINUTE_MS)
/* Among jobs that backfill, it runs for an hour. */
#define MIDDLING_RUN_MS ((double)HOUR_MS)
/* A job gives way for at most so many of its own run times, and so many of the longest that any
 * job had of late. That keeps days out of a queue of jobs that take seconds or minutes. */
#define MOST_OWN_RUNS 1000
#define MOST_LONGEST_RUNS 2

static uint64_t predict_from(const struct history *history, uint64_t limit_ms)
{
    const uint64_t *run_ms = history->run_ms;
    if (!run_ms[0])
        return limit_ms;
    uint64_t mean_ms = run_ms[1] ? run_ms[0] / 2 + run_ms[1] / 2 : run_ms[0];
    mean_ms = GREATER(mean_ms, SHORTEST_PREDICTION_MS);
    return limit_ms ? LESSER(limit_ms, mean_ms) : mean_ms;
}

static bool is_predicted(const struct queue *queue)
{
    return queue->vcluster->policy == LATTICE_POLICY_BACKFILL;
}

uint64_t lattice__sched_predict_ms(const struct queue *queue)
{
    uint64_t limit_ms = queue->request.time_limit_ms;
    return is_predicted(queue) ? predict_from(&queue->user->history, limit_ms) : limit_ms;
}

/* For its place in the order, a new user's job is taken to be like the last ones of anybody. */
static double guess_run_ms(const lattice_scheduler *scheduler, const struct queue *queue)
{
    const struct history *own = &queue->user->history;
    return (double)predict_from(own->run_ms[0] ? own : &scheduler->history,
                                queue->request.time_limit_ms);
}

static double horizon_ms(const lattice_scheduler *scheduler, double run_ms)
{
    return LESSER(MOST_LONGEST_RUNS * GREATER(scheduler->recent_longest_ms, run_ms),
                  (double)DAY_MS);
}

uint64_t lattice__sched_patient_until_ms(const lattice_scheduler *scheduler, const struct job *job)
{
    if (!is_predicted(job->queue))
        return 0;
    double run_ms = guess_run_ms(scheduler, job->queue), most_ms = horizon_ms(scheduler, run_ms);
    uint64_t patience_ms = (uint64_t)LESSER(MOST_OWN_RUNS * run_ms, most_ms);
    return patience_ms ? end_after(job->submit_time_ms, patience_ms) : 0;
}

/* A day for a size of 0. A size of 1 loses half the horizon, and no size loses more than all. */
static uint64_t head_start_for(const lattice_scheduler *scheduler, double size, double run_ms)
{
    double root = sqrt(size), lost_ms = horizon_ms(scheduler, run_ms) * (root / (1 + root));
    return DAY_MS - (uint64_t)LESSER(lost_ms, MOST_OWN_RUNS * run_ms);
}

static uint64_t head_start_ms(const lattice_scheduler *scheduler, const struct queue *queue)
{
    if (!is_predicted(queue))
        return 0;
    double part = (double)queue->request.min_nodes / (double)GREATER(queue->pool->node_count, 1);
    if (queue->is_packed)
        part *= lattice__dominant_part(amounts_of(queue), &queue->pool->largest);
    double run_ms = guess_run_ms(scheduler, queue);
    return head_start_for(scheduler, part * run_ms / MIDDLING_WORK_MS, run_ms);
}

static double evaluate(lattice_scheduler *scheduler, const struct queue *queue, uint64_t waited_ms,
                       lattice_cost_score *score)
{
    const lattice_scheduler_job *request = &queue->request;
    const struct layout *layout = &scheduler->layout;
    uint32_t groups = (request->min_nodes - 1) / GREATER(layout->largest_topology_size, 1) + 1;

    lattice_cost_inputs inputs = { .budget_used = queue->user->tenant->settings.budget_used,
                                   .nice = request->nice };
    double *of = inputs.factors;
    of[LATTICE_FACTOR_PRIORITY] = lattice_cost_priority(request->priority_class);
    of[LATTICE_FACTOR_WAIT] = lattice_cost_wait(waited_ms, scheduler->options.reference_wait_ms);
    of[LATTICE_FACTOR_FAIR_SHARE] = lattice__sched_fair_share(scheduler, queue->user);
    of[LATTICE_FACTOR_TOPOLOGY] = lattice_cost_topology(groups, (uint32_t)layout->topology_count);
    if (scheduler->located_count)
        of[LATTICE_FACTOR_TOPOLOGY] =
            lattice_cost_locality(request->min_nodes, of[LATTICE_FACTOR_TOPOLOGY],
                                  1 - queue->pool->least_shortfall / 100.0);
    of[LATTICE_FACTOR_DATA] = lattice_cost_data(request->hot_input_bytes, request->input_bytes);
    of[LATTICE_FACTOR_BACKLOG] = scheduler->clock.backlog;
    of[LATTICE_FACTOR_ENERGY] = lattice_cost_energy(scheduler->energy_price);
    if (!(request->flags & LATTICE_SCHEDULER_JOB_NO_CHECKPOINT))
        of[LATTICE_FACTOR_CHECKPOINT] = lattice_cost_checkpoint(request->checkpoint_ms);
    /* Conformance steers the choice of nodes, which comes after the order. */
    of[LATTICE_FACTOR_CONFORMANCE] = 1;
    for (size_t i = 0; i < ARRAY_LENGTH(request->own_factors); i++)
        of[LATTICE_FACTOR_OWN + i] = request->own_factors[i];
    return lattice_cost_evaluate(&queue->vcluster->weights, &inputs, score);
}

static uint64_t wait_of(const lattice_scheduler *scheduler, const struct job *job)
{
    return scheduler->clock.now_ms - LESSER(job->submit_time_ms, scheduler->clock.now_ms);
}

/* The wait has no bound, so a tenant that floods the queue would in the end win by age alone. Its
 * waits are all scaled alike, which keeps their order, until its oldest job is behind a new one. */
static double discount_of(const lattice_scheduler *scheduler, const struct queue *queue)
{
    const struct tenant *tenant = queue->user->tenant;
    uint64_t now_ms = scheduler->clock.now_ms;
    if (!is_flooding(queue))
        return 1;
    double oldest_ms = (double)(now_ms - LESSER(tenant->first_submit_ms, now_ms));
    return (double)DAY_MS / ((double)DAY_MS + oldest_ms) / tenant->excess;
}

double lattice__sched_score_job(lattice_scheduler *scheduler, const struct job *job,
                                lattice_cost_score *score)
{
    const struct queue *queue = job->queue;
    double waited_ms = (double)wait_of(scheduler, job) + (double)head_start_ms(scheduler, queue);
    waited_ms *= discount_of(scheduler, queue);
    return evaluate(scheduler, queue, (uint64_t)LESSER(waited_ms, (double)INT64_MAX), score);
}

double lattice__sched_score_passing(lattice_scheduler *scheduler, const struct queue *queue)
{
    double run_ms = guess_run_ms(scheduler, queue);
    double waited_ms = (double)head_start_for(scheduler, run_ms / MIDDLING_RUN_MS, run_ms);
    return evaluate(scheduler, queue, (uint64_t)(waited_ms * discount_of(scheduler, queue)), NULL);
}

double lattice__sched_rank_job(lattice_scheduler *scheduler, const struct job *job)
{
    return goes_by_score(job->queue->vcluster) ? lattice__sched_score_job(scheduler, job, NULL) : 0;
}

double lattice__sched_plain_score(lattice_scheduler *scheduler, const struct job *job)
{
    double waited_ms = (double)wait_of(scheduler, job) * discount_of(scheduler, job->queue);
    return evaluate(scheduler, job->queue, (uint64_t)LESSER(waited_ms, (double)INT64_MAX), NULL);
}
