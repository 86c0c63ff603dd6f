/* The probes around a job, and its coverage. */
#include "fixture.h"

static PB(ProbeTally) sum_for(const PB(GpuCoverage) *coverage, PB(Purpose) purpose)
{
    return sum_of(coverage->probes, coverage->n_probes, purpose);
}

START_TEST(a_job_is_probed_before_during_and_after)
{
    send_plan();
    pass_time(SECONDS(1));
    started_count = 0;
    struct lattice__visit *visit = arrive(3, false);
    ck_assert_uint_eq(await_phase(visit, LATTICE__VISIT_RUNNING), 2 * 5 + 10);
    for (size_t i = 0; i < started_count; i++)
        ck_assert(started[i].was_prepared && !devices[started[i].gpu].is_taken);
    ck_assert(devices[3].is_taken);

    pass_time(SECONDS(90));
    const PB(GpuCoverage) *coverage = coverage_of(visit, 2);
    ck_assert_uint_eq(sum_for(coverage, FOR(BEFORE_JOB)).passed, 2);
    ck_assert_uint_eq(sum_for(coverage, FOR(SCHEDULED)).passed, LATTICE_PROBE_COUNT);
    ck_assert_uint_eq(sum_for(coverage, FOR(AFTER_JOB)).passed, 2);
    ck_assert(coverage->probes[0]->units_seen == 2 && coverage->probes[0]->units == 3);
    ck_assert(coverage->index == 2 && !coverage->simulated);
    ck_assert_str_eq(coverage->uuid, "GPU-2");
    ck_assert_str_eq(coverage->fingerprint, "sm_90");
    ck_assert_str_eq(coverage->gap, "");
}
END_TEST

START_TEST(what_does_not_fit_around_a_job_is_a_reported_skip)
{
    settle();
    devices[0].run_ms = 50;
    struct lattice__visit *visit = arrive(1, false);
    ck_assert_uint_le(await_phase(visit, LATTICE__VISIT_RUNNING), 100);
    devices[0].run_ms = MINUTES(10);
    lattice__visit_end(&probing, visit);
    ck_assert_uint_eq(await_phase(visit, LATTICE__VISIT_OVER), LATTICE__AFTER_JOB_MS);

    PB(ProbeTally) before = sum_for(coverage_of(visit, 0), FOR(BEFORE_JOB));
    ck_assert(before.passed == 1 && before.skipped == 1 && !devices[0].is_running);
    assert_contains(before.skip_reason, "could not wait");
    pass_time(SECONDS(10));
    ck_assert_uint_eq(sum_of(reported[0]->totals, reported[0]->n_totals, FOR(AFTER_JOB)).skipped,
                      2);
}
END_TEST

START_TEST(a_job_cancels_what_runs_and_waits_only_so_long_for_its_memory)
{
    settle();
    gpu_plans[0].state = PB_ENUM(TRUST_STATE, DEEP_TEST);
    add_order(0, FOR(DEEP_TEST), LATTICE_PROBE_MEMORY, 0, 1);
    devices[0].run_ms = devices[0].release_ms = MINUTES(10);
    send_plan();
    struct lattice__visit *visit = arrive(1, false);
    ck_assert_uint_eq(await_phase(visit, LATTICE__VISIT_RUNNING), LATTICE__RELEASE_MS);
    pass_time(MINUTES(2));
    ck_assert(started_count == 1 && started[0].was_cancelled && warning_count == 1);
    assert_contains(coverage_of(visit, 0)->gap, "was held");
    assert_contains(coverage_of(visit, 0)->gap, "had not let go");
    ck_assert(started_count == 2 && (started[1].run.request.flags & LATTICE_PROBE_DEEP));
}
END_TEST

START_TEST(a_mismatch_delays_a_job_while_a_burst_runs_and_no_longer)
{
    settle();
    devices[1].outcome = LATTICE_PROBE_MISMATCH;
    struct lattice__visit *visit = arrive(2, false);
    await_phase(visit, LATTICE__VISIT_DOUBT);
    ck_assert_uint_eq(finding_count, 2);
    devices[1].outcome = LATTICE_PROBE_PASSED;
    add_order(1, FOR(BURST), LATTICE_PROBE_FMA, 9, 5000);
    send_plan();
    ck_assert_uint_eq(await_phase(visit, LATTICE__VISIT_RUNNING), LATTICE__DOUBT_MS + 10);
    ck_assert(!devices[1].is_taken);
    ck_assert_uint_eq(sum_for(coverage_of(visit, 1), FOR(BEFORE_JOB)).mismatched, 2);
    ck_assert_uint_eq(sum_for(coverage_of(visit, 1), FOR(BURST)).passed, 2000);
}
END_TEST

START_TEST(a_job_that_is_withdrawn_is_over_at_once)
{
    settle();
    struct lattice__visit *visit = arrive(1, false);
    pass_time(1);
    lattice__visit_end(&probing, visit);
    ck_assert(visit->phase == LATTICE__VISIT_OVER && !devices[0].is_running);
    ck_assert_str_eq(coverage_of(visit, 0)->gap, "the job did not start");
}
END_TEST

