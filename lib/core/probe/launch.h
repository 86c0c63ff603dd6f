/* What a launch is given, and what each of its blocks leaves. Both nvcc and the C compiler read
 * this, so it has only members that they lay out alike. */
#ifndef LATTICE_CORE_PROBE_LAUNCH_H
#define LATTICE_CORE_PROBE_LAUNCH_H

#include <stdint.h>

enum {
    PROBE_REVISION = 1, /* Raise it with any change to the bits that a body gives. */
    WARP_THREADS = 32,
    MOST_WARPS = 8,
    MOST_THREADS = MOST_WARPS * WARP_THREADS,
    MOST_SHARED_WORDS = 12288, /* 48 KiB, which every GPU gives a block unasked. */
    MEMORY_SLICES = 128,
    MEMORY_PHASES = 3,
    HEAT_KERNEL = 8, /* The others go by the numbers of their probes. */
};

struct lattice__launch {
    uint64_t seed;
    uint64_t records, memory; /* Addresses on a GPU. */
    uint32_t kernel;
    uint32_t nonce; /* Tells this launch's records from those that were there before. */
    uint32_t warps, steps;
    uint32_t words; /* Of shared memory, or of one slice. A multiple of the threads. */
    uint32_t phase;
};

struct lattice__record {
    uint32_t unit_before, unit_after;
    uint32_t nonce, phases_done;
    /* For the host to check: each thread's digest, or its sample of a special function. */
    uint32_t checked[MOST_THREADS];
    /* Each thread's digest of what the host cannot reproduce. */
    uint32_t voted[MOST_THREADS];
};

#endif
