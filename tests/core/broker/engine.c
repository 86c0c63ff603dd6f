#include <math.h>
#include <stdio.h>

#include "../../support/test.h"

#include <lattice/broker.h>

#define MINUTES(count) ((uint64_t)((count)*60000.0))
#define HOURS(count) MINUTES((count)*60.0)
#define DAYS(count) HOURS((count)*24.0)
#define JOB(...) ((lattice_broker_job){ sizeof(lattice_broker_job), __VA_ARGS__ })
#define OPTIONS(...) (&(lattice_broker_options){ sizeof(lattice_broker_options), __VA_ARGS__ })
#define GIB (UINT64_C(1) << 30)

enum {
    NODES = 100
};

static lattice_broker *broker;

static const char *name_of(int node)
{
    static char name[16];
    snprintf(name, sizeof(name), "n%d", node);
    return name;
}

static void set(int node, lattice_broker_condition condition, uint64_t now_ms)
{
    assert_ok(lattice_broker_set_node(broker, name_of(node), condition, now_ms, &last_error));
}

static void fault(int node, uint64_t now_ms)
{
    assert_ok(lattice_broker_note_fault(broker, name_of(node), now_ms, &last_error));
}

static double rate_of(int node)
{
    return lattice_broker_get_failure_rate(broker, name_of(node));
}

static void set_up(void)
{
    assert_ok(lattice_broker_new(NULL, &broker, &last_error));
    for (int node = 0; node < NODES; node++)
        set(node, LATTICE_BROKER_SOUND, 0);
}

static void tear_down(void)
{
    lattice_broker_free(broker);
}

static lattice_broker_assessment assess(lattice_broker_job job)
{
    lattice_broker_assessment found;
    assert_ok(lattice_broker_assess(broker, &job, 1, &found, &last_error));
    return found;
}

/* A letter for each job: chosen, queued, or waiting for no turn. */
static const char *choice_among(const lattice_broker_job *jobs, size_t count)
{
    static char letters[9];
    lattice_broker_assessment found[8];
    assert_ok(lattice_broker_assess(broker, jobs, count, found, &last_error));
    for (size_t i = 0; i < count; i++)
        letters[i] = "-qC"[found[i].is_chosen + (found[i].advice != LATTICE_BROKER_WAIT)];
    letters[count] = '\0';
    return letters;
}

START_TEST(at_a_constant_rate_the_interval_is_dalys)
{
    const double write_hours = (double[]){ 1, 5, 15 }[_i % 3] / 60;
    const double mtbf_hours = (double[]){ 4, 50, 2000 }[_i / 3];
    double ratio = write_hours / (2 * mtbf_hours);
    double daly =
        sqrt(2 * write_hours * mtbf_hours) * (1 + sqrt(ratio) / 3 + ratio / 9) - write_hours;
    lattice_broker_job job =
        JOB(.gpus = 64, .failure_rate = 1 / mtbf_hours, .write_ms = HOURS(write_hours));
    uint64_t interval_ms = assess(job).interval_ms;
    ck_assert_double_eq_tol((double)interval_ms / (double)HOURS(daly), 1, 0.001);

    job.unsaved_ms = interval_ms - 1000;
    lattice_broker_assessment before = assess(job);
    ck_assert(before.value < before.cost && !before.is_chosen && before.due_in_ms == 1000);
    job.unsaved_ms = interval_ms + 1000;
    lattice_broker_assessment after = assess(job);
    ck_assert(after.value > after.cost && after.is_chosen && after.due_in_ms == 0);
    ck_assert_int_eq(after.advice, LATTICE_BROKER_WORTH_IT);
}
END_TEST

