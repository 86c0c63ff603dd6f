#include "system/telemetry/metrics_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "../../support/test.h"
#include "base/macros.h"
#include "system/os/file.h"

static struct lattice__path path;
static double value;
static uint64_t age_ms;

static void put(const char *text, off_t offset)
{
    path = lattice__path_join(scratch_directory, "metrics");
    assert_ok(lattice__metrics_file_make(path.text, getuid(), getgid(), &last_error));
    OWNED(close) int fd = open(path.text, O_WRONLY);
    ck_assert_int_eq(pwrite(fd, text, strlen(text), offset), (ssize_t)strlen(text));
}

static lattice_status read_depth(void)
{
    return lattice__metrics_file_read(path.text, "depth", &value, &age_ms, &last_error);
}

static const struct {
    const char *text;
    lattice_status status;
} files[] = {
    { "depth 12.5" },
    { "\xef\xbb\xbf"
      "depth\t1.25e1  \r\n\r\n" },
    { "# depth 1\ndepth 3\n  depth = 12.5\rdepth_of_other 4\n" },
    { "", LATTICE_ERR_NOT_FOUND },
    { "depths 1\n", LATTICE_ERR_NOT_FOUND },
    { "depth\n", LATTICE_ERR_INVALID },
    { "depth nan\n", LATTICE_ERR_INVALID },
    { "depth 1e999\n", LATTICE_ERR_INVALID },
    { "depth 12,5\n", LATTICE_ERR_INVALID },
    { "depth 12.5\ndepth many\n", LATTICE_ERR_INVALID },
};

START_TEST(the_last_line_with_the_name_counts)
{
    put(files[_i].text, 0);
    ck_assert_int_eq(read_depth(), files[_i].status);
    if (files[_i].status == LATTICE_OK)
        ck_assert_double_eq(value, 12.5);
}
END_TEST

START_TEST(a_file_that_is_appended_to_is_kept_small)
{
    put("depth 7\n", 2 << 20);
    assert_ok(read_depth());
    ck_assert_double_eq(value, 7);
    ck_assert_int_eq(read_depth(), LATTICE_ERR_NOT_FOUND);
}
END_TEST

START_TEST(a_value_is_as_old_as_its_file)
{
    put("depth 7\n", 0);
    struct timespec then = { time(NULL) + (_i ? 3600 : -3600), 0 };
    ck_assert_int_eq(utimensat(AT_FDCWD, path.text, (struct timespec[]){ then, then }, 0), 0);
    assert_ok(read_depth());
    ck_assert_uint_gt(age_ms, 3000000);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, make_scratch_directory, remove_scratch_directory);
    tcase_add_loop_test(tests, the_last_line_with_the_name_counts, 0, ARRAY_LENGTH(files));
    tcase_add_test(tests, a_file_that_is_appended_to_is_kept_small);
    tcase_add_loop_test(tests, a_value_is_as_old_as_its_file, 0, 2);
}
