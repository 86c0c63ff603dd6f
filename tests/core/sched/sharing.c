/* Home nodes, shared nodes, limits and budgets. */
#include "fixture.h"

static void add_homes(void)
{
    add_nodes("b", 2, .home = "b");
    add_nodes("any", 1, .cpus = 1);
    add_nodes("a", 1, .home = "a");
}

START_TEST(job_takes_its_home_nodes_then_those_with_none_and_borrows_last)
{
    add_homes();
    for (uint64_t id = 1; id <= 3; id++)
        submit(.id = id, .vcluster = "a");
    assert_step(0, "1:a1 2:any1 3:b1");
}
END_TEST

START_TEST(job_borrows_no_more_than_it_must)
{
    add_homes();
    submit(.id = 1, .vcluster = "a", .min_nodes = 3, .max_nodes = 4);
    assert_step(0, "1:b1,any1,a1");
}
END_TEST

START_TEST(borrowing_needs_the_consent_of_both_and_a_job_that_can_be_preempted)
{
    add_homes();
    assert_ok(check_job(.vcluster = "a", .min_nodes = 4));
    assert_fails(check_job(.vcluster = "a", .min_nodes = 3, .flags = NO_PREEMPT),
                 LATTICE_ERR_INVALID, "only 2");
    assert_fails(check_job(.vcluster = "a", .required_nodes = NAMES("b1"), .priority_class = 10),
                 LATTICE_ERR_INVALID, "cannot borrow");
    submit(.id = 1, .vcluster = "a", .min_nodes = 3);
    set(vcluster, .name = "a", .flags = LATTICE_VCLUSTER_NO_BORROW);
    assert_reason(1, "never_fits");
    set(vcluster, .name = "a");
    set(vcluster, .name = "b", .flags = LATTICE_VCLUSTER_NO_LEND);
    assert_reason(1, "never_fits");
}
END_TEST

START_TEST(nodes_that_their_owner_waits_for_are_not_lent)
{
    add_nodes("b", 2, .home = "b");
    run_on(NAMES("b1"), .id = 1, .vcluster = "b", .time_limit_ms = HOURS(1));
    submit(.id = 2, .vcluster = "a", .time_limit_ms = 1, .priority_class = 9);
    submit(.id = 3, .vcluster = "b", .min_nodes = 2);
    assert_step(0, "");
    assert_preempted("");
    finish(3);
    submit(.id = 4, .vcluster = "b", .required_nodes = NAMES("b1"), .flags = HELD);
    assert_step(0, "2:b2");
}
END_TEST

START_TEST(jobs_that_need_each_others_home_nodes_take_turns)
{
    add_nodes("a", 1, .home = "a");
    add_nodes("b", 1, .home = "b");
    submit(.id = 1, .vcluster = "a", .min_nodes = 2);
    submit(.id = 2, .vcluster = "b", .min_nodes = 2);
    assert_step(0, "1:a1,b1");
    assert_step(1, "");
    assert_preempted("");
}
END_TEST

static void add_shared_nodes(unsigned count)
{
    set(vcluster, .flags = LATTICE_VCLUSTER_SHARED, .policy = LATTICE_POLICY_EASY);
    add_nodes("n", count, .cpus = 16, .gpu_count = 8, .memory_bytes = 100);
}

START_TEST(jobs_share_a_node_until_one_of_its_amounts_runs_out)
{
    add_shared_nodes(4);
    submit(.id = 1, .gpus = 7);
    submit(.id = 2, .gpus = 1, .memory_bytes = 60);
    submit(.id = 3, .gpus = 1);
    submit(.id = 4, .memory_bytes = 41, .cpus = 15);
    submit(.id = 5, .cpus = 15);
    submit(.id = 6, .flags = LATTICE_SCHEDULER_JOB_EXCLUSIVE);
    assert_step(0, "1:n1 2:n1 3:n2 4:n2 5:n3 6:n4");
}
END_TEST

