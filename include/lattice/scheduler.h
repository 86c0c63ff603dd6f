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
    size_t size;                 /**< Set to sizeof(lattice_scheduler_options). */
    uint64_t reference_wait_ms;  /**< See lattice_cost_wait(). */
    uint64_t half_life_ms;       /**< Of the use that fair share counts; 0 selects a week. */
    uint64_t power_watts;        /**< The most that busy nodes may draw together; 0: no limit. */
    uint64_t storage_bandwidth;  /**< The same for running jobs' bytes a second. */
    uint64_t max_victims;        /**< Of one preemption by class; 0 selects 3. */
    uint64_t near_completion_ms; /**< A job this near its limit is spared; 0 selects 5 minutes. */
} lattice_scheduler_options;

/** Creates a scheduler with one vCluster. `options` may be NULL. The caller releases `*out` with
 *  lattice_scheduler_free(). @since 0.1 */
lattice_status lattice_scheduler_new(const lattice_scheduler_options *options,
                                     lattice_scheduler **out, lattice_error *error);
/** Accepts NULL. @since 0.1 */
void lattice_scheduler_free(lattice_scheduler *scheduler);

/** Replaces them all. A lower budget stops no running job. Fails only with INVALID. @since 0.1 */
lattice_status lattice_scheduler_set_options(lattice_scheduler *scheduler,
                                             const lattice_scheduler_options *options,
                                             lattice_error *error);
/** From 0 (the cheapest, and the default) to 1. Fails only with INVALID. @since 0.1 */
lattice_status lattice_scheduler_set_energy_price(lattice_scheduler *scheduler, double price,
                                                  lattice_error *error);

/* vClusters */

typedef enum lattice_policy {
    LATTICE_POLICY_BACKFILL = 0,    /**< Backfill by predicted run times; small jobs may pass. */
    LATTICE_POLICY_BIN_PACK = 1,    /**< Whatever fits starts, on the fullest nodes. */
    LATTICE_POLICY_FIFO = 2,        /**< Strictly in order of submission. */
    LATTICE_POLICY_RESERVATION = 3, /**< Claims: they go first, preempt, and are never preempted. */
    LATTICE_POLICY_EASY = 4,        /**< In order of submission, with backfill by time limits. */
} lattice_policy;

typedef enum lattice_vcluster_flag {
    LATTICE_VCLUSTER_SHARED = 1,     /**< Its jobs share nodes, by GPU, CPU, memory and disk. */
    LATTICE_VCLUSTER_NO_LEND = 2,    /**< No other vCluster may borrow its home nodes. */
    LATTICE_VCLUSTER_NO_BORROW = 4,  /**< It uses only its home nodes, and those with no home. */
    LATTICE_VCLUSTER_NO_PREEMPT = 8, /**< Its jobs are preempted only to reclaim borrowed nodes. */
} lattice_vcluster_flag;

/** A vCluster that was never set has the defaults. */
typedef struct lattice_scheduler_vcluster {
    size_t size;                         /**< Set to sizeof(lattice_scheduler_vcluster). */
    const char *name;                    /**< NULL: the vCluster of the jobs that name none. */
    const lattice_cost_weights *weights; /**< NULL: those of LATTICE_PROFILE_HPC_BATCH. */
    uint32_t policy;                     /**< A lattice_policy. */
    uint32_t flags;                      /**< lattice_vcluster_flag values. */
} lattice_scheduler_vcluster;

/** Adds or updates a vCluster. Running jobs keep what they have. Fails with INVALID. @since 0.1 */
lattice_status lattice_scheduler_set_vcluster(lattice_scheduler *scheduler,
                                              const lattice_scheduler_vcluster *vcluster,
                                              lattice_error *error);

/* Nodes */

