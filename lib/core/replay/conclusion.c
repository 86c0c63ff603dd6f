/* Turns a simulation that has run its course into a replay. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "core/replay/incidents.h"

static double ratio(double part, double whole)
{
    return whole > 0 ? part / whole : NAN;
}

static double bounded_slowdown(const struct lattice__sim_job *job)
{
    double turnaround_ms = (double)(job->due_ms - job->entry->job.submit_time_ms);
    return fmax(1, turnaround_ms / (double)GREATER(job->run_ms, 10 * SECOND_MS));
}

static void copy_jobs(const struct lattice__simulation *sim, lattice_replay *replay)
{
    double work_ms = 0, *claim_wait = &replay->measures[LATTICE_MEASURE_MAX_CLAIM_WAIT];
    for (const struct lattice__sim_job *job = sim->jobs; job < sim->jobs + sim->job_count; job++) {
        const lattice_trace_job *given = &job->entry->job;
        if (job->state != SIM_FINISHED)
            continue;
        lattice_replay_tenant *tenant = &replay->tenants[job->tenant - sim->tenants];
        replay->jobs[replay->job_count++] = (lattice_replay_job){
            .id = lattice__arena_strdup(&replay->arena, given->id),
            .trace_index = (size_t)(job->entry - sim->trace->entries),
            .submit_time_ms = given->submit_time_ms,
            .start_time_ms = job->start_ms,
            .end_time_ms = job->due_ms,
            .wait_ms = job->wait_ms,
            .run_ms = job->run_ms,
            .nodes = given->nodes,
            .priority_class = given->priority_class,
            .requeues = job->requeues,
            .is_backfilled = job->is_backfilled,
            .tenant = tenant->name,
            .bounded_slowdown = bounded_slowdown(job),
        };
        tenant->jobs++;
        tenant->mean_wait_seconds += (double)job->wait_ms / 1000;
        work_ms += job->nodes * (double)job->run_ms;
        if (job->vcluster->settings.policy == LATTICE_POLICY_RESERVATION)
            *claim_wait = fmax(*claim_wait, (double)job->wait_ms / 1000);
    }
    uint64_t span_ms =
        sim->jobs[sim->job_count - 1].entry->job.submit_time_ms - sim->meter.start_ms;
    replay->measures[LATTICE_MEASURE_OFFERED_LOAD] =
        ratio(work_ms, (double)span_ms * (double)sim->trace->inventory.machine.count);
}

static int compare_use(const void *a, const void *b)
{
    const lattice_replay_tenant *first = a, *second = b;
    if (first->node_hours != second->node_hours)
        return first->node_hours > second->node_hours ? -1 : 1;
    return strcmp(first->name, second->name);
}

static void measure_fairness(const struct lattice__simulation *sim, lattice_replay *replay)
{
    double contested = 0, sum = 0, squares = 0, competitors = 0, deviation = NAN;
    for (size_t i = 0; i < sim->tenant_count; i++)
        contested += sim->tenants[i].contested_used;
    for (size_t i = 0; i < sim->tenant_count; i++) {
        const struct lattice__sim_tenant *from = &sim->tenants[i];
        lattice_replay_tenant *tenant = &replay->tenants[i];
        tenant->node_hours = from->used / HOUR_MS;
        tenant->mean_wait_seconds = ratio(tenant->mean_wait_seconds, (double)tenant->jobs);
        tenant->target_share = from->settings.target_share;
        tenant->due_share = ratio(from->contested_due, contested);
        tenant->used_share = ratio(from->contested_used, contested);
        deviation = fmax(deviation, fabs(tenant->used_share - tenant->due_share));
        if (from->contested_due > 0) {
            double served = from->contested_used / from->contested_due;
            sum += served;
            squares += served * served;
            competitors++;
        }
    }
    replay->tenant_count = sim->tenant_count;
    replay->measures[LATTICE_MEASURE_JAIN_INDEX] = ratio(sum * sum, competitors * squares);
    replay->measures[LATTICE_MEASURE_SHARE_DEVIATION] = deviation;
    if (!replay->arena.failed)
        qsort(replay->tenants, replay->tenant_count, sizeof(*replay->tenants), compare_use);
}

static void copy_samples(const struct lattice__meter *meter, lattice_replay *replay)
{
    for (uint64_t time_ms = meter->start_ms; time_ms < meter->now_ms; time_ms += meter->sample_ms) {
        const lattice_replay_sample *sums = &meter->samples[replay->sample_count];
        double length_ms = (double)LESSER(meter->sample_ms, meter->now_ms - time_ms);
        replay->samples[replay->sample_count++] = (lattice_replay_sample){
            time_ms,
            fmax(sums->busy_nodes / length_ms, 0),
            sums->up_nodes / length_ms,
            sums->waiting_jobs / length_ms,
        };
    }
}

static void measure_use(const struct lattice__simulation *sim, double *measure)
{
    const struct lattice__meter *meter = &sim->meter;
    double makespan_ms = (double)(meter->now_ms - meter->start_ms);
    measure[LATTICE_MEASURE_NODES] = (double)sim->trace->inventory.machine.count;
    measure[LATTICE_MEASURE_MAKESPAN] = makespan_ms / 1000;
    measure[LATTICE_MEASURE_UTILIZATION] = ratio(meter->node_ms, meter->up_node_ms);
    measure[LATTICE_MEASURE_NODE_HOURS] = meter->node_ms / HOUR_MS;
    if (sim->has_gpus || meter->gpu_ms > 0)
        measure[LATTICE_MEASURE_GPU_HOURS] = meter->gpu_ms / HOUR_MS;
    if (sim->has_gpus)
        measure[LATTICE_MEASURE_GPU_HOURS_AVAILABLE] = meter->up_gpu_ms / HOUR_MS;
    measure[LATTICE_MEASURE_GPU_UTILIZATION] = ratio(meter->gpu_ms, meter->up_gpu_ms);
    if (meter->full_ms != UINT64_MAX)
        measure[LATTICE_MEASURE_RAMP_UP] = (double)(meter->full_ms - meter->start_ms) / 1000;
    measure[LATTICE_MEASURE_IDLE_FILLED] =
        ratio(meter->backfilled_ms, meter->backfilled_ms + meter->idle_ms);
    measure[LATTICE_MEASURE_PREEMPTIONS] = (double)sim->preemptions;
    measure[LATTICE_MEASURE_PREEMPTION_RATE] =
        ratio((double)sim->preemptions, makespan_ms / HOUR_MS);
    measure[LATTICE_MEASURE_CHECKPOINT_SUCCESS] =
        ratio((double)(sim->checkpoints - sim->late_checkpoints), (double)sim->checkpoints);
    if (sim->trace->fault_count) {
        measure[LATTICE_MEASURE_NODE_FAULTS] = (double)sim->node_faults;
        measure[LATTICE_MEASURE_FAULT_REQUEUES] = (double)sim->fault_requeues;
    }
    measure[LATTICE_MEASURE_LOST_NODE_HOURS] = sim->lost_node_ms / HOUR_MS;
    if (sim->incidents)
        lattice__incidents_measure(sim, measure);
}

static void describe_inputs(const struct lattice__simulation *sim, lattice_replay *replay)
{
    replay->policy = lattice__replay_policy_name((lattice_policy)sim->options.policy);
    const char *usual_name = sim->incidents
                                 ? lattice__replay_response_name(sim->options.fault_response)
                                 : replay->policy;
    replay->name =
        lattice__replay_label(replay, sim->options.name ? sim->options.name : usual_name);
    replay->trace_name = lattice__replay_label(replay, sim->trace->name);
    replay->trace_format = sim->trace->format;
    for (enum lattice__skip cause = 0; cause < SKIP_COUNT; cause++) {
        uint64_t rows = sim->trace->skipped[cause] + sim->skipped[cause];
        if (rows)
            replay->skips[replay->skip_count++] = lattice__skip_describe(cause, rows);
    }
    replay->vcluster_count = sim->vcluster_count;
    for (size_t i = 0, most_jobs = 0; i < sim->vcluster_count; i++) {
        const char *name = sim->vclusters[i].settings.name;
        if (sim->vclusters[i].jobs == 0)
            continue;
        if (sim->vclusters[i].jobs > most_jobs) {
            most_jobs = sim->vclusters[i].jobs;
            replay->busiest_vcluster = replay->weights_count;
        }
        lattice_replay_weights *used = &replay->weights[replay->weights_count++];
        lattice__text_format(used->vcluster, sizeof(used->vcluster), "%s", name ? name : "");
        used->weights = sim->vclusters[i].weights;
    }
}

/* A misspelt name, or a date on another clock, would otherwise pass for having had no effect. */
static void note_unused_inputs(const struct lattice__simulation *sim, lattice_replay *replay)
{
    for (size_t i = 0; i < sim->trace->inventory.tenant_count; i++) {
        const lattice_scheduler_tenant *tenant = &sim->tenants[i].settings;
        if (sim->tenants[i].used == 0 && tenant->name) {
            lattice__replay_note(replay,
                                 "The inventory has tenants that ran no job, such as \"%.80s\".",
                                 tenant->name);
            break;
        }
    }
    if (sim->trace->fault_count && sim->node_faults == 0)
        lattice__replay_note(replay, "No fault falls within the time of these jobs.");
}

