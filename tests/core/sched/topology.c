/* Tight and scattered jobs, and the nearness of groups. */
#include "fixture.h"

#define GROUP(...) SIZED(lattice_scheduler_group, __VA_ARGS__)
#define set_network(...)           \
    lattice_scheduler_set_network( \
        scheduler, (const lattice_scheduler_group *const[]){ __VA_ARGS__, NULL }, &last_error)

static void add_groups(const char *const *names)
{
    for (; *names; names++)
        add_nodes(*names, 2, .topology_group = *names);
}

START_TEST(tight_job_waits_for_one_group_and_nothing_takes_that_from_it)
{
    add_groups(NAMES("a", "b"));
    run_on(NAMES("a1"), .id = 1, .time_limit_ms = MINUTES(10));
    run_on(NAMES("b1"), .id = 2, .time_limit_ms = MINUTES(20));
    submit(.id = 3, .min_nodes = 2, .flags = TIGHT);
    assert_reason(3, "topology");
    submit(.id = 4);
    submit(.id = 5);
    assert_step(0, "4:b2");
    assert_reservation(3, "a1,a2 at 10");
    finish(1);
    assert_step(0, "3:a1,a2");
}
END_TEST

START_TEST(tight_job_takes_no_more_nodes_than_its_groups_hold)
{
    add_groups(NAMES("a", "b"));
    submit(.id = 1, .max_nodes = 4, .flags = TIGHT);
    assert_step(0, "1:a1,a2");
}
END_TEST

START_TEST(job_that_takes_any_groups_spares_whole_ones)
{
    add_groups(NAMES("a", "b", "c"));
    run_on(NAMES("b1", "c1"), .id = 1);
    submit(.id = 2, .min_nodes = 2, .flags = LATTICE_SCHEDULER_JOB_ANY_GROUPS);
    assert_step(0, "2:b2,c2");
}
END_TEST

START_TEST(job_spans_adjacent_groups_and_then_those_under_the_lowest_parent)
{
    add_groups(NAMES("a", "b", "c", "d", "e"));
    assert_ok(set_network(
        GROUP(.name = "a", .parent = "left"), GROUP(.name = "b", .parent = "right"),
        GROUP(.name = "c", .parent = "left"), GROUP(.name = "d", .parent = "right"),
        GROUP(.name = "e", .parent = "top", .adjacent = NAMES("c")),
        GROUP(.name = "left", .parent = "top"), GROUP(.name = "right", .parent = "top")));
    submit(.id = 1, .min_nodes = 4);
    submit(.id = 2, .min_nodes = 4);
    assert_step(0, "1:c1,c2,e1,e2 2:b1,b2,d1,d2");
}
END_TEST

START_TEST(fewer_groups_beat_nearer_ones)
{
    add_groups(NAMES("a", "b", "c"));
    add_nodes("far", 4, .topology_group = "far");
    assert_ok(set_network(GROUP(.name = "b", .adjacent = NAMES("a", "c"))));
    submit(.id = 1, .min_nodes = 6);
    assert_step(0, "1:a1,a2,far1,far2,far3,far4");
}
END_TEST

START_TEST(malformed_network_is_refused)
{
    assert_fails(set_network(GROUP(.name = "a", .parent = "b"), GROUP(.name = "b", .parent = "a")),
                 LATTICE_ERR_INVALID, "cycle");
    assert_fails(set_network(GROUP(.name = "a"), GROUP(.name = "a")), LATTICE_ERR_INVALID, "twice");
}
END_TEST

START_TEST(tight_job_that_needs_an_unavailable_node_stops_no_other_job)
{
    add_groups(NAMES("a", "b"));
    set(vcluster, .policy = LATTICE_POLICY_FIFO);
    set_availability("a1", LATTICE_UNAVAILABLE);
    set_availability("b1", LATTICE_UNAVAILABLE);
    submit(.id = 1, .min_nodes = 2, .flags = TIGHT);
    submit(.id = 2);
    assert_step(0, "2:a2");
    assert_reason(1, "nodes_unavailable");
    set_availability("b1", LATTICE_AVAILABLE);
    assert_step(0, "1:b1,b2");
}
END_TEST

void add_tests(TCase *tests)
{
    use_easy_scheduler(tests);
    tcase_add_test(tests, tight_job_waits_for_one_group_and_nothing_takes_that_from_it);
    tcase_add_test(tests, tight_job_takes_no_more_nodes_than_its_groups_hold);
    tcase_add_test(tests, job_that_takes_any_groups_spares_whole_ones);
    tcase_add_test(tests, job_spans_adjacent_groups_and_then_those_under_the_lowest_parent);
    tcase_add_test(tests, fewer_groups_beat_nearer_ones);
    tcase_add_test(tests, malformed_network_is_refused);
    tcase_add_test(tests, tight_job_that_needs_an_unavailable_node_stops_no_other_job);
}
