/* The choice of GPUs by trying every set, through the public getters alone. */
#ifndef LATTICE_TESTS_CORE_HARDWARE_EXHAUSTIVE_H
#define LATTICE_TESTS_CORE_HARDWARE_EXHAUSTIVE_H

#include <lattice/hardware.h>

/* Sets are bits. For each size, `best` gets the best set of `free` that has all of `required`. */
void try_every_set(const lattice_hardware *hardware, uint32_t free, uint32_t required,
                   uint32_t best[33]);
/* For every size. */
void assert_choices_are_best(const lattice_hardware *hardware, uint32_t free);

#endif
