#include "workloads.h"

#define EXITED_WELL "'kind': 'exited', 'exit_code': 0"

static void run(const char *more)
{
    start_attempt(
        state,
        submit_with(state, "'working_dir': '/w', 'checkpoint': {'strategy': 'manual'}%s", more),
        "n1", 0);
}

static void note(const char *phase, const char *path, int time_ms)
{
    assert_ok(APPLY(
        state,
        "{'time_ms': %d, 'note_checkpoint': {'allocation': 1, 'attempt': %u, 'request': "
        "%u, 'phase': '%s', 'checkpoint': {'path': '%s', 'start_time_ms': %d}}}",
        time_ms, job(1)->attempt, job(1)->checkpoints->status->request, phase, path, time_ms));
    restart_state(state);
}

static lattice_status preempt(const char *reason)
{
    uint64_t heir = submit_with(state, "'lifecycle': {'preemption_class': 9}");
    return APPLY(state, "{'preempt': {'id': 1, 'attempt': %u, 'for_id': %d, 'reason': '%s'}}",
                 job(1)->attempt, (int)heir, reason);
}

static const char *resumes_on(const char *node, int time_ms)
{
    start_attempt(state, 1, node, time_ms);
    const PB(Checkpoint) *resume = launch_on(1, node).checkpoint->resume;
    return resume ? resume->path : "afresh";
}

START_TEST(a_preempted_job_is_stopped_only_after_its_checkpoint_and_resumes_from_it)
{
    run("");
    ck_assert_str_eq(launch_on(1, "n1").checkpoint->directory, "/w/lattice-checkpoints/1");
    assert_ok(preempt("priority"));
    assert_shown(1, CHECKPOINTING);
    ck_assert(!assignment_on("n1")->stop && assignment_on("n1")->checkpoint->stops);
    note("done", "/a", 5);
    ck_assert(assignment_on("n1")->stop && !assignment_on("n1")->checkpoint);
    ck_assert_str_eq(assignment_on("n1")->last_checkpoint, "/a");
    report(1, "n1", _i ? EXITED_WELL : "'kind': 'stopped'", 6);
    assert_shown(1, SUSPENDED);
    ck_assert_str_eq(resumes_on("n2", 7), "/a");
}
END_TEST

START_TEST(one_that_is_noted_as_changed_counts_though_the_job_leaves_a_second_request_open)
{
    run("");
    assert_ok(preempt("priority"));
    assert_ok(APPLY(state, "{'note_checkpoint': {'allocation': 1, 'attempt': 1, 'phase': 'done', "
                           "'message': 'changed', 'checkpoint': {'path': '/a'}}}"));
    ck_assert(!assignment_on("n1")->stop);
    ck_assert_str_eq(job(1)->checkpoints->status->message, "changed");
    report(1, "n1", EXITED_WELL, 6);
    assert_shown(1, SUSPENDED);
    ck_assert_str_eq(resumes_on("n2", 7), "/a");
    assert_ok(preempt("priority"));
    ck_assert_str_eq(job(1)->checkpoints->status->message, "");
}
END_TEST

START_TEST(a_job_that_finishes_instead_of_making_its_checkpoint_has_completed)
{
    run("");
    assert_ok(preempt("priority"));
    report(1, "n1", EXITED_WELL, 1);
    assert_shown(1, COMPLETED);
}
END_TEST

START_TEST(a_job_that_ignores_the_request_is_killed_and_uses_up_its_requeues)
{
    run(", 'lifecycle': {'max_requeues': 1}");
    for (int attempt = 1; attempt <= 2; attempt++) {
        if (attempt == 2)
            ck_assert_str_eq(resumes_on("n1", 0), "afresh");
        assert_ok(preempt("priority"));
        note("timed_out", "", 0);
        ck_assert(assignment_on("n1")->stop);
        report(1, "n1", "'kind': 'stopped'", 0);
    }
    assert_shown(1, FAILED);
    ck_assert_str_eq(view(1).reason, "checkpoint_timeout");
}
END_TEST

START_TEST(a_checkpoint_in_the_grace_counts)
{
    run("");
    assert_ok(preempt("priority"));
    note("timed_out", "", 1);
    note("done", "/late", 2);
    ck_assert(assignment_on("n1")->stop);
    report(1, "n1", "'kind': 'stopped'", 3);
    assert_shown(1, SUSPENDED);
    ck_assert_str_eq(resumes_on("n1", 4), "/late");
}
END_TEST

START_TEST(a_cancel_a_failed_node_and_the_time_limit_do_not_wait)
{
    run("");
    assert_ok(preempt("priority"));
    if (_i == 2) {
        report(1, "n1", "'kind': 'timed_out'", 1);
        ck_assert_str_eq(view(1).reason, "walltime_exceeded");
        return;
    }
    assert_ok(APPLY(
        state, _i ? "{'cancel': {'id': 1}}"
                  : "{'add_hold': {'nodes': 'n1', 'hold': {'owner': 'o', 'kind': 'disable'}}}"));
    ck_assert(assignment_on("n1")->stop && !assignment_on("n1")->checkpoint);
}
END_TEST

