#include "system/health/disk.h"

#include "fixture.h"

#define GIB (UINT64_C(1) << 30)

static const char *with(uint64_t free_bytes, uint64_t bytes, uint64_t free_inodes, uint64_t inodes)
{
    const struct lattice__disk_use use[] = { { free_bytes, bytes }, { free_inodes, inodes } };
    assert_ok(lattice__disk_judge(state, use, &last_error));
    return heard();
}

static const char *with_percent_free(double percent)
{
    return with((uint64_t)(percent * 1e8), UINT64_C(10000000000), 1000, 1000);
}

static void set_up(void)
{
    assert_ok(open_source(&lattice__disk_source, ""));
}

START_TEST(a_filling_disk_warns_and_then_is_fatal_without_flapping)
{
    ck_assert_str_eq(with_percent_free(10.1), "");
    ck_assert_str_eq(with_percent_free(9.9), "warning DiskSpace /tmp DISK_SPACE_LOW");
    ck_assert_str_eq(with_percent_free(10.1), "");
    ck_assert_str_eq(with_percent_free(1.9), "fatal DiskSpace /tmp DISK_FULL");
    ck_assert_str_eq(last_message, "/tmp has only 181 MiB (1.9%) free");
    ck_assert(last_flags & LATTICE_HEALTH_SKIP_DRAIN);
    restart_source();
    ck_assert_str_eq(with_percent_free(2.9), "");
    ck_assert_str_eq(with_percent_free(3.1),
                     "healthy DiskSpace /tmp; warning DiskSpace /tmp DISK_SPACE_LOW");
    ck_assert_str_eq(with_percent_free(14.9), "");
    ck_assert_str_eq(with_percent_free(15.1), "healthy DiskSpace /tmp");
}
END_TEST

START_TEST(inodes_run_out_on_an_empty_disk)
{
    ck_assert_str_eq(with(GIB, GIB, 5, 1000), "fatal DiskSpace /tmp DISK_INODES_FULL");
}
END_TEST

START_TEST(a_huge_disk_and_one_without_limits_are_not_full)
{
    ck_assert_str_eq(with(100 * GIB, 30000 * GIB, 0, 0), "");
    ck_assert_str_eq(with(0, 0, 0, 0), "");
}
END_TEST

START_TEST(a_floor_is_a_share_or_a_size)
{
    assert_ok(open_source(&lattice__disk_source, "{ fatal_below: 200G, warn_below: 0% }"));
    ck_assert_str_eq(with(201 * GIB, 30000 * GIB, 0, 0), "");
    ck_assert_str_eq(with(199 * GIB, 30000 * GIB, 0, 0), "fatal DiskSpace /tmp DISK_FULL");
    assert_fails(open_source(&lattice__disk_source, "warn_below: 120%"), LATTICE_ERR_INVALID,
                 "monitors.yaml:1: warn_below");
    assert_fails(open_source(&lattice__disk_source, "warn_below: 10"), LATTICE_ERR_INVALID,
                 "10 has no unit");
}
END_TEST

START_TEST(a_named_path_must_exist)
{
    assert_ok(open_source(&lattice__disk_source, "paths: /no/such/mount"));
    assert_fails(lattice__disk_source.poll(state, 1, &last_error), LATTICE_ERR_SYSTEM,
                 "cannot measure /no/such/mount");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, close_source);
    tcase_add_test(tests, a_filling_disk_warns_and_then_is_fatal_without_flapping);
    tcase_add_test(tests, inodes_run_out_on_an_empty_disk);
    tcase_add_test(tests, a_huge_disk_and_one_without_limits_are_not_full);
    tcase_add_test(tests, a_floor_is_a_share_or_a_size);
    tcase_add_test(tests, a_named_path_must_exist);
}
