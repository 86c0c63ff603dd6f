/* Jobs that require conformance, nodes that have drifted, and nodes that a job avoids. */
#include <math.h>

#include "fixture.h"

#define CONFORMING LATTICE_SCHEDULER_JOB_CONFORMING
#define DRIFTED LATTICE_SCHEDULER_NODE_DRIFTED

static void add_two_groups(void)
{
    add_nodes("a", 2, .conformance_group = "old");
    add_nodes("b", 3, .conformance_group = "new");
}

static const lattice_explanation *why(uint64_t id)
{
    const lattice_explanation *found;
    assert_ok(lattice_scheduler_explain(scheduler, id, &found, &last_error));
    return found;
}

START_TEST(each_job_takes_the_smallest_group_that_holds_it)
{
    add_two_groups();
    submit(.id = 1, .min_nodes = 2, .flags = CONFORMING);
    submit(.id = 2, .min_nodes = 2, .flags = CONFORMING);
    assert_step(0, "1:a1,a2 2:b1,b2");
}
END_TEST

START_TEST(a_range_of_nodes_takes_the_group_that_gives_most)
{
    add_two_groups();
    submit(.id = 1, .min_nodes = 1, .max_nodes = 5, .flags = CONFORMING);
    assert_step(0, "1:b1,b2,b3");
}
END_TEST

START_TEST(a_job_waits_for_one_group_and_no_later_job_starves_it)
{
    add_two_groups();
    run_on(NAMES("b1"), .id = 1, .time_limit_ms = MINUTES(30));
    submit(.id = 2, .min_nodes = 3, .flags = CONFORMING, .time_limit_ms = HOURS(1));
    submit(.id = 3, .min_nodes = 2, .time_limit_ms = HOURS(2));
    assert_step(0, "3:a1,a2");
    submit(.id = 4, .time_limit_ms = HOURS(2));
    assert_step(0, "");
    assert_reservation(2, "b1,b2,b3 at 30");
    finish(3);
    finish(4);
    assert_reason(2, "conformance");
    ck_assert_uint_eq(why(2)->holders[0], 1);
    finish(1);
    assert_step(MINUTES(30), "2:b1,b2,b3");
}
END_TEST

START_TEST(a_job_that_no_group_can_hold_is_accepted_and_holds_nobody_up)
{
    add_nodes("a", 2, .conformance_group = "old");
    add_nodes("b", 2, .conformance_group = "new", .flags = DRIFTED);
    add_nodes("c", 1, .cpus = 1);
    assert_ok(check_job(.min_nodes = 3, .flags = CONFORMING));
    submit(.id = 1, .min_nodes = 3, .flags = CONFORMING);
    submit(.id = 2, .min_nodes = 5);
    assert_step(0, "2:a1,a2,b1,b2,c1");
    const lattice_explanation *found = why(1);
    ck_assert_int_eq(found->reason, LATTICE_WAIT_CONFORMANCE);
    ck_assert_uint_eq(found->largest_group, 2);
    ck_assert_uint_eq(found->drifted_nodes, 2);
    ck_assert_uint_eq(found->ungrouped_nodes, 1);
    finish(2);
    set_node(.name = "c1", .conformance_group = "old");
    assert_step(1, "1:a1,a2,c1");
}
END_TEST

START_TEST(even_one_node_must_be_known_and_not_have_drifted)
{
    set_node(.name = "drifted", .conformance_group = "x", .flags = DRIFTED);
    set_node(.name = "unknown");
    submit(.id = 1, .flags = CONFORMING);
    assert_step(0, "");
    assert_reason(1, "conformance");
    set_node(.name = "drifted", .conformance_group = "x");
    assert_step(1, "1:drifted");
}
END_TEST

START_TEST(a_named_node_chooses_the_group)
{
    add_two_groups();
    submit(.id = 1, .min_nodes = 2, .required_nodes = NAMES("b3"), .flags = CONFORMING);
    submit(.id = 2, .required_nodes = NAMES("a1", "b2"), .flags = CONFORMING);
    assert_step(0, "1:b1,b3");
    assert_reason(2, "conformance");
}
END_TEST

START_TEST(a_tight_job_spans_as_many_switches_as_its_group_needs)
{
    for (int i = 0; i < 4; i++)
        set_node(.name = NAMES("n1", "n2", "n3", "n4")[i], .topology_group = i < 2 ? "l" : "r",
                 .conformance_group = i % 2 ? "odd" : "even");
    submit(.id = 1, .min_nodes = 2, .flags = CONFORMING | TIGHT);
    assert_step(0, "1:n1,n3");
}
END_TEST

START_TEST(a_job_preempts_only_within_one_group)
{
    add_two_groups();
    run_on(NAMES("b1"), .id = 1);
    run_on(NAMES("a1"), .id = 2);
    submit(.id = 3, .min_nodes = 3, .flags = CONFORMING, .priority_class = 5);
    assert_step(0, "");
    assert_preempted("1 for 3 by priority");
    requeue(1);
    assert_step(1, "3:b1,b2,b3 1:a2");
}
END_TEST

