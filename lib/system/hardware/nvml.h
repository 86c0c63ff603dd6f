/* NVIDIA's GPUs, through the driver's management library, which is opened at run time. */
#ifndef LATTICE_SYSTEM_HARDWARE_NVML_H
#define LATTICE_SYSTEM_HARDWARE_NVML_H

#include <stdint.h>

#include <lattice/probe.h>

#include "base/arena.h"
#include "base/log.h"
#include "core/hardware/gpu.h"

/* Those that this process may open, in nvidia-smi's order, each followed by its MIG instances.
 * Without a driver there are none, which is logged; a driver that fails is a SYSTEM error. */
lattice_status lattice__nvml_list(struct lattice__arena *arena, const struct lattice__log *log,
                                  struct lattice__gpu **gpus, size_t *count, lattice_error *error);

/* One GPU, kept open. These calls wait for its driver, which may hang. */
struct lattice__sensors;

/* NULL if the driver does not give that GPU, which the calls below take as knowing nothing. */
struct lattice__sensors *lattice__sensors_open(const char *uuid);
void lattice__sensors_close(struct lattice__sensors *sensors);
lattice_readings lattice__sensors_read(const struct lattice__sensors *sensors);

struct lattice__gpu_use {
    uint64_t free_bytes, total_bytes;
    bool is_exclusive, uses_mps;
};
/* Needs no context on the GPU. False if the driver does not say. */
bool lattice__sensors_read_use(const struct lattice__sensors *sensors,
                               struct lattice__gpu_use *use);
/* How much of the driver's last period a kernel ran. It does not say for a MIG instance. */
bool lattice__sensors_read_busy(const struct lattice__sensors *sensors, uint32_t *percent);

#endif
