/* Jobs that gain and lose nodes while they run. */
#include "fixture.h"

#define ELASTIC LATTICE_SCHEDULER_JOB_ELASTIC
#define want(id, nodes) \
    assert_ok(lattice_scheduler_set_wanted_nodes(scheduler, id, nodes, &last_error))
#define release(id, node) \
    assert_ok(lattice_scheduler_release_node(scheduler, id, node, &last_error))
#define assert_resized(now_ms, resizes) ck_assert_str_eq((step_at(now_ms), last_resizes()), resizes)
#define assert_stunted(id, reason) ck_assert_str_eq(growth_reason_of(id), reason)

static const char *growth_reason_of(uint64_t id)
{
    lattice_wait_reason reason;
    assert_ok(lattice_scheduler_get_growth_reason(scheduler, id, &reason, &last_error));
    return lattice_wait_reason_name(reason);
}

START_TEST(job_starts_on_its_least_nodes_and_gains_one_in_each_step)
{
    add_plain_nodes(4);
    submit(.id = 1, .max_nodes = 4, .flags = ELASTIC);
    assert_step(0, "1:n1");
    want(1, 3);
    assert_resized(1, "1+n2");
    assert_deadline(1);
    assert_resized(1, "1+n3");
    assert_deadline(UINT64_MAX);
    assert_resized(2, "");

    requeue(1);
    submit(.id = 2, .min_nodes = 3);
    assert_step(3, "1:n1 2:n2,n3,n4");
}
END_TEST

START_TEST(only_a_running_elastic_job_grows)
{
    add_plain_nodes(2);
    run_on(NAMES("n1"), .id = 1);
    submit(.id = 2, .flags = ELASTIC);
    assert_fails(lattice_scheduler_set_wanted_nodes(scheduler, 1, 2, &last_error),
                 LATTICE_ERR_INVALID, "cannot grow");
    assert_fails(lattice_scheduler_set_wanted_nodes(scheduler, 2, 2, &last_error),
                 LATTICE_ERR_STATE, "not running");
    assert_fails(lattice_scheduler_release_node(scheduler, 1, "n2", &last_error),
                 LATTICE_ERR_NOT_FOUND, "does not have node n2");
    assert_fails(lattice_scheduler_add_running_job(scheduler, JOB(.id = 3, .flags = ELASTIC),
                                                   NAMES("n2", "n1"), 0, &last_error),
                 LATTICE_ERR_STATE, "already runs job 1");
    assert_step(0, "2:n2");
}
END_TEST

START_TEST(growth_rests_at_the_quota_and_resumes_when_that_rises)
{
    add_plain_nodes(4);
    set_tenant(.max_nodes = 2, .max_running_jobs = 1);
    run_on(NAMES("n1"), .id = 1, .flags = ELASTIC);
    want(1, 3);
    assert_resized(0, "1+n2");
    assert_resized(0, "");
    assert_stunted(1, "quota");
    assert_deadline(UINT64_MAX);
    set_tenant(.max_nodes = 3, .max_running_jobs = 1);
    assert_resized(1, "1+n3");
    assert_stunted(1, "none");
}
END_TEST

START_TEST(growth_neither_preempts_nor_delays_a_waiting_job)
{
    add_plain_nodes(3);
    run_on(NAMES("n1"), .id = 1, .flags = ELASTIC, .priority_class = 9);
    run_on(NAMES("n2"), .id = 2, .time_limit_ms = HOURS(1));
    submit(.id = 3, .min_nodes = 2, .time_limit_ms = HOURS(1));
    want(1, 2);
    assert_resized(0, "");
    assert_stunted(1, "priority");
    finish(2);
    assert_step(HOURS(1), "3:n2,n3");
    assert_preempted("");
    assert_stunted(1, "resources");
}
END_TEST

START_TEST(growth_keeps_out_of_a_booking_and_leaves_when_one_starts)
{
    add_plain_nodes(3);
    run_on(NAMES("n1", "n2"), .id = 1, .flags = ELASTIC);
    set(booking, .name = "work", .nodes = NAMES("n2", "n3"), .start_time_ms = HOURS(1));
    want(1, 3);
    assert_resized(0, "");
    assert_stunted(1, "booking");
    assert_resized(HOURS(1), "1-n2 for 0");
    assert_preempted("");
}
END_TEST

START_TEST(only_extra_nodes_are_borrowed_and_their_owner_takes_them_back_alone)
{
    add_nodes("lent", 2, .home = "batch");
    add_nodes("own", 1, .home = "web");
    assert_fails(check_job(.vcluster = "web", .min_nodes = 2, .flags = ELASTIC),
                 LATTICE_ERR_INVALID, "can give it only 1");
    submit(.id = 1, .vcluster = "web", .flags = ELASTIC);
    assert_step(0, "1:own1");
    want(1, 3);
    assert_resized(0, "1+lent1");
    assert_resized(0, "1+lent2");

    submit(.id = 2, .vcluster = "batch");
    assert_resized(1, "1-lent2 for 2");
    assert_preempted("");
    assert_reason(2, "preempting");
    assert_resized(2, "");
    release(1, "lent2");
    assert_step(3, "2:lent2");
    finish(2);
    assert_resized(4, "1+lent2");
}
END_TEST

