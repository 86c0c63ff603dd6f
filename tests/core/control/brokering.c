/* The leader's broker, on the real state and the real scheduler. */
#include "core/control/brokering.h"

#include <stdio.h>

#include "base/memory.h"
#include "core/control/scheduling.h"
#include "proposals.h"

#define MINUTES(count) ((uint64_t)(count)*60000)
#define HOURS(count) MINUTES(60 * (count))

static lattice_state *state;
static struct lattice__liveness liveness;
static struct lattice__scheduling scheduling;
static struct lattice__brokering brokering;
static const struct lattice__log silent;
static size_t command_count;

static void on_event(const lattice_event *event, void *unused)
{
    (void)unused;
    assert_ok(lattice__brokering_on_event(&brokering, event, now_ms, &last_error));
    assert_ok(lattice__scheduling_on_event(&scheduling, event, &last_error));
}

/* A scheduler takes a job to run only if it has started that itself, or finds it running. */
static void mirror(void)
{
    lattice__scheduling_close(&scheduling);
    scheduling = (struct lattice__scheduling){ state, &liveness, { propose } };
    assert_ok(lattice__scheduling_open(&scheduling, now_ms, &last_error));
}

static void lead(void)
{
    lattice__brokering_close(&brokering);
    assert_ok(lattice__brokering_open(&brokering, now_ms, &last_error));
}

static void set_up(void)
{
    now_ms = HOURS(1);
    command_count = 0;
    state = state_with_nodes(4);
    register_cards(state, "n1", "A", "B");
    liveness = (struct lattice__liveness){ state, { propose } };
    brokering = (struct lattice__brokering){ state, &scheduling.scheduler, { propose }, &silent };
    mirror();
    lead();
    state->on_event = on_event;
}

static void tear_down(void)
{
    lattice__brokering_close(&brokering);
    lattice__scheduling_close(&scheduling);
    lattice_state_free(state);
}

static void pass(uint64_t span_ms)
{
    uint64_t end_ms = now_ms + span_ms;
    for (uint64_t due_ms; (due_ms = lattice__brokering_get_deadline_ms(&brokering)) <= end_ms;) {
        now_ms = GREATER(now_ms, due_ms);
        assert_ok(lattice__brokering_step(&brokering, now_ms, &last_error));
        for (size_t i = 0; i < uncommitted_count; i++, command_count++)
            assert_ok(apply(state, uncommitted[i]));
        uncommitted_count = 0;
    }
    now_ms = end_ms;
}

static const struct lattice__allocation *job(uint64_t id)
{
    return lattice__state_allocation(state, id);
}

static const PB(CheckpointStatus) *status_of(uint64_t id)
{
    return job(id)->checkpoints->status;
}

static uint64_t run(const char *node, const char *strategy, const char *more)
{
    uint64_t id = submit_with(state, "'working_dir': '/w', 'checkpoint': {'strategy': '%s'}%s",
                              strategy, more);
    start_attempt(state, id, node, (int)now_ms);
    mirror();
    return id;
}

static void note(uint64_t id, const char *phase, const char *deleted)
{
    assert_ok(
        APPLY(state,
              "{'time_ms': %d, 'note_checkpoint': {'allocation': %d, 'attempt': 1, 'request': "
              "%u, 'phase': '%s', 'deleted': '%s', 'checkpoint': {'path': '/%u', "
              "'start_time_ms': %d}}}",
              (int)now_ms, (int)id, status_of(id)->request, phase, deleted,
              job(id)->checkpoints->count + 1, (int)now_ms - 20000));
}

static void configure(const char *key, const char *value)
{
    assert_ok(APPLY(state, "{'set_config': {'settings': {'%s': '%s'}}}", key, value));
}

static PB(CheckpointAssessment) assessment_of(uint64_t id)
{
    PB(CheckpointAssessment) view;
    assert_ok(lattice__appraisal_view(&brokering, job(id), now_ms, &view, &last_error));
    return view;
}

static void warn_of(const char *node, int faults)
{
    assert_ok(APPLY(state,
                    "{'update_health': {'nodes': {'node': '%s', 'health': {'summary': {'faults': "
                    "%d}}}}}",
                    node, faults));
}

