/* Decides which jobs start on which nodes. Describe the cluster and the jobs, then step it with the
 * time. It does no I/O and reads no clock. */
#ifndef LATTICE_SCHEDULER_H
#define LATTICE_SCHEDULER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <lattice/cost.h>
#include <lattice/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Use a handle from one thread at a time; handles share nothing. A pointer argument must not be
 *  NULL unless the function says so. Calls copy what they need. A call that fails changes nothing,
 *  and any that returns a status may fail with NOMEM unless it says otherwise.
 *
 *  In the structs that the caller fills, zero and NULL select the defaults, empty text is the same
 *  as NULL, and lists end with NULL. Times are milliseconds on one clock of the caller's choice. */
typedef struct lattice_scheduler lattice_scheduler;

typedef struct lattice_scheduler_options {
    size_t size;                /**< Set to sizeof(lattice_scheduler_options). */
    uint64_t reference_wait_ms; /**< See lattice_cost_wait(). */
} lattice_scheduler_options;

/** Creates a scheduler with the balanced weights. `options` may be NULL. The caller releases `*out`
 *  with lattice_scheduler_free(). @since 0.1 */
lattice_status lattice_scheduler_new(const lattice_scheduler_options *options,
                                     lattice_scheduler **out, lattice_error *error);
/** Accepts NULL. @since 0.1 */
void lattice_scheduler_free(lattice_scheduler *scheduler);

/** Fails only with INVALID. @since 0.1 */
lattice_status lattice_scheduler_set_weights(lattice_scheduler *scheduler,
                                             const lattice_cost_weights *weights,
                                             lattice_error *error);
/** From 0 (the cheapest, and the default) to 1. Fails only with INVALID. @since 0.1 */
lattice_status lattice_scheduler_set_energy_price(lattice_scheduler *scheduler, double price,
                                                  lattice_error *error);

/* Nodes and tenants */

typedef struct lattice_scheduler_node {
    size_t size; /**< Set to sizeof(lattice_scheduler_node). */
    const char *name;
    const char *topology_group;    /**< The nodes that name none form one group together. */
    const char *conformance_group; /**< NULL: a group of its own. */
    const char *gpu_type;          /**< Matched ignoring case; also counts as a feature. */
    const char *const *features;
    uint64_t memory_bytes;
    uint32_t cpus;
    uint32_t gpu_count;
} lattice_scheduler_node;

/** Says whether a node may be given out. It never disturbs the job that is running there. */
typedef enum lattice_availability {
    LATTICE_AVAILABLE = 1,
    LATTICE_RELEASING = 2,   /**< Not yet, but at any moment: reservations count on it. */
    LATTICE_UNAVAILABLE = 3, /**< Drained or down: nothing counts on it. */
} lattice_availability;

/** Adds an available node, or updates one, which keeps its availability and its job. An update
 *  that changes nothing is cheap. Fails with INVALID. @since 0.1 */
lattice_status lattice_scheduler_set_node(lattice_scheduler *scheduler,
                                          const lattice_scheduler_node *node, lattice_error *error);
/** A job that runs there keeps its other nodes. Fails only with NOT_FOUND. @since 0.1 */
lattice_status lattice_scheduler_remove_node(lattice_scheduler *scheduler, const char *name,
                                             lattice_error *error);
/** Takes constant time. Fails only with NOT_FOUND or INVALID. @since 0.1 */
lattice_status lattice_scheduler_set_availability(lattice_scheduler *scheduler, const char *name,
                                                  lattice_availability availability,
                                                  lattice_error *error);

/** A tenant that was never set has zeros here. */
typedef struct lattice_scheduler_tenant {
    size_t size;         /**< Set to sizeof(lattice_scheduler_tenant). */
    const char *name;    /**< NULL: the tenant of the jobs that name none. */
    uint64_t max_nodes;  /**< The most nodes that its jobs may hold together; 0: no limit. */
    double target_share; /**< The part of the cluster that it is due, from 0 to 1. */
    double used_share;   /**< The part that it has had, by the caller's reckoning. */
    double budget_used;  /**< See lattice_cost_budget_penalty(). */
} lattice_scheduler_tenant;

