/* The regression workloads. doc/replay.md describes each, with its load. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "core/replay/trace.h"

enum {
    GPUS_PER_NODE = 4,
    NODES_PER_GROUP = 32,
    USERS_PER_STREAM = 6,
    MOST_STREAMS = 4,
};

/* Jobs of one kind, which arrive at random through a period until they make up their load. Sizes
 * are powers of two, and they and run times are spread evenly on a logarithmic scale. */
struct stream {
    const char *tenant;
    double load; /* Of all the nodes, through the period. */
    uint64_t from_ms, for_ms;
    uint32_t fewest_nodes, most_nodes;
    uint64_t shortest_ms, longest_ms;
    uint32_t priority_class;
    bool checkpoints, is_claim;
};

static const struct workload {
    lattice_workload about;
    uint32_t nodes;
    lattice_replay_threshold threshold;
    struct stream streams[MOST_STREAMS];
} workloads[] = {
    {
        { "steady-state", "simulation, training and services at a load of 0.95" },
        256,
        { LATTICE_MEASURE_UTILIZATION, 0.85 },
        {
            { "simulation", 0.55, 0, 60 * DAY_MS, 1, 128, 5 * MINUTE_MS, 12 * HOUR_MS },
            { "training", 0.30, 0, 60 * DAY_MS, 4, 64, HOUR_MS, 24 * HOUR_MS },
            { "services", 0.10, 0, 60 * DAY_MS, 1, 4, 6 * HOUR_MS, 48 * HOUR_MS },
        },
    },
    {
        { "burst", "a load of 0.85, and two hours of the whole cluster's work in ten minutes" },
        256,
        { LATTICE_MEASURE_P99_WAIT, 4 * 3600 },
        {
            { "regular", 0.85, 0, 7 * DAY_MS, 1, 64, 2 * MINUTE_MS, 2 * HOUR_MS },
            { "sweep", 12, 3 * DAY_MS, 10 * MINUTE_MS, 1, 4, 2 * MINUTE_MS, HOUR_MS },
        },
    },
    {
        { "unfair", "four equal tenants; one offers a load of 0.9, the others 0.2 each" },
        128,
        { LATTICE_MEASURE_SHARE_DEVIATION, 0.10 },
        {
            { "heavy", 0.90, 0, 7 * DAY_MS, 1, 32, 5 * MINUTE_MS, 4 * HOUR_MS },
            { "light-1", 0.20, 0, 7 * DAY_MS, 1, 32, 5 * MINUTE_MS, 4 * HOUR_MS },
            { "light-2", 0.20, 0, 7 * DAY_MS, 1, 32, 5 * MINUTE_MS, 4 * HOUR_MS },
            { "light-3", 0.20, 0, 7 * DAY_MS, 1, 32, 5 * MINUTE_MS, 4 * HOUR_MS },
        },
    },
    {
        { "sensitive-claim", "claims at a load of 0.05, amid batch work at 0.95" },
        256,
        { LATTICE_MEASURE_MAX_CLAIM_WAIT, 0 },
        {
            { "simulation", 0.95, 0, 14 * DAY_MS, 1, 64, 5 * MINUTE_MS, 8 * HOUR_MS },
            { "clinic", 0.05, 0, 14 * DAY_MS, 1, 16, HOUR_MS, 8 * HOUR_MS, 10, .is_claim = true },
        },
    },
    {
        { "preemption-heavy",
          "classes 1, 5 and 8 at a load of 1.05; some checkpoints are too slow" },
        256,
        { LATTICE_MEASURE_CHECKPOINT_SUCCESS, 0.95 },
        {
            { "sweeps", 0.60, 0, 14 * DAY_MS, 1, 32, 30 * MINUTE_MS, 12 * HOUR_MS, 1, true },
            { "production", 0.30, 0, 14 * DAY_MS, 2, 32, 30 * MINUTE_MS, 6 * HOUR_MS, 5, true },
            { "forecast", 0.15, 0, 14 * DAY_MS, 4, 32, 10 * MINUTE_MS, 2 * HOUR_MS, 8, true },
        },
    },
    {
        { "empty-to-full", "an idle cluster is given four days of work in five minutes" },
        1024,
        { LATTICE_MEASURE_RAMP_UP, 300 },
        {
            { "simulation", 1152, 0, 5 * MINUTE_MS, 1, 512, 10 * MINUTE_MS, 4 * HOUR_MS },
        },
    },
};

