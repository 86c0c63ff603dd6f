#include "../support/test.h"

#include <lattice/units.h>

#include "base/text.h"

START_TEST(durations_are_read_in_each_form)
{
    static const struct {
        const char *text;
        uint64_t ms;
    } cases[] = {
        { "0", 0 },
        { "250ms", 250 },
        { "90s", 90000 },
        { "1.5h", 5400000 },
        { "1h 30m", 5400000 },
        { "2 days", 172800000 },
        { "01:00:01", 3601000 },
        { "1-00:00:00", 86400000 },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        uint64_t ms;
        assert_ok(lattice_duration_parse(cases[i].text, &ms, &last_error));
        ck_assert_uint_eq(ms, cases[i].ms);
    }
}
END_TEST

START_TEST(unclear_durations_are_refused)
{
    static const char *const texts[] = {
        "", "30", "1h30", "-5s", "1:30", "1,5h", "9999999999999d"
    };
    uint64_t ms;
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++)
        assert_fails(lattice_duration_parse(texts[i], &ms, &last_error), LATTICE_ERR_INVALID,
                     "is not a duration");
}
END_TEST

START_TEST(sizes_count_in_powers_of_1024)
{
    uint64_t bytes;
    assert_ok(lattice_size_parse("1.5 GiB", &bytes, &last_error));
    ck_assert_uint_eq(bytes, 3U << 29);
    assert_ok(lattice_size_parse("8mb", &bytes, &last_error));
    ck_assert_uint_eq(bytes, 8U << 20);
    assert_fails(lattice_size_parse("80x", &bytes, &last_error), LATTICE_ERR_INVALID, "80x");
}
END_TEST

START_TEST(formatted_text_cannot_steer_a_terminal)
{
    char line[32];
    lattice__text_format(line, sizeof(line), "%s", "é\033[2J\n\xc2\x9b\xff");
    ck_assert_str_eq(line, "é?[2J????");
}
END_TEST

START_TEST(overlong_and_surrogate_encodings_are_not_utf8)
{
    ck_assert(lattice__text_is_utf8("aé€😀", 10));
    ck_assert(!lattice__text_is_utf8("\xc0\xaf", 2));
    ck_assert(!lattice__text_is_utf8("\xed\xa0\x80", 3));
    ck_assert(!lattice__text_is_utf8("€", 2));
}
END_TEST

START_TEST(spelling_picks_the_nearest_word_and_nothing_far)
{
    struct lattice__spelling spelling = { .word = "tiem" };
    lattice__spelling_offer(&spelling, "nodes");
    ck_assert_ptr_null(spelling.nearest);
    lattice__spelling_offer(&spelling, "time");
    ck_assert_str_eq(spelling.nearest, "time");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, durations_are_read_in_each_form);
    tcase_add_test(tests, unclear_durations_are_refused);
    tcase_add_test(tests, sizes_count_in_powers_of_1024);
    tcase_add_test(tests, formatted_text_cannot_steer_a_terminal);
    tcase_add_test(tests, overlong_and_surrogate_encodings_are_not_utf8);
    tcase_add_test(tests, spelling_picks_the_nearest_word_and_nothing_far);
}
