#include "base/error.h"
#include "system/probe/backend.h"

static lattice_status open_cuda(const lattice_prober_options *options, struct lattice__arena *arena,
                                struct lattice__devices *devices, lattice_error *error)
{
    (void)options, (void)arena, (void)devices;
    return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "", "this build has no CUDA probes");
}

const struct lattice__backend lattice__cuda_backend = { .open = open_cuda };
