/* The whole path to a GPU, with the real child, on the driver in stand_in/. */
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fixture.h"

#define STAND_IN_DIR TEST_PROGRAM_DIR "/../tests/system/probe/stand_in"
#define SECOND_GPU "GPU-10000000-0000-0000-0000-000000000000"
#define OPTIONS(...)                                                                            \
    ((lattice_prober_options){ sizeof(lattice_prober_options), .program_dir = TEST_PROGRAM_DIR, \
                               __VA_ARGS__ })

enum {
    UNITS = 12,
    PATIENT_MS = 250000,
};

static const char *in_scratch(const char *name)
{
    static char path[128];
    snprintf(path, sizeof(path), "%s/%s", scratch_directory, name);
    return path;
}

static void set_up(void)
{
    make_scratch_directory();
    setenv("LD_LIBRARY_PATH", STAND_IN_DIR, true);
    setenv("STAND_IN_GPUS", "H100,H100", true);
    setenv("STAND_IN_CONTEXTS", in_scratch("contexts"), true);
    unsetenv("CUDA_VISIBLE_DEVICES");
    /* This process's search path is already fixed, but the loader prefers what it has. */
    ck_assert(dlopen(STAND_IN_DIR "/libnvidia-ml.so.1", RTLD_NOW));
}

static void tear_down(void)
{
    close_prober();
    ck_assert_msg(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD, "a child is left");
    remove_scratch_directory();
}

static void open_driver(const char *quirks)
{
    close_prober();
    setenv("STAND_IN_DRIVER", quirks, true);
    open_prober(OPTIONS(.timeout_ms = PATIENT_MS));
}

/* How many there have been, and the process of the last. */
static int count_contexts(pid_t *last)
{
    FILE *file = fopen(in_scratch("contexts"), "re");
    int count = 0;
    for (char line[32]; file && fgets(line, sizeof(line), file); count++)
        *last = (pid_t)strtol(line, NULL, 10);
    if (file)
        fclose(file);
    return count;
}

static pid_t wait_for_context(int count)
{
    pid_t pid = 0;
    while (count_contexts(&pid) < count)
        usleep(1000);
    return pid;
}

