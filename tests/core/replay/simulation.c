/* What happens in a replay, and how it is measured, on traces small enough to work out by hand. */
#include <math.h>

#include "fixture.h"

/* On four nodes, the second job must wait, and the third fits in the gap. */
static void add_jobs_with_a_gap(void)
{
    start_trace(4);
    add_job(.id = "small", .nodes = 1, .submit_time_ms = SECONDS(20), .run_ms = SECONDS(5),
            .time_limit_ms = SECONDS(50));
    add_job(.id = "first", .nodes = 3, .run_ms = SECONDS(100), .time_limit_ms = SECONDS(100));
    add_job(.id = "wide", .nodes = 4, .submit_time_ms = SECONDS(10), .run_ms = SECONDS(100),
            .time_limit_ms = SECONDS(100));
}

START_TEST(fcfs_keeps_the_order_of_submission)
{
    add_jobs_with_a_gap();
    run(.policy = LATTICE_POLICY_FIFO, .target_wait_ms = SECONDS(90));
    ck_assert_uint_eq(outcome_of("small")->start_time_ms, SECONDS(200));
    ck_assert_uint_eq(outcome_of("small")->trace_index, 0);
    assert_measure(SLOWDOWN, (1 + 1.9 + 18.5) / 3);
    assert_measure(MEAN_WAIT, 90);
    assert_measure(P50_WAIT, 90);
    assert_measure(MAX_WAIT, 180);
    assert_measure(WITHIN_TARGET, 2.0 / 3);
    assert_measure(MAKESPAN, 205);
    assert_measure(RAMP_UP, 100);
    assert_measure(UTILIZATION, 705.0 / 820);
    assert_measure(BACKFILLED_JOBS, 0);
    ck_assert(isnan(lattice_replay_get_measure(replay, LATTICE_MEASURE_JAIN_INDEX)));
}
END_TEST

START_TEST(easy_fills_the_gap)
{
    add_jobs_with_a_gap();
    run(.policy = LATTICE_POLICY_EASY);
    ck_assert(outcome_of("small")->is_backfilled && outcome_of("small")->wait_ms == 0);
    ck_assert_uint_eq(outcome_of("wide")->start_time_ms, SECONDS(100));
    assert_measure(BACKFILLED_JOBS, 1);
    assert_measure(IDLE_FILLED, 5.0 / 90);

    const lattice_replay_sample *samples;
    size_t count = lattice_replay_get_samples(replay, &samples);
    ck_assert(samples[0].busy_nodes == 3 && samples[count - 1].busy_nodes == 4);
    ck_assert_double_eq(samples[count / 4].waiting_jobs, 1);
}
END_TEST

START_TEST(the_scheduler_does_not_know_a_run_time_until_the_job_ends)
{
    uint64_t starts_ms[2][40];
    for (int variant = 0; variant < 2; variant++) {
        uint64_t seed = 7;
        start_trace(16);
        for (uint64_t i = 0; i < 40; i++)
            add_job(.user = "ann", .submit_time_ms = SECONDS(i),
                    .nodes = 1 + (uint32_t)random_below(&seed, 5),
                    .run_ms = HOURS(1) + MINUTES(variant ? i : 40 - i),
                    .time_limit_ms = HOURS(2 + random_below(&seed, 9)));
        run();
        const lattice_replay_job *jobs;
        ck_assert_uint_eq(lattice_replay_get_jobs(replay, &jobs), 40);
        for (size_t i = 0; i < 40; i++)
            starts_ms[variant][i] =
                jobs[i].start_time_ms < HOURS(1) ? jobs[i].start_time_ms : HOURS(1);
    }
    ck_assert_mem_eq(starts_ms[0], starts_ms[1], sizeof(starts_ms[0]));
}
END_TEST

START_TEST(a_job_ends_at_its_limit_or_the_default_one)
{
    start_trace(2);
    add_job(.id = "own", .run_ms = HOURS(9), .time_limit_ms = HOURS(3));
    add_job(.id = "default", .run_ms = HOURS(9));
    run(.default_time_limit_ms = HOURS(2));
    ck_assert_uint_eq(outcome_of("own")->end_time_ms, HOURS(3));
    ck_assert_uint_eq(outcome_of("default")->end_time_ms, HOURS(2));
}
END_TEST

