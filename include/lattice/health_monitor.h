/* Watches this machine's kernel log, GPUs, NICs, disks and cloud notices, and runs a site's own
 * checks. Wait on one descriptor, take the events, and confirm them once they are safe. */
#ifndef LATTICE_HEALTH_MONITOR_H
#define LATTICE_HEALTH_MONITOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <lattice/error.h>
#include <lattice/health_event.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Use a handle from one thread at a time; handles share nothing. A pointer argument must not be
 *  NULL unless the function says so. It starts a thread for each source and a child for each run of
 *  a script; it installs no signal handler and reaps only those children, which the caller must
 *  leave to it. Any call that returns a status may fail with NOMEM or SYSTEM. */
typedef struct lattice_health_monitor lattice_health_monitor;

typedef enum lattice_health_monitor_flag {
    LATTICE_MONITOR_ON_REQUEST = 1, /**< Looks at nothing until a check is started. */
} lattice_health_monitor_flag;

/** Any pointer may be NULL. Lists are ended by NULL. */
typedef struct lattice_health_monitor_options {
    size_t size;               /**< Set to sizeof(lattice_health_monitor_options). */
    const char *settings_path; /**< A YAML file. NULL selects the defaults. */
    const char *node;          /**< For the events. NULL selects the host's name. */
    /** Where the sources remember what they have reported. It is made if need be, and serves one
     *  monitor at a time. With NULL, or after a warning that it cannot be used, the monitor
     *  starts afresh. */
    const char *state_dir;
    const char *root;              /**< Stands before /sys, /proc and /dev, to read a copy. */
    const char *const *gpu_uuids;  /**< The GPUs to watch and to miss. NULL: all that are found. */
    const char *const *disk_paths; /**< Watched with /tmp, unless the settings name paths. */
    const char *const *only;       /**< Such as "gpu", "scripts" or "scripts:nhc". NULL: all. */
    uint64_t flags;                /**< lattice_health_monitor_flag values. */
    lattice_log_fn log;            /**< Called only from within the caller's own calls. */
    void *userdata;
} lattice_health_monitor_options;

/** Reads the settings and starts to watch. `options` is copied, and may be NULL. The caller
 *  releases `*out` with lattice_health_monitor_free(). Fails with INVALID, with NOT_FOUND if there
 *  is no such file, and with EXISTS if another monitor has the directory. @since 0.1 */
lattice_status lattice_health_monitor_new(const lattice_health_monitor_options *options,
                                          lattice_health_monitor **out, lattice_error *error);
/** Ends the scripts that run, and stores what has been confirmed. It waits for at most three
 *  seconds: a thread that is stuck in a driver is left to end by itself. Accepts NULL.
 *  @since 0.1 */
void lattice_health_monitor_free(lattice_health_monitor *monitor);

/** Readable when there is something to do: call lattice_health_monitor_poll() and then
 *  lattice_health_monitor_poll_report(), each until it gives NULL. @since 0.1 */
int lattice_health_monitor_get_fd(const lattice_health_monitor *monitor);
/** Never blocks. Gives the next event, lent until the next call of this function, or NULL. A source
 *  whose events are not taken waits, and drops none; the others take turns with it. @since 0.1 */
const lattice_health_event *lattice_health_monitor_poll(lattice_health_monitor *monitor);
/** Says that the first `count` events that this monitor has given are safe. The next monitor with
 *  the same directory gives the others again. Does not wait for the disk. @since 0.1 */
void lattice_health_monitor_confirm(lattice_health_monitor *monitor, uint64_t count);

typedef enum lattice_health_source_state {
    LATTICE_SOURCE_STARTING = 1, /**< It has not looked yet. */
    LATTICE_SOURCE_WATCHING = 2,
    LATTICE_SOURCE_SKIPPED = 3, /**< It is off, has nothing to watch here, or may not look. */
    LATTICE_SOURCE_FAILING = 4,
    LATTICE_SOURCE_HUNG = 5, /**< Or, in a report, it did not answer in time. */
} lattice_health_source_state;

/** Such as "watching"; "unknown" for any other value. @since 0.1 */
const char *lattice_health_source_state_name(lattice_health_source_state state);

/** Made by the library, so it may gain members at its end. */
typedef struct lattice_health_source {
    const char *name; /**< Such as "gpu", "disk:/tmp" or "scripts:nhc". */
    lattice_health_source_state state;
    const char *detail; /**< Why it is not watching, or what it cannot see. May be empty. */
    const char *hint;   /**< May be empty. */
    /** Only in a report: the faults that are present, and the values that it read. */
    const lattice_health_event *const *faults;
    size_t fault_count;
    const lattice_health_pair *readings;
    size_t reading_count;
} lattice_health_source;

/** Lent until the next call of this function. NULL past the last. @since 0.1 */
const lattice_health_source *lattice_health_monitor_get_source(lattice_health_monitor *monitor,
                                                               size_t index);

/** Why a check is run, which selects among a site's scripts. */
typedef enum lattice_health_occasion {
    LATTICE_OCCASION_PERIODIC = 1,
    LATTICE_OCCASION_PREFLIGHT = 2, /**< Before a job. */
    LATTICE_OCCASION_VERIFY = 3,    /**< After a repair. */
} lattice_health_occasion;

/** Whether any of the site's scripts would run on that occasion. @since 0.1 */
bool lattice_health_monitor_has_scripts(const lattice_health_monitor *monitor,
                                        lattice_health_occasion occasion);

typedef struct lattice_health_check_request {
    size_t size;            /**< Set to sizeof(lattice_health_check_request). */
    uint32_t occasion;      /**< A lattice_health_occasion; 0 selects PERIODIC. */
    uint32_t reserved;      /**< Zero. */
    uint64_t timeout_ms;    /**< 0: until each source has answered or counts as hung. */
    const char *const *env; /**< "NAME=value" for the scripts, ended by NULL. May be NULL. */
} lattice_health_check_request;

/** Has every source look now, and does not wait. What has changed also comes as events, before the
 *  report. `request` may be NULL, like `id`. Fails with INVALID, or with LIMIT while 1,024 reports
 *  have not been taken. @since 0.1 */
lattice_status lattice_health_monitor_start_check(lattice_health_monitor *monitor,
                                                  const lattice_health_check_request *request,
                                                  uint64_t *id, lattice_error *error);

/** Made by the library, so it may gain members at its end. */
typedef struct lattice_health_report {
    uint64_t id;
    const lattice_health_source *const *sources;
    size_t source_count;
    const lattice_health_event *first_fatal; /**< NULL if no fault is fatal. */
    size_t fault_count;                      /**< Of all sources, fatal or not. */
    size_t unanswered_count; /**< Sources that fail or hang, and so are no evidence of health. */
} lattice_health_report;

/** Never blocks. Gives the next check that has ended, lent until the next call of this function, or
 *  NULL. @since 0.1 */
const lattice_health_report *lattice_health_monitor_poll_report(lattice_health_monitor *monitor);

#ifdef __cplusplus
}
#endif

#endif
