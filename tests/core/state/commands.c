#include <stdio.h>

#include "fixture.h"

static lattice_state *state;

static void set_up(void)
{
    state = state_with_nodes(3);
}

static void tear_down(void)
{
    lattice_state_free(state);
}

static lattice_status submit(lattice_job_spec spec)
{
    spec.size = sizeof(spec);
    lattice_command command;
    assert_ok(lattice_command_submit(&spec, "someone", 1, &command, &last_error));
    return apply(state, command);
}

static lattice_status start_on(uint64_t id, uint32_t attempt, const char *first, const char *second)
{
    lattice_command command;
    assert_ok(lattice_command_start(id, attempt, (const char *[]){ first, second, NULL }, 2,
                                    &command, &last_error));
    return apply(state, command);
}

static lattice_status report(int attempt, const char *node, const char *kind, int exit_code)
{
    return APPLY(state,
                 "{'finish': {'id': 1, 'attempt': %d, 'node': '%s', 'outcome': {'kind': '%s', "
                 "'exit_code': %d}}}",
                 attempt, node, kind, exit_code);
}

static void set_liveness(const char *node, const char *liveness)
{
    assert_ok(APPLY(state, "{'set_liveness': {'node': '%s', 'state': '%s'}}", node, liveness));
}

static void assert_job(uint64_t id, lattice_job_state expected, const char *reason)
{
    lattice_job *job;
    assert_ok(lattice_state_dup_job(state, id, &job, &last_error));
    ck_assert_int_eq(job->state, expected);
    ck_assert_str_eq(job->reason, reason);
    lattice_job_free(job);
}

START_TEST(a_node_goes_to_one_job_at_a_time)
{
    assert_ok(submit((lattice_job_spec){ .nodes = 1 }));
    assert_ok(submit((lattice_job_spec){ .nodes = 2 }));
    assert_ok(start_on(1, 1, "n2", NULL));
    assert_fails(start_on(2, 1, "n1", "n2"), LATTICE_ERR_STATE, "n2 belongs to job 1");
    assert_fails(start_on(2, 1, "n1", "n1"), LATTICE_ERR_STATE, "n1 belongs to job 2");
    ck_assert_uint_eq(lattice_state_get_node_owner(state, "n1"), 0);
    assert_ok(start_on(2, 1, "n1", "n3"));
}
END_TEST

START_TEST(a_start_is_refused_if_it_is_stale_or_the_wrong_size_or_held)
{
    assert_ok(submit((lattice_job_spec){ .nodes = 1, .flags = LATTICE_JOB_HOLD }));
    assert_fails(start_on(1, 1, "n1", NULL), LATTICE_ERR_STATE, "not waiting");
    assert_ok(APPLY(state, "{'release': {'id': 1}}"));
    assert_fails(start_on(1, 2, "n1", NULL), LATTICE_ERR_STATE, "attempt 2");
    assert_fails(start_on(1, 1, "n1", "n2"), LATTICE_ERR_INVALID, "not 2");
    set_liveness("n1", "Degraded");
    assert_fails(start_on(1, 1, "n1", NULL), LATTICE_ERR_STATE, "out of service");
}
END_TEST

START_TEST(a_quota_refuses_a_job_that_can_never_fit_and_a_start_that_would_pass_it)
{
    lattice_command command;
    assert_ok(lattice_command_create_tenant("physics", 2, &command, &last_error));
    assert_ok(apply(state, command));
    assert_fails(submit((lattice_job_spec){ .tenant = "physics", .nodes = 3 }), LATTICE_ERR_LIMIT,
                 "quota of 2");
    assert_ok(submit((lattice_job_spec){ .tenant = "physics", .nodes = 2 }));
    assert_ok(submit((lattice_job_spec){ .account = "physics" }));
    assert_ok(start_on(1, 1, "n1", "n2"));
    assert_fails(start_on(2, 1, "n3", NULL), LATTICE_ERR_LIMIT, "would pass its quota");

    assert_ok(lattice_command_finish(1, 1, 0, 3, &command, &last_error));
    assert_ok(apply(state, command));
    assert_ok(start_on(2, 1, "n1", NULL));
}
END_TEST

