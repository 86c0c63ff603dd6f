/* launch.h and the client's calls about running jobs, on a local cluster of two nodes. */
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../support/test.h"

#include <lattice/cluster.h>
#include <lattice/launch.h>

enum {
    TOO_MUCH_BYTES = 3 << 20
};

static lattice_cluster_options cluster = { sizeof(cluster), scratch_directory, TEST_PROGRAM_DIR,
                                           .nodes = 2 };
static lattice_client *client;
static uint64_t session;

static void bring_up(void)
{
    make_scratch_directory();
    last_error = (lattice_error){ 0 };
    assert_ok(lattice_cluster_up(&cluster, &last_error));
    ck_assert_str_eq(last_error.message, "");
}

static void bring_down(void)
{
    assert_ok(lattice_cluster_down(&cluster, &last_error));
    remove_scratch_directory();
}

static lattice_job_state wait_for_start(uint64_t id)
{
    lattice_job *job;
    assert_ok(lattice_client_wait_for_start(client, id, 0, &job, &last_error));
    lattice_job_state state = job->state;
    lattice_job_free(job);
    return state;
}

static uint64_t submit_session(void)
{
    lattice_job_spec spec = { sizeof(spec), .working_dir = "/", .flags = LATTICE_JOB_SESSION };
    uint64_t id;
    assert_ok(lattice_client_submit(client, &spec, &id, &last_error));
    return id;
}

static void set_up(void)
{
    char *endpoint;
    assert_ok(lattice_cluster_dup_endpoint(scratch_directory, &endpoint, &last_error));
    lattice_client_options options = { sizeof(options), endpoint, "", "/dev/null" };
    assert_ok(lattice_client_new(&options, &client, &last_error));
    lattice_free(endpoint);
    session = submit_session();
    ck_assert_int_eq(wait_for_start(session), LATTICE_JOB_RUNNING);
}

static void tear_down(void)
{
    assert_ok(lattice_client_end_session(client, session, 0, &last_error));
    lattice_client_free(client);
}

static lattice_step *launch(const char *script, uint64_t flags)
{
    lattice_step_spec spec = { sizeof(spec), (const char *[]){ "/bin/sh", "-c", script, NULL },
                               .flags = flags };
    lattice_step *step;
    assert_ok(lattice_step_new(client, session, &spec, &step, &last_error));
    return step;
}

static const lattice_step_event *expect(lattice_step *step, lattice_step_event_kind kind)
{
    const lattice_step_event *event;
    assert_ok(lattice_step_wait(step, 0, &event, &last_error));
    ck_assert_msg(event->kind == kind, "got an event of kind %d: %s", event->kind, event->data);
    return event;
}

START_TEST(input_is_taken_up_to_a_limit_and_an_event_asks_for_more)
{
    lattice_step *step = launch("wc -c; exit 3", _i ? LATTICE_STEP_DIRECT : 0);
    char *bytes = calloc(1, TOO_MUCH_BYTES);
    size_t taken;
    assert_ok(lattice_step_write(step, bytes, TOO_MUCH_BYTES, &taken, &last_error));
    ck_assert(taken >= 1 << 19 && taken < TOO_MUCH_BYTES);
    expect(step, LATTICE_STEP_STARTED);
    for (size_t left = TOO_MUCH_BYTES - taken; left; left -= taken) {
        expect(step, LATTICE_STEP_WRITABLE);
        assert_ok(lattice_step_write(step, bytes, left, &taken, &last_error));
        ck_assert_uint_gt(taken, 0);
    }
    free(bytes);
    assert_ok(lattice_step_close_input(step, &last_error));
    assert_fails(lattice_step_write(step, "x", 1, &taken, &last_error), LATTICE_ERR_STATE,
                 "closed");

    const lattice_step_event *event = expect(step, LATTICE_STEP_OUTPUT);
    ck_assert_int_eq(strtol(event->data, NULL, 10), TOO_MUCH_BYTES);
    event = expect(step, LATTICE_STEP_ENDED);
    ck_assert(event->state == LATTICE_JOB_FAILED && event->exit_code == 3 && event->rank == 0);
    assert_fails(lattice_step_wait(step, 0, &event, &last_error), LATTICE_ERR_STATE, "has ended");
    lattice_step_free(step);
}
END_TEST

