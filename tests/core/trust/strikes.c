#include "fixture.h"

START_TEST(third_strike_on_one_unit_quarantines)
{
    start(4);
    strike(1, FMA, 3);
    ck_assert_uint_eq(take_events(LATTICE_TRUST_ON_STRIKE), 1);
    strike(1, FMA, 3);
    strike(1, FMA, 4);
    strike(1, TENSOR, 3);
    assert_state(1, "Suspect");
    strike(1, FMA, 3);
    assert_state(1, "Quarantined");
    ck_assert_str_eq(belief(1)->reason, "the fma probe was wrong on SM 3 in 3 runs");
    take_events(0);
    assert_contains(event_texts, "GPU n1:0 is Quarantined: the fma probe");
    ck_assert_uint_eq(count_orders(1), 0);
    convict(2, LATTICE_PROBE_MEMORY);
    assert_contains(belief(2)->reason, "slice 3");
}
END_TEST

START_TEST(tenth_failed_run_anywhere_quarantines)
{
    start(4);
    for (uint32_t unit = 0; unit < 9; unit++)
        strike(1, 1 + unit % 7, unit);
    assert_state(1, "Suspect");
    strike(1, FMA, 9);
    ck_assert_str_eq(belief(1)->reason,
                     "it failed 10 runs; in the last, the fma probe was wrong on SM 9");
}
END_TEST

START_TEST(repeated_unit_is_found_among_many_wrong_ones)
{
    start(4);
    strike(1, FMA, 90);
    for (uint32_t i = 10; i <= 20; i += 10)
        run(1, .probe = FMA, .outcome = LATTICE_PROBE_MISMATCH, .right_unit_count = 1,
            .wrong_units = (uint32_t[]){ i, i + 1, i + 2, i + 3, i + 4, 90 },
            .wrong_unit_count = 6);
    assert_contains(belief(1)->reason, "SM 90 in 3 runs");
}
END_TEST

START_TEST(low_score_quarantines_before_the_strikes_do)
{
    start(4, .prior_alpha = 20);
    strike(1, FMA, 3);
    assert_state(1, "Quarantined");
    assert_contains(belief(1)->reason, "score fell to 0.79");
}
END_TEST

START_TEST(strikes_expire_with_their_window)
{
    start(4);
    strike(1, FMA, 3);
    wait_for(DAYS(7) - 1);
    strike(1, FMA, 3);
    wait_for(1);
    strike(1, FMA, 3);
    assert_state(1, "Suspect");
    ck_assert_uint_eq(belief(1)->strikes, 2);
}
END_TEST

START_TEST(clean_burst_restores_health_and_keeps_the_strike)
{
    start(4);
    strike(1, FMA, 3);
    lattice_trust_order first = order_of(1, LATTICE_PURPOSE_BURST, FMA);
    ck_assert_uint_eq(first.seed, 77);
    ck_assert_uint_eq(take_events(LATTICE_TRUST_ON_ORDERS), 1);
    run(1, .probe = FMA, .purpose = LATTICE_PURPOSE_BURST, .count = 4999);
    run(1, .probe = FMA, .purpose = LATTICE_PURPOSE_BURST, .outcome = LATTICE_PROBE_SKIPPED);
    ck_assert_uint_eq(take_events(0), 0);
    ck_assert_uint_eq(order_of(1, LATTICE_PURPOSE_BURST, FMA).runs, 1);

    strike(1, FMA, 3);
    ck_assert_uint_ne(order_of(1, LATTICE_PURPOSE_BURST, FMA).id, first.id);
    ck_assert_uint_eq(order_of(1, LATTICE_PURPOSE_BURST, FMA).runs, 5000);
    pass_orders(1);
    assert_state(1, "Healthy");
    ck_assert_uint_eq(belief(1)->strikes, 2);
    ck_assert_double_eq(belief(1)->alpha, 100);
}
END_TEST