START_TEST(each_node_stays_owned_until_it_says_that_the_processes_are_gone)
{
    assert_ok(submit((lattice_job_spec){ .nodes = 2 }));
    assert_ok(start_on(1, 1, "n1", "n2"));
    assert_ok(report(1, "n1", "exited", 0));
    assert_job(1, LATTICE_JOB_COMPLETED, "");
    ck_assert_uint_eq(lattice_state_get_node_owner(state, "n1"), 0);
    ck_assert_uint_eq(lattice_state_get_node_owner(state, "n2"), 1);
    assert_ok(report(1, "n2", "stopped", 0));
    ck_assert_uint_eq(lattice_state_get_node_owner(state, "n2"), 0);
}
END_TEST

START_TEST(a_cancelled_job_runs_until_its_first_node_reports)
{
    assert_ok(submit((lattice_job_spec){ .requeue = LATTICE_REQUEUE_ALWAYS }));
    assert_ok(start_on(1, 1, "n1", NULL));
    lattice_command command;
    assert_ok(lattice_command_cancel(1, "someone", 3, &command, &last_error));
    assert_ok(apply(state, command));
    assert_job(1, LATTICE_JOB_RUNNING, "stopping");
    assert_ok(report(1, "n1", "stopped", 143));
    assert_job(1, LATTICE_JOB_CANCELLED, "cancelled");
}
END_TEST

START_TEST(losing_a_later_node_requeues_only_once_the_script_has_stopped)
{
    assert_ok(submit((lattice_job_spec){ .nodes = 2 }));
    assert_ok(start_on(1, 1, "n1", "n2"));
    set_liveness("n2", "Down");
    assert_job(1, LATTICE_JOB_RUNNING, "stopping");
    assert_ok(report(1, "n1", "stopped", 143));
    assert_job(1, LATTICE_JOB_PENDING, "requeued");
}
END_TEST

START_TEST(a_late_report_of_an_old_attempt_frees_its_node_and_nothing_more)
{
    assert_ok(submit((lattice_job_spec){ 0 }));
    assert_ok(start_on(1, 1, "n1", NULL));
    set_liveness("n1", "Down");
    assert_ok(start_on(1, 2, "n2", NULL));
    assert_ok(report(1, "n1", "exited", 0));
    assert_job(1, LATTICE_JOB_RUNNING, "");
    ck_assert_uint_eq(lattice_state_get_node_owner(state, "n1"), 0);
    assert_fails(report(1, "n2", "exited", 0), LATTICE_ERR_STATE, "is not on n2");
}
END_TEST

static const struct {
    const char *outcome, *reason;
    lattice_requeue_policy policy;
    int attempts;
} policies[] = {
    { "lost", "node_failure", LATTICE_REQUEUE_NEVER, 1 },
    { "lost", "node_failure", LATTICE_REQUEUE_DEFAULT, 4 },
    { "exited", "exit_code", LATTICE_REQUEUE_ON_NODE_FAILURE, 1 },
    { "exited", "exit_code", LATTICE_REQUEUE_ALWAYS, 4 },
    { "timed_out", "walltime_exceeded", LATTICE_REQUEUE_ALWAYS, 1 },
    { "launch_failed", "launch_failed", LATTICE_REQUEUE_ALWAYS, 1 },
};

START_TEST(the_policy_decides_how_often_a_job_is_run)
{
    assert_ok(submit((lattice_job_spec){ .requeue = policies[_i].policy }));
    for (int attempt = 1; attempt <= policies[_i].attempts; attempt++) {
        assert_ok(start_on(1, (uint32_t)attempt, "n1", NULL));
        assert_ok(report(attempt, "n1", policies[_i].outcome, 1));
    }
    assert_job(1, LATTICE_JOB_FAILED, policies[_i].reason);
}
END_TEST

