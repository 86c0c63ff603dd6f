#ifndef LATTICE_SERVICE_SERVER_RECALL_H
#define LATTICE_SERVICE_SERVER_RECALL_H

#include "core/control/admission.h"
#include "service/server/caller.h"

/* A job that a call names. Set the first three members and zero the rest. */
struct lattice__recollection {
    uint64_t id;
    int64_t index;    /* In the array `id`, or -1. */
    bool needs_fates; /* Of all its tasks, if it is an array. */

    uint64_t task_id;
    const struct lattice__allocation *job, *task; /* The call's own copies; each may be NULL. */
    struct lattice__fates array_fates;
};

struct lattice__recalled {
    struct lattice__recollection *items;
    size_t count;
};

typedef lattice_status (*lattice__recalled_fn)(struct lattice__call *call,
                                               struct lattice__recalled recalled, void *context,
                                               lattice_error *error);
/* Goes on with `then` as a handler would: at once, if the state has them all. */
lattice_status lattice__recall(struct lattice__call *call, struct lattice__recalled wanted,
                               lattice__recalled_fn then, void *context, lattice_error *error);
/* From the state, or else from what was recalled. Its job is NULL if neither has it. */
struct lattice__precursor lattice__recalled_get(const lattice_state *state,
                                                struct lattice__recalled recalled, uint64_t id);

/* For a request with `id` and `array_index`: sets the caller's `job_id` and `ended_job` first. */
lattice_status lattice__recall_then(struct lattice__call *call, lattice__handler *then,
                                    lattice_error *error);

#endif
