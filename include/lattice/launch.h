/* Runs programs and terminals on the nodes of a running job. One such launch is a step, and a job
 * that only holds nodes for steps is a session. */
#ifndef LATTICE_LAUNCH_H
#define LATTICE_LAUNCH_H

#include <stddef.h>
#include <stdint.h>

#include <lattice/client.h>

#ifdef __cplusplus
extern "C" {
#endif

/** A session is submitted with the flag LATTICE_JOB_SESSION or LATTICE_JOB_SESSION_FOR_STEP. This
 *  ends it with its steps, cancels it if it waits, and does nothing if it has ended. @since 0.1 */
lattice_status lattice_client_end_session(lattice_client *client, uint64_t id, int32_t exit_code,
                                          lattice_error *error);

typedef enum lattice_step_flag {
    LATTICE_STEP_LABEL = 1,           /**< Each line of output starts with its rank. */
    LATTICE_STEP_UNBUFFERED = 2,      /**< Output does not wait for the end of a line. */
    LATTICE_STEP_APPEND = 4,          /**< Append to the output files. */
    LATTICE_STEP_KEEP_GOING = 8,      /**< A failed rank ends the others only if they use MPI. */
    LATTICE_STEP_EXCLUSIVE = 16,      /**< Wait until no other such step has its CPUs and GPUs. */
    LATTICE_STEP_OVERCOMMIT = 32,     /**< A node may get more tasks than it has CPUs. */
    LATTICE_STEP_RELATIVE = 64,       /**< Start at `first_node`, even if that is 0. */
    LATTICE_STEP_TERMINAL = 128,      /**< Rank 0 gets a terminal. */
    LATTICE_STEP_ENDS_SESSION = 256,  /**< The session ends with it, and gets its exit code. */
    LATTICE_STEP_INHERIT_UMASK = 512, /**< The calling process's, in place of the job's. */
    LATTICE_STEP_INHERIT_LIMITS = 1024,
    /** The caller runs on a node of the job, so input and output need not pass the servers. */
    LATTICE_STEP_DIRECT = 2048,
} lattice_step_flag;

typedef enum lattice_step_distribution {
    LATTICE_DISTRIBUTE_BLOCK = 0,
    LATTICE_DISTRIBUTE_CYCLIC = 1,
    LATTICE_DISTRIBUTE_PLANE = 2,     /**< Cyclic, `plane_size` ranks at a time. */
    LATTICE_DISTRIBUTE_ARBITRARY = 3, /**< `nodelist` names the node of each rank. */
} lattice_step_distribution;

typedef enum lattice_step_pmi {
    LATTICE_OFFER_ALL = 0, /**< PMI-1, PMI-2 and PMIx. */
    LATTICE_OFFER_NONE = 1,
    LATTICE_OFFER_PMI2 = 2, /**< And PMI-1. */
    LATTICE_OFFER_PMIX = 3,
} lattice_step_pmi;

/** What is zero or NULL follows from the rest and from the job. Lists end with NULL. */
typedef struct lattice_step_spec {
    size_t size; /**< Set to sizeof(lattice_step_spec). */

    const char *const *command; /**< May be NULL with a terminal, for the owner's shell. */
    const char *name;
    const char *const *environment; /**< "NAME=value". LATTICE_TOKEN is left out. */
    const char *working_dir;        /**< Absolute. */
    /** A file on the nodes; or who gets the caller's input: "none", "all" or a rank. NULL: "0". */
    const char *input;
    const char *output;       /**< A file, where %t is the rank. NULL selects the caller. */
    const char *error_output; /**< NULL selects `output`. */
    const char *nodelist;     /**< A host list of nodes that it must have. */
    const char *exclude;
    const char *term; /**< A terminal's TERM. */

    uint64_t walltime_seconds;
    uint64_t flags; /**< lattice_step_flag values. */

    uint32_t nodes;
    uint32_t max_nodes;
    uint32_t tasks;
    uint32_t tasks_per_node;
    uint32_t cpus_per_task;
    uint32_t gpus; /**< Over all nodes. */
    uint32_t gpus_per_node;
    uint32_t gpus_per_task;
    uint32_t first_node;   /**< Among the job's, from 0. */
    uint32_t distribution; /**< A lattice_step_distribution. */
    uint32_t plane_size;
    uint32_t pmi;                   /**< A lattice_step_pmi. */
    uint32_t fence_timeout_seconds; /**< 0 selects 60. */
    uint32_t rows;                  /**< Of a terminal. */
    uint32_t columns;
    uint32_t reserved; /**< 0. */

    /** These are as in lattice_job_spec. A uenv or an image takes the place of the job's. */
    const char *uenv;
    const char *view;
    const char *tools_uenv;
    const char *image;
    const char *const *container_mounts;
} lattice_step_spec;

/** Later releases may add kinds, which a caller should skip. */
typedef enum lattice_step_event_kind {
    LATTICE_STEP_WAITING = 1, /**< Other steps have what it needs. This comes at most once. */
    LATTICE_STEP_STARTED = 2,
    LATTICE_STEP_OUTPUT = 3, /**< Standard output, or what a terminal shows. */
    LATTICE_STEP_ERROR_OUTPUT = 4,
    LATTICE_STEP_NOTICE = 5,   /**< A line for people, without control characters. */
    LATTICE_STEP_ESCAPE = 6,   /**< See LATTICE_STREAMS_ESCAPES. */
    LATTICE_STEP_ENDED = 7,    /**< The last. `data` says which rank or node failed, and why. */
    LATTICE_STEP_WRITABLE = 8, /**< lattice_step_write() had left some, and can take more now. */
} lattice_step_event_kind;

/** Made by the library, so it may gain members at its end. */
typedef struct lattice_step_event {
    lattice_step_event_kind kind;
    uint32_t step;    /**< Its number in the job, once it has started. */
    const char *data; /**< Never NULL. A NUL follows it, and output may hold others. */
    size_t size;
    int32_t rank; /**< Of output, or the one that failed; otherwise -1. */
    /* The rest is for ENDED. */
    lattice_job_state state; /**< COMPLETED, FAILED or CANCELLED. */
    int32_t exit_code;       /**< As a shell gives it: 128 + N for signal N. */
    uint32_t signal;
} lattice_step_event;

/** A step and the connection to it, which is made again when a server or an agent restarts. Use a
 *  client and its steps from one thread at a time, and free the steps first. */
typedef struct lattice_step lattice_step;

/** Begins to launch `spec` in a job, copying it, and does not block. A refusal comes later, from
 *  lattice_step_wait() or lattice_step_process(). @since 0.1 */
lattice_status lattice_step_new(lattice_client *client, uint64_t job_id,
                                const lattice_step_spec *spec, lattice_step **out,
                                lattice_error *error);
/** A step that still runs is hung up, though without lattice_step_hang_up() that may take 90 s.
 *  Accepts NULL. @since 0.1 */
void lattice_step_free(lattice_step *step);

/* These do not block. They act in their order once the step has started, and not after its end. */

/** `*taken` is less than `size` while 1 MiB waits for the ranks; a WRITABLE event then says when to
 *  go on. Fails with STATE after lattice_step_close_input(). @since 0.1 */
lattice_status lattice_step_write(lattice_step *step, const void *data, size_t size, size_t *taken,
                                  lattice_error *error);
/** @since 0.1 */
lattice_status lattice_step_close_input(lattice_step *step, lattice_error *error);
/** For every rank; in a terminal, for its foreground. It overtakes unread input. @since 0.1 */
lattice_status lattice_step_signal(lattice_step *step, uint32_t signal, lattice_error *error);
/** @since 0.1 */
lattice_status lattice_step_resize(lattice_step *step, uint32_t rows, uint32_t columns,
                                   lattice_error *error);
/** Ends the step, or its launch, and drops its output. ENDED follows once it knows. @since 0.1 */
lattice_status lattice_step_hang_up(lattice_step *step, lattice_error *error);

/* To block. */

typedef enum lattice_streams_flag {
    /** As in ssh, "~." or "~" and Ctrl-Z at the start of a line of input give an ESCAPE event with
     *  that second byte, and "~~" sends "~". */
    LATTICE_STREAMS_ESCAPES = 1,
} lattice_streams_flag;

/** Has lattice_step_wait() copy input and output itself. The descriptors stay the caller's, and
 *  keep their flags. -1 closes the input, or leaves that output to events. Call it at most once,
 *  and do not call lattice_step_next_event() afterwards. @since 0.1 */
lattice_status lattice_step_set_streams(lattice_step *step, int input_fd, int output_fd,
                                        int error_fd, uint32_t flags, lattice_error *error);
/** Lends the next event, until the next one is asked for or the step is freed. The step goes on
 * after TIMEOUT (0: never), after CANCELLED (see lattice_client_set_interrupt_fd()), and after
 * SYSTEM, which leaves in errno why a stream could not be written. Fails with STATE after ENDED.
 * @since 0.1 */
lattice_status lattice_step_wait(lattice_step *step, uint64_t timeout_ms,
                                 const lattice_step_event **event, lattice_error *error);

/* Or in the caller's loop: call lattice_step_process() when the descriptor is readable or the
 * timeout has passed, and then take events. */

/** @since 0.1 */
int lattice_step_get_fd(const lattice_step *step);
/** -1 for none. Ask again after each other call. @since 0.1 */
int lattice_step_get_timeout_ms(const lattice_step *step);
/** A failure is final, and comes after the events before it have been taken. @since 0.1 */
lattice_status lattice_step_process(lattice_step *step, lattice_error *error);
/** Lends the next event until the next call, or gives NULL. The ranks wait while 1 MiB of their
 *  output has not been taken. @since 0.1 */
const lattice_step_event *lattice_step_next_event(lattice_step *step);

#ifdef __cplusplus
}
#endif

#endif