START_TEST(every_probe_passes_on_every_sm_through_one_warm_child)
{
    pid_t pid;
    open_driver("");
    ck_assert_uint_eq(lattice_prober_get_device(prober, 0)->units, 0);
    ck_assert(lattice_prober_is_released(prober, 0));
    for (uint32_t probe = 1; probe <= LATTICE_PROBE_COUNT; probe++) {
        const lattice_probe_result *result = run_probe(REQUEST(probe));
        assert_outcome(result, PASSED);
        bool is_memory = probe == LATTICE_PROBE_MEMORY;
        ck_assert_uint_eq(result->unit_count, is_memory ? 128 : UNITS);
        ck_assert_uint_eq(result->expected_unit_count, result->unit_count);
        ck_assert_uint_eq(result->units[UNITS - 1].unit, is_memory ? 11 : 34);
    }
    ck_assert_uint_eq(lattice_prober_get_device(prober, 0)->units, UNITS);
    ck_assert_int_eq(count_contexts(&pid), 1);
    ck_assert_ptr_null(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
}
END_TEST

START_TEST(a_flip_is_blamed_on_its_gpu_and_sm)
{
    char quirks[64];
    snprintf(quirks, sizeof(quirks), "gpu=1 flip=%d unit=31", _i);
    open_driver(quirks);
    uint64_t seed, digests[2];
    assert_ok(lattice_prober_prepare(prober, &REQUEST(_i), &seed, &last_error));
    start_run(0, REQUEST(_i, .seed = seed));
    start_run(1, REQUEST(_i, .seed = seed));
    for (int i = 0; i < 2; i++) {
        const lattice_probe_result *result = next_result();
        ck_assert_int_eq(result->outcome,
                         result->device ? LATTICE_PROBE_MISMATCH : LATTICE_PROBE_PASSED);
        ck_assert_int_eq(wrong_unit(result), result->device ? 31 : -1);
        ck_assert_int_eq(result->readings.temperature_celsius, 50 + result->device);
        digests[i] = result->digest;
    }
    ck_assert_uint_ne(digests[0], digests[1]);
}
END_TEST

static const struct trouble {
    const char *quirks;
    uint32_t probe, flags;
    lattice_probe_outcome outcome;
    size_t units;
    long wrong_unit;
    const char *detail;
} troubles[] = {
#define SFU LATTICE_PROBE_TRANSCENDENTAL
#define BESIDE LATTICE_PROBE_BESIDE_JOB
    { "late", SFU, 0, LATTICE_PROBE_PASSED, UNITS, -1, "" },
    { "unseen", SFU, 0, LATTICE_PROBE_PASSED, UNITS - 1, -1, "reached 11 of 12" },
    { "migrate", SFU, 0, LATTICE_PROBE_PASSED, UNITS, -1, "" },
    { "migrate flip=3", SFU, 0, LATTICE_PROBE_MISMATCH, UNITS, -1, "moved between units" },
    { "flip=3", SFU, 0, LATTICE_PROBE_MISMATCH, UNITS, -2, "and 11 more" },
    { "units=2", SFU, 0, LATTICE_PROBE_INCONCLUSIVE, 2, -2, "a vote needs 3" },
    { "stale", SFU, 0, LATTICE_PROBE_INCONCLUSIVE, 0, -1, "left no record" },
    { "sticky=700", SFU, 0, LATTICE_PROBE_CRASHED, 0, -1, "CUDA_ERROR_ILLEGAL_ADDRESS" },
    { "sticky=715", SFU, 0, LATTICE_PROBE_CRASHED, 0, -1, "an unknown error (715)" },
    { "unseen flip=3 unit=4 sticky=719 after=1", SFU, 0, LATTICE_PROBE_MISMATCH, 11, 4, "719" },
    { "context=214", SFU, 0, LATTICE_PROBE_CRASHED, 0, -1, "214" },
    { "crash", SFU, 0, LATTICE_PROBE_CRASHED, 0, -1, "signal 9" },
    { "init=803", SFU, 0, LATTICE_PROBE_SKIPPED, 0, -1, "cannot start CUDA" },
    { "init=999", SFU, 0, LATTICE_PROBE_SKIPPED, 0, -1, "cannot start CUDA" },
    { "module=209", SFU, 0, LATTICE_PROBE_SKIPPED, 0, -1, "cannot load the kernels" },
    { "exclusive", SFU, 0, LATTICE_PROBE_SKIPPED, 0, -1, "CUDA_ERROR_DEVICE_UNAVAILABLE" },
    { "free_mib=200", LATTICE_PROBE_MEMORY, 0, LATTICE_PROBE_SKIPPED, 0, -1, "OUT_OF_MEMORY" },
    { "free_mib=20000", SFU, BESIDE, LATTICE_PROBE_SKIPPED, 0, -1, "too little memory" },
    { "exclusive", SFU, BESIDE, LATTICE_PROBE_SKIPPED, 0, -1, "no second process" },
    { "mps", SFU, BESIDE, LATTICE_PROBE_SKIPPED, 0, -1, "MPS" },
    { "blind", SFU, BESIDE, LATTICE_PROBE_SKIPPED, 0, -1, "does not say" },
};

START_TEST(each_trouble_has_its_outcome_and_the_next_child_starts_afresh)
{
    const struct trouble *trouble = &troubles[_i];
    pid_t pid;
    open_driver(trouble->quirks);
    const lattice_probe_result *result = run_probe(REQUEST(trouble->probe, trouble->flags));
    ck_assert_msg(result->outcome == trouble->outcome, "%s: %s", trouble->quirks, result->detail);
    ck_assert_uint_eq(result->unit_count, trouble->units);
    ck_assert_int_eq(wrong_unit(result), trouble->wrong_unit);
    assert_contains(result->detail, trouble->detail);
    if (trouble->flags == BESIDE)
        ck_assert_int_eq(count_contexts(&pid), 0);
    if (trouble->outcome == LATTICE_PROBE_SKIPPED || trouble->outcome == LATTICE_PROBE_CRASHED) {
        setenv("STAND_IN_DRIVER", "", true);
        ck_assert_int_eq(run_probe(REQUEST(SFU))->outcome, LATTICE_PROBE_PASSED);
    }
}
END_TEST

START_TEST(the_right_records_of_an_earlier_run_are_no_pass)
{
    open_driver("stale after=1");
    ck_assert_int_eq(run_probe(REQUEST(SFU, .seed = 5))->outcome, LATTICE_PROBE_PASSED);
    ck_assert_int_eq(run_probe(REQUEST(SFU, .seed = 5))->outcome, LATTICE_PROBE_INCONCLUSIVE);
}
END_TEST

START_TEST(a_hung_child_is_killed_at_the_deadline_or_by_a_release)
{
    setenv("STAND_IN_DRIVER", "hang", true);
    open_prober(OPTIONS(.timeout_ms = 200));
    ck_assert_int_eq(run_probe(REQUEST(SFU))->outcome, LATTICE_PROBE_TIMED_OUT);

    close_prober();
    unlink(in_scratch("contexts"));
    open_driver("hang");
    start_run(0, REQUEST(SFU));
    pid_t pid = wait_for_context(1);
    ck_assert(!lattice_prober_is_released(prober, 0));
    lattice_prober_release(prober, 0);
    wait_until_released(0);
    ck_assert_int_eq(kill(pid, 0), -1);

    start_run(0, REQUEST(SFU));
    wait_for_context(2);
}
END_TEST

START_TEST(a_run_beside_a_job_gives_the_gpu_back_unasked)
{
    open_driver("");
    ck_assert_int_eq(run_probe(REQUEST(SFU, BESIDE))->outcome, LATTICE_PROBE_PASSED);
    wait_until_released(0);
    ck_assert_int_eq(kill(wait_for_context(1), 0), -1);
}
END_TEST

START_TEST(a_child_that_died_while_idle_is_replaced_without_blame)
{
    open_driver("");
    run_probe(REQUEST(SFU));
    pid_t pid = wait_for_context(1);
    kill(pid, SIGKILL);
    waitid(P_PID, (id_t)pid, &(siginfo_t){ 0 }, WEXITED | WNOWAIT);
    ck_assert_int_eq(run_probe(REQUEST(SFU))->outcome, LATTICE_PROBE_PASSED);
}
END_TEST

START_TEST(a_deep_run_finds_what_needs_heat_and_can_be_cancelled)
{
    setenv("STAND_IN_DRIVER", "flip=3 unit=7 hot", true);
    open_prober(OPTIONS(.timeout_ms = 9000));
    ck_assert_int_eq(run_probe(REQUEST(SFU))->outcome, LATTICE_PROBE_PASSED);
    ck_assert_int_eq(wrong_unit(run_probe(REQUEST(SFU, LATTICE_PROBE_DEEP))), 7);

    open_driver("");
    start_run(0, REQUEST(LATTICE_PROBE_MEMORY, LATTICE_PROBE_DEEP));
    wait_for_context(2);
    lattice_prober_cancel(prober, 0);
    const lattice_probe_result *result = run_probe(REQUEST(SFU));
    ck_assert_int_eq(result->probe, SFU);
    assert_outcome(result, PASSED);
}
END_TEST

START_TEST(an_answer_that_was_pushed_out_is_worked_out_again)
{
    uint64_t seed;
    open_driver("");
    for (uint64_t each = 1; each <= 30; each++)
        assert_ok(lattice_prober_prepare(
            prober, &REQUEST(LATTICE_PROBE_SHARED_MEMORY, .seed = each), &seed, &last_error));
    for (uint64_t each = 1; each <= 30; each += 29)
        ck_assert_int_eq(run_probe(REQUEST(LATTICE_PROBE_SHARED_MEMORY, .seed = each))->outcome,
                         LATTICE_PROBE_PASSED);
}
END_TEST

START_TEST(a_driver_that_lacks_a_function_is_a_skip_that_names_it)
{
    ck_assert_int_eq(symlink(STAND_IN_DIR "/libnvidia-ml.so.1", in_scratch("libcuda.so.1")), 0);
    setenv("LD_LIBRARY_PATH", scratch_directory, true);
    open_driver("");
    const lattice_probe_result *result = run_probe(REQUEST(SFU));
    assert_outcome(result, SKIPPED);
    assert_contains(result->detail, "lacks cuInit");
}
END_TEST

START_TEST(a_child_that_refuses_its_order_is_no_fault_of_the_gpu)
{
    ck_assert_int_eq(symlink("/bin/false", in_scratch("lattice-prober")), 0);
    open_prober((lattice_prober_options){ .program_dir = scratch_directory });
    const lattice_probe_result *result = run_probe(REQUEST(SFU));
    assert_outcome(result, SKIPPED);
    assert_contains(result->detail, "exited with 1");
}
END_TEST

START_TEST(gpus_are_chosen_by_uuid_or_by_what_is_visible)
{
    setenv("CUDA_VISIBLE_DEVICES", "1", true);
    open_driver("");
    ck_assert_str_eq(lattice_prober_get_device(prober, 0)->uuid, SECOND_GPU);
    assert_contains(lattice_prober_get_device(prober, 0)->fingerprint, "sm_90, driver stand-in");
    ck_assert_ptr_null(lattice_prober_get_device(prober, 1));

    setenv("CUDA_VISIBLE_DEVICES", "", true);
    lattice_prober *other = NULL;
    assert_fails(lattice_prober_new(&OPTIONS(), &other, &last_error), LATTICE_ERR_NOT_FOUND,
                 "no NVIDIA GPU");
    lattice_prober_options options = OPTIONS(.uuids = (const char *[]){ "GPU-gone", NULL });
    assert_fails(lattice_prober_new(&options, &other, &last_error), LATTICE_ERR_NOT_FOUND,
                 "GPU-gone");
    open_prober(OPTIONS(.uuids = (const char *[]){ SECOND_GPU, NULL }));
    ck_assert_int_eq(run_probe(REQUEST(SFU))->readings.temperature_celsius, 51);
}
END_TEST

START_TEST(making_a_prober_survives_each_failed_allocation)
{
    bool has_failed = true;
    for (size_t successes = 0; has_failed; successes++) {
        fail_allocation_after(successes);
        lattice_status status = lattice_prober_new(&OPTIONS(), &prober, &last_error);
        has_failed = allocation_failed();
        ck_assert_int_eq(status, has_failed ? LATTICE_ERR_NOMEM : LATTICE_OK);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, every_probe_passes_on_every_sm_through_one_warm_child);
    tcase_add_loop_test(tests, a_flip_is_blamed_on_its_gpu_and_sm, 1, LATTICE_PROBE_COUNT + 1);
    tcase_add_loop_test(tests, each_trouble_has_its_outcome_and_the_next_child_starts_afresh, 0,
                        sizeof(troubles) / sizeof(*troubles));
    tcase_add_test(tests, the_right_records_of_an_earlier_run_are_no_pass);
    tcase_add_test(tests, a_hung_child_is_killed_at_the_deadline_or_by_a_release);
    tcase_add_test(tests, a_run_beside_a_job_gives_the_gpu_back_unasked);
    tcase_add_test(tests, a_child_that_died_while_idle_is_replaced_without_blame);
    tcase_add_test(tests, a_deep_run_finds_what_needs_heat_and_can_be_cancelled);
    tcase_add_test(tests, an_answer_that_was_pushed_out_is_worked_out_again);
    tcase_add_test(tests, a_driver_that_lacks_a_function_is_a_skip_that_names_it);
    tcase_add_test(tests, a_child_that_refuses_its_order_is_no_fault_of_the_gpu);
    tcase_add_test(tests, gpus_are_chosen_by_uuid_or_by_what_is_visible);
    tcase_add_test(tests, making_a_prober_survives_each_failed_allocation);
}
