/* The probes of floating point: fused multiply-add, tensor cores and special functions. */
#ifndef LATTICE_CORE_PROBE_BODY_ARITHMETIC_H
#define LATTICE_CORE_PROBE_BODY_ARITHMETIC_H

#include "core/probe/inputs.h"

/* Any sign and significand, and one of 16 exponents, so that sums both round and cancel. */
BODY uint32_t single_operand(uint32_t random)
{
    return (random & 0x87ffffffU) | 0x38000000U;
}

BODY uint64_t double_operand(uint32_t high, uint32_t low)
{
    return (uint64_t)((high & 0x80ffffffU) | 0x3f000000U) << 32 | low;
}

BODY void fma_body(struct block block)
{
    FOR_WARPS (warp, block) {
        uint32_t streams[LANES], digests[LANES];
        start_warp(block, warp, streams, digests);
        for (uint32_t step = 0; step < block.launch.steps; step++) {
            FOR_LANES (lane) {
                uint32_t x = draw(&streams[lane]), y = draw(&streams[lane]);
                uint32_t z = draw(&streams[lane]), digest = digests[lane];
                uint32_t a = single_operand(x), b = single_operand(y), c = single_operand(z);
                uint32_t sum = observed(block, a, fused(a, b, c));
                digest = folded(digest, sum);
                digest = folded(digest, observed(block, b, fused(b, c, a)));
                digest = folded(digest, observed(block, c, fused(c, a, b)));
                /* Takes the product off again, which needs every bit of it. */
                digest = folded(digest, observed(block, sum, fused(a ^ SIGN_BIT, b, sum)));
                uint64_t wide =
                    fused_double(double_operand(x, y), double_operand(y, z), double_operand(z, x));
                digest = folded(digest, observed(block, y, (uint32_t)wide));
                digests[lane] = folded(digest, observed(block, x, (uint32_t)(wide >> 32)));
            }
        }
        store_digests(block.record->checked, warp, digests);
    }
}

struct tile {
    uint32_t a[4][LANES], b[2][LANES], c[4][LANES];
};

/* How a tensor core orders and rounds its sums is not specified, so here none rounds. Factors are
 * in [1, 2), with 11 significant bits on one side and 7 on the other, and the accumulator is in
 * [16, 32). Every partial sum is then a multiple of 2^-16 below 2^7. */
BODY void draw_exact_tile(uint32_t streams[LANES], uint32_t step, struct tile *tile)
{
    uint32_t a_bits = step % 2 ? 0x83f083f0U : 0x83ff83ffU, b_bits = a_bits ^ 0x000f000fU;
    UNROLLED
    for (uint32_t i = 0; i < 4; i++) {
        FOR_LANES (lane) {
            tile->a[i][lane] = (draw(&streams[lane]) & a_bits) | 0x3c003c00U;
            tile->c[i][lane] = (draw(&streams[lane]) & 0x807ffff8U) | 0x41800000U;
        }
    }
    UNROLLED
    for (uint32_t i = 0; i < 2; i++) {
        FOR_LANES (lane)
            tile->b[i][lane] = (draw(&streams[lane]) & b_bits) | 0x3c003c00U;
    }
}

/* Two halves whose exponents are not all ones. */
BODY uint32_t finite_halves(uint32_t random)
{
    return random & ~((random & 0x40004000U) >> 4);
}

/* This reaches the exponents and the rounding, so only a vote can judge it. */
BODY void draw_free_tile(uint32_t streams[LANES], struct tile *tile)
{
    UNROLLED
    for (uint32_t i = 0; i < 4; i++) {
        FOR_LANES (lane) {
            tile->a[i][lane] = finite_halves(draw(&streams[lane]));
            tile->c[i][lane] = (draw(&streams[lane]) & 0x8fffffffU) | 0x40000000U;
        }
    }
    UNROLLED
    for (uint32_t i = 0; i < 2; i++) {
        FOR_LANES (lane)
            tile->b[i][lane] = finite_halves(draw(&streams[lane]));
    }
}

