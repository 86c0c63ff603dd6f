/* Nodes that are set aside for a time. */
#include "fixture.h"

static void book_two_of_three(void)
{
    add_plain_nodes(3);
    set(booking, .name = "course", .nodes = NAMES("n1", "n2"), .start_time_ms = HOURS(1),
        .end_time_ms = HOURS(2));
}

START_TEST(no_other_job_overlaps_a_booking_by_its_limit)
{
    book_two_of_three();
    submit(.id = 1);
    submit(.id = 2, .time_limit_ms = HOURS(1) + 1, .excluded_nodes = NAMES("n3"));
    submit(.id = 3, .time_limit_ms = HOURS(1));
    assert_step(0, "1:n3 3:n1");
    assert_reason(2, "booking");
    assert_reservation(2, "n1 at 120");
    finish(3);
    assert_deadline(HOURS(1));
    assert_step(HOURS(1), "");
    assert_deadline(HOURS(2));
    assert_step(HOURS(2), "2:n1");
}
END_TEST

START_TEST(job_in_a_booking_uses_only_its_nodes_and_its_time)
{
    book_two_of_three();
    set_node(.name = "n1", .home = "other");
    set(booking, .name = "later", .nodes = NAMES("n1"), .start_time_ms = HOURS(2));
    submit(.id = 1, .booking = "course", .time_limit_ms = HOURS(1) + 1);
    submit(.id = 2, .booking = "course", .max_nodes = 3, .flags = NO_PREEMPT);
    assert_step(0, "");
    assert_reason(2, "booking");
    assert_step(HOURS(1), "2:n1,n2");
    assert_reason(1, "booking");
}
END_TEST

START_TEST(job_that_cannot_fit_its_booking_is_refused)
{
    book_two_of_three();
    assert_ok(check_job(.booking = "course", .min_nodes = 2, .time_limit_ms = HOURS(1)));
    assert_fails(check_job(.booking = "course", .min_nodes = 3), LATTICE_ERR_INVALID, "has 2");
    assert_fails(check_job(.booking = "course", .time_limit_ms = HOURS(2)), LATTICE_ERR_INVALID,
                 "cannot end");
    assert_fails(check_job(.booking = "course", .required_nodes = NAMES("n3")), LATTICE_ERR_INVALID,
                 "not in booking");
    assert_fails(check_job(.booking = "cuorse"), LATTICE_ERR_INVALID, "no booking");
    ck_assert_str_eq(last_error.hint, "Did you mean course?");
}
END_TEST

START_TEST(jobs_that_are_still_there_at_the_start_are_preempted)
{
    book_two_of_three();
    set(vcluster, .policy = LATTICE_POLICY_EASY);
    run_on(NAMES("n2", "n3"), .id = 1, .priority_class = 9);
    run_on(NAMES("n1"), .id = 2, .time_limit_ms = HOURS(1));
    step_at(HOURS(1) - 1);
    assert_preempted("");
    step_at(HOURS(1));
    assert_preempted("1 for 0 by booking");
}
END_TEST

START_TEST(booking_without_an_end_holds_up_no_job_on_other_nodes)
{
    add_plain_nodes(2);
    set(booking, .name = "repair", .nodes = NAMES("n1", "later"));
    submit(.id = 1, .min_nodes = 2);
    submit(.id = 2);
    set_node(.name = "later");
    assert_step(0, "2:n2");
    assert_ok(lattice_scheduler_remove_booking(scheduler, "repair", &last_error));
    assert_step(0, "1:n1,later");
}
END_TEST

void add_tests(TCase *tests)
{
    use_easy_scheduler(tests);
    tcase_add_test(tests, no_other_job_overlaps_a_booking_by_its_limit);
    tcase_add_test(tests, job_in_a_booking_uses_only_its_nodes_and_its_time);
    tcase_add_test(tests, job_that_cannot_fit_its_booking_is_refused);
    tcase_add_test(tests, jobs_that_are_still_there_at_the_start_are_preempted);
    tcase_add_test(tests, booking_without_an_end_holds_up_no_job_on_other_nodes);
}
