/* With HEALTH_ATTEMPTS set, the workloads run that long and print the figures of the manual. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "fixture.h"

enum {
    MOST_NODES = 256,
    MOST_USERS = 40,
    MOST_WIDTH = 8,
    NO_NODE = MOST_NODES,
};

static uint64_t last_job;

/* Returns whether the job is to be held. */
static bool end(uint64_t job, uint64_t array, size_t user, size_t node, bool has_failed)
{
    const char *nodes[] = { name_of(node) }, *reason;
    lattice_health_attempt ended = { sizeof(ended),           job, array, name_of(user), nodes, 1,
                                     .has_failed = has_failed };
    if (lattice_health_add_attempt(health, &ended, now_ms, &reason, &last_error) != LATTICE_OK)
        ck_abort_msg("%s", last_error.message);
    pass(SECONDS(1));
    return reason != NULL;
}

START_TEST(a_job_that_fails_everywhere_is_held_and_the_nodes_are_not)
{
    start(4, (lattice_health_options){ 0 });
    for (size_t user = 0; user < 20; user++) {
        end(++last_job, 0, user, 3, false);
        ck_assert(!end(++last_job, 0, user, 0, true));
        ck_assert(!end(last_job, 0, user, 0, true));
        ck_assert(!end(last_job, 0, user, 1, true));
        ck_assert(end(last_job, 0, user, 2, true));
    }
    ck_assert_uint_eq(told.holds, 0);
}
END_TEST

START_TEST(a_job_is_not_blamed_for_faulty_nodes)
{
    start(8, (lattice_health_options){ 0 });
    end(7, 0, 0, 0, true);
    FATAL(.node = "n0", .check = "Broken");
    FATAL(.node = "n1", .check = "Broken");
    for (size_t node = 1; node < 4; node++)
        ck_assert(!end(7, 0, 0, node, true));
}
END_TEST

START_TEST(a_node_is_held_when_its_failed_jobs_succeed_elsewhere)
{
    start(2, (lattice_health_options){ .blame_users = _i ? 1 : 2 });
    for (size_t i = 0; i < 200; i++)
        end(++last_job, 0, i % 2, i / 2 % 2, false);
    for (size_t i = 0; i < 4; i++) {
        assert_stage("n0", "InService");
        end(++last_job, 0, _i ? 0 : i % 2, 0, true);
        end(last_job, 0, _i ? 0 : i % 2, 1, false);
    }
    assert_contains(standing("n0")->reason, "JobsKeepFailing: 4 jobs of");
    ck_assert_uint_eq(standing("n0")->evict_ms, UINT64_MAX);
}
END_TEST

static bool fail_on_pair(uint64_t job, size_t user, size_t first, size_t second)
{
    const char *nodes[] = { name_of(first), name_of(second) }, *reason;
    lattice_health_attempt ended = {
        sizeof(ended), job, 0, name_of(user), nodes, 2, .has_failed = 1
    };
    assert_ok(lattice_health_add_attempt(health, &ended, now_ms, &reason, &last_error));
    pass(SECONDS(1));
    return reason != NULL;
}

START_TEST(a_wide_job_is_blamed_only_for_failures_that_share_no_node)
{
    start(8, (lattice_health_options){ 0 });
    for (size_t node = 1; node < 5; node++)
        ck_assert(!fail_on_pair(1, 0, node, 0));
    ck_assert(!fail_on_pair(2, 0, 1, 2));
    ck_assert(!fail_on_pair(2, 0, 3, 4));
    ck_assert(fail_on_pair(2, 0, 5, 6));
}
END_TEST

START_TEST(a_job_is_not_blamed_for_nodes_that_fail_others_too)
{
    start(8, (lattice_health_options){ 0 });
    for (size_t i = 0; i < 6; i++)
        end(100 + i, 0, 1, i % 3, true);
    for (size_t node = 0; node < 3; node++)
        ck_assert(!end(7, 0, 0, node, true));
}
END_TEST

START_TEST(jobs_that_fail_on_the_same_nodes_are_held_only_if_they_are_one_users)
{
    start(8, (lattice_health_options){ 0 });
    size_t held = 0;
    for (size_t round = 0; round < 3; round++) {
        for (size_t job = 1; job <= 4; job++)
            held += end(job, 0, _i ? 0 : job, (job + round) % 4, true);
    }
    ck_assert_uint_eq(held, _i ? 4 : 0);
}
END_TEST

