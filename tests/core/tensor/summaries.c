#include <float.h>
#include <math.h>
#include <stdio.h>

#include "base/macros.h"
#include "fixture.h"

enum {
    LONGEST = 9001,
    MOST_BINS = 1000,
};

enum kind {
    ORDINARY,
    LARGE_OFFSET,
    CONSTANT,
    RISING,
    PEAKED,
    MASKED,
    MASKED_BUT_ONE,
    MASKED_BY_THE_LEAST_FLOAT,
    CORRUPT,
    ONE_HUGE,
    ALL_HUGE,
    TINY,
    DENORMAL,
    ANY_MAGNITUDE,
    KINDS,
};

static double draw(enum kind kind, size_t index, size_t count, uint64_t *seed)
{
    static const double not_finite[] = { NAN, -NAN, INFINITY, -INFINITY };
    double noise = (double)random_below(seed, 1 << 30) / (1 << 29) - 1;
    bool is_chosen = index == count * 2 / 3;
    switch (kind) {
    case LARGE_OFFSET:
        return 1e6 + noise;
    case CONSTANT:
        return 0.1;
    case RISING:
        return (double)index / 50 - 20;
    case PEAKED:
        return is_chosen ? 19 : noise;
    case MASKED:
        return index < count / 3 || random_below(seed, 4) == 0 ? -INFINITY : 9 * noise;
    case MASKED_BUT_ONE:
        return is_chosen ? noise : -INFINITY;
    case MASKED_BY_THE_LEAST_FLOAT:
        return random_below(seed, 2) ? -FLT_MAX : 9 * noise;
    case CORRUPT:
        return random_below(seed, count) < 3 ? not_finite[random_below(seed, 4)] : 9 * noise;
    case ONE_HUGE:
        return is_chosen ? 1e38 : noise;
    case ALL_HUGE:
        return 1e39 * noise;
    case TINY:
        return 1e-22 * noise;
    case DENORMAL:
        return 1e-42 * noise;
    case ANY_MAGNITUDE:
        return ldexp(noise, (int)((count + index / 700) * 37 % 270) - 145);
    default:
        return 20 * noise * noise * noise;
    }
}

/* The definitions, one value at a time and in double precision. */
static lattice_logit_summary expected_summary(const double *values, size_t count)
{
    lattice_logit_summary s = { .count = count, .argmax = -1, .min = NAN, .max = NAN };
    double finite_count = 0, partition = 0, weighted = 0;
    for (size_t i = 0; i < count; i++) {
        s.nan_count += isnan(values[i]) != 0;
        s.positive_inf_count += values[i] == INFINITY;
        s.negative_inf_count += values[i] == -INFINITY;
        if (!isfinite(values[i]))
            continue;
        if (finite_count++ == 0 || values[i] > s.max)
            s.argmax = (int64_t)i;
        s.min = fmin(s.min, values[i]);
        s.max = fmax(s.max, values[i]);
        s.mean += values[i];
    }
    s.mean /= finite_count;
    for (size_t i = 0; i < count; i++) {
        if (isfinite(values[i])) {
            double weight = exp(values[i] - s.max);
            s.variance += (values[i] - s.mean) * (values[i] - s.mean);
            partition += weight;
            weighted += weight * (values[i] - s.max);
        }
    }
    s.variance /= finite_count;
    s.log_sum_exp = s.max + log(partition);
    s.entropy = log(partition) - weighted / partition;
    s.top_probability = finite_count ? 1 / partition : NAN;
    return s;
}

static char case_name[128];

static void expect_near(const char *name, double got, double wanted, double tolerance)
{
    if (!(got == wanted || fabs(got - wanted) <= tolerance || (isnan(got) && isnan(wanted))))
        ck_abort_msg("%s: %s is %.12g, not %.12g", case_name, name, got, wanted);
}