START_TEST(lost_one_of_the_least_nodes_is_not_replaced_by_a_borrowed_one)
{
    add_nodes("lent", 1, .home = "batch");
    add_nodes("own", 2, .home = "web");
    run_on(NAMES("own1", "own2"), .id = 1, .vcluster = "web", .min_nodes = 2, .flags = ELASTIC);
    want(1, 2);
    set_availability("own2", LATTICE_UNAVAILABLE);
    release(1, "own2");
    assert_resized(0, "");
    set_availability("own2", LATTICE_AVAILABLE);
    assert_resized(1, "1+own2");
}
END_TEST

START_TEST(avoided_node_is_taken_only_if_no_other_is_in_service)
{
    add_plain_nodes(3);
    run_on(NAMES("n1"), .id = 1, .flags = ELASTIC, .avoided_nodes = NAMES("n2"));
    want(1, 3);
    assert_resized(0, "1+n3");
    assert_resized(0, "1+n2");
}
END_TEST

START_TEST(service_does_not_wait_in_order_to_avoid_a_node)
{
    add_plain_nodes(4);
    run_on(NAMES("n4"), .id = 1);
    submit(.id = 2, .flags = ELASTIC | LATTICE_SCHEDULER_JOB_SERVICE,
           .avoided_nodes = NAMES("n1", "n2", "n3"));
    assert_step(0, "2:n3");
    want(2, 2);
    assert_resized(0, "2+n2");
}
END_TEST

START_TEST(higher_class_takes_extra_nodes_before_it_stops_any_job)
{
    add_plain_nodes(4);
    run_on(NAMES("n1", "n2", "n3"), .id = 1, .flags = ELASTIC, .priority_class = 1);
    run_on(NAMES("n4"), .id = 2);
    submit(.id = 3, .priority_class = 2);
    assert_resized(0, "1-n3 for 3");
    assert_preempted("");
    assert_ok(lattice_scheduler_spare_job(scheduler, 1, &last_error));
    finish(3);

    submit(.id = 4, .priority_class = 2, .min_nodes = 4);
    assert_resized(1, "");
    assert_preempted("1 for 4 by priority, 2 for 4 by priority");
}
END_TEST

START_TEST(on_shared_nodes_each_copy_has_a_node_of_its_own)
{
    set(vcluster, .flags = LATTICE_VCLUSTER_SHARED);
    add_nodes("n", 2, .cpus = 4);
    run_on(NAMES("n1"), .id = 1, .flags = ELASTIC);
    run_on(NAMES("n2"), .id = 2, .cpus = 3);
    want(1, 3);
    assert_resized(0, "1+n2");
    assert_resized(0, "");
    assert_stunted(1, "resources");
}
END_TEST

START_TEST(new_node_is_near_the_others_and_conforms_if_it_must)
{
    add_nodes("a", 1, .topology_group = "a", .conformance_group = "v2");
    add_nodes("b", 1, .topology_group = "b", .conformance_group = "v1");
    add_nodes("c", 2, .topology_group = "c", .conformance_group = "v1");
    run_on(NAMES("c1"), .id = 1, .flags = ELASTIC | LATTICE_SCHEDULER_JOB_CONFORMING);
    want(1, 4);
    assert_resized(0, "1+c2");
    assert_resized(0, "1+b1");
    assert_resized(0, "");
}
END_TEST

void add_tests(TCase *tests)
{
    use_fresh_scheduler(tests);
    tcase_add_test(tests, job_starts_on_its_least_nodes_and_gains_one_in_each_step);
    tcase_add_test(tests, only_a_running_elastic_job_grows);
    tcase_add_test(tests, growth_rests_at_the_quota_and_resumes_when_that_rises);
    tcase_add_test(tests, growth_neither_preempts_nor_delays_a_waiting_job);
    tcase_add_test(tests, growth_keeps_out_of_a_booking_and_leaves_when_one_starts);
    tcase_add_test(tests, only_extra_nodes_are_borrowed_and_their_owner_takes_them_back_alone);
    tcase_add_test(tests, lost_one_of_the_least_nodes_is_not_replaced_by_a_borrowed_one);
    tcase_add_test(tests, avoided_node_is_taken_only_if_no_other_is_in_service);
    tcase_add_test(tests, service_does_not_wait_in_order_to_avoid_a_node);
    tcase_add_test(tests, higher_class_takes_extra_nodes_before_it_stops_any_job);
    tcase_add_test(tests, on_shared_nodes_each_copy_has_a_node_of_its_own);
    tcase_add_test(tests, new_node_is_near_the_others_and_conforms_if_it_must);
}
