/* With HEALTH_ATTEMPTS set, the workloads run that long and print the figures of the manual. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "fixture.h"

enum {
    MOST_NODES = 32,
    NO_NODE = MOST_NODES,
};

static void start_four(void)
{
    start(4, (lattice_health_options){ 0 });
}

static void end_for(const char *user, uint64_t job, uint64_t array, size_t node, bool has_failed)
{
    const char *nodes[] = { name_of(node) }, *reason;
    lattice_health_attempt ended = { sizeof(ended),           job, array, user, nodes, 1,
                                     .has_failed = has_failed };
    if (lattice_health_add_attempt(health, &ended, now_ms, &reason, &last_error) != LATTICE_OK)
        ck_abort_msg("%s", last_error.message);
    pass(SECONDS(1));
}

static void fails(uint64_t job, size_t node)
{
    end_for("ada", job, 0, node, true);
}

static void succeeds(uint64_t job, size_t node)
{
    end_for("ada", job, 0, node, false);
}

START_TEST(four_failures_among_successes_hold_the_node)
{
    for (uint64_t job = 1; job < 7; job += 2) {
        fails(job, 2);
        succeeds(job + (uint64_t)_i, 1);
    }
    assert_stage("n2", "InService");
    fails(7, 2);
    assert_contains(standing("n2")->reason, "JobsKeepFailing: 4 jobs of 1 user failed");
}
END_TEST

START_TEST(a_node_that_eats_the_queue_is_held_once_the_other_jobs_end)
{
    uint64_t array = (uint64_t)_i;
    end_for("ada", 2, array, 1, true);
    for (uint64_t job = 5; job < 40; job++)
        end_for("ada", job, array, 1, true);
    assert_stage("n1", "InService");
    end_for("ada", 1, array, 0, false);
    end_for("ada", 3, array, 2, false);
    end_for("ada", 4, array, 3, false);
    assert_contains(standing("n1")->reason, "JobsKeepFailing");
}
END_TEST

START_TEST(broken_scripts_in_a_row_only_warn_until_a_job_succeeds_there)
{
    for (uint64_t job = 1; job < 100; job++)
        succeeds(job, job % 4);
    for (uint64_t job = 103; job < 200; job++) {
        fails(job, 3);
        if (job < 106)
            succeeds(job - 3, job % 3);
    }
    for (uint64_t job = 200; job < 220; job++)
        succeeds(job, job % 3);
    ck_assert_uint_eq(told.holds, 0);
    assert_contains(fault_of("n3", 0)->event->message, "it is held if more fail here");
    succeeds(220, 3);
    ck_assert_uint_eq(standing("n3")->fault_count, 0);
}
END_TEST

START_TEST(a_broken_array_among_good_jobs_holds_no_node)
{
    for (uint64_t job = 1; job < 200; job += 2) {
        end_for("ada", job, 1, 0, true);
        succeeds(job + 1, 1);
    }
    ck_assert_uint_eq(told.holds, 0);
}
END_TEST

START_TEST(another_user_must_have_been_away_for_a_day)
{
    end_for("bo", 1, 0, 0, false);
    pass(HOURS(_i ? 24 : 23));
    for (uint64_t job = 2; job < 40; job += 2) {
        fails(job, 2);
        succeeds(job + 1, 1);
    }
    ck_assert_uint_eq(told.holds, (size_t)_i);
}
END_TEST

struct workload {
    size_t nodes;
    uint64_t percent_failing, seed, last_job, now, attempts, failures, victims;
    struct {
        uint64_t job, array, end;
        bool fails;
    } running[MOST_NODES];
};

static void end_next_job(struct workload *load)
{
    size_t next = NO_NODE;
    for (size_t node = 0; node < load->nodes; node++) {
        if (load->running[node].job &&
            (next == NO_NODE || load->running[node].end < load->running[next].end))
            next = node;
    }
    if (next == NO_NODE)
        return;
    load->now = load->running[next].end;
    lattice_health_set_use(health, name_of(next), 0, NULL, now_ms);
    end_for("ada", load->running[next].job, load->running[next].array, next,
            load->running[next].fails);
    load->attempts++;
    load->failures += load->running[next].fails;
    load->running[next].job = 0;
}

static size_t wait_for_a_node(struct workload *load)
{
    for (;; end_next_job(load)) {
        for (size_t node = 0; node < load->nodes; node++) {
            if (!load->running[node].job)
                return node;
        }
    }
}

/* The user submits one job, or up to 40 as scripts or as an array, and often waits for some to end.
 * One batch in ten is broken. Each job takes the first free node, and one that is broken or meets
 * the faulty node fails at once. */