START_TEST(a_job_that_has_failed_on_every_node_in_service_is_held)
{
    start(3, (lattice_health_options){ 0 });
    FATAL(.node = "n2", .check = "Broken");
    end(1, 0, 0, 0, true);
    end(2, 0, 0, 0, true);
    ck_assert(!end(3, 0, 0, 0, true));
    ck_assert(end(3, 0, 0, 1, true));
}
END_TEST

START_TEST(the_one_node_that_failed_wide_jobs_share_is_held)
{
    start(8, (lattice_health_options){ 0 });
    for (size_t i = 0; i < 400; i++)
        end(++last_job, 0, i % 8, 7, false);
    for (size_t user = 0; user < 8; user++) {
        fail_on_pair(++last_job, user, 1, 2);
        end(++last_job, 0, user, 7, false);
    }
    ck_assert_uint_eq(told.holds, 0);
    for (size_t user = 0; user < 4; user++)
        fail_on_pair(++last_job, user, 3 + user, 2);
    assert_contains(standing("n2")->reason, "JobsKeepFailing");
    fail_on_pair(++last_job, 1, 1, 4);
    ck_assert_uint_eq(told.holds, 1);
}
END_TEST

START_TEST(one_of_several_users_never_holds_a_node)
{
    static const size_t sizes[] = { 1, 2, 4, 64 };
    for (size_t i = 0; i < 4; i++) {
        size_t nodes = sizes[i];
        start(nodes, (lattice_health_options){ 0 });
        for (size_t run = 0; run < 400; run++)
            end(++last_job, 0, run % 2, run % nodes, false);
        for (size_t run = 0; run < 400; run++) {
            end(++last_job, _i ? 0 : 5, 0, 0, true);
            if (nodes > 1)
                end(_i == 2 ? last_job : ++last_job, 0, 0, 1, false);
            if (run == 200)
                end(++last_job, 0, 1, 0, true);
        }
        ck_assert_uint_eq(told.holds, 0);
    }
    assert_contains(fault_of("n0", 0)->event->check, "JobsOfFewUsersFail");
}
END_TEST

START_TEST(an_outage_of_everything_holds_no_node)
{
    start(8, (lattice_health_options){ 0 });
    for (size_t run = 0; run < 2000; run++)
        end(++last_job, 0, run % 11, run % 8, run >= 1000);
    ck_assert_uint_eq(told.holds, 0);
}
END_TEST

struct workload {
    size_t nodes, users, widest;
    uint64_t seed, rates[MOST_USERS], bad_runs, bad_user, array, failures, attempts;
};

struct run {
    uint64_t job, array;
    size_t user, first_node, width;
    bool is_bad;
};

/* Returns whether it succeeded. */
static bool attempt(struct workload *load, struct run run, size_t faulty_node)
{
    char names[MOST_WIDTH][24];
    const char *nodes[MOST_WIDTH], *reason;
    bool meets_fault = false;
    for (size_t i = 0; i < run.width; i++) {
        size_t node = (run.first_node + i) % load->nodes;
        snprintf(names[i], sizeof(names[i]), "%s", name_of(node));
        nodes[i] = names[i];
        meets_fault |= node == faulty_node;
    }
    lattice_health_attempt ended = { sizeof(ended),
                                     run.job,
                                     run.array,
                                     name_of(run.user),
                                     nodes,
                                     run.width,
                                     .has_failed = run.is_bad || meets_fault };
    if (lattice_health_add_attempt(health, &ended, now_ms, &reason, &last_error) != LATTICE_OK)
        ck_abort_msg("%s", last_error.message);
    pass(SECONDS(1));
    load->attempts++;
    load->failures += faulty_node == NO_NODE ? run.is_bad : meets_fault;
    return !ended.has_failed;
}

/* Users fail from 2% to 30% of their jobs, and a third of those are run again. Now and then one
 * has up to 100 broken tasks, which end so quickly that most land on one node. */