/** Adds or updates a tenant. A lower quota stops no running job. Fails with INVALID. @since 0.1 */
lattice_status lattice_scheduler_set_tenant(lattice_scheduler *scheduler,
                                            const lattice_scheduler_tenant *tenant,
                                            lattice_error *error);

/* Jobs */

/** A job takes whole nodes. Jobs with equal scores go by submit time, and then by id, so one that
 *  is removed and added again keeps its place. */
typedef struct lattice_scheduler_job {
    size_t size; /**< Set to sizeof(lattice_scheduler_job). */
    uint64_t id;
    const char *tenant;
    uint64_t submit_time_ms;
    uint64_t begin_time_ms; /**< Not before this time. */
    uint64_t time_limit_ms; /**< 0: none. A job past its limit is expected to end at once. */

    uint32_t min_nodes; /**< Raised to 1, and to the number of required nodes. */
    uint32_t max_nodes; /**< Up to this many, if they are free when it starts. 0: `min_nodes`. */
    const char *const *required_nodes;
    const char *const *excluded_nodes; /**< Names that no node has are ignored. */

    const char *gpu_type;
    const char *const *features; /**< A node needs each; "a|b" is met by either. */
    uint64_t memory_bytes;       /**< The least memory of each node, */
    uint32_t cpus;               /**< the least CPUs */
    uint32_t gpus;               /**< and the least GPUs. */

    uint32_t priority_class;  /**< 0 to 10; higher goes sooner. */
    int32_t nice;             /**< Higher goes later. */
    uint64_t input_bytes;     /**< See lattice_cost_data(). */
    uint64_t hot_input_bytes; /**< The part of `input_bytes` that is on fast storage. */
    uint64_t checkpoint_ms;   /**< See lattice_cost_checkpoint(). */
    /** The factors from LATTICE_FACTOR_OWN on, each from 0 to 1. */
    double own_factors[LATTICE_FACTOR_COUNT - LATTICE_FACTOR_OWN];

    uint64_t held; /**< Not 0: it waits until lattice_scheduler_set_held() releases it. */
} lattice_scheduler_job;

/** Says whether `job` could ever run on the known nodes, whatever their availability. Fails with
 *  INVALID if it is malformed or no such nodes exist, and with LIMIT if it is larger than its
 *  tenant's quota. The id is ignored. @since 0.1 */
lattice_status lattice_scheduler_check_job(const lattice_scheduler *scheduler,
                                           const lattice_scheduler_job *job, lattice_error *error);

/** Its layout never changes. */
typedef struct lattice_scheduler_match {
    uint64_t nodes;     /**< How many nodes match; if none does, the rest is 0 too. */
    uint32_t most_cpus; /**< The most that any one of them has. */
    uint32_t most_gpus;
    uint64_t most_memory_bytes;
} lattice_scheduler_match;

/** Surveys the nodes that meet the constraints of `job` and that it does not exclude, whatever
 *  their availability. Fails with INVALID. @since 0.1 */
lattice_status lattice_scheduler_match_nodes(const lattice_scheduler *scheduler,
                                             const lattice_scheduler_job *job,
                                             lattice_scheduler_match *match, lattice_error *error);

/** Adds a waiting job, even one that fits no node yet. Fails with INVALID or EXISTS. @since 0.1 */
lattice_status lattice_scheduler_add_job(lattice_scheduler *scheduler,
                                         const lattice_scheduler_job *job, lattice_error *error);
/** Adds a job that already runs on `nodes`, whatever their availability, its constraints and its
 *  quota. Fails with INVALID, EXISTS, NOT_FOUND for an unknown node, or STATE for a node that has
 *  a job. @since 0.1 */
lattice_status lattice_scheduler_add_running_job(lattice_scheduler *scheduler,
                                                 const lattice_scheduler_job *job,
                                                 const char *const *nodes, uint64_t start_time_ms,
                                                 lattice_error *error);
/** Forgets a waiting or running job, and frees its nodes. Fails only with NOT_FOUND. @since 0.1 */
lattice_status lattice_scheduler_remove_job(lattice_scheduler *scheduler, uint64_t id,
                                            lattice_error *error);
/** Holds or releases a job. A running job runs on, and the hold applies if it waits again. Fails
 *  only with NOT_FOUND. @since 0.1 */
