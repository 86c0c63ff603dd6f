#ifndef LATTICE_CORE_TENSOR_HISTOGRAM_H
#define LATTICE_CORE_TENSOR_HISTOGRAM_H

#include "core/tensor/block.h"

enum {
    TALLY_LENGTH = 2 * BLOCK_LENGTH
};

struct histogram {
    struct binning binning;
    size_t bins;
    uint64_t *counts;
    const struct kernels *kernels;
    /* NULL unless this processor can count with vectors. */
    void (*tally_bytes)(struct tally *tally, const uint8_t *bytes, size_t length);
    struct tally tally;
    size_t pending_count;
    _Alignas(64) uint8_t pending[TALLY_LENGTH]; /* Bins that are not tallied yet. */
};

lattice_status lattice__histogram_open(struct histogram *histogram,
                                       const lattice_logit_histogram *given,
                                       const struct kernels *kernels, lattice_error *error);
/* What it returns must be given to sum_exponentials() of this block. */
struct side_count lattice__histogram_add(struct histogram *histogram, const struct block *block);
/* Only then are the caller's counts complete. */
void lattice__histogram_close(struct histogram *histogram);

/* For whole steps, up to TALLY_LENGTH. Needs AVX-512 with VBMI2. */
void lattice__tally_avx512(struct tally *tally, const uint8_t *bytes, size_t length);

#endif
