/* The regression workloads, against their thresholds. */
#include "fixture.h"

enum {
    SEEDS = 3
};

static const struct {
    const char *name;
    double load; /* Up to the last submission. */
    bool fcfs_passes;
} workloads[] = {
    { "steady-state", 0.95, false },    { "burst", 0.862, true },
    { "unfair", 1.5, false },           { "sensitive-claim", 1.0, true },
    { "preemption-heavy", 1.05, true }, { "empty-to-full", 1152, false },
};

static bool passes(const char *name, uint64_t seed, lattice_policy policy)
{
    lattice_trace_free(trace);
    trace = NULL;
    assert_ok(lattice_trace_generate(name, seed, &trace, &last_error));
    run(.policy = policy);
    return lattice_replay_get_threshold(replay)->is_met;
}

START_TEST(the_lattice_policy_meets_the_threshold_at_the_stated_load)
{
    ck_assert_str_eq(lattice_workload_get((size_t)_i)->name, workloads[_i].name);
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        bool is_met = passes(workloads[_i].name, seed, LATTICE_POLICY_BACKFILL);
        ck_assert_msg(is_met, "%s", report(LATTICE_REPORT_TEXT));
        ck_assert_double_eq_tol(lattice_replay_get_measure(replay, LATTICE_MEASURE_OFFERED_LOAD) /
                                    workloads[_i].load,
                                1.02, 0.04);
    }
}
END_TEST

START_TEST(fcfs_fails_some_of_them)
{
    bool always_passes = true;
    for (uint64_t seed = 1; seed <= SEEDS && always_passes; seed++)
        always_passes = passes(workloads[_i].name, seed, LATTICE_POLICY_FIFO);
    ck_assert_msg(always_passes == workloads[_i].fcfs_passes, "%s", report(LATTICE_REPORT_TEXT));
}
END_TEST

START_TEST(a_misspelt_workload_is_named)
{
    assert_fails(lattice_trace_generate("brust", 1, &trace, &last_error), LATTICE_ERR_NOT_FOUND,
                 "brust");
    ck_assert_str_eq(last_error.hint, "Did you mean burst?");
}
END_TEST

void add_tests(TCase *tests)
{
    const int count = sizeof(workloads) / sizeof(*workloads);
    use_fixture(tests);
    tcase_add_loop_test(tests, the_lattice_policy_meets_the_threshold_at_the_stated_load, 0, count);
    tcase_add_loop_test(tests, fcfs_fails_some_of_them, 0, count);
    tcase_add_test(tests, a_misspelt_workload_is_named);
}