START_TEST(without_storage_only_a_claim_preempts_and_its_victim_fails)
{
    run("");
    note("storage_lost", "", 0);
    ck_assert_int_eq(preempt("priority"), LATTICE_ERR_STATE);
    assert_ok(preempt("claim"));
    ck_assert(assignment_on("n1")->stop);
    report(1, "n1", "'kind': 'stopped'", 1);
    assert_shown(1, FAILED);
}
END_TEST

START_TEST(urgent_drains_cost_no_requeues)
{
    run(", 'lifecycle': {'max_requeues': 1}");
    static const char *const nodes[] = { "n1", "n2", "n3", "n4" };
    for (int i = 0; i < 3; i++) {
        assert_ok(APPLY(state,
                        "{'add_hold': {'urgent': true, 'nodes': '%s', 'hold': {'owner': 'o', "
                        "'kind': 'drain'}}}",
                        nodes[i]));
        assert_shown(1, CHECKPOINTING);
        char path[] = { '/', (char)('a' + i), '\0' };
        note("done", path, 10 * i + 1);
        report(1, nodes[i], EXITED_WELL, 10 * i + 2);
        ck_assert_str_eq(resumes_on(nodes[i + 1], 10 * i + 3), path);
    }
}
END_TEST

START_TEST(a_repeated_report_is_recorded_once_even_after_its_checkpoint_was_deleted)
{
    run("");
    note("done", "/a", 1);
    note("done", "/b", 2);
    assert_ok(
        APPLY(state, "{'note_checkpoint': {'allocation': 1, 'attempt': 1, 'deleted': '/a'}}"));
    note("done", "/a", 1);
    note("done", "/b", 2);
    ck_assert_uint_eq(lattice_state_get_ledger_size(state), 2);
    ck_assert_uint_eq(job(1)->checkpoints->n_kept, 1);
    ck_assert_uint_eq(view(1).checkpoint->last->number, 2);
}
END_TEST

START_TEST(a_quarantine_requeues_a_job_from_before_the_onset)
{
    register_cards(state, "n1", "a0", "a1");
    run("");
    note("done", "/before", 10);
    note("done", "/after", 30);
    believe(state, "a1", "Quarantined", 20, 40);
    report(1, "n1", "'kind': 'stopped'", 41);
    ck_assert_str_eq(resumes_on("n2", 50), "/before");
}
END_TEST

START_TEST(exposure_is_inherited_through_any_number_of_attempts)
{
    register_cards(state, "n1", "a0", "a1");
    register_cards(state, "n2", "b0", "b1");
    run("");
    note("done", "/before", 10);
    for (int i = 0; i < 20; i++) {
        char path[] = { '/', (char)('a' + i), '\0' };
        assert_ok(APPLY(state, "{'requeue': {'id': 1}}"));
        note("done", path, 30 + 10 * i);
        report(1, i ? "n2" : "n1", "'kind': 'stopped'", 31 + 10 * i);
        ck_assert_str_eq(resumes_on("n2", 32 + 10 * i), path);
    }
    ck_assert_uint_eq(lattice__job_exposed_ms(job(1), "a1", 500, 0), LATTICE__NEVER_EXPOSED);
    believe(state, "a1", "Quarantined", 20, 1000);
    ck_assert_str_eq(lattice__job_resume_point(state, job(1))->path, "/before");
}
END_TEST

START_TEST(another_jobs_checkpoint_serves_until_it_has_its_own)
{
    submit_with(state, "'checkpoint': {'protocol': 'shmem', 'resume_from': '/theirs'}");
    ck_assert_str_eq(resumes_on("n1", 0), "/theirs");
    note("done", "/own", 1);
    report(1, "n1", "'kind': 'lost'", 2);
    ck_assert_str_eq(resumes_on("n2", 3), "/own");
}
END_TEST

void add_checkpoint_tests(TCase *tests)
{
    tcase_add_loop_test(
        tests, a_preempted_job_is_stopped_only_after_its_checkpoint_and_resumes_from_it, 0, 2);
    tcase_add_test(tests, a_job_that_finishes_instead_of_making_its_checkpoint_has_completed);
    tcase_add_test(tests,
                   one_that_is_noted_as_changed_counts_though_the_job_leaves_a_second_request_open);
    tcase_add_test(tests, a_job_that_ignores_the_request_is_killed_and_uses_up_its_requeues);
    tcase_add_test(tests, a_checkpoint_in_the_grace_counts);
    tcase_add_loop_test(tests, a_cancel_a_failed_node_and_the_time_limit_do_not_wait, 0, 3);
    tcase_add_test(tests, without_storage_only_a_claim_preempts_and_its_victim_fails);
    tcase_add_test(tests, urgent_drains_cost_no_requeues);
    tcase_add_test(tests, a_repeated_report_is_recorded_once_even_after_its_checkpoint_was_deleted);
    tcase_add_test(tests, a_quarantine_requeues_a_job_from_before_the_onset);
    tcase_add_test(tests, exposure_is_inherited_through_any_number_of_attempts);
    tcase_add_test(tests, another_jobs_checkpoint_serves_until_it_has_its_own);
}