static void run_a_job(struct workload *load, size_t faulty_node)
{
    size_t node = random_below(&load->seed, load->nodes);
    size_t user = random_below(&load->seed, load->users);
    if (!load->bad_runs && !random_below(&load->seed, 1000)) {
        load->bad_runs = random_below(&load->seed, 100);
        load->bad_user = user;
        load->array = random_below(&load->seed, 2) ? last_job : 0;
    }
    bool is_broken = load->bad_runs && random_below(&load->seed, 2);
    if (is_broken) {
        load->bad_runs--;
        user = load->bad_user;
        node = random_below(&load->seed, 4) ? 0 : node;
    }
    bool is_bad = is_broken || random_below(&load->seed, 100) < load->rates[user];
    size_t width = 1 + (load->widest > 1 ? random_below(&load->seed, load->widest) : 0);
    struct run run = { ++last_job, is_broken ? load->array : 0, user, node, width, is_bad };
    if (attempt(load, run, faulty_node) || is_broken || random_below(&load->seed, 3))
        return;
    run.first_node += 1 + random_below(&load->seed, load->nodes - 1);
    run.is_bad = is_bad && random_below(&load->seed, 2);
    attempt(load, run, faulty_node);
}

static void return_held_nodes(size_t nodes)
{
    for (size_t node = 0; told.lifts < told.holds && node < nodes; node++) {
        if (standing(name_of(node))->stage != LATTICE_HEALTH_IN_SERVICE)
            act(name_of(node), LATTICE_HEALTH_ACKNOWLEDGE, 0);
    }
}

START_TEST(ordinary_failures_hold_no_node_and_a_bad_node_is_found)
{
    static const size_t shapes[][3] = { { 4, 3, 1 },
                                        { 32, 10, 1 },
                                        { MOST_NODES, MOST_USERS, 1 },
                                        { MOST_NODES, MOST_USERS, MOST_WIDTH } };
    const char *wanted = getenv("HEALTH_ATTEMPTS");
    uint64_t attempts = wanted ? strtoull(wanted, NULL, 10) : 30000, trials = wanted ? 100 : 3;
    struct workload load = { shapes[_i][0], shapes[_i][1], shapes[_i][2], .seed = 1 };
    start(load.nodes, (lattice_health_options){ 0 });
    for (size_t user = 0; user < load.users; user++)
        load.rates[user] = 2 + 28 * user / (load.users - 1);
    while (load.attempts < attempts) {
        run_a_job(&load, NO_NODE);
        return_held_nodes(load.nodes);
    }
    uint64_t false_holds = told.holds, failures = load.failures, worst = 0, total = 0, wrong = 0;
    for (uint64_t trial = 0; trial < trials; trial++) {
        for (int i = 0; i < 1000; i++)
            run_a_job(&load, NO_NODE);
        return_held_nodes(load.nodes);
        for (load.failures = 0; told.holds == told.lifts;) {
            run_a_job(&load, 1);
            ck_assert_uint_lt(load.failures, 200 * load.widest);
        }
        wrong += standing("n1")->stage == LATTICE_HEALTH_IN_SERVICE;
        return_held_nodes(load.nodes);
        total += load.failures;
        worst = load.failures > worst ? load.failures : worst;
    }
    if (wanted)
        printf("%zu nodes, %zu users: %" PRIu64 "%% failed, %" PRIu64 " false holds; a bad node "
               "fails %.1f jobs, at worst %" PRIu64 "; %" PRIu64 " times another is held first\n",
               load.nodes, load.users, 100 * failures / attempts, false_holds,
               (double)total / (double)trials, worst, wrong);
    fflush(stdout);
    ck_assert_uint_le(false_holds, attempts / 50000);
    ck_assert_uint_le(wrong, trials / 20);
    ck_assert_uint_le(total, 20 * trials * load.widest);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, stop);
    tcase_add_test(tests, a_job_that_fails_everywhere_is_held_and_the_nodes_are_not);
    tcase_add_test(tests, a_job_is_not_blamed_for_faulty_nodes);
    tcase_add_loop_test(tests, a_node_is_held_when_its_failed_jobs_succeed_elsewhere, 0, 2);
    tcase_add_test(tests, a_wide_job_is_blamed_only_for_failures_that_share_no_node);
    tcase_add_test(tests, a_job_is_not_blamed_for_nodes_that_fail_others_too);
    tcase_add_loop_test(tests, jobs_that_fail_on_the_same_nodes_are_held_only_if_they_are_one_users,
                        0, 2);
    tcase_add_test(tests, a_job_that_has_failed_on_every_node_in_service_is_held);
    tcase_add_test(tests, the_one_node_that_failed_wide_jobs_share_is_held);
    tcase_add_loop_test(tests, one_of_several_users_never_holds_a_node, 0, 3);
    tcase_add_test(tests, an_outage_of_everything_holds_no_node);
    tcase_add_loop_test(tests, ordinary_failures_hold_no_node_and_a_bad_node_is_found, 0, 4);
}