START_TEST(waits_go_on_after_a_timeout_and_after_an_interrupt)
{
    lattice_step *step = launch("echo up; exec sleep 1000", 0);
    expect(step, LATTICE_STEP_STARTED);
    expect(step, LATTICE_STEP_OUTPUT);
    const lattice_step_event *event;
    assert_fails(lattice_step_wait(step, 1, &event, &last_error), LATTICE_ERR_TIMEOUT, "no event");

    int ends[2];
    ck_assert(pipe(ends) == 0 && write(ends[1], "", 1) == 1);
    lattice_client_set_interrupt_fd(client, ends[0]);
    assert_fails(lattice_step_wait(step, 0, &event, &last_error), LATTICE_ERR_CANCELLED,
                 "interrupted");
    assert_fails(lattice_client_wait(client, session, 0, NULL, &last_error), LATTICE_ERR_CANCELLED,
                 "interrupted");
    assert_ok(
        lattice_client_signal(client, session, SIGUSR1, LATTICE_SIGNAL_STEPS, 0, &last_error));
    lattice_client_set_interrupt_fd(client, -1);
    ck_assert_uint_eq(expect(step, LATTICE_STEP_ENDED)->signal, SIGUSR1);
    lattice_step_free(step);
}
END_TEST

START_TEST(a_step_can_be_hung_up_before_and_after_its_start)
{
    lattice_step *step = launch("exec sleep 1000", 0);
    if (_i)
        expect(step, LATTICE_STEP_STARTED);
    assert_ok(lattice_step_hang_up(step, &last_error));
    ck_assert_int_eq(expect(step, LATTICE_STEP_ENDED)->state, LATTICE_JOB_CANCELLED);
    lattice_step_free(step);
}
END_TEST

START_TEST(a_reader_that_has_gone_is_an_error_and_no_signal)
{
    int ends[2];
    ck_assert(pipe(ends) == 0 && close(ends[0]) == 0);
    lattice_step *step = launch("echo lost", 0);
    assert_ok(lattice_step_set_streams(step, -1, ends[1], -1, 0, &last_error));
    expect(step, LATTICE_STEP_STARTED);
    const lattice_step_event *event;
    assert_fails(lattice_step_wait(step, 0, &event, &last_error), LATTICE_ERR_SYSTEM,
                 "Broken pipe");
    ck_assert_int_eq(fcntl(ends[1], F_GETFL) & O_NONBLOCK, 0);
    lattice_step_free(step);
}
END_TEST

START_TEST(an_escape_names_its_step_and_no_rank)
{
    int ends[2];
    ck_assert(pipe(ends) == 0 && write(ends[1], "~.", 2) == 2);
    lattice_step *steps[] = { launch("cat", 0), launch("cat", 0) };
    expect(steps[0], LATTICE_STEP_STARTED);
    assert_ok(
        lattice_step_set_streams(steps[1], ends[0], -1, -1, LATTICE_STREAMS_ESCAPES, &last_error));
    expect(steps[1], LATTICE_STEP_STARTED);
    const lattice_step_event *event = expect(steps[1], LATTICE_STEP_ESCAPE);
    ck_assert(*event->data == '.' && event->step == 1 && event->rank == -1);
    lattice_step_free(steps[0]);
    lattice_step_free(steps[1]);
}
END_TEST

START_TEST(a_first_node_counts_without_its_flag)
{
    lattice_step_spec spec = { sizeof(spec), (const char *[]){ "true", NULL }, .first_node = 1 };
    lattice_step *step;
    const lattice_step_event *event;
    assert_ok(lattice_step_new(client, session, &spec, &step, &last_error));
    assert_fails(lattice_step_wait(step, 0, &event, &last_error), LATTICE_ERR_INVALID, "only 0");
    lattice_step_free(step);
}
END_TEST

START_TEST(a_bad_spec_or_a_lack_of_memory_makes_no_step)
{
    lattice_step *step = NULL;
    lattice_step_spec spec = { sizeof(spec), (const char *[]){ "true", NULL }, .pmi = 9,
                               .flags = LATTICE_STEP_INHERIT_UMASK | LATTICE_STEP_INHERIT_LIMITS };
    assert_fails(lattice_step_new(client, session, &spec, &step, &last_error), LATTICE_ERR_INVALID,
                 "PMI");
    spec.pmi = LATTICE_OFFER_NONE;
    for (size_t successes = 0; !step; successes++) {
        fail_allocation_after(successes);
        lattice_status status = lattice_step_new(client, session, &spec, &step, &last_error);
        ck_assert_int_eq(status, allocation_failed() ? LATTICE_ERR_NOMEM : LATTICE_OK);
    }
    expect(step, LATTICE_STEP_STARTED);
    ck_assert_uint_eq(expect(step, LATTICE_STEP_ENDED)->step, 0);
    lattice_step_free(step);
}
END_TEST

