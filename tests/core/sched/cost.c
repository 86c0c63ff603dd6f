#include <math.h>

#include <lattice/cost.h>

#include "../../support/test.h"

#define assert_near(value, expected) ck_assert_double_eq_tol(value, expected, 1e-12)

START_TEST(each_factor_follows_its_formula)
{
    assert_near(lattice_cost_priority(7), 0.7);
    assert_near(lattice_cost_wait(3600000, 0), log(2));
    assert_near(lattice_cost_wait(3000, 1000), log(4));
    assert_near(lattice_cost_fair_share(0.4, 0.1), 0.75);
    assert_near(lattice_cost_topology(1, 4), 0.75);
    assert_near(lattice_cost_data(1, 4), 0.25);
    assert_near(lattice_cost_backlog(10, 40), 0.25);
    assert_near(lattice_cost_energy(0.3), 0.7);
    assert_near(lattice_cost_checkpoint(180000), 0.25);
    assert_near(lattice_cost_conformance(6, 8), 0.75);
}
END_TEST

START_TEST(factors_stay_in_range_at_the_edges)
{
    assert_near(lattice_cost_priority(99), 1);
    assert_near(lattice_cost_fair_share(0, 0), 0);
    assert_near(lattice_cost_fair_share(0.1, 0.9), 0);
    assert_near(lattice_cost_fair_share(0.1, NAN), 0);
    assert_near(lattice_cost_topology(1, 0), 0);
    assert_near(lattice_cost_topology(5, 4), 0);
    assert_near(lattice_cost_data(0, 0), 0.5);
    assert_near(lattice_cost_data(9, 4), 1);
    assert_near(lattice_cost_backlog(0, 0), 0);
    assert_near(lattice_cost_backlog(1, 0), 1);
    assert_near(lattice_cost_backlog(9, 1), 1);
    assert_near(lattice_cost_energy(7), 0);
    assert_near(lattice_cost_conformance(0, 1), 1);
}
END_TEST

START_TEST(budget_penalty_starts_at_four_fifths_and_never_reaches_zero)
{
    assert_near(lattice_cost_budget_penalty(0), 1);
    assert_near(lattice_cost_budget_penalty(0.8), 1);
    assert_near(lattice_cost_budget_penalty(0.9), 0.55);
    assert_near(lattice_cost_budget_penalty(1), 0.1);
    assert_near(lattice_cost_budget_penalty(50), 0.01);
}
END_TEST

START_TEST(every_profile_adds_up_to_one_and_is_found_by_its_name)
{
    lattice_cost_profile found, profile = _i;
    assert_ok(lattice_cost_profile_parse(lattice_cost_profile_name(profile), &found, &last_error));
    ck_assert_int_eq(found, profile);

    double sum = 0;
    for (size_t i = 0; i < LATTICE_FACTOR_COUNT; i++)
        sum += lattice_cost_get_weights(profile)->of[i];
    assert_near(sum, 1);
}
END_TEST

START_TEST(profile_names_take_hyphens_and_nothing_else)
{
    lattice_cost_profile profile;
    assert_ok(lattice_cost_profile_parse("ml-training", &profile, &last_error));
    assert_near(lattice_cost_get_weights(profile)->of[LATTICE_FACTOR_TOPOLOGY], 0.25);
    assert_fails(lattice_cost_profile_parse("hpc", &profile, &last_error), LATTICE_ERR_INVALID,
                 "\"hpc\"");
    assert_contains(last_error.hint, "hpc_batch");
    ck_assert_ptr_null(lattice_cost_get_weights(6));
    ck_assert_str_eq(lattice_cost_profile_name(6), "unknown");
}
END_TEST

START_TEST(shares_add_up_to_the_total_with_a_factor_of_the_callers_own)
{
    lattice_cost_weights weights = *lattice_cost_get_weights(LATTICE_PROFILE_BALANCED);
    weights.of[LATTICE_FACTOR_OWN] = 2;
    lattice_cost_inputs inputs = { .budget_used = 1, .nice = 10 };
    inputs.factors[LATTICE_FACTOR_PRIORITY] = 0.5;
    inputs.factors[LATTICE_FACTOR_OWN] = 0.2;

    lattice_cost_score score;
    assert_near(lattice_cost_evaluate(&weights, &inputs, &score), 0.04);
    assert_near(score.shares[LATTICE_FACTOR_PRIORITY], 0.1);
    assert_near(score.shares[LATTICE_FACTOR_OWN], 0.4);
    assert_near(score.budget_share, -0.45);
    assert_near(score.nice_share, -0.01);
    assert_near(lattice_cost_evaluate(&weights, &inputs, NULL), score.total);
}
END_TEST

