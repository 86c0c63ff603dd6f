/* Steps and sessions; and holding, requeuing and renaming a job. */
#include "fixture.h"

#include "core/control/launch.h"
#include "core/state/view.h"

#define STATE(NAME) PB_ENUM(ALLOCATION_STATE, NAME)

static lattice_state *state;

static void set_up(void)
{
    state = state_with_nodes(2);
}

static void tear_down(void)
{
    assert_consistent(state);
    lattice_state_free(state);
}

static const struct lattice__allocation *job(uint64_t id)
{
    return lattice__state_allocation(state, id);
}

static void run_with(const char *spec)
{
    start_attempt(state, submit_with(state, "%s", spec), "n1", 0);
}

static lattice_status start_step(const char *more)
{
    return APPLY(state,
                 "{'start_step': {'id': 1, 'attempt': %u, 'step': {'nodes': [0], 'tasks': [1], "
                 "'step': {'name': 's'}%s}}}",
                 job(1)->attempt, more);
}

static lattice_status end_step(uint32_t number, int time_ms, const char *more)
{
    return APPLY(state,
                 "{'time_ms': %d, 'end_step': {'id': {'allocation': 1, 'attempt': 1, 'step': %u}, "
                 "'end': {'state': 'Failed'%s}}}",
                 time_ms, number, more);
}

static void finish_as(const char *kind)
{
    assert_ok(APPLY(state, "{'finish': {'id': 1, 'attempt': %u, 'outcome': {'kind': '%s'}}}",
                    job(1)->attempt, kind));
}

static void preempt(void)
{
    assert_ok(APPLY(state, "{'preempt': {'id': 1, 'attempt': %u, 'reason': 'reservation'}}",
                    job(1)->attempt));
}

START_TEST(a_job_keeps_the_steps_that_run_and_those_that_ended_last)
{
    run_with("");
    uint64_t bytes = 0;
    assert_ok(start_step(""));
    for (int i = 1; i <= 2000; i++) {
        assert_ok(start_step(""));
        assert_ok(end_step((uint32_t)i, i, ""));
        bytes = i == 1000 ? state->records->stored_bytes : bytes;
    }
    ck_assert_uint_eq(state->records->stored_bytes, bytes);
    ck_assert_uint_eq(job(1)->step_count, 2001);
    ck_assert_uint_eq(job(1)->kept_step_count, LATTICE__MOST_ENDED_STEPS + 1);
    assert_ok(end_step(0, 3000, ", 'exit_code': 7"));
    ck_assert_int_eq(lattice__job_step(job(1), 0)->step->exit_code, 7);
    ck_assert_ptr_null(lattice__job_step(job(1), 2001 - LATTICE__MOST_ENDED_STEPS));
    assert_fails(end_step(0, 3001, ""), LATTICE_ERR_STATE, "not running");
}
END_TEST

START_TEST(so_many_steps_run_at_once_and_all_go_with_their_attempt)
{
    run_with("");
    for (int i = 0; i < LATTICE__MOST_RUNNING_STEPS; i++)
        assert_ok(start_step(""));
    assert_fails(start_step(""), LATTICE_ERR_LIMIT, "too many steps");
    finish_as("lost");
    ck_assert_uint_eq(job(1)->kept_step_count, LATTICE__MOST_ENDED_STEPS);
    ck_assert_int_eq(job(1)->steps[0]->step->state, STATE(CANCELLED));
    assert_fails(start_step(""), LATTICE_ERR_STATE, "not running yet");

    start_attempt(state, 1, "n2", 0);
    assert_ok(start_step(""));
    ck_assert_uint_eq(job(1)->kept_step_count, 1);
    ck_assert_uint_eq(job(1)->steps[0]->step->number, LATTICE__MOST_RUNNING_STEPS);
    assert_fails(end_step(LATTICE__MOST_RUNNING_STEPS, 0, ""), LATTICE_ERR_STATE, "not running");
}
END_TEST

START_TEST(a_step_that_is_not_on_its_jobs_nodes_or_ends_oddly_is_refused)
{
    run_with("");
    assert_fails(start_step(", 'root': 1"), LATTICE_ERR_INVALID, "not on the job's nodes");
    assert_fails(start_step(", 'gpu_counts': [2], 'gpus': [0]"), LATTICE_ERR_INVALID, "not on");
    assert_ok(start_step(""));
    assert_fails(end_step(0, 0, ", 'exit_code': -1"), LATTICE_ERR_INVALID, "cannot end");
    assert_ok(APPLY(state, "{'cancel': {'id': 1}}"));
    assert_fails(start_step(""), LATTICE_ERR_STATE, "being stopped");
}
END_TEST

