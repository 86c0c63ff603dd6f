/* Makes verdicts on nodes act on a Slurm or a Kubernetes cluster. Give it all of them, again and
 * again: it changes only what differs, and remembers nothing but marks that it leaves there. */
#ifndef LATTICE_ACTUATOR_H
#define LATTICE_ACTUATOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <lattice/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Use a handle from one thread at a time, unless the function says otherwise; handles share
 *  nothing. A pointer argument must not be NULL unless the function says so. For Slurm it runs
 *  children, which the caller must leave to it to reap. */
typedef struct lattice_actuator lattice_actuator;

/** Reads a YAML file, and contacts nothing. The caller releases `*out` with
 *  lattice_actuator_free(). Fails with INVALID, NOT_FOUND, SYSTEM or NOMEM. @since 0.1 */
lattice_status lattice_actuator_new(const char *settings_path, lattice_actuator **out,
                                    lattice_error *error);
/** Accepts NULL. What it has closed stays closed. @since 0.1 */
void lattice_actuator_free(lattice_actuator *actuator);

typedef enum lattice_actuator_cause {
    LATTICE_CAUSE_HEALTH = 1,
    LATTICE_CAUSE_TRUST = 2,
    LATTICE_CAUSE_DRIFT = 4,
    LATTICE_CAUSE_OPERATOR = 8,
} lattice_actuator_cause;

/** Such as "trust"; "unknown" for any other value. @since 0.1 */
const char *lattice_actuator_cause_name(lattice_actuator_cause cause);

/** Made by the library, so it may gain members at its end. */
typedef struct lattice_actuator_settings {
    const char *scheduler; /**< "slurm" or "kubernetes". */
    uint64_t interval_ms;  /**< How often the site wants it reconciled. */
    uint64_t causes;       /**< The lattice_actuator_cause values that close a node. */
    bool is_dry_run;
    bool reboots; /**< It carries out reboots, so nothing else should. */
} lattice_actuator_settings;

/** Lent until the handle is released. From any thread. @since 0.1 */
const lattice_actuator_settings *lattice_actuator_get_settings(const lattice_actuator *actuator);
/** Whether the node is among those that the settings give it. From any thread. @since 0.1 */
bool lattice_actuator_covers(const lattice_actuator *actuator, const char *node);

/** Its layout never changes. */
typedef struct lattice_actuator_verdict {
    const char *node;
    const char *reason; /**< May be NULL. */
    /** NULL, or up to 40 lower-case letters, digits and '-' that name one reboot of this node. It
     *  is asked for once, when the node is repairable, if the settings allow reboots. */
    const char *reboot;
    uint32_t cause;  /**< One lattice_actuator_cause, or 0 for a node that is in service. */
    uint32_t evicts; /**< 1: its jobs must go now. */
} lattice_actuator_verdict;

/** Blocks while it makes the scheduler agree. A node that has no verdict is left as it is. It ends
 *  with CANCELLED once `cancel_fd`, which may be -1, is readable. Trouble with one node goes into
 *  its report. It fails with INVALID for a malformed verdict, and with another status if the
 *  scheduler cannot be asked; no node is repairable then, and calling again is safe. @since 0.1 */
lattice_status lattice_actuator_reconcile(lattice_actuator *actuator,
                                          const lattice_actuator_verdict *verdicts, size_t count,
                                          int cancel_fd, lattice_error *error);

typedef enum lattice_actuator_standing {
    LATTICE_ACTUATOR_UNKNOWN = 1,
    LATTICE_ACTUATOR_NOT_COVERED = 2,
    LATTICE_ACTUATOR_MISSING = 3, /**< The scheduler has no node of that name. */
    LATTICE_ACTUATOR_OPEN = 4,    /**< Nothing that a verdict called for keeps work from it. */
    LATTICE_ACTUATOR_CLOSED = 5,
    LATTICE_ACTUATOR_CLOSED_BY_OTHER = 6, /**< Someone else had drained or cordoned it. */
} lattice_actuator_standing;

/** Such as "ClosedByOther"; "unknown" for any other value. @since 0.1 */
const char *lattice_actuator_standing_name(lattice_actuator_standing standing);

typedef enum lattice_actuator_reboot {
    LATTICE_REBOOT_NOT_ASKED = 1,
    LATTICE_REBOOT_RUNNING = 2,
    LATTICE_REBOOT_SUCCEEDED = 3,
    LATTICE_REBOOT_FAILED = 4,
} lattice_actuator_reboot;

/** Made by the library, so it may gain members at its end. Each text is one line, or empty. */
typedef struct lattice_actuator_report {
    const char *name; /**< The node's, in the scheduler. */
    lattice_actuator_standing standing;
    lattice_actuator_reboot reboot;
    uint64_t job_count; /**< Jobs or pods that it still has, if it should be closed. */
    /** It is closed and empty, and in nobody else's hands. Never in a dry run. */
    bool is_repairable;
    const char *actions; /**< What that call changed. */
    const char *detail;  /**< What it waits for, what was refused, or what a dry run would do. */
} lattice_actuator_report;

/** For the verdict at `index` in the last call, even one that failed. NULL past the last, and after
 *  INVALID or NOMEM it may be for any. Lent until the next call. @since 0.1 */
const lattice_actuator_report *lattice_actuator_get_report(const lattice_actuator *actuator,
                                                           size_t index);

#ifdef __cplusplus
}
#endif

#endif
