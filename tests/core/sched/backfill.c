/* Reservations, and the jobs that may pass them. */
#include <stdio.h>

#include "fixture.h"

/* Job 2 waits for job 1, which holds n1 and n2 of four nodes. */
static void block_job_of(uint32_t nodes, uint64_t blocker_limit_ms)
{
    add_plain_nodes(4);
    run_on(NAMES("n1", "n2"), .id = 1, .time_limit_ms = blocker_limit_ms);
    submit(.id = 2, .min_nodes = nodes, .priority_class = 10);
}

START_TEST(only_a_job_that_ends_in_time_borrows_reserved_nodes)
{
    block_job_of(4, MINUTES(60));
    submit(.id = 3, .time_limit_ms = MINUTES(50) + 1);
    submit(.id = 4);
    submit(.id = 5, .time_limit_ms = MINUTES(50));
    assert_step(MINUTES(10), "5:n3");
    assert_reservation(2, "n1,n2,n3,n4 at 60");
    assert_reason(2, "resources");
    assert_reason(3, "priority");
    assert_reason(4, "priority");
}
END_TEST

START_TEST(long_jobs_take_only_the_nodes_that_the_reservation_can_spare)
{
    block_job_of(3, MINUTES(60));
    submit(.id = 3, .max_nodes = 2);
    submit(.id = 4);
    assert_step(0, "3:n3");
    assert_reservation(2, "n1,n2,n4 at 60");
}
END_TEST

START_TEST(reservation_moves_aside_for_a_job_that_needs_one_of_its_nodes)
{
    block_job_of(3, MINUTES(60));
    assert_reservation(2, "n1,n2,n3 at 60");
    submit(.id = 3, .required_nodes = NAMES("n3"));
    assert_step(0, "3:n3");
    assert_reservation(2, "n1,n2,n4 at 60");
}
END_TEST

START_TEST(job_past_its_limit_is_expected_to_end_at_once)
{
    block_job_of(4, MINUTES(5));
    submit(.id = 3, .time_limit_ms = 1);
    assert_step(MINUTES(9), "");
    assert_reservation(2, "n1,n2,n3,n4 at 9");
}
END_TEST

START_TEST(large_job_gets_its_nodes_as_they_are_released_one_by_one)
{
    const char *const *names = NAMES("n1", "n2", "n3");
    add_plain_nodes(3);
    for (size_t i = 0; i < 3; i++)
        set_availability(names[i], LATTICE_RELEASING);
    submit(.id = 1, .min_nodes = 3);
    submit(.id = 2, .time_limit_ms = 1);
    for (size_t i = 0; i < 3; i++) {
        assert_step(0, "");
        set_availability(names[i], LATTICE_AVAILABLE);
    }
    assert_step(0, "1:n1,n2,n3");
}
END_TEST

START_TEST(stream_of_small_jobs_without_limits_does_not_starve_a_large_one)
{
    block_job_of(4, 0);
    run_on(NAMES("n3"), .id = 3);
    submit(.id = 4);
    assert_step(0, "");
    assert_reservation(2, "n1,n2,n3,n4 open-ended");
    finish(1);
    assert_step(0, "");
    assert_reason(4, "priority");
    finish(3);
    assert_step(0, "2:n1,n2,n3,n4");
}
END_TEST

START_TEST(jobs_with_limits_use_the_nodes_of_an_open_ended_reservation)
{
    block_job_of(4, 0);
    submit(.id = 3, .time_limit_ms = MINUTES(600));
    assert_step(0, "3:n3");

    finish(1);
    submit(.id = 4, .time_limit_ms = MINUTES(600));
    assert_step(MINUTES(1), "");
    assert_reservation(2, "n1,n2,n3,n4 at 600");
}
END_TEST

START_TEST(reservation_idles_no_node_that_its_job_cannot_use)
{
    add_nodes("gpu", 2, .gpu_count = 4);
    add_nodes("cpu", 1, .cpus = 1);
    run_on(NAMES("gpu1"), .id = 1);
    submit(.id = 2, .min_nodes = 2, .gpus = 4);
    submit(.id = 3, .max_nodes = 2);
    assert_step(0, "3:cpu1");
}
END_TEST

START_TEST(job_that_awaits_a_required_node_keeps_no_more_than_it_needs)
{
    add_plain_nodes(4);
    run_on(NAMES("n1"), .id = 1);
    submit(.id = 2, .min_nodes = 2, .required_nodes = NAMES("n1"));
    submit(.id = 3, .max_nodes = 3);
    assert_step(0, "3:n2,n3");
    assert_reservation(2, "n1,n4 open-ended");
}
END_TEST

