/* The schedule, the budget and the orders. */
#include "fixture.h"

START_TEST(nothing_runs_without_a_plan_or_while_it_is_switched_off)
{
    pass_time(MINUTES(5));
    plan.enabled = false;
    add_order(0, FOR(BURST), LATTICE_PROBE_FMA, 9, 100);
    send_plan();
    pass_time(MINUTES(5));
    ck_assert_uint_eq(started_count + prepared_count, 0);

    plan.enabled = true;
    send_plan();
    ck_assert(devices[0].is_running);
    plan.enabled = false;
    send_plan();
    ck_assert(!devices[0].is_running && !devices[0].is_taken);
}
END_TEST

START_TEST(each_probe_keeps_its_period_and_the_gpus_share_prepared_seeds)
{
    plan.periods_ms[LATTICE_PROBE_MEMORY - 1] = MINUTES(5);
    send_plan();
    pass_time(MINUTES(10) - SECONDS(1));
    for (int gpu = 0; gpu < GPUS; gpu++) {
        ck_assert_uint_eq(count_runs(gpu, FOR(SCHEDULED), LATTICE_PROBE_FMA), 10);
        ck_assert_uint_eq(count_runs(gpu, FOR(SCHEDULED), LATTICE_PROBE_MEMORY), 2);
    }
    ck_assert_uint_eq(prepared_count, started_count / GPUS + LATTICE_PROBE_COUNT);
    for (size_t i = 0; i < started_count; i++) {
        ck_assert(started[i].was_prepared && !started[i].run.request.flags);
        for (size_t j = 0; j < i; j++)
            ck_assert(started[i].gpu != started[j].gpu ||
                      started[i].run.request.seed != started[j].run.request.seed);
    }
}
END_TEST

START_TEST(a_shorter_period_applies_at_once)
{
    probing.is_simulated = true;
    settle();
    plan.simulated_period_ms = SECONDS(2);
    send_plan();
    pass_time(SECONDS(1));
    ck_assert_uint_eq(started_count, (size_t)GPUS * LATTICE_PROBE_COUNT);
}
END_TEST

START_TEST(the_least_trusted_go_first_and_the_others_are_not_starved)
{
    gpu_plans[2].score = 0.9;
    gpu_plans[3].state = PB_ENUM(TRUST_STATE, SUSPECT);
    gpu_plans[0].score = 0.999;
    probing.is_simulated = true;
    plan.simulated_period_ms = 10;
    send_plan();
    ck_assert_uint_eq(started_count, 2);
    ck_assert_uint_eq(started[0].gpu, 3);
    ck_assert_uint_eq(started[1].gpu, 2);
    pass_time(SECONDS(10));
    ck_assert_uint_gt(count_runs(0, ANY, LATTICE_PROBE_SHARED_MEMORY), 5);
    ck_assert_uint_gt(count_runs(2, ANY, ANY), 2 * count_runs(0, ANY, ANY));
}
END_TEST

START_TEST(a_held_gpu_runs_only_orders_and_is_then_let_go)
{
    gpu_plans[0].state = PB_ENUM(TRUST_STATE, QUARANTINED);
    add_order(0, FOR(WITNESS), LATTICE_PROBE_AES, 9, 1);
    send_plan();
    pass_time(MINUTES(3));
    ck_assert_uint_eq(count_runs(0, ANY, ANY), 1);
    gpu_plans[0].n_orders = 0;
    send_plan();
    ck_assert(!devices[0].is_taken && devices[1].is_taken);
}
END_TEST

START_TEST(no_window_beside_a_job_has_more_than_its_budget_and_one_run)
{
    settle();
    await_phase(arrive(1, false), LATTICE__VISIT_RUNNING);
    started_count = 0;
    devices[0].run_ms = 40;
    plan.periods_ms[LATTICE_PROBE_AES - 1] = 100;
    add_order(0, FOR(BURST), LATTICE_PROBE_FMA, 9, 5000);
    send_plan();
    pass_time(LATTICE__SETTLE_MS - 1);
    ck_assert_uint_eq(count_runs(0, ANY, ANY), 0);

    pass_time(MINUTES(2));
    uint64_t last_ms = 0;
    for (size_t i = 0; i < started_count; i++) {
        if (started[i].gpu != 0)
            continue;
        ck_assert_uint_eq(started[i].run.request.flags, LATTICE_PROBE_BESIDE_JOB);
        ck_assert_uint_ge(started[i].run.start_ms - last_ms, SECONDS(2));
        last_ms = started[i].run.start_ms;
    }
    ck_assert_uint_eq(count_runs(0, FOR(BURST), ANY), 30);
    ck_assert_uint_eq(count_runs(0, FOR(SCHEDULED), ANY), 30);
}
END_TEST