typedef enum lattice_scheduler_node_flag {
    LATTICE_SCHEDULER_NODE_DRIFTED = 1, /**< It is not set up as it should be, and is used last. */
    LATTICE_SCHEDULER_NODE_UNIFIED_MEMORY = 2, /**< Its CPUs and its GPUs share their memory. */
} lattice_scheduler_node_flag;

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
    const char *home;          /**< The vCluster that lends it. NULL: all use it alike. */
    uint64_t power_watts;      /**< What it draws while it has a job. */
    uint64_t flags;            /**< lattice_scheduler_node_flag values. */
    uint64_t cxl_memory_bytes; /**< Beside `memory_bytes`, for the jobs that allow it. */
    uint64_t scratch_bytes;    /**< The local disk for its jobs together. */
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

/** What is believed of a node's GPUs. doc/scheduler.md says how that steers the choice of nodes. */
typedef struct lattice_scheduler_trust {
    size_t size;           /**< Set to sizeof(lattice_scheduler_trust). */
    double score;          /**< The lowest of a GPU that is not held, up to 1; 0: none is known. */
    uint32_t suspect_gpus; /**< These are used last, */
    uint32_t held_gpus;    /**< and these are unavailable. No GPU counts as both. */
} lattice_scheduler_trust;

/** Replaces a node's trust, which starts as zeros and outlasts updates of the node. It disturbs no
 *  job: stop those that are on a held GPU. Takes constant time, and a new score alone gives the
 *  next step no work. Fails only with NOT_FOUND or INVALID. @since 0.1 */
lattice_status lattice_scheduler_set_trust(lattice_scheduler *scheduler, const char *name,
                                           const lattice_scheduler_trust *trust,
                                           lattice_error *error);

enum {
    LATTICE_LOCALITY_GPUS = 16
};

/** How near to one another the best k GPUs of a node are, at index k - 1, up to 1. 0 says that it
 * is not known, which counts as 1. */
typedef struct lattice_scheduler_locality {
    size_t size;                           /**< Set to sizeof(lattice_scheduler_locality). */
    double of_all[LATTICE_LOCALITY_GPUS];  /**< For the score, */
    double of_free[LATTICE_LOCALITY_GPUS]; /**< and for the choice among shared nodes. */
} lattice_scheduler_locality;

/** Replaces a node's locality, which starts as zeros and outlasts updates of the node. A change in
 *  `of_free` alone gives the next step no work. Fails only with NOT_FOUND or INVALID. @since 0.1 */
lattice_status lattice_scheduler_set_locality(lattice_scheduler *scheduler, const char *name,
                                              const lattice_scheduler_locality *locality,
                                              lattice_error *error);

/** Where a topology group is in the network. A switch above groups is a group without nodes. */
typedef struct lattice_scheduler_group {
    size_t size; /**< Set to sizeof(lattice_scheduler_group). */
    const char *name;
    const char *parent;          /**< The fewer levels to a common parent, the nearer. */
    const char *const *adjacent; /**< Groups with a direct link to it, which are the nearest. */
} lattice_scheduler_group;

/** Replaces the network with `groups`, a list. Fails with INVALID, as for a cycle. @since 0.1 */
lattice_status lattice_scheduler_set_network(lattice_scheduler *scheduler,
                                             const lattice_scheduler_group *const *groups,
                                             lattice_error *error);

/** Keeps nodes for a time from every job that does not name it. */
typedef struct lattice_scheduler_booking {
    size_t size; /**< Set to sizeof(lattice_scheduler_booking). */
    const char *name;
    const char *const *nodes; /**< A name that no node has yet applies once one does. */
    uint64_t start_time_ms;
    uint64_t end_time_ms; /**< 0: none. */
} lattice_scheduler_booking;

/** Adds or replaces a booking. Other jobs that are on its nodes when it starts are preempted.
 *  Fails with INVALID. @since 0.1 */
lattice_status lattice_scheduler_set_booking(lattice_scheduler *scheduler,
                                             const lattice_scheduler_booking *booking,
                                             lattice_error *error);
/** Jobs that name it go on waiting. Fails only with NOT_FOUND. @since 0.1 */
lattice_status lattice_scheduler_remove_booking(lattice_scheduler *scheduler, const char *name,
                                                lattice_error *error);

