/* Turns a trace and the options into a scheduler, and the jobs and faults that will come to it. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"
#include "core/replay/figures.h"
#include "core/replay/incidents.h"

static const char *or_empty(const char *name)
{
    return name ? name : "";
}

static lattice_status take_options(struct lattice__simulation *sim,
                                   const lattice_replay_options *given, lattice_error *error)
{
    lattice_replay_options *options = &sim->options;
    TRY(lattice__options_copy(options, sizeof(*options), given, error));
    if (options->policy > LATTICE_POLICY_EASY ||
        !lattice__replay_policy_name((lattice_policy)options->policy))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Choose BACKFILL, EASY or FIFO; describe a vCluster for the others.",
                             "that policy cannot be replayed");
    if (!lattice__replay_response_name(options->fault_response))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give a lattice_fault_response.",
                             "there is no such response to faults");
    if (options->first_job >= sim->trace->count)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "%s has no jobs to replay",
                             sim->trace->name);
    if (sim->trace->inventory.machine.count == 0)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Add nodes, or set their count.",
                             "%s has no nodes", sim->trace->name);
    if (GREATER(options->default_time_limit_ms, options->default_checkpoint_ms) > LATEST_MS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Check its unit.",
                             "a default is more than 3,000 years");
    if (!options->checkpoint_timeout_ms)
        options->checkpoint_timeout_ms = 10 * MINUTE_MS;
    sim->replay->target_wait_ms = options->target_wait_ms ? options->target_wait_ms : HOUR_MS;
    return LATTICE_OK;
}

static int compare_submissions(const void *a, const void *b)
{
    const struct lattice__trace_entry *first = *(const void *const *)a,
                                      *second = *(const void *const *)b;
    if (first->job.submit_time_ms != second->job.submit_time_ms)
        return first->job.submit_time_ms < second->job.submit_time_ms ? -1 : 1;
    if (first->rank != second->rank)
        return first->rank < second->rank ? -1 : 1;
    return (first > second) - (first < second);
}

static lattice_status order_jobs(struct lattice__simulation *sim, lattice_error *error)
{
    const lattice_trace *trace = sim->trace;
    const lattice_replay_options *options = &sim->options;
    size_t left = trace->count - options->first_job;
    size_t count = options->job_count ? LESSER(options->job_count, left) : left;
    OWNED(lattice_free)
    const struct lattice__trace_entry **order = lattice__calloc(trace->count, sizeof(*order));
    sim->jobs = lattice__arena_calloc(&sim->arena, count, sizeof(*sim->jobs));
    sim->running.items = lattice__arena_calloc(&sim->arena, count, sizeof(void *));
    if (!order || sim->arena.failed)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < trace->count; i++)
        order[i] = &trace->entries[i];
    qsort(order, trace->count, sizeof(*order), compare_submissions);

    size_t cut = 0, unlimited = 0;
    for (; sim->job_count < count; sim->job_count++) {
        struct lattice__sim_job *job = &sim->jobs[sim->job_count];
        job->entry = order[options->first_job + sim->job_count];
        const lattice_trace_job *given = &job->entry->job;
        job->time_limit_ms =
            given->time_limit_ms ? given->time_limit_ms : options->default_time_limit_ms;
        job->checkpoint_ms =
            given->checkpoint_ms ? given->checkpoint_ms : options->default_checkpoint_ms;
        job->run_ms =
            job->time_limit_ms ? LESSER(given->run_ms, job->time_limit_ms) : given->run_ms;
        cut += job->run_ms < given->run_ms;
        unlimited += job->time_limit_ms == 0;
    }
    if (cut)
        lattice__replay_note(sim->replay, "Jobs that ran past their time limit, and end at it: %s.",
                             lattice__figure((double)cut, UNIT_COUNT).text);
    if (unlimited)
        lattice__replay_note(sim->replay, "Jobs with no time limit, which hinders backfill: %s.",
                             lattice__figure((double)unlimited, UNIT_COUNT).text);
    return LATTICE_OK;
}

/* One stray date, as of 1970, makes nonsense of the load and the utilization. */
static void note_long_gap(struct lattice__simulation *sim)
{
    uint64_t span_ms = sim->jobs[sim->job_count - 1].entry->job.submit_time_ms -
                       sim->jobs[0].entry->job.submit_time_ms;
    for (size_t i = 1; i < sim->job_count; i++) {
        const lattice_trace_job *before = &sim->jobs[i - 1].entry->job,
                                *after = &sim->jobs[i].entry->job;
        uint64_t gap_ms = after->submit_time_ms - before->submit_time_ms;
        if (gap_ms > GREATER(span_ms / 2, 30 * DAY_MS))
            lattice__replay_note(sim->replay,
                                 "Most of the trace is a gap of %s between jobs %.40s and %.40s, "
                                 "which lowers the utilization. Check their dates.",
                                 lattice__figure((double)gap_ms / 1000, UNIT_SECONDS).text,
                                 before->id, after->id);
    }
}