START_TEST(a_preempted_job_keeps_its_work_only_if_it_checkpoints_in_time)
{
    static const struct {
        uint64_t checkpoint, handover, end, lost;
    } minutes[] = { { 0, 0, 270, 60 }, { 2, 2, 212, 2 }, { 11, 10, 280, 70 } };
    start_trace(1);
    add_job(.id = "low", .run_ms = HOURS(3), .time_limit_ms = HOURS(4),
            .checkpoint_ms = MINUTES(minutes[_i].checkpoint));
    add_job(.id = "high", .submit_time_ms = HOURS(1), .run_ms = MINUTES(30),
            .time_limit_ms = HOURS(4), .priority_class = 8);
    run();
    ck_assert_uint_eq(outcome_of("high")->wait_ms, MINUTES(minutes[_i].handover));
    ck_assert_uint_eq(outcome_of("low")->end_time_ms, MINUTES(minutes[_i].end));
    ck_assert(outcome_of("low")->requeues == 1 && outcome_of("low")->wait_ms == MINUTES(30));
    assert_measure(PREEMPTIONS, 1);
    assert_measure(LOST_NODE_HOURS, (double)minutes[_i].lost / 60);
    if (_i > 0)
        assert_measure(CHECKPOINT_SUCCESS, _i == 1);
}
END_TEST

START_TEST(a_claim_preempts_work_but_is_refused_against_another_claim)
{
    start_trace(2);
    assert_ok(lattice_trace_read_nodes(
        trace, INPUT("vclusters: {batch: {}, claims: {policy: reservation}}"), &last_error));
    add_job(.id = "work", .nodes = 2, .run_ms = HOURS(3));
    add_job(.id = "claim", .vcluster = "claims", .nodes = 2, .submit_time_ms = HOURS(1),
            .run_ms = HOURS(1));
    add_job(.id = "late", .vcluster = "claims", .submit_time_ms = MINUTES(90), .run_ms = HOURS(1));
    run();
    assert_measure(MAX_CLAIM_WAIT, 0);
    ck_assert_uint_eq(outcome_of("work")->end_time_ms, HOURS(5));
    ck_assert_uint_eq(rows_skipped("claim_refused"), 1);
}
END_TEST

START_TEST(a_fault_requeues_the_jobs_on_its_node_until_the_last_repair)
{
    start_trace(2);
    add_job(.id = "wide", .nodes = 2, .run_ms = HOURS(2));
    assert_ok(lattice_trace_add_fault(trace, "n2", HOURS(1), HOURS(2), &last_error));
    assert_ok(lattice_trace_add_fault(trace, "n2", HOURS(2), HOURS(2), &last_error));
    assert_ok(lattice_trace_add_fault(trace, "n1", HOURS(6), 0, &last_error));
    run();
    ck_assert_uint_eq(outcome_of("wide")->start_time_ms, HOURS(4));
    assert_measure(FAULT_REQUEUES, 1);
    assert_measure(LOST_NODE_HOURS, 2);
    assert_measure(UTILIZATION, 6.0 / 9);

    add_job(.nodes = 2, .submit_time_ms = HOURS(7), .run_ms = 1);
    run();
    ck_assert_uint_eq(rows_skipped("never_placed"), 1);
}
END_TEST

START_TEST(fairness_counts_only_the_time_when_tenants_compete)
{
    start_trace(2);
    add_job(.tenant = "a", .nodes = 2, .run_ms = HOURS(2));
    add_job(.tenant = "b", .nodes = 1, .submit_time_ms = HOURS(1), .run_ms = HOURS(5));
    run(.policy = LATTICE_POLICY_FIFO);
    assert_measure(SHARE_DEVIATION, 0.5);
    assert_measure(JAIN_INDEX, 0.5);
    const lattice_replay_tenant *tenants;
    ck_assert_uint_eq(lattice_replay_get_tenants(replay, &tenants), 2);
    ck_assert_str_eq(tenants->name, "b");
    ck_assert(tenants->node_hours == 5 && tenants->due_share == 0.5 && tenants->used_share == 0);
}
END_TEST

START_TEST(weights_decide_the_order_and_must_be_for_some_vcluster)
{
    start_trace(1);
    add_job(.vcluster = "batch", .run_ms = HOURS(30), .flags = LATTICE_TRACE_JOB_NO_PREEMPT);
    add_job(.id = "old", .vcluster = "batch", .submit_time_ms = 1, .run_ms = HOURS(1),
            .flags = LATTICE_TRACE_JOB_NO_PREEMPT);
    add_job(.id = "urgent", .vcluster = "batch", .submit_time_ms = HOURS(29), .run_ms = HOURS(1),
            .priority_class = 1);
    add_job(.vcluster = "other", .submit_time_ms = HOURS(99), .run_ms = 1);
    lattice_replay_weights weights = { "batch", .weights.of[LATTICE_FACTOR_WAIT] = 1 };
    run(.weights = &weights, .weights_count = 1);
    ck_assert_uint_eq(outcome_of("old")->start_time_ms, HOURS(30));
    weights.weights.of[LATTICE_FACTOR_PRIORITY] = 1000;
    run(.weights = &weights, .weights_count = 1);
    ck_assert_uint_eq(outcome_of("urgent")->start_time_ms, HOURS(30));

    weights.vcluster[0] = 'c';
    lattice_replay_options options = { sizeof(options), .weights = &weights, .weights_count = 1 };
    assert_fails(lattice_replay_run(trace, &options, &replay, &last_error), LATTICE_ERR_INVALID,
                 "no vCluster");
    ck_assert_str_eq(last_error.hint, "It has batch, other.");
}
END_TEST

