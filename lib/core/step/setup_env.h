/* What a node's Setup does to the variables of a script or a rank. */
#ifndef LATTICE_CORE_STEP_SETUP_ENV_H
#define LATTICE_CORE_STEP_SETUP_ENV_H

#include "core/step/variables.h"
#include "lattice/v1/enclosure.pb-c.h"

/* Drops what describes the surroundings of another job or node, and applies the setup's views and
 * variables. `setup` may be NULL. */
void lattice__variables_apply_setup(struct lattice__variables *variables, const PB(Setup) *setup);
/* The index by which a job whose GPUs are renumbered knows that one of the node's. */
size_t lattice__place_of_gpu(const PB(Confinement) *limits, uint64_t gpu);

#endif
