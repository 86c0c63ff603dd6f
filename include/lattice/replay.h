/* Replays a trace of jobs through the scheduler in simulated time, and measures the outcome. The
 * same inputs always give the same results. doc/replay.md has the formats and the model. */
#ifndef LATTICE_REPLAY_H
#define LATTICE_REPLAY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <lattice/cost.h>
#include <lattice/error.h>
#include <lattice/scheduler.h>

#ifdef __cplusplus
extern "C" {
#endif

/** A file, or bytes that stand for one. Either may be gzipped. */
typedef struct lattice_replay_input {
    size_t size;       /**< Set to sizeof(lattice_replay_input). */
    const char *path;  /**< With `bytes`, only a name for messages, which may be NULL. */
    const void *bytes; /**< NULL: read `path`. */
    size_t byte_count;
} lattice_replay_input;

/* Traces */

/** Jobs, the cluster that they run on, and its faults. Any number of threads may replay a trace
 *  while none changes it. A pointer argument must not be NULL unless the function says so. Calls
 *  copy what they need. One that fails changes nothing, and any may fail with NOMEM.
 *
 *  In the structs that the caller fills, zero and NULL select the defaults. */
typedef struct lattice_trace lattice_trace;

typedef struct lattice_trace_options {
    size_t size;                  /**< Set to sizeof(lattice_trace_options). */
    uint64_t processors_per_node; /**< For SWF; 0 selects 1. */
} lattice_trace_options;

/** Creates an empty trace. Release `*out` with lattice_trace_free(). @since 0.1 */
lattice_status lattice_trace_new(const char *name, lattice_trace **out, lattice_error *error);
/** Reads SWF, `sacct --parsable2` output or JSON lines, whichever it finds. Rows that it cannot
 *  use are counted. `options` may be NULL. Fails with NOT_FOUND, SYSTEM, CORRUPT, LIMIT past 4 GiB,
 *  or INVALID if there is no job. @since 0.1 */
lattice_status lattice_trace_read(const lattice_replay_input *input,
                                  const lattice_trace_options *options, lattice_trace **out,
                                  lattice_error *error);
/** Accepts NULL. @since 0.1 */
void lattice_trace_free(lattice_trace *trace);

/** Its layout never changes. */
typedef struct lattice_workload {
    const char *name;
    const char *description;
} lattice_workload;

/** The regression workloads, from index 0, and then NULL. @since 0.1 */
const lattice_workload *lattice_workload_get(size_t index);
/** Makes one, with its cluster and its threshold. Fails with NOT_FOUND. @since 0.1 */
lattice_status lattice_trace_generate(const char *name, uint64_t seed, lattice_trace **out,
                                      lattice_error *error);

typedef enum lattice_trace_job_flag {
    LATTICE_TRACE_JOB_SHARED = 1,    /**< Its vCluster shares nodes, unless it is described. */
    LATTICE_TRACE_JOB_EXCLUSIVE = 2, /**< It takes whole nodes in a shared vCluster too. */
    LATTICE_TRACE_JOB_NO_PREEMPT = 4,
} lattice_trace_job_flag;

typedef struct lattice_trace_job {
    size_t size;    /**< Set to sizeof(lattice_trace_job). */
    const char *id; /**< NULL: its place in the trace, from 1. */
    const char *tenant;
    const char *user;
    const char *vcluster;
    uint64_t submit_time_ms;
    uint64_t run_ms;        /**< The scheduler learns it only when the job ends. */
    uint64_t time_limit_ms; /**< 0: none. A longer run is cut to it. */
    uint64_t checkpoint_ms; /**< How long it takes to save its work; 0: it cannot. */
    const char *gpu_type;   /**< These four are for each node. */
    uint64_t memory_bytes;
    uint32_t cpus;
    uint32_t gpus;
    uint32_t nodes;          /**< 0 selects 1. */
    uint32_t priority_class; /**< 0 to 10. */
    uint64_t flags;          /**< lattice_trace_job_flag values. */
} lattice_trace_job;

/** Jobs may come in any order. Fails with INVALID, as for a run time of 0. @since 0.1 */
lattice_status lattice_trace_add_job(lattice_trace *trace, const lattice_trace_job *job,
                                     lattice_error *error);
/** @since 0.1 */
const char *lattice_trace_get_name(const lattice_trace *trace);
/** @since 0.1 */
size_t lattice_trace_count_nodes(const lattice_trace *trace);
/** @since 0.1 */
size_t lattice_trace_count_jobs(const lattice_trace *trace);
/** Lent until the trace changes. NULL past the last. @since 0.1 */
const lattice_trace_job *lattice_trace_get_job(const lattice_trace *trace, size_t index);

/** Replaces the nodes with `count` plain ones, n1 and up, each of which suits any job. Fails with
 *  INVALID unless that is from 1 to 1,000,000. @since 0.1 */
lattice_status lattice_trace_set_node_count(lattice_trace *trace, uint64_t count,
                                            lattice_error *error);
/** The first of these replaces plain nodes. Fails with INVALID, EXISTS or LIMIT. @since 0.1 */
lattice_status lattice_trace_add_node(lattice_trace *trace, const lattice_scheduler_node *node,
                                      lattice_error *error);
/** Tenants that have no target share divide what the others leave. Fails with EXISTS. @since 0.1 */
lattice_status lattice_trace_add_tenant(lattice_trace *trace,
                                        const lattice_scheduler_tenant *tenant,
                                        lattice_error *error);
/** The first also takes the jobs that name none of these. Fails with INVALID or EXISTS.
 *  @since 0.1 */
lattice_status lattice_trace_add_vcluster(lattice_trace *trace,
                                          const lattice_scheduler_vcluster *vcluster,
                                          lattice_error *error);
/** Reads an inventory, and replaces whichever of the nodes, the tenants and the vClusters it has.
 *  Fails as lattice_trace_read() does. @since 0.1 */
lattice_status lattice_trace_read_nodes(lattice_trace *trace, const lattice_replay_input *input,
                                        lattice_error *error);

/** Takes a node down, `after_ms` after the trace's first submission, and for good if `down_ms` is
 *  0. Its jobs lose their unsaved work, and wait again. Fails with INVALID. @since 0.1 */
lattice_status lattice_trace_add_fault(lattice_trace *trace, const char *node, uint64_t after_ms,
                                       uint64_t down_ms, lattice_error *error);
/** The same, with the class by which the assumptions know it, which may be NULL. @since 0.1 */
lattice_status lattice_trace_add_fault_of_class(lattice_trace *trace, const char *node,
                                                const char *fault_class, uint64_t after_ms,
                                                uint64_t down_ms, lattice_error *error);
/** Adds the faults of a file. Set the nodes and the jobs first. Fails as lattice_trace_read() does.
 *  @since 0.1 */
lattice_status lattice_trace_read_faults(lattice_trace *trace, const lattice_replay_input *input,
                                         lattice_error *error);
/** Replaces what is assumed of faults, monitors and people, with the defaults for whatever the file
 *  leaves out: see doc/fault-replay.md. Fails as lattice_trace_read() does. @since 0.1 */
lattice_status lattice_trace_read_assumptions(lattice_trace *trace,
                                              const lattice_replay_input *input,
                                              lattice_error *error);
/** Replaces the policies of LATTICE_FAULTS_HEALTH with a file such as a server loads. Fails as
 *  lattice_trace_read() does. @since 0.1 */
lattice_status lattice_trace_read_health_policies(lattice_trace *trace,
                                                  const lattice_replay_input *input,
                                                  lattice_error *error);

/* Replays */

/** The outcome of one replay. It never changes, and does not need its trace. */
typedef struct lattice_replay lattice_replay;

/** Its layout never changes. */
typedef struct lattice_replay_weights {
    char vcluster[128]; /**< Empty: every one that has no other weights here. */
    lattice_cost_weights weights;
} lattice_replay_weights;

/** Reads a file of weights. Release `*weights` with lattice_free(). Fails as lattice_trace_read()
 *  does. @since 0.1 */
lattice_status lattice_replay_read_weights(const lattice_replay_input *input,
                                           lattice_replay_weights **weights, size_t *count,
                                           lattice_error *error);

/** Is told the part that is done, from 0 to 1. Returning false cancels the call. It may call
 *  anything but what changes the trace. */
typedef bool (*lattice_replay_progress_fn)(double done, void *userdata);
/** Gives a time in microseconds that never goes back. */
typedef uint64_t (*lattice_replay_clock_fn)(void *userdata);
/** Such a clock: the system's monotonic one. It ignores `userdata`. @since 0.1 */
uint64_t lattice_replay_read_clock_us(void *userdata);

/** What takes a faulty node out of service. All but the first follow the trace's assumptions. */
typedef enum lattice_fault_response {
    LATTICE_FAULTS_OUTAGE = 0, /**< Every fault takes its node down, whatever its class. */
    LATTICE_FAULTS_MANUAL = 1, /**< A person, some time after it has killed a job. */
    LATTICE_FAULTS_HEALTH = 2, /**< The engine of health.h, or else that person. */
    LATTICE_FAULTS_ORACLE = 3, /**< It leaves the instant that it would kill jobs. */
} lattice_fault_response;

/** Takes "outage", "manual", "health" or "oracle". Fails with INVALID. @since 0.1 */
lattice_status lattice_replay_parse_response(const char *name, lattice_fault_response *response,
                                             lattice_error *error);

typedef struct lattice_replay_options {
    size_t size;      /**< Set to sizeof(lattice_replay_options). */
    const char *name; /**< Labels the run; NULL: the response's name, or the policy's. */
    uint64_t policy;  /**< A lattice_policy, for the vClusters that would backfill. */
    const lattice_replay_weights *weights;
    size_t weights_count;
    size_t first_job;               /**< In order of submission. */
    size_t job_count;               /**< 0: all from there on. */
    uint64_t default_time_limit_ms; /**< For the jobs that have none. */
    uint64_t default_checkpoint_ms; /**< For the jobs that have none. */
    uint64_t checkpoint_timeout_ms; /**< 0 selects 10 minutes. */
    uint64_t target_wait_ms;        /**< 0 selects an hour. */
    lattice_replay_progress_fn progress;
    lattice_replay_clock_fn clock; /**< For lattice_replay_get_slowest_step_us(). */
    void *userdata;
    /** The time on `clock` between calls of `progress`. 0, or no clock: every 512 steps. */
    uint64_t progress_interval_us;
    uint64_t fault_response; /**< A lattice_fault_response. */
} lattice_replay_options;

/** Takes "fcfs", "easy" or "lattice". Fails with INVALID. @since 0.1 */
lattice_status lattice_replay_parse_policy(const char *name, lattice_policy *policy,
                                           lattice_error *error);

/** `options` may be NULL. Release `*out` with lattice_replay_free(). Fails with CANCELLED, or with
 *  INVALID, as when no job can run. @since 0.1 */
lattice_status lattice_replay_run(const lattice_trace *trace, const lattice_replay_options *options,
                                  lattice_replay **out, lattice_error *error);
/** Reads an earlier summary.json, to compare with. The replay has only its name and its measures.
 *  Fails as lattice_trace_read() does. @since 0.1 */
lattice_status lattice_replay_read_summary(const lattice_replay_input *input, lattice_replay **out,
                                           lattice_error *error);
/** Accepts NULL. @since 0.1 */
void lattice_replay_free(lattice_replay *replay);

/** @since 0.1 */
const char *lattice_replay_get_name(const lattice_replay *replay);

/** doc/replay.md defines each. */
typedef enum lattice_measure {
    LATTICE_MEASURE_JOBS = 0,
    LATTICE_MEASURE_NODES = 1,
    LATTICE_MEASURE_OFFERED_LOAD = 2,
    LATTICE_MEASURE_MAKESPAN = 3,
    LATTICE_MEASURE_UTILIZATION = 4,
    LATTICE_MEASURE_NODE_HOURS = 5,
    LATTICE_MEASURE_GPU_HOURS = 6,
    LATTICE_MEASURE_GPU_HOURS_AVAILABLE = 7,
    LATTICE_MEASURE_GPU_UTILIZATION = 8,
    LATTICE_MEASURE_RAMP_UP = 9,
    LATTICE_MEASURE_SLOWDOWN = 10,
    LATTICE_MEASURE_MEAN_WAIT = 11,
    LATTICE_MEASURE_P50_WAIT = 12,
    LATTICE_MEASURE_P95_WAIT = 13,
    LATTICE_MEASURE_P99_WAIT = 14,
    LATTICE_MEASURE_MAX_WAIT = 15,
    LATTICE_MEASURE_WITHIN_TARGET = 16,
    LATTICE_MEASURE_MAX_CLAIM_WAIT = 17,
    LATTICE_MEASURE_JAIN_INDEX = 18,
    LATTICE_MEASURE_SHARE_DEVIATION = 19,
    LATTICE_MEASURE_BACKFILLED_JOBS = 20,
    LATTICE_MEASURE_IDLE_FILLED = 21,
    LATTICE_MEASURE_PREEMPTIONS = 22,
    LATTICE_MEASURE_PREEMPTION_RATE = 23,
    LATTICE_MEASURE_CHECKPOINT_SUCCESS = 24,
    LATTICE_MEASURE_NODE_FAULTS = 25,
    LATTICE_MEASURE_FAULT_REQUEUES = 26,
    LATTICE_MEASURE_LOST_NODE_HOURS = 27,
    LATTICE_MEASURE_LOST_SHARE = 28, /**< From here on, not for LATTICE_FAULTS_OUTAGE. */
    LATTICE_MEASURE_OUT_OF_SERVICE = 29,
    LATTICE_MEASURE_EVICTIONS = 30,
    LATTICE_MEASURE_HOLDS = 31,
    LATTICE_MEASURE_BLAME_HOLDS = 32,
    LATTICE_MEASURE_FALSE_HOLDS = 33,
    LATTICE_MEASURE_JOB_HOLDS = 34,
    LATTICE_MEASURE_BREAKER_TRIPS = 35,
} lattice_measure;

/** Its key in summary.json, such as "max_wait_seconds". NULL past the last. @since 0.1 */
const char *lattice_measure_name(lattice_measure measure);
/** NaN if it does not apply, such as fairness with one tenant. @since 0.1 */
double lattice_replay_get_measure(const lattice_replay *replay, lattice_measure measure);
/** The longest that the scheduler took for one step, by the options' clock. @since 0.1 */
uint64_t lattice_replay_get_slowest_step_us(const lattice_replay *replay);

/** The layouts of these five structs never change. */
typedef struct lattice_replay_job {
    const char *id;
    size_t trace_index; /**< For lattice_trace_get_job(). */
    uint64_t submit_time_ms;
    uint64_t start_time_ms; /**< Of its last attempt. */
    uint64_t end_time_ms;
    uint64_t wait_ms; /**< Before all its attempts together. */
    uint64_t run_ms;  /**< What it needs undisturbed. */
    uint32_t nodes;
    uint32_t priority_class;
    uint32_t requeues;
    bool is_backfilled;
    const char *tenant; /**< Empty if it names none. */
    double bounded_slowdown;
} lattice_replay_job;

/** Means over the time up to the next sample. */
typedef struct lattice_replay_sample {
    uint64_t time_ms;
    double busy_nodes;
    double up_nodes;
    double waiting_jobs;
} lattice_replay_sample;

typedef struct lattice_replay_tenant {
    const char *name; /**< Empty for the jobs that name none. */
    uint64_t jobs;
    double node_hours;
    double mean_wait_seconds;
    double target_share;
    double due_share;  /**< While tenants competed: its fair part, given what each asked for, */
    double used_share; /**< and the part that it had. */
} lattice_replay_tenant;

typedef struct lattice_replay_skip {
    const char *cause; /**< Such as "no_run_time". */
    const char *description;
    uint64_t rows;
} lattice_replay_skip;

typedef struct lattice_replay_threshold {
    lattice_measure measure;
    double bound;
    bool is_met;
} lattice_replay_threshold;

/** Each lends an array, and returns its length. Jobs are in order of submission, and tenants in
 *  order of use. @since 0.1 */
size_t lattice_replay_get_jobs(const lattice_replay *replay, const lattice_replay_job **jobs);
size_t lattice_replay_get_samples(const lattice_replay *replay,
                                  const lattice_replay_sample **samples);
size_t lattice_replay_get_tenants(const lattice_replay *replay,
                                  const lattice_replay_tenant **tenants);
size_t lattice_replay_get_skips(const lattice_replay *replay, const lattice_replay_skip **skips);
/** What was assumed or changed, such as the size of the cluster, a line each. @since 0.1 */
size_t lattice_replay_get_notes(const lattice_replay *replay, const char *const **notes);
/** NULL unless the trace is a regression workload. @since 0.1 */
const lattice_replay_threshold *lattice_replay_get_threshold(const lattice_replay *replay);

/* Tuning */

typedef struct lattice_tuning_options {
    size_t size;          /**< Set to sizeof(lattice_tuning_options). */
    const char *measure;  /**< The name of the one to better; NULL selects the slowdown. */
    const char *vcluster; /**< NULL: the one with the most jobs. */
    double search_part;   /**< Of the jobs, from the first; 0 selects a half. */
    uint64_t max_trials;  /**< 0 selects 24. */
} lattice_tuning_options;

/** Made by the library, so it may gain members at its end. */
typedef struct lattice_tuning {
    lattice_replay_weights best;
    lattice_measure measure;
    uint64_t trials;
    uint64_t search_jobs;
    double search_untuned, search_tuned; /**< The measure on the jobs that were searched, */
    double rest_untuned, rest_tuned;     /**< and on the rest. */
    /** On the rest, the measure is at least 1% better and the longest wait at most 25% longer. */
    bool helps;
    const char *verdict; /**< That, in a sentence. */
    const char *command; /**< Sets the weights on a server. */
} lattice_tuning;

/** Searches the weights on the first part of a trace, from those of `options`, and replays the rest
 *  without and with what it found. Either set of options may be NULL. Release both replays. Fails
 *  as lattice_replay_run() does. @since 0.1 */
lattice_status lattice_replay_tune(const lattice_trace *trace,
                                   const lattice_replay_options *options,
                                   const lattice_tuning_options *tuning, lattice_replay **untuned,
                                   lattice_replay **tuned, lattice_error *error);
/** NULL unless the replay is a tuned one. @since 0.1 */
const lattice_tuning *lattice_replay_get_tuning(const lattice_replay *replay);

/* Reports */

typedef enum lattice_replay_report {
    LATTICE_REPORT_TEXT = 0,    /**< For a terminal. */
    LATTICE_REPORT_SUMMARY = 1, /**< summary.json */
    LATTICE_REPORT_JOBS = 2,    /**< jobs.csv */
    LATTICE_REPORT_PAGE = 3,    /**< report.html */
    LATTICE_REPORT_WEIGHTS = 4, /**< weights.yaml, which only a tuned replay has. */
    LATTICE_REPORT_TABLES = 5,  /**< HTML to put within another page, such as a notebook. */
} lattice_replay_report;

/** `baselines` is NULL, or up to 7 replays to compare with and then NULL; changes are given against
 *  the last. Release `*text` with lattice_free(). Fails with INVALID. @since 0.1 */
lattice_status lattice_replay_dup_report(const lattice_replay *replay,
                                         const lattice_replay *const *baselines,
                                         lattice_replay_report report, char **text,
                                         lattice_error *error);
/** Writes the reports that are files into `directory`, which it makes. Fails with INVALID, or with
 *  SYSTEM, after which some may have been written. @since 0.1 */
lattice_status lattice_replay_save(const lattice_replay *replay,
                                   const lattice_replay *const *baselines, const char *directory,
                                   lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
