/* Which jobs are stopped, for whom, and who then gets their nodes. */
#include "fixture.h"

START_TEST(victim_is_of_the_lowest_class_and_then_the_cheapest)
{
    add_plain_nodes(3);
    run_on(NAMES("n1"), .id = 1, .priority_class = 1, .checkpoint_ms = 1);
    run_on(NAMES("n2"), .id = 2, .checkpoint_ms = MINUTES(1));
    run_on(NAMES("n3"), .id = 3);
    submit(.id = 4, .priority_class = 2);
    assert_step(HOURS(1), "");
    assert_preempted("2 for 4 by priority");
    assert_reason(4, "preempting");
}
END_TEST

START_TEST(job_of_a_tenant_above_its_share_goes_first)
{
    add_plain_nodes(2);
    set_tenant(.name = "greedy", .target_share = 0.1);
    run_on(NAMES("n1"), .id = 1, .priority_class = 1, .tenant = "greedy");
    run_on(NAMES("n2"), .id = 2);
    submit(.id = 3, .priority_class = 2);
    step_at(0);
    assert_preempted("1 for 3 by priority");
}
END_TEST

START_TEST(one_large_victim_is_better_than_two_small_ones)
{
    add_plain_nodes(4);
    run_on(NAMES("n1", "n2"), .id = 1);
    run_on(NAMES("n3"), .id = 2);
    run_on(NAMES("n4"), .id = 3);
    submit(.id = 4, .priority_class = 1, .min_nodes = 2);
    step_at(HOURS(1));
    assert_preempted("1 for 4 by priority");
}
END_TEST

START_TEST(some_jobs_are_never_victims)
{
    add_plain_nodes(4);
    set(vcluster, .name = "services", .flags = LATTICE_VCLUSTER_NO_PREEMPT);
    run_on(NAMES("n1"), .id = 1, .priority_class = 10);
    run_on(NAMES("n2"), .id = 2, .flags = NO_PREEMPT);
    run_on(NAMES("n3"), .id = 3, .vcluster = "services");
    run_on(NAMES("n4"), .id = 4, .time_limit_ms = MINUTES(5));
    submit(.id = 5, .priority_class = 10);
    step_at(0);
    assert_preempted("");
}
END_TEST

START_TEST(nothing_is_stopped_unless_the_job_could_then_start)
{
    add_plain_nodes(2);
    set(options, .max_victims = 1);
    set_tenant(.name = "full", .max_nodes = 1);
    set_tenant(.name = "spent", .budget_used = 2);
    run_on(NAMES("n1"), .id = 1, .tenant = "full");
    run_on(NAMES("n2"), .id = 2);
    submit(.id = 3, .priority_class = 5, .tenant = "full");
    submit(.id = 4, .priority_class = 5, .tenant = "spent");
    submit(.id = 5, .priority_class = 5, .min_nodes = 2, .nice = 10000);
    step_at(0);
    assert_preempted("");
}
END_TEST

static void preempt_for_job_2(void)
{
    add_plain_nodes(3);
    run_on(NAMES("n1", "n2"), .id = 1, .min_nodes = 2, .nice = -10000);
    submit(.id = 2, .priority_class = 1, .min_nodes = 3);
    step_at(0);
    assert_preempted("1 for 2 by priority");
}

START_TEST(freed_nodes_go_to_the_job_that_they_were_freed_for)
{
    preempt_for_job_2();
    assert_ok(lattice_scheduler_set_stopping(scheduler, 1, 2, &last_error));
    submit(.id = 3, .time_limit_ms = 1, .nice = -10000, .priority_class = 9);
    assert_step(1, "");
    assert_preempted("");
    requeue(1);
    set_availability("n2", LATTICE_RELEASING);
    assert_step(2, "");
    set_availability("n2", LATTICE_AVAILABLE);
    finish(3);
    assert_step(3, "2:n1,n2,n3");
}
END_TEST

