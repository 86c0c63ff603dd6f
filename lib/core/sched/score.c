/* A job's score, and what the backfill policy predicts about it. */
#include <math.h>

#include "core/sched/decide.h"

#define DAY_MS (24 * HOUR_MS)
#define SHORTEST_PREDICTION_MS 1000
static const double knob[8] = { 1, 1, 0.5, 100, 1000, 1 };

static uint64_t mean_of(const struct history *history)
{
    const uint64_t *run_ms = history->run_ms;
    if (!run_ms[0])
        return 0;
    uint64_t mean_ms = run_ms[1] ? run_ms[0] / 2 + run_ms[1] / 2 : run_ms[0];
    return GREATER(mean_ms, SHORTEST_PREDICTION_MS);
}

uint64_t lattice__sched_predict_ms(const struct queue *queue)
{
    uint64_t limit_ms = queue->request.time_limit_ms, mean_ms = mean_of(&queue->user->history);
    if (queue->vcluster->policy != LATTICE_POLICY_BACKFILL || !mean_ms)
        return limit_ms;
    return limit_ms ? LESSER(limit_ms, mean_ms) : mean_ms;
}

/* With nothing else to go by, a job is taken to be like the last ones of any user. */
static double guess_run_ms(const lattice_scheduler *scheduler, const struct queue *queue)
{
    uint64_t run_ms = lattice__sched_predict_ms(queue);
    return (double)(run_ms ? run_ms : mean_of(&scheduler->history));
}

uint64_t lattice__sched_patient_until_ms(const lattice_scheduler *scheduler, const struct job *job)
{
    if (job->queue->vcluster->policy != LATTICE_POLICY_BACKFILL)
        return 0;
    double patience_ms = knob[4] * guess_run_ms(scheduler, job->queue);
    return end_after(job->submit_time_ms, 1 + (uint64_t)LESSER(patience_ms, DAY_MS - 1.0));
}

static uint64_t head_start_ms(const lattice_scheduler *scheduler, const struct queue *queue)
{
    if (queue->vcluster->policy != LATTICE_POLICY_BACKFILL)
        return 0;
    double part = (double)queue->request.min_nodes / (double)GREATER(queue->pool->node_count, 1);
    if (queue->is_packed)
        part *= lattice__dominant_part(amounts_of(queue), &queue->pool->largest);
    double run_ms = guess_run_ms(scheduler, queue);
    double x = knob[0] * pow(run_ms / HOUR_MS, knob[1]) * pow(part, knob[2]);
    double delay_ms = LESSER(knob[5] * DAY_MS * x / (1 + x), knob[3] * run_ms);
    return DAY_MS - (uint64_t)LESSER(delay_ms, (double)DAY_MS);
}

static double evaluate(lattice_scheduler *scheduler, const struct job *job, uint64_t head_start,
                       lattice_cost_score *score)
{
    const struct queue *queue = job->queue;
    const lattice_scheduler_job *request = &queue->request;
    const struct layout *layout = &scheduler->layout;
    uint64_t now_ms = scheduler->clock.now_ms;
    uint64_t waited_ms = now_ms - LESSER(job->submit_time_ms, now_ms);
    waited_ms += LESSER(head_start, UINT64_MAX - waited_ms);
    uint32_t groups = (request->min_nodes - 1) / GREATER(layout->largest_topology_size, 1) + 1;

    lattice_cost_inputs inputs = { .budget_used = queue->user->tenant->settings.budget_used,
                                   .nice = request->nice };
    double *of = inputs.factors;
    of[LATTICE_FACTOR_PRIORITY] = lattice_cost_priority(request->priority_class);
    of[LATTICE_FACTOR_WAIT] = lattice_cost_wait(waited_ms, scheduler->options.reference_wait_ms);
    of[LATTICE_FACTOR_FAIR_SHARE] = lattice__sched_fair_share(scheduler, queue->user);
    of[LATTICE_FACTOR_TOPOLOGY] = lattice_cost_topology(groups, (uint32_t)layout->topology_count);
    of[LATTICE_FACTOR_DATA] = lattice_cost_data(request->hot_input_bytes, request->input_bytes);
    of[LATTICE_FACTOR_BACKLOG] = scheduler->clock.backlog;
    of[LATTICE_FACTOR_ENERGY] = lattice_cost_energy(scheduler->energy_price);
    of[LATTICE_FACTOR_CHECKPOINT] = lattice_cost_checkpoint(request->checkpoint_ms);
    /* Conformance steers the choice of nodes, which comes after the order. */
    of[LATTICE_FACTOR_CONFORMANCE] = 1;
    for (size_t i = 0; i < ARRAY_LENGTH(request->own_factors); i++)
        of[LATTICE_FACTOR_OWN + i] = request->own_factors[i];
    return lattice_cost_evaluate(&queue->vcluster->weights, &inputs, score);
}

double lattice__sched_score_job(lattice_scheduler *scheduler, const struct job *job,
                                lattice_cost_score *score)
{
    return evaluate(scheduler, job, head_start_ms(scheduler, job->queue), score);
}

double lattice__sched_rank_job(lattice_scheduler *scheduler, const struct job *job)
{
    return goes_by_score(job->queue->vcluster) ? lattice__sched_score_job(scheduler, job, NULL) : 0;
}

double lattice__sched_plain_score(lattice_scheduler *scheduler, const struct job *job)
{
    return evaluate(scheduler, job, 0, NULL);
}
