/* What an explanation says. invariants.c checks that advice works when it is followed. */
#include "fixture.h"

static const lattice_explanation *why;

static void explain(uint64_t id, lattice_wait_reason reason, size_t holder_count)
{
    assert_ok(lattice_scheduler_explain(scheduler, id, &why, &last_error));
    ck_assert_int_eq(why->reason, reason);
    ck_assert_uint_eq(why->holder_count, holder_count);
}

static uint64_t advised(lattice_advice_kind kind)
{
    for (size_t i = 0; i < why->advice_count; i++) {
        if (why->advice[i].kind == kind)
            return why->advice[i].value;
    }
    return UINT64_MAX;
}

START_TEST(every_job_in_a_line_has_its_holders_and_its_start)
{
    add_plain_nodes(4);
    run_on(NAMES("n1"), .id = 1, .time_limit_ms = HOURS(2));
    run_on(NAMES("n2"), .id = 2, .time_limit_ms = HOURS(1));
    submit(.id = 3, .min_nodes = 4, .time_limit_ms = HOURS(1));
    submit(.id = 4, .min_nodes = 3, .time_limit_ms = HOURS(3));
    submit(.id = 5, .min_nodes = 2, .time_limit_ms = HOURS(3));
    step_at(0);

    explain(3, LATTICE_WAIT_RESOURCES, 2);
    ck_assert(why->holders[0] == 2 && why->holders[1] == 1);
    ck_assert_uint_eq(why->expected_start_ms, HOURS(2));
    ck_assert_uint_eq(advised(LATTICE_ADVICE_NODES), 2);
    ck_assert_uint_eq(why->advice_count, 1);

    explain(5, LATTICE_WAIT_PRIORITY, 1);
    ck_assert_uint_eq(why->holders[0], 3);
    ck_assert_uint_eq(why->jobs_ahead, 2);
    ck_assert_uint_eq(why->expected_start_ms, HOURS(6));
    ck_assert_uint_eq(advised(LATTICE_ADVICE_TIME_LIMIT), HOURS(2));
}
END_TEST

START_TEST(limit_comes_with_its_figures_and_the_jobs_that_fill_it)
{
    add_nodes("n", 4, .gpu_count = 4);
    set_tenant(.user_max_gpus = 6);
    run_on(NAMES("n1"), .id = 1, .gpus = 4);
    run_on(NAMES("n2"), .id = 2);
    run_on(NAMES("n3"), .id = 3, .gpus = 4, .user = "bo");
    submit(.id = 4, .gpus = 3);
    explain(4, LATTICE_WAIT_USER_LIMIT, 1);
    ck_assert_str_eq(why->unit, "GPUs");
    ck_assert(why->limit == 6 && why->used == 4 && why->needed == 3 && why->holders[0] == 1);
    ck_assert_uint_eq(why->expected_start_ms, UINT64_MAX);
    ck_assert_uint_eq(advised(LATTICE_ADVICE_GPUS), 2);
}
END_TEST

START_TEST(advice_names_the_least_class_that_preempts_and_then_the_victim_holds)
{
    set(vcluster, .name = NULL);
    add_plain_nodes(1);
    run_on(NAMES("n1"), .id = 1, .priority_class = 3);
    submit(.id = 2);
    explain(2, LATTICE_WAIT_RESOURCES, 1);
    ck_assert_uint_eq(advised(LATTICE_ADVICE_CLASS), 4);
    submit(.id = 3, .priority_class = 4);
    step_at(MINUTES(1));
    explain(3, LATTICE_WAIT_PREEMPTING, 1);
    ck_assert(why->holders[0] == 1 && why->expected_start_ms == MINUTES(1));
}
END_TEST

START_TEST(booking_is_named_and_its_end_is_the_start)
{
    add_plain_nodes(1);
    set(booking, .name = "repair", .nodes = NAMES("n1"), .start_time_ms = HOURS(1),
        .end_time_ms = HOURS(3));
    submit(.id = 1);
    explain(1, LATTICE_WAIT_BOOKING, 0);
    ck_assert_str_eq(why->booking, "repair");
    ck_assert_uint_eq(why->expected_start_ms, HOURS(3));
    ck_assert_uint_eq(advised(LATTICE_ADVICE_TIME_LIMIT), HOURS(1));
}
END_TEST

START_TEST(owner_that_keeps_its_nodes_from_being_lent_is_a_holder)
{
    add_nodes("b", 2, .home = "b");
    run_on(NAMES("b1"), .id = 1, .vcluster = "b");
    submit(.id = 2, .vcluster = "b", .min_nodes = 2);
    submit(.id = 3);
    explain(3, LATTICE_WAIT_RESOURCES, 2);
    ck_assert_uint_eq(why->holders[1], 2);
}
END_TEST

START_TEST(start_beyond_what_a_query_can_afford_is_not_guessed)
{
    add_plain_nodes(1);
    for (uint64_t id = 1; id <= 30000; id++)
        submit(.id = id, .time_limit_ms = MINUTES(1));
    step_at(0);
    explain(1001, LATTICE_WAIT_RESOURCES, 1);
    ck_assert_uint_eq(why->expected_start_ms, MINUTES(1000));
    explain(30000, LATTICE_WAIT_RESOURCES, 1);
    ck_assert_uint_eq(why->expected_start_ms, UINT64_MAX);
}
END_TEST

void add_tests(TCase *tests)
{
    use_easy_scheduler(tests);
    tcase_add_test(tests, every_job_in_a_line_has_its_holders_and_its_start);
    tcase_add_test(tests, limit_comes_with_its_figures_and_the_jobs_that_fill_it);
    tcase_add_test(tests, advice_names_the_least_class_that_preempts_and_then_the_victim_holds);
    tcase_add_test(tests, booking_is_named_and_its_end_is_the_start);
    tcase_add_test(tests, owner_that_keeps_its_nodes_from_being_lent_is_a_holder);
    tcase_add_test(tests, start_beyond_what_a_query_can_afford_is_not_guessed);
}