START_TEST(nodes_are_no_longer_kept_for_a_job_that_is_held)
{
    preempt_for_job_2();
    submit(.id = 3);
    assert_ok(lattice_scheduler_set_held(scheduler, 2, true, &last_error));
    assert_step(1, "3:n3");
}
END_TEST

START_TEST(nodes_are_no_longer_kept_for_a_job_that_cannot_use_them)
{
    preempt_for_job_2();
    submit(.id = 3);
    set_availability("n1", LATTICE_UNAVAILABLE);
    assert_step(1, "3:n3");
}
END_TEST

START_TEST(preemption_that_was_begun_before_this_scheduler_is_not_repeated)
{
    add_plain_nodes(2);
    run_on(NAMES("n1"), .id = 1, .nice = -10000);
    run_on(NAMES("n2"), .id = 2);
    submit(.id = 3, .priority_class = 1);
    assert_ok(lattice_scheduler_set_stopping(scheduler, 1, 3, &last_error));
    step_at(0);
    assert_preempted("");
    requeue(1);
    assert_step(0, "3:n1");
}
END_TEST

START_TEST(job_is_not_started_only_to_be_preempted)
{
    add_plain_nodes(1);
    submit(.id = 1, .nice = -10000);
    submit(.id = 2, .priority_class = 1);
    assert_step(0, "2:n1");
    assert_preempted("");
}
END_TEST

START_TEST(job_whose_class_is_raised_preempts)
{
    add_plain_nodes(1);
    run_on(NAMES("n1"), .id = 1);
    submit(.id = 2);
    step_at(0);
    assert_ok(
        lattice_scheduler_update_job(scheduler, JOB(.id = 2, .priority_class = 1), &last_error));
    step_at(0);
    assert_preempted("1 for 2 by priority");
}
END_TEST

START_TEST(job_borrows_rather_than_preempt_and_gives_way_to_the_owner)
{
    add_nodes("a", 1, .home = "a");
    add_nodes("b", 1, .home = "b");
    run_on(NAMES("a1"), .id = 1, .vcluster = "a");
    submit(.id = 2, .vcluster = "a", .priority_class = 9);
    assert_step(0, "2:b1");
    submit(.id = 3, .vcluster = "b");
    step_at(0);
    assert_preempted("2 for 3 by reclaim");
    requeue(2);
    assert_step(0, "3:b1");
    assert_preempted("1 for 2 by priority");
}
END_TEST

START_TEST(only_as_many_packed_jobs_are_stopped_as_it_takes)
{
    set(vcluster, .flags = LATTICE_VCLUSTER_SHARED);
    add_nodes("n", 1, .cpus = 16, .gpu_count = 8);
    run_on(NAMES("n1"), .id = 1, .gpus = 4);
    run_on(NAMES("n1"), .id = 2, .gpus = 3);
    run_on(NAMES("n1"), .id = 3, .cpus = 2);
    submit(.id = 4, .gpus = 5, .priority_class = 1);
    step_at(0);
    assert_preempted("1 for 4 by priority");
    requeue(1);
    assert_step(0, "4:n1");
}
END_TEST

START_TEST(claim_preempts_any_number_and_is_refused_against_another)
{
    add_plain_nodes(2);
    set(options, .max_victims = 1);
    set(vcluster, .name = "claims", .policy = LATTICE_POLICY_RESERVATION);
    run_on(NAMES("n1"), .id = 1, .priority_class = 9);
    run_on(NAMES("n2"), .id = 2, .time_limit_ms = 1);
    assert_ok(check_job(.vcluster = "claims", .min_nodes = 2));
    submit(.id = 3, .vcluster = "claims", .min_nodes = 2);
    assert_fails(check_job(.vcluster = "claims"), LATTICE_ERR_STATE, "even by preempting");
    step_at(0);
    assert_preempted("1 for 3 by claim, 2 for 3 by claim");
    finish(1);
    finish(2);
    submit(.id = 4, .priority_class = 10);
    assert_step(0, "3:n1,n2");
    step_at(1);
    assert_preempted("");
}
END_TEST