START_TEST(weight_out_of_range_is_named)
{
    const double wrong[] = { -0.1, NAN, INFINITY };
    lattice_cost_weights weights = { .of[LATTICE_FACTOR_FAIR_SHARE] = wrong[_i] };
    assert_fails(lattice_cost_check_weights(&weights, &last_error), LATTICE_ERR_INVALID,
                 "fair_share");
}
END_TEST

#define EACH(...) ((lattice_cost_column){ (const double[]){ __VA_ARGS__ }, 1 })
#define ALL(value) ((lattice_cost_column){ &(const double){ value }, 0 })

START_TEST(rows_of_a_factor_are_what_its_function_gives)
{
    const double expected[LATTICE_FACTOR_OWN] = {
        lattice_cost_priority(3),    lattice_cost_wait(3, 4),    lattice_cost_fair_share(3, 4),
        lattice_cost_topology(3, 4), lattice_cost_data(3, 4),    lattice_cost_backlog(3, 4),
        lattice_cost_energy(3),      lattice_cost_checkpoint(3), lattice_cost_conformance(3, 4),
    };
    double values[3];
    assert_ok(lattice_cost_factor_rows(_i, EACH(1, 3, NAN), ALL(4), 3, values, &last_error));
    ck_assert_double_eq(values[1], expected[_i]);
    ck_assert_double_nan(values[2]);
}
END_TEST

START_TEST(negative_time_is_named_by_its_row_and_nothing_is_written)
{
    double values[2] = { 7, 7 };
    lattice_cost_column zeros = { 0 };
    assert_fails(
        lattice_cost_factor_rows(LATTICE_FACTOR_WAIT, EACH(1, -1), zeros, 2, values, &last_error),
        LATTICE_ERR_INVALID, "row 1");
    ck_assert_double_eq(values[0], 7);
    assert_fails(lattice_cost_factor_rows(LATTICE_FACTOR_OWN, zeros, zeros, 2, values, &last_error),
                 LATTICE_ERR_INVALID, "own_1");
}
END_TEST

START_TEST(rows_score_as_single_jobs_do)
{
    const lattice_cost_weights *weights = lattice_cost_get_weights(LATTICE_PROFILE_BALANCED);
    const double matrix[] = { 0.1, 9, 0.5, 9, 0.7, 9 };
    lattice_cost_columns columns = { .budget_used = EACH(0, 0.9, NAN), .nice = ALL(10) };
    columns.factors[LATTICE_FACTOR_PRIORITY] = (lattice_cost_column){ matrix, 2 };
    columns.factors[LATTICE_FACTOR_WAIT] = ALL(2);
    double totals[3], penalties[3];
    lattice_cost_score scores[3], single;
    lattice_cost_evaluate_rows(weights, &columns, 3, totals, NULL);
    lattice_cost_evaluate_rows(weights, &columns, 3, NULL, scores);
    lattice_cost_budget_penalty_rows(columns.budget_used, 3, penalties);

    lattice_cost_inputs inputs = { .factors = { 0.5, 2 }, .budget_used = 0.9, .nice = 10 };
    ck_assert_double_eq(totals[1], lattice_cost_evaluate(weights, &inputs, &single));
    for (size_t i = 0; i < LATTICE_FACTOR_COUNT; i++)
        ck_assert_double_eq(scores[1].shares[i], single.shares[i]);
    ck_assert_double_eq(scores[1].budget_share, single.budget_share);
    assert_near(penalties[1], 0.55);
    ck_assert(isnan(totals[2]) && isnan(penalties[2]));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, each_factor_follows_its_formula);
    tcase_add_test(tests, factors_stay_in_range_at_the_edges);
    tcase_add_test(tests, budget_penalty_starts_at_four_fifths_and_never_reaches_zero);
    tcase_add_loop_test(tests, every_profile_adds_up_to_one_and_is_found_by_its_name, 0,
                        LATTICE_PROFILE_INTERACTIVE + 1);
    tcase_add_test(tests, profile_names_take_hyphens_and_nothing_else);
    tcase_add_test(tests, shares_add_up_to_the_total_with_a_factor_of_the_callers_own);
    tcase_add_loop_test(tests, weight_out_of_range_is_named, 0, 3);
    tcase_add_loop_test(tests, rows_of_a_factor_are_what_its_function_gives, 0, LATTICE_FACTOR_OWN);
    tcase_add_test(tests, negative_time_is_named_by_its_row_and_nothing_is_written);
    tcase_add_test(tests, rows_score_as_single_jobs_do);
}