START_TEST(demand_and_backlog_shorten_the_interval_and_dear_storage_lengthens_it)
{
    lattice_broker_job job = JOB(.failure_rate = 0.001, .size_bytes = 60 * GIB);
    lattice_broker_assessment quiet = assess(job);
    ck_assert_uint_eq(quiet.write_ms, MINUTES(1));
    job.demand = 1;
    lattice_broker_assessment wanted = assess(job);
    job.backlog = 1;
    lattice_broker_assessment busy = assess(job);
    ck_assert(busy.interval_ms < wanted.interval_ms && wanted.interval_ms < quiet.interval_ms);
    ck_assert_double_eq_tol(busy.recompute_saved + busy.preemptability + busy.backlog_relief,
                            busy.value, 1e-9);
    assert_ok(lattice_broker_configure(broker, OPTIONS(.storage_cost = 10), &last_error));
    ck_assert_uint_gt(assess(job).interval_ms, busy.interval_ms);
}
END_TEST

START_TEST(the_interval_keeps_within_its_bounds)
{
    assert_ok(lattice_broker_configure(
        broker, OPTIONS(.shortest_interval_ms = MINUTES(5), .longest_interval_ms = HOURS(6)),
        &last_error));
    ck_assert_uint_eq(assess(JOB(.failure_rate = 1e6)).interval_ms, MINUTES(5));
    ck_assert_int_eq(assess(JOB(.unsaved_ms = HOURS(6) - 1)).advice, LATTICE_BROKER_WAIT);
    ck_assert_int_eq(assess(JOB(.unsaved_ms = HOURS(6))).advice, LATTICE_BROKER_OVERDUE);
}
END_TEST

START_TEST(it_learns_the_fleets_rate_from_a_prior_that_is_far_off)
{
    ck_assert_double_eq_tol(1 / rate_of(0), 150 * 24, 1e-6);
    uint64_t seed = 1;
    double sum = 0;
    for (int hour = 1; hour <= 4800; hour++) {
        if (random_below(&seed, 5) == 0)
            fault((int)random_below(&seed, NODES), HOURS(hour));
        lattice_broker_step(broker, HOURS(hour));
        for (int node = 0; hour > 2400 && node < NODES; node++)
            sum += rate_of(node) / 2400;
    }
    ck_assert_double_eq_tol(sum, 0.2, 0.04);
}
END_TEST

START_TEST(time_without_faults_lowers_the_rate_unless_the_nodes_are_out)
{
    double prior = rate_of(0);
    for (int node = 0; _i && node < NODES; node++)
        set(node, LATTICE_BROKER_OUT, 0);
    if (_i)
        fault(1, DAYS(1));
    lattice_broker_step(broker, DAYS(60));
    if (_i)
        ck_assert_double_eq_tol(rate_of(0), prior, 1e-12);
    else
        ck_assert_double_lt(rate_of(0), prior / 10);
}
END_TEST

START_TEST(one_long_step_teaches_about_as_much_as_many_short_ones)
{
    lattice_broker_step(broker, DAYS(30));
    double at_once = rate_of(0);
    tear_down();
    set_up();
    for (int hour = 1; hour <= 30 * 24; hour++)
        lattice_broker_step(broker, HOURS(hour));
    ck_assert_double_eq_tol(at_once / rate_of(0), 1, 0.1);
}
END_TEST

START_TEST(a_node_that_has_just_failed_is_feared_where_faults_come_in_runs)
{
    for (int day = 0; day < 30; day++) {
        for (int again = 0; again < 3; again++)
            fault(day, DAYS(day) + HOURS(1 + again));
    }
    lattice_broker_step(broker, DAYS(29) + HOURS(4));
    ck_assert_double_gt(rate_of(29), 10 * rate_of(99));
    ck_assert_double_lt(rate_of(0), rate_of(29) / 10);
}
END_TEST

START_TEST(a_suspect_is_feared_until_suspects_prove_harmless)
{
    set(0, LATTICE_BROKER_SUSPECT, 0);
    ck_assert_double_eq_tol(rate_of(0) / rate_of(1), 20, 1e-9);
    for (int node = 0; node < NODES / 2; node++)
        set(node, LATTICE_BROKER_SUSPECT, 0);
    for (int day = 1; day <= 50; day++)
        fault(NODES - day, DAYS(day));
    ck_assert_double_lt(rate_of(0), lattice_broker_get_failure_rate(broker, "unknown"));
}
END_TEST