START_TEST(a_drifted_node_is_used_last_also_for_a_part_of_it)
{
    set(vcluster, .flags = _i ? LATTICE_VCLUSTER_SHARED : 0);
    set_node(.name = "drifted", .cpus = 1, .conformance_group = "odd", .flags = DRIFTED);
    add_nodes("n", 2, .cpus = 1, .conformance_group = "usual");
    for (uint64_t id = 1; id <= 3; id++)
        submit(.id = id);
    assert_step(0, "1:n1 2:n2 3:drifted");
}
END_TEST

START_TEST(a_job_waits_for_a_busy_node_rather_than_take_one_that_it_avoids)
{
    add_plain_nodes(2);
    run_on(NAMES("n2"), .id = 1);
    submit(.id = 2, .avoided_nodes = NAMES("n1"));
    assert_step(0, "");
    assert_reason(2, "resources");
    finish(1);
    assert_step(1, "2:n2");
}
END_TEST

START_TEST(a_job_takes_an_avoided_node_once_no_other_is_in_service)
{
    add_plain_nodes(2);
    run_on(NAMES("n2"), .id = 1);
    submit(.id = 2, .avoided_nodes = NAMES("n1"));
    assert_step(0, "");
    if (_i)
        set(booking, .name = "b", .nodes = NAMES("n2"));
    else
        set_availability("n2", LATTICE_UNAVAILABLE);
    assert_step(1, "2:n1");
}
END_TEST

START_TEST(a_job_that_cannot_avoid_all_gives_up_on_the_last)
{
    add_plain_nodes(4);
    submit(.id = 1, .min_nodes = 2, .avoided_nodes = NAMES("n2", "gone", "n1", "n3"));
    assert_step(0, "1:n3,n4");
    finish(1);
    submit(.id = 2, .required_nodes = NAMES("n1"), .avoided_nodes = NAMES("n1"));
    assert_step(1, "2:n1");
}
END_TEST

START_TEST(a_refund_takes_back_just_what_a_run_was_charged)
{
    add_plain_nodes(3);
    submit(.id = 1, .tenant = "unlucky", .min_nodes = 2);
    submit(.id = 2, .tenant = "other");
    step_at(0);
    finish(1);
    finish(2);
    step_at(HOURS(30));
    assert_ok(
        lattice_scheduler_refund_usage(scheduler, "unlucky", NULL, 1, 0, HOURS(30), &last_error));
    ck_assert_double_eq_tol(lattice_scheduler_get_share(scheduler, "unlucky", NULL).used, 0.5,
                            1e-9);
    assert_ok(
        lattice_scheduler_refund_usage(scheduler, "unlucky", NULL, 9, 0, HOURS(30), &last_error));
    ck_assert_double_eq_tol(lattice_scheduler_get_share(scheduler, "unlucky", NULL).used, 0, 1e-9);
    ck_assert_double_eq_tol(lattice_scheduler_get_share(scheduler, "other", NULL).used, 1, 1e-9);
    assert_fails(lattice_scheduler_refund_usage(scheduler, NULL, NULL, NAN, 0, 1, &last_error),
                 LATTICE_ERR_INVALID, "cannot be refunded");
    assert_fails(lattice_scheduler_refund_usage(scheduler, NULL, NULL, 1, 2, 1, &last_error),
                 LATTICE_ERR_INVALID, "cannot be refunded");
}
END_TEST

void add_tests(TCase *tests)
{
    use_fresh_scheduler(tests);
    tcase_add_test(tests, each_job_takes_the_smallest_group_that_holds_it);
    tcase_add_test(tests, a_range_of_nodes_takes_the_group_that_gives_most);
    tcase_add_test(tests, a_job_waits_for_one_group_and_no_later_job_starves_it);
    tcase_add_test(tests, a_job_that_no_group_can_hold_is_accepted_and_holds_nobody_up);
    tcase_add_test(tests, even_one_node_must_be_known_and_not_have_drifted);
    tcase_add_test(tests, a_named_node_chooses_the_group);
    tcase_add_test(tests, a_tight_job_spans_as_many_switches_as_its_group_needs);
    tcase_add_test(tests, a_job_preempts_only_within_one_group);
    tcase_add_loop_test(tests, a_drifted_node_is_used_last_also_for_a_part_of_it, 0, 2);
    tcase_add_test(tests, a_job_waits_for_a_busy_node_rather_than_take_one_that_it_avoids);
    tcase_add_loop_test(tests, a_job_takes_an_avoided_node_once_no_other_is_in_service, 0, 2);
    tcase_add_test(tests, a_job_that_cannot_avoid_all_gives_up_on_the_last);
    tcase_add_test(tests, a_refund_takes_back_just_what_a_run_was_charged);
}