START_TEST(claim_takes_nodes_that_were_kept_for_ordinary_work)
{
    preempt_for_job_2();
    set(vcluster, .name = "claims", .policy = LATTICE_POLICY_RESERVATION);
    submit(.id = 3, .vcluster = "claims");
    assert_step(1, "3:n3");
    assert_reason(2, "resources");
}
END_TEST

START_TEST(victim_is_the_one_with_least_to_write_and_to_lose)
{
    add_plain_nodes(4);
    for (unsigned id = 1; id <= 4; id++)
        run_on(NAMES((char[]){ 'n', (char)('0' + id), 0 }), .id = id, .checkpoint_ms = 1);
    set_progress(1, .checkpoint_ms = MINUTES(2), .saved_time_ms = HOURS(9), .checkpoint_risk = 0.1);
    set_progress(2, .checkpoint_ms = MINUTES(2), .checkpoint_risk = 0.1);
    set_progress(3, .checkpoint_ms = MINUTES(9));
    set_progress(4, .saved_time_ms = HOURS(10) - MINUTES(1));
    for (unsigned id = 5; id <= 8; id++)
        submit(.id = id, .priority_class = 1);
    step_at(HOURS(10));
    assert_preempted("4 for 5 by priority, 1 for 6 by priority, 3 for 7 by priority, "
                     "2 for 8 by priority");
}
END_TEST

START_TEST(nodes_stay_kept_while_a_victim_writes_its_checkpoint)
{
    add_plain_nodes(3);
    run_on(NAMES("n1"), .id = 1, .checkpoint_ms = MINUTES(10));
    run_on(NAMES("n2"), .id = 2, .checkpoint_ms = HOURS(1));
    submit(.id = 3, .priority_class = 1, .min_nodes = 2);
    step_at(0);
    assert_preempted("1 for 3 by priority");
    submit(.id = 4, .time_limit_ms = MINUTES(1));
    assert_step(MINUTES(14), "");
    assert_preempted("");
    requeue(1);
    assert_step(MINUTES(15), "3:n1,n3");
}
END_TEST

START_TEST(only_a_claim_preempts_a_job_whose_storage_is_down)
{
    set(vcluster, .name = "claims", .policy = LATTICE_POLICY_RESERVATION);
    add_plain_nodes(2);
    run_on(NAMES("n1"), .id = 1);
    run_on(NAMES("n2"), .id = 2);
    set_progress(1, .flags = LATTICE_SCHEDULER_STORAGE_DOWN);
    set_progress(2, .flags = LATTICE_SCHEDULER_STORAGE_DOWN);
    submit(.id = 3, .priority_class = 9);
    step_at(0);
    assert_preempted("");
    submit(.id = 4, .vcluster = "claims");
    step_at(1);
    assert_preempted("2 for 4 by claim");
    set_progress(1, .flags = 0);
    step_at(2);
    assert_preempted("1 for 3 by priority");
}
END_TEST

START_TEST(fragile_job_of_a_high_class_is_no_victim_and_no_borrower)
{
    add_plain_nodes(2);
    add_nodes("lent", 1, .home = "other");
    run_on(NAMES("n1"), .id = 1, .priority_class = 7, .flags = LATTICE_SCHEDULER_JOB_FRAGILE);
    run_on(NAMES("n2"), .id = 2, .priority_class = 6, .flags = LATTICE_SCHEDULER_JOB_FRAGILE);
    submit(.id = 3, .priority_class = 9, .flags = LATTICE_SCHEDULER_JOB_FRAGILE);
    submit(.id = 4, .priority_class = 9, .flags = LATTICE_SCHEDULER_JOB_FRAGILE);
    assert_step(0, "");
    assert_preempted("2 for 3 by priority");
}
END_TEST

