#include <math.h>

#include "base/macros.h"
#include "fixture.h"

/* Two matrices of causal attention, each with keys from a cache before its own. */
enum {
    QUERIES = 3,
    ROWS = 2 * QUERIES,
    KEYS = 2100,
};

static double weights[ROWS][KEYS];
static lattice_softmax_options options;

static void attend_evenly(void)
{
    options = (lattice_softmax_options){ .size = sizeof(options), .causal_queries = QUERIES };
    for (size_t row = 0; row < ROWS; row++) {
        size_t visible = KEYS - QUERIES + 1 + row % QUERIES;
        for (size_t key = 0; key < KEYS; key++)
            weights[row][key] = key < visible ? 1.0 / (double)visible : 0;
    }
}

static lattice_status check_as(lattice_dtype dtype, lattice_simd path, lattice_softmax_verdict *out)
{
    lattice_tensor tensor = make_tensor((double *)weights, ROWS * KEYS, dtype, 0);
    tensor.rows = ROWS;
    tensor.columns = KEYS;
    tensor.simd = path;
    lattice_status status = lattice_tensor_check_softmax(&tensor, &options, out, &last_error);
    free_tensor(&tensor, 0);
    return status;
}

static lattice_softmax_verdict expect(lattice_simd path, lattice_softmax_fault fault, int64_t row,
                                      int64_t column)
{
    lattice_softmax_verdict verdict;
    assert_ok(check_as(LATTICE_DTYPE_FLOAT32, path, &verdict));
    ck_assert_int_eq(verdict.fault, fault);
    ck_assert_int_eq(verdict.row, row);
    ck_assert_int_eq(verdict.column, column);
    return verdict;
}

START_TEST(rounding_is_no_fault_but_three_percent_is)
{
    for (int dtype = LATTICE_DTYPE_FLOAT32; dtype <= LATTICE_DTYPE_FLOAT64; dtype++) {
        lattice_softmax_verdict verdict;
        attend_evenly();
        assert_ok(check_as(dtype, _i, &verdict));
        ck_assert_uint_eq(verdict.faulty_rows, 0);
        ck_assert_double_eq(verdict.tolerance, lattice_softmax_tolerance(dtype, KEYS));

        weights[4][0] += 0.03;
        assert_ok(check_as(dtype, _i, &verdict));
        ck_assert_int_eq(verdict.fault, LATTICE_SOFTMAX_WRONG_SUM);
        ck_assert_int_eq(verdict.row, 4);
        ck_assert_double_eq_tol(verdict.value, 1.03, 0.01);
        ck_assert_double_eq(verdict.worst_error, verdict.value - 1);
    }
}
END_TEST

START_TEST(a_row_is_reported_for_its_gravest_fault)
{
    attend_evenly();
    weights[3][5] = -0.0;
    expect(_i, LATTICE_SOFTMAX_WRONG_SUM, 3, -1);
    weights[3][KEYS - 2] = 1e-40;
    expect(_i, LATTICE_SOFTMAX_NOT_CAUSAL, 3, KEYS - 2);
    weights[3][7] = -0.25;
    ck_assert_double_eq(expect(_i, LATTICE_SOFTMAX_NEGATIVE, 3, 7).value, -0.25);
    weights[3][2050] = INFINITY;
    expect(_i, LATTICE_SOFTMAX_NOT_FINITE, 3, 2050);
}
END_TEST

START_TEST(the_first_faulty_row_is_named_and_all_are_counted)
{
    attend_evenly();
    weights[1][KEYS - 1] = 1e-9;
    weights[5][0] = NAN;
    ck_assert_uint_eq(expect(_i, LATTICE_SOFTMAX_NOT_CAUSAL, 1, KEYS - 1).faulty_rows, 2);
    options.causal_queries = 0;
    ck_assert_uint_eq(expect(_i, LATTICE_SOFTMAX_NOT_FINITE, 5, 0).faulty_rows, 1);
}
END_TEST

START_TEST(a_row_of_zeros_passes_only_if_allowed)
{
    attend_evenly();
    memset(weights[2], 0, sizeof(weights[2]));
    expect(_i, LATTICE_SOFTMAX_WRONG_SUM, 2, -1);
    options.flags = LATTICE_SOFTMAX_ALLOW_ZERO_ROWS;
    ck_assert_double_lt(expect(_i, LATTICE_SOFTMAX_SOUND, -1, -1).worst_error, 1e-6);
}
END_TEST

START_TEST(the_callers_tolerance_replaces_the_default)
{
    attend_evenly();
    weights[0][0] += 1e-5;
    expect(_i, LATTICE_SOFTMAX_SOUND, -1, -1);
    options.tolerance = 5e-6;
    expect(_i, LATTICE_SOFTMAX_WRONG_SUM, 0, -1);
}
END_TEST

START_TEST(malformed_options_are_refused)
{
    const struct {
        lattice_softmax_options options;
        const char *message;
    } cases[] = {
        { { sizeof(options), .tolerance = -1 }, "tolerance" },
        { { sizeof(options), .tolerance = NAN }, "tolerance" },
        { { sizeof(options), .causal_queries = 4 }, "6 rows are no matrices of 4" },
        { { sizeof(options), .causal_queries = KEYS + 1 }, "only 2100 keys" },
        { { sizeof(options), .flags = 2 }, "flag" },
    };
    lattice_softmax_verdict verdict;
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        options = cases[i].options;
        assert_fails(check_as(LATTICE_DTYPE_FLOAT32, LATTICE_SIMD_AUTO, &verdict),
                     LATTICE_ERR_INVALID, cases[i].message);
    }
    ck_assert_double_nan(lattice_softmax_tolerance(0, 1));
}
END_TEST

void add_tests(TCase *tests)
{
    const TTest *on_every_path[] = {
        rounding_is_no_fault_but_three_percent_is,         a_row_is_reported_for_its_gravest_fault,
        the_first_faulty_row_is_named_and_all_are_counted, a_row_of_zeros_passes_only_if_allowed,
        the_callers_tolerance_replaces_the_default,
    };
    for (size_t i = 0; i < ARRAY_LENGTH(on_every_path); i++)
        tcase_add_loop_test(tests, on_every_path[i], LATTICE_SIMD_PORTABLE, PAST_THE_BEST_PATH);
    tcase_add_test(tests, malformed_options_are_refused);
}
