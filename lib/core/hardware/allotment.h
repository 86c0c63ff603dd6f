/* Turns an attempt's share of a node into CPUs, NUMA nodes and bytes. */
#ifndef LATTICE_CORE_HARDWARE_ALLOTMENT_H
#define LATTICE_CORE_HARDWARE_ALLOTMENT_H

#include "core/hardware/hardware.h"
#include "lattice/v1/confinement.pb-c.h"

enum {
    LATTICE__MOST_NUMA_NODES = 1024,
    LATTICE__NUMA_WORDS = LATTICE__MOST_NUMA_NODES / 64,
};

enum lattice__cpu_limit {
    LATTICE__CPUS_UNLIMITED,
    LATTICE__CPUS_BY_QUOTA,
    LATTICE__CPUS_PINNED,
};

/* What the agent may give to jobs. */
struct lattice__node_room {
    const PB(Hardware) *hardware;
    uint64_t cpus[LATTICE__CPU_WORDS];
    uint64_t numa_nodes[LATTICE__NUMA_WORDS]; /* By the kernel's numbers. */
    enum lattice__cpu_limit cpu_limit;
    uint64_t declared_bytes;
    uint64_t most_bytes; /* The machine's ordinary memory, less the agent's. */
};

/* Sets `cpus`, `numa_nodes`, `quota_cpus` and the memory policy, where they would change anything.
 * False if too few of `free` are left to pin it to, so that it has a quota instead. Lack of memory
 * sets `arena->failed`. */
bool lattice__allot_cpus(const struct lattice__node_room *room, const PB(Share) *share,
                         const uint64_t free[LATTICE__CPU_WORDS], struct lattice__arena *arena,
                         PB(Confinement) *limits);

uint64_t lattice__allot_bytes(const struct lattice__node_room *room, const PB(Share) *share);

#endif