START_TEST(where_another_scheduler_runs_jobs_only_a_held_gpu_is_idle)
{
    probing.has_foreign_jobs = true;
    gpu_plans[1].state = PB_ENUM(TRUST_STATE, DEEP_TEST);
    add_order(0, FOR(VOTE), LATTICE_PROBE_FMA, 9, 1);
    add_order(1, FOR(DEEP_TEST), LATTICE_PROBE_FMA, 9, 10);
    send_plan();
    pass_time(MINUTES(1));
    for (size_t i = 0; i < started_count; i++)
        ck_assert_int_eq(started[i].run.request.flags == LATTICE_PROBE_BESIDE_JOB,
                         started[i].gpu != 1);
    ck_assert_uint_gt(count_runs(0, FOR(SCHEDULED), ANY), 0);
    ck_assert_uint_eq(count_runs(0, FOR(VOTE), ANY), 0);
    ck_assert_uint_ge(count_runs(1, FOR(DEEP_TEST), ANY), 10);
}
END_TEST

START_TEST(a_run_beside_a_job_that_is_cancelled_or_hangs_is_paid_for_too)
{
    probing.is_simulated = true;
    settle();
    await_phase(arrive(1, false), LATTICE__VISIT_RUNNING);
    devices[0].run_ms = _i ? 100 : 500;
    devices[0].outcome = LATTICE_PROBE_TIMED_OUT;
    PB(ProbeOrder) *order = add_order(0, FOR(BURST), LATTICE_PROBE_FMA, 9, 5000);
    send_plan();
    pass_time(100);
    order->id++;
    send_plan();
    pass_time(SECONDS(5));
    ck_assert_uint_eq(count_runs(0, FOR(BURST), ANY), 2);
    ck_assert_uint_eq(probing.now_ms - started[started_count - 1].run.start_ms, 100);
}
END_TEST

START_TEST(a_burst_beside_a_job_keeps_to_its_rate)
{
    probing.is_simulated = true;
    settle();
    await_phase(arrive(1, false), LATTICE__VISIT_RUNNING);
    add_order(0, FOR(BURST), LATTICE_PROBE_FMA, 9, 5000);
    send_plan();
    pass_time(MINUTES(1) - 1);
    ck_assert_uint_eq(count_runs(0, FOR(BURST), ANY), 200);
}
END_TEST

START_TEST(an_idle_burst_alternates_its_seed_with_a_few_others_and_ends_with_its_order)
{
    settle();
    devices[0].run_ms = 1;
    add_order(0, FOR(BURST), LATTICE_PROBE_FMA, 9, 5000);
    send_plan();
    pass_time(SECONDS(5));
    ck_assert_uint_eq(started_count, 1001);
    for (size_t i = 0; i < started_count; i++)
        ck_assert(i % 2 ? started[i].was_prepared : started[i].run.request.seed == 9);
    ck_assert_uint_eq(prepared_count, 5);

    gpu_plans[0].n_orders = 0;
    send_plan();
    pass_time(SECONDS(5));
    ck_assert(started_count == 1001 && started[1000].was_cancelled);
}
END_TEST

START_TEST(a_burst_that_has_had_its_runs_slows_down_until_it_is_ended)
{
    settle();
    add_order(0, FOR(BURST), LATTICE_PROBE_FMA, 9, 100);
    send_plan();
    pass_time(SECONDS(1));
    ck_assert_uint_eq(sum_of(reported[0]->totals, reported[0]->n_totals, FOR(BURST)).passed, 100);
    pass_time(SECONDS(10));
    ck_assert_uint_eq(started_count, 110);
}
END_TEST

