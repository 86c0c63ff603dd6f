#include "core/replay/outcome.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/order.h"
#include "base/text.h"

/* In the order of lattice_measure. */
static const struct lattice__measure measures[] = {
    { "jobs", "Workload", "Jobs", UNIT_COUNT, 0 },
    { "nodes", "Workload", "Nodes", UNIT_COUNT, 0 },
    { "offered_load", "Workload", "Offered load", UNIT_PART, 0 },
    { "makespan_seconds", "Utilization", "Time to the last end", UNIT_SECONDS, -1 },
    { "utilization", "Utilization", "Node utilization", UNIT_PART, 1 },
    { "node_hours", "Utilization", "Node-hours used", UNIT_NUMBER, 0 },
    { "gpu_hours", "Utilization", "GPU-hours used", UNIT_NUMBER, 0 },
    { "gpu_hours_available", "Utilization", "GPU-hours available", UNIT_NUMBER, 0 },
    { "gpu_utilization", "Utilization", "GPU utilization", UNIT_PART, 1 },
    { "ramp_up_seconds", "Utilization", "Ramp-up to 95% busy", UNIT_SECONDS, -1 },
    { "mean_bounded_slowdown", "Waiting", "Mean bounded slowdown", UNIT_NUMBER, -1 },
    { "mean_wait_seconds", "Waiting", "Mean wait", UNIT_SECONDS, -1 },
    { "p50_wait_seconds", "Waiting", "Wait, p50", UNIT_SECONDS, -1 },
    { "p95_wait_seconds", "Waiting", "Wait, p95", UNIT_SECONDS, -1 },
    { "p99_wait_seconds", "Waiting", "Wait, p99", UNIT_SECONDS, -1 },
    { "max_wait_seconds", "Waiting", "Longest wait", UNIT_SECONDS, -1 },
    { "within_target_wait", "Waiting", "Within the target wait", UNIT_PART, 1 },
    { "max_claim_wait_seconds", "Waiting", "Longest wait of a claim", UNIT_SECONDS, -1 },
    { "jain_index", "Fairness", "Jain's index", UNIT_NUMBER, 1 },
    { "max_share_deviation", "Fairness", "Largest share deviation", UNIT_PART, -1 },
    { "backfilled_jobs", "Backfill", "Backfilled jobs", UNIT_COUNT, 0 },
    { "idle_time_backfilled", "Backfill", "Idle time filled", UNIT_PART, 1 },
    { "preemptions", "Disruption", "Preemptions", UNIT_COUNT, -1 },
    { "preemptions_per_hour", "Disruption", "Preemptions an hour", UNIT_NUMBER, -1 },
    { "checkpoint_success_rate", "Disruption", "Checkpoint success", UNIT_PART, 1 },
    { "node_faults", "Disruption", "Node faults", UNIT_COUNT, 0 },
    { "fault_requeues", "Disruption", "Requeues by faults", UNIT_COUNT, -1 },
    { "lost_node_hours", "Disruption", "Node-hours lost", UNIT_NUMBER, -1 },
    { "lost_share", "Disruption", "Share of work lost", UNIT_PART, -1 },
    { "out_of_service_node_hours", "Health", "Node-hours out", UNIT_NUMBER, -1 },
    { "evictions", "Health", "Evictions", UNIT_COUNT, -1 },
    { "holds", "Health", "Holds of nodes", UNIT_COUNT, 0 },
    { "blame_holds", "Health", "Holds for failing jobs", UNIT_COUNT, 0 },
    { "false_holds", "Health", "False holds", UNIT_COUNT, -1 },
    { "job_holds", "Health", "Jobs wrongly held", UNIT_COUNT, -1 },
    { "breaker_trips", "Health", "Trips of the breaker", UNIT_COUNT, -1 },
};
_Static_assert(ARRAY_LENGTH(measures) == MEASURE_COUNT, "each measure has a row");

static const struct {
    const char *name;
    lattice_policy policy;
} policies[] = {
    { "lattice", LATTICE_POLICY_BACKFILL },
    { "easy", LATTICE_POLICY_EASY },
    { "fcfs", LATTICE_POLICY_FIFO },
};

