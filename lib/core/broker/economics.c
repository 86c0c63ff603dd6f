/* A checkpoint's value and its cost, and whose turn it is. */
#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "core/broker/model.h"

/* How often a job that others wait for is stopped with no time for a checkpoint, an hour. */
#define SUDDEN_STOP_RATE (1 / 24.0)
#define GIB 1073741824.0
/* Far beyond any job, and within a uint64_t. */
#define NEVER_MS 1e18

static bool is_fraction(double value)
{
    return value >= 0 && value <= 1;
}

static lattice_status read_job(const lattice_broker_job *jobs, size_t index,
                               lattice_broker_job *job, lattice_error *error)
{
    const void *given = (const char *)jobs + index * jobs->size;
    TRY(lattice__options_copy(job, sizeof(*job), given, error));
    if (!isfinite(job->failure_rate) || job->failure_rate < 0)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give faults an hour.",
                             "job %zu has the failure rate %g", index, job->failure_rate);
    if (!is_fraction(job->demand) || !is_fraction(job->backlog))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Each runs from 0 to 1.",
                             "job %zu has the demand %g and the backlog %g", index, job->demand,
                             job->backlog);
    return LATTICE_OK;
}

/* The chance of a stop within `hours`, summed over them: the work that it is expected to destroy
 * before a checkpoint. It grows as rate * hours^2 / 2 while stops are rare. */
static double work_at_risk(double rate, double hours)
{
    double stops = rate * hours;
    return stops < 1e-4 ? stops * hours / 2 : hours + expm1(-stops) / rate;
}

/* Its inverse, by Newton's method. It is convex, so that closes in from above. */
static double hours_to_risk(double rate, double risk_hours)
{
    double hours = sqrt(2 * risk_hours / rate) + risk_hours;
    for (int i = 0; i < 4; i++)
        hours -= (work_at_risk(rate, hours) - risk_hours) / -expm1(-rate * hours);
    return hours;
}

static uint64_t interval_for(const lattice_broker_options *options, double rate, double cost_hours,
                             double write_hours)
{
    double ms = NEVER_MS;
    /* A fault during the write destroys the same work, so the write counts towards the interval. */
    if (rate > 1e-12 && isfinite(cost_hours))
        ms = fmin((hours_to_risk(rate, cost_hours) - write_hours) * HOUR_MS, NEVER_MS);
    uint64_t interval_ms = GREATER((uint64_t)fmax(ms, 0), options->shortest_interval_ms);
    return options->longest_interval_ms ? LESSER(interval_ms, options->longest_interval_ms)
                                        : interval_ms;
}

/* Room for a write that takes twice as long, and for one turn to be missed. */
static double last_margin_ms(const lattice_broker_options *options,
                             const lattice_broker_assessment *found)
{
    return 2 * ((double)found->write_ms + (double)options->evaluation_interval_ms);
}

static lattice_broker_advice advise(const lattice_broker_options *options,
                                    const lattice_broker_job *job,
                                    const lattice_broker_assessment *found)
{
    if (job->is_writing || job->has_no_storage)
        return LATTICE_BROKER_WAIT;
    double margin_ms = last_margin_ms(options, found);
    bool is_ending = job->remaining_ms && (double)job->remaining_ms <= margin_ms;
    if (is_ending && (double)job->unsaved_ms > margin_ms)
        return LATTICE_BROKER_LAST_CHANCE;
    if (job->is_alarmed)
        return LATTICE_BROKER_ALARMED;
    if (is_ending || job->unsaved_ms < found->interval_ms)
        return LATTICE_BROKER_WAIT;
    return found->value >= found->cost || !options->longest_interval_ms ||
                   job->unsaved_ms < options->longest_interval_ms
               ? LATTICE_BROKER_WORTH_IT
               : LATTICE_BROKER_OVERDUE;
}

static void foretell(const lattice_broker_options *options, const lattice_broker_job *job,
                     lattice_broker_assessment *found)
{
    found->is_last = found->advice == LATTICE_BROKER_LAST_CHANCE;
    if (found->advice != LATTICE_BROKER_WAIT)
        return;
    found->due_in_ms = UINT64_MAX;
    if (job->is_writing || job->has_no_storage)
        return;
    double margin_ms = last_margin_ms(options, found), unsaved_ms = (double)job->unsaved_ms;
    double remaining_ms = job->remaining_ms ? (double)job->remaining_ms : INFINITY;
    double usual_ms = fmax((double)found->interval_ms - unsaved_ms, 0);
    double last_ms = fmax(remaining_ms - margin_ms, margin_ms - unsaved_ms);
    if (usual_ms < remaining_ms - margin_ms) {
        found->due_in_ms = found->interval_ms - job->unsaved_ms;
    } else if (last_ms < remaining_ms) {
        found->due_in_ms = (uint64_t)fmin(last_ms, NEVER_MS);
        found->is_last = 1;
    }
}