static void expect_summary(const lattice_logit_summary *got, const double *values, size_t count)
{
    lattice_logit_summary wanted = expected_summary(values, count);
#define EXPECT(member, tolerance) \
    expect_near(#member, (double)got->member, (double)wanted.member, tolerance)
    EXPECT(count, 0);
    EXPECT(nan_count, 0);
    EXPECT(positive_inf_count, 0);
    EXPECT(negative_inf_count, 0);
    EXPECT(argmax, 0);
    EXPECT(min, 0);
    EXPECT(max, 0);
    EXPECT(mean, 1e-5 * sqrt(wanted.variance) + 1e-12 * fabs(wanted.mean));
    EXPECT(variance, 1e-5 * wanted.variance + 1e-24 * wanted.mean * wanted.mean);
    EXPECT(log_sum_exp, 1e-5 + 1e-15 * fabs(wanted.max));
    EXPECT(entropy, 1e-5);
    EXPECT(top_probability, 1e-5 * wanted.top_probability);
}

static void expect_histogram(const lattice_logit_histogram *got, const double *values, size_t count)
{
    uint64_t wanted[MOST_BINS] = { 0 };
    float bins_per_unit = (float)((double)got->bins / (got->high - got->low));
    for (size_t i = 0; i < count; i++) {
        float place = ((float)values[i] - (float)got->low) * bins_per_unit;
        if (isfinite(values[i]))
            wanted[(size_t)fminf(fmaxf(place, 0), (float)got->bins - 1)]++;
    }
    for (size_t bin = 0; bin < MOST_BINS; bin++)
        expect_near("a bin", (double)got->counts[bin], (double)wanted[bin], 0);
}

static void expect_magnitude(const lattice_tensor *tensor, const double *values, size_t count)
{
    lattice_tensor_magnitude magnitude, *got = &magnitude, wanted = { .count = count };
    assert_ok(lattice_tensor_measure(tensor, got, &last_error));
    for (size_t i = 0; i < count; i++) {
        wanted.nan_count += isnan(values[i]) != 0;
        wanted.inf_count += isinf(values[i]) != 0;
        if (isfinite(values[i])) {
            wanted.norm += values[i] * values[i];
            wanted.max_abs = fmax(wanted.max_abs, fabs(values[i]));
        }
    }
    wanted.norm = sqrt(wanted.norm);
    EXPECT(count, 0);
    EXPECT(nan_count, 0);
    EXPECT(inf_count, 0);
    EXPECT(max_abs, 0);
    EXPECT(norm, 1e-5 * wanted.norm);
}

static void check_case(lattice_simd path, lattice_dtype dtype, enum kind kind, size_t count,
                       uint64_t *seed)
{
    static const size_t bin_counts[] = { 1, 7, 64, 255, 256, 256, 257, MOST_BINS };
    static double values[LONGEST];
    size_t misalignment = random_below(seed, 2) ? random_below(seed, 64) : 0;
    uint64_t counts[MOST_BINS] = { 0 };
    size_t bins = bin_counts[random_below(seed, ARRAY_LENGTH(bin_counts))];
    lattice_logit_histogram histogram = { sizeof(histogram), -10.3, 12, bins, counts };
    snprintf(case_name, sizeof(case_name), "dtype %d, kind %d, %zu values at +%zu, %zu bins",
             (int)dtype, (int)kind, count, misalignment, bins);

    for (size_t i = 0; i < count; i++)
        values[i] = draw(kind, i, count, seed);
    lattice_tensor tensor = make_tensor(values, count, dtype, misalignment);
    tensor.simd = path;
    lattice_logit_summary summary;
    assert_ok(lattice_tensor_summarize(&tensor, &histogram, &summary, &last_error));
    expect_summary(&summary, values, count);
    expect_histogram(&histogram, values, count);
    expect_magnitude(&tensor, values, count);
    free_tensor(&tensor, misalignment);
}

START_TEST(awkward_values_lengths_and_alignments_give_what_the_definitions_do)
{
    static const size_t counts[] = { 1, 2, 15, 63, 64, 65, 511, 2047, 2048, 2049, 4096, LONGEST };
    uint64_t seed = 1;
    for (int dtype = LATTICE_DTYPE_FLOAT32; dtype <= LATTICE_DTYPE_FLOAT64; dtype++) {
        for (int kind = 0; kind < KINDS; kind++) {
            for (size_t i = 0; i < ARRAY_LENGTH(counts); i++)
                check_case(_i, dtype, kind, counts[i], &seed);
        }
    }
}
END_TEST

START_TEST(every_float16_is_read_exactly)
{
    static uint16_t all[1 << 16];
    static lattice_logit_summary summaries[ARRAY_LENGTH(all)];
    for (size_t i = 0; i < ARRAY_LENGTH(all); i++)
        all[i] = (uint16_t)i;
    lattice_tensor tensor = { sizeof(tensor), all, 1 << 16, 1, 0, LATTICE_DTYPE_FLOAT16, _i };
    assert_ok(lattice_tensor_summarize(&tensor, NULL, summaries, &last_error));
    for (size_t i = 0; i < ARRAY_LENGTH(all); i++)
        expect_summary(&summaries[i], &(double){ float16_value(all[i]) }, 1);
}
END_TEST

START_TEST(rows_have_their_own_summaries_and_share_a_histogram)
{
    enum {
        ROWS = 40,
        COLUMNS = 150,
        STRIDE = 153,
    };
    static float padded[ROWS * STRIDE];
    static double values[ROWS * COLUMNS];
    uint64_t seed = 2, counts[MOST_BINS] = { 0 };
    for (size_t i = 0; i < ARRAY_LENGTH(padded); i++) {
        size_t row = i / STRIDE, column = i % STRIDE;
        padded[i] = column < COLUMNS ? (float)draw(row % KINDS, column, COLUMNS, &seed) : NAN;
        if (column < COLUMNS)
            values[row * COLUMNS + column] = padded[i];
    }
    lattice_tensor tensor = {
        sizeof(tensor), padded, ROWS, COLUMNS, STRIDE, LATTICE_DTYPE_FLOAT32, _i,
    };
    lattice_logit_histogram histogram = { sizeof(histogram), -8, 8, 0, counts };
    lattice_logit_summary summaries[ROWS];
    assert_ok(lattice_tensor_summarize(&tensor, &histogram, summaries, &last_error));

    for (size_t row = 0; row < ROWS; row++)
        expect_summary(&summaries[row], values + row * COLUMNS, COLUMNS);
    histogram.bins = LATTICE_HISTOGRAM_DEFAULT_BINS;
    expect_histogram(&histogram, values, ARRAY_LENGTH(values));
    expect_magnitude(&tensor, values, ARRAY_LENGTH(values));
}
END_TEST

START_TEST(results_do_not_depend_on_the_address)
{
    static double values[LONGEST];
    uint64_t seed = 3;
    for (size_t i = 0; i < LONGEST; i++)
        values[i] = draw(ORDINARY, i, LONGEST, &seed);
    lattice_logit_summary summaries[2];
    for (size_t misalignment = 0; misalignment < 64; misalignment++) {
        lattice_tensor tensor = make_tensor(values, LONGEST, LATTICE_DTYPE_FLOAT32, misalignment);
        tensor.simd = _i;
        lattice_logit_summary *latest = &summaries[misalignment > 0];
        assert_ok(lattice_tensor_summarize(&tensor, NULL, latest, &last_error));
        ck_assert_mem_eq(latest, &summaries[0], sizeof(*latest));
        free_tensor(&tensor, misalignment);
    }
}
END_TEST

START_TEST(an_empty_tensor_has_no_figures)
{
    lattice_tensor tensor = { .size = sizeof(tensor), .dtype = LATTICE_DTYPE_BFLOAT16 };
    lattice_logit_summary summary;
    assert_ok(lattice_tensor_summarize(&tensor, NULL, &summary, &last_error));
    expect_summary(&summary, NULL, 0);
    expect_magnitude(&tensor, NULL, 0);
}
END_TEST

START_TEST(a_malformed_tensor_is_refused)
{
    static const float data[8];
    const size_t size = sizeof(lattice_tensor);
    const struct {
        lattice_tensor tensor;
        const char *message;
    } cases[] = {
        { { size, data, 1, 8 }, "0 is no type" },
        { { size, data, 1, 8, 0, 9 }, "9 is no type" },
        { { size, NULL, 1, 8, 0, LATTICE_DTYPE_FLOAT32 }, "data is NULL" },
        { { size, data, 2, 4, 3, LATTICE_DTYPE_FLOAT32 }, "cannot be 3 apart" },
        { { size, data, SIZE_MAX / 4, 8, 0, LATTICE_DTYPE_FLOAT32 }, "cannot fit in memory" },
        { { size, data, 1, 8, 0, LATTICE_DTYPE_FLOAT32, 7 }, "7 is no instruction set" },
    };
    lattice_logit_summary summary;
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        assert_fails(lattice_tensor_summarize(&cases[i].tensor, NULL, &summary, &last_error),
                     LATTICE_ERR_INVALID, cases[i].message);
    assert_fails(lattice_tensor_summarize(NULL, NULL, &summary, &last_error), LATTICE_ERR_INVALID,
                 "tensor is NULL");
}
END_TEST

START_TEST(a_malformed_histogram_is_refused)
{
    static const float data[8];
    lattice_tensor tensor = { sizeof(tensor), data, 1, 8, 0, LATTICE_DTYPE_FLOAT32 };
    uint64_t counts[256];
    const size_t size = sizeof(lattice_logit_histogram);
    const lattice_logit_histogram cases[] = {
        { size, 0, 0, 0, counts },        { size, 1, -1, 0, counts },
        { size, NAN, 1, 0, counts },      { size, 0, INFINITY, 0, counts },
        { size, -3e38, 3e38, 0, counts }, { size, 0, 1e-40, 0, counts },
        { size, 0, 1, 65537, counts },    { size, 0, 1, 0, NULL },
    };
    lattice_logit_summary summary;
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        assert_fails(lattice_tensor_summarize(&tensor, &cases[i], &summary, &last_error),
                     LATTICE_ERR_INVALID, "histogram");
}
END_TEST

void add_tests(TCase *tests)
{
    const TTest *on_every_path[] = {
        awkward_values_lengths_and_alignments_give_what_the_definitions_do,
        every_float16_is_read_exactly,
        rows_have_their_own_summaries_and_share_a_histogram,
        results_do_not_depend_on_the_address,
    };
    for (size_t i = 0; i < ARRAY_LENGTH(on_every_path); i++)
        tcase_add_loop_test(tests, on_every_path[i], LATTICE_SIMD_PORTABLE, PAST_THE_BEST_PATH);
    tcase_add_test(tests, an_empty_tensor_has_no_figures);
    tcase_add_test(tests, a_malformed_tensor_is_refused);
    tcase_add_test(tests, a_malformed_histogram_is_refused);
}