/* A workload's jobs must all have run, or leaving the hard ones out would pass. */
static void judge(lattice_replay *replay, const lattice_replay_threshold *threshold)
{
    replay->threshold = lattice__arena_memdup(&replay->arena, threshold, sizeof(*threshold));
    if (!replay->threshold)
        return;
    double margin = (replay->measures[threshold->measure] - threshold->bound) *
                    lattice__measure_get(threshold->measure)->sense;
    replay->threshold->is_met =
        replay->skip_count == 0 && (threshold->bound == 0 ? margin >= 0 : margin > 0);
}

lattice_status lattice__simulation_conclude(struct lattice__simulation *sim, lattice_error *error)
{
    lattice_replay *replay = sim->replay;
    struct lattice__arena *arena = &replay->arena;
    replay->jobs = lattice__arena_calloc(arena, sim->job_count, sizeof(*replay->jobs));
    replay->tenants = lattice__arena_calloc(arena, sim->tenant_count, sizeof(*replay->tenants));
    replay->samples = lattice__arena_calloc(arena, SAMPLE_COUNT, sizeof(*replay->samples));
    replay->weights = lattice__arena_calloc(arena, sim->vcluster_count, sizeof(*replay->weights));
    if (arena->failed)
        return lattice__fail_nomem(error);

    for (size_t i = 0; i < sim->tenant_count; i++)
        replay->tenants[i].name = lattice__replay_label(replay, sim->tenants[i].settings.name);
    copy_jobs(sim, replay);
    if (replay->job_count == 0)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             sim->skipped[SKIP_DOES_NOT_FIT] ? replay->notes[replay->note_count - 1]
                                                             : "Check the nodes and the faults.",
                             "no job of %s can run on this cluster", sim->trace->name);
    describe_inputs(sim, replay);
    note_unused_inputs(sim, replay);
    copy_samples(&sim->meter, replay);
    measure_use(sim, replay->measures);
    measure_fairness(sim, replay);
    if (!lattice__replay_measure_waits(replay))
        return lattice__fail_nomem(error);
    if (sim->trace->threshold && sim->job_count == sim->trace->count)
        judge(replay, sim->trace->threshold);
    return arena->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}