START_TEST(a_restore_gives_out_no_number_of_a_step_again)
{
    run_with("");
    assert_ok(APPLY(state, "{'time_ms': 5001, 'found': {'backup_time_ms': 1, 'ledger_key': '%s'}}",
                    "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA="));
    assert_ok(start_step(""));
    ck_assert_uint_gt(job(1)->steps[0]->step->number, 5000);
}
END_TEST

START_TEST(a_session_ends_with_the_code_of_its_step_unless_that_left_processes)
{
    run_with("'session': 'for_step', 'lifecycle': {'requeue': 'always'}");
    assert_ok(start_step(", 'ends_session': true"));
    assert_ok(start_step(", 'ends_session': true"));
    assert_ok(end_step(0, 0, ", 'exit_code': 129, 'left_processes': true"));
    ck_assert(!job(1)->cause);
    assert_ok(end_step(1, 0, ", 'exit_code': 3"));
    finish_as("stopped");
    ck_assert_int_eq(job(1)->state, STATE(FAILED));
    ck_assert_int_eq(job(1)->exit_code, 3);
}
END_TEST

START_TEST(a_session_whose_step_was_stopped_by_the_time_limit_has_timed_out)
{
    run_with("'session': 'for_step'");
    assert_ok(start_step(", 'ends_session': true"));
    assert_ok(end_step(0, 0, ", 'exit_code': 143, 'signal': 15"));
    finish_as("timed_out");
    ck_assert_int_eq(job(1)->cause, PB_ENUM(CAUSE, WALLTIME_EXCEEDED));
}
END_TEST

START_TEST(a_session_comes_back_after_a_preemption_but_not_after_the_loss_of_a_node)
{
    run_with("'session': 'held'");
    assert_ok(start_step(", 'ends_session': true"));
    preempt();
    assert_ok(end_step(0, 0, ", 'exit_code': 143"));
    finish_as("stopped");
    ck_assert_int_eq(job(1)->state, STATE(SUSPENDED));
    start_attempt(state, 1, "n1", 0);
    finish_as("lost");
    ck_assert_int_eq(job(1)->state, STATE(FAILED));
}
END_TEST

START_TEST(a_session_that_is_ended_does_not_come_back)
{
    run_with("'session': 'held'");
    preempt();
    assert_ok(APPLY(state, "{'end_session': {'id': 1}}"));
    finish_as("stopped");
    ck_assert_int_eq(job(1)->state, STATE(COMPLETED));
    submit_with(state, "'session': 'held'");
    assert_ok(APPLY(state, "{'end_session': {'id': 2}}"));
    ck_assert_int_eq(job(2)->state, STATE(CANCELLED));
    submit_with(state, "%s", "");
    assert_fails(APPLY(state, "{'end_session': {'id': 3}}"), LATTICE_ERR_INVALID, "not a session");
}
END_TEST

START_TEST(a_session_that_is_ended_while_a_fault_stops_it_keeps_that_reason_and_stays_away)
{
    register_cards(state, "n1", "a", "b");
    run_with(_i ? "'session': 'held', 'lifecycle': {'requeue': 'always'}"
                : "'session': 'for_step', 'lifecycle': {'requeue': 'never'}");
    believe(state, "a", "Quarantined", 0, 0);
    assert_ok(APPLY(state, "{'end_session': {'id': 1}}"));
    assert_ok(APPLY(state,
                    "{'finish': {'id': 1, 'attempt': 1, 'outcome': {'kind': 'stopped', "
                    "'never_started': %s}}}",
                    _i ? "false" : "true"));
    ck_assert_int_eq(job(1)->state, STATE(FAILED));
    ck_assert_int_eq(job(1)->cause, PB_ENUM(CAUSE, GPU_QUARANTINED));
}
END_TEST

static uint32_t step_wait_seconds(void)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    struct lattice__launch_site site = { state, "test" };
    return lattice__launch_describe(&site, &arena, job(1), lattice__state_node(state, "n1"))
        .step_wait_seconds;
}

START_TEST(a_session_for_a_step_waits_only_so_long_in_any_attempt_until_it_has_had_one)
{
    run_with("'session': 'for_step'");
    for (int i = 0; i < 2; i++) {
        ck_assert_uint_gt(step_wait_seconds(), 0);
        if (i)
            assert_ok(start_step(""));
        preempt();
        finish_as("stopped");
        start_attempt(state, 1, "n1", 0);
    }
    ck_assert_uint_eq(step_wait_seconds(), 0);
}
END_TEST

