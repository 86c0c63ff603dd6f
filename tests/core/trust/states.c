#include "fixture.h"

static void begin_deep_test(void)
{
    convict(1, FMA);
    wait_for(HOURS(1) - 1);
    assert_state(1, "Quarantined");
    wait_for(1);
    assert_state(1, "DeepTest");
}

static void test_run(uint32_t probe, lattice_probe_outcome outcome)
{
    run(1, .probe = probe, .purpose = LATTICE_PURPOSE_DEEP_TEST, .outcome = outcome);
}

START_TEST(passed_deep_test_reinstates_with_the_prior)
{
    start(4);
    run(1, .probe = FMA, .count = 500);
    begin_deep_test();
    ck_assert_uint_eq(count_orders(1), 8);
    ck_assert_uint_eq(order_of(1, LATTICE_PURPOSE_DEEP_TEST, FMA).runs, 50000);
    ck_assert_uint_eq(order_of(1, LATTICE_PURPOSE_DEEP_TEST, TENSOR).runs, 5);
    test_run(TENSOR, LATTICE_PROBE_SKIPPED);
    test_run(0, LATTICE_PROBE_SKIPPED);
    ck_assert_uint_eq(order_of(1, LATTICE_PURPOSE_DEEP_TEST, TENSOR).runs, 5);
    pass_orders(1);
    assert_state(1, "Healthy");
    ck_assert_double_eq_tol(belief(1)->score, 0.9705, 5e-5);
    ck_assert_uint_eq(belief(1)->onset_ms, UINT64_MAX);
    assert_contains(account(1), "dcgmi) is not installed");

    run(1, .probe = FMA, .outcome = LATTICE_PROBE_MISMATCH, .right_unit_count = 1,
        .time_ms = now_ms - 1);
    ck_assert_uint_eq(belief(1)->strikes, 0);
}
END_TEST

START_TEST(three_strikes_in_a_deep_test_condemn_for_good)
{
    start(4);
    begin_deep_test();
    strike(1, FMA, 3);
    strike(1, TENSOR, 5);
    ck_assert_uint_eq(order_of(1, LATTICE_PURPOSE_DEEP_TEST, TENSOR).runs, 50000);
    strike(1, FMA, 3);
    assert_state(1, "DeepTest");
    strike(1, FMA, 3);
    assert_state(1, "Condemned");
    ck_assert_uint_eq(count_orders(1), 0);
    assert_fails(act(1, LATTICE_ACTION_REINSTATE), LATTICE_ERR_STATE, "final");
}
END_TEST

START_TEST(vendors_diagnostic_can_condemn)
{
    start(4);
    begin_deep_test();
    test_run(0, LATTICE_PROBE_MISMATCH);
    assert_state(1, "Condemned");
}
END_TEST

START_TEST(deep_test_that_crashes_or_stalls_is_left_to_an_operator)
{
    start(4);
    begin_deep_test();
    for (int i = 0; i < 10; i++)
        test_run(FMA, LATTICE_PROBE_CRASHED);
    assert_contains(belief(1)->reason, "inconclusive");
    wait_for(DAYS(2));
    assert_state(1, "Quarantined");

    assert_ok(act(1, LATTICE_ACTION_DEEP_TEST));
    for (int i = 0; i < 3; i++)
        test_run(0, LATTICE_PROBE_TIMED_OUT);
    pass_orders(1);
    assert_contains(belief(1)->reason, "inconclusive");

    assert_ok(act(1, LATTICE_ACTION_DEEP_TEST));
    wait_for(DAYS(1));
    assert_contains(belief(1)->reason, "no run passed");
}
END_TEST

START_TEST(mismatch_without_a_witness_keeps_a_deep_test_from_passing)
{
    start(1);
    begin_deep_test();
    fail_wholly(1, LATTICE_PURPOSE_DEEP_TEST, 5);
    wait_for(HOURS(1));
    pass_orders(1);
    assert_contains(belief(1)->reason, "inconclusive");
}
END_TEST

START_TEST(untested_quarantine_ends_in_condemnation)
{
    start(4, .flags = LATTICE_TRUST_MANUAL_DEEP_TEST);
    convict(1, FMA);
    wait_for(DAYS(30) - 1);
    assert_state(1, "Quarantined");
    ck_assert_uint_eq(belief(1)->strikes, 3);
    wait_for(1);
    assert_state(1, "Condemned");
}
END_TEST

