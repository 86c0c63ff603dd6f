#include <math.h>

#include <lattice/trust.h>

#include "../../support/test.h"
#include "beta_table.h"

START_TEST(bound_agrees_with_scipy)
{
    for (size_t i = 0; i < sizeof(beta_table) / sizeof(*beta_table); i++) {
        double bound = lattice_beta_lower_bound(beta_table[i].alpha, beta_table[i].beta,
                                                beta_table[i].confidence);
        ck_assert_msg(fabs(bound - beta_table[i].bound) <= 1e-9,
                      "Beta(%g, %g) at %g: %.17g, not %.17g", beta_table[i].alpha,
                      beta_table[i].beta, beta_table[i].confidence, bound, beta_table[i].bound);
    }
}
END_TEST

START_TEST(bound_of_huge_parameters_is_that_of_a_normal)
{
    for (int exponent = 9; exponent < 30; exponent++) {
        double sum = 4 * pow(10, exponent);
        ck_assert_double_eq_tol(lattice_beta_lower_bound(0.75 * sum, 0.25 * sum, 0.95),
                                0.75 - 1.6448536269514722 * sqrt(0.75 * 0.25 / sum), 1e-9);
    }
}
END_TEST

START_TEST(bound_is_a_probability_for_any_positive_parameters)
{
    static const double values[] = { 1e-300, 1e-9, 0.5, 3, 1e5, 1e13, 1e17, 1e300 };
    for (size_t i = 0; i < 64; i++) {
        double low = lattice_beta_lower_bound(values[i / 8], values[i % 8], 0.99);
        double high = lattice_beta_lower_bound(values[i / 8], values[i % 8], 0.01);
        ck_assert_msg(low >= 0 && low <= high && high <= 1, "Beta(%g, %g): %g and %g",
                      values[i / 8], values[i % 8], low, high);
    }
}
END_TEST

START_TEST(bound_of_nonsense_is_nan)
{
    static const double cases[][3] = { { 0, 1, 0.5 },   { 1, -1, 0.5 },      { 1, 1, 0 },
                                       { 1, 1, 1 },     { NAN, 1, 0.5 },     { 1, 1, NAN },
                                       { 1, NAN, 0.5 }, { INFINITY, 1, 0.5 } };
    for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++)
        ck_assert_double_nan(lattice_beta_lower_bound(cases[i][0], cases[i][1], cases[i][2]));
}
END_TEST

START_TEST(bounds_of_many_are_those_of_each)
{
    static const double alphas[] = { 100, 0, 3 }, betas[] = { 1, 1, 7 };
    double bounds[] = { -1, -1, -1, -1 };
    lattice_beta_lower_bounds(alphas, betas, 3, 0.9, bounds);
    ck_assert_double_eq(bounds[0], lattice_beta_lower_bound(100, 1, 0.9));
    ck_assert_double_nan(bounds[1]);
    ck_assert_double_eq(bounds[2], lattice_beta_lower_bound(3, 7, 0.9));
    ck_assert_double_eq(bounds[3], -1);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, bounds_of_many_are_those_of_each);
    tcase_add_test(tests, bound_agrees_with_scipy);
    tcase_add_test(tests, bound_of_huge_parameters_is_that_of_a_normal);
    tcase_add_test(tests, bound_is_a_probability_for_any_positive_parameters);
    tcase_add_test(tests, bound_of_nonsense_is_nan);
}