START_TEST(packed_job_takes_the_fullest_node_of_its_own_vcluster)
{
    add_shared_nodes(3);
    set(vcluster, .name = "other", .flags = LATTICE_VCLUSTER_SHARED);
    run_on(NAMES("n1"), .id = 1, .gpus = 7, .vcluster = "other");
    run_on(NAMES("n2"), .id = 2, .gpus = 2);
    run_on(NAMES("n3"), .id = 3, .gpus = 5);
    submit(.id = 4, .gpus = 1);
    assert_step(0, "4:n3");
}
END_TEST

START_TEST(one_node_drains_for_a_large_job_and_the_others_go_on)
{
    add_shared_nodes(2);
    run_on(NAMES("n1"), .id = 1, .gpus = 1);
    run_on(NAMES("n2"), .id = 2, .gpus = 3);
    run_on(NAMES("n2"), .id = 3, .gpus = 4);
    submit(.id = 4, .gpus = 8);
    submit(.id = 5, .gpus = 1);
    submit(.id = 6, .gpus = 1);
    assert_step(0, "5:n2");
    assert_reason(6, "priority");
    finish(1);
    assert_step(0, "4:n1");
}
END_TEST

START_TEST(job_without_gpus_passes_one_that_waits_for_them)
{
    add_shared_nodes(1);
    run_on(NAMES("n1"), .id = 1, .gpus = 1);
    submit(.id = 2, .gpus = 8, .cpus = 8);
    submit(.id = 3, .cpus = 9);
    submit(.id = 4, .cpus = 4);
    assert_step(0, "4:n1");
}
END_TEST

START_TEST(limits_count_each_jobs_nodes_and_gpus)
{
    add_shared_nodes(4);
    set_tenant(.max_nodes = 5, .user_max_gpus = 6, .user_max_running_jobs = 1);
    set(user, .name = "bo");
    submit(.id = 1, .user = "ann", .gpus = 2, .max_nodes = 4);
    submit(.id = 2, .user = "ann");
    submit(.id = 3, .user = "bo");
    submit(.id = 4, .user = "bo");
    submit(.id = 5, .user = "bo");
    assert_step(0, "1:n1,n2,n3 3:n1 4:n1");
    finish(4);
    assert_reason(2, "user_limit");
    set_tenant(.max_running_jobs = 2);
    assert_reason(5, "quota");
}
END_TEST

START_TEST(job_that_can_never_fit_a_limit_or_a_budget_is_refused)
{
    add_nodes("hot", 2, .gpu_count = 4, .power_watts = 900);
    add_nodes("cool", 1, .gpu_count = 4, .power_watts = 100);
    set_tenant(.user_max_gpus = 6);
    set(options, .power_watts = 1000, .storage_bandwidth = 10);
    assert_ok(check_job(.min_nodes = 2, .gpus = 3, .storage_bandwidth = 10));
    assert_fails(check_job(.min_nodes = 2, .gpus = 4), LATTICE_ERR_LIMIT, "8 GPUs");
    assert_fails(check_job(.required_nodes = NAMES("hot1", "hot2")), LATTICE_ERR_LIMIT, "1800 W");
    assert_fails(check_job(.storage_bandwidth = 11), LATTICE_ERR_LIMIT, "bandwidth");
}
END_TEST

START_TEST(burst_caps_a_tenant_but_lets_one_job_run)
{
    add_plain_nodes(10);
    set_tenant(.target_share = 0.2, .burst = 1.5);
    submit(.id = 1, .min_nodes = 4, .max_nodes = 9);
    submit(.id = 2, .max_nodes = 9);
    assert_step(0, "1:n1,n2,n3,n4");
    assert_reason(2, "burst");
    finish(1);
    assert_step(0, "2:n1,n2,n3");
}
END_TEST

START_TEST(job_takes_frugal_nodes_when_power_is_short)
{
    add_nodes("hot", 2, .power_watts = 900);
    add_nodes("cool", 1, .power_watts = 100);
    set(options, .power_watts = 1000);
    submit(.id = 1, .min_nodes = 2);
    submit(.id = 2);
    assert_step(0, "1:hot1,cool1");
    assert_reason(2, "power");
}
END_TEST