BODY void fold_product(struct block block, struct tile *tile, uint32_t digests[LANES])
{
    multiply_tile(tile->a, tile->b, tile->c);
    UNROLLED
    for (uint32_t i = 0; i < 4; i++) {
        FOR_LANES (lane) {
            /* The sign of a zero depends on the order of the sums. */
            uint32_t sum = tile->c[i][lane] == SIGN_BIT ? 0 : tile->c[i][lane];
            digests[lane] = folded(digests[lane], observed(block, tile->a[i][lane], sum));
        }
    }
}

BODY void tensor_body(struct block block)
{
    FOR_WARPS (warp, block) {
        uint32_t streams[LANES], exact[LANES], voted[LANES] = { 0 };
        struct tile tile;
        start_warp(block, warp, streams, exact);
        NOT_UNROLLED
        for (uint32_t step = 0; step < block.launch.steps; step++) {
            draw_exact_tile(streams, step, &tile);
            fold_product(block, &tile, exact);
            draw_free_tile(streams, &tile);
            fold_product(block, &tile, voted);
        }
        store_digests(block.record->checked, warp, exact);
        store_digests(block.record->voted, warp, voted);
    }
}

/* Within the range for which PTX bounds the function's error. */
BODY uint32_t special_operand(uint32_t function, uint32_t random)
{
    if (function <= HYPERBOLIC_TANGENT)
        return (random & 0x81ffffffU) + (125U << 23); /* Magnitudes in [1/4, 4). */
    if (function == POWER_OF_TWO)
        return (random & 0x83ffffffU) + (124U << 23); /* In [1/8, 32). */
    return (random & 0x1fffffffU) + (95U << 23);      /* Positive, in [2^-32, 2^32). */
}

/* Each thread's sample is its first result of this function. */
BODY uint32_t sampled_function(uint32_t thread)
{
    return thread % SPECIAL_FUNCTIONS;
}

BODY void transcendental_body(struct block block)
{
    FOR_WARPS (warp, block) {
        uint32_t streams[LANES], digests[LANES], samples[LANES] = { 0 };
        start_warp(block, warp, streams, digests);
        NOT_UNROLLED
        for (uint32_t step = 0; step < block.launch.steps; step++) {
            UNROLLED
            for (uint32_t function = 0; function < SPECIAL_FUNCTIONS; function++) {
                FOR_LANES (lane) {
                    uint32_t x = special_operand(function, draw(&streams[lane]));
                    uint32_t y = observed(block, x, special(function, x));
                    digests[lane] = folded(digests[lane], y);
                    if (step == 0 && function == sampled_function(first_thread_of(warp) + lane))
                        samples[lane] = y;
                }
            }
        }
        store_digests(block.record->checked, warp, samples);
        store_digests(block.record->voted, warp, digests);
    }
}

enum {
    HEAT_CHAINS = 16
};

/* Most of a probe's instructions make inputs and digests. This is nearly all arithmetic, to draw
 * power: x = x x - 1.9 wanders within (-2, 2) for ever. Nobody judges its result. */
BODY void heat_body(struct block block)
{
    FOR_WARPS (warp, block) {
        uint32_t streams[LANES], digests[LANES], chains[HEAT_CHAINS][LANES];
        struct tile tile;
        start_warp(block, warp, streams, digests);
        draw_exact_tile(streams, 0, &tile);
        UNROLLED
        for (uint32_t i = 0; i < HEAT_CHAINS; i++) {
            FOR_LANES (lane)
                chains[i][lane] = (draw(&streams[lane]) & 0x807fffffU) | 0x3f000000U;
        }
        for (uint32_t step = 0; step < block.launch.steps; step++) {
            UNROLLED
            for (uint32_t i = 0; i < HEAT_CHAINS; i++) {
                FOR_LANES (lane)
                    chains[i][lane] = fused(chains[i][lane], chains[i][lane], 0xbff33333U);
            }
            if (HAS_TENSOR_CORES)
                multiply_tile(tile.a, tile.b, tile.c);
        }
        UNROLLED
        for (uint32_t i = 0; i < HEAT_CHAINS; i++) {
            FOR_LANES (lane)
                digests[lane] = folded(digests[lane], chains[i][lane] ^ tile.c[i % 4][lane]);
        }
        store_digests(block.record->voted, warp, digests);
    }
}

#endif
