/* The order that each policy gives, and fair share. */
#include "fixture.h"

START_TEST(fifo_head_blocks_its_vcluster_and_no_other)
{
    add_plain_nodes(3);
    set(vcluster, .policy = LATTICE_POLICY_FIFO);
    run_on(NAMES("n1"), .id = 1, .time_limit_ms = HOURS(1));
    submit(.id = 2, .min_nodes = 3);
    submit(.id = 3, .time_limit_ms = 1, .nice = -1000);
    submit(.id = 4, .time_limit_ms = 1, .vcluster = "other");
    assert_step(0, "4:n2");
    assert_reason(3, "priority");
}
END_TEST

START_TEST(fifo_passes_over_jobs_that_could_not_start_anyway)
{
    add_plain_nodes(2);
    set(vcluster, .policy = LATTICE_POLICY_FIFO);
    set_tenant(.name = "small", .max_nodes = 1);
    submit(.id = 1, .flags = HELD);
    submit(.id = 2, .begin_time_ms = 5);
    submit(.id = 3, .min_nodes = 3);
    submit(.id = 4, .min_nodes = 2, .tenant = "small");
    submit(.id = 5);
    assert_step(0, "5:n1");
}
END_TEST

START_TEST(bin_packing_starts_what_fits_until_a_job_has_waited_an_hour)
{
    add_plain_nodes(2);
    set(vcluster, .policy = LATTICE_POLICY_BIN_PACK);
    run_on(NAMES("n1"), .id = 1);
    submit(.id = 2, .min_nodes = 2);
    submit(.id = 3);
    assert_step(0, "3:n2");
    finish(3);
    submit(.id = 4, .submit_time_ms = HOURS(1));
    assert_step(HOURS(1), "");
}
END_TEST

START_TEST(small_job_passes_a_large_one_for_less_than_a_day)
{
    add_plain_nodes(4);
    submit(.id = 1, .min_nodes = 4, .time_limit_ms = HOURS(24));
    submit(.id = 2, .time_limit_ms = MINUTES(1), .submit_time_ms = HOURS(12));
    assert_step(HOURS(12), "2:n1");
    finish(2);
    submit(.id = 3, .time_limit_ms = MINUTES(1), .submit_time_ms = HOURS(24));
    assert_step(HOURS(24), "1:n1,n2,n3,n4");
}
END_TEST

START_TEST(jobs_that_take_seconds_give_way_for_no_more_than_seconds)
{
    add_plain_nodes(4);
    add_run_time("ann", 1000);
    submit(.id = 1, .min_nodes = 4, .time_limit_ms = HOURS(1), .user = "bo");
    submit(.id = 2, .user = "ann", .submit_time_ms = 2000);
    assert_step(2000, "1:n1,n2,n3,n4");
}
END_TEST

static void block_large_job(void)
{
    add_plain_nodes(3);
    run_on(NAMES("n1", "n2"), .id = 1, .time_limit_ms = HOURS(100));
    submit(.id = 2, .min_nodes = 3, .time_limit_ms = HOURS(20), .nice = -1000);
}

START_TEST(job_backfills_by_the_mean_of_its_users_last_two)
{
    block_large_job();
    add_run_time("ann", HOURS(500));
    add_run_time("ann", HOURS(1));
    submit(.id = 3, .time_limit_ms = HOURS(200), .user = "ann");
    assert_step(0, "");
    add_run_time("ann", HOURS(3));
    assert_step(0, "3:n3");
}
END_TEST

START_TEST(only_limits_count_once_the_head_has_waited_a_day)
{
    block_large_job();
    add_run_time("ann", HOURS(1));
    submit(.id = 3, .time_limit_ms = HOURS(200), .user = "ann");
    submit(.id = 4, .user = "ann");
    assert_step(HOURS(24), "");
}
END_TEST

START_TEST(shortest_job_backfills_first)
{
    block_large_job();
    submit(.id = 3, .time_limit_ms = HOURS(2));
    submit(.id = 4, .time_limit_ms = HOURS(1), .submit_time_ms = HOURS(3));
    assert_step(HOURS(3), "4:n3");
}
END_TEST