START_TEST(a_requeue_holds_even_if_the_script_then_succeeds_and_uses_up_no_retry)
{
    run_with("'lifecycle': {'max_requeues': 1}");
    for (int i = 0; i < 3; i++) {
        assert_ok(APPLY(state, "{'requeue': {'id': 1}}"));
        finish_with(state, 1, 0, 0, "");
        start_attempt(state, 1, "n1", 0);
    }
    assert_ok(APPLY(state, "{'hold_job': {'id': 1}}"));
    finish_as("lost");
    ck_assert(job(1)->state == STATE(PENDING) && job(1)->is_held);
}
END_TEST

START_TEST(a_requeue_undoes_no_cancel_and_no_choice_of_never)
{
    run_with("");
    assert_ok(APPLY(state, "{'requeue': {'id': 1, 'hold': true}}"));
    assert_ok(APPLY(state, "{'cancel': {'id': 1}}"));
    assert_fails(APPLY(state, "{'requeue': {'id': 1}}"), LATTICE_ERR_STATE, "for good");
    finish_as("stopped");
    assert_fails(APPLY(state, "{'requeue': {'id': 1}}"), LATTICE_ERR_STATE, "ended as Cancelled");
    run_with("'lifecycle': {'requeue': 'never'}");
    assert_fails(APPLY(state, "{'requeue': {'id': 2}}"), LATTICE_ERR_STATE, "never");
}
END_TEST

START_TEST(a_held_task_gives_its_place_in_the_throttle_to_the_next)
{
    submit_with(state, "'task_group': {'indices': '0-2', 'concurrency': 1}");
    assert_ok(APPLY(state, "{'hold_job': {'id': 1}}"));
    ck_assert(job(1)->blocker && !job(2)->blocker && job(3)->blocker);
    assert_ok(APPLY(state, "{'hold_job': {'id': 1, 'whole_array': true}}"));
    ck_assert(job(2)->is_held && job(3)->is_held);
    assert_ok(APPLY(state, "{'release': {'id': 1, 'whole_array': true}}"));
    ck_assert(!job(1)->blocker && job(2)->blocker && !job(3)->is_held);
}
END_TEST

START_TEST(one_task_of_an_array_can_be_renamed_and_keeps_that_through_a_snapshot)
{
    submit_with(state, "'name': 'old', 'comment': 'note', 'task_group': {'indices': '0-2'}");
    assert_ok(APPLY(state, "{'update': {'set': {'id': 2, 'name': 'new'}}}"));
    assert_fails(APPLY(state, "{'update': {'set': {'id': 2, 'name': ''}}}"), LATTICE_ERR_INVALID,
                 "name");
    lattice_command snapshot = snapshot_of(state);
    assert_ok(lattice_state_restore(state, snapshot.data, snapshot.size, &last_error));
    lattice_free(snapshot.data);
    ck_assert_str_eq(lattice__job_name(job(2)), "new");
    ck_assert_str_eq(job(2)->labels->comment, "note");
    ck_assert_str_eq(lattice__job_name(job(3)), "old");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_job_keeps_the_steps_that_run_and_those_that_ended_last);
    tcase_add_test(tests, so_many_steps_run_at_once_and_all_go_with_their_attempt);
    tcase_add_test(tests, a_step_that_is_not_on_its_jobs_nodes_or_ends_oddly_is_refused);
    tcase_add_test(tests, a_restore_gives_out_no_number_of_a_step_again);
    tcase_add_test(tests, a_session_ends_with_the_code_of_its_step_unless_that_left_processes);
    tcase_add_test(tests, a_session_whose_step_was_stopped_by_the_time_limit_has_timed_out);
    tcase_add_test(tests, a_session_comes_back_after_a_preemption_but_not_after_the_loss_of_a_node);
    tcase_add_test(tests, a_session_that_is_ended_does_not_come_back);
    tcase_add_loop_test(
        tests, a_session_that_is_ended_while_a_fault_stops_it_keeps_that_reason_and_stays_away, 0,
        2);
    tcase_add_test(tests,
                   a_session_for_a_step_waits_only_so_long_in_any_attempt_until_it_has_had_one);
    tcase_add_test(tests, a_requeue_holds_even_if_the_script_then_succeeds_and_uses_up_no_retry);
    tcase_add_test(tests, a_requeue_undoes_no_cancel_and_no_choice_of_never);
    tcase_add_test(tests, a_held_task_gives_its_place_in_the_throttle_to_the_next);
    tcase_add_test(tests, one_task_of_an_array_can_be_renamed_and_keeps_that_through_a_snapshot);
}
