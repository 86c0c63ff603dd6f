/* What takes the place of the device controller in version 2: a BPF program. */
#ifndef LATTICE_SYSTEM_CONFINEMENT_DEVICE_FILTER_H
#define LATTICE_SYSTEM_CONFINEMENT_DEVICE_FILTER_H

#include <stddef.h>
#include <stdint.h>

#include <lattice/error.h>

/* Refuses the cgroup those character devices, each a dev_t, for as long as it exists. The filters
 * of its ancestors still apply. It takes root. */
lattice_status lattice__device_filter_attach(const char *cgroup, const uint64_t *devices,
                                             size_t count, lattice_error *error);

#endif
