#include "core/logs/merge.h"

#include <string.h>

#include "core/logs/name.h"
#include "core/logs/parcel.h"
#include "support/test.h"

static void add(struct lattice__log_lane *lane, uint64_t time_ms, enum lattice__log_stream stream,
                const char *text)
{
    struct lattice__log_entry entry = { time_ms * 1000, stream, text, strlen(text) };
    lattice__log_entry_append(&lane->entries, &entry);
}

static void expect(struct lattice__log_merge merge, struct lattice__log_lane *one,
                   struct lattice__log_lane *other, const char *wanted)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    lattice__log_merge(&merge, (struct lattice__log_lane *[]){ one, other }, 2, 1000, &text);
    ck_assert_str_eq(text.data, wanted);
    lattice__buffer_clear(&one->entries);
    lattice__buffer_clear(&other->entries);
}

START_TEST(a_node_with_more_to_come_holds_back_what_is_later_than_its_last)
{
    struct lattice__log_lane n1 = { "n1", .has_more = true }, n2 = { "n2" };
    add(&n1, 2, LATTICE__LOG_OUTPUT, "b\n");
    add(&n2, 1, LATTICE__LOG_OUTPUT, "a\n");
    add(&n2, 3, LATTICE__LOG_OUTPUT, "c\n");
    expect((struct lattice__log_merge){ 0 }, &n1, &n2, "a\nb\n");
}
END_TEST

START_TEST(a_stamp_starts_each_line_and_never_lands_inside_one)
{
    struct lattice__log_lane n1 = { "n1" }, n2 = { "n2" };
    add(&n1, 1, LATTICE__LOG_OUTPUT, "skipped\nha");
    add(&n1, 2, LATTICE__LOG_OUTPUT, "lf\nopen");
    add(&n2, 3, LATTICE__LOG_ERROR, "bad\n");
    expect((struct lattice__log_merge){ .has_timestamps = true, .lines_to_skip = 1 }, &n1, &n2,
           "1970-01-01T00:00:00.001Z n1 stdout half\n"
           "1970-01-01T00:00:00.002Z n1 stdout open\n"
           "1970-01-01T00:00:00.003Z n2 stderr bad\n");
}
END_TEST

START_TEST(an_entry_that_a_crash_cut_short_is_left_out)
{
    struct lattice__log_lane n1 = { "n1" }, n2 = { "n2" };
    add(&n1, 1, LATTICE__LOG_OUTPUT, "whole\n");
    add(&n1, 2, LATTICE__LOG_OUTPUT, "torn\n");
    n1.entries.size -= (size_t)_i;
    expect((struct lattice__log_merge){ 0 }, &n1, &n2, "whole\n");
}
END_TEST

START_TEST(only_the_names_of_chunks_are_taken_for_chunks)
{
    struct lattice__log_file file = { 0 };
    ck_assert(lattice__log_chunk_parse("5-9.2.n1.example.com.moved", &file));
    ck_assert_str_eq(file.node, "n1.example.com");
    ck_assert_str_eq(lattice__log_name(&file).text, "5-9.2.n1.example.com.moved");
    const char *const others[] = { "",           "5",
                                   "5-9.2..zst", "5-9.2.n1.zst.new",
                                   "5-9.n1.zst", "5-9.2.../x.zst" };
    for (size_t i = 0; i < ARRAY_LENGTH(others); i++)
        ck_assert_msg(!lattice__log_chunk_parse(others[i], &file), "%s", others[i]);
}
END_TEST

START_TEST(a_stamp_names_the_node_of_the_rank)
{
    struct lattice__log_lane n1 = { "n1" }, none = { "n3" };
    add(&n1, 1, LATTICE__LOG_OUTPUT, "open");
    lattice__log_entry_append(&n1.entries, &(struct lattice__log_entry){ 2000, LATTICE__LOG_OUTPUT,
                                                                         "far\n", 4, "n2", 2 });
    expect((struct lattice__log_merge){ .has_timestamps = true }, &n1, &none,
           "1970-01-01T00:00:00.001Z n1 stdout open\n"
           "1970-01-01T00:00:00.002Z n2 stdout far\n");
}
END_TEST

START_TEST(a_parcel_ends_with_a_line_and_only_a_whole_one_for_this_pipe_is_unwrapped)
{
    struct lattice__parcel_key key = lattice__parcel_key(7), other = lattice__parcel_key(8);
    struct lattice__parcel parcel;
    struct lattice__log_entry entry;
    lattice__parcel_wrap(&key, "n2", (char[5000]){ "one\ntwo" }, 5000, &parcel);
    ck_assert_uint_eq(lattice__parcel_unwrap(&key, parcel.bytes, parcel.size, &entry), parcel.size);
    ck_assert(lattice__log_entry_is_from(&entry, "n1", "n2"));
    ck_assert_uint_eq(entry.size, 4);
    ck_assert_mem_eq(entry.text, "one\n", 4);

    for (size_t size = 1; size <= parcel.size; size++) {
        for (size_t at = 0; at < size; at += entry.size) {
            size_t used = lattice__parcel_unwrap(size < parcel.size ? &key : &other,
                                                 parcel.bytes + at, size - at, &entry);
            ck_assert(used && used == entry.size && entry.text == parcel.bytes + at);
        }
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_node_with_more_to_come_holds_back_what_is_later_than_its_last);
    tcase_add_test(tests, a_stamp_starts_each_line_and_never_lands_inside_one);
    tcase_add_loop_test(tests, an_entry_that_a_crash_cut_short_is_left_out, 1, 18);
    tcase_add_test(tests, a_stamp_names_the_node_of_the_rank);
    tcase_add_test(tests,
                   a_parcel_ends_with_a_line_and_only_a_whole_one_for_this_pipe_is_unwrapped);
    tcase_add_test(tests, only_the_names_of_chunks_are_taken_for_chunks);
}