START_TEST(nothing_runs_beside_a_job_that_opts_out_or_has_no_budget)
{
    plan.budget_millionths = _i ? 20000 : 0;
    add_order(0, FOR(BURST), LATTICE_PROBE_FMA, 9, 5000);
    send_plan();
    struct lattice__visit *visit = arrive(1, _i);
    await_phase(visit, LATTICE__VISIT_RUNNING);
    started_count = 0;
    pass_time(MINUTES(5));
    ck_assert(count_runs(0, ANY, ANY) == 0 && count_runs(1, ANY, ANY) > 0);
    assert_contains(coverage_of(visit, 0)->gap, _i ? "opted out" : "no budget");
}
END_TEST

START_TEST(a_job_that_cannot_be_probed_does_not_wait_and_has_a_gap)
{
    static const char *const gaps[] = { "no driver", "probes were switched off",
                                        "probes around jobs were switched off",
                                        "the agent had no plan from a server" };
    probing.unprobed_reason = _i == 0 ? "no driver" : NULL;
    plan.enabled = _i != 1;
    plan.around_jobs = _i != 2;
    plan.n_periods_ms = 0;
    if (_i != 3)
        send_plan();
    struct lattice__visit *visit = arrive(GPUS, false);
    ck_assert_uint_eq(await_phase(visit, LATTICE__VISIT_RUNNING), 0);
    ck_assert_str_eq(coverage_of(visit, 3)->gap, gaps[_i]);
    ck_assert_uint_eq(started_count, 0);
}
END_TEST

START_TEST(the_probes_around_one_job_keep_off_a_gpu_that_has_another)
{
    settle();
    struct lattice__visit *first = arrive(1, false);
    await_phase(first, LATTICE__VISIT_RUNNING);
    started_count = 0;
    struct lattice__visit *second = arrive(2, false);
    await_phase(second, LATTICE__VISIT_RUNNING);
    assert_contains(coverage_of(first, 0)->gap, "another job");
    ck_assert(count_runs(0, ANY, ANY) == 0 && count_runs(1, ANY, ANY) == 2);
}
END_TEST

START_TEST(a_report_that_cannot_wait_skips_the_probes_after_its_job)
{
    settle();
    struct lattice__visit *visit = arrive(1, false);
    await_phase(visit, LATTICE__VISIT_RUNNING);
    lattice__visit_end(&probing, visit);
    pass_time(6);
    lattice__visit_hurry(&probing, visit);
    ck_assert_int_eq(visit->phase, LATTICE__VISIT_OVER);
    PB(ProbeTally) after = sum_for(coverage_of(visit, 0), FOR(AFTER_JOB));
    ck_assert(after.passed == 1 && after.skipped == 1);
}
END_TEST

START_TEST(coverage_outlives_the_agent_with_a_gap_unless_it_was_complete)
{
    settle();
    struct lattice__visit *visit = arrive(1, false);
    await_phase(visit, LATTICE__VISIT_RUNNING);
    if (_i)
        coverage_of(visit, 0);
    PB(StoredCoverage) stored = lattice__visit_describe(&probing, visit);
    OWNED(lattice__message_free) PB(StoredCoverage) *copy = lattice__message_clone(&stored);
    restart_node();

    PB(Launch) launch = PB_INIT(LAUNCH);
    launch.gpu_uuids = &copy->gpus[0]->uuid;
    launch.n_gpu_uuids = 1;
    visit = lattice__visit_new(&probing, &launch);
    lattice__visit_restore(&probing, visit, copy);
    send_plan();
    ck_assert_int_eq(devices[0].is_running, _i);
    const PB(GpuCoverage) *coverage = coverage_of(visit, 0);
    ck_assert_uint_eq(sum_for(coverage, FOR(BEFORE_JOB)).passed, 2);
    ck_assert_uint_eq(sum_for(coverage, FOR(AFTER_JOB)).passed, 2);
    ck_assert_str_eq(coverage->gap, _i ? "" : "the agent was restarted");
}
END_TEST

START_TEST(a_gpu_that_has_left_the_node_is_a_gap)
{
    settle();
    PB(Launch) launch = PB_INIT(LAUNCH);
    launch.gpu_uuids = (char *[]){ "GPU-gone" };
    launch.n_gpu_uuids = 1;
    struct lattice__visit *visit = lattice__visit_new(&probing, &launch);
    lattice__visit_begin(&probing, visit);
    await_phase(visit, LATTICE__VISIT_RUNNING);
    assert_contains(coverage_of(visit, 0)->gap, "no longer has");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, open_node, close_node);
    tcase_add_test(tests, a_job_is_probed_before_during_and_after);
    tcase_add_test(tests, what_does_not_fit_around_a_job_is_a_reported_skip);
    tcase_add_test(tests, a_job_cancels_what_runs_and_waits_only_so_long_for_its_memory);
    tcase_add_test(tests, a_mismatch_delays_a_job_while_a_burst_runs_and_no_longer);
    tcase_add_test(tests, a_job_that_is_withdrawn_is_over_at_once);
    tcase_add_loop_test(tests, nothing_runs_beside_a_job_that_opts_out_or_has_no_budget, 0, 2);
    tcase_add_loop_test(tests, a_job_that_cannot_be_probed_does_not_wait_and_has_a_gap, 0, 4);
    tcase_add_test(tests, the_probes_around_one_job_keep_off_a_gpu_that_has_another);
    tcase_add_test(tests, a_report_that_cannot_wait_skips_the_probes_after_its_job);
    tcase_add_loop_test(tests, coverage_outlives_the_agent_with_a_gap_unless_it_was_complete, 0, 2);
    tcase_add_test(tests, a_gpu_that_has_left_the_node_is_a_gap);
}
