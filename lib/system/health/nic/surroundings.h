/* What a port's role is told from: where the GPUs are, and where the default route leads. */
#ifndef LATTICE_SYSTEM_HEALTH_NIC_SURROUNDINGS_H
#define LATTICE_SYSTEM_HEALTH_NIC_SURROUNDINGS_H

#include "system/health/nic/inventory.h"

/* Sets `has_default_route`, `beside_gpu` and `far_from_gpus` in each place. */
void lattice__nic_survey_surroundings(int root, struct lattice__nic_inventory *inventory);

#endif
