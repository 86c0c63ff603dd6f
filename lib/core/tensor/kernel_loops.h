/* The kernels, in terms of one vector. A path defines TARGET, LANES and the operations that are
 * declared here, and includes this once. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "core/tensor/kernels.h"

#define INLINE static inline TARGET __attribute__((always_inline))

typedef float vfloat __attribute__((vector_size(LANES * 4)));
typedef int32_t vint __attribute__((vector_size(LANES * 4)));
typedef uint32_t vbits __attribute__((vector_size(LANES * 4)));
typedef uint8_t vbytes __attribute__((vector_size(LANES * 4)));
typedef uint16_t vhalf __attribute__((vector_size(LANES * 2)));

/* These two give `b` if either is NaN. */
INLINE vfloat lesser(vfloat a, vfloat b);
INLINE vfloat greater(vfloat a, vfloat b);
INLINE vfloat multiply_add(vfloat a, vfloat b, vfloat c);
/* Of all lanes. */
INLINE float total(vfloat x);
INLINE float greatest(vfloat x);
INLINE vfloat from_float16(vhalf halves);
INLINE vbits widen(vhalf halves);
/* Rounds down what is below 256, and gives it in any order. NaN and negatives become 0. */
INLINE vbytes to_bytes(vfloat a, vfloat b, vfloat c, vfloat d);

INLINE vfloat splat(float value)
{
    return value - (vfloat){ 0 };
}

INLINE vfloat load(const float *values)
{
    vfloat vector;
    memcpy(&vector, values, sizeof(vector));
    return vector;
}

INLINE vhalf load_halves(const void *halves, size_t index)
{
    vhalf vector;
    memcpy(&vector, (const char *)halves + index * 2, sizeof(vector));
    return vector;
}

/* A prefetch never faults, so it may go past the tensor's end. */
INLINE void fetch_upcoming(const struct floats *floats, size_t index)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    __builtin_prefetch((const void *)(floats->upcoming + index * sizeof(float)));
}

INLINE vint is_finite(vfloat x)
{
    return (vfloat)((vint)x & INT32_MAX) <= FLT_MAX;
}

INLINE vfloat only(vint mask, vfloat x)
{
    return (vfloat)(mask & (vint)x);
}

static TARGET void widen_float16(const void *halves, size_t length, float *out)
{
    for (size_t i = 0; i < length; i += LANES) {
        vfloat x = from_float16(load_halves(halves, i));
        memcpy(out + i, &x, sizeof(x));
    }
}

static TARGET void widen_bfloat16(const void *halves, size_t length, float *out)
{
    for (size_t i = 0; i < length; i += LANES) {
        vbits x = widen(load_halves(halves, i)) << 16;
        memcpy(out + i, &x, sizeof(x));
    }
}

INLINE struct bounds bound_finite(const float *values, size_t length)
{
    vfloat min = splat(INFINITY), max = -min, sum = { 0 };
    for (size_t i = 0; i < length; i += 4 * LANES) {
        vfloat a = load(values + i), b = load(values + i + LANES);
        vfloat c = load(values + i + 2 * LANES), d = load(values + i + 3 * LANES);
        min = lesser(lesser(lesser(a, b), lesser(c, d)), min);
        max = greater(greater(greater(a, b), greater(c, d)), max);
        sum += (a + b) + (c + d);
    }
    return (struct bounds){ .min = -greatest(-min),
                            .max = greatest(max),
                            .rough_mean = total(sum) / (float)length };
}

INLINE uint32_t count(vint counts)
{
    return (uint32_t)total(__builtin_convertvector(counts, vfloat));
}

INLINE struct bounds bound_with_gaps(const float *values, size_t length)
{
    const float weight = 0.5F / BLOCK_LENGTH; /* So that the sum cannot overflow. */
    vfloat min = splat(INFINITY), max = -min, sum = { 0 };
    vint finite_counts = { 0 }, positive_counts = { 0 }, negative_counts = { 0 };
    for (size_t i = 0; i < length; i += LANES) {
        vfloat x = load(values + i);
        vint finite = is_finite(x);
        vfloat finite_or_nan = (vfloat)((vint)x | ~finite);
        min = lesser(finite_or_nan, min);
        max = greater(finite_or_nan, max);
        sum = multiply_add(only(finite, x), splat(weight), sum);
        finite_counts -= finite;
        positive_counts -= x == INFINITY;
        negative_counts -= x == -INFINITY;
    }
    uint32_t finite = count(finite_counts);
    uint32_t positive = count(positive_counts), negative = count(negative_counts);
    return (struct bounds){
        .min = -greatest(-min),
        .max = greatest(max),
        .rough_mean = finite ? total(sum) / (weight * (float)finite) : 0,
        .nan_count = length - finite - positive - negative,
        .positive_inf_count = positive,
        .negative_inf_count = negative,
    };
}

static TARGET struct bounds bound(const struct floats *floats)
{
    return floats->has_gaps ? bound_with_gaps(floats->values, floats->length)
                            : bound_finite(floats->values, floats->length);
}

INLINE vfloat deviation(vfloat x, float scale, float centre, bool is_plain)
{
    /* Some processors multiply denormals a hundred times slower than they subtract them. */
    if (is_plain)
        return x - centre;
    return only(is_finite(x), multiply_add(x, splat(scale), splat(-centre)));
}

