#ifndef LATTICE_CORE_TENSOR_HISTOGRAM_H
#define LATTICE_CORE_TENSOR_HISTOGRAM_H

#include "core/tensor/block.h"

enum {
    BYTE_VALUES = 256,
    TALLY_TABLES = 4,
    TALLY_LENGTH = 2 * BLOCK_LENGTH,
};

/* How often each byte was seen is the sum over the tables, so that a run of one byte need not wait
 * for one counter. They are padded because addresses 4 KiB apart wait for each other too. */
struct tally {
    uint64_t tables[TALLY_TABLES][BYTE_VALUES + 8];
};

struct histogram {
    struct binning binning;
    size_t bins;
    uint64_t *counts;
    const struct kernels *kernels;
    void (*tally_bytes)(struct tally *tally, const uint8_t *bytes, size_t length);
    struct tally tally;
    size_t pending_count;
    _Alignas(64) uint8_t pending[TALLY_LENGTH]; /* Bins that are not tallied yet. */
};

lattice_status lattice__histogram_open(struct histogram *histogram,
                                       const lattice_logit_histogram *given,
                                       const struct kernels *kernels, lattice_error *error);
void lattice__histogram_add(struct histogram *histogram, const struct block *block);
/* Only then are the caller's counts complete. */
void lattice__histogram_close(struct histogram *histogram);

/* For whole steps, up to TALLY_LENGTH. Needs AVX-512 with VBMI2. */
void lattice__tally_avx512(struct tally *tally, const uint8_t *bytes, size_t length);

#endif
