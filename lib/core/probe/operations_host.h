/* Included by operations.h. Numbers travel as their bits. */
#ifndef LATTICE_CORE_PROBE_OPERATIONS_HOST_H
#define LATTICE_CORE_PROBE_OPERATIONS_HOST_H

#include <math.h>

#include "core/probe/block.h"

/* Inlined, so that each caller gets them in its own vector instructions, without the flip. */
#define BODY static inline __attribute__((always_inline))
#define TABLE static const
#define UNROLLED
#define NOT_UNROLLED
/* NOLINTBEGIN(bugprone-macro-parentheses): they declare their argument. */
#define FOR_WARPS(warp, block) for (uint32_t warp = 0; warp < (block).launch.warps; warp++)
#define FOR_LANES(lane) for (uint32_t lane = 0; lane < LANES; lane++)
/* NOLINTEND(bugprone-macro-parentheses) */

enum {
    WARPS = MOST_WARPS,
    LANES = WARP_THREADS,
    HAS_TENSOR_CORES = 0,
};

BODY uint32_t first_thread_of(uint32_t warp)
{
    return warp * WARP_THREADS;
}

/* The loop over the warps has ended, so they have all arrived. */
BODY void barrier(void)
{
}

/* Every result that a probe exists to check goes through this. */
BODY uint32_t observed(struct block block, uint32_t operand, uint32_t result)
{
    struct lattice__flip *flip = block.flip;
    if (flip && (operand & flip->operand_mask) == flip->operand_value &&
        flip->chances++ == flip->at_chance)
        return result ^ flip->bit;
    return result;
}

union single_bits {
    uint32_t bits;
    float value;
};

union double_bits {
    uint64_t bits;
    double value;
};

BODY float single_of(uint32_t bits)
{
    return (union single_bits){ .bits = bits }.value;
}

BODY uint32_t bits_of(float value)
{
    return (union single_bits){ .value = value }.bits;
}

BODY uint32_t fused(uint32_t a, uint32_t b, uint32_t c)
{
    return bits_of(fmaf(single_of(a), single_of(b), single_of(c)));
}

BODY uint64_t fused_double(uint64_t a, uint64_t b, uint64_t c)
{
    union double_bits x = { a }, y = { b }, z = { c };
    return (union double_bits){ .value = fma(x.value, y.value, z.value) }.bits;
}

static inline double true_special(uint32_t function, double x)
{
    switch (function) {
    case SINE:
        return sin(x);
    case COSINE:
        return cos(x);
    case HYPERBOLIC_TANGENT:
        return tanh(x);
    case POWER_OF_TWO:
        return exp2(x);
    case LOGARITHM:
        return log2(x);
    case RECIPROCAL_ROOT:
        return 1 / sqrt(x);
    default:
        return 1 / x;
    }
}

/* A model: a GPU's bits differ. */
BODY uint32_t special(uint32_t function, uint32_t x)
{
    return bits_of((float)true_special(function, single_of(x)));
}

/* Of the low 16 bits, which are finite. */
BODY float half_of(uint32_t bits)
{
    uint32_t magnitude = bits & 0x7fff, is_subnormal = magnitude < 0x400;
    /* A subnormal is read with the least normal exponent, and its leading 1 is taken off again. */
    float value = single_of((magnitude << 13) + ((112 + is_subnormal) << 23)) -
                  single_of(is_subnormal * (113 << 23));
    return single_of(bits_of(value) | (bits & 0x8000) << 16);
}

/* c += a b, in the fragments of PTX's mma.m16n8k16. It is a GPU's answer where no sum rounds. */
BODY void multiply_tile(uint32_t a[4][LANES], uint32_t b[2][LANES], uint32_t c[4][LANES])
{
    /* A group of four lanes holds a row of `a`, or a column of `b`, and each lane two neighbours.
     */
    float left[4][2 * LANES], right[2][2 * LANES], right_rows[16][8];
    for (uint32_t i = 0; i < 4; i++) {
        FOR_LANES (lane) {
            left[i][2 * (size_t)lane] = half_of(a[i][lane]);
            left[i][2 * (size_t)lane + 1] = half_of(a[i][lane] >> 16);
        }
    }
    for (uint32_t i = 0; i < 2; i++) {
        FOR_LANES (lane) {
            right[i][2 * (size_t)lane] = half_of(b[i][lane]);
            right[i][2 * (size_t)lane + 1] = half_of(b[i][lane] >> 16);
        }
        for (uint32_t at = 0; at < 2 * LANES; at++)
            right_rows[8 * i + at % 8][at / 8] = right[i][at];
    }
    for (uint32_t row = 0; row < 16; row++) {
        uint32_t half = row / 8, group = row % 8;
        float sums[8] = { 0 };
        for (uint32_t k = 0; k < 16; k++) {
            float factor = left[half + k / 8 * 2][8 * group + k % 8];
            for (uint32_t column = 0; column < 8; column++)
                sums[column] += factor * right_rows[k][column];
        }
        for (uint32_t column = 0; column < 8; column++) {
            uint32_t *sum = &c[2 * half + column % 2][4 * group + column / 2];
            *sum = bits_of(single_of(*sum) + sums[column]);
        }
    }
}

#endif