const struct lattice__measure *lattice__measure_get(lattice_measure measure)
{
    return (size_t)measure < MEASURE_COUNT ? &measures[measure] : NULL;
}

const char *lattice_measure_name(lattice_measure measure)
{
    return lattice__measure_get(measure) ? measures[measure].name : NULL;
}

const char *lattice__replay_policy_name(lattice_policy policy)
{
    for (size_t i = 0; i < ARRAY_LENGTH(policies); i++) {
        if (policies[i].policy == policy)
            return policies[i].name;
    }
    return NULL;
}

lattice_status lattice_replay_parse_policy(const char *name, lattice_policy *policy,
                                           lattice_error *error)
{
    for (size_t i = 0; i < ARRAY_LENGTH(policies); i++) {
        if (strcasecmp(policies[i].name, name) == 0) {
            *policy = policies[i].policy;
            return LATTICE_OK;
        }
    }
    return lattice__fail(error, LATTICE_ERR_INVALID, "Choose fcfs, easy or lattice.",
                         "\"%.80s\" is not a policy", name);
}

const char *lattice__replay_response_name(uint64_t response)
{
    static const char *const names[] = { "outage", "manual", "health", "oracle" };
    return response < ARRAY_LENGTH(names) ? names[response] : NULL;
}

lattice_status lattice_replay_parse_response(const char *name, lattice_fault_response *response,
                                             lattice_error *error)
{
    for (unsigned each = 0; lattice__replay_response_name(each); each++) {
        if (strcasecmp(lattice__replay_response_name(each), name) == 0) {
            *response = (lattice_fault_response)each;
            return LATTICE_OK;
        }
    }
    return lattice__fail(error, LATTICE_ERR_INVALID, "Choose manual, health, oracle or outage.",
                         "\"%.80s\" is not a response to faults", name);
}

lattice_replay *lattice__replay_new(void)
{
    lattice_replay *replay = lattice__calloc(1, sizeof(*replay));
    for (size_t i = 0; replay && i < MEASURE_COUNT; i++)
        replay->measures[i] = NAN;
    return replay;
}

void lattice_replay_free(lattice_replay *replay)
{
    if (replay)
        lattice__arena_clear(&replay->arena);
    lattice_free(replay);
}

const char *lattice__replay_label(lattice_replay *replay, const char *text)
{
    char label[NOTE_BYTES];
    lattice__text_format(label, sizeof(label), "%s", text ? text : "");
    return lattice__arena_strdup(&replay->arena, label);
}