START_TEST(deadline_is_when_a_prediction_passes)
{
    add_plain_nodes(2);
    add_run_time("ann", MINUTES(2));
    submit(.id = 1, .time_limit_ms = HOURS(2), .user = "ann");
    assert_step(0, "1:n1");
    submit(.id = 2, .min_nodes = 2, .time_limit_ms = HOURS(1), .nice = -1000);
    submit(.id = 3, .time_limit_ms = HOURS(1));
    assert_step(0, "");
    assert_deadline(MINUTES(2));
    assert_step(MINUTES(2), "3:n2");
}
END_TEST

static double used_by(const char *tenant, const char *user)
{
    return lattice_scheduler_get_share(scheduler, tenant, user).used;
}

START_TEST(use_is_counted_up_to_the_step_after_a_job_ends_and_then_decays)
{
    set(options, .half_life_ms = HOURS(1));
    add_plain_nodes(4);
    submit(.id = 1, .tenant = "a", .min_nodes = 2);
    step_at(0);
    finish(1);
    submit(.id = 2, .tenant = "b", .min_nodes = 2);
    step_at(HOURS(1));
    ck_assert_double_eq(used_by("a", NULL), 1);
    step_at(HOURS(2));
    ck_assert_double_eq_tol(used_by("a", NULL), 1.0 / 3, 1e-9);
}
END_TEST

START_TEST(packed_job_is_charged_its_dominant_part)
{
    set(vcluster, .flags = LATTICE_VCLUSTER_SHARED);
    add_nodes("n", 1, .cpus = 64, .gpu_count = 8);
    submit(.id = 1, .user = "ann", .gpus = 1, .cpus = 2);
    submit(.id = 2, .user = "bo", .cpus = 24);
    step_at(0);
    step_at(HOURS(1));
    ck_assert_double_eq_tol(used_by(NULL, "ann"), 0.25, 1e-9);
}
END_TEST

START_TEST(tenants_without_a_target_split_what_is_left)
{
    set_tenant(.name = "a", .target_share = 0.5);
    set_tenant(.name = "b");
    submit(.id = 1, .tenant = "c");
    ck_assert_double_eq(lattice_scheduler_get_share(scheduler, "b", NULL).target, 0.25);
    finish(1);
    ck_assert_double_eq(lattice_scheduler_get_share(scheduler, "b", NULL).target, 0.5);
}
END_TEST

START_TEST(user_who_has_used_less_goes_first_within_a_tenant)
{
    add_plain_nodes(1);
    assert_ok(lattice_scheduler_add_usage(scheduler, NULL, "ann", HOURS(9), 0, &last_error));
    submit(.id = 1, .user = "ann");
    submit(.id = 2, .user = "bo", .submit_time_ms = MINUTES(10));
    assert_step(MINUTES(10), "2:n1");
}
END_TEST

START_TEST(tenant_that_floods_the_queue_does_not_win_by_age)
{
    add_plain_nodes(4);
    for (uint64_t id = 1; id <= 20; id++)
        submit(.id = id, .tenant = "flood");
    step_at(0);
    finish(1);
    submit(.id = 21, .tenant = "other", .submit_time_ms = HOURS(240));
    assert_step(HOURS(240), "21:n1");
}
END_TEST

void add_tests(TCase *tests)
{
    use_fresh_scheduler(tests);
    tcase_add_test(tests, fifo_head_blocks_its_vcluster_and_no_other);
    tcase_add_test(tests, fifo_passes_over_jobs_that_could_not_start_anyway);
    tcase_add_test(tests, bin_packing_starts_what_fits_until_a_job_has_waited_an_hour);
    tcase_add_test(tests, small_job_passes_a_large_one_for_less_than_a_day);
    tcase_add_test(tests, jobs_that_take_seconds_give_way_for_no_more_than_seconds);
    tcase_add_test(tests, job_backfills_by_the_mean_of_its_users_last_two);
    tcase_add_test(tests, only_limits_count_once_the_head_has_waited_a_day);
    tcase_add_test(tests, shortest_job_backfills_first);
    tcase_add_test(tests, deadline_is_when_a_prediction_passes);
    tcase_add_test(tests, use_is_counted_up_to_the_step_after_a_job_ends_and_then_decays);
    tcase_add_test(tests, packed_job_is_charged_its_dominant_part);
    tcase_add_test(tests, tenants_without_a_target_split_what_is_left);
    tcase_add_test(tests, user_who_has_used_less_goes_first_within_a_tenant);
    tcase_add_test(tests, tenant_that_floods_the_queue_does_not_win_by_age);
}
