/* The GPU source, on the stand-in for NVIDIA's library. */
#include <dlfcn.h>
#include <stdlib.h>

#include "fixture.h"

#define GPU(number) "GPU-" #number "0000000-0000-0000-0000-000000000000"
#define MINUTE_MS UINT64_C(60000)

static void given(const char *settings)
{
    setenv("STAND_IN_DRIVER", settings, 1);
}

static void have_gpus(const char *models)
{
    setenv("STAND_IN_GPUS", models, 1);
}

static void watch(const char *settings)
{
    assert_ok(open_source(&lattice__gpu_source, settings));
}

static void set_up(void)
{
    ck_assert(dlopen(TEST_PROGRAM_DIR "/../tests/system/health/libnvidia-ml.so.1", RTLD_NOW));
    have_gpus("H100,H100");
    watch("");
}

static const struct {
    const char *driver, *settings, *events;
} cases[] = {
    { "", "", "" },
    { "1.bare", "", "" },
    { "1.capped 1.celsius=83", "", "" },
    { "1.generation=1", "", "" },
    { "1.generation=1 1.width=8", "", "" },
    { "1.width=8 1.most_width=8", "", "" },
    { "1.corrected=5000000", "", "" },
    { "1.blink", "", "" },
    { "1.limit=2", "", "" },
    { "1.recovery.fails=2 1.sram.fails=25", "", "" },
    { "1.uncorrected=1", "ignore: DCGM_FR_VOLATILE_DBE_DETECTED", "" },
    { "1.uncorrected=1", "warn: [DCGM_FR_VOLATILE_DBE_DETECTED]",
      "warning GpuMemWatch GPU-1 DCGM_FR_VOLATILE_DBE_DETECTED" },
    { "1.uncorrected=1 1.remap_pending", "",
      "fatal GpuMemWatch GPU-1 DCGM_FR_VOLATILE_DBE_DETECTED+DCGM_FR_PENDING_ROW_REMAP "
      "COMPONENT_RESET" },
    { "0.remap_failed 0.remap_pending", "",
      "fatal GpuMemWatch GPU-0 DCGM_FR_ROW_REMAP_FAILURE+DCGM_FR_PENDING_ROW_REMAP "
      "CONTACT_SUPPORT" },
    { "1.page_pending", "",
      "fatal GpuMemWatch GPU-1 DCGM_FR_PENDING_PAGE_RETIREMENTS COMPONENT_RESET" },
    { "1.reboot", "", "fatal GpuDriverWatch GPU-1 DCGM_FR_GPU_RECOVERY_REBOOT RESTART_BM" },
    { "1.stuck", "", "fatal GpuDriverWatch GPU-1 DCGM_FR_GPU_RECOVERY_RESET COMPONENT_RESET" },
    { "1.lost", "", "fatal GpuPcieWatch GPU-1 DCGM_FR_FALLEN_OFF_BUS RESTART_BM" },
    { "0.celsius=89 0.slow 1.width=8", "",
      "fatal GpuThermalWatch GPU-0 DCGM_FR_TEMP_VIOLATION CONTACT_SUPPORT; "
      "warning GpuPowerWatch GPU-0 DCGM_FR_CLOCK_THROTTLE_POWER; "
      "warning GpuPcieWatch GPU-1 DCGM_FR_PCIE_WIDTH" },
    { "0.memory_celsius=95 1.width=8 1.generation=1", "{ link_width: 16, max_memory_celsius: 95 }",
      "fatal GpuThermalWatch GPU-0 DCGM_FR_TEMP_VIOLATION CONTACT_SUPPORT; "
      "fatal GpuPcieWatch GPU-1 DCGM_FR_PCIE_WIDTH CONTACT_SUPPORT" },
    { "", "count: 3", "fatal GpuDriverWatch nvidi DCGM_FR_DEVICE_COUNT_MISMATCH CONTACT_SUPPORT" },
};

START_TEST(faults_are_told_from_false_alarms)
{
    given(cases[_i].driver);
    watch(cases[_i].settings);
    assert_poll_gives(cases[_i].events);
}
END_TEST

START_TEST(a_fault_is_reported_once_and_cleared_across_restarts)
{
    given("1.uncorrected=1");
    assert_contains(polled_at(1), "fatal");
    ck_assert_str_eq(last_message,
                     "GPU 1: it has had uncorrectable memory errors (ecc_uncorrected 1)");
    given("1.uncorrected=2");
    assert_poll_gives("");
    restart_source();
    assert_poll_gives("");
    restart_source();
    given("");
    assert_poll_gives("healthy GpuMemWatch GPU-1");
    assert_poll_gives("");
}
END_TEST

START_TEST(an_unreadable_value_ends_no_fault_and_hides_no_other)
{
    given("0.remap_pending");
    polled_at(1);
    given("0.remap_pending.fails=999 1.sram");
    assert_fails(lattice__gpu_source.poll(state, 2, &last_error), LATTICE_ERR_SYSTEM,
                 "cannot read the remapped_rows of GPU 0");
    ck_assert_str_eq(heard(), "fatal GpuMemWatch GPU-1 DCGM_FR_SRAM_THRESHOLD CONTACT_SUPPORT");
}
END_TEST

