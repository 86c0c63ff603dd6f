#include "core/step/lines.h"

#include "../../support/test.h"
#include "core/step/window.h"

static struct lattice__lines lines;
static struct lattice__buffer piece;

static const char *write_and_take(const char *text, bool is_last)
{
    lattice__buffer_append_text(&lines.held, text);
    return lattice__lines_take(&lines, is_last, &piece) ? piece.data : "";
}

START_TEST(line_waits_for_its_end)
{
    ck_assert_str_eq(write_and_take("one\ntw", false), "one\n");
    ck_assert_str_eq(write_and_take("o", false), "");
    ck_assert_str_eq(write_and_take("\n10%\r20%", false), "two\n");
    ck_assert_str_eq(write_and_take("", false), "10%\r");
    ck_assert_str_eq(write_and_take("", true), "20%");
}
END_TEST

START_TEST(labels_are_as_wide_as_the_last_rank)
{
    lattice__lines_set_label(&lines, 3, 12);
    ck_assert_str_eq(write_and_take("a\n\nb", false), " 3: a\n 3: \n");
    ck_assert_str_eq(write_and_take("", true), " 3: b\n");
    lattice__lines_set_label(&lines, 3, 10);
    lines.is_unbuffered = true;
    ck_assert_str_eq(write_and_take("c", false), "3: c\n");
}
END_TEST

START_TEST(pieces_fit_a_message_and_keep_every_byte)
{
    if (_i == 1)
        lattice__lines_set_label(&lines, 0, 1);
    uint64_t seed = 1;
    size_t written = 0, passed = 0;
    for (int round = 0; round < 200; round++) {
        size_t size = random_below(&seed, 50000);
        bool is_blank = random_below(&seed, 8) == 0;
        memset(lattice__buffer_extend(&lines.held, size), is_blank ? '\n' : 'x', size);
        written += is_blank ? 0 : size;
        while (lattice__lines_take(&lines, round == 199, &piece)) {
            ck_assert_uint_le(piece.size, LATTICE__WINDOW_DATA_BYTES);
            for (size_t i = 0; i < piece.size; i++)
                passed += piece.data[i] == 'x';
        }
        ck_assert_uint_lt(lines.held.size, LATTICE__WINDOW_DATA_BYTES);
    }
    ck_assert_uint_eq(passed, written);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, line_waits_for_its_end);
    tcase_add_test(tests, labels_are_as_wide_as_the_last_rank);
    tcase_add_loop_test(tests, pieces_fit_a_message_and_keep_every_byte, 0, 2);
}
