/* Decides when a checkpoint is worth what it costs. It learns how often nodes fail from the faults
 * that it is told of, and reads no clock. Use a handle from one thread at a time. */
#ifndef LATTICE_BROKER_H
#define LATTICE_BROKER_H

#include <stddef.h>
#include <stdint.h>

#include <lattice/error.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lattice_broker lattice_broker;

typedef struct lattice_broker_options {
    size_t size; /**< Set to sizeof(lattice_broker_options). */
    uint64_t
        node_mtbf_ms; /**< What to expect of a node until faults are seen; 0 selects 150 days. */
    uint64_t shortest_interval_ms;   /**< Of work between checkpoints; 0 selects a minute. */
    uint64_t longest_interval_ms;    /**< 0: no limit. */
    uint64_t evaluation_interval_ms; /**< How often the caller asks; 0 selects 30 s. */
    uint64_t write_bandwidth;        /**< Of the storage, in bytes a second; 0 selects 1 GiB. */
    uint64_t concurrent_writes;      /**< 0 selects 4. */
    double storage_cost;             /**< Of keeping a GiB, in GPU-seconds. */
} lattice_broker_options;

/** NULL selects the defaults. The caller releases `*out` with lattice_broker_free(). Fails with
 *  INVALID or NOMEM. @since 0.1 */
lattice_status lattice_broker_new(const lattice_broker_options *options, lattice_broker **out,
                                  lattice_error *error);
/** Accepts NULL. @since 0.1 */
void lattice_broker_free(lattice_broker *broker);
/** Replaces the options, and keeps what has been learnt. @since 0.1 */
lattice_status lattice_broker_configure(lattice_broker *broker,
                                        const lattice_broker_options *options,
                                        lattice_error *error);

typedef enum lattice_broker_condition {
    LATTICE_BROKER_SOUND = 1,
    LATTICE_BROKER_SUSPECT = 2, /**< It has a warning, or a GPU that is not trusted. */
    LATTICE_BROKER_OUT = 3,     /**< It runs nothing, so its time without a fault proves nothing. */
} lattice_broker_condition;

/** Adds a node, or changes its condition. Fails with INVALID or NOMEM. @since 0.1 */
lattice_status lattice_broker_set_node(lattice_broker *broker, const char *name,
                                       lattice_broker_condition condition, uint64_t now_ms,
                                       lattice_error *error);
/** What was learnt from it stays. An unknown node is passed over. @since 0.1 */
void lattice_broker_remove_node(lattice_broker *broker, const char *name);
/** The node after `name`, or with NULL the first; NULL after the last. Lent until it is removed.
 *  @since 0.1 */
const char *lattice_broker_get_next_node(const lattice_broker *broker, const char *name);
/** Reports a fault that would end a job on the node. One on a node that is out teaches nothing.
 *  Fails with NOT_FOUND. @since 0.1 */
lattice_status lattice_broker_note_fault(lattice_broker *broker, const char *name, uint64_t now_ms,
                                         lattice_error *error);
/** Brings the failure rates up to `now_ms`, in time proportional to the nodes. @since 0.1 */
void lattice_broker_step(lattice_broker *broker, uint64_t now_ms);
/** In faults an hour, as of the last step. An unknown node counts as a sound one. @since 0.1 */
double lattice_broker_get_failure_rate(const lattice_broker *broker, const char *name);

/** A running job. */
typedef struct lattice_broker_job {
    size_t size;           /**< Set to sizeof(lattice_broker_job). */
    uint64_t gpus;         /**< Or its nodes, if it has none. 0 counts as 1. */
    double failure_rate;   /**< That of its nodes together. */
    uint64_t unsaved_ms;   /**< Since its last checkpoint, or its start. */
    uint64_t size_bytes;   /**< Of a checkpoint. */
    uint64_t write_ms;     /**< What one takes. If 0: its size over the bandwidth, or a second. */
    uint64_t remaining_ms; /**< To its time limit. 0: it has none. */
    double demand;         /**< From 0 to 1: how much of it jobs of a higher class wait for. */
    double backlog;        /**< From 0 to 1, as lattice_cost_backlog() gives it. */
    int32_t is_writing;    /**< A checkpoint is under way. */
    int32_t has_no_storage;
    uint64_t is_alarmed; /**< Its hardware has come under suspicion, so one is due at once. */
} lattice_broker_job;

typedef enum lattice_broker_advice {
    LATTICE_BROKER_WAIT = 1,
    LATTICE_BROKER_WORTH_IT = 2,    /**< Its value has passed its cost. */
    LATTICE_BROKER_OVERDUE = 3,     /**< The longest interval has passed. */
    LATTICE_BROKER_LAST_CHANCE = 4, /**< A later one might not end before the time limit. */
    LATTICE_BROKER_ALARMED = 5,
} lattice_broker_advice;

/** The sums are in GPU-seconds. Its layout never changes. */
typedef struct lattice_broker_assessment {
    double recompute_saved; /**< The work that a fault is expected to have destroyed by now. */
    double preemptability;  /**< The same for being stopped with no time for a checkpoint. */
    double backlog_relief;  /**< What the queue gains from that. */
    double value;           /**< Those three together. */
    double compute_waste;   /**< While it writes; infinite without storage. */
    double storage_cost;
    double cost; /**< Those two together. */
    uint64_t write_ms;
    uint64_t interval_ms; /**< The unsaved work at which one is due, if nothing changes. */
    uint64_t due_in_ms; /**< For any reason. UINT64_MAX: it writes, has no storage or ends first. */
    uint64_t is_last;   /**< That one is for its time limit. */
    lattice_broker_advice advice;
    int32_t is_chosen; /**< Ask for it now. One that is due and not chosen waits its turn. */
} lattice_broker_assessment;

/** Assesses each of `count` jobs, and chooses the most pressing that the storage can take beside
 *  those that are writing. Pass all jobs that share the storage. Their `size` must be the same.
 *  Fails with INVALID or NOMEM. @since 0.1 */
lattice_status lattice_broker_assess(const lattice_broker *broker, const lattice_broker_job *jobs,
                                     size_t count, lattice_broker_assessment *assessments,
                                     lattice_error *error);

/** The caller releases `*bytes` with lattice_free(). @since 0.1 */
lattice_status lattice_broker_save(const lattice_broker *broker, void **bytes, size_t *size,
                                   lattice_error *error);
/** Creates a broker that decides as the saved one would have. Fails with CORRUPT, UNSUPPORTED or
 *  NOMEM. @since 0.1 */
lattice_status lattice_broker_restore(const void *bytes, size_t size, lattice_broker **out,
                                      lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
