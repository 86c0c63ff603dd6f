/* Chooses among the orders and the schedule. The probes around a job are its visit's. */
#include "core/probing/parts.h"

enum {
    MOST_SCHEDULED_AT_ONCE = 2,
    SHORTEST_REPEAT_MS = 5,
    SPENT_REPEAT_MS = 1000,
    SIMULATED_SHARE_PARTS = 3, /* A node's simulated GPUs repeat on one such part of a core. */
    FAILURES_AT_FULL_SPEED = 10,
    RUNS_PER_DEEP_RUN = 1000,
    REPEATED_SEED_MS = 1000,
};

enum use {
    IDLE,
    BESIDE_JOB,
    UNAVAILABLE,
};

/* Each run is paid for by a rest, so that no stretch of time has more than its share and one run.
 */
static bool is_within_budget(struct lattice__probing *probing,
                             const struct lattice__probed_gpu *gpu)
{
    uint64_t share = LESSER(probing->budget_millionths, 1000000);
    if (!share)
        return false;
    uint64_t rest_us = gpu->beside_us * (1000000 - share) / share;
    return has_come(probing, gpu->beside_end_ms + (rest_us + 999) / 1000);
}

static bool may_have_foreign_job(const struct lattice__probing *probing,
                                 const struct lattice__probed_gpu *gpu)
{
    return probing->has_foreign_jobs && !is_held(gpu);
}

static enum use use_of(struct lattice__probing *probing, const struct lattice__probed_gpu *gpu)
{
    if (gpu->run.purpose || lattice__probing_why_not(probing, gpu))
        return UNAVAILABLE;
    enum use use = may_have_foreign_job(probing, gpu) ? BESIDE_JOB : IDLE;
    LIST_FOR_EACH (stay, &gpu->stays, struct lattice__stay, link) {
        const struct lattice__visit *visit = stay->visit;
        if (visit->phase == LATTICE__VISIT_DOUBT)
            continue;
        if (visit->phase != LATTICE__VISIT_RUNNING || visit->has_opted_out ||
            !(probing->is_simulated || has_come(probing, visit->since_ms + LATTICE__SETTLE_MS)))
            return UNAVAILABLE;
        use = BESIDE_JOB;
    }
    return use == IDLE || is_within_budget(probing, gpu) ? use : UNAVAILABLE;
}

static uint32_t flags_for(enum use use)
{
    return use == BESIDE_JOB ? LATTICE_PROBE_BESIDE_JOB : 0;
}

/* The node's GPUs share a seed until one of them needs another. */
static uint64_t take_seed(struct lattice__probing *probing, uint32_t probe, bool needs_another)
{
    struct lattice__seeds *seeds = &probing->seeds[probe - 1];
    if (needs_another && seeds->next) {
        seeds->present = seeds->next;
        seeds->next = 0;
        seeds->since_ms = probing->now_ms;
    }
    if (!seeds->next) {
        seeds->next = lattice__probing_draw(probing);
        probing->ops->prepare(probing, (lattice_probe)probe, seeds->next);
    }
    return seeds->present;
}

/* A burst's other runs estimate a rate, of which a seed that is known to fail says nothing. */
static bool is_seed_spent(const struct lattice__probing *probing,
                          const struct lattice__probed_gpu *gpu, const struct lattice__order *order)
{
    const struct lattice__seeds *seeds = &probing->seeds[order->probe - 1];
    bool has_failed =
        seeds->present == order->seed || seeds->present == gpu->failed_seeds[order->probe - 1];
    return (has_failed && order->purpose == PB_ENUM(PURPOSE, BURST)) ||
           probing->now_ms - seeds->since_ms >= REPEATED_SEED_MS;
}

static void start_order(struct lattice__probing *probing, struct lattice__probed_gpu *gpu,
                        struct lattice__order *order, enum use use)
{
    lattice_probe_request request = { .probe = order->probe,
                                      .flags = flags_for(use),
                                      .seed = order->seed };
    if (order->probe && (!order->seed || order->run_count % 2))
        request.seed = take_seed(probing, order->probe, is_seed_spent(probing, gpu, order));
    if (order->purpose == PB_ENUM(PURPOSE, DEEP_TEST) && order->run_count % RUNS_PER_DEEP_RUN == 0)
        request.flags |= LATTICE_PROBE_DEEP;
    order->last_ms = probing->now_ms;
    lattice__run_start(probing, gpu, (struct lattice__run){ order->purpose, request, order->id });
}

static bool may_run(struct lattice__probing *probing, const struct lattice__probed_gpu *gpu,
                    const struct lattice__order *order)
{
    bool needs_idle_gpu =
        order->purpose == PB_ENUM(PURPOSE, VOTE) || order->purpose == PB_ENUM(PURPOSE, DEEP_TEST);
    bool is_idle = lattice__list_is_empty(&gpu->stays) && !may_have_foreign_job(probing, gpu);
    return (!needs_idle_gpu || is_idle) && has_come(probing, order->retry_ms);
}

/* The vendor's tool takes one GPU of a host at a time. */
static bool is_diagnosing(const struct lattice__probing *probing)
{
    FOR_EACH_GPU (gpu, probing) {
        if (gpu->run.purpose && !gpu->run.request.probe)
            return true;
    }
    return false;
}

