/* Jobs that are started again when they end, and those of them that grow and shrink. */
#ifndef LATTICE_CORE_STATE_SERVICE_H
#define LATTICE_CORE_STATE_SERVICE_H

#include "base/macros.h"
#include "core/message/job.h"
#include "core/message/workload.h"

#define LATTICE__RESIZE_ACTION "JobResized"

static inline bool lattice__spec_is_reactive(const PB(AllocationSpec) *spec)
{
    const PB(Lifecycle) *lifecycle = lattice__spec_lifecycle(spec);
    return lifecycle->type == PB_ENUM(LIFECYCLE_TYPE, REACTIVE) && lifecycle->scale_policy;
}

/* These two are for a reactive one. Each of its attempts starts with the first. */
static inline uint32_t lattice__spec_min_replicas(const PB(AllocationSpec) *spec)
{
    return GREATER(lattice__spec_lifecycle(spec)->scale_policy->min_nodes, 1);
}

static inline uint32_t lattice__spec_max_replicas(const PB(AllocationSpec) *spec)
{
    uint32_t least = lattice__spec_min_replicas(spec);
    return GREATER(lattice__spec_lifecycle(spec)->scale_policy->max_nodes, least);
}

struct lattice__allocation;

/* How many more nodes it would take, from its `restart_time_ms` on. 0 unless it is reactive, runs,
 * and is neither being stopped nor making a checkpoint. */
uint32_t lattice__job_missing_nodes(const struct lattice__allocation *job);
/* Whether its tenant's and its user's quotas leave room for one more. */
bool lattice__job_has_quota_to_grow(const struct lattice__allocation *job);

#endif
