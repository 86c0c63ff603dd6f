/* Integrates over time what a simulated cluster uses, and what each tenant is due. */
#include <math.h>
#include <string.h>

#include "core/replay/simulation.h"

/* Lets a tenant with no share have what all the others leave. */
#define LEAST_SHARE 1e-9

static void count_tenant(struct lattice__meter *meter, struct lattice__sim_tenant *tenant, int sign)
{
    if (sign > 0 && tenant->live_jobs++ == 0) {
        tenant->active_place = meter->active_count;
        meter->active[meter->active_count++] = tenant;
    } else if (sign < 0 && --tenant->live_jobs == 0) {
        struct lattice__sim_tenant *last = meter->active[--meter->active_count];
        last->active_place = tenant->active_place;
        meter->active[last->active_place] = last;
    }
}

void lattice__meter_count(struct lattice__meter *meter, const struct lattice__sim_job *job,
                          int sign)
{
    double nodes = sign * job->nodes;
    if (job->state == SIM_WAITING) {
        meter->waiting_jobs += (size_t)sign;
        job->tenant->waiting_nodes += nodes;
    } else if (job->state == SIM_RUNNING || job->state == SIM_STOPPING) {
        meter->busy_nodes += nodes;
        meter->backfilled_nodes += job->is_backfilled ? nodes : 0;
        meter->busy_gpus += sign * job->gpus;
        job->tenant->busy_nodes += nodes;
    } else {
        return;
    }
    count_tenant(meter, job->tenant, sign);
}

static double weight_of(const struct lattice__sim_tenant *tenant)
{
    return GREATER(tenant->settings.target_share, LEAST_SHARE);
}

/* Divides the busy nodes by the tenants' shares, giving none more than it asks for. */
static void charge_fairly(struct lattice__meter *meter, double elapsed_ms)
{
    for (size_t i = 0; i < meter->active_count; i++) {
        meter->active[i]->is_satisfied = false;
        meter->active[i]->contested_used += meter->active[i]->busy_nodes * elapsed_ms;
    }
    double left = meter->busy_nodes, level = 0;
    for (bool changed = true; changed;) {
        double weight = 0;
        for (size_t i = 0; i < meter->active_count; i++)
            weight += meter->active[i]->is_satisfied ? 0 : weight_of(meter->active[i]);
        if (weight == 0)
            return;
        level = fmax(left, 0) / weight;
        changed = false;
        for (size_t i = 0; i < meter->active_count; i++) {
            struct lattice__sim_tenant *tenant = meter->active[i];
            double demand = tenant->busy_nodes + tenant->waiting_nodes;
            if (!tenant->is_satisfied && demand <= level * weight_of(tenant)) {
                tenant->is_satisfied = changed = true;
                tenant->contested_due += demand * elapsed_ms;
                left -= demand;
            }
        }
    }
    for (size_t i = 0; i < meter->active_count; i++) {
        if (!meter->active[i]->is_satisfied)
            meter->active[i]->contested_due += level * weight_of(meter->active[i]) * elapsed_ms;
    }
}

/* The end is not known in advance, so samples merge in pairs whenever they run out. */
static void widen_samples(struct lattice__meter *meter)
{
    for (size_t i = 0; i < SAMPLE_COUNT / 2; i++) {
        const lattice_replay_sample *pair = &meter->samples[2 * i];
        meter->samples[i] = (lattice_replay_sample){
            .busy_nodes = pair[0].busy_nodes + pair[1].busy_nodes,
            .up_nodes = pair[0].up_nodes + pair[1].up_nodes,
            .waiting_jobs = pair[0].waiting_jobs + pair[1].waiting_jobs,
        };
    }
    memset(meter->samples + SAMPLE_COUNT / 2, 0, sizeof(meter->samples) / 2);
    meter->sample_ms *= 2;
}

static void add_to_samples(struct lattice__meter *meter, uint64_t from_ms, uint64_t to_ms)
{
    while (to_ms > meter->sample_ms * SAMPLE_COUNT)
        widen_samples(meter);
    while (from_ms < to_ms) {
        uint64_t index = from_ms / meter->sample_ms;
        uint64_t end_ms = LESSER(to_ms, (index + 1) * meter->sample_ms);
        double elapsed_ms = (double)(end_ms - from_ms);
        meter->samples[index].busy_nodes += meter->busy_nodes * elapsed_ms;
        meter->samples[index].up_nodes += meter->up_nodes * elapsed_ms;
        meter->samples[index].waiting_jobs += (double)meter->waiting_jobs * elapsed_ms;
        from_ms = end_ms;
    }
}

void lattice__meter_advance(struct lattice__meter *meter, uint64_t now_ms)
{
    if (now_ms <= meter->now_ms)
        return;
    double elapsed_ms = (double)(now_ms - meter->now_ms);
    meter->node_ms += meter->busy_nodes * elapsed_ms;
    meter->up_node_ms += meter->up_nodes * elapsed_ms;
    meter->gpu_ms += meter->busy_gpus * elapsed_ms;
    meter->up_gpu_ms += meter->up_gpus * elapsed_ms;
    if (meter->full_ms == UINT64_MAX && meter->up_nodes > 0 &&
        meter->busy_nodes >= 0.95 * meter->up_nodes)
        meter->full_ms = meter->now_ms;
    if (meter->waiting_jobs > 0) {
        meter->backfilled_ms += meter->backfilled_nodes * elapsed_ms;
        meter->idle_ms += (meter->up_nodes - meter->busy_nodes) * elapsed_ms;
        if (meter->active_count > 1)
            charge_fairly(meter, elapsed_ms);
    }
    add_to_samples(meter, meter->now_ms - meter->start_ms, now_ms - meter->start_ms);
    meter->now_ms = now_ms;
}
