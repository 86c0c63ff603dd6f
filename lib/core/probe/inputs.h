/* Inputs and digests. Inputs depend on the seed and the thread, and never on the block, so one
 * answer serves every unit. */
#ifndef LATTICE_CORE_PROBE_INPUTS_H
#define LATTICE_CORE_PROBE_INPUTS_H

#include "core/probe/operations.h"

#define GOLDEN_RATIO 0x9e3779b1U
#define SIGN_BIT 0x80000000U

BODY uint32_t rotated(uint32_t word, uint32_t left)
{
    return word << left | word >> (32 - left);
}

/* One to one. */
BODY uint32_t scrambled(uint32_t word)
{
    word = (word ^ word >> 16) * 0x85ebca6bU;
    word = (word ^ word >> 13) * 0xc2b2ae35U;
    return word ^ word >> 16;
}

BODY uint32_t stream_of(uint64_t seed, uint32_t thread)
{
    return scrambled((uint32_t)seed ^ scrambled((uint32_t)(seed >> 32) + thread * GOLDEN_RATIO));
}

BODY uint32_t draw(uint32_t *stream)
{
    *stream += GOLDEN_RATIO;
    return scrambled(*stream);
}

/* One to one in each argument, so no later result can hide a single wrong one. */
BODY uint32_t folded(uint32_t digest, uint32_t result)
{
    return (rotated(digest, 7) ^ result) * GOLDEN_RATIO;
}

BODY void start_warp(struct block block, uint32_t warp, uint32_t streams[LANES],
                     uint32_t digests[LANES])
{
    FOR_LANES (lane) {
        streams[lane] = stream_of(block.launch.seed, first_thread_of(warp) + lane);
        digests[lane] = 0;
    }
}

BODY void store_digests(uint32_t *threads, uint32_t warp, const uint32_t digests[LANES])
{
    FOR_LANES (lane)
        threads[first_thread_of(warp) + lane] = digests[lane];
}

#endif
