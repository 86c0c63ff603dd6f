/* Which job goes first, and why the others wait. */
#include <math.h>

#include "fixture.h"

START_TEST(equal_jobs_go_by_submit_time_and_then_by_id)
{
    add_plain_nodes(3);
    submit(.id = 1, .submit_time_ms = 5);
    submit(.id = 3, .cpus = 1);
    submit(.id = 2);
    assert_step(0, "2:n1 3:n2 1:n3");
}
END_TEST

START_TEST(each_input_of_the_score_moves_a_later_job_ahead)
{
    const lattice_scheduler_job *pairs[][2] = {
        { JOB(.id = 1), JOB(.id = 2, .priority_class = 1) },
        { JOB(.id = 1, .nice = 1), JOB(.id = 2) },
        { JOB(.id = 1), JOB(.id = 2, .nice = -1) },
        { JOB(.id = 1), JOB(.id = 2, .tenant = "underserved") },
        { JOB(.id = 1, .tenant = "spendthrift"), JOB(.id = 2) },
        { JOB(.id = 1), JOB(.id = 2, .input_bytes = 10, .hot_input_bytes = 6) },
        { JOB(.id = 1, .checkpoint_ms = MINUTES(1)), JOB(.id = 2) },
        { JOB(.id = 1), JOB(.id = 2, .own_factors[1] = 0.5) },
    };
    lattice_cost_weights weights = *lattice_cost_get_weights(LATTICE_PROFILE_HPC_BATCH);
    weights.of[LATTICE_FACTOR_OWN + 1] = 0.1;
    set(vcluster, .weights = &weights);
    set_tenant(.name = "underserved", .target_share = 0.5);
    assert_ok(lattice_scheduler_add_usage(scheduler, NULL, NULL, HOURS(1), 0, &last_error));
    assert_ok(
        lattice_scheduler_add_usage(scheduler, "spendthrift", NULL, HOURS(1), 0, &last_error));
    set_tenant(.name = "spendthrift", .budget_used = 0.9);
    add_plain_nodes(1);

    assert_ok(lattice_scheduler_add_job(scheduler, pairs[_i][0], &last_error));
    assert_ok(lattice_scheduler_add_job(scheduler, pairs[_i][1], &last_error));
    assert_step(0, "2:n1");
}
END_TEST

START_TEST(long_wait_overtakes_a_higher_class)
{
    add_plain_nodes(1);
    submit(.id = 1, .priority_class = 10, .submit_time_ms = HOURS(30));
    submit(.id = 2, .flags = NO_PREEMPT);
    assert_step(HOURS(30), "2:n1");
}
END_TEST

START_TEST(score_shows_the_share_of_each_factor)
{
    lattice_scheduler_free(scheduler);
    lattice_scheduler_options options = { sizeof(options), .reference_wait_ms = MINUTES(1) };
    assert_ok(lattice_scheduler_new(&options, &scheduler, &last_error));
    const lattice_cost_weights *weights = lattice_cost_get_weights(LATTICE_PROFILE_ML_TRAINING);
    set(vcluster, .weights = weights, .policy = LATTICE_POLICY_BIN_PACK);
    assert_ok(lattice_scheduler_set_energy_price(scheduler, 0.8, &last_error));
    add_nodes("a", 2, .topology_group = "a");
    add_nodes("b", 2, .topology_group = "b");
    run_on(NAMES("a1", "a2", "b1", "b2"), .id = 1, .min_nodes = 4, .time_limit_ms = MINUTES(10));
    submit(.id = 2, .min_nodes = 2, .time_limit_ms = MINUTES(10));
    assert_step(MINUTES(1), "");

    lattice_cost_score score;
    assert_ok(lattice_scheduler_get_score(scheduler, 2, &score, &last_error));
    ck_assert_double_eq_tol(score.shares[LATTICE_FACTOR_WAIT], 0.1 * log(2), 1e-12);
    ck_assert_double_eq_tol(score.shares[LATTICE_FACTOR_TOPOLOGY], 0.25 * 0.5, 1e-12);
    ck_assert_double_eq_tol(score.shares[LATTICE_FACTOR_BACKLOG], 0.05 * 0.5, 1e-12);
    ck_assert_double_eq_tol(score.shares[LATTICE_FACTOR_ENERGY], 0.05 * 0.2, 1e-12);
}
END_TEST

START_TEST(held_job_waits_until_released_and_keeps_its_place)
{
    add_plain_nodes(1);
    submit(.id = 1, .flags = HELD);
    assert_step(0, "");
    assert_reason(1, "held");

    submit(.id = 2);
    assert_ok(lattice_scheduler_set_held(scheduler, 1, false, &last_error));
    assert_step(0, "1:n1");
    assert_reason(1, "none");
}
END_TEST

START_TEST(deadline_is_the_next_begin_time)
{
    add_plain_nodes(2);
    submit(.id = 1, .begin_time_ms = 200);
    submit(.id = 2, .begin_time_ms = 100);
    assert_step(99, "");
    assert_reason(2, "begin_time");
    ck_assert_uint_eq(lattice_scheduler_get_deadline_ms(scheduler), 100);
    assert_step(100, "2:n1");
    ck_assert_uint_eq(lattice_scheduler_get_deadline_ms(scheduler), 200);
    assert_step(UINT64_MAX, "1:n2");
    ck_assert_uint_eq(lattice_scheduler_get_deadline_ms(scheduler), UINT64_MAX);
}
END_TEST