START_TEST(operators_quarantine_is_neither_tested_nor_lifted_by_itself)
{
    start(4);
    assert_ok(lattice_trust_act(trust, 1, LATTICE_ACTION_QUARANTINE, "ada", "smells\r\nburnt",
                                now_ms, &last_error));
    ck_assert_str_eq(belief(1)->reason, "quarantined by ada: smells??burnt");
    assert_fails(act(1, LATTICE_ACTION_QUARANTINE), LATTICE_ERR_STATE, "already");
    wait_for(DAYS(3));
    assert_ok(act(1, LATTICE_ACTION_DEEP_TEST));
    pass_orders(1);
    assert_state(1, "Quarantined");
    assert_ok(act(1, LATTICE_ACTION_APPROVE));
    assert_state(1, "Healthy");
}
END_TEST

START_TEST(operator_can_take_over_an_automatic_quarantine)
{
    start(4);
    begin_deep_test();
    assert_ok(act(1, LATTICE_ACTION_QUARANTINE));
    wait_for(DAYS(1));
    assert_state(1, "Quarantined");
    ck_assert_uint_eq(count_orders(1), 0);
}
END_TEST

START_TEST(approval_gates_quarantine_and_reinstatement)
{
    start(4, .flags = LATTICE_TRUST_REQUIRE_APPROVAL);
    convict(1, FMA);
    convict(1, FMA);
    assert_state(1, "Suspect");
    ck_assert_uint_eq(take_events(LATTICE_TRUST_ON_APPROVAL), 1);
    assert_ok(act(1, LATTICE_ACTION_REJECT));
    ck_assert_uint_eq(take_events(LATTICE_TRUST_ON_APPROVAL), 1);
    ck_assert_uint_eq(belief(1)->strikes, 0);

    convict(1, FMA);
    assert_ok(act(1, LATTICE_ACTION_APPROVE));
    assert_contains(belief(1)->reason, "SM 3");
    wait_for(HOURS(1));
    pass_orders(1);
    wait_for(DAYS(60));
    ck_assert_int_eq(belief(1)->awaited_state, LATTICE_TRUST_HEALTHY);
    strike(1, FMA, 3);
    assert_fails(act(1, LATTICE_ACTION_APPROVE), LATTICE_ERR_STATE, "awaits");
    assert_state(1, "Quarantined");
}
END_TEST

START_TEST(actions_that_do_not_fit_are_refused)
{
    start(1);
    assert_fails(act(1, LATTICE_ACTION_REINSTATE), LATTICE_ERR_STATE, "n1:0 is Healthy");
    assert_fails(act(1, LATTICE_ACTION_DEEP_TEST), LATTICE_ERR_STATE, "only a Quarantined");
    assert_fails(act(1, 0), LATTICE_ERR_INVALID, "no action");
    assert_fails(act(2, LATTICE_ACTION_CONDEMN), LATTICE_ERR_NOT_FOUND, "number 2");
    ck_assert_uint_eq(take_events(0), 0);
}
END_TEST

START_TEST(new_options_move_the_timers_and_bad_ones_change_nothing)
{
    start(4);
    convict(1, FMA);
    lattice_trust_options options = { sizeof(options), .deep_test_delay_ms = 5, .strikes = 101 };
    assert_fails(lattice_trust_set_options(trust, &options, &last_error), LATTICE_ERR_INVALID,
                 "101");
    options.strikes = 100;
    options.suspect_below = 0.5;
    assert_fails(lattice_trust_set_options(trust, &options, &last_error), LATTICE_ERR_INVALID,
                 "0.5");
    options.suspect_below = 0.98;
    assert_ok(lattice_trust_set_options(trust, &options, &last_error));
    ck_assert_uint_eq(lattice_trust_get_deadline_ms(trust), now_ms + 5);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, stop);
    tcase_add_test(tests, passed_deep_test_reinstates_with_the_prior);
    tcase_add_test(tests, three_strikes_in_a_deep_test_condemn_for_good);
    tcase_add_test(tests, vendors_diagnostic_can_condemn);
    tcase_add_test(tests, deep_test_that_crashes_or_stalls_is_left_to_an_operator);
    tcase_add_test(tests, mismatch_without_a_witness_keeps_a_deep_test_from_passing);
    tcase_add_test(tests, untested_quarantine_ends_in_condemnation);
    tcase_add_test(tests, operators_quarantine_is_neither_tested_nor_lifted_by_itself);
    tcase_add_test(tests, operator_can_take_over_an_automatic_quarantine);
    tcase_add_test(tests, approval_gates_quarantine_and_reinstatement);
    tcase_add_test(tests, actions_that_do_not_fit_are_refused);
    tcase_add_test(tests, new_options_move_the_timers_and_bad_ones_change_nothing);
}