START_TEST(service_gives_up_only_what_it_has_borrowed)
{
    add_nodes("own", 1, .home = "web");
    add_nodes("lent", 1, .home = "batch");
    run_on(NAMES("own1"), .id = 1, .vcluster = "web", .flags = LATTICE_SCHEDULER_JOB_SERVICE);
    run_on(NAMES("lent1"), .id = 2, .vcluster = "web", .flags = LATTICE_SCHEDULER_JOB_SERVICE);
    submit(.id = 3, .vcluster = "web", .priority_class = 9);
    submit(.id = 4, .vcluster = "batch");
    step_at(0);
    assert_preempted("2 for 4 by reclaim");
}
END_TEST

START_TEST(pressure_counts_the_jobs_that_could_take_the_nodes)
{
    add_plain_nodes(2);
    add_nodes("gpu", 1, .gpu_count = 1);
    run_on(NAMES("n1"), .id = 1, .priority_class = 2, .time_limit_ms = HOURS(8));
    submit(.id = 2, .priority_class = 2);
    submit(.id = 3, .priority_class = 9, .gpus = 1);
    submit(.id = 4, .priority_class = 9, .flags = HELD);
    submit(.id = 5, .priority_class = 3, .min_nodes = 2, .submit_time_ms = 7);
    submit(.id = 6, .priority_class = 3, .min_nodes = 2, .submit_time_ms = 8);
    lattice_scheduler_pressure pressure;
    assert_ok(lattice_scheduler_get_pressure(scheduler, 1, &pressure, &last_error));
    ck_assert(memcmp(&pressure, &(lattice_scheduler_pressure){ 2, 4, 3, 7 }, sizeof(pressure)) ==
              0);
    ck_assert_double_eq(lattice_scheduler_get_backlog(scheduler), 0.75);
    assert_fails(lattice_scheduler_get_pressure(scheduler, 2, &pressure, &last_error),
                 LATTICE_ERR_STATE, "not running");
}
END_TEST

void add_tests(TCase *tests)
{
    use_fresh_scheduler(tests);
    tcase_add_test(tests, victim_is_the_one_with_least_to_write_and_to_lose);
    tcase_add_test(tests, nodes_stay_kept_while_a_victim_writes_its_checkpoint);
    tcase_add_test(tests, only_a_claim_preempts_a_job_whose_storage_is_down);
    tcase_add_test(tests, fragile_job_of_a_high_class_is_no_victim_and_no_borrower);
    tcase_add_test(tests, service_gives_up_only_what_it_has_borrowed);
    tcase_add_test(tests, pressure_counts_the_jobs_that_could_take_the_nodes);
    tcase_add_test(tests, victim_is_of_the_lowest_class_and_then_the_cheapest);
    tcase_add_test(tests, job_of_a_tenant_above_its_share_goes_first);
    tcase_add_test(tests, one_large_victim_is_better_than_two_small_ones);
    tcase_add_test(tests, some_jobs_are_never_victims);
    tcase_add_test(tests, nothing_is_stopped_unless_the_job_could_then_start);
    tcase_add_test(tests, freed_nodes_go_to_the_job_that_they_were_freed_for);
    tcase_add_test(tests, nodes_are_no_longer_kept_for_a_job_that_is_held);
    tcase_add_test(tests, nodes_are_no_longer_kept_for_a_job_that_cannot_use_them);
    tcase_add_test(tests, preemption_that_was_begun_before_this_scheduler_is_not_repeated);
    tcase_add_test(tests, job_is_not_started_only_to_be_preempted);
    tcase_add_test(tests, job_whose_class_is_raised_preempts);
    tcase_add_test(tests, job_borrows_rather_than_preempt_and_gives_way_to_the_owner);
    tcase_add_test(tests, only_as_many_packed_jobs_are_stopped_as_it_takes);
    tcase_add_test(tests, claim_preempts_any_number_and_is_refused_against_another);
    tcase_add_test(tests, claim_takes_nodes_that_were_kept_for_ordinary_work);
}
