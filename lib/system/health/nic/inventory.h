/* Which network ports a machine has, from sysfs. */
#ifndef LATTICE_SYSTEM_HEALTH_NIC_INVENTORY_H
#define LATTICE_SYSTEM_HEALTH_NIC_INVENTORY_H

#include "core/nic/snapshot.h"

#define LATTICE__RDMA_CLASS "sys/class/infiniband"
#define LATTICE__NET_CLASS "sys/class/net"

struct lattice__nic_inventory {
    struct lattice__nic_reading *readings; /* In the order of their names. */
    size_t count, capacity;
};

/* Each `root` is a descriptor of the directory that stands for "/". */

/* A number that changes when a device comes, goes or is renamed. It reads no device's files. */
lattice_status lattice__nic_inventory_sum(int root, uint64_t *sum, lattice_error *error);
/* Replaces the readings with ones that have only their places. Virtual functions are left out. */
lattice_status lattice__nic_inventory_take(int root, struct lattice__nic_inventory *inventory,
                                           lattice_error *error);

#endif
