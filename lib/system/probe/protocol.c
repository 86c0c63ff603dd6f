#include "system/probe/protocol.h"

uint64_t lattice__probe_build(void)
{
    uint64_t hash = lattice__hash_step(PROBE_REVISION, sizeof(struct lattice__report));
    for (size_t i = 0; i < lattice__kernels_size; i++)
        hash = lattice__hash_step(hash, lattice__kernels[i]);
    return hash;
}
