/* A cluster in simulated time, around the real scheduler. */
#ifndef LATTICE_REPLAY_SIMULATION_H
#define LATTICE_REPLAY_SIMULATION_H

#include "base/heap.h"
#include "core/replay/outcome.h"

struct lattice__sim_tenant {
    lattice_scheduler_tenant settings;
    double busy_nodes, waiting_nodes;
    size_t live_jobs;
    size_t active_place; /* While it has live jobs. */
    bool is_satisfied;   /* Scratch, for dividing the nodes fairly. */
    /* Node-milliseconds: in all, and while tenants competed. */
    double used, contested_used, contested_due;
};

struct lattice__sim_vcluster {
    lattice_scheduler_vcluster settings;
    lattice_cost_weights weights;
    size_t jobs;
};

enum lattice__sim_state {
    SIM_FUTURE,
    SIM_WAITING,
    SIM_RUNNING,
    SIM_STOPPING,
    SIM_FINISHED,
    SIM_SKIPPED,
};

/* Its id in the scheduler is its index plus one. */
struct lattice__sim_job {
    const struct lattice__trace_entry *entry;
    struct lattice__sim_tenant *tenant;
    struct lattice__sim_vcluster *vcluster;
    uint64_t run_ms, time_limit_ms, checkpoint_ms;
    uint64_t queued_ms, start_ms; /* When it last began to wait, and to run. */
    uint64_t due_ms;              /* When it leaves its nodes. */
    uint64_t wait_ms;
    uint64_t saved_ms;    /* Of its run, in its last checkpoint, */
    uint64_t saving_ms;   /* and in the one that it is writing. */
    double nodes, gpus;   /* That it holds; a shared node counts in part. */
    uint32_t *placement;  /* Its nodes' indexes, kept only if there are faults. */
    const char **avoided; /* The latest first, and then NULL. */
    uint32_t requeues;
    enum lattice__sim_state state;
    bool is_backfilled;
    bool has_crashed; /* This attempt did, on nodes that seemed to be up. */
};

struct lattice__sim_fault {
    uint64_t time_ms;
    size_t node;
    bool is_repair;
};

/* What is in use now, and the integrals of that over time. */
struct lattice__meter {
    uint64_t start_ms, now_ms;
    double busy_nodes, backfilled_nodes, up_nodes, busy_gpus, up_gpus;
    size_t waiting_jobs;
    struct lattice__sim_tenant **active;
    size_t active_count;

    double node_ms, up_node_ms, gpu_ms, up_gpu_ms;
    double backfilled_ms, idle_ms; /* Of nodes, while jobs wait. */
    uint64_t full_ms;              /* When the nodes were first 95% busy, or UINT64_MAX. */
    uint64_t sample_ms;
    lattice_replay_sample samples[SAMPLE_COUNT]; /* Sums, not yet means. */
};

struct lattice__simulation {
    const lattice_trace *trace;
    lattice_replay_options options;
    lattice_replay *replay;
    lattice_scheduler *scheduler;
    struct lattice__arena arena;

    struct lattice__sim_job *jobs; /* In order of submission. */
    size_t job_count, submitted, done;
    size_t oldest_waiting; /* No job before this one waits. */
    struct lattice__heap running;
    struct lattice__sim_tenant *tenants;
    struct lattice__sim_vcluster *vclusters;
    size_t tenant_count, vcluster_count;
    struct lattice__sim_fault *faults; /* In order of time. */
    size_t fault_count, next_fault;
    uint32_t *open_faults;                /* Of each node. */
    struct lattice__incidents *incidents; /* In place of those faults, unless they are outages. */
    bool has_gpus;

    struct lattice__meter meter;
    uint64_t skipped[SKIP_COUNT];
    uint64_t preemptions, checkpoints, late_checkpoints, node_faults, fault_requeues;
    double lost_node_ms;
    uint64_t steps, reported_us; /* For reports of progress. */
};

/* Fills a simulation that has its trace and its options, up to its first event. */
lattice_status lattice__simulation_prepare(struct lattice__simulation *sim,
                                           const lattice_replay_options *options,
                                           lattice_error *error);
/* Completes the replay. */
lattice_status lattice__simulation_conclude(struct lattice__simulation *sim, lattice_error *error);
void lattice__simulation_free(struct lattice__simulation *sim);
DEFINE_OWNED(struct lattice__simulation, lattice__simulation_free)

uint64_t lattice__sim_id(const struct lattice__simulation *sim, const struct lattice__sim_job *job);
/* The heap must have room. */
void lattice__sim_push(struct lattice__heap *heap, void *item);
/* Has a job leave its nodes `after_ms` from now, with all its work if `is_saved`. The caller
 * restores the order of the running jobs. */
void lattice__sim_stop(const struct lattice__simulation *sim, struct lattice__sim_job *job,
                       uint64_t after_ms, bool is_saved);
lattice_status lattice__sim_update_avoided(struct lattice__simulation *sim,
                                           const struct lattice__sim_job *job,
                                           lattice_error *error);

/* Accounts for the time up to `now_ms`, in which nothing changed. */
void lattice__meter_advance(struct lattice__meter *meter, uint64_t now_ms);
/* Counts a job in its present state for a `sign` of 1, and takes it out again for -1. */
void lattice__meter_count(struct lattice__meter *meter, const struct lattice__sim_job *job,
                          int sign);

#endif
