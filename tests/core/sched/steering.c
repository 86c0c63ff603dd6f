/* Held GPUs, suspect ones, and tiers of trust. */
#include <math.h>

#include "fixture.h"

#define PROVEN 0.9995
#define NEW 0.9705
#define SHORT .time_limit_ms = MINUTES(10)
#define LONG .time_limit_ms = HOURS(4)

static void add_gpu_nodes(unsigned count)
{
    add_nodes("n", count, .cpus = 8, .gpu_count = 4, .gpu_type = "h100");
}

static void share_nodes(void)
{
    set(vcluster, .flags = LATTICE_VCLUSTER_SHARED);
}

static void add_groups(unsigned size)
{
    add_nodes("a", size, .topology_group = "a", .conformance_group = "v1", .gpu_count = 4);
    add_nodes("b", size, .topology_group = "b", .conformance_group = "v1", .gpu_count = 4);
}

static const lattice_explanation *explain(uint64_t id)
{
    const lattice_explanation *why;
    assert_ok(lattice_scheduler_explain(scheduler, id, &why, &last_error));
    return why;
}

START_TEST(job_that_needs_held_gpus_is_admitted_and_waits_without_blocking)
{
    set(vcluster, .policy = LATTICE_POLICY_FIFO, .flags = _i ? LATTICE_VCLUSTER_SHARED : 0);
    add_gpu_nodes(1);
    set_trust("n1", .held_gpus = 1);
    lattice_scheduler_match match;
    assert_ok(lattice_scheduler_match_nodes(scheduler, JOB(.gpus = 4), &match, &last_error));
    ck_assert(match.nodes == 1 && match.most_gpus == 4);
    assert_ok(check_job(.gpus = 4));

    submit(.id = 1, .gpus = 4);
    submit(.id = 2, .gpus = 3);
    assert_step(0, "2:n1");
    assert_reason(1, "nodes_unavailable");
    assert_reservation(1, "none");
    ck_assert(explain(1)->held_gpus == 1 && explain(1)->unavailable_nodes == 0);
    finish(2);
    assert_step(1, "");
    set_trust("n1", .held_gpus = 0);
    assert_step(2, "1:n1");
}
END_TEST

START_TEST(held_gpus_elsewhere_are_not_blamed_for_a_named_node_that_is_down)
{
    add_gpu_nodes(2);
    set_trust("n1", .held_gpus = 1);
    set_availability("n2", LATTICE_UNAVAILABLE);
    submit(.id = 1, .gpus = 4, .required_nodes = NAMES("n2"));
    ck_assert(explain(1)->held_gpus == 0 && explain(1)->unavailable_nodes == 1);
}
END_TEST

START_TEST(job_that_names_only_a_type_needs_one_gpu)
{
    add_gpu_nodes(1);
    set_trust("n1", .held_gpus = 9);
    submit(.id = 1, .gpu_type = "h100");
    submit(.id = 2);
    assert_step(0, "2:n1");
    assert_reason(1, "nodes_unavailable");
}
END_TEST

START_TEST(trust_outlasts_an_update_of_its_node_but_not_its_removal)
{
    add_gpu_nodes(1);
    set_trust("n1", .held_gpus = 1);
    submit(.id = 1, .gpus = 4);
    set_node(.name = "n1", .gpu_count = 4);
    assert_step(0, "");
    assert_ok(lattice_scheduler_remove_node(scheduler, "n1", &last_error));
    add_gpu_nodes(1);
    assert_step(1, "1:n1");
}
END_TEST

START_TEST(reservation_counts_on_no_held_gpu)
{
    add_gpu_nodes(2);
    run_on(NAMES("n1"), .id = 1, .time_limit_ms = MINUTES(10));
    run_on(NAMES("n2"), .id = 2, .time_limit_ms = MINUTES(30));
    submit(.id = 3, .gpus = 4);
    assert_reservation(3, "n1 at 10");
    set_trust("n1", .held_gpus = 1);
    assert_reservation(3, "n2 at 30");
}
END_TEST

START_TEST(no_job_is_preempted_for_held_gpus)
{
    share_nodes();
    add_gpu_nodes(1);
    run_on(NAMES("n1"), .id = 1, .gpus = 1);
    run_on(NAMES("n1"), .id = 2, .gpus = 1, .flags = NO_PREEMPT);
    set_trust("n1", .held_gpus = 1);
    submit(.id = 3, .gpus = 3, .priority_class = 5);
    assert_step(0, "");
    assert_preempted("");
    set_trust("n1", .held_gpus = 0);
    assert_step(1, "");
    assert_preempted("1 for 3 by priority");
}
END_TEST

