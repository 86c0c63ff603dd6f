/* Reads tensors in host memory: what is in them, whether they are probabilities, and their hashes.
 * Only a hasher has state, so any thread may make the other calls. Those allocate nothing. */
#ifndef LATTICE_TENSOR_H
#define LATTICE_TENSOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <lattice/error.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum lattice_dtype {
    LATTICE_DTYPE_FLOAT32 = 1,
    LATTICE_DTYPE_FLOAT16 = 2,
    LATTICE_DTYPE_BFLOAT16 = 3,
    LATTICE_DTYPE_FLOAT64 = 4, /**< Read as the nearest float32; what is finite stays finite. */
} lattice_dtype;

/** Counts, extremes and histograms are the same on every path. Sums differ by rounding. */
typedef enum lattice_simd {
    LATTICE_SIMD_AUTO = 0,
    LATTICE_SIMD_PORTABLE = 1,
    LATTICE_SIMD_AVX2 = 2,
    LATTICE_SIMD_AVX512 = 3,
} lattice_simd;

/** What AUTO selects on this processor. The paths below it work too. @since 0.1 */
lattice_simd lattice_simd_best(void);

/** Rows of values in the machine's byte order, at any alignment. A call that takes one fails with
 *  INVALID if it is malformed, and with UNSUPPORTED if the processor lacks `simd`. */
typedef struct lattice_tensor {
    size_t size;       /**< Set to sizeof(lattice_tensor). */
    const void *data;  /**< May be NULL if there are no columns. */
    size_t rows;       /**< 0 selects 1. */
    size_t columns;    /**< Values in a row. */
    size_t row_stride; /**< Values from the start of a row to the next; 0 selects `columns`. */
    lattice_dtype dtype;
    lattice_simd simd; /**< The instructions to read it with. */
} lattice_tensor;

/** From `min` on, this describes the finite values alone, and is NaN if there are none. */
typedef struct lattice_logit_summary {
    uint64_t count; /**< Of all values. */
    uint64_t nan_count;
    uint64_t positive_inf_count;
    uint64_t negative_inf_count; /**< Masked logits, which are no fault. */
    int64_t argmax;              /**< The first column that holds `max`, or -1. */
    double min;
    double max;
    double mean;
    double variance; /**< Divided by their number, not by one less. */
    double log_sum_exp;
    double entropy;         /**< Of their softmax, in nats. */
    double top_probability; /**< The greatest in their softmax. */
} lattice_logit_summary;

enum {
    LATTICE_HISTOGRAM_DEFAULT_BINS = 256,
    LATTICE_HISTOGRAM_MOST_BINS = 65536,
};

/** Equal bins from `low` to `high`. A value is in bin (value - low) * (bins / (high - low)),
 *  computed in float32 and rounded down. The end bins also take the finite values beyond them. */
typedef struct lattice_logit_histogram {
    size_t size; /**< Set to sizeof(lattice_logit_histogram). */
    double low;
    double high;
    size_t bins;      /**< 0 selects 256. */
    uint64_t *counts; /**< One for each bin. They are added to, so zero them first. */
} lattice_logit_histogram;

/** Fills one of `summaries` for each row, reading memory once. Unless `histogram` is NULL, adds the
 *  finite values of all rows to it. @since 0.1 */
lattice_status lattice_tensor_summarize(const lattice_tensor *tensor,
                                        const lattice_logit_histogram *histogram,
                                        lattice_logit_summary *summaries, lattice_error *error);

typedef struct lattice_tensor_magnitude {
    uint64_t count; /**< Of all values. */
    uint64_t nan_count;
    uint64_t inf_count; /**< Of either sign. */
    double norm;        /**< Euclidean, of the finite values. It never overflows. */
    double max_abs;     /**< Of the finite values; 0 if there are none. */
} lattice_tensor_magnitude;

/** Measures all rows together: what a gradient needs, in less time than a summary. @since 0.1 */
lattice_status lattice_tensor_measure(const lattice_tensor *tensor, lattice_tensor_magnitude *out,
                                      lattice_error *error);