START_TEST(a_requeued_job_passes_a_held_session_which_is_then_ended)
{
    lattice_job *job;
    lattice_job_spec spec = { sizeof(spec), .command = (const char *[]){ "sleep", "1000", NULL },
                              .working_dir = scratch_directory };
    uint64_t other;
    assert_ok(lattice_client_submit(client, &spec, &other, &last_error));
    ck_assert_int_eq(wait_for_start(other), LATTICE_JOB_RUNNING);
    uint64_t waiting = submit_session();
    assert_ok(lattice_client_hold(client, waiting, &last_error));
    assert_ok(lattice_client_requeue(client, other, 0, &last_error));
    for (uint32_t attempt = 1; attempt == 1; lattice_job_free(job)) {
        assert_ok(lattice_client_wait_for_start(client, other, 0, &job, &last_error));
        attempt = job->attempt;
    }
    assert_fails(lattice_client_wait_for_start(client, waiting, 50, &job, &last_error),
                 LATTICE_ERR_TIMEOUT, "has not started");
    assert_ok(lattice_client_end_session(client, waiting, 0, &last_error));
    ck_assert_int_eq(wait_for_start(waiting), LATTICE_JOB_CANCELLED);
    assert_ok(lattice_client_cancel(client, other, &last_error));
}
END_TEST

static lattice_call *begin_call(const char *method, uint64_t id, uint32_t flags)
{
    char request[48];
    snprintf(request, sizeof(request), "{\"id\": %" PRIu64 "}", id);
    lattice_call *call;
    assert_ok(lattice_call_new(client, method, request, flags, &call, &last_error));
    return call;
}

static lattice_status await_reply(lattice_call *call, const char **reply)
{
    for (;;) {
        lattice_status status = lattice_call_next_reply(call, reply, &last_error);
        if (status != LATTICE_OK || *reply || lattice_call_is_over(call))
            return status;
        while (!lattice_client_next_news(client)) {
            struct pollfd ready = { lattice_client_get_fd(client), POLLIN };
            poll(&ready, 1, lattice_client_get_timeout_ms(client));
            assert_ok(lattice_client_process(client, &last_error));
        }
    }
}

START_TEST(calls_that_do_not_block_go_on_beside_each_other)
{
    const char *reply;
    lattice_call *watch = begin_call("Watch", session, LATTICE_CALL_STREAM);
    lattice_call *refused = begin_call("GetAllocation", 999999, 0);
    lattice_call_free(begin_call("Watch", session, LATTICE_CALL_STREAM));
    assert_ok(await_reply(watch, &reply));
    assert_contains(reply, "Running");
    assert_fails(await_reply(refused, &reply), LATTICE_ERR_NOT_FOUND, "999999");
    lattice_call_free(refused);

    assert_ok(lattice_client_end_session(client, session, 0, &last_error));
    bool has_completed = false;
    while (await_reply(watch, &reply) == LATTICE_OK && reply)
        has_completed = strstr(reply, "Completed");
    ck_assert(has_completed && lattice_call_is_over(watch));
    lattice_call_free(watch);
}
END_TEST

START_TEST(a_lack_of_memory_fails_a_call_and_no_later_one)
{
    for (size_t successes = 0;; successes++) {
        lattice_call *call = NULL;
        const char *reply;
        fail_allocation_after(successes);
        lattice_status status = lattice_call_new(client, "GetCaller", NULL, 0, &call, &last_error);
        bool has_failed = allocation_failed();
        if (status == LATTICE_OK)
            status = await_reply(call, &reply);
        lattice_call_free(call);
        ck_assert(status == LATTICE_OK || (has_failed && status == LATTICE_ERR_NOMEM));
        if (!has_failed)
            break;
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_unchecked_fixture(tests, bring_up, bring_down);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, input_is_taken_up_to_a_limit_and_an_event_asks_for_more, 0, 2);
    tcase_add_test(tests, waits_go_on_after_a_timeout_and_after_an_interrupt);
    tcase_add_loop_test(tests, a_step_can_be_hung_up_before_and_after_its_start, 0, 2);
    tcase_add_test(tests, a_reader_that_has_gone_is_an_error_and_no_signal);
    tcase_add_test(tests, an_escape_names_its_step_and_no_rank);
    tcase_add_test(tests, a_first_node_counts_without_its_flag);
    tcase_add_test(tests, a_bad_spec_or_a_lack_of_memory_makes_no_step);
    tcase_add_test(tests, a_requeued_job_passes_a_held_session_which_is_then_ended);
    tcase_add_test(tests, calls_that_do_not_block_go_on_beside_each_other);
    tcase_add_test(tests, a_lack_of_memory_fails_a_call_and_no_later_one);
}