/* Tenants and users. In a limit, 0 means none. A lower one stops no running job. */

/** A tenant that was never set has zeros here. */
typedef struct lattice_scheduler_tenant {
    size_t size;         /**< Set to sizeof(lattice_scheduler_tenant). */
    const char *name;    /**< NULL: the tenant of the jobs that name none. */
    uint64_t max_nodes;  /**< For its running jobs together. Each counts a node that they share. */
    double target_share; /**< The part of the cluster that it is due, from 0 to 1. */
    double budget_used;  /**< See lattice_cost_budget_penalty(). */
    double burst;        /**< It may hold this many times its share of the nodes. */
    uint64_t max_running_jobs;
    uint64_t user_max_running_jobs; /**< These two are for each user that was never set. */
    uint64_t user_max_gpus;         /**< Counts the GPUs that jobs ask for. */
} lattice_scheduler_tenant;

/** Adds or updates a tenant. Fails with INVALID. @since 0.1 */
lattice_status lattice_scheduler_set_tenant(lattice_scheduler *scheduler,
                                            const lattice_scheduler_tenant *tenant,
                                            lattice_error *error);

/** A user within one tenant. */
typedef struct lattice_scheduler_user {
    size_t size; /**< Set to sizeof(lattice_scheduler_user). */
    const char *tenant;
    const char *name;
    uint64_t max_running_jobs;
    uint64_t max_gpus;
    double share; /**< Against the tenant's other users; 0 selects 1. */
} lattice_scheduler_user;

/** Adds or updates a user. Fails with INVALID. @since 0.1 */
lattice_status lattice_scheduler_set_user(lattice_scheduler *scheduler,
                                          const lattice_scheduler_user *user, lattice_error *error);
/** Charges use from before this scheduler existed. It counts that of its own jobs itself, up to the
 *  step after they stop. `tenant` and `user` may be NULL. @since 0.1 */
lattice_status lattice_scheduler_add_usage(lattice_scheduler *scheduler, const char *tenant,
                                           const char *user, uint64_t node_ms, uint64_t time_ms,
                                           lattice_error *error);
/** Takes back the use of `nodes`, which may be a fraction, between two times: for work that failed
 *  hardware has lost. `tenant` and `user` may be NULL. Fails with INVALID. @since 0.1 */
lattice_status lattice_scheduler_refund_usage(lattice_scheduler *scheduler, const char *tenant,
                                              const char *user, double nodes,
                                              uint64_t start_time_ms, uint64_t end_time_ms,
                                              lattice_error *error);
/** Says how long a job ran that has ended by itself or at its limit. The user's next ones are
 *  predicted from that. `tenant` and `user` may be NULL. @since 0.1 */
lattice_status lattice_scheduler_add_run_time(lattice_scheduler *scheduler, const char *tenant,
                                              const char *user, uint64_t run_ms,
                                              lattice_error *error);

/** Its layout never changes. */
typedef struct lattice_scheduler_share {
    double target; /**< The part that it is due, */
    double used;   /**< and its part of all decayed use. */
} lattice_scheduler_share;

/** A tenant's share of the cluster, or if `user` is not NULL that user's share of the tenant.
 *  @since 0.1 */
lattice_scheduler_share lattice_scheduler_get_share(lattice_scheduler *scheduler,
                                                    const char *tenant, const char *user);

/* Jobs */

