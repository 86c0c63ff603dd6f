/* Counts runs by their probe and their purpose, without allocating. */
#ifndef LATTICE_CORE_PROBING_TALLY_H
#define LATTICE_CORE_PROBING_TALLY_H

#include <lattice/probe.h>

#include "core/message/message.h"

enum {
    LATTICE__MOST_TALLIES = (LATTICE_PROBE_COUNT + 1) * PB_ENUM(PURPOSE, AFTER_JOB)
};

/* Zeroed, it is empty. It points into itself, so it cannot be moved. */
struct lattice__tallies {
    size_t count;
    PB(ProbeTally) *list[LATTICE__MOST_TALLIES];
    struct lattice__run_tally {
        PB(ProbeTally) is;
        char skip_reason[160];
    } items[LATTICE__MOST_TALLIES];
};

/* Takes any run in the form of a finding. */
void lattice__tallies_count(struct lattice__tallies *tallies, const PB(Finding) *run);
void lattice__tallies_restore(struct lattice__tallies *tallies, const PB(ProbeTally) *stored);

#endif