START_TEST(burst_with_a_crash_clears_nothing_but_a_long_streak_does)
{
    start(4);
    strike(1, FMA, 3);
    run(1, .probe = FMA, .purpose = LATTICE_PURPOSE_BURST, .outcome = LATTICE_PROBE_CRASHED);
    pass_orders(1);
    ck_assert_uint_eq(belief(1)->strikes, 1);
    run(1, .probe = TENSOR, .count = 999);
    assert_state(1, "Suspect");
    run(1, .probe = TENSOR);
    assert_state(1, "Healthy");
}
END_TEST

START_TEST(burst_that_stalls_or_keeps_crashing_raises_an_alert)
{
    start(4);
    strike(1, FMA, 3);
    wait_for(HOURS(23));
    ck_assert_uint_eq(take_events(LATTICE_TRUST_ON_ALERT), 1);
    assert_contains(event_texts, "not being run");
    run(1, .probe = FMA, .purpose = LATTICE_PURPOSE_BURST, .outcome = LATTICE_PROBE_TIMED_OUT,
        .count = 10);
    take_events(0);
    assert_contains(event_texts, "did not pass its burst");
    ck_assert_uint_eq(count_orders(1), 0);
    assert_state(1, "Suspect");
}
END_TEST

START_TEST(whole_mismatch_strikes_once_a_like_gpu_passes_its_seed)
{
    start(4);
    describe(trust, 2, "sm_80");
    lattice_trust_set_use(trust, 3, LATTICE_GPU_UNREACHABLE);
    fail_wholly(1, LATTICE_PURPOSE_SCHEDULED, 5);
    ck_assert_uint_eq(take_events(LATTICE_TRUST_ON_ALERT), 1);
    ck_assert_uint_eq(order_of(4, LATTICE_PURPOSE_WITNESS, FMA).seed, 5);
    run(1, .probe = FMA, .seed = 5);
    run(2, .probe = FMA, .seed = 5);
    run(4, .probe = TENSOR, .seed = 5);
    run(4, .probe = FMA, .purpose = LATTICE_PURPOSE_WITNESS);
    assert_state(1, "Healthy");
    ck_assert_double_eq(belief(1)->beta, 1);
    pass_orders(4);
    ck_assert_uint_eq(belief(1)->strikes, 1);
    ck_assert_double_eq(belief(1)->beta, 2);
}
END_TEST

START_TEST(earlier_pass_is_a_witness_unless_it_is_its_own)
{
    start(4);
    run(1, .probe = FMA, .seed = 5);
    fail_wholly(1, LATTICE_PURPOSE_SCHEDULED, 5);
    ck_assert_uint_eq(belief(1)->strikes, 0);
    run(2, .probe = FMA, .seed = 6);
    fail_wholly(1, LATTICE_PURPOSE_SCHEDULED, 6);
    ck_assert_uint_eq(belief(1)->strikes, 1);
}
END_TEST

START_TEST(witness_that_fails_is_replaced_and_doubted_too)
{
    start(3);
    lattice_trust_set_use(trust, 3, LATTICE_GPU_BUSY);
    fail_wholly(1, LATTICE_PURPOSE_SCHEDULED, 5);
    ck_assert_uint_eq(count_orders(2), 1);
    fail_wholly(2, LATTICE_PURPOSE_WITNESS, 5);
    ck_assert_uint_eq(count_orders(2), 0);
    pass_orders(3);
    ck_assert_uint_eq(belief(1)->strikes, 1);
    ck_assert_uint_eq(belief(2)->strikes, 1);
}
END_TEST

