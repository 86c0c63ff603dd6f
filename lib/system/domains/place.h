/* Where a node keeps its networks: DIRECTORY/VNI for a domain's hub, and in that
 * NODE.ALLOCATION.ATTEMPT for each seat. Nodes on one machine may share the directory. */
#ifndef LATTICE_SYSTEM_DOMAINS_PLACE_H
#define LATTICE_SYSTEM_DOMAINS_PLACE_H

#include <stdint.h>

#include "system/os/file.h"

#define LATTICE__SEAT_NETWORK "net"
#define LATTICE__SEAT_HOSTS "hosts"
#define LATTICE__SEAT_SYSFS "sys"

/* An attempt's place in its domain on this node. */
struct lattice__seat {
    uint64_t allocation;
    uint32_t attempt;
    uint32_t vni, address;
};

struct lattice__path lattice__hub_path(const char *directory, uint32_t vni);
struct lattice__path lattice__seat_path(const char *directory, const char *node,
                                        const struct lattice__seat *seat);
/* Reads the allocation and the attempt from a seat's name. False unless it is one of `node`'s. */
bool lattice__seat_parse(const char *name, const char *node, struct lattice__seat *seat);

#endif
