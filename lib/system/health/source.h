/* One thing that the health monitor watches. Each runs on a thread of its own, so it may block. */
#ifndef LATTICE_SYSTEM_HEALTH_SOURCE_H
#define LATTICE_SYSTEM_HEALTH_SOURCE_H

#include <stdbool.h>

#include <lattice/health_monitor.h>

#include "base/buffer.h"
#include "base/document.h"
#include "base/log.h"

/* It outlives the source. */
struct lattice__source_context {
    const char *root; /* Stands before "/sys", "/proc" and "/dev". Empty, but in tests. */
    const char *boot_id;
    const char *const *gpu_uuids; /* Those that the node should have, ended by NULL. */
    const struct lattice__log *log;
    int cancel_fd; /* Readable once the monitor is closing. */
    /* Fills in the node, and the time if that is 0. */
    lattice_health_event_fn emit;
    void *userdata;
    /* Takes a value that was read, for people. Call it from `restate`. NULL in tests. */
    void (*note)(const char *key, const char *value, void *userdata);
    const char *const *disk_paths; /* Ended by NULL. */
    const char *node;
    bool finds_gpus; /* Nobody has said which GPUs the node should have. */
    size_t part;     /* See `name_part`. */
};

struct lattice__source {
    const char *name; /* Its key in the configuration. */
    /* Reads its settings, which are NULL if there are none and outlive it, and touches nothing
     * outside. `*period_ms` is the longest time between polls. */
    lattice_status (*open)(const struct lattice__source_context *context,
                           const struct lattice__value *settings, void **state, uint64_t *period_ms,
                           lattice_error *error);
    /* Before the first poll: what `save` gave in an earlier run, perhaps of an earlier boot. */
    lattice_status (*restore)(void *state, const char *bytes, size_t size, lattice_error *error);
    /* Emits what has changed. NOT_FOUND (the machine has nothing of the kind) and DENIED are shown
     * as a skip, with their message, and any other status as a failure. It is polled again. */
    lattice_status (*poll)(void *state, uint64_t monotonic_ms, lattice_error *error);
    /* A descriptor that asks for a poll at once, or -1. May be NULL. */
    int (*get_fd)(const void *state);
    /* After each poll. The bytes are stored if they have changed, once that poll's events are safe.
     * May be NULL, like `restore`. */
    void (*save)(const void *state, struct lattice__buffer *bytes);
    /* Emits each fault that is present now, whether or not it has before. May be NULL. */
    void (*restate)(void *state);
    void (*close)(void *state);

    /* The rest may be NULL or zero. */
    /* For a source with a thread and a state for each of its parts. Leaves `*name` NULL past the
     * last. `context->part` is the one that is asked for. */
    lattice_status (*name_part)(const struct lattice__source_context *context,
                                const struct lattice__value *settings, const char **name,
                                lattice_error *error);
    /* Whether it has work on that occasion. Unlike the rest, it is called from any thread. */
    bool (*takes_part)(const void *state, lattice_health_occasion occasion);
    /* In place of `poll`, when a check is asked for. */
    lattice_status (*check)(void *state, const lattice_health_check_request *request,
                            lattice_error *error);
    /* For how long a poll may rightly wait, before the time that makes it a hang. */
    uint64_t (*get_patience_ms)(const void *state);
    bool hang_is_fatal;
    /* After a poll that has succeeded: what it could not see. Empty if there is nothing. */
    const char *(*get_caveat)(const void *state);
    /* Once it has been turned off, and without a state: ends whatever it may have reported. A
     * source that saves with faults.h needs none. */
    void (*withdraw)(const struct lattice__source_context *context);
};

extern const struct lattice__source lattice__kernel_source, lattice__nic_source,
    lattice__gpu_source, lattice__disk_source, lattice__cloud_source, lattice__script_source;

#endif