typedef enum lattice_softmax_flag {
    LATTICE_SOFTMAX_ALLOW_ZERO_ROWS = 1, /**< As some kernels give for a query that is padding. */
} lattice_softmax_flag;

typedef struct lattice_softmax_options {
    size_t size;      /**< Set to sizeof(lattice_softmax_options). */
    double tolerance; /**< Of a row's sum; 0 selects lattice_softmax_tolerance(). */
    /** Unless 0, the rows are causal attention matrices of this many queries each. The last query
     *  sees every key, each before it one key fewer, and the other weights must be 0. */
    size_t causal_queries;
    uint64_t flags; /**< Of lattice_softmax_flag. */
} lattice_softmax_options;

/** A row with several of these has the first. */
typedef enum lattice_softmax_fault {
    LATTICE_SOFTMAX_SOUND = 0,
    LATTICE_SOFTMAX_NOT_FINITE = 1,
    LATTICE_SOFTMAX_NEGATIVE = 2,
    LATTICE_SOFTMAX_NOT_CAUSAL = 3,
    LATTICE_SOFTMAX_WRONG_SUM = 4,
} lattice_softmax_fault;

typedef struct lattice_softmax_verdict {
    lattice_softmax_fault fault; /**< Of the first faulty row. */
    int64_t row;                 /**< That row, or -1. */
    int64_t column;              /**< Of the value at fault; -1 for a sum, or for no fault. */
    double value;                /**< That value, or that sum. */
    uint64_t faulty_rows;
    double worst_error; /**< The greatest distance from 1 of a sum that was judged. */
    double tolerance;   /**< That was applied. */
} lattice_softmax_verdict;

/** How far rounding can take the sum of a softmax of `columns` values from 1, if it was summed in
 *  float32 or better. NaN for an unknown `dtype`. @since 0.1 */
double lattice_softmax_tolerance(lattice_dtype dtype, size_t columns);

/** Checks that each row holds probabilities: a softmax, or attention weights before dropout. A
 *  fault is a verdict, not a failure. `options` may be NULL. @since 0.1 */
lattice_status lattice_tensor_check_softmax(const lattice_tensor *tensor,
                                            const lattice_softmax_options *options,
                                            lattice_softmax_verdict *out, lattice_error *error);

/** Hashes bytes that come in pieces. Use a handle from one thread at a time. */
typedef struct lattice_hasher lattice_hasher;

typedef struct lattice_tensor_digest {
    char text[65]; /**< In hexadecimal, as xxh128sum and sha256sum print it. */
} lattice_tensor_digest;

/** XXH3 of 128 bits, for fingerprints: quick, and proof against accidents but not against forgery.
 *  A library built without the services lacks this call. Fails with NOMEM. @since 0.1 */
lattice_status lattice_hasher_new_xxh128(lattice_hasher **out, lattice_error *error);
/** SHA-256, for weights and checkpoints. A library built without the ledger lacks this call. Fails
 *  with NOMEM. @since 0.1 */
lattice_status lattice_hasher_new_sha256(lattice_hasher **out, lattice_error *error);
/** Accepts NULL. @since 0.1 */
void lattice_hasher_free(lattice_hasher *hasher);

/** Hashes what tells apart tensors with the same bytes; write its values next, in row-major order.
 *  `name` may be NULL for none. `type` is NumPy's name for it, such as "bfloat16" or "int64". This
 *  writes `name` and `type`, each with its NUL, then `rank` and the `rank` lengths of `shape`, each
 *  as 8 bytes, the lowest first. @since 0.1 */
void lattice_hasher_begin_tensor(lattice_hasher *hasher, const char *name, const char *type,
                                 const uint64_t *shape, size_t rank);
/** How the bytes are cut into pieces makes no difference. @since 0.1 */
void lattice_hasher_write(lattice_hasher *hasher, const void *bytes, size_t size);
/** The hash of all so far. More may be written afterwards. @since 0.1 */
void lattice_hasher_digest(const lattice_hasher *hasher, lattice_tensor_digest *out);

#ifdef __cplusplus
}
#endif

#endif