static bool go_on_until_half(double done, void *userdata)
{
    double *last = userdata;
    ck_assert_double_ge(done, *last);
    *last = done;
    return done < 0.5;
}

START_TEST(the_progress_callback_can_cancel)
{
    start_trace(1);
    for (uint64_t i = 0; i < 3000; i++)
        add_job(.submit_time_ms = SECONDS(i), .run_ms = 1);
    double done = 0;
    lattice_replay_options options = { sizeof(options), .progress = go_on_until_half,
                                       .userdata = &done };
    assert_fails(lattice_replay_run(trace, &options, &replay, &last_error), LATTICE_ERR_CANCELLED,
                 "cancelled");
    ck_assert(done >= 0.5 && done < 0.7 && !replay);
}
END_TEST

static uint64_t count_readings(void *readings)
{
    return ++*(uint64_t *)readings;
}

struct tally {
    uint64_t readings, reports;
};

static bool count_reports(double done, void *tally)
{
    (void)done;
    ((struct tally *)tally)->reports++;
    return true;
}

START_TEST(progress_goes_by_the_clock_even_within_one_instant)
{
    start_trace(1000);
    for (int i = 0; i < 1000; i++)
        add_job(.run_ms = 1);
    struct tally tally = { 0 };
    run(.progress = count_reports, .clock = count_readings, .userdata = &tally,
        .progress_interval_us = 100);
    ck_assert_uint_gt(tally.readings, 2000);
    ck_assert_uint_eq(tally.reports, tally.readings / 100 + 1);
}
END_TEST

START_TEST(a_job_has_its_tenant_and_its_slowdown)
{
    start_trace(1);
    add_job(.id = "short", .run_ms = SECONDS(30));
    add_job(.id = "late", .tenant = "physics", .submit_time_ms = 1, .run_ms = SECONDS(60) - 1);
    run(.policy = LATTICE_POLICY_FIFO);
    ck_assert_str_eq(outcome_of("short")->tenant, "");
    ck_assert_str_eq(outcome_of("late")->tenant, "physics");
    ck_assert_double_eq(outcome_of("late")->bounded_slowdown, 89998.0 / 59999);
}
END_TEST

START_TEST(a_run_of_centuries_takes_few_steps)
{
    start_trace(4);
    add_job(.tenant = "a", .nodes = 2, .run_ms = 300 * HOURS(24 * 365));
    add_job(.id = "wide", .tenant = "b", .nodes = 4, .submit_time_ms = 1, .run_ms = 1);
    add_job(.tenant = "c", .submit_time_ms = HOURS(50), .run_ms = 1);
    uint64_t readings = 0;
    run(.clock = count_readings, .userdata = &readings);
    ck_assert_uint_eq(outcome_of("wide")->start_time_ms, 300 * HOURS(24 * 365));
    ck_assert_uint_lt(readings, 100000);
}
END_TEST

START_TEST(a_replay_stops_before_its_clock_wraps)
{
    start_trace(1);
    for (int i = 0; i < 12; i++)
        add_job(.run_ms = 3000 * HOURS(24 * 365));
    assert_fails(lattice_replay_run(trace, NULL, &replay, &last_error), LATTICE_ERR_INVALID,
                 "more than 30,000 years");
}
END_TEST

void add_tests(TCase *tests)
{
    use_fixture(tests);
    tcase_add_test(tests, fcfs_keeps_the_order_of_submission);
    tcase_add_test(tests, easy_fills_the_gap);
    tcase_add_test(tests, the_scheduler_does_not_know_a_run_time_until_the_job_ends);
    tcase_add_test(tests, a_job_ends_at_its_limit_or_the_default_one);
    tcase_add_loop_test(tests, a_preempted_job_keeps_its_work_only_if_it_checkpoints_in_time, 0, 3);
    tcase_add_test(tests, a_claim_preempts_work_but_is_refused_against_another_claim);
    tcase_add_test(tests, a_fault_requeues_the_jobs_on_its_node_until_the_last_repair);
    tcase_add_test(tests, fairness_counts_only_the_time_when_tenants_compete);
    tcase_add_test(tests, weights_decide_the_order_and_must_be_for_some_vcluster);
    tcase_add_test(tests, the_progress_callback_can_cancel);
    tcase_add_test(tests, progress_goes_by_the_clock_even_within_one_instant);
    tcase_add_test(tests, a_job_has_its_tenant_and_its_slowdown);
    tcase_add_test(tests, a_run_of_centuries_takes_few_steps);
    tcase_add_test(tests, a_replay_stops_before_its_clock_wraps);
}
