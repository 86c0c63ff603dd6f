/* What the prober asks of each kind of device. */
#ifndef LATTICE_SYSTEM_PROBE_BACKEND_H
#define LATTICE_SYSTEM_PROBE_BACKEND_H

#include <stdatomic.h>

#include <lattice/probe.h>

#include "base/arena.h"
#include "core/probe/judge.h"

/* A piece of work on one of the prober's threads. */
struct lattice__run {
    size_t device;
    struct lattice__launch launch;
    uint32_t flags;
    uint64_t deadline_ms;
    uint64_t deep_ms; /* How long it is to go on if it is deep; otherwise 0. */
    atomic_bool is_cancelled;
    int cancel_fd; /* Readable once it is. */
    struct lattice__tally tally;
    struct lattice__finding finding;
};

struct lattice__devices {
    lattice_device *list;
    size_t count;
    void *state; /* The backend's own. */
};

/* `run` and `release` are called on the device's thread, and allocate nothing on the heap. The
 * others are called on the caller's, perhaps meanwhile. Those after `run` may be NULL. */
struct lattice__backend {
    /* Everything comes from `arena`. `close` is called even if this fails, once `state` is set. */
    lattice_status (*open)(const lattice_prober_options *options, struct lattice__arena *arena,
                           struct lattice__devices *devices, lattice_error *error);
    /* Starts with an empty tally and finding, and fills in the finding unless it is cancelled. */
    void (*run)(void *state, struct lattice__run *run);
    /* False if it was cancelled before the device was given back. */
    bool (*release)(void *state, struct lattice__run *run);
    lattice_status (*prepare)(void *state, const struct lattice__launch *launch,
                              lattice_error *error);
    lattice_status (*set_fault)(void *state, size_t device, const lattice_probe_fault *fault,
                                lattice_error *error);
    void (*close)(void *state);
    bool shares_thread; /* Its runs are so short that one thread serves every device. */
};

extern const struct lattice__backend lattice__cuda_backend, lattice__cpu_backend,
    lattice__sim_backend;

#endif
