/* The probes of what holds bits: memory, the register file and shared memory. */
#ifndef LATTICE_CORE_PROBE_BODY_STORAGE_H
#define LATTICE_CORE_PROBE_BODY_STORAGE_H

#include "core/probe/inputs.h"

/* Differs for each place, so that a word which lands at a wrong address is noticed. */
BODY uint32_t pattern_at(uint32_t key, uint32_t place)
{
    return scrambled(key + place);
}

/* Phase 0 writes, phase 1 reads and inverts on the way up, and phase 2 reads on the way down. Each
 * is a launch of its own over all the slices, which together are larger than any cache. A slice's
 * mark goes into its words and is taken off what is read, so all give one digest. */
BODY void memory_body(struct block block)
{
    uint32_t threads = block.launch.warps * WARP_THREADS, rows = block.launch.words / threads;
    uint32_t key = stream_of(block.launch.seed, 0), mark = scrambled(block.index + 1);
    uint32_t phase = block.launch.phase, digests[WARPS][LANES];
    FOR_WARPS (warp, block) {
        FOR_LANES (lane)
            digests[warp][lane] = phase ? block.record->checked[first_thread_of(warp) + lane] : 0;
    }
    for (uint32_t row = 0; row < rows; row++) {
        FOR_WARPS (warp, block) {
            uint32_t first = (phase == 2 ? rows - 1 - row : row) * threads + first_thread_of(warp);
            uint32_t *words = block.memory + first, inversion = phase ? ~0U : 0;
            if (phase > 0) {
                FOR_LANES (lane) {
                    uint32_t word = observed(block, words[lane], words[lane]);
                    digests[warp][lane] = folded(digests[warp][lane], word ^ mark);
                }
            }
            if (phase < 2) {
                FOR_LANES (lane)
                    words[lane] = pattern_at(key, first + lane) ^ mark ^ inversion;
            }
        }
    }
    FOR_WARPS (warp, block)
        store_digests(block.record->checked, warp, digests[warp]);
}

enum {
    HELD_REGISTERS = 240 /* Of a thread's 255. A block of them nearly fills an SM's file. */
};

/* A compiler removes a plain write and read. These values depend on each other through a loop of
 * unknown length, so all must be held at once. Each step can be undone, so none loses an error. */
BODY void registers_body(struct block block)
{
    FOR_WARPS (warp, block) {
        uint32_t streams[LANES], digests[LANES], held[HELD_REGISTERS][LANES];
        start_warp(block, warp, streams, digests);
        UNROLLED
        for (uint32_t i = 0; i < HELD_REGISTERS; i++) {
            FOR_LANES (lane)
                held[i][lane] = streams[lane] = folded(streams[lane], i);
        }
        NOT_UNROLLED
        for (uint32_t step = 0; step < block.launch.steps; step++) {
            UNROLLED
            for (uint32_t i = 0; i < HELD_REGISTERS; i++) {
                uint32_t next[LANES];
                FOR_LANES (lane)
                    next[lane] = held[(i + 1) % HELD_REGISTERS][lane];
                FOR_LANES (lane) {
                    uint32_t value = observed(block, held[i][lane], held[i][lane]);
                    held[i][lane] = rotated(value, 5) + next[lane];
                }
            }
        }
        UNROLLED
        for (uint32_t i = 0; i < HELD_REGISTERS; i++) {
            FOR_LANES (lane)
                digests[lane] = folded(digests[lane], held[i][lane]);
        }
        store_digests(block.record->checked, warp, digests);
    }
}

/* Each odd step writes the inverse of the one before. A word is read by another thread than wrote
 * it, or the compiler would not load it. */
BODY void shared_memory_body(struct block block)
{
    uint32_t threads = block.launch.warps * WARP_THREADS, words = block.launch.words;
    uint32_t digests[WARPS][LANES] = { { 0 } };
    NOT_UNROLLED
    for (uint32_t step = 0; step < block.launch.steps; step++) {
        uint32_t key = stream_of(block.launch.seed, step / 2), inversion = step % 2 ? ~0U : 0;
        FOR_WARPS (warp, block) {
            for (uint32_t first = first_thread_of(warp); first < words; first += threads) {
                uint32_t *row = block.memory + first;
                FOR_LANES (lane)
                    row[lane] = pattern_at(key, first + lane) ^ inversion;
            }
        }
        barrier();
        FOR_WARPS (warp, block) {
            for (uint32_t first = first_thread_of(warp); first < words; first += threads) {
                FOR_LANES (lane) {
                    uint32_t word = block.memory[words - 1 - first - lane];
                    digests[warp][lane] = folded(digests[warp][lane], observed(block, word, word));
                }
            }
        }
        barrier();
    }
    FOR_WARPS (warp, block)
        store_digests(block.record->checked, warp, digests[warp]);
}

#endif
