/* What the blocks of a run gave, gathered by unit. It holds no pointer, so it can be sent. */
#ifndef LATTICE_CORE_PROBE_TALLY_H
#define LATTICE_CORE_PROBE_TALLY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/probe/launch.h"

enum {
    MOST_UNITS = 1024
};
/* Stands for every block that began on one unit and ended on another. */
#define MOVED_UNIT UINT32_MAX

struct lattice__ballot {
    uint64_t exact, voted; /* Of its first block. */
    uint32_t unit;
    uint32_t is_wrong; /* Its blocks differ from each other, or a sample is out of bounds. */
};

/* Starts with zeros before `ballots`. */
struct lattice__tally {
    uint32_t count;
    uint32_t lost_blocks;   /* They left no record of this launch. */
    uint64_t sound_samples; /* The hash of the last that were within bounds. */
    struct lattice__ballot ballots[MOST_UNITS + 1]; /* By rising unit. */
};

void lattice__tally_clear(struct lattice__tally *tally);
void lattice__tally_add(struct lattice__tally *tally, const struct lattice__launch *launch,
                        const struct lattice__record *record);
size_t lattice__tally_count_units(const struct lattice__tally *tally);

/* What a ballot's `exact` is for this record. For one that the host made, that is the answer. */
uint64_t lattice__record_exact(const struct lattice__launch *launch,
                               const struct lattice__record *record);
/* One to one in each argument. */
uint64_t lattice__hash_step(uint64_t hash, uint64_t value);

#endif
