/* The daily schedule of energy prices. Times are milliseconds since the Unix epoch. */
#ifndef LATTICE_CORE_CONTROL_ENERGY_H
#define LATTICE_CORE_CONTROL_ENERGY_H

#include "core/state/policy.h"

/* From 0 in the cheapest period to 1 in the dearest. `*until_ms` is UINT64_MAX without a schedule.
 */
double lattice__energy_price_at(const struct lattice__config *config, uint64_t time_ms,
                                uint64_t *until_ms);
/* The earliest of the cheapest times to start a run within `slack_ms` from `earliest_ms`. A run of
 * unknown length, 0, goes by the price at its start. */
uint64_t lattice__energy_best_start(const struct lattice__config *config, uint64_t earliest_ms,
                                    uint64_t slack_ms, uint64_t run_ms);

#endif