typedef enum lattice_scheduler_job_flag {
    LATTICE_SCHEDULER_JOB_HELD = 1,       /**< See lattice_scheduler_set_held(). */
    LATTICE_SCHEDULER_JOB_NO_PREEMPT = 2, /**< It is never preempted, and so borrows no node. */
    LATTICE_SCHEDULER_JOB_TIGHT = 4,      /**< It waits for the fewest groups that could hold it. */
    LATTICE_SCHEDULER_JOB_ANY_GROUPS = 8, /**< It takes scattered nodes, and spares whole groups. */
    LATTICE_SCHEDULER_JOB_EXCLUSIVE = 16, /**< It takes whole nodes in a shared vCluster too. */
    /** It waits for nodes of one conformance group, and takes none that has drifted or has none. */
    LATTICE_SCHEDULER_JOB_CONFORMING = 32,
    LATTICE_SCHEDULER_JOB_UNIFIED_MEMORY = 64, /**< It takes only nodes that have that. */
    LATTICE_SCHEDULER_JOB_CXL_MEMORY = 128,    /**< That counts towards its `memory_bytes`. */
    /** It starts on `min_nodes`, none of them borrowed. See lattice_scheduler_set_wanted_nodes().
     */
    LATTICE_SCHEDULER_JOB_ELASTIC = 256,
    /** If its vCluster has home nodes, no job preempts it for its class. */
    LATTICE_SCHEDULER_JOB_SERVICE = 512,
    LATTICE_SCHEDULER_JOB_NO_CHECKPOINT = 1024, /**< Its checkpoint factor is 0. */
    LATTICE_SCHEDULER_JOB_FRAGILE = 2048,       /**< From class 7 on, it is as with NO_PREEMPT. */
} lattice_scheduler_job_flag;

/** A job takes whole nodes; in a shared vCluster, its `cpus` (at least 1), `gpus`,
 * `memory_bytes` and `scratch_bytes` of each. Jobs with equal scores go by submit time, and then by
 * id, so one that is removed and added again keeps its place. */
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

    uint64_t flags; /**< lattice_scheduler_job_flag values. */
    const char *user;
    const char *vcluster;
    const char *booking;        /**< It runs on this one's nodes, and within its time. */
    uint64_t storage_bandwidth; /**< The bytes a second that it reads and writes. */
    /** It takes none of these while the nodes that are in service would do without them. If they
     *  would not, it gives up on the last ones first. */
    const char *const *avoided_nodes;
    uint64_t scratch_bytes; /**< The least local disk of each node. */
} lattice_scheduler_job;

/** Says whether `job` could ever run on the known nodes, whatever is unavailable or held. Fails
 *  with INVALID if it is malformed or no such nodes exist, and with LIMIT if it is larger than a
 *  quota or a budget. A claim fails with STATE if it could not have its nodes now, even by
 *  preempting. The id is ignored. @since 0.1 */
lattice_status lattice_scheduler_check_job(lattice_scheduler *scheduler,
                                           const lattice_scheduler_job *job, lattice_error *error);

/** Its layout never changes. */
typedef struct lattice_scheduler_match {
    uint64_t nodes;     /**< How many nodes match; if none does, the rest is 0 too. */
    uint32_t most_cpus; /**< The most that any one of them has. */
    uint32_t most_gpus;
    uint64_t most_memory_bytes;
} lattice_scheduler_match;

/** Surveys the nodes that meet the constraints of `job` and that it does not exclude, whatever
 *  is unavailable or held. Fails with INVALID. @since 0.1 */
lattice_status lattice_scheduler_match_nodes(const lattice_scheduler *scheduler,
                                             const lattice_scheduler_job *job,
                                             lattice_scheduler_match *match, lattice_error *error);

/** Adds a waiting job, even one that fits no node yet. Fails with INVALID or EXISTS. @since 0.1 */
lattice_status lattice_scheduler_add_job(lattice_scheduler *scheduler,
                                         const lattice_scheduler_job *job, lattice_error *error);
/** Adds a job that already runs on `nodes`, whatever their availability, its constraints and its
 *  quota. Fails with INVALID, EXISTS, NOT_FOUND for an unknown node, or STATE for a node that has
 *  a job, unless both share nodes in one vCluster. Its use counts from the next step. @since 0.1 */
lattice_status lattice_scheduler_add_running_job(lattice_scheduler *scheduler,
                                                 const lattice_scheduler_job *job,
                                                 const char *const *nodes, uint64_t start_time_ms,
                                                 lattice_error *error);
/** Forgets a waiting or running job, and frees its nodes. Fails only with NOT_FOUND. @since 0.1 */
lattice_status lattice_scheduler_remove_job(lattice_scheduler *scheduler, uint64_t id,
                                            lattice_error *error);