static void run_a_batch(struct workload *load, size_t faulty_node)
{
    uint64_t count = random_below(&load->seed, 2) ? 1 : 1 + random_below(&load->seed, 40);
    uint64_t array = count > 1 && random_below(&load->seed, 2) ? load->last_job + 1 : 0;
    bool is_broken = !random_below(&load->seed, 10);
    for (; count && told.holds == told.lifts; count--) {
        size_t node = wait_for_a_node(load);
        bool is_doomed = is_broken || node == faulty_node;
        load->victims += node == faulty_node;
        load->running[node].job = ++load->last_job;
        load->running[node].array = array;
        load->running[node].end = load->now + 1 + (is_doomed ? 0 : random_below(&load->seed, 20));
        load->running[node].fails =
            is_doomed || random_below(&load->seed, 100) < load->percent_failing;
        lattice_health_set_use(health, name_of(node), LATTICE_HEALTH_BUSY, NULL, now_ms);
    }
    for (uint64_t ends = random_below(&load->seed, 2 * load->nodes); ends; ends--)
        end_next_job(load);
}

static void run_sound_batch(struct workload *load)
{
    for (size_t node = 0; told.lifts < told.holds; node++) {
        if (standing(name_of(node))->stage != LATTICE_HEALTH_IN_SERVICE)
            act(name_of(node), LATTICE_HEALTH_ACKNOWLEDGE, 0);
    }
    run_a_batch(load, NO_NODE);
}

START_TEST(broken_batches_seldom_hold_a_node_and_a_bad_node_is_found)
{
    static const size_t shapes[][2] = {
        { 4, 2 }, { 4, 20 }, { MOST_NODES, 2 }, { MOST_NODES, 20 }
    };
    const char *wanted = getenv("HEALTH_ATTEMPTS");
    uint64_t attempts = wanted ? strtoull(wanted, NULL, 10) : 20000, trials = wanted ? 100 : 3;
    struct workload load = { shapes[_i][0], shapes[_i][1], .seed = 1 };
    start(load.nodes, (lattice_health_options){ 0 });
    while (load.attempts < attempts)
        run_sound_batch(&load);
    uint64_t false_holds = told.holds, failures = load.failures, worst = 0, total = 0, wrong = 0;
    for (uint64_t trial = 0; trial < trials; trial++) {
        for (int i = 0; i < 30; i++)
            run_sound_batch(&load);
        for (load.victims = 0; told.holds == told.lifts;) {
            run_a_batch(&load, 1);
            ck_assert_uint_lt(load.victims, 20000);
        }
        wrong += standing("n1")->stage == LATTICE_HEALTH_IN_SERVICE;
        total += load.victims;
        worst = load.victims > worst ? load.victims : worst;
    }
    if (wanted)
        printf("%zu nodes, %" PRIu64 "%% fail by themselves: %" PRIu64 "%% failed, %" PRIu64
               " false holds; a bad node fails %.1f jobs, at worst %" PRIu64 "; %" PRIu64
               " times another is held first\n",
               load.nodes, load.percent_failing, 100 * failures / attempts, false_holds,
               (double)total / (double)trials, worst, wrong);
    fflush(stdout);
    ck_assert_uint_le(false_holds, attempts / 10000);
    ck_assert_uint_le(wrong, trials / 20);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, start_four, stop);
    tcase_add_loop_test(tests, four_failures_among_successes_hold_the_node, 0, 2);
    tcase_add_loop_test(tests, a_node_that_eats_the_queue_is_held_once_the_other_jobs_end, 0, 2);
    tcase_add_test(tests, broken_scripts_in_a_row_only_warn_until_a_job_succeeds_there);
    tcase_add_test(tests, a_broken_array_among_good_jobs_holds_no_node);
    tcase_add_loop_test(tests, another_user_must_have_been_away_for_a_day, 0, 2);
    tcase_add_loop_test(tests, broken_batches_seldom_hold_a_node_and_a_bad_node_is_found, 0, 4);
}
