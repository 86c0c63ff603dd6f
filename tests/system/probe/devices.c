/* The prober, on simulated GPUs and on this machine's cores. */
#include <fenv.h>
#include <math.h>
#include <sched.h>

#include "fixture.h"

static const char *const two[] = { "SIM-a", "SIM-b", NULL };

static void open_sim(void)
{
    open_prober((lattice_prober_options){ .kind = LATTICE_DEVICE_SIM, .uuids = two });
}

static lattice_status try_fault(lattice_probe_fault fault)
{
    fault.size = sizeof(fault);
    return lattice_prober_set_fault(prober, 0, &fault, &last_error);
}

static void set_only_fault(lattice_probe_fault fault)
{
    assert_ok(lattice_prober_set_fault(prober, 0, NULL, &last_error));
    assert_ok(try_fault(fault));
}

static int count_mismatches(int runs, lattice_probe_request request)
{
    int count = 0;
    while (runs--)
        count += run_probe(request)->outcome == LATTICE_PROBE_MISMATCH;
    return count;
}

START_TEST(each_of_1000_flipped_bits_is_caught_on_its_unit)
{
    uint64_t random = (uint64_t)_i;
    for (uint32_t flip = 0; flip < 1000; flip++) {
        uint32_t unit = (uint32_t)random_below(&random, 8);
        set_only_fault(
            (lattice_probe_fault){ .probe = _i, .unit = unit, .rate = 1, .bits = 1U << flip % 32 });
        const lattice_probe_result *result = run_probe(REQUEST(_i, .seed = flip + 1));
        assert_outcome(result, MISMATCH);
        ck_assert_int_eq(wrong_unit(result), unit);
    }
}
END_TEST

START_TEST(clean_runs_raise_nothing)
{
    for (int run = 0; run < 1000; run++) {
        const lattice_probe_result *result =
            run_probe(REQUEST(_i, run % 100 ? 0 : LATTICE_PROBE_DEEP));
        assert_outcome(result, PASSED);
        ck_assert(result->unit_count == 8 && wrong_unit(result) == -1 && !*result->detail);
    }
}
END_TEST

START_TEST(digests_agree_only_for_one_seed_on_sound_devices)
{
    lattice_probe_result first = *run_probe(REQUEST(_i));
    start_run(1, REQUEST(_i, .seed = first.seed));
    ck_assert_uint_eq(next_result()->digest, first.digest);
    ck_assert_uint_ne(run_probe(REQUEST(_i))->digest, first.digest);
    set_only_fault((lattice_probe_fault){ .unit = 0, .rate = 1 });
    ck_assert_uint_ne(run_probe(REQUEST(_i, .seed = first.seed))->digest, first.digest);
}
END_TEST

START_TEST(a_fault_keeps_to_its_device_probe_rate_heat_and_operands)
{
    set_only_fault((lattice_probe_fault){ .probe = LATTICE_PROBE_FMA, .rate = 1 });
    ck_assert_int_eq(count_mismatches(5, REQUEST(LATTICE_PROBE_AES)), 0);
    start_run(1, REQUEST(LATTICE_PROBE_FMA));
    ck_assert_int_eq(next_result()->outcome, LATTICE_PROBE_PASSED);

    assert_ok(try_fault((lattice_probe_fault){ .probe = LATTICE_PROBE_FMA, .rate = 0.25 }));
    int count = count_mismatches(1000, REQUEST(LATTICE_PROBE_FMA, .seed = 1));
    ck_assert(count > 150 && count < 350); /* Seven standard deviations. */

    set_only_fault((lattice_probe_fault){ .rate = 1, .from_celsius = 75 });
    ck_assert_int_eq(count_mismatches(5, REQUEST(LATTICE_PROBE_FMA)), 0);
    ck_assert_int_eq(count_mismatches(5, REQUEST(LATTICE_PROBE_FMA, LATTICE_PROBE_DEEP)), 5);

    /* About one seed in three has such an operand, and has it again when it is replayed. */
    set_only_fault((lattice_probe_fault){ .rate = 1, .operand_mask = 0x7ff, .operand_value = 5 });
    int seeds = 0;
    for (uint64_t seed = 1; seed <= 40; seed++) {
        count = count_mismatches(3, REQUEST(LATTICE_PROBE_FMA, .seed = seed));
        ck_assert(count == 0 || count == 3);
        seeds += count / 3;
    }
    ck_assert(seeds > 0 && seeds < 40);
}
END_TEST

START_TEST(a_simulated_gpu_says_that_it_is)
{
    const lattice_device *device = lattice_prober_get_device(prober, 1);
    ck_assert_str_eq(device->uuid, "SIM-b");
    assert_contains(device->model, "simulated");
    assert_contains(device->fingerprint, "simulated");
    ck_assert_ptr_null(lattice_prober_get_device(prober, 2));
}
END_TEST