START_TEST(jobs_that_wait_for_different_nodes_each_get_a_reservation)
{
    add_nodes("gpu", 1, .gpu_count = 4);
    add_nodes("cpu", 2, .cpus = 1);
    run_on(NAMES("gpu1"), .id = 1);
    run_on(NAMES("cpu1"), .id = 2);
    submit(.id = 3, .gpus = 4);
    submit(.id = 4, .min_nodes = 2);
    submit(.id = 5);
    assert_step(0, "");
    assert_reservation(3, "gpu1 open-ended");
    assert_reservation(4, "cpu1,cpu2 open-ended");
}
END_TEST

START_TEST(jobs_that_pass_an_open_ended_reservation_do_not_starve_each_other)
{
    block_job_of(4, 0);
    run_on(NAMES("n3"), .id = 3, .time_limit_ms = MINUTES(10));
    submit(.id = 4, .min_nodes = 2, .time_limit_ms = MINUTES(30));
    submit(.id = 5, .time_limit_ms = MINUTES(30));
    assert_step(0, "");
    assert_reservation(4, "n3,n4 at 10");
}
END_TEST

START_TEST(timed_reservation_also_claims_nodes_whose_jobs_have_no_limit)
{
    block_job_of(3, MINUTES(60));
    submit(.id = 3, .required_nodes = NAMES("n3"));
    assert_step(0, "3:n3");
    set_node(.name = "n5");
    run_on(NAMES("n5"), .id = 4);
    submit(.id = 5, .required_nodes = NAMES("n3", "n5"));
    assert_step(0, "");
    assert_reservation(5, "none");
}
END_TEST

START_TEST(backfill_leaves_the_quota_that_a_reservation_needs)
{
    block_job_of(3, MINUTES(60));
    set_tenant(.max_nodes = 5);
    submit(.id = 3, .time_limit_ms = MINUTES(1));
    submit(.id = 4, .time_limit_ms = MINUTES(1), .tenant = "other");
    assert_step(0, "4:n3");
    assert_reason(3, "priority");
}
END_TEST

START_TEST(large_jobs_that_need_an_unavailable_node_hide_no_small_ones)
{
    add_plain_nodes(4);
    set_availability("n2", LATTICE_UNAVAILABLE);
    for (uint64_t id = 1; id <= 100000; id++)
        submit(.id = id, .min_nodes = 4);
    submit(.id = 100001);
    submit(.id = 100002);
    assert_step(0, "100001:n1 100002:n3");
    assert_reason(1, "nodes_unavailable");
    assert_reservation(1, "none");
}
END_TEST

START_TEST(short_job_is_found_behind_any_number_of_long_ones)
{
    block_job_of(4, MINUTES(60));
    for (uint64_t id = 3; id < 10000; id++)
        submit(.id = id, .time_limit_ms = id == 7777 ? MINUTES(60) : MINUTES(60) + id);
    assert_step(0, "7777:n3");
}
END_TEST

START_TEST(more_blocked_jobs_than_reservations_stop_no_other_job)
{
    add_plain_nodes(201);
    for (unsigned id = 1; id <= 100; id++) {
        char busy[16];
        snprintf(busy, sizeof(busy), "n%u", id);
        run_on(NAMES(busy), .id = 1000 + id);
        submit(.id = id, .min_nodes = 2, .required_nodes = NAMES(busy));
    }
    submit(.id = 101);
    assert_step(0, "101:n101");
    assert_reservation(64, "n64,n138 open-ended");
    assert_reservation(65, "none");
}
END_TEST

void add_tests(TCase *tests)
{
    use_easy_scheduler(tests);
    tcase_add_test(tests, only_a_job_that_ends_in_time_borrows_reserved_nodes);
    tcase_add_test(tests, long_jobs_take_only_the_nodes_that_the_reservation_can_spare);
    tcase_add_test(tests, reservation_moves_aside_for_a_job_that_needs_one_of_its_nodes);
    tcase_add_test(tests, job_past_its_limit_is_expected_to_end_at_once);
    tcase_add_test(tests, large_job_gets_its_nodes_as_they_are_released_one_by_one);
    tcase_add_test(tests, stream_of_small_jobs_without_limits_does_not_starve_a_large_one);
    tcase_add_test(tests, jobs_with_limits_use_the_nodes_of_an_open_ended_reservation);
    tcase_add_test(tests, reservation_idles_no_node_that_its_job_cannot_use);
    tcase_add_test(tests, job_that_awaits_a_required_node_keeps_no_more_than_it_needs);
    tcase_add_test(tests, jobs_that_wait_for_different_nodes_each_get_a_reservation);
    tcase_add_test(tests, jobs_that_pass_an_open_ended_reservation_do_not_starve_each_other);
    tcase_add_test(tests, timed_reservation_also_claims_nodes_whose_jobs_have_no_limit);
    tcase_add_test(tests, backfill_leaves_the_quota_that_a_reservation_needs);
    tcase_add_test(tests, large_jobs_that_need_an_unavailable_node_hide_no_small_ones);
    tcase_add_test(tests, short_job_is_found_behind_any_number_of_long_ones);
    tcase_add_test(tests, more_blocked_jobs_than_reservations_stop_no_other_job);
}
