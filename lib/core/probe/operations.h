/* The operations in which the bodies are written: all that differs between a GPU and the host.
 * A GPU's thread runs its own lane of its own warp, and the host loops over them all. */
#ifndef LATTICE_CORE_PROBE_OPERATIONS_H
#define LATTICE_CORE_PROBE_OPERATIONS_H

#include <stdbool.h>
#include <stdint.h>

#include "core/probe/launch.h"

enum special_function {
    SINE,
    COSINE,
    HYPERBOLIC_TANGENT,
    POWER_OF_TWO,
    LOGARITHM,
    RECIPROCAL_ROOT,
    RECIPROCAL,
    SPECIAL_FUNCTIONS,
};

struct block {
    struct lattice__launch launch;
    struct lattice__record *record;
    uint32_t index;
    uint32_t *memory;           /* Its shared memory, or its slice. */
    struct lattice__flip *flip; /* NULL but on a simulated unit with a fault. */
};

#ifdef __CUDACC__
#include "core/probe/operations_gpu.cuh"
#else
#include "core/probe/operations_host.h"
#endif

#endif
