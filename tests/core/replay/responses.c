/* Faults that nobody is told of, with and without the health engine, worked out by hand. */
#include <math.h>
#include <stdio.h>

#include "base/macros.h"
#include "fixture.h"

#define MANUAL .fault_response = LATTICE_FAULTS_MANUAL
#define HEALTH .fault_response = LATTICE_FAULTS_HEALTH

static void assume(const char *text)
{
    assert_ok(lattice_trace_read_assumptions(trace, INPUT(text), &last_error));
}

static void add_fault(const char *node, const char *fault_class, uint64_t at_ms, uint64_t for_ms)
{
    assert_ok(
        lattice_trace_add_fault_of_class(trace, node, fault_class, at_ms, for_ms, &last_error));
}

/* The only node is faulty from 1:30 to 5:30, under a job of three hours. */
static void start_lone_job(const char *fault_class)
{
    start_trace(1);
    add_job(.id = "job", .run_ms = HOURS(3));
    add_fault("n1", fault_class, MINUTES(90), HOURS(4));
}

static const struct {
    const char *fault_class, *assumptions;
    lattice_fault_response response;
    double failed, evicted, lost_minutes, out_minutes, end_minutes;
} lone_jobs[] = {
    { "Xid", "{}", LATTICE_FAULTS_OUTAGE, 1, NAN, 90, NAN, 510 },
    { "Xid", "{}", LATTICE_FAULTS_ORACLE, 1, 0, 30, 240, 450 },
    { "Xid", "{}", LATTICE_FAULTS_MANUAL, 31, 0, 90, 180, 450 },
    { "Xid", "{}", LATTICE_FAULTS_HEALTH, 2, 0, 32, 238, 450 },
    { "Xid", "detect_after: 0s", LATTICE_FAULTS_HEALTH, 1, 0, 30, 240, 450 },
    { "Xid", "{notice_after: 10m, checkpoint_every: 0s}", LATTICE_FAULTS_MANUAL, 6, 0, 100, 230,
      510 },
    { "Xid", "remedy_success: 1", LATTICE_FAULTS_HEALTH, 2, 0, 32, 10, 222 },
    { "GPU Lost", "remedy_success: 1", LATTICE_FAULTS_HEALTH, 2, 0, 32, 10, 222 },
    { "Xid", "remedy_success: 1e-9", LATTICE_FAULTS_HEALTH, 2, 0, 32, 243, 455 },
    { "Mystery", "{}", LATTICE_FAULTS_HEALTH, 31, 0, 90, 180, 450 },
    { "Kernel Panic", "{}", LATTICE_FAULTS_MANUAL, 1, 0, 30, 240, 450 },
    { "Kernel Panic", "{}", LATTICE_FAULTS_HEALTH, 1, 0, 30, 240, 450 },
    { "Fan", "{}", LATTICE_FAULTS_HEALTH, 0, 0, 0, 0, 180 },
    { "GPU Temperature", "{}", LATTICE_FAULTS_MANUAL, 0, 0, 0, 0, 180 },
    { "GPU Temperature", "detect_after: 1m", LATTICE_FAULTS_HEALTH, 0, 1, 36, 234, 450 },
    { "Fan", "classes: [{match: fan, harm: down}]", LATTICE_FAULTS_MANUAL, 1, 0, 30, 240, 450 },
};

START_TEST(fault_costs_what_its_class_and_the_response_imply)
{
    start_lone_job(lone_jobs[_i].fault_class);
    assume(lone_jobs[_i].assumptions);
    run(.fault_response = lone_jobs[_i].response);
    assert_measure(FAULT_REQUEUES, lone_jobs[_i].failed);
    assert_measure(LOST_NODE_HOURS, lone_jobs[_i].lost_minutes / 60);
    assert_measure(MAKESPAN, lone_jobs[_i].end_minutes * 60);
    if (lone_jobs[_i].response == LATTICE_FAULTS_OUTAGE) {
        ck_assert(isnan(lattice_replay_get_measure(replay, LATTICE_MEASURE_HOLDS)));
        return;
    }
    assert_measure(EVICTIONS, lone_jobs[_i].evicted);
    assert_measure(OUT_OF_SERVICE, lone_jobs[_i].out_minutes / 60);
    assert_measure(LOST_SHARE, lone_jobs[_i].lost_minutes / (180 + lone_jobs[_i].lost_minutes));
    assert_measure(FALSE_HOLDS, 0);
}
END_TEST

START_TEST(evicted_job_saves_its_work_if_it_can)
{
    start_lone_job("GPU Temperature");
    run(HEALTH, .default_checkpoint_ms = MINUTES(3));
    assert_measure(LOST_NODE_HOURS, 3.0 / 60);
    assert_measure(PREEMPTIONS, 0);
}
END_TEST

START_TEST(policies_of_the_site_decide)
{
    start_lone_job("GPU Temperature");
    assert_ok(lattice_trace_read_health_policies(
        trace,
        INPUT("policies: [{name: heat, match: \"event.checkName == 'GpuThermalWatch'\", "
              "response: hold}]"),
        &last_error));
    ck_assert(lattice_trace_read_health_policies(trace, INPUT("policies: [{name: x}]"), NULL) ==
              LATTICE_ERR_INVALID);
    run(HEALTH);
    assert_measure(HOLDS, 1);
    assert_measure(MAKESPAN, 3 * 3600);
}
END_TEST