/* Gives each distinct name an index, in the order in which they come. */
static size_t index_of(struct lattice__simulation *sim, struct lattice__map *names,
                       const char *name)
{
    size_t *index = lattice__map_get_name(names, or_empty(name));
    if (index)
        return *index;
    index = lattice__arena_memdup(&sim->arena, &names->count, sizeof(*index));
    if (index && lattice__map_put_name(names, or_empty(name), index))
        return *index;
    sim->arena.failed = true;
    return 0;
}

static lattice_status gather_tenants(struct lattice__simulation *sim, lattice_error *error)
{
    const struct lattice__inventory *inventory = &sim->trace->inventory;
    OWNED(lattice__map_clear) struct lattice__map names = { 0 };
    for (size_t i = 0; i < inventory->tenant_count; i++)
        index_of(sim, &names, inventory->tenants[i].name);
    for (size_t i = 0; i < sim->job_count; i++)
        index_of(sim, &names, sim->jobs[i].entry->job.tenant);
    sim->tenant_count = names.count;
    sim->tenants = lattice__arena_calloc(&sim->arena, names.count, sizeof(*sim->tenants));
    sim->meter.active = lattice__arena_calloc(&sim->arena, names.count, sizeof(void *));
    if (sim->arena.failed)
        return lattice__fail_nomem(error);

    double unclaimed = 1;
    size_t without_share = names.count;
    for (size_t i = 0; i < inventory->tenant_count; i++) {
        sim->tenants[i].settings = inventory->tenants[i];
        unclaimed -= inventory->tenants[i].target_share;
        without_share -= inventory->tenants[i].target_share > 0;
    }
    if (unclaimed < -1e-6)
        lattice__replay_note(sim->replay,
                             "The tenants' shares add up to %s, and leave others none.",
                             lattice__figure(1 - unclaimed, UNIT_PART).text);
    for (size_t i = 0; i < sim->job_count; i++) {
        const char *name = sim->jobs[i].entry->job.tenant;
        sim->jobs[i].tenant = &sim->tenants[index_of(sim, &names, name)];
        sim->jobs[i].tenant->settings.name = name;
    }
    for (size_t i = 0; i < sim->tenant_count; i++) {
        lattice_scheduler_tenant *settings = &sim->tenants[i].settings;
        settings->size = sizeof(*settings);
        if (settings->target_share == 0 && sim->tenant_count > 1)
            settings->target_share = fmax(unclaimed, 0) / (double)without_share;
        TRY(lattice_scheduler_set_tenant(sim->scheduler, settings, error));
    }
    return LATTICE_OK;
}

