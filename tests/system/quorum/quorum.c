#include <glob.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../core/state/fixture.h"

#include <lattice/quorum.h>

static lattice_state *state;
static lattice_quorum *quorum;

static lattice_status open_quorum(uint64_t snapshot_entries)
{
    state = state_with_nodes(0);
    lattice_quorum_options options = { sizeof(options), scratch_directory, state,
                                       snapshot_entries };
    return lattice_quorum_new(&options, &quorum, &last_error);
}

static void close_quorum(void)
{
    lattice_quorum_free(MOVE(quorum));
    lattice_state_free(MOVE(state));
}

static void set_up(void)
{
    make_scratch_directory();
}

static void tear_down(void)
{
    close_quorum();
    remove_scratch_directory();
}

static lattice_status commit(lattice_command command, uint64_t *job_id)
{
    lattice_status status = lattice_quorum_commit(quorum, &command, job_id, &last_error);
    lattice_free(command.data);
    return status;
}

static lattice_command submission(void)
{
    return command_from("{'submit': {'owner': {}, 'spec': {}}}");
}

static bool has_second_snapshot(void)
{
    char pattern[128];
    snprintf(pattern, sizeof(pattern), "%s/snapshot-*.meta", scratch_directory);
    glob_t found;
    bool exists = glob(pattern, 0, NULL, &found) == 0 && found.gl_pathc > 1;
    globfree(&found);
    return exists;
}

START_TEST(reopening_gives_the_same_state_from_the_log_alone_and_from_snapshots)
{
    uint64_t seed = 7, snapshot_entries = _i ? 25 : 0;
    assert_ok(open_quorum(snapshot_entries));
    for (int life = 0; life < 3; life++) {
        for (int step = 0; step < 200; step++)
            commit(random_command(&seed, state), NULL);
        lattice_command before = snapshot_of(state);
        close_quorum();
        assert_ok(open_quorum(snapshot_entries));
        assert_same_snapshot(state, before);
        lattice_free(before.data);
    }
    ck_assert(has_second_snapshot() == (_i != 0));
}
END_TEST

static void count_in_order(const lattice_verdict *verdict, void *count)
{
    ck_assert_uint_eq(verdict->result, ++*(uint64_t *)count);
}

START_TEST(proposals_are_answered_in_order_within_the_callers_own_loop)
{
    enum {
        PROPOSALS = 5000
    };
    assert_ok(open_quorum(0));
    lattice_command command = submission();
    uint64_t answered = 0;
    for (int sent = 0; answered < PROPOSALS;) {
        for (int burst = 0; burst < 700 && sent < PROPOSALS; burst++, sent++)
            assert_ok(
                lattice_quorum_propose(quorum, &command, count_in_order, &answered, &last_error));
        poll(&(struct pollfd){ lattice_quorum_get_fd(quorum), POLLIN }, 1,
             lattice_quorum_get_timeout_ms(quorum));
        assert_ok(lattice_quorum_process(quorum, &last_error));
    }
    lattice_free(command.data);
}
END_TEST

START_TEST(what_was_acknowledged_survives_a_kill_at_any_moment)
{
    uint64_t seed = 3, acknowledged = 0;
    for (int life = 0; life < 20; life++) {
        int news[2];
        ck_assert_int_eq(pipe(news), 0);
        pid_t writer = fork();
        if (writer == 0) {
            uint64_t id;
            assert_ok(open_quorum(10));
            while (commit(submission(), &id) == LATTICE_OK && write(news[1], &id, sizeof(id)) > 0)
                continue;
            _exit(EXIT_FAILURE);
        }
        close(news[1]);
        uint64_t id, count = 0, kill_at = 1 + random_below(&seed, 100);
        while (read(news[0], &id, sizeof(id)) == sizeof(id)) {
            /* Had any been lost, its id would come again. */
            ck_assert_uint_gt(id, acknowledged);
            acknowledged = id;
            if (++count == kill_at)
                kill(writer, SIGKILL);
        }
        ck_assert_uint_ge(count, kill_at);
        waitpid(writer, NULL, 0);
        close(news[0]);
    }
}
END_TEST

START_TEST(a_refusal_is_the_commits_error_and_garbage_never_reaches_the_log)
{
    assert_ok(open_quorum(0));
    assert_fails(commit(command_from("{'cancel': {'id': 5}}"), NULL), LATTICE_ERR_NOT_FOUND,
                 "no job 5");
    assert_fails(lattice_quorum_commit(quorum, &(lattice_command){ "\xff", 1 }, NULL, &last_error),
                 LATTICE_ERR_CORRUPT, "not a");
    close_quorum();
    assert_ok(open_quorum(0));
}
END_TEST

START_TEST(a_directory_serves_one_quorum_at_a_time)
{
    assert_ok(open_quorum(0));
    lattice_state *second_state = state_with_nodes(0);
    lattice_quorum_options options = { sizeof(options), scratch_directory, second_state };
    assert_fails(lattice_quorum_new(&options, &(lattice_quorum *){ NULL }, &last_error),
                 LATTICE_ERR_EXISTS, "is using");
    lattice_state_free(second_state);
}
END_TEST

static void keep_status(const lattice_verdict *verdict, void *status)
{
    *(lattice_status *)status = verdict->refusal.status;
}

START_TEST(closing_answers_the_proposals_that_are_left)
{
    assert_ok(open_quorum(0));
    lattice_command command = submission();
    lattice_status status = LATTICE_OK;
    assert_ok(lattice_quorum_propose(quorum, &command, keep_status, &status, &last_error));
    close_quorum();
    ck_assert_int_eq(status, LATTICE_ERR_UNAVAILABLE);
    lattice_free(command.data);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, reopening_gives_the_same_state_from_the_log_alone_and_from_snapshots,
                        0, 2);
    tcase_add_test(tests, proposals_are_answered_in_order_within_the_callers_own_loop);
    tcase_add_test(tests, what_was_acknowledged_survives_a_kill_at_any_moment);
    tcase_add_test(tests, a_refusal_is_the_commits_error_and_garbage_never_reaches_the_log);
    tcase_add_test(tests, a_directory_serves_one_quorum_at_a_time);
    tcase_add_test(tests, closing_answers_the_proposals_that_are_left);
}