START_TEST(throttling_ends_only_after_a_quiet_time)
{
    given("0.software_heat");
    ck_assert_str_eq(polled_at(MINUTE_MS),
                     "warning GpuThermalWatch GPU-0 DCGM_FR_CLOCK_THROTTLE_THERMAL");
    given("");
    ck_assert_str_eq(polled_at(6 * MINUTE_MS - 1), "");
    ck_assert_str_eq(polled_at(6 * MINUTE_MS), "healthy GpuThermalWatch GPU-0");
}
END_TEST

START_TEST(corrected_errors_count_by_the_hour)
{
    given("0.corrected=9000");
    ck_assert_str_eq(polled_at(MINUTE_MS), "");
    given("0.corrected=10000");
    ck_assert_str_eq(polled_at(2 * MINUTE_MS), "");
    given("0.corrected=10001");
    ck_assert_str_eq(polled_at(3 * MINUTE_MS),
                     "warning GpuMemWatch GPU-0 DCGM_FR_VOLATILE_SBE_DETECTED");
    ck_assert_str_eq(polled_at(62 * MINUTE_MS), "");
    ck_assert_str_eq(polled_at(64 * MINUTE_MS), "healthy GpuMemWatch GPU-0");
}
END_TEST

START_TEST(a_gpu_stays_missing_when_a_restarted_agent_no_longer_finds_it)
{
    context.finds_gpus = false;
    context.gpu_uuids = (const char *[]){ GPU(0), GPU(1), NULL };
    watch("");
    assert_poll_gives("");
    have_gpus("H100");
    assert_poll_gives("fatal GpuDriverWatch GPU-1 DCGM_FR_DEVICE_COUNT_MISMATCH CONTACT_SUPPORT");
    context.gpu_uuids = (const char *[]){ GPU(0), NULL };
    restart_source();
    assert_poll_gives("");
    have_gpus("H100,H100");
    assert_poll_gives("healthy GpuDriverWatch GPU-1");
}
END_TEST

START_TEST(a_replaced_gpu_is_no_longer_missed)
{
    assert_poll_gives("");
    have_gpus("H100,lost");
    assert_poll_gives("fatal GpuPcieWatch GPU-1 DCGM_FR_FALLEN_OFF_BUS RESTART_BM");
    restart_source();
    have_gpus("H100,denied,H100");
    assert_poll_gives("healthy GpuPcieWatch GPU-1");
}
END_TEST

START_TEST(a_gpu_that_is_lost_from_the_start_is_found)
{
    have_gpus("lost,H100");
    assert_poll_gives("fatal GpuDriverWatch nvidi DCGM_FR_FALLEN_OFF_BUS RESTART_BM");
    ck_assert_str_eq(last_message, "only 1 of 2 GPUs answer: GPU is lost");
}
END_TEST

START_TEST(gpus_that_are_not_the_nodes_are_left_alone)
{
    context.finds_gpus = false;
    context.gpu_uuids = (const char *[]){ GPU(0), NULL };
    watch("");
    have_gpus("H100,H100,lost");
    given("1.remap_failed");
    assert_poll_gives("");
}
END_TEST

START_TEST(a_failing_driver_is_a_fault_only_where_there_were_gpus)
{
    setenv("STAND_IN_INIT", "18", 1);
    assert_fails(lattice__gpu_source.poll(state, 1, &last_error), LATTICE_ERR_SYSTEM, "mismatch");
    unsetenv("STAND_IN_INIT");
    given("0.remap_pending");
    polled_at(2);
    setenv("STAND_IN_INIT", "18", 1);
    assert_poll_gives("fatal GpuDriverWatch nvidi DCGM_FR_NVML_API CONTACT_SUPPORT");
    unsetenv("STAND_IN_INIT");
    assert_poll_gives("healthy GpuDriverWatch nvidi");
}
END_TEST

START_TEST(the_driver_is_not_held_between_polls)
{
    int (*count)(unsigned *);
    void *symbol = dlsym(dlopen("libnvidia-ml.so.1", RTLD_NOW), "nvmlDeviceGetCount_v2");
    memcpy(&count, &symbol, sizeof(count));
    polled_at(1);
    ck_assert_int_ne(count(&(unsigned){ 0 }), 0);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, close_source);
    tcase_add_loop_test(tests, faults_are_told_from_false_alarms, 0, ARRAY_LENGTH(cases));
    tcase_add_test(tests, a_fault_is_reported_once_and_cleared_across_restarts);
    tcase_add_test(tests, an_unreadable_value_ends_no_fault_and_hides_no_other);
    tcase_add_test(tests, throttling_ends_only_after_a_quiet_time);
    tcase_add_test(tests, corrected_errors_count_by_the_hour);
    tcase_add_test(tests, a_gpu_stays_missing_when_a_restarted_agent_no_longer_finds_it);
    tcase_add_test(tests, a_replaced_gpu_is_no_longer_missed);
    tcase_add_test(tests, a_gpu_that_is_lost_from_the_start_is_found);
    tcase_add_test(tests, gpus_that_are_not_the_nodes_are_left_alone);
    tcase_add_test(tests, a_failing_driver_is_a_fault_only_where_there_were_gpus);
    tcase_add_test(tests, the_driver_is_not_held_between_polls);
}