START_TEST(the_most_exposed_go_first_as_far_as_the_storage_takes_them)
{
    assert_ok(lattice_broker_configure(broker, OPTIONS(.concurrent_writes = 2), &last_error));
    lattice_broker_job jobs[5];
    for (size_t i = 0; i < 5; i++)
        jobs[i] = JOB(.failure_rate = 1, .unsaved_ms = HOURS(i), .write_ms = 10000);
    ck_assert_str_eq(choice_among(jobs, 5), "-qqCC");
    jobs[4].is_writing = 1;
    ck_assert_str_eq(choice_among(jobs, 5), "-qqC-");
    jobs[0].is_alarmed = 1;
    ck_assert_str_eq(choice_among(jobs, 5), "Cqqq-");

    jobs[0].is_alarmed = 0;
    jobs[4].size_bytes = jobs[3].size_bytes = 6 * GIB;
    ck_assert_str_eq(choice_among(jobs, 5), "-qqq-");
    jobs[3].size_bytes = 600 * GIB;
    ck_assert_str_eq(choice_among(jobs, 4), "-qqC");
}
END_TEST

START_TEST(without_storage_nothing_is_due_and_no_turn_is_held)
{
    assert_ok(lattice_broker_configure(broker, OPTIONS(.concurrent_writes = 1), &last_error));
    lattice_broker_job jobs[3];
    for (size_t i = 0; i < 3; i++)
        jobs[i] = JOB(.failure_rate = 1, .unsaved_ms = HOURS(3 - i), .has_no_storage = i < 2);
    jobs[0].is_alarmed = jobs[0].remaining_ms = 1;
    jobs[1].is_writing = 1;
    ck_assert_str_eq(choice_among(jobs, 3), "--C");
    ck_assert(isinf(assess(jobs[0]).cost) && assess(jobs[0]).due_in_ms == UINT64_MAX);
}
END_TEST

START_TEST(a_last_chance_comes_once_and_does_not_wait_its_turn)
{
    assert_ok(lattice_broker_configure(broker, OPTIONS(.concurrent_writes = 1), &last_error));
    lattice_broker_job jobs[] = {
        JOB(.unsaved_ms = HOURS(1), .write_ms = MINUTES(1), .remaining_ms = MINUTES(10)),
        JOB(.is_writing = 1),
    };
    ck_assert_str_eq(choice_among(jobs, 2), "--");
    ck_assert(assess(jobs[0]).is_last && assess(jobs[0]).due_in_ms == MINUTES(7));
    jobs[0].remaining_ms = MINUTES(3);
    ck_assert_str_eq(choice_among(jobs, 2), "C-");
    ck_assert_int_eq(assess(jobs[0]).advice, LATTICE_BROKER_LAST_CHANCE);
    jobs[0].remaining_ms = MINUTES(2);
    jobs[0].unsaved_ms = 0;
    ck_assert_uint_eq(assess(jobs[0]).due_in_ms, UINT64_MAX);
}
END_TEST

START_TEST(a_restored_broker_goes_on_as_the_saved_one_does)
{
    fault(1, HOURS(5));
    set(2, LATTICE_BROKER_SUSPECT, HOURS(6));
    lattice_broker_remove_node(broker, "n0");
    void *bytes;
    size_t size;
    lattice_broker *copy;
    assert_ok(lattice_broker_save(broker, &bytes, &size, &last_error));
    assert_ok(lattice_broker_restore(bytes, size, &copy, &last_error));
    assert_ok(lattice_broker_note_fault(copy, "n3", HOURS(9), &last_error));
    fault(3, HOURS(9));
    const char *name = NULL;
    for (int node = 1; node < NODES; node++) {
        name = lattice_broker_get_next_node(copy, name);
        ck_assert_str_eq(name, name_of(node));
        ck_assert_double_eq(lattice_broker_get_failure_rate(copy, name), rate_of(node));
    }
    ck_assert_ptr_null(lattice_broker_get_next_node(copy, name));
    lattice_broker_free(copy);
    for (size_t cut = 0; cut < size; cut += 37)
        ck_assert_int_ne(lattice_broker_restore(bytes, cut, &copy, NULL), LATTICE_OK);
    lattice_free(bytes);
}
END_TEST

