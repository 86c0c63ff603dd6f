/* What an agent knows of its node's hardware. */
#ifndef LATTICE_SERVICE_AGENT_MACHINE_MACHINE_H
#define LATTICE_SERVICE_AGENT_MACHINE_MACHINE_H

#include "core/hardware/layout.h"

struct lattice__agent;

/* Once, at the start, with the GPUs that the driver gave. A file that has GPUs fills in the number
 * and the type of those that are simulated or declared. */
lattice_status lattice__machine_describe(struct lattice__agent *agent,
                                         const struct lattice__gpu *gpus, size_t gpu_count,
                                         lattice_error *error);

/* What is true of this machine, with cores and device files. It has no cores or domains if those
 * are not known, as on a simulated node that poses as another machine. Never NULL. */
const PB(Hardware) *lattice__machine_get_hardware(const struct lattice__agent *agent);
/* The UUIDs of the whole NVIDIA cards that the node's GPUs are on, ended by NULL. */
const char *const *lattice__machine_get_cards(const struct lattice__agent *agent);
/* The kernel's total, without CXL memory and that of GPUs. */
uint64_t lattice__machine_ordinary_bytes(const struct lattice__agent *agent, uint64_t total_bytes);

#endif
