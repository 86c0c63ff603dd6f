/* AMD's GPUs, through ROCm SMI, which is opened at run time. */
#ifndef LATTICE_SYSTEM_HARDWARE_ROCM_H
#define LATTICE_SYSTEM_HARDWARE_ROCM_H

#include "base/arena.h"
#include "base/log.h"
#include "core/hardware/gpu.h"

/* Whether its driver is loaded, or ROCM_SMI_LIB_PATH names the library. */
bool lattice__rocm_is_present(void);

/* In rocm-smi's order. Without the library there are none, which is logged. Unless each has a UUID
 * of its own, all get local names. Fails with SYSTEM or NOMEM. */
lattice_status lattice__rocm_list(struct lattice__arena *arena, const struct lattice__log *log,
                                  struct lattice__gpu **gpus, size_t *count, lattice_error *error);

/* One GPU, kept open. These calls wait for its driver, which may hang. */
struct lattice__rocm_device;

/* NULL if the driver does not give that GPU, which the calls below take as knowing nothing. */
struct lattice__rocm_device *lattice__rocm_device_open(const char *uuid);
void lattice__rocm_device_close(struct lattice__rocm_device *device);
bool lattice__rocm_device_read_busy(const struct lattice__rocm_device *device, uint32_t *percent);

#endif
