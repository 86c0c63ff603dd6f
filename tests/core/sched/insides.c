/* What is inside a node: the links of its GPUs, and the kinds of its memory. */
#include "fixture.h"

#define CXL LATTICE_SCHEDULER_JOB_CXL_MEMORY
#define UNIFIED LATTICE_SCHEDULER_JOB_UNIFIED_MEMORY
#define set_locality(name, ...)                     \
    lattice_scheduler_set_locality(scheduler, name, \
                                   SIZED(lattice_scheduler_locality, __VA_ARGS__), &last_error)

static double factor_of(uint64_t id, lattice_factor factor)
{
    lattice_cost_score score;
    assert_ok(lattice_scheduler_get_score(scheduler, id, &score, &last_error));
    return score.shares[factor] / lattice_cost_get_weights(LATTICE_PROFILE_HPC_BATCH)->of[factor];
}

static void add_three_shared_nodes(lattice_policy policy)
{
    set(vcluster, .policy = policy, .flags = LATTICE_VCLUSTER_SHARED);
    add_nodes("n", 3, .cpus = 8, .gpu_count = 8);
    run_on(NAMES("n1"), .id = 1, .gpus = 5);
    run_on(NAMES("n2"), .id = 2, .gpus = 2);
    assert_ok(set_locality("n1", .of_free = { 1, 0.3 }));
    assert_ok(set_locality("n2", .of_free = { 1, 0.6 }));
    assert_ok(set_locality("n3", .of_free = { 1, 0.9 }));
}

START_TEST(job_takes_the_shared_node_whose_free_gpus_are_nearest)
{
    add_three_shared_nodes(LATTICE_POLICY_BACKFILL);
    submit(.id = 3, .gpus = 1);
    submit(.id = 4, .gpus = 2);
    assert_step(0, "3:n1 4:n3");
    set_trust("n3", .suspect_gpus = 8);
    submit(.id = 5, .gpus = 2);
    assert_step(0, "5:n2");
}
END_TEST

START_TEST(bin_packing_takes_no_idle_node_for_its_links)
{
    add_three_shared_nodes(LATTICE_POLICY_BIN_PACK);
    submit(.id = 3, .gpus = 2);
    assert_step(0, "3:n2");
}
END_TEST

START_TEST(topology_factor_takes_in_the_nodes_once_they_are_known)
{
    add_nodes("a", 2, .gpu_count = 2, .topology_group = "a");
    add_nodes("b", 1, .topology_group = "b");
    submit(.id = 1, .gpus = 2);
    submit(.id = 2, .gpus = 2, .min_nodes = 2);
    ck_assert_double_eq_tol(factor_of(1, LATTICE_FACTOR_TOPOLOGY), 0.5, 1e-9);
    assert_ok(set_locality("a1", .of_all = { 1, 0.2 }));
    assert_ok(set_locality("a2", .of_all = { 1, 0.8 }));
    ck_assert_double_eq_tol(factor_of(1, LATTICE_FACTOR_TOPOLOGY), 0.8, 1e-9);
    ck_assert_double_eq_tol(factor_of(2, LATTICE_FACTOR_TOPOLOGY), 0.7 * 0.5 + 0.3 * 0.8, 1e-9);
    assert_fails(set_locality("a1", .of_all = { 1, 2 }), LATTICE_ERR_INVALID, "of 2 GPUs");
}
END_TEST

START_TEST(data_and_checkpoint_factors_follow_the_progress)
{
    submit(.id = 1, .flags = HELD);
    submit(.id = 2, .flags = LATTICE_SCHEDULER_JOB_NO_CHECKPOINT);
    set_progress(1, .input_bytes = 10, .hot_input_bytes = 3, .checkpoint_ms = MINUTES(3));
    ck_assert_double_eq_tol(factor_of(1, LATTICE_FACTOR_DATA), 0.3, 1e-9);
    ck_assert_double_eq_tol(factor_of(1, LATTICE_FACTOR_CHECKPOINT), 0.25, 1e-9);
    ck_assert_double_eq(factor_of(2, LATTICE_FACTOR_CHECKPOINT), 0);
}
END_TEST

START_TEST(job_can_require_unified_memory)
{
    add_plain_nodes(1);
    assert_fails(check_job(.flags = UNIFIED), LATTICE_ERR_INVALID, "no node has unified memory");
    add_nodes("gh", 1, .flags = LATTICE_SCHEDULER_NODE_UNIFIED_MEMORY);
    submit(.id = 1, .flags = UNIFIED);
    submit(.id = 2, .flags = UNIFIED);
    assert_step(0, "1:gh1");
}
END_TEST

START_TEST(cxl_memory_counts_only_for_a_job_that_allows_it)
{
    set(vcluster, .flags = LATTICE_VCLUSTER_SHARED);
    add_nodes("n", 1, .cpus = 4, .memory_bytes = 10, .cxl_memory_bytes = 20);
    assert_fails(check_job(.memory_bytes = 11), LATTICE_ERR_INVALID, "no node has");
    ck_assert_str_eq(last_error.hint, "Some would, if the job allowed CXL memory.");
    assert_ok(check_job(.memory_bytes = 30, .flags = CXL));
    run_on(NAMES("n1"), .id = 1, .memory_bytes = 8);
    submit(.id = 2, .memory_bytes = 22, .flags = CXL);
    assert_step(0, "2:n1");
    finish(2);
    submit(.id = 3, .memory_bytes = 3);
    assert_step(1, "");
}
END_TEST

START_TEST(jobs_on_a_node_share_its_scratch_space)
{
    const uint64_t mib = 1 << 20;
    set(vcluster, .flags = LATTICE_VCLUSTER_SHARED);
    add_nodes("small", 1, .cpus = 4, .scratch_bytes = 2 * mib);
    add_nodes("large", 1, .cpus = 4, .scratch_bytes = 10 * mib);
    assert_fails(check_job(.scratch_bytes = 11 * mib), LATTICE_ERR_INVALID,
                 "no node has 11 MiB of scratch space");
    ck_assert_str_eq(last_error.hint, "The most that a node has is 10 MiB.");
    submit(.id = 1, .scratch_bytes = 7 * mib);
    submit(.id = 2, .scratch_bytes = 4 * mib);
    assert_step(0, "1:large1");
    finish(1);
    assert_step(1, "2:large1");
}
END_TEST

void add_tests(TCase *tests)
{
    use_fresh_scheduler(tests);
    tcase_add_test(tests, job_takes_the_shared_node_whose_free_gpus_are_nearest);
    tcase_add_test(tests, bin_packing_takes_no_idle_node_for_its_links);
    tcase_add_test(tests, topology_factor_takes_in_the_nodes_once_they_are_known);
    tcase_add_test(tests, data_and_checkpoint_factors_follow_the_progress);
    tcase_add_test(tests, job_can_require_unified_memory);
    tcase_add_test(tests, cxl_memory_counts_only_for_a_job_that_allows_it);
    tcase_add_test(tests, jobs_on_a_node_share_its_scratch_space);
}