#define assert_asked(id, REASON) \
    ck_assert(status_of(id)->pending &&status_of(id)->reason == PB_ENUM(CHECKPOINT_REASON, REASON))

START_TEST(with_no_job_that_makes_checkpoints_it_never_wakes)
{
    start_attempt(state, submit_with(state, "'name': 'plain'"), "n1", 0);
    warn_of("n1", 1);
    ck_assert_uint_eq(lattice__brokering_get_deadline_ms(&brokering), LATTICE__NO_DEADLINE);
    finish_with(state, run("n2", "auto", ""), 0, (int)now_ms, "");
    pass(MINUTES(1));
    ck_assert_uint_eq(lattice__brokering_get_deadline_ms(&brokering), LATTICE__NO_DEADLINE);
    ck_assert_uint_eq(command_count, 0);
}
END_TEST

START_TEST(a_job_is_asked_when_its_assessment_said_and_a_manual_one_never)
{
    configure("checkpoint.longest_interval", "1h");
    uint64_t id = run("n1", "auto", ""), manual = run("n2", "manual", "");
    ck_assert_uint_eq(assessment_of(id).due_time_ms, now_ms + HOURS(1));
    ck_assert(!assessment_of(id).measured);
    pass(MINUTES(59));
    lead();
    pass(MINUTES(1) - 1);
    ck_assert(!status_of(id)->pending);
    pass(1);
    assert_asked(id, PERIODIC);
    note(id, "done", "");
    ck_assert(assessment_of(id).measured && assessment_of(id).write_ms == 20000);
    ck_assert_uint_eq(assessment_of(id).unsaved_ms, 0);
    ck_assert_uint_eq(status_of(manual)->request, 0);
    assert_contains(assessment_of(manual).message, "manual");
}
END_TEST

START_TEST(suspicion_brings_a_checkpoint_at_once_but_not_one_after_another)
{
    uint64_t id = run("n1", "auto", ""), other = run("n2", "auto", "");
    double sound = assessment_of(id).failures_per_day;
    if (_i)
        believe(state, "B", "suspect", 0, (int)now_ms);
    else
        warn_of("n1", 1);
    pass(0);
    assert_asked(id, RISK);
    ck_assert(!status_of(other)->pending);
    note(id, "done", "");
    ck_assert(assessment_of(id).suspect && assessment_of(id).failures_per_day > 10 * sound);
    warn_of("n1", 2);
    pass(MINUTES(4));
    ck_assert(!status_of(id)->pending);
    pass(MINUTES(1));
    assert_asked(id, RISK);
}
END_TEST

START_TEST(one_is_made_before_the_time_limit)
{
    uint64_t id = run("n1", "auto", ", 'lifecycle': {'walltime_seconds': 1200}");
    ck_assert_int_eq(assessment_of(id).reason, PB_ENUM(CHECKPOINT_REASON, WALLTIME));
    pass(MINUTES(18));
    ck_assert(!status_of(id)->pending);
    pass(MINUTES(1));
    assert_asked(id, WALLTIME);
}
END_TEST

START_TEST(a_job_with_less_time_than_an_evaluation_interval_is_asked_once)
{
    uint64_t id = run("n1", "auto", ", 'lifecycle': {'walltime_seconds': 20}");
    ck_assert_int_eq(assessment_of(id).reason, PB_ENUM(CHECKPOINT_REASON, WALLTIME));
    pass(14000);
    ck_assert(!status_of(id)->pending);
    pass(1000);
    assert_asked(id, WALLTIME);
    note(id, "done", "");
    pass(4000);
    ck_assert_uint_eq(status_of(id)->request, 1);
}
END_TEST

START_TEST(a_waiting_job_of_a_higher_class_shortens_the_interval)
{
    uint64_t id = run("n1", "auto", ", 'lifecycle': {'preemption_class': 1}");
    uint64_t quiet_ms = assessment_of(id).interval_ms;
    submit_with(state, "'lifecycle': {'preemption_class': 9}");
    ck_assert_double_eq(assessment_of(id).demand, 1);
    ck_assert_uint_lt(assessment_of(id).interval_ms, quiet_ms / 2);
}
END_TEST