/* SplitMix64. */
double lattice__draw(uint64_t *state)
{
    uint64_t bits = *state += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

static double between(double least, double most, double place)
{
    return least * pow(most / least, place);
}

static uint64_t whole_seconds(double ms)
{
    return (uint64_t)(ms / 1000) * SECOND_MS;
}

/* Most take from 20 s to 5 minutes, and one in twelve more than the usual timeout. */
static uint64_t draw_checkpoint_ms(uint64_t *state)
{
    bool is_slow = lattice__draw(state) < 1.0 / 12;
    return whole_seconds(is_slow ? between(11 * MINUTE_MS, 30 * MINUTE_MS, lattice__draw(state))
                                 : between(20 * SECOND_MS, 5 * MINUTE_MS, lattice__draw(state)));
}

static lattice_status add_stream(lattice_trace *trace, const struct stream *stream, uint64_t *state,
                                 lattice_error *error)
{
    double work_ms = stream->load * (double)trace->inventory.machine.count * (double)stream->for_ms;
    int sizes = __builtin_ctz(stream->most_nodes / stream->fewest_nodes) + 1;
    while (work_ms > 0) {
        /* As in real logs, a user's run times resemble each other, and limits are generous. */
        int user = (int)(lattice__draw(state) * USERS_PER_STREAM);
        double habit = (user + 0.5) / USERS_PER_STREAM, place = (habit + lattice__draw(state)) / 2;
        char name[48];
        snprintf(name, sizeof(name), "%s-%d", stream->tenant, user + 1);
        lattice_trace_job job = {
            .size = sizeof(job),
            .tenant = stream->tenant,
            .user = name,
            .vcluster = stream->is_claim ? "sensitive" : "hpc-batch",
            .gpus = GPUS_PER_NODE,
            .priority_class = stream->priority_class,
        };
        job.nodes = stream->fewest_nodes << (int)(lattice__draw(state) * sizes);
        job.submit_time_ms =
            stream->from_ms + whole_seconds(lattice__draw(state) * (double)stream->for_ms);
        job.run_ms =
            whole_seconds(between((double)stream->shortest_ms, (double)stream->longest_ms, place));
        double limit_ms = (double)job.run_ms * between(1, 4, lattice__draw(state));
        job.time_limit_ms = (uint64_t)ceil(limit_ms / (15 * MINUTE_MS)) * 15 * MINUTE_MS;
        job.checkpoint_ms = stream->checkpoints ? draw_checkpoint_ms(state) : 0;
        TRY(lattice_trace_add_job(trace, &job, error));
        work_ms -= job.nodes * (double)job.run_ms;
    }
    return LATTICE_OK;
}

static lattice_status add_cluster(lattice_trace *trace, uint32_t nodes, lattice_error *error)
{
    for (uint32_t i = 0; i < nodes; i++) {
        char name[16], group[16];
        snprintf(name, sizeof(name), "n%" PRIu32, i + 1);
        snprintf(group, sizeof(group), "g%" PRIu32, i / NODES_PER_GROUP + 1);
        lattice_scheduler_node node = {
            .size = sizeof(node), .name = name, .topology_group = group, .gpu_count = GPUS_PER_NODE
        };
        TRY(lattice_trace_add_node(trace, &node, error));
    }
    lattice_scheduler_vcluster batch = { .size = sizeof(batch), .name = "hpc-batch" };
    lattice_scheduler_vcluster claims = { .size = sizeof(claims), .name = "sensitive" };
    claims.policy = LATTICE_POLICY_RESERVATION;
    TRY(lattice_trace_add_vcluster(trace, &batch, error));
    return lattice_trace_add_vcluster(trace, &claims, error);
}

const lattice_workload *lattice_workload_get(size_t index)
{
    return index < ARRAY_LENGTH(workloads) ? &workloads[index].about : NULL;
}

lattice_status lattice_trace_generate(const char *name, uint64_t seed, lattice_trace **out,
                                      lattice_error *error)
{
    const struct workload *workload = workloads, *end = workloads + ARRAY_LENGTH(workloads);
    struct lattice__spelling spelling = { .word = name };
    for (; workload < end && strcmp(workload->about.name, name) != 0; workload++)
        lattice__spelling_offer(&spelling, workload->about.name);
    if (workload == end) {
        lattice__describe(error, LATTICE_ERR_NOT_FOUND, "", "there is no workload \"%.80s\"", name);
        lattice__error_set_hint(error, spelling.nearest ? "Did you mean %s?" : "One is %s.",
                                spelling.nearest ? spelling.nearest : workloads->about.name);
        return LATTICE_ERR_NOT_FOUND;
    }

    char label[64];
    snprintf(label, sizeof(label), "%s, seed %" PRIu64, workload->about.name, seed);
    OWNED(lattice_trace_free) lattice_trace *trace = NULL;
    TRY(lattice_trace_new(label, &trace, error));
    trace->format = "workload";
    trace->threshold = &workload->threshold;
    TRY(add_cluster(trace, workload->nodes, error));
    for (size_t i = 0; i < MOST_STREAMS && workload->streams[i].tenant; i++)
        TRY(add_stream(trace, &workload->streams[i], &seed, error));
    *out = MOVE(trace);
    return LATTICE_OK;
}