static lattice_status gather_vclusters(struct lattice__simulation *sim, lattice_error *error)
{
    const struct lattice__inventory *inventory = &sim->trace->inventory;
    bool from_jobs = inventory->vcluster_count == 0 && !sim->trace->has_partitions;
    OWNED(lattice__map_clear) struct lattice__map names = { 0 };
    for (size_t i = 0; i < inventory->vcluster_count; i++)
        index_of(sim, &names, inventory->vclusters[i].name);
    for (size_t i = 0; from_jobs && i < sim->job_count; i++)
        index_of(sim, &names, sim->jobs[i].entry->job.vcluster);
    sim->vcluster_count = GREATER(names.count, 1);
    sim->vclusters =
        lattice__arena_calloc(&sim->arena, sim->vcluster_count, sizeof(*sim->vclusters));
    if (sim->arena.failed)
        return lattice__fail_nomem(error);

    for (size_t i = 0; i < inventory->vcluster_count; i++)
        sim->vclusters[i].settings = inventory->vclusters[i];
    for (size_t i = 0; i < sim->job_count; i++) {
        const lattice_trace_job *given = &sim->jobs[i].entry->job;
        const size_t *index = lattice__map_get_name(&names, or_empty(given->vcluster));
        struct lattice__sim_vcluster *vcluster = &sim->vclusters[index ? *index : 0];
        if (from_jobs) {
            vcluster->settings.name = given->vcluster;
            if (given->flags & LATTICE_TRACE_JOB_SHARED)
                vcluster->settings.flags |= LATTICE_VCLUSTER_SHARED;
        }
        vcluster->jobs++;
        sim->jobs[i].vcluster = vcluster;
    }
    return LATTICE_OK;
}

static const lattice_replay_weights *weights_for(const struct lattice__simulation *sim,
                                                 const char *vcluster)
{
    const lattice_replay_weights *given = sim->options.weights, *found = NULL;
    for (size_t i = 0; i < sim->options.weights_count; i++) {
        if (strncmp(given[i].vcluster, or_empty(vcluster), sizeof(given->vcluster)) == 0)
            return &given[i];
        if (!*given[i].vcluster)
            found = &given[i];
    }
    /* One set of weights for one vCluster cannot be meant for another. */
    return sim->options.weights_count == 1 && sim->vcluster_count == 1 ? given : found;
}

static lattice_status fail_for_unused_weights(const struct lattice__simulation *sim,
                                              lattice_error *error)
{
    struct lattice__buffer names = { 0 };
    for (size_t i = 0; i < sim->vcluster_count; i++) {
        if (sim->vclusters[i].settings.name)
            lattice__buffer_format(&names, ", %s", sim->vclusters[i].settings.name);
    }
    lattice__describe(error, LATTICE_ERR_INVALID, "Give one set of weights.",
                      "the weights, such as those of \"%.80s\", are for no vCluster of %s",
                      sim->options.weights->vcluster, sim->trace->name);
    if (names.data)
        lattice__error_set_hint(error, "It has %s.", names.data + 2);
    lattice__buffer_clear(&names);
    return LATTICE_ERR_INVALID;
}

static lattice_status set_vclusters(struct lattice__simulation *sim, lattice_error *error)
{
    size_t weighted = 0;
    for (size_t i = 0; i < sim->vcluster_count; i++) {
        struct lattice__sim_vcluster *vcluster = &sim->vclusters[i];
        lattice_scheduler_vcluster *settings = &vcluster->settings;
        const lattice_replay_weights *given = weights_for(sim, settings->name);
        weighted += given != NULL;
        vcluster->weights = given ? given->weights
                            : settings->weights
                                ? *settings->weights
                                : *lattice_cost_get_weights(LATTICE_PROFILE_HPC_BATCH);
        settings->size = sizeof(*settings);
        settings->weights = &vcluster->weights;
        if (settings->policy == LATTICE_POLICY_BACKFILL)
            settings->policy = (uint32_t)sim->options.policy;
        if (settings->flags & LATTICE_VCLUSTER_SHARED && sim->trace->inventory.machine.is_plain) {
            settings->flags &= ~(uint32_t)LATTICE_VCLUSTER_SHARED;
            lattice__replay_note(sim->replay, "Shared jobs take whole nodes, since the nodes' CPUs "
                                              "and GPUs are not described.");
        }
        TRY(lattice_scheduler_set_vcluster(sim->scheduler, settings, error));
    }
    if (sim->options.weights_count && !weighted)
        return fail_for_unused_weights(sim, error);
    if (weighted < sim->options.weights_count)
        lattice__replay_note(sim->replay, "Sets of weights that are for no vCluster here: %zu.",
                             sim->options.weights_count - weighted);
    if (weighted && sim->options.policy != LATTICE_POLICY_BACKFILL)
        lattice__replay_note(sim->replay, "This policy goes by submission, whatever the weights.");
    return LATTICE_OK;
}