START_TEST(jobs_take_turns_and_one_that_does_not_answer_loses_its_own)
{
    configure("checkpoint.concurrent_writes", "1");
    configure("checkpoint.longest_interval", "10m");
    uint64_t first = run("n4", "auto", ""), second = run("n2", "auto", ""),
             third = run("n3", "auto", "");
    pass(MINUTES(10));
    ck_assert(status_of(first)->pending && !status_of(second)->pending);
    assert_contains(assessment_of(second).message, "its turn");
    note(first, "done", "");
    pass(1000);
    ck_assert(status_of(second)->pending && !status_of(third)->pending);
    pass(MINUTES(3));
    assert_asked(third, PERIODIC);
}
END_TEST

START_TEST(a_job_that_ignores_requests_is_asked_less_and_less)
{
    configure("checkpoint.longest_interval", "5m");
    uint64_t id = run("n1", "auto", ""), last_ms = now_ms, last_gap_ms = 0;
    for (int i = 0; i < 6; i++) {
        while (!status_of(id)->pending)
            pass(MINUTES(1));
        ck_assert_uint_gt(now_ms - last_ms, last_gap_ms);
        last_gap_ms = now_ms - last_ms;
        last_ms = now_ms;
        note(id, "timed_out", "");
    }
    assert_contains(assessment_of(id).message, "less often");
    note(id, "done", "");
    pass(MINUTES(5));
    assert_asked(id, PERIODIC);
}
END_TEST

START_TEST(an_outage_raises_one_alert_and_afterwards_the_most_exposed_goes_first)
{
    configure("checkpoint.concurrent_writes", "1");
    configure("checkpoint.longest_interval", "10m");
    uint64_t small = run("n2", "auto", ""), large = run("n1", "auto", "");
    note(small, "storage_lost", "");
    note(large, "storage_lost", "");
    uint64_t entries = lattice_state_get_ledger_size(state);
    pass(MINUTES(10));
    lead();
    pass(MINUTES(10));
    ck_assert(!status_of(small)->request && !status_of(large)->request);
    ck_assert_uint_eq(lattice_state_get_ledger_size(state), entries + 1);
    believe(state, "A", "suspect", 0, (int)now_ms);
    note(small, "storage_back", "");
    note(large, "storage_back", "");
    entries = lattice_state_get_ledger_size(state);
    pass(1000);
    ck_assert(status_of(large)->pending && !status_of(small)->pending);
    ck_assert_uint_eq(lattice_state_get_ledger_size(state), entries + 1);
    ck_assert_ptr_null(lattice__state_cursor(state, "checkpoint.outage"));
}
END_TEST

static lattice_status preempt(uint64_t id)
{
    uint64_t heir = submit_with(state, "'lifecycle': {'preemption_class': 9}");
    return APPLY(state,
                 "{'time_ms': %d, 'preempt': {'id': %d, 'attempt': 1, 'for_id': %d, "
                 "'reason': 'priority'}}",
                 (int)now_ms, (int)id, (int)heir);
}

START_TEST(an_outage_puts_off_a_preemption_for_only_so_long)
{
    uint64_t id = run("n1", "manual", "");
    if (_i)
        assert_ok(preempt(id));
    note(id, "storage_lost", "");
    pass(MINUTES(15));
    lead();
    note(id, "storage_lost", "");
    pass(MINUTES(14));
    if (_i)
        ck_assert(lattice__job_stops_after_checkpoint(job(id)));
    else
        ck_assert_int_eq(preempt(id), LATTICE_ERR_STATE);
    pass(MINUTES(2));
    if (!_i)
        assert_ok(preempt(id));
    ck_assert_int_eq(job(id)->cause, PB_ENUM(CAUSE, CHECKPOINT_TIMEOUT));
    ck_assert(!lattice__job_stops_after_checkpoint(job(id)));
}
END_TEST