START_TEST(a_node_that_has_rebooted_has_lost_its_attempt_and_is_free)
{
    assert_ok(submit((lattice_job_spec){ 0 }));
    assert_ok(start_on(1, 1, "n1", NULL));
    assert_ok(APPLY(state, "{'register_node': {'name': 'n1', 'attributes': {'cpus': 2}}}"));
    assert_job(1, LATTICE_JOB_RUNNING, "");
    assert_ok(APPLY(state, "{'register_node': {'name': 'n1', 'incarnation': 'new'}}"));
    assert_ok(start_on(1, 2, "n1", NULL));
}
END_TEST

START_TEST(a_hold_is_lifted_only_in_its_owners_name)
{
    static const char change[] =
        "{'%s_hold': {'nodes': 'n1', 'hold': {'owner': '%s', 'kind': 'drain'}}}";
    assert_ok(APPLY(state, change, "add", "health"));
    assert_ok(APPLY(state, change, "lift", "operator"));
    char *json;
    assert_ok(lattice_state_dup_json(state, &json, &last_error));
    assert_contains(json, "\"id\":\"n1\",\"state\":\"Drained\"");
    lattice_free(json);
    assert_ok(APPLY(state, change, "lift", "health"));
    assert_ok(submit((lattice_job_spec){ 0 }));
    assert_ok(start_on(1, 1, "n1", NULL));
}
END_TEST

START_TEST(a_command_of_a_later_release_gets_no_verdict)
{
    char later_version[] = "\x08\x02", unknown_kind[] = "\x08\x01\xfa\x07\x00", garbage[] = "\xff";
    lattice_verdict verdict;
    assert_fails(
        lattice_state_apply(state, &(lattice_command){ later_version, 2 }, &verdict, &last_error),
        LATTICE_ERR_UNSUPPORTED, "version 2");
    assert_fails(
        lattice_state_apply(state, &(lattice_command){ unknown_kind, 5 }, &verdict, &last_error),
        LATTICE_ERR_UNSUPPORTED, "does not understand");
    assert_fails(
        lattice_state_apply(state, &(lattice_command){ garbage, 1 }, &verdict, &last_error),
        LATTICE_ERR_CORRUPT, "not a");
}
END_TEST

static void note_event(const lattice_event *event, void *trace)
{
    snprintf(strchr(trace, '\0'), 16, "%d%s ", event->kind, event->name);
}

START_TEST(events_tell_what_each_command_changed)
{
    char trace[256] = "";
    lattice_state_free(state);
    assert_ok(lattice_state_new(
        &(lattice_state_options){ sizeof(lattice_state_options), note_event, trace }, &state,
        &last_error));
    assert_ok(APPLY(state, "{'register_node': {'name': 'n1'}}"));
    assert_ok(submit((lattice_job_spec){ 0 }));
    assert_ok(start_on(1, 1, "n1", NULL));
    assert_fails(start_on(1, 1, "n1", NULL), LATTICE_ERR_STATE, "not waiting");
    assert_ok(report(1, "n1", "exited", 0));
    ck_assert_str_eq(trace, "7n1 1 3 6 8n1 ");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_node_goes_to_one_job_at_a_time);
    tcase_add_test(tests, a_start_is_refused_if_it_is_stale_or_the_wrong_size_or_held);
    tcase_add_test(tests, a_quota_refuses_a_job_that_can_never_fit_and_a_start_that_would_pass_it);
    tcase_add_test(tests, each_node_stays_owned_until_it_says_that_the_processes_are_gone);
    tcase_add_test(tests, a_cancelled_job_runs_until_its_first_node_reports);
    tcase_add_test(tests, losing_a_later_node_requeues_only_once_the_script_has_stopped);
    tcase_add_test(tests, a_late_report_of_an_old_attempt_frees_its_node_and_nothing_more);
    tcase_add_loop_test(tests, the_policy_decides_how_often_a_job_is_run, 0,
                        ARRAY_LENGTH(policies));
    tcase_add_test(tests, a_node_that_has_rebooted_has_lost_its_attempt_and_is_free);
    tcase_add_test(tests, a_hold_is_lifted_only_in_its_owners_name);
    tcase_add_test(tests, a_command_of_a_later_release_gets_no_verdict);
    tcase_add_test(tests, events_tell_what_each_command_changed);
}