START_TEST(a_burst_that_keeps_failing_slows_down)
{
    settle();
    devices[0].outcome = LATTICE_PROBE_MISMATCH;
    add_order(0, FOR(BURST), LATTICE_PROBE_FMA, 9, 5000);
    send_plan();
    pass_time(100);
    ck_assert_uint_ge(finding_count, 10);
    pass_time(MINUTES(1));
    ck_assert_uint_lt(finding_count, 30);
}
END_TEST

START_TEST(simulated_gpus_together_burst_on_a_part_of_one_core)
{
    probing.is_simulated = true;
    settle();
    for (size_t gpu = 0; gpu < GPUS; gpu++)
        add_order(gpu, FOR(BURST), LATTICE_PROBE_FMA, 9, 5000);
    send_plan();
    pass_time(SECONDS(6) - 1);
    ck_assert_uint_eq(started_count * devices[0].run_ms, SECONDS(2));
}
END_TEST

START_TEST(other_orders_run_once_each_and_a_vote_waits_for_an_idle_gpu)
{
    probing.is_simulated = true;
    settle();
    struct lattice__visit *visit = arrive(1, false);
    await_phase(visit, LATTICE__VISIT_RUNNING);
    add_order(0, FOR(VOTE), LATTICE_PROBE_TENSOR, 7, 1);
    add_order(0, FOR(FOLLOW_UP), LATTICE_PROBE_AES, 0, 1);
    uint64_t id = add_order(0, FOR(WITNESS), LATTICE_PROBE_FMA, 9, 1)->id;
    for (int i = 0; i < 3; i++) {
        send_plan();
        pass_time(SECONDS(5));
    }
    ck_assert_uint_eq(finding_count, 2);
    ck_assert(findings[0]->purpose == FOR(FOLLOW_UP) && findings[0]->seed);
    ck_assert(findings[1]->order == id && findings[1]->seed == 9);

    coverage_of(visit, 0);
    pass_time(SECONDS(5));
    ck_assert_uint_eq(finding_count, 3);
    ck_assert(findings[2]->seed == 7 && findings[2]->digest == 77);
}
END_TEST

START_TEST(a_skipped_order_is_reported_and_tried_again)
{
    settle();
    devices[0].refusal = "no child";
    add_order(0, FOR(WITNESS), LATTICE_PROBE_FMA, 9, 1);
    send_plan();
    pass_time(SECONDS(1));
    devices[0].refusal = NULL;
    pass_time(SECONDS(20));
    PB(ProbeTally) sum = sum_of(reported[0]->totals, reported[0]->n_totals, FOR(WITNESS));
    ck_assert(sum.skipped == 1 && sum.passed == 0 && finding_count == 1);
    ck_assert_str_eq(sum.skip_reason, "no child");
}
END_TEST

START_TEST(deep_tests_heat_the_gpu_and_take_turns_at_the_diagnostic)
{
    settle();
    for (size_t gpu = 0; gpu < 2; gpu++) {
        gpu_plans[gpu].state = PB_ENUM(TRUST_STATE, DEEP_TEST);
        add_order(gpu, FOR(DEEP_TEST), 0, 0, 1);
        devices[gpu].outcome = LATTICE_PROBE_SKIPPED;
    }
    add_order(2, FOR(DEEP_TEST), LATTICE_PROBE_FMA, 9, 1500);
    send_plan();
    pass_time(12);
    ck_assert_uint_eq(count_runs(ANY, ANY, 0), 1);
    pass_time(SECONDS(8));
    ck_assert(count_runs(ANY, ANY, 0) == 2 && finding_count == 2);
    ck_assert(findings[1]->probe == 0 && findings[1]->outcome == PB_ENUM(PROBE_OUTCOME, SKIPPED));
    size_t deep_count = 0;
    for (size_t i = 0; i < started_count; i++)
        deep_count += started[i].gpu == 2 && started[i].run.request.flags == LATTICE_PROBE_DEEP;
    ck_assert_uint_eq(deep_count, 2);
}
END_TEST

START_TEST(a_diagnostic_without_a_verdict_is_run_again)
{
    settle();
    devices[0].outcome = LATTICE_PROBE_INCONCLUSIVE;
    add_order(0, FOR(DEEP_TEST), 0, 0, 1);
    send_plan();
    pass_time(SECONDS(1));
    restart_node();
    settle();
    ck_assert_uint_eq(findings[finding_count - 1]->sequence, 2);
    ck_assert_int_eq(findings[finding_count - 1]->outcome, PB_ENUM(PROBE_OUTCOME, PASSED));
}
END_TEST

