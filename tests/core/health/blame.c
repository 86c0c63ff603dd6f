/* With HEALTH_ATTEMPTS set, the workloads run that long and print the figures of the manual. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "fixture.h"

enum {
    MOST_NODES = 256,
    MOST_USERS = 40,
    NO_NODE = MOST_NODES,
};

static uint64_t last_job;

/* Returns whether the job is to be held. */
static bool end(uint64_t job, uint64_t array, size_t user, size_t node, bool has_failed)
{
    const char *nodes[] = { name_of(node) }, *reason;
    lattice_health_attempt attempt = { sizeof(attempt),         job, array, name_of(user), nodes, 1,
                                       .has_failed = has_failed };
    if (lattice_health_add_attempt(health, &attempt, now_ms, &reason, &last_error) != LATTICE_OK)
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

START_TEST(one_user_never_holds_a_node)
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
    size_t nodes, users;
    uint64_t seed, rates[MOST_USERS], bad_runs, bad_user, array, failures, attempts;
};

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
    bool has_failed = is_bad || node == faulty_node;
    end(++last_job, is_broken ? load->array : 0, user, node, has_failed);
    load->attempts++;
    load->failures += faulty_node == NO_NODE ? has_failed : node == faulty_node;
    if (has_failed && !is_broken && !random_below(&load->seed, 3)) {
        node = (node + 1 + random_below(&load->seed, load->nodes - 1)) % load->nodes;
        has_failed = (is_bad && random_below(&load->seed, 2)) || node == faulty_node;
        end(last_job, 0, user, node, has_failed);
        load->attempts++;
        load->failures += faulty_node == NO_NODE ? has_failed : node == faulty_node;
    }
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
    static const size_t shapes[][2] = { { 4, 3 }, { 32, 10 }, { MOST_NODES, MOST_USERS } };
    const char *wanted = getenv("HEALTH_ATTEMPTS");
    uint64_t attempts = wanted ? strtoull(wanted, NULL, 10) : 30000, trials = wanted ? 100 : 3;
    struct workload load = { shapes[_i][0], shapes[_i][1], .seed = 1 };
    start(load.nodes, (lattice_health_options){ 0 });
    for (size_t user = 0; user < load.users; user++)
        load.rates[user] = 2 + 28 * user / (load.users - 1);
    while (load.attempts < attempts) {
        run_a_job(&load, NO_NODE);
        return_held_nodes(load.nodes);
    }
    uint64_t false_holds = told.holds, failures = load.failures, worst = 0, total = 0;
    for (uint64_t trial = 0; trial < trials; trial++) {
        for (int i = 0; i < 1000; i++)
            run_a_job(&load, NO_NODE);
        return_held_nodes(load.nodes);
        for (load.failures = 0; standing("n1")->stage == LATTICE_HEALTH_IN_SERVICE;) {
            run_a_job(&load, 1);
            ck_assert_uint_lt(load.failures, 200);
        }
        return_held_nodes(load.nodes);
        total += load.failures;
        worst = load.failures > worst ? load.failures : worst;
    }
    if (wanted)
        printf("%zu nodes, %zu users: %" PRIu64 "%% failed, %" PRIu64 " false holds; a bad node "
               "fails %.1f jobs, at worst %" PRIu64 "\n",
               load.nodes, load.users, 100 * failures / attempts, false_holds,
               (double)total / (double)trials, worst);
    fflush(stdout);
    ck_assert_uint_le(false_holds, attempts / 50000);
    ck_assert_uint_le(total, 20 * trials);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, stop);
    tcase_add_test(tests, a_job_that_fails_everywhere_is_held_and_the_nodes_are_not);
    tcase_add_test(tests, a_job_is_not_blamed_for_faulty_nodes);
    tcase_add_loop_test(tests, a_node_is_held_when_its_failed_jobs_succeed_elsewhere, 0, 2);
    tcase_add_loop_test(tests, one_user_never_holds_a_node, 0, 3);
    tcase_add_test(tests, an_outage_of_everything_holds_no_node);
    tcase_add_loop_test(tests, ordinary_failures_hold_no_node_and_a_bad_node_is_found, 0, 3);
}
