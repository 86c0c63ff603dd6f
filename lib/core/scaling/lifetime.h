#ifndef LATTICE_CORE_SCALING_LIFETIME_H
#define LATTICE_CORE_SCALING_LIFETIME_H

#include "base/macros.h"
#include "core/message/message.h"

/* How long a number that an application has reported counts, unless it says otherwise. */
static inline uint64_t lattice__reported_lifetime_ms(const PB(ScalePolicy) *policy)
{
    return GREATER(3 * policy->evaluation_interval_ms, 10000);
}

#endif