static int compare_faults(const void *a, const void *b)
{
    const struct lattice__sim_fault *first = a, *second = b;
    if (first->time_ms != second->time_ms)
        return first->time_ms < second->time_ms ? -1 : 1;
    if (first->node != second->node)
        return first->node < second->node ? -1 : 1;
    return first->is_repair - second->is_repair;
}

static lattice_status order_faults(struct lattice__simulation *sim, lattice_error *error)
{
    const lattice_trace *trace = sim->trace;
    const struct lattice__machine *machine = &trace->inventory.machine;
    if (trace->fault_count == 0)
        return LATTICE_OK;
    sim->faults = lattice__arena_calloc(&sim->arena, 2 * trace->fault_count, sizeof(*sim->faults));
    sim->open_faults = lattice__arena_calloc(&sim->arena, machine->count, sizeof(uint32_t));
    if (sim->arena.failed)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < trace->fault_count; i++) {
        const struct lattice__fault *fault = &trace->faults[i];
        size_t node;
        uint64_t start_ms = trace->first_submit_ms + fault->after_ms;
        uint64_t end_ms = start_ms + fault->down_ms;
        TRY(lattice__trace_find_faulty(trace, fault, &node, error));
        if (fault->down_ms && end_ms <= sim->meter.start_ms)
            continue;
        sim->faults[sim->fault_count++] = (struct lattice__sim_fault){ start_ms, node, false };
        if (fault->down_ms)
            sim->faults[sim->fault_count++] = (struct lattice__sim_fault){ end_ms, node, true };
    }
    qsort(sim->faults, sim->fault_count, sizeof(*sim->faults), compare_faults);
    return LATTICE_OK;
}

lattice_status lattice__simulation_prepare(struct lattice__simulation *sim,
                                           const lattice_replay_options *options,
                                           lattice_error *error)
{
    sim->replay = lattice__replay_new();
    if (!sim->replay)
        return lattice__fail_nomem(error);
    TRY(take_options(sim, options, error));
    for (size_t i = 0; i < NOTE_COUNT; i++) {
        if (*sim->trace->notes[i])
            lattice__replay_note(sim->replay, "%s", sim->trace->notes[i]);
    }
    TRY(order_jobs(sim, error));
    note_long_gap(sim);
    TRY(lattice_scheduler_new(NULL, &sim->scheduler, error));
    TRY(gather_tenants(sim, error));
    TRY(gather_vclusters(sim, error));
    TRY(set_vclusters(sim, error));

    struct lattice__meter *meter = &sim->meter;
    const struct lattice__machine *machine = &sim->trace->inventory.machine;
    for (size_t i = 0; i < machine->count; i++) {
        TRY(lattice_scheduler_set_node(sim->scheduler, &machine->nodes[i], error));
        meter->up_nodes++;
        meter->up_gpus += machine->nodes[i].gpu_count;
    }
    sim->has_gpus = meter->up_gpus > 0;
    meter->start_ms = meter->now_ms = sim->jobs[0].entry->job.submit_time_ms;
    meter->full_ms = UINT64_MAX;
    meter->sample_ms = 1;
    return sim->options.fault_response == LATTICE_FAULTS_OUTAGE
               ? order_faults(sim, error)
               : lattice__incidents_prepare(sim, error);
}

void lattice__simulation_free(struct lattice__simulation *sim)
{
    for (size_t i = 0; i < sim->running.count; i++)
        lattice_free(((struct lattice__sim_job *)sim->running.items[i])->placement);
    if (sim->incidents)
        lattice__incidents_clear(sim->incidents);
    lattice_scheduler_free(sim->scheduler);
    lattice_replay_free(sim->replay);
    lattice__arena_clear(&sim->arena);
    lattice_free(sim);
}
