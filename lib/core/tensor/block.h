/* Cuts a tensor's rows into blocks of float32. */
#ifndef LATTICE_CORE_TENSOR_BLOCK_H
#define LATTICE_CORE_TENSOR_BLOCK_H

#include "core/tensor/kernels.h"

struct tensor_reader {
    lattice_tensor tensor; /* With its defaults filled in. */
    const struct kernels *kernels;
    bool expects_gaps; /* Masks come in runs, and looking for gaps only afterwards reads twice. */
    _Alignas(64) float scratch[BLOCK_LENGTH];
};

struct block {
    struct floats floats; /* Valid until the next read. Gaps pad it to a whole step. */
    size_t count;         /* Without that padding, as are the counts in `bounds`. */
    size_t finite_count;
    struct bounds bounds;
};

struct moments {
    double count;
    double mean;
    double squares; /* The sum of squared distances from the mean. */
};

static inline size_t value_size(lattice_dtype dtype)
{
    return dtype == LATTICE_DTYPE_FLOAT64 ? 8 : dtype == LATTICE_DTYPE_FLOAT32 ? 4 : 2;
}

lattice_status lattice__tensor_open(struct tensor_reader *reader, const lattice_tensor *tensor,
                                    lattice_error *error);
/* The first block of the columns from `start` up to `end`, of which there must be some. */
struct block lattice__tensor_read(struct tensor_reader *reader, size_t row, size_t start,
                                  size_t end);
/* The same, for when its bounds are not needed. */
struct floats lattice__tensor_load(struct tensor_reader *reader, size_t row, size_t start,
                                   size_t end);
/* Of its finite values, of which there must be some. */
struct moments lattice__block_moments(const struct tensor_reader *reader,
                                      const struct block *block);

#endif