START_TEST(bad_input_is_refused)
{
    lattice_broker_assessment found;
    assert_fails(lattice_broker_assess(broker, &JOB(.failure_rate = NAN), 1, &found, &last_error),
                 LATTICE_ERR_INVALID, "failure rate");
    assert_fails(lattice_broker_assess(broker, &JOB(.demand = 2), 1, &found, &last_error),
                 LATTICE_ERR_INVALID, "demand");
    assert_fails(lattice_broker_assess(broker, &(lattice_broker_job){ 0 }, 1, &found, &last_error),
                 LATTICE_ERR_INVALID, "no size");
    assert_fails(lattice_broker_note_fault(broker, "x", 0, &last_error), LATTICE_ERR_NOT_FOUND,
                 "x");
    assert_fails(lattice_broker_set_node(broker, "", LATTICE_BROKER_SOUND, 0, &last_error),
                 LATTICE_ERR_INVALID, "name");
    assert_fails(
        lattice_broker_configure(
            broker, OPTIONS(.shortest_interval_ms = 2, .longest_interval_ms = 1), &last_error),
        LATTICE_ERR_INVALID, "below the shortest");
}
END_TEST

static lattice_status use_a_broker(void)
{
    lattice_broker *first = NULL, *second = NULL;
    lattice_broker_assessment found;
    void *bytes = NULL;
    size_t size = 0;
    lattice_status status = lattice_broker_new(NULL, &first, NULL);
    status = status ? status : lattice_broker_set_node(first, "a", LATTICE_BROKER_SOUND, 0, NULL);
    status = status ? status : lattice_broker_assess(first, &JOB(.gpus = 1), 1, &found, NULL);
    status = status ? status : lattice_broker_save(first, &bytes, &size, NULL);
    status = status ? status : lattice_broker_restore(bytes, size, &second, NULL);
    lattice_free(bytes);
    lattice_broker_free(first);
    lattice_broker_free(second);
    return status;
}

START_TEST(each_allocation_may_fail)
{
    bool has_failed = true;
    for (size_t successes = 0; has_failed; successes++) {
        fail_allocation_after(successes);
        lattice_status status = use_a_broker();
        has_failed = allocation_failed();
        ck_assert_int_eq(status, has_failed ? LATTICE_ERR_NOMEM : LATTICE_OK);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, at_a_constant_rate_the_interval_is_dalys, 0, 9);
    tcase_add_test(tests, demand_and_backlog_shorten_the_interval_and_dear_storage_lengthens_it);
    tcase_add_test(tests, the_interval_keeps_within_its_bounds);
    tcase_add_test(tests, it_learns_the_fleets_rate_from_a_prior_that_is_far_off);
    tcase_add_loop_test(tests, time_without_faults_lowers_the_rate_unless_the_nodes_are_out, 0, 2);
    tcase_add_test(tests, one_long_step_teaches_about_as_much_as_many_short_ones);
    tcase_add_test(tests, a_node_that_has_just_failed_is_feared_where_faults_come_in_runs);
    tcase_add_test(tests, a_suspect_is_feared_until_suspects_prove_harmless);
    tcase_add_test(tests, the_most_exposed_go_first_as_far_as_the_storage_takes_them);
    tcase_add_test(tests, without_storage_nothing_is_due_and_no_turn_is_held);
    tcase_add_test(tests, a_last_chance_comes_once_and_does_not_wait_its_turn);
    tcase_add_test(tests, a_restored_broker_goes_on_as_the_saved_one_does);
    tcase_add_test(tests, bad_input_is_refused);
    tcase_add_test(tests, each_allocation_may_fail);
}