static lattice_broker_assessment assess(const lattice_broker_options *options,
                                        const lattice_broker_job *job)
{
    double gpus = (double)GREATER(job->gpus, 1);
    double guess_ms = 1000 * fmax((double)job->size_bytes / (double)options->write_bandwidth, 1);
    lattice_broker_assessment found = {
        .write_ms = job->write_ms ? job->write_ms : (uint64_t)fmin(guess_ms, NEVER_MS),
        .storage_cost = (double)job->size_bytes / GIB * options->storage_cost,
    };
    found.compute_waste = job->has_no_storage ? INFINITY : gpus * (double)found.write_ms / 1000;
    found.cost = found.compute_waste + found.storage_cost;

    double stop_rate = job->demand * SUDDEN_STOP_RATE;
    double rate = job->failure_rate + stop_rate * (1 + job->backlog);
    double write_hours = (double)found.write_ms / HOUR_MS;
    found.value = gpus * 3600 * work_at_risk(rate, (double)job->unsaved_ms / HOUR_MS + write_hours);
    if (rate > 0) {
        found.recompute_saved = found.value * job->failure_rate / rate;
        found.preemptability = found.value * stop_rate / rate;
        found.backlog_relief = found.preemptability * job->backlog;
    }
    found.interval_ms = interval_for(options, rate, found.cost / gpus / 3600, write_hours);
    found.advice = advise(options, job, &found);
    foretell(options, job, &found);
    return found;
}

struct candidate {
    lattice_broker_assessment found;
    size_t index;
    double bytes_per_second;
};

static int urgency_of(lattice_broker_advice advice)
{
    return advice == LATTICE_BROKER_LAST_CHANCE ? 2 : advice == LATTICE_BROKER_ALARMED;
}

/* Value grows faster than cost, so nobody waits for ever. */
static int most_pressing_first(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    int by_urgency = urgency_of(b->found.advice) - urgency_of(a->found.advice);
    if (by_urgency)
        return by_urgency;
    double a_gain = a->found.value - a->found.cost, b_gain = b->found.value - b->found.cost;
    if (a_gain != b_gain)
        return a_gain > b_gain ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

struct load {
    uint64_t writes;
    double bytes_per_second;
};

static void choose(const lattice_broker_options *options, struct load load,
                   struct candidate *candidates, size_t count)
{
    qsort(candidates, count, sizeof(*candidates), most_pressing_first);
    bool is_full = false;
    for (struct candidate *next = candidates; next < candidates + count; next++) {
        if (next->found.advice == LATTICE_BROKER_WAIT)
            continue;
        /* None overtakes a larger one that does not fit yet. */
        is_full |= load.writes >= options->concurrent_writes ||
                   (load.writes && load.bytes_per_second + next->bytes_per_second >
                                       (double)options->write_bandwidth);
        /* A last chance cannot wait its turn. */
        next->found.is_chosen = !is_full || next->found.advice == LATTICE_BROKER_LAST_CHANCE;
        if (next->found.is_chosen)
            load = (struct load){ load.writes + 1, load.bytes_per_second + next->bytes_per_second };
    }
}

lattice_status lattice_broker_assess(const lattice_broker *broker, const lattice_broker_job *jobs,
                                     size_t count, lattice_broker_assessment *assessments,
                                     lattice_error *error)
{
    if (count == 0)
        return LATTICE_OK;
    if (!jobs || !assessments || jobs->size < sizeof(size_t) || jobs->size % sizeof(size_t))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Set each job's size to its sizeof.",
                             "the jobs or their assessments are NULL, or have no size");
    OWNED(lattice_free) struct candidate *candidates = lattice__calloc(count, sizeof(*candidates));
    if (!candidates)
        return lattice__fail_nomem(error);
    struct load load = { 0 };
    for (size_t i = 0; i < count; i++) {
        lattice_broker_job job;
        TRY(read_job(jobs, i, &job, error));
        lattice_broker_assessment found = assess(&broker->options, &job);
        double bytes_per_second = (double)job.size_bytes * 1000 / (double)found.write_ms;
        candidates[i] = (struct candidate){ found, i, bytes_per_second };
        if (job.is_writing && !job.has_no_storage)
            load = (struct load){ load.writes + 1, load.bytes_per_second + bytes_per_second };
    }
    choose(&broker->options, load, candidates, count);
    for (size_t i = 0; i < count; i++)
        assessments[candidates[i].index] = candidates[i].found;
    return LATTICE_OK;
}