lattice_status lattice_scheduler_set_held(lattice_scheduler *scheduler, uint64_t id, bool held,
                                          lattice_error *error);
/** Turns down a placement, or requeues a running job: its nodes are freed, and it waits in its old
 *  place. Fails only with NOT_FOUND, or with STATE if it is waiting. @since 0.1 */
lattice_status lattice_scheduler_requeue_job(lattice_scheduler *scheduler, uint64_t id,
                                             lattice_error *error);

/* Decisions */

/** Its layout never changes. */
typedef struct lattice_placement {
    uint64_t job_id;
    const char *const *nodes; /**< In the order in which they were added, and then NULL. */
    size_t node_count;
} lattice_placement;

/** Starts every job that can start: from now on it counts as running. `*placements` is lent until
 *  the next step, or until a node is removed. A time earlier than the last counts as the last.
 *  Takes constant time if nothing has changed or no node is free. @since 0.1 */
lattice_status lattice_scheduler_step(lattice_scheduler *scheduler, uint64_t now_ms,
                                      const lattice_placement **placements, size_t *count,
                                      lattice_error *error);
/** When to step even if nothing changes: the next begin time, or UINT64_MAX. @since 0.1 */
uint64_t lattice_scheduler_get_deadline_ms(const lattice_scheduler *scheduler);

/** Where several apply, a job is given the first. */
typedef enum lattice_wait_reason {
    LATTICE_WAIT_NONE = 0,              /**< It runs, or only waits for the next step. */
    LATTICE_WAIT_HELD = 1,              /**< It is held. */
    LATTICE_WAIT_BEGIN_TIME = 2,        /**< No step has reached its begin time. */
    LATTICE_WAIT_NEVER_FITS = 3,        /**< The cluster lacks the nodes that it needs. */
    LATTICE_WAIT_QUOTA = 4,             /**< It would take its tenant past its quota. */
    LATTICE_WAIT_NODES_UNAVAILABLE = 5, /**< It needs nodes that are unavailable. */
    LATTICE_WAIT_RESOURCES = 6,         /**< It needs nodes that are busy or releasing. */
    LATTICE_WAIT_PRIORITY = 7,          /**< It would delay a job ahead of it. */
} lattice_wait_reason;

/** Such as "begin_time"; "unknown" for any other value. @since 0.1 */
const char *lattice_wait_reason_name(lattice_wait_reason reason);

/** Says why a job waits. The first query after a change may look at the whole queue; the others
 *  take about constant time. No query alters a decision. Fails with NOT_FOUND. @since 0.1 */
lattice_status lattice_scheduler_get_reason(lattice_scheduler *scheduler, uint64_t id,
                                            lattice_wait_reason *reason, lattice_error *error);

/** Its layout never changes. */
typedef struct lattice_reservation {
    uint64_t start_time_ms;   /**< UINT64_MAX if it waits for a job that has no time limit. */
    const char *const *nodes; /**< As in a placement. They are chosen afresh after each change. */
    size_t node_count;        /**< 0: the job holds no reservation, and the rest is 0 too. */
} lattice_reservation;

/** Gives a job's reservation. Its nodes are lent until the next call of this function, or until a
 *  node is removed. Fails with NOT_FOUND. @since 0.1 */
lattice_status lattice_scheduler_get_reservation(lattice_scheduler *scheduler, uint64_t id,
                                                 lattice_reservation *reservation,
                                                 lattice_error *error);
/** Gives a job's score as of the last step that had a change to look at. Fails with NOT_FOUND.
 *  @since 0.1 */
lattice_status lattice_scheduler_get_score(lattice_scheduler *scheduler, uint64_t id,
                                           lattice_cost_score *score, lattice_error *error);

/* Saving */

/** Writes everything to versioned bytes, which the caller releases with lattice_free().
 *  @since 0.1 */
lattice_status lattice_scheduler_save(const lattice_scheduler *scheduler, void **bytes,
                                      size_t *size, lattice_error *error);
/** Creates a scheduler that decides as the saved one would have. The bytes need not be trusted.
 *  Fails with CORRUPT, or with UNSUPPORTED for a newer format. @since 0.1 */
lattice_status lattice_scheduler_restore(const void *bytes, size_t size, lattice_scheduler **out,
                                         lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
