/* The GPUs that a node offers to jobs. */
#ifndef LATTICE_SYSTEM_HARDWARE_GPUS_H
#define LATTICE_SYSTEM_HARDWARE_GPUS_H

#include <stdint.h>

#include <lattice/error.h>

#include "base/arena.h"
#include "base/log.h"
#include "core/hardware/gpu.h"

struct lattice__gpus {
    size_t count;
    const char **uuids;   /* Ended by NULL. */
    const char *type;     /* Such as "h100", or "mixed". NULL if there are none. */
    uint64_t power_watts; /* Their limits together. */
    struct lattice__gpu *details;
};

/* This process's CUDA_VISIBLE_DEVICES, or with AMD's driver ROCR_VISIBLE_DEVICES; "all" if that is
 * unset, and "none" if it is empty. */
const char *lattice__gpus_visible_here(void);

/* NVIDIA's with their MIG instances, or if there are none AMD's. Fails with SYSTEM or NOMEM. */
lattice_status lattice__gpus_list(struct lattice__arena *arena, const struct lattice__log *log,
                                  struct lattice__gpu **gpus, size_t *count, lattice_error *error);

/* Finds those that `visible` selects, which is written as that function gives it. What it leaves
 * out for any other reason is logged. Fails with SYSTEM, UNSUPPORTED or NOMEM. */
lattice_status lattice__gpus_find(struct lattice__arena *arena, const char *visible,
                                  const struct lattice__log *log, struct lattice__gpus *gpus,
                                  lattice_error *error);

#endif
