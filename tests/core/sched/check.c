/* Refusing jobs that could never run. */
#include "fixture.h"

#define GIB (UINT64_C(1) << 30)

static void add_mixed_nodes(void)
{
    add_nodes("gpu", 2, .cpus = 32, .memory_bytes = 8 * GIB, .gpu_count = 4, .gpu_type = "H100");
    add_nodes("cpu", 2, .cpus = 64, .memory_bytes = 4 * GIB, .features = NAMES("nvme"));
}

static void assert_refused(const lattice_scheduler_job *job, const char *message, const char *hint)
{
    assert_fails(lattice_scheduler_check_job(scheduler, job, &last_error), LATTICE_ERR_INVALID,
                 message);
    assert_contains(last_error.hint, hint);
}

START_TEST(job_passes_whatever_the_nodes_are_doing)
{
    add_mixed_nodes();
    set_availability("gpu1", LATTICE_UNAVAILABLE);
    run_on(NAMES("gpu2"), .id = 1);
    assert_ok(lattice_scheduler_check_job(
        scheduler, JOB(.id = 1, .min_nodes = 2, .max_nodes = 99, .gpus = 4), &last_error));
}
END_TEST

START_TEST(job_larger_than_the_cluster_is_refused)
{
    assert_refused(JOB(.id = 1), "needs 1 node, but the cluster has 0", "Add a node");
    add_mixed_nodes();
    assert_refused(JOB(.min_nodes = 5), "needs 5 nodes, but the cluster has 4", "fewer nodes");
}
END_TEST

START_TEST(constraint_that_no_node_meets_is_singled_out)
{
    add_mixed_nodes();
    assert_refused(JOB(.cpus = 8, .features = NAMES("nvem")), "no node has feature nvem", "nvme?");
    assert_refused(JOB(.gpus = 1, .gpu_type = "H200"), "no node has GPUs of type H200", "H100?");
    assert_refused(JOB(.gpus = 8, .gpu_type = "h100"), "no node has 8 GPUs", "is 4");
    assert_refused(JOB(.cpus = 65), "no node has 65 CPUs", "is 64");
    assert_refused(JOB(.memory_bytes = 9 * GIB), "no node has 9216 MiB of memory", "is 8192 MiB");
}
END_TEST

START_TEST(too_few_matching_nodes_are_counted)
{
    add_mixed_nodes();
    assert_refused(JOB(.min_nodes = 3, .gpus = 4, .gpu_type = "h100"),
                   "needs 3 nodes, but only 2 have 4 GPUs of type h100", "fewer nodes");
    assert_refused(JOB(.gpus = 1, .features = NAMES("nvme")),
                   "no node has all of 1 GPU, feature nvme", "different nodes");
    assert_refused(JOB(.min_nodes = 2, .gpus = 1, .excluded_nodes = NAMES("gpu1", "gpu1", "cpu1")),
                   "its exclusions leave 1", "Exclude fewer");
}
END_TEST

START_TEST(required_node_must_exist_match_and_not_be_excluded)
{
    add_mixed_nodes();
    assert_refused(JOB(.required_nodes = NAMES("gpu01")), "gpu01, which does not exist", "gpu1?");
    assert_refused(JOB(.required_nodes = NAMES("cpu1"), .gpus = 2),
                   "cpu1, which does not have 2 GPUs", "another node");
    assert_refused(JOB(.required_nodes = NAMES("cpu1"), .excluded_nodes = NAMES("cpu1")),
                   "both requires and excludes node cpu1", "lists");
}
END_TEST

START_TEST(malformed_job_is_refused)
{
    assert_refused(JOB(.min_nodes = 3, .max_nodes = 2), "at least 3 nodes and at most 2", "");
    assert_refused(JOB(.priority_class = 11), "priority class 11", "0 to 10");
    assert_refused(JOB(.own_factors[2] = -1), "own_3", "0 to 1");
    assert_refused(&(lattice_scheduler_job){ 0 }, "size as 0", "sizeof");
}
END_TEST

START_TEST(job_larger_than_its_quota_is_refused_as_a_limit)
{
    add_mixed_nodes();
    set_tenant(.name = "physics", .max_nodes = 2);
    assert_fails(lattice_scheduler_check_job(scheduler, JOB(.tenant = "physics", .min_nodes = 3),
                                             &last_error),
                 LATTICE_ERR_LIMIT, "quota of tenant \"physics\" is 2");
}
END_TEST

static void assert_match(const lattice_scheduler_job *job, lattice_scheduler_match expected)
{
    lattice_scheduler_match match;
    assert_ok(lattice_scheduler_match_nodes(scheduler, job, &match, &last_error));
    ck_assert_mem_eq(&match, &expected, sizeof(match));
}

START_TEST(match_gives_the_most_that_a_matching_node_has)
{
    add_mixed_nodes();
    assert_match(JOB(.id = 1), (lattice_scheduler_match){ 4, 64, 4, 8 * GIB });
    assert_match(JOB(.gpus = 1), (lattice_scheduler_match){ 2, 32, 4, 8 * GIB });
    assert_match(JOB(.excluded_nodes = NAMES("gpu1", "gpu2", "cpu1")),
                 (lattice_scheduler_match){ 1, 64, 0, 4 * GIB });
    assert_match(JOB(.gpus = 5), (lattice_scheduler_match){ 0 });
}
END_TEST

void add_tests(TCase *tests)
{
    use_fresh_scheduler(tests);
    tcase_add_test(tests, job_passes_whatever_the_nodes_are_doing);
    tcase_add_test(tests, job_larger_than_the_cluster_is_refused);
    tcase_add_test(tests, constraint_that_no_node_meets_is_singled_out);
    tcase_add_test(tests, too_few_matching_nodes_are_counted);
    tcase_add_test(tests, required_node_must_exist_match_and_not_be_excluded);
    tcase_add_test(tests, malformed_job_is_refused);
    tcase_add_test(tests, job_larger_than_its_quota_is_refused_as_a_limit);
    tcase_add_test(tests, match_gives_the_most_that_a_matching_node_has);
}
