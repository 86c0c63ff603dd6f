/* An agent's decisions about probes: what runs when on which GPU, and what the server is told.
 * Set the time before any other call, and step after it. doc/probing.md gives the rules. */
#ifndef LATTICE_CORE_PROBING_PROBING_H
#define LATTICE_CORE_PROBING_PROBING_H

#include "base/list.h"
#include "base/log.h"
#include "core/control/controller.h"
#include "core/probing/tally.h"
#include "lattice/v1/spool.pb-c.h"

enum {
    LATTICE__PROBING_FILE_VERSION = 1,
    LATTICE__MOST_ORDERS = 64,    /* Of one GPU. Further ones wait for a later plan. */
    LATTICE__MOST_FINDINGS = 256, /* Of one GPU. */
    LATTICE__BEFORE_JOB_MS = 70,  /* Leaves 30 of the 100 ms for giving the device back. */
    LATTICE__AFTER_JOB_MS = 2000, /* The device has to be taken again first. */
    LATTICE__DOUBT_MS = 10000,
    LATTICE__RELEASE_MS = 5000,
    /* A job takes most of its memory early, and would race with a probe for it. */
    LATTICE__SETTLE_MS = 60000,
};

struct lattice__probing;

/* None of these may call back. */
struct lattice__probing_ops {
    void (*prepare)(struct lattice__probing *probing, lattice_probe probe, uint64_t seed);
    /* Probe 0 is the vendor's diagnostic. A failure counts as a skip, with its message. */
    lattice_status (*start)(struct lattice__probing *probing, size_t gpu,
                            const lattice_probe_request *request, lattice_error *error);
    void (*cancel)(struct lattice__probing *probing, size_t gpu);
    void (*release)(struct lattice__probing *probing, size_t gpu);
    bool (*is_released)(struct lattice__probing *probing, size_t gpu);
};

struct lattice__order {
    uint64_t id, seed;
    PB(Purpose) purpose;
    uint32_t probe;
    uint64_t runs_left; /* As far as the agent knows. */
    uint64_t run_count; /* Without the skips. */
    uint64_t last_ms, retry_ms;
};

struct lattice__run {
    PB(Purpose) purpose; /* Unspecified: there is none. */
    lattice_probe_request request;
    uint64_t order, start_ms;
};

struct lattice__probed_gpu {
    const char *uuid;
    const lattice_device *device; /* NULL without a prober. */
    const char *unprobed_reason;  /* NULL unless it is of a kind that is never probed. */
    struct lattice__list stays;

    bool is_planned;
    PB(TrustState) state;
    bool was_put_back; /* By a plan, since the epoch was last told. */
    double score;
    struct lattice__order orders[LATTICE__MOST_ORDERS];
    size_t order_count;

    struct lattice__run run;
    bool is_taken; /* By a run, since it was last released. */
    uint64_t release_ms;
    struct {
        uint64_t time_ms, seed;
    } scheduled[LATTICE_PROBE_COUNT];           /* The last run of each probe. */
    uint64_t beside_end_ms, beside_us;          /* Of the last run beside a job. */
    uint64_t repeat_start_ms, repeat_us;        /* Of the last run of a burst or a deep test. */
    uint64_t failure_count, failure_ms;         /* Of such runs, lately. */
    uint64_t failed_seeds[LATTICE_PROBE_COUNT]; /* The last of the node's to mismatch here. */
    bool has_just_repeated;

    struct lattice__tallies totals;
    PB(GpuReadings) readings;
    PB(Finding) *findings[LATTICE__MOST_FINDINGS];
    size_t finding_count;
    uint64_t sequence, sent_sequence, dropped_count;
    bool has_news;
};

/* Set the members down to `random`, and zero the rest. */
struct lattice__probing {
    const struct lattice__probing_ops *ops;
    const struct lattice__log *log;
    const char *model;           /* For GPUs without a device. */
    const char *unprobed_reason; /* NULL if there is a prober. */
    bool is_simulated;
    bool has_foreign_jobs; /* Another scheduler may have a job on any GPU that is not held. */
    uint64_t random;       /* Whence the seeds and the series come. */

    uint64_t now_ms, wall_ms; /* The first is monotonic, and above 0. */
    uint64_t deadline_ms;     /* For the next step. */
    struct lattice__probed_gpu *gpus;
    size_t gpu_count;
    struct lattice__list visits;

