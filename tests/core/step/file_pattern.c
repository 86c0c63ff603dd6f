#include "core/step/file_pattern.h"

#include "../../support/test.h"

static const struct {
    const char *pattern, *path;
    enum lattice__pattern_scope scope;
} patterns[] = {
    { "%j_%J_%s_%x_%u", "/in/42_42.7_7_job_ada", LATTICE__FILE_OF_STEP },
    { "/%8J_%3s_%A_%3a", "/00000042.7_007_40_002", LATTICE__FILE_OF_STEP },
    { "%2n", "/in/01", LATTICE__FILE_OF_NODE },
    { "%N", "/in/n1", LATTICE__FILE_OF_NODE },
    { "%N-%99t", "/in/n1-0000000005", LATTICE__FILE_OF_RANK },
    { "%%t %z %", "/in/%t %z %", LATTICE__FILE_OF_STEP },
    { "\\%t", "/in/%t", LATTICE__FILE_OF_STEP },
};

START_TEST(pattern_names_a_file_of_the_step_or_of_a_part_of_it)
{
    struct lattice__pattern_values values = { 42, 40, 2, "job", "ada", "n1", true, 7, 1, 5 };
    OWNED(lattice__buffer_clear) struct lattice__buffer path = { 0 };
    lattice__pattern_expand(&values, "/in", patterns[_i].pattern, &path);
    ck_assert_str_eq(path.data, patterns[_i].path);
    ck_assert_int_eq(lattice__pattern_get_scope(patterns[_i].pattern), patterns[_i].scope);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, pattern_names_a_file_of_the_step_or_of_a_part_of_it, 0,
                        ARRAY_LENGTH(patterns));
}