static void start_black_hole(void)
{
    start_trace(4);
    for (uint64_t i = 0; i < 120; i++) {
        char user[8];
        snprintf(user, sizeof(user), "u%d", (int)(i % 6));
        add_job(.user = user, .submit_time_ms = MINUTES(3) * i, .run_ms = MINUTES(8));
    }
    add_fault("n1", NULL, HOURS(1), HOURS(3));
    assume("{notice_after: 8h, job_failures: 0}");
}

START_TEST(node_that_no_monitor_suspects_is_found_by_its_jobs_and_returns)
{
    start_black_hole();
    run(MANUAL);
    double failed_without = lattice_replay_get_measure(replay, LATTICE_MEASURE_FAULT_REQUEUES);
    run(HEALTH);
    assert_measure(BLAME_HOLDS, 1);
    assert_measure(FALSE_HOLDS, 0);
    ck_assert_double_lt(lattice_replay_get_measure(replay, LATTICE_MEASURE_FAULT_REQUEUES),
                        failed_without / 4);
    ck_assert_double_lt(lattice_replay_get_measure(replay, LATTICE_MEASURE_OUT_OF_SERVICE), 3);
    assume("{notice_after: 8h, blame: false}");
    run(HEALTH);
    assert_measure(HOLDS, 0);
}
END_TEST

START_TEST(false_alarm_holds_a_node_until_a_person_looks)
{
    start_trace(1);
    add_job(.run_ms = 1);
    add_job(.submit_time_ms = HOURS(365 * 24), .run_ms = 1);
    assume("false_alarms: 3");
    run(HEALTH);
    assert_measure(FALSE_HOLDS, 3);
    assert_measure(OUT_OF_SERVICE, 3);
    run(MANUAL);
    assert_measure(OUT_OF_SERVICE, 0);
}
END_TEST

START_TEST(tripped_breaker_leaves_nodes_to_the_person)
{
    start_trace(2);
    add_job(.run_ms = HOURS(3));
    add_fault("n1", "Xid", MINUTES(10), HOURS(4));
    add_fault("n2", "Xid", MINUTES(11), HOURS(4));
    run(HEALTH);
    assert_measure(BREAKER_TRIPS, 1);
    assert_measure(HOLDS, 1);
    assert_measure(FAULT_REQUEUES, 32);
}
END_TEST

START_TEST(overlapping_faults_of_a_log_keep_their_classes)
{
    start_trace(1);
    add_job(.run_ms = HOURS(96));
    assert_ok(lattice_trace_read_faults(
        trace,
        INPUT(
            "- {node_id: a, event_time: 1, event_type: fault_start, fault_type: {a: Server down}}\n"
            "- {node_id: a, event_time: 1.5, event_type: fault_start, fault_type: Fan}\n"
            "- {node_id: a, event_time: 2, event_type: fault_end, fault_type: {a: Server down}}\n"
            "- {node_id: a, event_time: 3, event_type: fault_end, fault_type: Fan}\n"),
        &last_error));
    ck_assert(lattice_trace_read_faults(trace, INPUT("[{nodes: n1, at: 1h}, {}]"), NULL) ==
              LATTICE_ERR_INVALID);
    run(MANUAL);
    assert_measure(NODE_FAULTS, 2);
    assert_measure(OUT_OF_SERVICE, 24);
    run();
    assert_measure(NODE_FAULTS, 1);
}
END_TEST

static const char *const refusals[][2] = {
    { "notice_afte: 1h", "notice_afte" },
    { "crash_after: 0s", "from 1 second" },
    { "notice_after: 90d", "30 days" },
    { "{notice_after: 1m, job_failures: 10}", "from 0 to 1" },
    { "classes: [{match: Fan}]", "harm" },
    { "classes: [{harm: some}]", "some" },
    { "classes: {harm: none}", "list" },
    { "[1]", "input" },
};

START_TEST(bad_assumptions_are_refused_and_change_nothing)
{
    start_lone_job("Xid");
    ck_assert(lattice_trace_read_assumptions(trace, INPUT(refusals[_i][0]), &last_error) ==
              LATTICE_ERR_INVALID);
    ck_assert_msg(strstr(last_error.message, refusals[_i][1]), "%s", last_error.message);
    run(MANUAL);
    assert_measure(FAULT_REQUEUES, 31);
}
END_TEST

START_TEST(any_allocation_may_fail)
{
    start_lone_job("Xid");
    assume("remedy_success: 1");
    lattice_replay_options options = { .size = sizeof(options), HEALTH };
    bool has_failed = true;
    for (size_t successes = 0; has_failed; successes++) {
        lattice_replay *outcome = NULL;
        fail_allocation_after(successes);
        lattice_status status = lattice_replay_run(trace, &options, &outcome, NULL);
        has_failed = allocation_failed();
        ck_assert_int_eq(status, has_failed ? LATTICE_ERR_NOMEM : LATTICE_OK);
        lattice_replay_free(outcome);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    use_fixture(tests);
    tcase_add_loop_test(tests, fault_costs_what_its_class_and_the_response_imply, 0,
                        ARRAY_LENGTH(lone_jobs));
    tcase_add_test(tests, evicted_job_saves_its_work_if_it_can);
    tcase_add_test(tests, policies_of_the_site_decide);
    tcase_add_test(tests, node_that_no_monitor_suspects_is_found_by_its_jobs_and_returns);
    tcase_add_test(tests, false_alarm_holds_a_node_until_a_person_looks);
    tcase_add_test(tests, tripped_breaker_leaves_nodes_to_the_person);
    tcase_add_test(tests, overlapping_faults_of_a_log_keep_their_classes);
    tcase_add_loop_test(tests, bad_assumptions_are_refused_and_change_nothing, 0,
                        ARRAY_LENGTH(refusals));
    tcase_add_test(tests, any_allocation_may_fail);
}