START_TEST(a_cancelled_run_gives_no_result_and_frees_its_device)
{
    for (uint64_t seed = 1; seed < 400; seed += 2) {
        start_run(0, REQUEST(LATTICE_PROBE_REGISTERS, .seed = seed));
        assert_fails(lattice_prober_start(prober, 0, &REQUEST(1), &last_error), LATTICE_ERR_STATE,
                     "already has a run");
        if (seed % 3 == 0)
            sched_yield();
        lattice_prober_cancel(prober, 0);
        ck_assert_uint_eq(run_probe(REQUEST(LATTICE_PROBE_AES, .seed = seed + 1))->seed, seed + 1);
    }
    start_run(0, REQUEST(LATTICE_PROBE_FMA));
    lattice_prober_release(prober, 0);
    wait_until_released(0);
}
END_TEST

START_TEST(bad_requests_and_faults_are_refused)
{
    assert_fails(lattice_prober_start(prober, 2, &REQUEST(1), &last_error), LATTICE_ERR_INVALID,
                 "no device 2");
    assert_fails(lattice_prober_start(prober, 0, &REQUEST(8), &last_error), LATTICE_ERR_INVALID,
                 "no probe 8");
    assert_fails(lattice_prober_start(prober, 0, &REQUEST(1, 4), &last_error), LATTICE_ERR_INVALID,
                 "flags");
    assert_fails(try_fault((lattice_probe_fault){ .unit = 8 }), LATTICE_ERR_INVALID, "no unit 8");
    assert_fails(try_fault((lattice_probe_fault){ .rate = NAN }), LATTICE_ERR_INVALID, "rate");
    open_prober((lattice_prober_options){ .kind = LATTICE_DEVICE_CPU });
    assert_fails(try_fault((lattice_probe_fault){ .rate = 1 }), LATTICE_ERR_UNSUPPORTED, "is real");
}
END_TEST

START_TEST(making_a_prober_survives_each_failed_allocation)
{
    lattice_prober_options options = { sizeof(options), _i };
    bool has_failed = true;
    for (size_t successes = 0; has_failed; successes++) {
        close_prober();
        fail_allocation_after(successes);
        lattice_status status = lattice_prober_new(&options, &prober, &last_error);
        has_failed = allocation_failed();
        ck_assert_int_eq(status, has_failed ? LATTICE_ERR_NOMEM : LATTICE_OK);
    }
}
END_TEST

START_TEST(every_allowed_core_passes_whatever_the_callers_rounding)
{
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof(allowed), &allowed);
    open_prober((lattice_prober_options){ .kind = LATTICE_DEVICE_CPU, .timeout_ms = 250000 });
    const lattice_probe_result *result = run_probe(REQUEST(_i, .seed = 9));
    assert_outcome(result, PASSED);
    if (_i == LATTICE_PROBE_MEMORY) {
        ck_assert_uint_eq(result->unit_count, 128);
        return;
    }
    ck_assert_uint_eq(result->unit_count, CPU_COUNT(&allowed));
    for (size_t i = 0; i < result->unit_count; i++)
        ck_assert(CPU_ISSET(result->units[i].unit, &allowed));
    if (_i == LATTICE_PROBE_FMA) {
        uint64_t digest = result->digest;
        fesetround(FE_UPWARD);
        open_prober((lattice_prober_options){ .kind = LATTICE_DEVICE_CPU, .timeout_ms = 250000 });
        ck_assert_uint_eq(run_probe(REQUEST(_i, .seed = 9))->digest, digest);
        fesetround(FE_TONEAREST);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    const int end = LATTICE_PROBE_COUNT + 1;
    tcase_add_checked_fixture(tests, open_sim, close_prober);
    tcase_add_loop_test(tests, each_of_1000_flipped_bits_is_caught_on_its_unit, 1, end);
    tcase_add_loop_test(tests, clean_runs_raise_nothing, 1, end);
    tcase_add_loop_test(tests, digests_agree_only_for_one_seed_on_sound_devices, 1, end);
    tcase_add_test(tests, a_fault_keeps_to_its_device_probe_rate_heat_and_operands);
    tcase_add_test(tests, a_simulated_gpu_says_that_it_is);
    tcase_add_test(tests, a_cancelled_run_gives_no_result_and_frees_its_device);
    tcase_add_test(tests, bad_requests_and_faults_are_refused);
    tcase_add_loop_test(tests, making_a_prober_survives_each_failed_allocation, LATTICE_DEVICE_CPU,
                        LATTICE_DEVICE_SIM + 1);
    tcase_add_loop_test(tests, every_allowed_core_passes_whatever_the_callers_rounding, 1, end);
}
