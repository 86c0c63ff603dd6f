/* How a step ends. */
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "fixture.h"
#include "system/runtime/step_files.h"

#define SAY_PID_AND_SLEEP "echo $$; exec sleep 300"

/* For a script that prints one process id in each rank. */
static void start_and_await_ranks(void)
{
    start();
    AWAIT_OUTPUT("\n", plan.n_rank_nodes);
}

static void await_death_of_ranks(void)
{
    for (char *at = client.out.data; *at; at++) {
        long pid = strtol(at, &at, 10);
        RUN_UNTIL(!is_alive(pid));
    }
}

START_TEST(failed_rank_ends_the_step_everywhere_and_is_named)
{
    lay_out(DEEP, DEEP, "echo $$; read -r line && exit 7; exec sleep 300");
    spec.input = "18";
    start_and_await_ranks();
    type("go\n");
    const PB(StepEnd) *end = finish();
    ck_assert_int_eq(end->state, FAILED);
    ck_assert_int_eq(end->exit_code, 7);
    ck_assert_uint_eq(end->rank, 18);
    ck_assert_str_eq(end->message, "rank 18 on n18 exited with code 7");
    await_death_of_ranks();
}
END_TEST

START_TEST(rank_that_ignores_sigterm_is_killed_at_the_time_limit)
{
    lay_out(2, 2, "trap '' TERM; exec sleep 300");
    spec.walltime_seconds = 1;
    const PB(StepEnd) *end = run();
    ck_assert(end->timed_out);
    ck_assert_int_eq(end->state, FAILED);
    ck_assert_str_eq(end->message, "the step has reached its time limit");
}
END_TEST

START_TEST(others_may_keep_going_and_the_worst_exit_counts)
{
    lay_out(3, 3, "[ $SLURM_PROCID != 0 ] || { read -r line; echo $line; }; exit $SLURM_PROCID");
    spec.keep_going = true;
    start();
    RUN_UNTIL(count_in(client.notices.data, "\n") == 2);
    type("survived\n");
    ck_assert_int_eq(finish()->exit_code, 2);
    ck_assert_str_eq(client.out.data, "survived\n");
    ck_assert_str_eq(sorted(client.notices.data),
                     "rank 1 on n1 exited with code 1\nrank 2 on n2 exited with code 2\n");
}
END_TEST

#define JOIN "echo cmd=init pmi_version=1 pmi_subversion=1 >&$PMI_FD; read -r answer <&$PMI_FD;"

START_TEST(rank_that_others_wait_for_ends_them_even_so)
{
    lay_out(2, 2, JOIN "[ $PMI_RANK = 0 ] || kill -KILL $$; exec sleep 300");
    spec.command[0] = "bash";
    spec.keep_going = true;
    const PB(StepEnd) *end = run();
    ck_assert_int_eq(end->state, FAILED);
    ck_assert_int_eq(end->exit_code, 128 + SIGKILL);
    ck_assert_str_eq(end->message, "rank 1 on n1 was killed by signal 9 (Killed)");
}
END_TEST

START_TEST(ranks_that_all_end_without_finalizing_have_completed)
{
    lay_out(2, 2, JOIN);
    spec.command[0] = "bash";
    ck_assert_int_eq(run()->state, COMPLETED);
}
END_TEST

START_TEST(signal_from_the_client_reaches_every_rank)
{
    lay_out(DEEP, DEEP,
            "trap 'echo got >&2' USR1; (trap '' USR1; " SAY_PID_AND_SLEEP
            ") & wait; exec sleep 300");
    start_and_await_ranks();
    SEND(SIGNAL, .signal = SIGUSR1);
    RUN_UNTIL(count_in(client.err.data, "got") == DEEP);
    SEND(SIGNAL, .signal = SIGTERM);
    const PB(StepEnd) *end = finish();
    ck_assert_int_eq(end->state, CANCELLED);
    ck_assert_int_eq(end->exit_code, 128 + SIGTERM);
}
END_TEST

START_TEST(signal_from_a_supervisor_reaches_the_ranks_of_its_node)
{
    lay_out(2, 2, SAY_PID_AND_SLEEP);
    start_and_await_ranks();
    sigqueue(nodes[1].pid, LATTICE__STEP_RELAY_SIGNAL, (union sigval){ .sival_int = SIGUSR2 });
    const PB(StepEnd) *end = finish();
    ck_assert_uint_eq(end->rank, 1);
    ck_assert_uint_eq(end->signal, SIGUSR2);
}
END_TEST

START_TEST(stopped_job_cancels_the_step_and_lets_each_rank_tidy_up)
{
    lay_out(2, 2,
            "[ $SLURM_PROCID = 0 ] && { echo $$ >pid; echo up; exec sleep 300; };"
            "trap 'echo tidying; read -r line; echo $line; exit' TERM;"
            "(echo up; exec sleep 300) & wait");
    spec.input = "1";
    start_and_await_ranks();
    kill(nodes[0].pid, SIGTERM);
    kill((pid_t)strtol(read_file("pid"), NULL, 10), SIGTERM);
    AWAIT_OUTPUT("tidying", 1);
    type("saved\n");
    const PB(StepEnd) *end = finish();
    ck_assert_int_eq(end->state, CANCELLED);
    ck_assert_str_eq(end->message, "the job was stopped");
    ck_assert_str_eq(client.out.data, "up\nup\ntidying\nsaved\n");
}
END_TEST

static const size_t victims[] = { 1, 18 };

START_TEST(lost_node_is_named_and_no_rank_is_left)
{
    lay_out(DEEP, DEEP, SAY_PID_AND_SLEEP);
    start_and_await_ranks();
    kill_node(&nodes[victims[_i]]);
    const PB(StepEnd) *end = finish();
    ck_assert_int_eq(end->state, FAILED);
    assert_contains(end->message, _i == 0 ? "node n1 was lost" : "node n18 was lost");
    await_death_of_ranks();
}
END_TEST