START_TEST(evicted_job_and_its_held_gpu_both_count_until_it_has_stopped)
{
    share_nodes();
    add_gpu_nodes(1);
    run_on(NAMES("n1"), .id = 1, .gpus = 2);
    run_on(NAMES("n1"), .id = 2, .gpus = 1);
    set_trust("n1", .held_gpus = 1);
    assert_ok(lattice_scheduler_set_stopping(scheduler, 1, 0, &last_error));
    submit(.id = 3, .gpus = 1, .priority_class = 5);
    submit(.id = 4, SHORT);
    assert_step(0, "4:n1");
    assert_preempted("");
    requeue(1);
    assert_step(1, "3:n1");
    assert_reason(1, "resources");
}
END_TEST

START_TEST(node_with_a_held_gpu_goes_late_and_one_with_a_suspect_gpu_last)
{
    add_gpu_nodes(3);
    set_trust("n1", .suspect_gpus = 1);
    set_trust("n2", .held_gpus = 1);
    for (uint64_t id = 1; id <= 3; id++)
        submit(.id = id);
    assert_step(0, "1:n3 2:n2 3:n1");
}
END_TEST

START_TEST(job_takes_no_doubted_node_as_an_extra)
{
    add_gpu_nodes(3);
    set_trust("n1", .suspect_gpus = 1);
    submit(.id = 1, .max_nodes = 3);
    assert_step(0, "1:n2,n3");
}
END_TEST

START_TEST(job_takes_all_that_it_can_where_every_node_is_suspect)
{
    add_gpu_nodes(2);
    set_trust("n1", .suspect_gpus = 1);
    set_trust("n2", .suspect_gpus = 1);
    submit(.id = 1, .max_nodes = 2, .required_nodes = NAMES("n2"));
    assert_step(0, "1:n1,n2");
}
END_TEST

START_TEST(shared_node_is_passed_over_only_by_a_job_that_would_need_its_suspect_gpu)
{
    share_nodes();
    add_gpu_nodes(2);
    set_trust("n1", .suspect_gpus = 1, .held_gpus = 1);
    submit(.id = 1, .gpus = 2);
    submit(.id = 2);
    submit(.id = 3, .gpus = 1);
    assert_step(0, "1:n1 2:n1 3:n2");
}
END_TEST

START_TEST(job_spans_more_groups_to_avoid_a_suspect_gpu_unless_it_is_tight)
{
    add_groups(3);
    set_trust("a1", .suspect_gpus = 1);
    set_trust("a2", .suspect_gpus = 1);
    set_trust("b1", .suspect_gpus = 1);
    set_trust("b2", .suspect_gpus = 1);
    submit(.id = 1, .min_nodes = 2, .flags = _i ? TIGHT : 0);
    assert_step(0, _i ? "1:a1,a3" : "1:a3,b3");
}
END_TEST

START_TEST(job_borrows_to_avoid_a_suspect_gpu)
{
    add_nodes("a", 1, .home = "a", .gpu_count = 1);
    add_nodes("b", 1, .home = "b", .gpu_count = 1);
    set_trust("a1", .suspect_gpus = 1);
    submit(.id = 1, .vcluster = "a");
    assert_step(0, "1:b1");
}
END_TEST

START_TEST(job_takes_a_suspect_node_where_the_others_draw_too_much)
{
    set(options, .power_watts = 100);
    add_nodes("cool", 1, .gpu_count = 1, .power_watts = 100);
    add_nodes("hot", 1, .gpu_count = 1, .power_watts = 200);
    set_trust("cool1", .suspect_gpus = 1);
    submit(.id = 1);
    assert_step(0, "1:cool1");
}
END_TEST

START_TEST(job_that_preempts_is_kept_the_nodes_without_doubt)
{
    add_gpu_nodes(3);
    run_on(NAMES("n1", "n2", "n3"), .id = 1, .min_nodes = 3);
    set_trust("n1", .suspect_gpus = 1);
    submit(.id = 2, .min_nodes = 2, .priority_class = 5);
    assert_step(0, "");
    assert_preempted("1 for 2 by priority");
    requeue(1);
    assert_step(1, "2:n2,n3");
}
END_TEST

START_TEST(reservation_names_the_nodes_without_doubt)
{
    add_gpu_nodes(3);
    run_on(NAMES("n1", "n2", "n3"), .id = 1, .min_nodes = 3, SHORT);
    set_trust("n1", .suspect_gpus = 1);
    submit(.id = 2, .min_nodes = 2, .flags = _i ? TIGHT : 0);
    assert_reservation(2, "n2,n3 at 10");
}
END_TEST

START_TEST(long_job_gets_the_best_tier_and_a_short_one_the_lowest)
{
    add_gpu_nodes(4);
    set_trust("n1", .score = 0.99);
    set_trust("n2", .score = NEW);
    set_trust("n3", .score = 0.999);
    set_trust("n4", .score = 0.96);
    submit(.id = 1, .time_limit_ms = HOURS(4) - 1);
    assert_step(0, "1:n4");
    submit(.id = 2, LONG);
    assert_step(0, "2:n3");
    submit(.id = 3, SHORT);
    assert_step(0, "3:n2");
}
END_TEST