START_TEST(broken_driver_floods_neither_orders_nor_alerts)
{
    start(200);
    size_t orders = 0;
    for (uint64_t seed = 1; seed <= 2000; seed++) {
        fail_wholly(1 + seed % 200, LATTICE_PURPOSE_SCHEDULED, seed);
        for (lattice_gpu gpu = 1; gpu <= 200; gpu++) {
            for (; count_orders(gpu); orders++)
                fail_wholly(gpu, LATTICE_PURPOSE_WITNESS,
                            order_of(gpu, LATTICE_PURPOSE_WITNESS, FMA).seed);
        }
    }
    ck_assert_uint_le(orders, 72);
    ck_assert_uint_eq(take_events(LATTICE_TRUST_ON_ALERT), 10);
    assert_contains(account(0), "200 Healthy");
    assert_contains(account(0), "no more alerts");
}
END_TEST

START_TEST(anomalies_are_rationed_and_never_quarantine)
{
    start(4);
    for (int i = 0; i < 100; i++)
        assert_ok(lattice_trust_add_anomaly(trust, 1, "loss\nspike\033", now_ms, &last_error));
    ck_assert_uint_eq(take_events(LATTICE_TRUST_ON_ALERT), 1);
    assert_contains(event_texts, "loss?spike?|");
    ck_assert_double_eq_tol(belief(1)->score, 0.9651, 5e-5);
    ck_assert_uint_eq(count_orders(1), 7);
    run(1, .probe = FMA, .purpose = LATTICE_PURPOSE_FOLLOW_UP, .outcome = LATTICE_PROBE_SKIPPED);
    ck_assert_uint_eq(count_orders(1), 6);
    for (int i = 0; i < 500; i++) {
        wait_for(HOURS(1));
        assert_ok(lattice_trust_add_anomaly(trust, 1, "loss", now_ms, &last_error));
    }
    ck_assert_double_lt(belief(1)->score, 0.8);
    strike(1, FMA, 3);
    assert_state(1, "Suspect");
}
END_TEST

START_TEST(bad_results_are_refused)
{
    static const struct {
        lattice_trust_result result;
        const char *message;
    } cases[] = {
        { { .probe = 0, .outcome = 1 }, "no probe 0" },
        { { .probe = 8, .outcome = 1 }, "no probe 8" },
        { { .probe = 1, .outcome = 7 }, "no outcome 7" },
        { { .probe = 1, .outcome = 1, .purpose = 5 }, "no purpose 5" },
        { { .probe = 1, .outcome = 2, .count = 2 }, "2 runs" },
        { { .probe = 1, .outcome = 2, .wrong_unit_count = 1 }, "lists none" },
    };
    start(1);
    for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
        lattice_trust_result result = cases[i].result;
        result.size = sizeof(result);
        assert_fails(lattice_trust_add_result(trust, &result, &last_error), LATTICE_ERR_NOT_FOUND,
                     "no GPU");
        result.gpu = 1;
        assert_fails(lattice_trust_add_result(trust, &result, &last_error), LATTICE_ERR_INVALID,
                     cases[i].message);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, stop);
    tcase_add_test(tests, third_strike_on_one_unit_quarantines);
    tcase_add_test(tests, tenth_failed_run_anywhere_quarantines);
    tcase_add_test(tests, repeated_unit_is_found_among_many_wrong_ones);
    tcase_add_test(tests, low_score_quarantines_before_the_strikes_do);
    tcase_add_test(tests, strikes_expire_with_their_window);
    tcase_add_test(tests, clean_burst_restores_health_and_keeps_the_strike);
    tcase_add_test(tests, burst_with_a_crash_clears_nothing_but_a_long_streak_does);
    tcase_add_test(tests, burst_that_stalls_or_keeps_crashing_raises_an_alert);
    tcase_add_test(tests, whole_mismatch_strikes_once_a_like_gpu_passes_its_seed);
    tcase_add_test(tests, earlier_pass_is_a_witness_unless_it_is_its_own);
    tcase_add_test(tests, witness_that_fails_is_replaced_and_doubted_too);
    tcase_add_test(tests, broken_driver_floods_neither_orders_nor_alerts);
    tcase_add_test(tests, anomalies_are_rationed_and_never_quarantine);
    tcase_add_test(tests, bad_results_are_refused);
}