START_TEST(orders_that_make_no_sense_are_left_out)
{
    settle();
    add_order(0, FOR(BURST), 99, 9, 1);
    add_order(0, FOR(WITNESS), 0, 9, 1);
    add_order(0, FOR(BEFORE_JOB), LATTICE_PROBE_FMA, 9, 1);
    gpu_plans[1].uuid = "GPU-elsewhere";
    add_order(1, FOR(WITNESS), LATTICE_PROBE_FMA, 9, 1);
    plan.n_periods_ms = 0;
    send_plan();
    pass_time(MINUTES(1));
    ck_assert_uint_eq(started_count, 0);
}
END_TEST

START_TEST(a_bursts_other_runs_repeat_no_seed_that_has_failed)
{
    settle();
    devices[0].outcome = LATTICE_PROBE_MISMATCH;
    probing.seeds[LATTICE_PROBE_FMA - 1].since_ms = probing.now_ms;
    add_order(0, FOR(BURST), LATTICE_PROBE_FMA, probing.seeds[LATTICE_PROBE_FMA - 1].present, 5000);
    send_plan();
    pass_time(100);
    ck_assert_uint_ge(started_count, 10);
    for (size_t i = 1; i < started_count; i += 2) {
        ck_assert(started[i].was_prepared);
        for (size_t j = 0; j < i; j++)
            ck_assert_uint_ne(started[i].run.request.seed, started[j].run.request.seed);
    }
}
END_TEST

START_TEST(a_hold_that_a_restore_has_lost_is_warned_of)
{
    gpu_plans[0].state = gpu_plans[1].state = gpu_plans[2].state =
        PB_ENUM(TRUST_STATE, QUARANTINED);
    send_plan();
    gpu_plans[0].state = PB_ENUM(TRUST_STATE, HEALTHY);
    send_plan();
    lattice__probing_on_epoch(&probing, false);
    ck_assert_uint_eq(warning_count, 0);

    gpu_plans[1].state = PB_ENUM(TRUST_STATE, HEALTHY);
    send_plan();
    lattice__probing_on_epoch(&probing, true);
    ck_assert_uint_eq(warning_count, 1);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, open_node, close_node);
    tcase_add_test(tests, nothing_runs_without_a_plan_or_while_it_is_switched_off);
    tcase_add_test(tests, each_probe_keeps_its_period_and_the_gpus_share_prepared_seeds);
    tcase_add_test(tests, a_shorter_period_applies_at_once);
    tcase_add_test(tests, the_least_trusted_go_first_and_the_others_are_not_starved);
    tcase_add_test(tests, a_held_gpu_runs_only_orders_and_is_then_let_go);
    tcase_add_test(tests, no_window_beside_a_job_has_more_than_its_budget_and_one_run);
    tcase_add_test(tests, where_another_scheduler_runs_jobs_only_a_held_gpu_is_idle);
    tcase_add_loop_test(tests, a_run_beside_a_job_that_is_cancelled_or_hangs_is_paid_for_too, 0, 2);
    tcase_add_test(tests, a_burst_beside_a_job_keeps_to_its_rate);
    tcase_add_test(tests,
                   an_idle_burst_alternates_its_seed_with_a_few_others_and_ends_with_its_order);
    tcase_add_test(tests, a_burst_that_has_had_its_runs_slows_down_until_it_is_ended);
    tcase_add_test(tests, a_burst_that_keeps_failing_slows_down);
    tcase_add_test(tests, simulated_gpus_together_burst_on_a_part_of_one_core);
    tcase_add_test(tests, other_orders_run_once_each_and_a_vote_waits_for_an_idle_gpu);
    tcase_add_test(tests, a_skipped_order_is_reported_and_tried_again);
    tcase_add_test(tests, deep_tests_heat_the_gpu_and_take_turns_at_the_diagnostic);
    tcase_add_test(tests, a_diagnostic_without_a_verdict_is_run_again);
    tcase_add_test(tests, orders_that_make_no_sense_are_left_out);
    tcase_add_test(tests, a_bursts_other_runs_repeat_no_seed_that_has_failed);
    tcase_add_test(tests, a_hold_that_a_restore_has_lost_is_warned_of);
}