START_TEST(children_of_a_lost_root_end_their_ranks)
{
    lay_out(DEEP, DEEP, SAY_PID_AND_SLEEP);
    start_and_await_ranks();
    kill_node(&nodes[0]);
    for (size_t i = 1; i < DEEP; i++)
        RUN_UNTIL(!nodes[i].pid);
    await_death_of_ranks();
}
END_TEST

START_TEST(node_with_another_key_cannot_be_reached)
{
    static uint8_t other_key[LATTICE__CONDUIT_KEY_BYTES] = "the key of another step";
    lay_out(3, 3, SAY_PID_AND_SLEEP);
    nodes[2].order.key = PB_BYTES_OF(other_key);
    start();
    RUN_UNTIL(client.end);
    lattice__conduit_send(nodes[2].agent, &PB_PACKET(ABANDON, .abandon = "it is over"));
    const char *message = finish()->message;
    assert_contains(message, "node n2 cannot be reached from n0, at 127.0.0.1 port ");
}
END_TEST

START_TEST(step_ends_with_a_client_that_will_not_come_back)
{
    lay_out(2, 2, SAY_PID_AND_SLEEP);
    start_nodes();
    send_plan();
    attach(&client, _i == 0);
    AWAIT_OUTPUT("\n", 2);
    if (_i > 0)
        SEND(HANG_UP, .hang_up = true);
    if (_i < 2)
        detach(&client);
    const PB(StepEnd) *end = finish();
    ck_assert_int_eq(end->state, CANCELLED);
    ck_assert_str_eq(end->message, "its client has gone");
    await_death_of_ranks();
}
END_TEST

START_TEST(what_ranks_leave_behind_is_ended)
{
    lay_out(2, 2, "setsid sleep 300 & echo $!");
    ck_assert_int_eq(run()->state, COMPLETED);
    ck_assert_uint_eq(count_in(client.out.data, "\n"), 2);
    await_death_of_ranks();
}
END_TEST

START_TEST(agent_that_comes_back_is_told_the_end)
{
    lay_out(2, 2, "cat");
    start();
    RUN_UNTIL(client.is_attached);
    for (size_t i = 0; i < 2; i++)
        lattice__conduit_free(MOVE(nodes[i].agent));
    client.is_stalled = true;
    SEND(END_OF_INPUT, .end_of_input = true);
    RUN_UNTIL(client.end);
    ck_assert_ptr_null(reported);
    adopt(&nodes[0]);
    RUN_UNTIL(reported);
    client.is_stalled = false;
    ck_assert_int_eq(finish()->state, COMPLETED);
}
END_TEST

START_TEST(rank_that_leaves_without_finalizing_ends_those_that_stay)
{
    lay_out(2, 2, JOIN "[ $PMI_RANK = 1 ] || exec sleep 300");
    spec.command[0] = "bash";
    short_wait = "LATTICE_TEST_DESERTION_MS=50";
    const char *message = run()->message;
    assert_contains(message, "rank 1 on n1 exited without finalizing MPI");
}
END_TEST

static void set_loopback(short flags)
{
    OWNED(close) int fd = socket(AF_INET, SOCK_DGRAM, 0);
    struct ifreq request = { .ifr_name = "lo", .ifr_flags = flags };
    ck_assert_int_eq(ioctl(fd, SIOCSIFFLAGS, &request), 0);
}

START_TEST(node_that_falls_silent_is_lost)
{
    if (unshare(CLONE_NEWNET) != 0) {
        puts("Skipped, since it needs a network namespace: node_that_falls_silent_is_lost");
        return;
    }
    set_loopback(IFF_UP);
    lay_out(2, 2, SAY_PID_AND_SLEEP);
    short_wait = "LATTICE_TEST_SILENCE_MS=3900";
    start_and_await_ranks();
    set_loopback(0);
    const char *message = finish()->message;
    assert_contains(message, "node n1 was lost");
    await_death_of_ranks();
}
END_TEST

void add_tests(TCase *tests)
{
    add_fixture(tests);
    tcase_add_test(tests, failed_rank_ends_the_step_everywhere_and_is_named);
    tcase_add_test(tests, rank_that_ignores_sigterm_is_killed_at_the_time_limit);
    tcase_add_test(tests, others_may_keep_going_and_the_worst_exit_counts);
    tcase_add_test(tests, rank_that_others_wait_for_ends_them_even_so);
    tcase_add_test(tests, ranks_that_all_end_without_finalizing_have_completed);
    tcase_add_test(tests, signal_from_the_client_reaches_every_rank);
    tcase_add_test(tests, signal_from_a_supervisor_reaches_the_ranks_of_its_node);
    tcase_add_test(tests, stopped_job_cancels_the_step_and_lets_each_rank_tidy_up);
    tcase_add_loop_test(tests, lost_node_is_named_and_no_rank_is_left, 0, ARRAY_LENGTH(victims));
    tcase_add_test(tests, children_of_a_lost_root_end_their_ranks);
    tcase_add_test(tests, node_with_another_key_cannot_be_reached);
    tcase_add_loop_test(tests, step_ends_with_a_client_that_will_not_come_back, 0, 3);
    tcase_add_test(tests, what_ranks_leave_behind_is_ended);
    tcase_add_test(tests, agent_that_comes_back_is_told_the_end);
    tcase_add_test(tests, rank_that_leaves_without_finalizing_ends_those_that_stay);
    tcase_add_test(tests, node_that_falls_silent_is_lost);
}
