/* The power budget, where it meets tight jobs, borrowing and preemption. */
#include "fixture.h"

static void add_group(const char *name, unsigned count, uint64_t watts)
{
    add_nodes(name, count, .topology_group = name, .power_watts = watts);
}

static void assert_watts(uint64_t id, uint64_t used, uint64_t needed)
{
    const lattice_explanation *why;
    assert_ok(lattice_scheduler_explain(scheduler, id, &why, &last_error));
    ck_assert_int_eq(why->reason, LATTICE_WAIT_POWER);
    ck_assert_uint_eq(why->used, used);
    ck_assert_uint_eq(why->needed, needed);
}

START_TEST(tight_job_is_refused_if_its_groups_draw_more_than_the_budget)
{
    add_group("a", 1, 100);
    add_group("b", 1, 100);
    add_group("hot", 2, 300);
    set(options, .power_watts = 599);
    assert_ok(check_job(.min_nodes = 2));
    assert_fails(check_job(.min_nodes = 2, .flags = TIGHT), LATTICE_ERR_LIMIT, "draw 600 W");
    set(options, .power_watts = 600);
    assert_ok(check_job(.min_nodes = 2, .flags = TIGHT));
}
END_TEST

START_TEST(tight_job_over_the_budget_lets_its_home_nodes_be_lent)
{
    add_nodes("a", 1, .home = "own", .topology_group = "a", .power_watts = 100);
    add_nodes("hot", 2, .home = "own", .topology_group = "hot", .power_watts = 300);
    set(options, .power_watts = 500);
    submit(.id = 1, .vcluster = "own", .min_nodes = 2, .flags = TIGHT);
    submit(.id = 2, .vcluster = "other");
    assert_step(0, "2:a1");
    assert_watts(1, 100, 600);
    finish(2);
    set(options, .power_watts = 600);
    assert_step(0, "1:hot1,hot2");
}
END_TEST

START_TEST(tight_job_finds_the_group_that_draws_least)
{
    add_group("lone", 1, 10);
    add_group("even", 2, 300);
    add_nodes("hot", 2, .topology_group = "mixed", .power_watts = 400);
    add_nodes("cool", 1, .topology_group = "mixed", .power_watts = 100);
    set(options, .power_watts = 500);
    assert_ok(check_job(.min_nodes = 2, .flags = TIGHT));
    submit(.id = 1, .min_nodes = 2, .flags = TIGHT);
    assert_step(0, "1:hot1,cool1");
}
END_TEST

START_TEST(tight_job_adds_the_most_frugal_group_that_completes_its_required_one)
{
    add_group("a", 2, 100);
    add_group("hot", 2, 300);
    add_group("lone", 1, 10);
    add_group("b", 3, 200);
    set(options, .power_watts = 600);
    submit(.id = 1, .min_nodes = 4, .required_nodes = NAMES("a2"), .flags = TIGHT);
    assert_step(0, "1:a1,a2,b1,b2");
}
END_TEST

START_TEST(jobs_that_can_afford_only_each_others_nodes_do_not_wait_for_each_other)
{
    add_nodes("a-hot", 1, .home = "a", .power_watts = 900);
    add_nodes("a-cool", 1, .home = "a", .power_watts = 100);
    add_nodes("b-hot", 1, .home = "b", .power_watts = 900);
    add_nodes("b-cool", 1, .home = "b", .power_watts = 100);
    set(options, .power_watts = 500);
    submit(.id = 1, .vcluster = "a", .min_nodes = 2);
    submit(.id = 2, .vcluster = "b", .min_nodes = 2);
    assert_step(0, "1:a-cool1,b-cool1");
}
END_TEST

START_TEST(claim_on_other_nodes_leaves_the_power_that_was_freed_for_a_job)
{
    add_nodes("a", 1, .home = "a", .power_watts = 100);
    add_nodes("c", 1, .home = "claims", .power_watts = 100);
    set(vcluster, .name = "claims", .policy = LATTICE_POLICY_RESERVATION);
    set(options, .power_watts = 100);
    run_on(NAMES("a1"), .id = 1, .vcluster = "a");
    submit(.id = 2, .vcluster = "claims");
    submit(.id = 3, .vcluster = "a", .priority_class = 5);
    assert_step(0, "");
    assert_preempted("1 for 3 by priority");
    requeue(1);

    const lattice_explanation *why;
    assert_ok(lattice_scheduler_explain(scheduler, 2, &why, &last_error));
    ck_assert(why->holder_count == 1 && why->holders[0] == 3);
    assert_step(0, "3:a1");
    assert_reason(2, "power");
}
END_TEST

START_TEST(needed_power_is_that_of_the_nodes_that_were_open_to_the_job)
{
    add_nodes("cool", 1, .power_watts = 100);
    add_nodes("hot", 1, .power_watts = 200);
    add_nodes("other", 1, .power_watts = 200);
    set(vcluster, .policy = LATTICE_POLICY_EASY);
    set(options, .power_watts = 400);
    run_on(NAMES("cool1", "other1"), .id = 1);
    submit(.id = 2);
    submit(.id = 3, .priority_class = 5, .required_nodes = NAMES("hot1", "other1"));
    assert_watts(2, 300, 200);
}
END_TEST

START_TEST(job_that_can_afford_only_an_unavailable_node_lets_its_home_nodes_be_lent)
{
    add_nodes("cool", 2, .home = "own", .power_watts = 100);
    add_nodes("hot", 1, .home = "own", .power_watts = 300);
    set(options, .power_watts = 300);
    set_availability("cool1", LATTICE_UNAVAILABLE);
    submit(.id = 1, .vcluster = "own", .min_nodes = 2);
    submit(.id = 2, .vcluster = "other");
    assert_step(0, "2:cool2");
    assert_reason(1, "nodes_unavailable");
}
END_TEST

void add_tests(TCase *tests)
{
    use_fresh_scheduler(tests);
    tcase_add_test(tests, tight_job_is_refused_if_its_groups_draw_more_than_the_budget);
    tcase_add_test(tests, tight_job_over_the_budget_lets_its_home_nodes_be_lent);
    tcase_add_test(tests, tight_job_finds_the_group_that_draws_least);
    tcase_add_test(tests, tight_job_adds_the_most_frugal_group_that_completes_its_required_one);
    tcase_add_test(tests, jobs_that_can_afford_only_each_others_nodes_do_not_wait_for_each_other);
    tcase_add_test(tests, claim_on_other_nodes_leaves_the_power_that_was_freed_for_a_job);
    tcase_add_test(tests, needed_power_is_that_of_the_nodes_that_were_open_to_the_job);
    tcase_add_test(tests, job_that_can_afford_only_an_unavailable_node_lets_its_home_nodes_be_lent);
}
