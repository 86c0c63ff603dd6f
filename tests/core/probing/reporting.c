/* What the server hears, and when. */
#include "fixture.h"

static void fail_once(void)
{
    devices[0].outcome = LATTICE_PROBE_MISMATCH;
    gpu_plans[0].n_orders = 0;
    add_order(0, FOR(FOLLOW_UP), LATTICE_PROBE_AES, 9, 1);
    send_plan();
}

START_TEST(the_first_plan_of_a_connection_is_answered_at_once)
{
    probing.unprobed_reason = "no driver";
    send_plan();
    ck_assert_str_eq(reported[3]->unprobed_reason, "no driver");
    send_plan();
    pass_time(MINUTES(5));
    ck_assert_uint_eq(report_count, 1);
    lattice__probing_on_disconnected(&probing);
    send_plan();
    ck_assert_uint_eq(report_count, 2);
}
END_TEST

START_TEST(totals_are_batched_and_never_ten_seconds_late)
{
    probing.is_simulated = _i;
    send_plan();
    pass_time(_i ? SECONDS(2) : SECONDS(10));
    ck_assert_uint_eq(report_count, 2);
    ck_assert_uint_eq(sum_of(reported[1]->totals, reported[1]->n_totals, FOR(SCHEDULED)).passed, 7);
    ck_assert_int_eq(reported[1]->readings->temperature_celsius, 61);
    ck_assert(!reported[1]->readings->has_power_milliwatts_case);
    ck_assert_str_eq(reported[1]->link_group, "root-0");
}
END_TEST

START_TEST(a_finding_goes_out_within_milliseconds_and_is_not_in_the_totals)
{
    gpu_plans[0].committed_sequence = 40;
    settle();
    fail_once();
    pass_time(10);
    ck_assert_uint_eq(finding_count, 1);
    const PB(Finding) *found = findings[0];
    ck_assert(found->sequence == 41 && found->seed == 9 && found->time_ms == probing.wall_ms - 5);
    ck_assert(found->n_wrong_units == 1 && found->wrong_units[0] == 3);
    ck_assert(found->right_units == 1 && found->units == 3);
    ck_assert_uint_eq(reported[0]->n_totals, LATTICE_PROBE_COUNT);
}
END_TEST

START_TEST(a_finding_is_sent_once_on_each_connection_until_it_is_committed)
{
    settle();
    fail_once();
    pass_time(SECONDS(1));
    fail_once();
    pass_time(SECONDS(1));
    ck_assert_uint_eq(finding_count, 2);

    lattice__probing_on_disconnected(&probing);
    gpu_plans[0].committed_sequence = 1;
    send_plan();
    ck_assert(finding_count == 3 && findings[2]->sequence == 2);
}
END_TEST

START_TEST(findings_outlive_the_agent_and_their_orders_are_not_run_again)
{
    settle();
    fail_once();
    lattice__probing_on_disconnected(&probing);
    pass_time(SECONDS(1));
    ck_assert(finding_count == 0 && probing.are_findings_unsaved);
    uint64_t series = reported[0]->series;

    restart_node();
    settle();
    ck_assert(finding_count == 1 && reported[0]->series != series);
    fail_once();
    pass_time(SECONDS(1));
    ck_assert_uint_eq(findings[1]->sequence, 2);
}
END_TEST

START_TEST(a_long_outage_keeps_the_first_and_the_last_findings_and_counts_the_rest)
{
    devices[0].outcome = LATTICE_PROBE_MISMATCH;
    send_plan();
    lattice__probing_on_disconnected(&probing);
    pass_time(MINUTES(100) - SECONDS(1));
    send_plan();
    ck_assert_uint_eq(finding_count, LATTICE__MOST_FINDINGS);
    ck_assert(findings[0]->sequence == 1 && findings[finding_count - 1]->sequence == 700);
    ck_assert_uint_eq(sum_of(reported[0]->totals, reported[0]->n_totals, FOR(SCHEDULED)).mismatched,
                      700 - LATTICE__MOST_FINDINGS);
    ck_assert_uint_eq(warning_count, 9);
}
END_TEST

START_TEST(without_memory_a_finding_is_counted_and_a_report_waits)
{
    settle();
    for (size_t successes = 0;; successes++) {
        fail_once();
        devices[0].is_running = false;
        fail_allocation_after(successes);
        lattice__probing_on_result(&probing,
                                   &(lattice_probe_result){ .outcome = LATTICE_PROBE_MISMATCH });
        if (!allocation_failed())
            break;
        ck_assert(probing.gpus[0].dropped_count == successes + 1 && warning_count);
    }
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    fail_allocation_after(0);
    lattice__probing_report(&probing, &arena);
    ck_assert(allocation_failed() && arena.failed);
    pass_time(10);
    ck_assert_uint_eq(finding_count, 1);

    fail_allocation_after(0);
    const struct lattice__visit *visit = arrive(1, false);
    ck_assert(allocation_failed() && !visit && lattice__list_is_empty(&probing.visits));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, open_node, close_node);
    tcase_add_test(tests, the_first_plan_of_a_connection_is_answered_at_once);
    tcase_add_loop_test(tests, totals_are_batched_and_never_ten_seconds_late, 0, 2);
    tcase_add_test(tests, a_finding_goes_out_within_milliseconds_and_is_not_in_the_totals);
    tcase_add_test(tests, a_finding_is_sent_once_on_each_connection_until_it_is_committed);
    tcase_add_test(tests, findings_outlive_the_agent_and_their_orders_are_not_run_again);
    tcase_add_test(tests, a_long_outage_keeps_the_first_and_the_last_findings_and_counts_the_rest);
    tcase_add_test(tests, without_memory_a_finding_is_counted_and_a_report_waits);
}