START_TEST(time_does_not_run_backwards)
{
    add_plain_nodes(1);
    assert_step(100, "");
    submit(.id = 1, .begin_time_ms = 100);
    assert_step(50, "1:n1");
}
END_TEST

START_TEST(job_over_quota_waits_without_holding_up_other_tenants)
{
    add_plain_nodes(4);
    set_tenant(.name = "physics", .max_nodes = 3);
    run_on(NAMES("n1", "n2"), .id = 1, .tenant = "physics");
    submit(.id = 2, .tenant = "physics", .min_nodes = 3);
    submit(.id = 3, .min_nodes = 2);
    assert_step(0, "3:n3,n4");
    assert_reason(2, "quota");
    assert_reservation(2, "none");

    set_tenant(.name = "physics", .max_nodes = 5);
    assert_reason(2, "resources");
}
END_TEST

START_TEST(job_that_is_turned_down_waits_in_its_old_place)
{
    add_plain_nodes(2);
    submit(.id = 1);
    assert_step(0, "1:n1");
    submit(.id = 2);
    assert_ok(lattice_scheduler_requeue_job(scheduler, 1, &last_error));
    set_availability("n1", LATTICE_UNAVAILABLE);
    assert_step(0, "1:n2");
}
END_TEST

START_TEST(unavailable_node_keeps_its_job_and_takes_no_other)
{
    add_plain_nodes(1);
    run_on(NAMES("n1"), .id = 1);
    submit(.id = 2);
    set_availability("n1", LATTICE_UNAVAILABLE);
    set_availability("n1", LATTICE_AVAILABLE);
    assert_step(0, "");

    set_availability("n1", LATTICE_UNAVAILABLE);
    finish(1);
    assert_step(0, "");
    assert_reason(2, "nodes_unavailable");
    set_availability("n1", LATTICE_AVAILABLE);
    assert_step(0, "2:n1");
}
END_TEST

START_TEST(job_added_before_any_node_starts_when_one_comes)
{
    submit(.id = 1, .required_nodes = NAMES("n2"));
    assert_step(0, "");
    assert_reason(1, "never_fits");
    assert_reservation(1, "none");
    add_plain_nodes(2);
    assert_step(0, "1:n2");
}
END_TEST

START_TEST(wrong_calls_are_refused_with_their_cause)
{
    lattice_error *error = &last_error;
    add_plain_nodes(2);
    run_on(NAMES("n1"), .id = 1);
    submit(.id = 2);
    assert_fails(lattice_scheduler_add_job(scheduler, JOB(.id = 1), error), LATTICE_ERR_EXISTS,
                 "job 1");
    assert_fails(lattice_scheduler_remove_job(scheduler, 9, error), LATTICE_ERR_NOT_FOUND, "job 9");
    assert_fails(lattice_scheduler_requeue_job(scheduler, 2, error), LATTICE_ERR_STATE,
                 "not running");
    assert_fails(
        lattice_scheduler_add_running_job(scheduler, JOB(.id = 3), NAMES("n2", "n1"), 0, error),
        LATTICE_ERR_STATE, "n1 already runs job 1");
    assert_fails(lattice_scheduler_add_running_job(scheduler, JOB(.id = 3), NAMES("n9"), 0, error),
                 LATTICE_ERR_NOT_FOUND, "n9");
    assert_fails(lattice_scheduler_set_node(scheduler, NODE(.name = ""), error),
                 LATTICE_ERR_INVALID, "name");
    assert_fails(lattice_scheduler_set_availability(scheduler, "n1", 0, error), LATTICE_ERR_INVALID,
                 "availability 0");
    assert_fails(lattice_scheduler_set_tenant(scheduler, TENANT(.target_share = NAN), error),
                 LATTICE_ERR_INVALID, "target_share");
    assert_fails(lattice_scheduler_set_energy_price(scheduler, 2, error), LATTICE_ERR_INVALID,
                 "price");
    assert_step(0, "2:n2");
}
END_TEST

void add_tests(TCase *tests)
{
    use_fresh_scheduler(tests);
    tcase_add_test(tests, equal_jobs_go_by_submit_time_and_then_by_id);
    tcase_add_loop_test(tests, each_input_of_the_score_moves_a_later_job_ahead, 0, 8);
    tcase_add_test(tests, long_wait_overtakes_a_higher_class);
    tcase_add_test(tests, score_shows_the_share_of_each_factor);
    tcase_add_test(tests, held_job_waits_until_released_and_keeps_its_place);
    tcase_add_test(tests, deadline_is_the_next_begin_time);
    tcase_add_test(tests, time_does_not_run_backwards);
    tcase_add_test(tests, job_over_quota_waits_without_holding_up_other_tenants);
    tcase_add_test(tests, job_that_is_turned_down_waits_in_its_old_place);
    tcase_add_test(tests, unavailable_node_keeps_its_job_and_takes_no_other);
    tcase_add_test(tests, job_added_before_any_node_starts_when_one_comes);
    tcase_add_test(tests, wrong_calls_are_refused_with_their_cause);
}
