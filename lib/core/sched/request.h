/* What a job asks of its nodes, and whether a node has it. */
#ifndef LATTICE_SCHED_REQUEST_H
#define LATTICE_SCHED_REQUEST_H

#include <stdbool.h>

#include <lattice/scheduler.h>

#include "base/arena.h"

enum {
    HIGHEST_CLASS = 10,
    LEAST_URGENT_CLASS = 7,
};

/* Validates a caller's job and fills in its defaults. Its lists are copied to `arena`, sorted and
 * without repeats, so that jobs which mean the same look the same. */
lattice_status lattice__request_read(const lattice_scheduler_job *given,
                                     struct lattice__arena *arena, lattice_scheduler_job *request,
                                     lattice_error *error);

/* Looks only at the hardware and the features, not at the node's name. */
bool lattice__request_is_met_by(const lattice_scheduler_job *request,
                                const lattice_scheduler_node *node);

static inline uint64_t memory_for(const lattice_scheduler_job *request,
                                  const lattice_scheduler_node *node)
{
    uint64_t more = request->flags & LATTICE_SCHEDULER_JOB_CXL_MEMORY ? node->cxl_memory_bytes : 0;
    return node->memory_bytes + more < more ? UINT64_MAX : node->memory_bytes + more;
}

/* The default tenant, user and vCluster have an empty name. */
static inline const char *name_or_default(const char *name)
{
    return name ? name : "";
}

/* These give NULL for what is empty. Check `arena->failed` afterwards. */
const char *lattice__name_copy(struct lattice__arena *arena, const char *name);
const char *const *lattice__names_copy_sorted(struct lattice__arena *arena,
                                              const char *const *names);

/* These accept NULL for an empty list. */
size_t lattice__names_count(const char *const *names);
bool lattice__names_contain(const char *const *sorted_names, size_t count, const char *name);

#endif
