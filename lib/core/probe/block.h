/* Runs a launch's blocks on the host. */
#ifndef LATTICE_CORE_PROBE_BLOCK_H
#define LATTICE_CORE_PROBE_BLOCK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <lattice/probe.h>

#include "core/probe/launch.h"

/* All give the same bits. The caller knows which the processor has. */
enum lattice__vectors {
    VECTORS_BASELINE,
    VECTORS_AVX2,
    VECTORS_AVX512,
};

/* Flips a bit of one result. Each whose operand matches is a chance, counted from 0. */
struct lattice__flip {
    uint32_t operand_mask, operand_value, bit;
    uint64_t at_chance, chances;
};

/* How much work a run of `probe` is. Its nonce, phase and addresses are left at 0. */
struct lattice__launch lattice__launch_plan(lattice_device_kind kind, lattice_probe probe,
                                            bool is_deep, uint64_t seed);
uint32_t lattice__launch_phases(const struct lattice__launch *launch);

/* Does one phase of one block, and fills in all of `record`, which starts zeroed, but for its
 * units. `memory` has room for the launch's words, and `flip` may be NULL. */
void lattice__block_run(const struct lattice__launch *launch, uint32_t index, uint32_t *memory,
                        enum lattice__vectors vectors, struct lattice__flip *flip,
                        struct lattice__record *record);
/* The same for all of its phases, into a record that it zeroes first. */
void lattice__block_run_whole(const struct lattice__launch *launch, uint32_t index,
                              uint32_t *memory, enum lattice__vectors vectors,
                              struct lattice__flip *flip, struct lattice__record *record);

#endif
