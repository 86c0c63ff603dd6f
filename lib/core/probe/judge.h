/* Says from a tally which units were wrong. */
#ifndef LATTICE_CORE_PROBE_JUDGE_H
#define LATTICE_CORE_PROBE_JUDGE_H

#include <lattice/probe.h>

#include "base/macros.h"
#include "core/probe/tally.h"

/* Starts with zeros before `units`. */
struct lattice__finding {
    lattice_probe_outcome outcome;
    size_t unit_count, expected_unit_count;
    uint64_t digest, duration_us;
    lattice_readings readings;
    char detail[256];
    lattice_unit_result units[MOST_UNITS];
};

/* Adds a clause to its detail. */
void lattice__finding_note(struct lattice__finding *finding, const char *format, ...)
    PRINTF_LIKE(2, 3);

/* `answer` is NULL where the host itself is tested: then the units vote on everything. Sets the
 * outcome, the units and the digest of `finding`, which already says how many units to expect. */
void lattice__judge(const struct lattice__tally *tally, const struct lattice__launch *launch,
                    const uint64_t *answer, struct lattice__finding *finding);

#endif