/* True if the GPU is spoken for. */
static bool start_single(struct lattice__probing *probing, struct lattice__probed_gpu *gpu,
                         enum use use)
{
    struct lattice__order *diagnostic = NULL;
    for (size_t i = 0; i < gpu->order_count; i++) {
        struct lattice__order *order = &gpu->orders[i];
        if (order->run_count || is_repeated(order->purpose, order->probe) ||
            !may_run(probing, gpu, order))
            continue;
        if (order->probe) {
            start_order(probing, gpu, order, use);
            return true;
        }
        diagnostic = order;
    }
    if (!diagnostic || is_diagnosing(probing))
        return false;
    if (lattice__run_release(probing, gpu) ||
        has_come(probing, gpu->release_ms + LATTICE__RELEASE_MS))
        start_order(probing, gpu, diagnostic, use);
    return true;
}

static bool has_repeats(const struct lattice__probed_gpu *gpu)
{
    for (size_t i = 0; i < gpu->order_count; i++) {
        if (is_repeated(gpu->orders[i].purpose, gpu->orders[i].probe))
            return true;
    }
    return false;
}

static uint64_t next_repeat_ms(const struct lattice__probing *probing,
                               const struct lattice__probed_gpu *gpu, enum use use)
{
    uint64_t gap_ms = SHORTEST_REPEAT_MS, sharers = 0;
    if (probing->is_simulated) {
        FOR_EACH_GPU (each, probing)
            sharers += has_repeats(each);
        gap_ms = GREATER(gap_ms, gpu->repeat_us * SIMULATED_SHARE_PARTS / 1000) * sharers;
    }
    if (use == BESIDE_JOB)
        gap_ms = GREATER(gap_ms, 60000 / probing->burst_runs_per_minute);
    /* By now the server has all that a verdict needs, and it commits each further finding. */
    uint64_t excess = gpu->failure_count - LESSER(gpu->failure_count, FAILURES_AT_FULL_SPEED);
    uint64_t calm_ms = excess ? gpu->failure_ms + (UINT64_C(50) << LESSER(excess, 7)) : 0;
    return GREATER(gpu->repeat_start_ms + gap_ms, calm_ms);
}

static void start_repeat(struct lattice__probing *probing, struct lattice__probed_gpu *gpu,
                         enum use use)
{
    struct lattice__order *next = NULL;
    for (size_t i = 0; i < gpu->order_count; i++) {
        struct lattice__order *order = &gpu->orders[i];
        /* One that has had its runs only idles on, in case no server is there to end it. */
        if (is_repeated(order->purpose, order->probe) && may_run(probing, gpu, order) &&
            (order->runs_left || has_come(probing, order->last_ms + SPENT_REPEAT_MS)) &&
            (!next || order->last_ms < next->last_ms))
            next = order;
    }
    if (next && has_come(probing, next_repeat_ms(probing, gpu, use)))
        start_order(probing, gpu, next, use);
}

/* Distrust weighs lateness and does not outrank it, so that no GPU is left out for good. */
static double urgency_of(struct lattice__probing *probing, const struct lattice__probed_gpu *gpu,
                         size_t slot)
{
    uint64_t period_ms = probing->periods_ms[slot], last_ms = gpu->scheduled[slot].time_ms;
    if (!period_ms || (last_ms && !has_come(probing, last_ms + period_ms)))
        return 0;
    double lateness = last_ms ? (double)(probing->now_ms - last_ms) / (double)period_ms : 1e12;
    return lateness * (1.01 - gpu->score) * (gpu->state == PB_ENUM(TRUST_STATE, SUSPECT) ? 4 : 1);
}

static bool start_most_urgent(struct lattice__probing *probing)
{
    struct lattice__probed_gpu *best = NULL;
    size_t slot = 0;
    double most = 0;
    FOR_EACH_GPU (gpu, probing) {
        if (is_held(gpu) || use_of(probing, gpu) == UNAVAILABLE)
            continue;
        for (size_t i = 0; i < LATTICE_PROBE_COUNT; i++) {
            double urgency = urgency_of(probing, gpu, i);
            if (urgency > most) {
                most = urgency;
                best = gpu;
                slot = i;
            }
        }
    }
    if (!best)
        return false;
    uint32_t probe = (uint32_t)slot + 1;
    uint64_t seed =
        take_seed(probing, probe, best->scheduled[slot].seed == probing->seeds[slot].present);
    best->scheduled[slot].seed = seed;
    best->scheduled[slot].time_ms = probing->now_ms;
    lattice_probe_request request = { .probe = probe,
                                      .flags = flags_for(use_of(probing, best)),
                                      .seed = seed };
    lattice__run_start(probing, best,
                       (struct lattice__run){ PB_ENUM(PURPOSE, SCHEDULED), request });
    return true;
}

/* Repeats and the schedule take turns on a GPU, since a small budget would starve the second. */
static void start_orders(struct lattice__probing *probing, bool has_schedule_had_its_turn)
{
    FOR_EACH_GPU (gpu, probing) {
        enum use use = gpu->order_count ? use_of(probing, gpu) : UNAVAILABLE;
        if (use != UNAVAILABLE && !start_single(probing, gpu, use) &&
            (has_schedule_had_its_turn || !gpu->has_just_repeated))
            start_repeat(probing, gpu, use);
    }
}

void lattice__probing_choose(struct lattice__probing *probing)
{
    start_orders(probing, false);
    size_t count = 0;
    FOR_EACH_GPU (gpu, probing)
        count += gpu->run.purpose == PB_ENUM(PURPOSE, SCHEDULED);
    while (count < MOST_SCHEDULED_AT_ONCE && start_most_urgent(probing))
        count++;
    start_orders(probing, true);
}
