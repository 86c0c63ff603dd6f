/* Asks the driver for the GPUs on a thread of its own, since a broken GPU can make that hang. */
#ifndef LATTICE_SYSTEM_HARDWARE_DISCOVERY_H
#define LATTICE_SYSTEM_HARDWARE_DISCOVERY_H

#include "system/hardware/gpus.h"

struct lattice__discovery {
    struct lattice__gpus offered; /* The caller releases its `details` with lattice_free. */
    const char **present; /* Every UUID that the driver has, offered or not. Ended by NULL. */
};

/* As lattice__gpus_find(), but it also fails with TIMEOUT, and then leaves the thread to end by
 * itself. `present` is filled in only if fewer than `expected` are offered. */
lattice_status lattice__discover_gpus(struct lattice__arena *arena, const char *visible,
                                      size_t expected, uint64_t limit_ms,
                                      const struct lattice__log *log,
                                      struct lattice__discovery *discovery, lattice_error *error);

#endif
