/* The loops over one block of values, which exist once for each instruction set. A block is small
 * enough to stay in the first-level cache between them, and to be summed in float32. */
#ifndef LATTICE_CORE_TENSOR_KERNELS_H
#define LATTICE_CORE_TENSOR_KERNELS_H

#include <lattice/tensor.h>

enum {
    BLOCK_LENGTH = 2048,
    BLOCK_STEP = 64, /* A kernel's `length` is a multiple of this. */
    BYTE_VALUES = 256,
    TALLY_TABLES = 4,
};

/* The values are of the finite ones. */
struct bounds {
    float min;
    float max;
    float rough_mean;
    uint32_t nan_count;
    uint32_t positive_inf_count;
    uint32_t negative_inf_count;
};

/* Sums of a term, and of a second that derives from it. */
struct sums {
    double first;
    double second;
};

struct squares {
    float sum;
    float max_abs;
};

struct binning {
    float low;
    float bins_per_unit;
    float last_bin;
};

/* How often each byte was seen is the sum over the tables, so that a run of one byte need not wait
 * for one counter. They are padded because addresses 4 KiB apart wait for each other too. */
struct tally {
    uint64_t tables[TALLY_TABLES][BYTE_VALUES + 8];
};

/* A byte for each value of a block, or NULL. Counting them waits for stores and exponentials wait
 * for arithmetic, so in one loop each fills the other's pauses. */
struct side_count {
    const uint8_t *bytes;
    struct tally *tally;
};

/* Unless `has_gaps`, all values are finite. Otherwise those that are not are left out. */
struct floats {
    const float *values;
    size_t length;
    bool has_gaps;
    uintptr_t upcoming; /* The address of the next block, to fetch while this one is computed. */
};

struct kernels {
    void (*widen_float16)(const void *halves, size_t length, float *out);
    void (*widen_bfloat16)(const void *halves, size_t length, float *out);
    /* Without `has_gaps`, a `rough_mean` that is not finite means: try again with it. */
    struct bounds (*bound)(const struct floats *floats);
    /* Of d = value * scale - centre, and of d * d. */
    struct sums (*sum_deviations)(const struct floats *floats, float scale, float centre);
    /* Leaves no gap out, and takes what is nearer to 0 than 2^-63 for that. */
    struct squares (*sum_squares)(const struct floats *floats);
    /* Of exp(d), and of d * exp(d), where d = value - max. */
    struct sums (*sum_exponentials)(const struct floats *floats, float max, struct side_count side);
    /* For at most 256 bins, in any order. +Inf gets the last bin, and other gaps the first. */
    void (*find_bins)(const struct floats *floats, const struct binning *binning, uint8_t *out);
};

extern const struct kernels lattice__portable_kernels;
extern const struct kernels lattice__avx2_kernels;
extern const struct kernels lattice__avx512_kernels;

#endif