INLINE struct sums deviations_loop(const struct floats *floats, float scale, float centre,
                                   bool is_plain)
{
    vfloat sum = { 0 }, even_squares = { 0 }, odd_squares = { 0 };
    for (size_t i = 0; i < floats->length; i += 4 * LANES) {
        const float *values = floats->values + i;
        vfloat a = deviation(load(values), scale, centre, is_plain);
        vfloat b = deviation(load(values + LANES), scale, centre, is_plain);
        vfloat c = deviation(load(values + 2 * LANES), scale, centre, is_plain);
        vfloat d = deviation(load(values + 3 * LANES), scale, centre, is_plain);
        sum += (a + b) + (c + d);
        even_squares = multiply_add(c, c, multiply_add(a, a, even_squares));
        odd_squares = multiply_add(d, d, multiply_add(b, b, odd_squares));
    }
    return (struct sums){ total(sum), total(even_squares + odd_squares) };
}

static TARGET struct sums sum_deviations(const struct floats *floats, float scale, float centre)
{
    return !floats->has_gaps && scale == 1 ? deviations_loop(floats, scale, centre, true)
                                           : deviations_loop(floats, scale, centre, false);
}

/* Never a denormal, nor is its square, which would be slow. NaN stays. */
INLINE vfloat size_of(vfloat x)
{
    return greater(splat(0x1p-63F), (vfloat)((vint)x & INT32_MAX));
}

static TARGET struct squares sum_squares(const struct floats *floats)
{
    vfloat max = { 0 }, even_sum = { 0 }, odd_sum = { 0 };
    for (size_t i = 0; i < floats->length; i += 2 * LANES) {
        fetch_upcoming(floats, i);
        fetch_upcoming(floats, i + LANES);
        vfloat even = size_of(load(floats->values + i));
        vfloat odd = size_of(load(floats->values + i + LANES));
        max = greater(greater(even, odd), max);
        even_sum = multiply_add(even, even, even_sum);
        odd_sum = multiply_add(odd, odd, odd_sum);
    }
    return (struct squares){ total(even_sum + odd_sum), greatest(max) };
}

/* exp() of this adds nothing to a sum that holds 1, and is still no denormal, which would be slow.
 */
static const float least_exponent = -80;

/* For x from least_exponent to 0. It is 2^n * 2^f with a whole n, and exactly 1 at 0. */
INLINE vfloat exponential(vfloat x)
{
    const vfloat log2_e = splat(1.44269504F);
    /* Adding this rounds to a whole number, and leaves it in the lowest bits. */
    const vfloat rounder = splat(0x1.8p23F);
    vfloat n = multiply_add(x, log2_e, rounder);
    vfloat f = multiply_add(x, log2_e, rounder - n);
    vfloat power = multiply_add(f, splat(1.32647272e-3F), splat(9.67151299e-3F));
    power = multiply_add(f, power, splat(5.55073358e-2F));
    power = multiply_add(f, power, splat(2.40222424e-1F));
    power = multiply_add(f, power, splat(6.93147004e-1F));
    power = multiply_add(f, power, splat(1));
    return (vfloat)((vbits)power + ((vbits)n << 23));
}

INLINE void count_bytes(struct tally *tally, const uint8_t *bytes)
{
#pragma GCC unroll 16
    for (size_t i = 0; i < LANES; i++)
        tally->tables[i % TALLY_TABLES][bytes[i]]++;
}

INLINE struct sums exponentials_loop(const struct floats *floats, float max, bool has_gaps,
                                     struct side_count side)
{
    const struct floats own = *floats; /* Which the counters cannot alias. */
    vfloat sum = { 0 }, weighted = { 0 };
#pragma GCC unroll 2
    for (size_t i = 0; i < own.length; i += LANES) {
        fetch_upcoming(&own, i);
        if (side.bytes)
            count_bytes(side.tally, side.bytes + i);
        vfloat d = load(own.values + i) - max;
        /* With its sign turned, +Inf counts for as little as the other gaps. */
        if (has_gaps)
            d = (vfloat)((vint)d | INT32_MIN);
        d = greater(d, splat(least_exponent));
        vfloat e = exponential(d);
        sum += e;
        weighted = multiply_add(d, e, weighted);
    }
    return (struct sums){ total(sum), total(weighted) };
}

static TARGET struct sums sum_exponentials(const struct floats *floats, float max,
                                           struct side_count side)
{
    if (floats->has_gaps)
        return exponentials_loop(floats, max, true, side);
    /* Each call becomes a loop of its own, with no test in it. */
    return side.bytes ? exponentials_loop(floats, max, false, side)
                      : exponentials_loop(floats, max, false, (struct side_count){ 0 });
}

INLINE vfloat place(const float *values, struct binning binning)
{
    /* Not fused, so that every path rounds alike. */
    return lesser(splat(binning.last_bin), (load(values) - binning.low) * binning.bins_per_unit);
}

static TARGET void find_bins(const struct floats *floats, const struct binning *binning,
                             uint8_t *out)
{
    struct binning copy = *binning;
    const float *values = floats->values, *end = values + floats->length;
    for (; values < end; values += 4 * LANES, out += sizeof(vbytes)) {
        vbytes bins = to_bytes(place(values, copy), place(values + LANES, copy),
                               place(values + 2 * LANES, copy), place(values + 3 * LANES, copy));
        memcpy(out, &bins, sizeof(bins));
    }
}

#define KERNEL_LOOPS                                                                  \
    .widen_float16 = widen_float16, .widen_bfloat16 = widen_bfloat16, .bound = bound, \
    .sum_squares = sum_squares, .sum_deviations = sum_deviations,                     \
    .sum_exponentials = sum_exponentials, .find_bins = find_bins
