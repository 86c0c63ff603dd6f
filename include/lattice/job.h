/* What a job asks for, and what has become of it. The API calls a job an allocation. */
#ifndef LATTICE_JOB_H
#define LATTICE_JOB_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum lattice_requeue_policy {
    LATTICE_REQUEUE_DEFAULT = 0, /**< The same as ON_NODE_FAILURE. */
    LATTICE_REQUEUE_NEVER = 1,
    LATTICE_REQUEUE_ON_NODE_FAILURE = 2,
    LATTICE_REQUEUE_ALWAYS = 3, /**< Also after an exit code other than 0. */
} lattice_requeue_policy;

typedef enum lattice_job_flag {
    LATTICE_JOB_HOLD = 1,            /**< Wait until released. */
    LATTICE_JOB_APPEND = 2,          /**< Append to the output files on the first attempt too. */
    LATTICE_JOB_SLURM = 4,           /**< The default output file is slurm-ID.out. */
    LATTICE_JOB_INHERIT_UMASK = 8,   /**< A client sends the calling process's umask. */
    LATTICE_JOB_INHERIT_LIMITS = 16, /**< A client sends the calling process's soft limits. */
    LATTICE_JOB_CHECK_ONLY = 32, /**< A client asks whether it would be accepted, and gets id 0. */
} lattice_job_flag;

/** A request to run something. Zero and NULL select the defaults, and lists end with NULL.
 *  Calls that take a spec copy what they need. */
typedef struct lattice_job_spec {
    size_t size; /**< Set to sizeof(lattice_job_spec). */

    const char *name;
    const char *tenant;  /**< Must exist. NULL selects `account`, or else "default". */
    const char *account; /**< Slurm's account: selects the tenant of that name, if any. */
    const char *project;
    const char *comment;
    const char *const *tags; /**< "key=value" */

    const char *script;             /**< Run as it is; see script.h for reading its header. */
    const char *const *command;     /**< A program and its arguments, or the script's arguments. */
    const char *const *environment; /**< "NAME=value". LATTICE_TOKEN is left out. */
    const char *working_dir;        /**< Absolute. NULL selects the owner's home. */
    const char *submit_dir;         /**< For LATTICE_SUBMIT_DIR. NULL selects `working_dir`. */
    const char *input;              /**< The file for stdin. NULL selects /dev/null. */
    const char *output;             /**< The file for stdout; may use %j, %x and so on. */
    const char *error_output;       /**< The file for stderr. NULL selects `output`. */

    const char *gpu_type;
    const char *const *features; /**< A node needs each; "a|b" is met by either. */
    const char *nodelist;        /**< A host list of nodes that the job must have. */
    const char *exclude;         /**< A host list of nodes that it must not have. */

    uint64_t memory_bytes; /**< The least memory of each node. */
    uint64_t memory_per_cpu_bytes;
    uint64_t memory_per_gpu_bytes;
    uint64_t walltime_seconds; /**< 0: no limit. */
    uint64_t begin_time_ms;    /**< Not before this time since the Unix epoch. */

    uint32_t nodes;     /**< 0: as many as the tasks and GPUs need, and at least one. */
    uint32_t max_nodes; /**< Up to this many, if they are free when the job starts. */
    uint32_t tasks;
    uint32_t tasks_per_node;
    uint32_t cpus_per_task;
    uint32_t gpus; /**< Over all nodes. */
    uint32_t gpus_per_node;
    uint32_t gpus_per_task;

    uint32_t priority_class; /**< 0 to 10. */
    int32_t nice;            /**< Higher waits longer. Only an admin may go below 0. */
    uint32_t requeue;        /**< A lattice_requeue_policy. */
    uint32_t max_requeues;   /**< At most 100; 0 selects 3. */
    uint32_t signal;         /**< Sent to the job's first process before its time limit, */
    uint32_t signal_seconds; /**< this long before. */
    uint64_t flags;          /**< lattice_job_flag values. */
} lattice_job_spec;

typedef enum lattice_job_state {
    LATTICE_JOB_PENDING = 1,
    LATTICE_JOB_RUNNING = 2,
    LATTICE_JOB_COMPLETED = 3,
    LATTICE_JOB_FAILED = 4,
    LATTICE_JOB_CANCELLED = 5,
} lattice_job_state;

/** Made by the library, so it may gain members at its end. Release it with lattice_job_free(). */
typedef struct lattice_job {
    uint64_t id;
    const char *name;
    const char *user;
    const char *tenant;
    const char *reason;  /**< One word for why it waits or how it ended; may be empty. */
    const char *message; /**< The same for people. */
    const char *const *nodes;
    size_t node_count;
    uint64_t submit_time_ms, start_time_ms, end_time_ms; /**< 0: has not happened. */
    lattice_job_state state;
    uint32_t attempt;  /**< 1 for the first run; 0 before it. */
    int32_t exit_code; /**< As a shell gives it: 128 + N for signal N. -1 if there is none. */
} lattice_job;

/** Accepts NULL. @since 0.1 */
void lattice_job_free(lattice_job *job);

#ifdef __cplusplus
}
#endif

#endif
