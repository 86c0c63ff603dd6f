/* NVIDIA's GPUs, through the driver's management library, which is opened at run time. */
#ifndef LATTICE_SYSTEM_HARDWARE_NVML_H
#define LATTICE_SYSTEM_HARDWARE_NVML_H

#include <stdint.h>

#include <lattice/error.h>

#include "base/arena.h"
#include "base/log.h"

struct lattice__gpu {
    char uuid[96], model[96];
    uint32_t power_limit_watts; /* 0 if it has none. */
    bool is_partitioned;        /* Into MIG instances. */
};

/* Those that this process may open, in nvidia-smi's order. Without a driver there are none, which
 * is logged; a driver that fails is a SYSTEM error. */
lattice_status lattice__nvml_list(struct lattice__arena *arena, const struct lattice__log *log,
                                  struct lattice__gpu **gpus, size_t *count, lattice_error *error);

#endif