/** Gives the job with this id a new time limit, class, nice value and nodes to avoid, from those
 *  members of `job`. It may be running. Fails with NOT_FOUND or INVALID. @since 0.1 */
lattice_status lattice_scheduler_update_job(lattice_scheduler *scheduler,
                                            const lattice_scheduler_job *job, lattice_error *error);
/** Holds or releases a job. A running job runs on, and the hold applies if it waits again. Fails
 *  only with NOT_FOUND. @since 0.1 */
lattice_status lattice_scheduler_set_held(lattice_scheduler *scheduler, uint64_t id, bool held,
                                          lattice_error *error);
/** Turns down a placement, or requeues a running job: its nodes are freed, and it waits in its old
 *  place. Fails only with NOT_FOUND, or with STATE if it is waiting. @since 0.1 */
lattice_status lattice_scheduler_requeue_job(lattice_scheduler *scheduler, uint64_t id,
                                             lattice_error *error);

/** Says that a running job is being stopped: it is expected to end at once, and is no victim. If
 *  `for_id` is a waiting job, the nodes are kept for that. Fails with NOT_FOUND, or with STATE if
 * it is waiting. @since 0.1 */
lattice_status lattice_scheduler_set_stopping(lattice_scheduler *scheduler, uint64_t id,
                                              uint64_t for_id, lattice_error *error);
/** Turns down a preemption or a shrinking: the job runs on. Fails only with NOT_FOUND. @since 0.1
 */
lattice_status lattice_scheduler_spare_job(lattice_scheduler *scheduler, uint64_t id,
                                           lattice_error *error);

typedef enum lattice_scheduler_progress_flag {
    /** It cannot write a checkpoint now, so only a claim preempts it. */
    LATTICE_SCHEDULER_STORAGE_DOWN = 1,
} lattice_scheduler_progress_flag;

/** How a job's data and checkpoints stand. */
typedef struct lattice_scheduler_progress {
    size_t size;          /**< Set to sizeof(lattice_scheduler_progress). */
    uint64_t input_bytes; /**< These three replace the job's own. */
    uint64_t hot_input_bytes;
    uint64_t checkpoint_ms;
    /* The rest is for a running job, and is forgotten when that is requeued. */
    uint64_t saved_time_ms; /**< When its last whole checkpoint began. */
    double checkpoint_risk; /**< The chance that its next one fails, from 0 to 1. */
    uint64_t flags;         /**< lattice_scheduler_progress_flag values. */
} lattice_scheduler_progress;

/** Fails with NOT_FOUND or INVALID. @since 0.1 */
lattice_status lattice_scheduler_set_progress(lattice_scheduler *scheduler, uint64_t id,
                                              const lattice_scheduler_progress *progress,
                                              lattice_error *error);

/** The backlog factor as it stands now. Takes constant time. @since 0.1 */
double lattice_scheduler_get_backlog(const lattice_scheduler *scheduler);

/** The waiting jobs that could use a running job's nodes, and preempt it by their class or as their
 *  owners. Its layout never changes. */
typedef struct lattice_scheduler_pressure {
    uint64_t jobs, nodes; /**< How many there are, and the least nodes that they need together. */
    uint64_t highest_class;
    uint64_t first_submit_time_ms;
} lattice_scheduler_pressure;

/** Looks once at each queue. Fails with NOT_FOUND, or with STATE if the job waits. @since 0.1 */
lattice_status lattice_scheduler_get_pressure(lattice_scheduler *scheduler, uint64_t id,
                                              lattice_scheduler_pressure *pressure,
                                              lattice_error *error);

/* Elastic jobs */

/** Steps add a node at a time to a running ELASTIC job until it has `nodes`. They take none away:
 *  see lattice_scheduler_release_node(). It is forgotten when the job is requeued. Fails with
 *  NOT_FOUND, with STATE if the job waits, or with INVALID if it is not elastic. @since 0.1 */
