/* When an agent speaks, and how long it waits to be spoken to. */
#ifndef LATTICE_CORE_CONTROL_HEARTBEAT_H
#define LATTICE_CORE_CONTROL_HEARTBEAT_H

#include <stdint.h>

#include "base/macros.h"

enum {
    LATTICE__USUAL_HEARTBEAT_MS = 10000
};

/* Heartbeats fall on a few instants of the wall clock, so that a server wakes once for many. */
static inline uint64_t lattice__heartbeat_delay_ms(uint64_t interval_ms, uint64_t wall_ms)
{
    const uint64_t instants = 20;
    return interval_ms - (wall_ms + interval_ms) % GREATER(interval_ms / instants, 1);
}

/* Longer than a server takes to greet a crowd, and such that a ping goes with every second
 * heartbeat. */
static inline uint64_t lattice__heartbeat_patience_ms(uint64_t interval_ms)
{
    const uint64_t least_ms = 1000;
    return GREATER(interval_ms * 5 / 2, least_ms);
}

#endif
