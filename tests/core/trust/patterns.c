#include "fixture.h"

static void resume(lattice_probe probe)
{
    assert_ok(lattice_trust_resume_probe(trust, probe, now_ms, &last_error));
}

START_TEST(two_of_four_are_quarantined_at_once_and_the_cap_holds_the_third)
{
    start(4);
    for (int i = 0; i < 3; i++) {
        strike(1, FMA, 3);
        strike(2, FMA, 3);
    }
    assert_contains(account(0), "2 Quarantined");
    ck_assert(!lattice_trust_is_probe_stopped(trust, FMA));
    strike(4, FMA, 1);
    convict(3, FMA);
    ck_assert_uint_eq(take_events(LATTICE_TRUST_ON_PATTERN), 1);
    ck_assert(lattice_trust_is_probe_stopped(trust, FMA));
    ck_assert_uint_eq(count_orders(4), 0);

    wait_for(DAYS(2));
    for (int i = 0; i < 50; i++)
        convict(3, FMA);
    run(3, .probe = TENSOR, .count = 100000);
    ck_assert_uint_eq(take_events(0), 0);
    assert_contains(account(0), "2 Suspect, 2 Quarantined");

    resume(FMA);
    ck_assert_uint_eq(take_events(LATTICE_TRUST_ON_PATTERN), 1);
    assert_contains(account(0), "2 Healthy");
    ck_assert_double_eq(belief(3)->beta, 1);
    convict(3, FMA);
    assert_state(3, "Quarantined");
    wait_for(HOURS(1));
    assert_state(1, "DeepTest");
    assert_fails(lattice_trust_resume_probe(trust, FMA, now_ms, &last_error), LATTICE_ERR_STATE,
                 "not stopped");
}
END_TEST

START_TEST(dismissed_strikes_keep_their_onset_while_the_fault_may_return)
{
    start(16, .daily_cap = 1, .flags = LATTICE_TRUST_MANUAL_DEEP_TEST);
    for (int i = 0; i < 100; i++) {
        wait_for(MINUTES(1));
        run(5, .probe = FMA);
        run(9, .probe = FMA);
    }
    convict(1, FMA);
    strike(9, FMA, 1);
    convict(5, FMA);
    uint64_t onset_ms = belief(5)->onset_ms, dismissed_ms = now_ms;
    resume(FMA);
    for (uint64_t minute = 0; minute < DAYS(8) / MINUTES(1); minute++) {
        wait_for(MINUTES(1));
        run(5, .probe = FMA);
        run(9, .probe = FMA);
        if (minute == DAYS(2) / MINUTES(1)) {
            save_and_restore(5);
            convict(5, FMA);
        }
    }
    convict(9, FMA);
    ck_assert_uint_eq(belief(5)->onset_ms, onset_ms);
    assert_contains(belief(5)->onset_reason, "dismissed");
    ck_assert_uint_gt(belief(9)->onset_ms, dismissed_ms);
}
END_TEST

START_TEST(cap_forgets_after_a_day)
{
    start(16);
    convict(1, FMA);
    convict(5, FMA);
    wait_for(DAYS(1));
    convict(9, FMA);
    assert_state(9, "Quarantined");
}
END_TEST

START_TEST(stopped_probe_hides_no_other_fault_and_condemns_nobody)
{
    start(16);
    convict(1, FMA);
    wait_for(HOURS(1));
    convict(5, FMA);
    convict(9, FMA);
    for (int i = 0; i < 3; i++) {
        assert_state(9, "Suspect");
        for (int j = 0; j < 30; j++)
            strike(9, FMA, 3);
        strike(9, TENSOR, 1);
    }
    assert_state(9, "Quarantined");
    convict(1, FMA);
    assert_state(1, "Quarantined");
}
END_TEST

START_TEST(third_verdict_in_a_node_awaits_approval)
{
    start(8, .daily_cap = 10);
    for (lattice_gpu gpu = 1; gpu <= 5; gpu++)
        convict(gpu, FMA);
    ck_assert_uint_eq(take_events(LATTICE_TRUST_ON_PATTERN), 2);
    assert_contains(event_texts, "3 GPUs of node n1 in link group a failed");
    assert_contains(event_texts, "4 GPUs of node n1 failed");
    assert_contains(account(0), "2 Suspect, 3 Quarantined");
    assert_ok(act(3, LATTICE_ACTION_APPROVE));
    assert_state(3, "Quarantined");
}
END_TEST

START_TEST(probe_that_begins_to_fail_everywhere_is_stopped_before_it_convicts)
{
    start(40);
    for (lattice_gpu gpu = 1; gpu <= 10; gpu++) {
        ck_assert(!lattice_trust_is_probe_stopped(trust, FMA));
        strike(gpu, FMA, 1);
        strike(gpu, FMA, 2);
    }
    assert_contains(account(0), "began to fail on 10 GPUs");
    ck_assert(!lattice_trust_is_probe_stopped(trust, TENSOR));
}
END_TEST

START_TEST(burst_across_the_fleet_stops_the_probes_in_it)
{
    start(40);
    strike(40, LATTICE_PROBE_AES, 1);
    for (lattice_gpu gpu = 1; gpu <= 9; gpu++)
        strike(gpu, gpu % 2 ? FMA : TENSOR, 1);
    ck_assert(lattice_trust_is_probe_stopped(trust, FMA));
    ck_assert(lattice_trust_is_probe_stopped(trust, TENSOR));
    ck_assert(!lattice_trust_is_probe_stopped(trust, LATTICE_PROBE_AES));
}
END_TEST

START_TEST(after_ten_in_a_day_only_a_lone_fault_is_quarantined)
{
    start(80, .daily_cap = 10, .flags = LATTICE_TRUST_MANUAL_DEEP_TEST);
    for (lattice_gpu i = 1; i <= 10; i++)
        convict(4 * i, FMA);
    convict(50, LATTICE_PROBE_AES);
    convict(60, TENSOR);
    strike(70, TENSOR, 1);
    strike(80, TENSOR, 1);
    assert_state(50, "Suspect");
    wait_for(HOURS(1));
    assert_state(50, "Quarantined");
    assert_state(60, "Suspect");
    resume(TENSOR);
    convict(60, TENSOR);
    assert_state(60, "Quarantined");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, stop);
    tcase_add_test(tests, two_of_four_are_quarantined_at_once_and_the_cap_holds_the_third);
    tcase_add_test(tests, dismissed_strikes_keep_their_onset_while_the_fault_may_return);
    tcase_add_test(tests, cap_forgets_after_a_day);
    tcase_add_test(tests, stopped_probe_hides_no_other_fault_and_condemns_nobody);
    tcase_add_test(tests, third_verdict_in_a_node_awaits_approval);
    tcase_add_test(tests, probe_that_begins_to_fail_everywhere_is_stopped_before_it_convicts);
    tcase_add_test(tests, burst_across_the_fleet_stops_the_probes_in_it);
    tcase_add_test(tests, after_ten_in_a_day_only_a_lone_fault_is_quarantined);
}