lattice_status lattice_scheduler_set_wanted_nodes(lattice_scheduler *scheduler, uint64_t id,
                                                  uint32_t nodes, lattice_error *error);
/** Frees one node of a running job, or turns down a growth. Fails only with NOT_FOUND, also if the
 *  job does not have the node, or with STATE if it waits. @since 0.1 */
lattice_status lattice_scheduler_release_node(lattice_scheduler *scheduler, uint64_t id,
                                              const char *node, lattice_error *error);

/* Decisions */

/** Its layout never changes. */
typedef struct lattice_placement {
    uint64_t job_id;
    const char *const *nodes; /**< In the order in which they were added, and then NULL. */
    size_t node_count;
} lattice_placement;

/** Starts every job that can start: from now on it counts as running. `*placements` is lent until
 *  the next step, or until a node is removed. A time earlier than the last counts as the last.
 *  Takes constant time if nothing has changed. @since 0.1 */
lattice_status lattice_scheduler_step(lattice_scheduler *scheduler, uint64_t now_ms,
                                      const lattice_placement **placements, size_t *count,
                                      lattice_error *error);

typedef enum lattice_preemption_reason {
    LATTICE_PREEMPT_PRIORITY = 1,
    LATTICE_PREEMPT_RECLAIM = 2, /**< The vCluster that lent the nodes needs them. */
    LATTICE_PREEMPT_CLAIM = 3,
    LATTICE_PREEMPT_BOOKING = 4,
} lattice_preemption_reason;

/** Its layout never changes. */
typedef struct lattice_preemption {
    uint64_t job_id;
    uint64_t for_id; /**< 0 for a booking. */
    lattice_preemption_reason reason;
} lattice_preemption;

/** The jobs that the last step chose to stop, lent until the next. They count as stopping. Stop
 * each, and then requeue or remove it. Returns how many there are. @since 0.1 */
size_t lattice_scheduler_get_preemptions(const lattice_scheduler *scheduler,
                                         const lattice_preemption **preemptions);
typedef enum lattice_resize_kind {
    LATTICE_RESIZE_GROW = 1,   /**< The job counts as having the node from now on. */
    LATTICE_RESIZE_SHRINK = 2, /**< Stop it there, and then release the node. */
} lattice_resize_kind;

/** Its layout never changes. */
typedef struct lattice_resize {
    uint64_t job_id;
    const char *node;
    uint64_t for_id; /**< The job that needs the node; 0 for a booking, or a growth. */
    lattice_resize_kind kind;
} lattice_resize;

/** What the last step decided for elastic jobs, lent as its placements are. Returns how many there
 *  are. @since 0.1 */
size_t lattice_scheduler_get_resizes(const lattice_scheduler *scheduler,
                                     const lattice_resize **resizes);
/** When to step even if nothing changes, or UINT64_MAX. @since 0.1 */
uint64_t lattice_scheduler_get_deadline_ms(const lattice_scheduler *scheduler);

/** doc/scheduler.md says which is given where several apply. */
typedef enum lattice_wait_reason {
    LATTICE_WAIT_NONE = 0,              /**< It runs, or only waits for the next step. */
    LATTICE_WAIT_HELD = 1,              /**< It is held. */
    LATTICE_WAIT_BEGIN_TIME = 2,        /**< No step has reached its begin time. */
    LATTICE_WAIT_NEVER_FITS = 3,        /**< The cluster lacks the nodes that it needs. */
    LATTICE_WAIT_QUOTA = 4,             /**< It would take its tenant past its quota. */
    LATTICE_WAIT_NODES_UNAVAILABLE = 5, /**< It needs unavailable nodes, or held GPUs. */
    LATTICE_WAIT_RESOURCES = 6,         /**< It needs nodes that are busy or releasing. */
    LATTICE_WAIT_PRIORITY = 7,          /**< It would delay a job ahead of it. */
    LATTICE_WAIT_USER_LIMIT = 8,        /**< It would take its user past a limit. */
    LATTICE_WAIT_BURST = 9,             /**< Its tenant has all of its burst allowance. */
    LATTICE_WAIT_POWER = 10,
    LATTICE_WAIT_STORAGE = 11,
    LATTICE_WAIT_BOOKING = 12,     /**< It would overlap a booking, or its own is not open. */
    LATTICE_WAIT_PREEMPTING = 13,  /**< Jobs are being stopped for it. */
    LATTICE_WAIT_TOPOLOGY = 14,    /**< Enough nodes are free, but in too many groups. */
    LATTICE_WAIT_CONFORMANCE = 15, /**< The nodes would do, if they conformed. */
} lattice_wait_reason;

