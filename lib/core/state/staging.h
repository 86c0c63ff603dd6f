/* Data that has to be fetched before a job may start. */
#ifndef LATTICE_CORE_STATE_STAGING_H
#define LATTICE_CORE_STATE_STAGING_H

#include "base/text.h"
#include "core/message/message.h"

struct lattice__allocation;

/* Inline, so that an agent can ask without being linked with the state. */
static inline bool lattice__mount_is_staged(const PB(DataMount) *mount)
{
    return mount->tier_hint == PB_ENUM(TIER, HOT) ||
           lattice__text_starts_with(mount->source, "s3://");
}
bool lattice__spec_needs_staging(const PB(AllocationSpec) *spec);
/* Its own, or its array's. NULL until the first is set. */
PB(StagingStatus) *lattice__job_staging(const struct lattice__allocation *job);
/* Whether it waits, and has data whose staging is not complete. */
bool lattice__job_awaits_data(const struct lattice__allocation *job);

#endif