void lattice__replay_note(lattice_replay *replay, const char *format, ...)
{
    char note[NOTE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(note, sizeof(note), format, arguments);
    va_end(arguments);
    for (size_t i = 0; i < replay->note_count; i++) {
        if (replay->notes[i] && strcmp(replay->notes[i], note) == 0)
            return;
    }
    if (replay->note_count < MOST_NOTES)
        replay->notes[replay->note_count++] = lattice__arena_strdup(&replay->arena, note);
}

static bool is_in_class(const lattice_replay_job *job, int priority_class)
{
    return priority_class < 0 || job->priority_class == (uint32_t)priority_class;
}

uint64_t *lattice__replay_sort_waits(const lattice_replay *replay, int priority_class,
                                     size_t *count)
{
    uint64_t *waits = lattice__realloc(NULL, replay->job_count, sizeof(*waits));
    *count = 0;
    if (!waits)
        return NULL;
    for (size_t i = 0; i < replay->job_count; i++) {
        if (is_in_class(&replay->jobs[i], priority_class))
            waits[(*count)++] = replay->jobs[i].wait_ms;
    }
    qsort(waits, *count, sizeof(*waits), lattice__compare_uint64);
    return waits;
}

/* The least of them that `part` of them do not exceed. */
static double percentile_seconds(const uint64_t *sorted_ms, size_t count, double part)
{
    size_t rank = (size_t)ceil(part * (double)count - 1e-9);
    return (double)sorted_ms[GREATER(rank, 1) - 1] / 1000;
}

static bool summarise(const lattice_replay *replay, int priority_class, struct lattice__waits *out)
{
    size_t count;
    OWNED(lattice_free)
    uint64_t *waits = lattice__replay_sort_waits(replay, priority_class, &count);
    if (!waits || count == 0)
        return waits != NULL;
    double slowdown = 0, wait_ms = 0;
    for (size_t i = 0; i < replay->job_count; i++) {
        if (is_in_class(&replay->jobs[i], priority_class)) {
            slowdown += replay->jobs[i].bounded_slowdown;
            wait_ms += (double)replay->jobs[i].wait_ms;
        }
    }
    *out = (struct lattice__waits){
        .jobs = count,
        .slowdown = slowdown / (double)count,
        .mean = wait_ms / 1000 / (double)count,
        .p50 = percentile_seconds(waits, count, 0.50),
        .p95 = percentile_seconds(waits, count, 0.95),
        .p99 = percentile_seconds(waits, count, 0.99),
        .most = percentile_seconds(waits, count, 1),
    };
    return true;
}

bool lattice__replay_measure_waits(lattice_replay *replay)
{
    struct lattice__waits all = { 0 };
    if (!summarise(replay, -1, &all))
        return false;
    size_t within = 0, backfilled = 0, in_class[HIGHEST_CLASS + 1] = { 0 };
    for (size_t i = 0; i < replay->job_count; i++) {
        within += replay->jobs[i].wait_ms <= replay->target_wait_ms;
        backfilled += replay->jobs[i].is_backfilled;
        in_class[replay->jobs[i].priority_class]++;
    }
    for (int each = 0; each <= HIGHEST_CLASS; each++) {
        if (in_class[each] == all.jobs)
            replay->classes[each] = all;
        else if (in_class[each] && !summarise(replay, each, &replay->classes[each]))
            return false;
    }

    double *measure = replay->measures;
    measure[LATTICE_MEASURE_JOBS] = (double)all.jobs;
    measure[LATTICE_MEASURE_SLOWDOWN] = all.slowdown;
    measure[LATTICE_MEASURE_MEAN_WAIT] = all.mean;
    measure[LATTICE_MEASURE_P50_WAIT] = all.p50;
    measure[LATTICE_MEASURE_P95_WAIT] = all.p95;
    measure[LATTICE_MEASURE_P99_WAIT] = all.p99;
    measure[LATTICE_MEASURE_MAX_WAIT] = all.most;
    measure[LATTICE_MEASURE_WITHIN_TARGET] = (double)within / (double)all.jobs;
    measure[LATTICE_MEASURE_BACKFILLED_JOBS] = (double)backfilled;
    return true;
}

const char *lattice_replay_get_name(const lattice_replay *replay)
{
    return replay->name;
}

double lattice_replay_get_measure(const lattice_replay *replay, lattice_measure measure)
{
    return lattice__measure_get(measure) ? replay->measures[measure] : NAN;
}

uint64_t lattice_replay_get_slowest_step_us(const lattice_replay *replay)
{
    return replay->slowest_step_us;
}

size_t lattice_replay_get_jobs(const lattice_replay *replay, const lattice_replay_job **jobs)
{
    *jobs = replay->jobs;
    return replay->job_count;
}

size_t lattice_replay_get_samples(const lattice_replay *replay,
                                  const lattice_replay_sample **samples)
{
    *samples = replay->samples;
    return replay->sample_count;
}

size_t lattice_replay_get_tenants(const lattice_replay *replay,
                                  const lattice_replay_tenant **tenants)
{
    *tenants = replay->tenants;
    return replay->tenant_count;
}

size_t lattice_replay_get_skips(const lattice_replay *replay, const lattice_replay_skip **skips)
{
    *skips = replay->skips;
    return replay->skip_count;
}

size_t lattice_replay_get_notes(const lattice_replay *replay, const char *const **notes)
{
    *notes = replay->notes;
    return replay->note_count;
}

const lattice_replay_threshold *lattice_replay_get_threshold(const lattice_replay *replay)
{
    return replay->threshold;
}

const lattice_tuning *lattice_replay_get_tuning(const lattice_replay *replay)
{
    return replay->tuning;
}