/** Such as "begin_time"; "unknown" for any other value. @since 0.1 */
const char *lattice_wait_reason_name(lattice_wait_reason reason);

/** Says why a job waits. The first query after a change may look at the whole queue; the others
 *  take about constant time. No query alters a decision. Fails with NOT_FOUND. @since 0.1 */
lattice_status lattice_scheduler_get_reason(lattice_scheduler *scheduler, uint64_t id,
                                            lattice_wait_reason *reason, lattice_error *error);

/** Why the last step did not add a node that an elastic job wants; otherwise NONE. Takes constant
 *  time. Fails only with NOT_FOUND. @since 0.1 */
lattice_status lattice_scheduler_get_growth_reason(const lattice_scheduler *scheduler, uint64_t id,
                                                   lattice_wait_reason *reason,
                                                   lattice_error *error);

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

typedef enum lattice_advice_kind {
    LATTICE_ADVICE_TIME_LIMIT = 1, /**< A limit of at most `value` ms. */
    LATTICE_ADVICE_NODES = 2,      /**< At most `value` nodes. */
    LATTICE_ADVICE_CLASS = 3,      /**< A class of at least `value`. */
    LATTICE_ADVICE_NOT_TIGHT = 4,
    LATTICE_ADVICE_PREEMPTIBLE = 5, /**< It could then borrow nodes. */
    LATTICE_ADVICE_GPUS = 6,        /**< At most `value` GPUs on each node. */
} lattice_advice_kind;

/** A change to a job with which the next step would start it, or preempt for it. Its layout never
 *  changes. */
typedef struct lattice_advice {
    lattice_advice_kind kind;
    uint64_t value;
} lattice_advice;

/** Made by the library, so it may gain members at its end. */
typedef struct lattice_explanation {
    lattice_wait_reason reason;
    /** Up to 16 jobs that hold what it waits for, the first to end first; for
     * LATTICE_WAIT_PRIORITY, the waiting ones that it would delay. */
    const uint64_t *holders;
    size_t holder_count;
    const char *booking;          /**< For LATTICE_WAIT_BOOKING; otherwise NULL. */
    const char *unit;             /**< For a limit: "nodes", "jobs", "GPUs", "W" or "B/s", */
    uint64_t limit, used, needed; /**< and these in that unit. */
    uint64_t jobs_ahead;
    uint64_t predicted_run_ms; /**< 0: unknown. */
    /** If nothing is submitted and jobs take their time limits. UINT64_MAX: it cannot be told. */
    uint64_t expected_start_ms;
    lattice_cost_score score;
    const lattice_advice *advice;
    size_t advice_count;
    /** For LATTICE_WAIT_NODES_UNAVAILABLE, among the nodes that it lacks. */
    uint64_t unavailable_nodes, held_gpus;
    /** For LATTICE_WAIT_CONFORMANCE, among the nodes in service that suit it: how many have
     *  drifted, how many more are in no group, and the most of the rest that are in one. */
    uint64_t drifted_nodes, ungrouped_nodes, largest_group;
} lattice_explanation;

/** Says all about why a job waits, which can take as long as some passes. `*explanation` is lent
 *  until the next call on the scheduler. Fails with NOT_FOUND. @since 0.1 */
lattice_status lattice_scheduler_explain(lattice_scheduler *scheduler, uint64_t id,
                                         const lattice_explanation **explanation,
                                         lattice_error *error);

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