START_TEST(large_job_gets_the_best_tiers_that_hold_it)
{
    add_gpu_nodes(6);
    set_trust("n1", .score = NEW);
    set_trust("n2", .score = 0.995);
    set_trust("n3", .score = NEW);
    set_trust("n4", .score = PROVEN);
    set_trust("n5", .score = PROVEN);
    set_trust("n6", .score = PROVEN);
    submit(.id = 1, .min_nodes = 4, SHORT);
    assert_step(0, "1:n2,n4,n5,n6");
}
END_TEST

START_TEST(no_job_spans_more_groups_for_a_tier)
{
    add_groups(2);
    set_trust("a1", .score = NEW);
    set_trust("a2", .score = PROVEN);
    set_trust("b1", .score = NEW);
    set_trust("b2", .score = PROVEN);
    submit(.id = 1, .min_nodes = 2, LONG);
    assert_step(0, "1:a1,a2");
}
END_TEST

START_TEST(only_a_long_job_breaks_into_a_whole_group_for_a_tier)
{
    add_groups(2);
    run_on(NAMES("a1"), .id = 1);
    set_trust("a2", .score = 0.995);
    set_trust("b1", .score = NEW);
    set_trust("b2", .score = PROVEN);
    submit(.id = 2, .time_limit_ms = _i ? HOURS(4) : MINUTES(1));
    assert_step(0, _i ? "2:b2" : "2:a2");
}
END_TEST

START_TEST(node_without_a_score_is_passed_over_by_no_job)
{
    add_gpu_nodes(3);
    set_trust("n2", .score = NEW);
    set_trust("n3", .score = PROVEN);
    submit(.id = 1, .time_limit_ms = _i ? HOURS(4) : MINUTES(1));
    assert_step(0, "1:n1");
}
END_TEST

START_TEST(bad_trust_is_refused)
{
    add_gpu_nodes(1);
    const double scores[] = { -0.1, 1.1, NAN };
    assert_fails(lattice_scheduler_set_trust(scheduler, "n1",
                                             SIZED(lattice_scheduler_trust, .score = scores[_i]),
                                             &last_error),
                 LATTICE_ERR_INVALID, "trust score of node n1");
    assert_fails(lattice_scheduler_set_trust(
                     scheduler, "n2", SIZED(lattice_scheduler_trust, .score = 1), &last_error),
                 LATTICE_ERR_NOT_FOUND, "n2");
}
END_TEST

void add_tests(TCase *tests)
{
    use_fresh_scheduler(tests);
    tcase_add_loop_test(tests, job_that_needs_held_gpus_is_admitted_and_waits_without_blocking, 0,
                        2);
    tcase_add_test(tests, held_gpus_elsewhere_are_not_blamed_for_a_named_node_that_is_down);
    tcase_add_test(tests, job_that_names_only_a_type_needs_one_gpu);
    tcase_add_test(tests, trust_outlasts_an_update_of_its_node_but_not_its_removal);
    tcase_add_test(tests, reservation_counts_on_no_held_gpu);
    tcase_add_test(tests, no_job_is_preempted_for_held_gpus);
    tcase_add_test(tests, evicted_job_and_its_held_gpu_both_count_until_it_has_stopped);
    tcase_add_test(tests, node_with_a_held_gpu_goes_late_and_one_with_a_suspect_gpu_last);
    tcase_add_test(tests, job_takes_no_doubted_node_as_an_extra);
    tcase_add_test(tests, job_takes_all_that_it_can_where_every_node_is_suspect);
    tcase_add_test(tests, shared_node_is_passed_over_only_by_a_job_that_would_need_its_suspect_gpu);
    tcase_add_loop_test(tests, job_spans_more_groups_to_avoid_a_suspect_gpu_unless_it_is_tight, 0,
                        2);
    tcase_add_test(tests, job_borrows_to_avoid_a_suspect_gpu);
    tcase_add_test(tests, job_takes_a_suspect_node_where_the_others_draw_too_much);
    tcase_add_test(tests, job_that_preempts_is_kept_the_nodes_without_doubt);
    tcase_add_loop_test(tests, reservation_names_the_nodes_without_doubt, 0, 2);
    tcase_add_test(tests, long_job_gets_the_best_tier_and_a_short_one_the_lowest);
    tcase_add_test(tests, large_job_gets_the_best_tiers_that_hold_it);
    tcase_add_test(tests, no_job_spans_more_groups_for_a_tier);
    tcase_add_loop_test(tests, only_a_long_job_breaks_into_a_whole_group_for_a_tier, 0, 2);
    tcase_add_loop_test(tests, node_without_a_score_is_passed_over_by_no_job, 0, 2);
    tcase_add_loop_test(tests, bad_trust_is_refused, 0, 3);
}
