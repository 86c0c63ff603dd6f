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
typedef uint16_t vhalf __attribute__((vector_size(LANES * 2)));

/* These two give `b` if `a` is NaN. */
INLINE vfloat lesser(vfloat a, vfloat b);
INLINE vfloat greater(vfloat a, vfloat b);
INLINE vfloat multiply_add(vfloat a, vfloat b, vfloat c);
INLINE vfloat from_float16(vhalf halves);
INLINE vbits widen(vhalf halves);
INLINE vhalf narrow(vint numbers);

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

INLINE vint is_finite(vfloat x)
{
    return (vfloat)((vint)x & INT32_MAX) <= FLT_MAX;
}

INLINE vfloat only(vint mask, vfloat x)
{
    return (vfloat)(mask & (vint)x);
}

INLINE double total(vfloat x)
{
    double sum = 0;
    for (int lane = 0; lane < LANES; lane++)
        sum += x[lane];
    return sum;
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

/* Summing values of this weight cannot overflow. */
static const float mean_weight = 0.5F / BLOCK_LENGTH;

INLINE struct bounds gather_bounds(vfloat min, vfloat max, vfloat sum, size_t finite_count)
{
    struct bounds bounds = { .min = min[0], .max = max[0] };
    for (int lane = 1; lane < LANES; lane++) {
        bounds.min = min[lane] < bounds.min ? min[lane] : bounds.min;
        bounds.max = max[lane] > bounds.max ? max[lane] : bounds.max;
    }
    bounds.rough_mean = finite_count ? (float)(total(sum) / mean_weight / (double)finite_count) : 0;
    return bounds;
}

INLINE struct bounds bound_finite(const float *values, size_t length)
{
    vfloat min = splat(INFINITY), max = -min, even_sum = { 0 }, odd_sum = { 0 };
    for (size_t i = 0; i < length; i += (size_t)2 * LANES) {
        vfloat even = load(values + i), odd = load(values + i + LANES);
        min = lesser(lesser(even, odd), min);
        max = greater(greater(even, odd), max);
        even_sum = multiply_add(even, splat(mean_weight), even_sum);
        odd_sum = multiply_add(odd, splat(mean_weight), odd_sum);
    }
    return gather_bounds(min, max, even_sum + odd_sum, length);
}

INLINE struct bounds bound_with_gaps(const float *values, size_t length)
{
    vfloat min = splat(INFINITY), max = -min, sum = { 0 };
    vint finite_counts = { 0 }, positive_counts = { 0 }, negative_counts = { 0 };
    for (size_t i = 0; i < length; i += LANES) {
        vfloat x = load(values + i);
        vint finite = is_finite(x);
        vfloat finite_or_nan = (vfloat)((vint)x | ~finite);
        min = lesser(finite_or_nan, min);
        max = greater(finite_or_nan, max);
        sum = multiply_add(only(finite, x), splat(mean_weight), sum);
        finite_counts -= finite;
        positive_counts -= x == INFINITY;
        negative_counts -= x == -INFINITY;
    }
    uint32_t finite = 0, positive = 0, negative = 0;
    for (int lane = 0; lane < LANES; lane++) {
        finite += finite_counts[lane];
        positive += positive_counts[lane];
        negative += negative_counts[lane];
    }
    struct bounds bounds = gather_bounds(min, max, sum, finite);
    bounds.nan_count = length - finite - positive - negative;
    bounds.positive_inf_count = positive;
    bounds.negative_inf_count = negative;
    return bounds;
}

static TARGET struct bounds bound(const struct floats *floats)
{
    return floats->has_gaps ? bound_with_gaps(floats->values, floats->length)
                            : bound_finite(floats->values, floats->length);
}

INLINE vfloat deviation(vfloat x, float scale, float centre, bool has_gaps)
{
    vfloat d = multiply_add(x, splat(scale), splat(-centre));
    return has_gaps ? only(is_finite(x), d) : d;
}

INLINE struct sums deviations_loop(const struct floats *floats, float scale, float centre,
                                   bool has_gaps)
{
    vfloat sum = { 0 }, even_squares = { 0 }, odd_squares = { 0 };
    for (size_t i = 0; i < floats->length; i += (size_t)2 * LANES) {
        vfloat even = deviation(load(floats->values + i), scale, centre, has_gaps);
        vfloat odd = deviation(load(floats->values + i + LANES), scale, centre, has_gaps);
        sum += even + odd;
        even_squares = multiply_add(even, even, even_squares);
        odd_squares = multiply_add(odd, odd, odd_squares);
    }
    return (struct sums){ total(sum), total(even_squares + odd_squares) };
}

static TARGET struct sums sum_deviations(const struct floats *floats, float scale, float centre)
{
    return floats->has_gaps ? deviations_loop(floats, scale, centre, true)
                            : deviations_loop(floats, scale, centre, false);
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

INLINE struct sums exponentials_loop(const struct floats *floats, float max, bool has_gaps)
{
    vfloat sum = { 0 }, weighted = { 0 };
    for (size_t i = 0; i < floats->length; i += LANES) {
        vfloat x = load(floats->values + i);
        vfloat d = greater(x - max, splat(least_exponent));
        vfloat e = exponential(d);
        if (has_gaps) {
            d = only(is_finite(x), d);
            e = only(is_finite(x), e);
        }
        sum += e;
        weighted = multiply_add(d, e, weighted);
    }
    return (struct sums){ total(sum), total(weighted) };
}

static TARGET struct sums sum_exponentials(const struct floats *floats, float max)
{
    return floats->has_gaps ? exponentials_loop(floats, max, true)
                            : exponentials_loop(floats, max, false);
}

INLINE void bins_loop(struct floats floats, struct binning binning, uint16_t *out, bool has_gaps)
{
    for (size_t i = 0; i < floats.length; i += LANES) {
        vfloat x = load(floats.values + i);
        /* Not fused, so that every path rounds alike. */
        vfloat place = (x - binning.low) * binning.bins_per_unit;
        if (has_gaps)
            place = only(is_finite(x), place);
        place = lesser(greater(place, splat(0)), splat(binning.last_bin));
        vhalf bins = narrow(__builtin_convertvector(place, vint));
        memcpy(out + i, &bins, sizeof(bins));
    }
}

static TARGET void find_bins(const struct floats *floats, const struct binning *binning,
                             uint16_t *out)
{
    if (floats->has_gaps)
        bins_loop(*floats, *binning, out, true);
    else
        bins_loop(*floats, *binning, out, false);
}

#define KERNEL_LOOPS                                                                  \
    .widen_float16 = widen_float16, .widen_bfloat16 = widen_bfloat16, .bound = bound, \
    .sum_deviations = sum_deviations, .sum_exponentials = sum_exponentials, .find_bins = find_bins