START_TEST(so_do_outages_that_come_and_go)
{
    uint64_t id = run("n1", "manual", "");
    assert_ok(preempt(id));
    for (int i = 0; i < 6; i++) {
        ck_assert(lattice__job_stops_after_checkpoint(job(id)));
        note(id, "storage_lost", "");
        pass(MINUTES(10));
        note(id, "storage_back", "");
    }
    ck_assert_int_eq(job(id)->cause, PB_ENUM(CAUSE, CHECKPOINT_TIMEOUT));
}
END_TEST

START_TEST(faults_are_learnt_and_outlast_the_leader_in_one_command)
{
    double prior = lattice_broker_get_failure_rate(brokering.engine, "n4");
    believe(state, "A", "quarantined", 0, (int)now_ms);
    assert_ok(APPLY(state, "{'set_liveness': {'node': 'n2', 'state': 'down'}}"));
    assert_ok(APPLY(state, "{'update_health': {'nodes': {'node': 'n3', 'hold': 'evict'}}}"));
    pass(MINUTES(30));
    ck_assert_uint_eq(command_count, 1);
    double learnt = lattice_broker_get_failure_rate(brokering.engine, "n4");
    ck_assert_double_gt(learnt, 3 * prior);
    lead();
    ck_assert_double_eq_tol(lattice_broker_get_failure_rate(brokering.engine, "n4"), learnt,
                            learnt / 100);
}
END_TEST

START_TEST(the_last_checkpoint_before_a_sign_of_a_fault_is_never_thinned_out)
{
    uint64_t id = run("n1", "manual", "");
    for (int i = 0; i < 3; i++) {
        pass(MINUTES(1));
        note(id, "done", "");
    }
    believe(state, "A", "suspect", (int)now_ms - 1, (int)now_ms);
    static const char *const paths[] = { "/1", "/2", "/3" };
    for (int i = 0; i < 3; i++) {
        pass(MINUTES(1));
        note(id, "done", paths[i]);
    }
    ck_assert_uint_eq(job(id)->checkpoints->n_kept, 4);
    ck_assert_str_eq(job(id)->checkpoints->kept[0]->path, "/2");
}
END_TEST

START_TEST(a_live_job_that_resumes_from_anothers_checkpoint_is_known)
{
    static const char *const paths[] = { "/w/7/checkpoint-1-50/", "/w/7/checkpoint-1-50/x",
                                         "/w/x7/checkpoint-1-50", "/w/7/checkpoint-1", "/7/" };
    uint64_t id =
        submit_with(state, "'checkpoint': {'strategy': 'auto', 'resume_from': '%s'}", paths[_i]);
    ck_assert(lattice__brokering_has_resumer(&brokering, 7) == (_i == 0));
    assert_ok(APPLY(state, "{'cancel': {'id': %d}}", (int)id));
    ck_assert(!lattice__brokering_has_resumer(&brokering, 7));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, with_no_job_that_makes_checkpoints_it_never_wakes);
    tcase_add_test(tests, a_job_is_asked_when_its_assessment_said_and_a_manual_one_never);
    tcase_add_loop_test(tests, suspicion_brings_a_checkpoint_at_once_but_not_one_after_another, 0,
                        2);
    tcase_add_test(tests, one_is_made_before_the_time_limit);
    tcase_add_test(tests, a_job_with_less_time_than_an_evaluation_interval_is_asked_once);
    tcase_add_test(tests, a_waiting_job_of_a_higher_class_shortens_the_interval);
    tcase_add_test(tests, jobs_take_turns_and_one_that_does_not_answer_loses_its_own);
    tcase_add_test(tests, a_job_that_ignores_requests_is_asked_less_and_less);
    tcase_add_test(tests, an_outage_raises_one_alert_and_afterwards_the_most_exposed_goes_first);
    tcase_add_loop_test(tests, an_outage_puts_off_a_preemption_for_only_so_long, 0, 2);
    tcase_add_test(tests, so_do_outages_that_come_and_go);
    tcase_add_test(tests, faults_are_learnt_and_outlast_the_leader_in_one_command);
    tcase_add_test(tests, the_last_checkpoint_before_a_sign_of_a_fault_is_never_thinned_out);
    tcase_add_loop_test(tests, a_live_job_that_resumes_from_anothers_checkpoint_is_known, 0, 5);
}