START_TEST(job_that_waits_for_a_budget_is_passed_only_by_what_does_not_delay_it)
{
    add_plain_nodes(6);
    set(vcluster, .policy = LATTICE_POLICY_EASY);
    set(options, .storage_bandwidth = 10);
    run_on(NAMES("n1"), .id = 1, .storage_bandwidth = 5, .time_limit_ms = HOURS(1));
    submit(.id = 2, .storage_bandwidth = 9);
    submit(.id = 3, .storage_bandwidth = 2);
    submit(.id = 4, .storage_bandwidth = 2, .time_limit_ms = HOURS(1));
    submit(.id = 5, .storage_bandwidth = 1);
    assert_step(0, "4:n2 5:n3");
    assert_reason(2, "storage");
    assert_reason(3, "priority");
}
END_TEST

START_TEST(jobs_that_each_lack_an_unavailable_home_node_do_not_wait_for_each_other)
{
    add_nodes("a", 2, .home = "a");
    add_nodes("b", 2, .home = "b");
    set_availability("a1", LATTICE_UNAVAILABLE);
    set_availability("b1", LATTICE_UNAVAILABLE);
    submit(.id = 1, .vcluster = "a", .min_nodes = 2);
    submit(.id = 2, .vcluster = "b", .min_nodes = 2);
    assert_step(0, "1:a2,b2");
    assert_preempted("");
    finish(1);
    assert_step(0, "2:a2,b2");
}
END_TEST

START_TEST(use_is_counted_under_the_longest_half_life)
{
    add_plain_nodes(4);
    set(options, .half_life_ms = UINT64_MAX);
    submit(.id = 1, .tenant = "a");
    submit(.id = 2, .tenant = "b", .min_nodes = 3);
    step_at(0);
    step_at(1000);
    ck_assert_double_eq_tol(lattice_scheduler_get_share(scheduler, "a", NULL).used, 0.25, 1e-3);
}
END_TEST

START_TEST(open_ended_reservation_drains_the_emptiest_shared_nodes)
{
    add_nodes("n", 4, .cpus = 4);
    set(vcluster, .flags = LATTICE_VCLUSTER_SHARED);
    run_on(NAMES("n1", "n2", "n3", "n4"), .id = 1);
    run_on(NAMES("n1", "n3"), .id = 2);
    run_on(NAMES("n1"), .id = 3);
    submit(.id = 4, .min_nodes = 3, .cpus = 4);
    assert_reservation(4, "n2,n3,n4 open-ended");
}
END_TEST

void add_tests(TCase *tests)
{
    use_fresh_scheduler(tests);
    tcase_add_test(tests, job_takes_its_home_nodes_then_those_with_none_and_borrows_last);
    tcase_add_test(tests, job_borrows_no_more_than_it_must);
    tcase_add_test(tests, borrowing_needs_the_consent_of_both_and_a_job_that_can_be_preempted);
    tcase_add_test(tests, nodes_that_their_owner_waits_for_are_not_lent);
    tcase_add_test(tests, jobs_that_need_each_others_home_nodes_take_turns);
    tcase_add_test(tests, jobs_share_a_node_until_one_of_its_amounts_runs_out);
    tcase_add_test(tests, packed_job_takes_the_fullest_node_of_its_own_vcluster);
    tcase_add_test(tests, one_node_drains_for_a_large_job_and_the_others_go_on);
    tcase_add_test(tests, job_without_gpus_passes_one_that_waits_for_them);
    tcase_add_test(tests, limits_count_each_jobs_nodes_and_gpus);
    tcase_add_test(tests, job_that_can_never_fit_a_limit_or_a_budget_is_refused);
    tcase_add_test(tests, burst_caps_a_tenant_but_lets_one_job_run);
    tcase_add_test(tests, job_takes_frugal_nodes_when_power_is_short);
    tcase_add_test(tests, job_that_waits_for_a_budget_is_passed_only_by_what_does_not_delay_it);
    tcase_add_test(tests, jobs_that_each_lack_an_unavailable_home_node_do_not_wait_for_each_other);
    tcase_add_test(tests, use_is_counted_under_the_longest_half_life);
    tcase_add_test(tests, open_ended_reservation_drains_the_emptiest_shared_nodes);
}