    bool is_enabled, runs_around_jobs;
    uint64_t periods_ms[LATTICE_PROBE_COUNT];
    uint64_t budget_millionths, burst_runs_per_minute;
    struct lattice__seeds {
        uint64_t present, next, since_ms;
    } seeds[LATTICE_PROBE_COUNT]; /* Whose answers have been prepared. */

    uint64_t series;
    bool is_connected; /* This connection has brought a plan. */
    uint64_t reported_ms, urgent_ms;
    bool has_totals;
    bool are_findings_unsaved; /* For the caller to clear. */
};

#define FOR_EACH_GPU(gpu, probing)                             \
    for (struct lattice__probed_gpu * (gpu) = (probing)->gpus; \
         (gpu) < (probing)->gpus + (probing)->gpu_count; (gpu)++)

enum lattice__visit_phase {
    LATTICE__VISIT_BOOKED,
    LATTICE__VISIT_BEFORE,
    LATTICE__VISIT_DOUBT, /* A probe has mismatched, and the server gets time to move the job. */
    LATTICE__VISIT_CLEARING,
    LATTICE__VISIT_RUNNING,
    LATTICE__VISIT_AFTER,
    LATTICE__VISIT_OVER,
};

/* A visit's part on one GPU. */
struct lattice__stay {
    struct lattice__list link;
    struct lattice__visit *visit;
    struct lattice__probed_gpu *gpu; /* NULL if the node no longer has it. */
    uint32_t owed_probes;            /* Before or after the job: a bit for each number. */
    PB(GpuCoverage) coverage;
    char uuid[132], gap[256];
    struct lattice__tallies tallies;
};

/* One attempt's use of the node's GPUs. */
struct lattice__visit {
    struct lattice__list link;
    enum lattice__visit_phase phase;
    uint64_t since_ms;
    bool has_opted_out, has_mismatch;
    bool has_changed; /* In a way that is worth saving, or acting on. For the caller to clear. */
    PB(GpuCoverage) **coverage;
    size_t stay_count;
    struct lattice__stay stays[];
};

/* probing.c */

/* `uuids` is lent, and ended by NULL. Give each GPU its `device` afterwards. */
lattice_status lattice__probing_open(struct lattice__probing *probing, const char *const *uuids,
                                     lattice_error *error);
/* Free the visits first. */
void lattice__probing_close(struct lattice__probing *probing);
void lattice__probing_on_plan(struct lattice__probing *probing, const PB(ProbePlan) *plan);
/* After each plan: whether it came from a cluster that has been restored since the one before. */
void lattice__probing_on_epoch(struct lattice__probing *probing, bool is_new);
void lattice__probing_on_result(struct lattice__probing *probing,
                                const lattice_probe_result *result);
/* Starts and stops runs, moves visits on, and sets `deadline_ms`. */
void lattice__probing_step(struct lattice__probing *probing);

/* visit.c */

/* NULL when memory runs out. */
struct lattice__visit *lattice__visit_new(struct lattice__probing *probing,
                                          const PB(Launch) *launch);
void lattice__visit_free(struct lattice__probing *probing, struct lattice__visit *visit);
/* The job wants to start, which it may once the visit is RUNNING. Repeating it does no harm. */
void lattice__visit_begin(struct lattice__probing *probing, struct lattice__visit *visit);
/* The job has no process left. Its coverage is complete once the visit is OVER. */
void lattice__visit_end(struct lattice__probing *probing, struct lattice__visit *visit);
/* Has one that has ended be OVER now. */
void lattice__visit_hurry(struct lattice__probing *probing, struct lattice__visit *visit);
/* Lent until the next call. */
PB(StoredCoverage) lattice__visit_describe(const struct lattice__probing *probing,
                                           struct lattice__visit *visit);
/* For a job that an earlier agent started. `stored` may be NULL. */
void lattice__visit_restore(struct lattice__probing *probing, struct lattice__visit *visit,
                            const PB(StoredCoverage) *stored);

/* findings.c */

void lattice__probing_on_disconnected(struct lattice__probing *probing);
/* LATTICE__NO_DEADLINE if there is nothing to tell, or nobody. */
uint64_t lattice__probing_get_report_ms(const struct lattice__probing *probing);
/* Takes one that is due as sent, unless it sets `arena->failed`. It is lent until the next call. */
PB(ProbeReport) lattice__probing_report(struct lattice__probing *probing,
                                        struct lattice__arena *arena);
PB(StoredFindings) lattice__probing_save(struct lattice__probing *probing,
                                         struct lattice__arena *arena);
void lattice__probing_restore(struct lattice__probing *probing, const PB(StoredFindings) *stored);

#endif
