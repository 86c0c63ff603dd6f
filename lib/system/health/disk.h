#ifndef LATTICE_SYSTEM_HEALTH_DISK_H
#define LATTICE_SYSTEM_HEALTH_DISK_H

#include "system/health/faults.h"

enum {
    LATTICE__DISK_BYTES,
    LATTICE__DISK_INODES,
    LATTICE__DISK_RESOURCE_COUNT,
};

struct lattice__disk_use {
    uint64_t free, total;
};

/* All of a poll but the measuring. `use` has one item for each resource. */
lattice_status lattice__disk_judge(void *state, const struct lattice__disk_use *use,
                                   lattice_error *error);

#endif
