#include "../support/test.h"

#include "base/arena.h"
#include "base/buffer.h"
#include "base/list.h"
#include "base/map.h"
#include "base/options.h"

START_TEST(map_agrees_with_an_array_through_random_changes)
{
    enum {
        KEYS = 300
    };
    bool present[KEYS] = { 0 };
    OWNED(lattice__map_clear) struct lattice__map map = { 0 };
    uint64_t seed = 1;
    for (int step = 0; step < 20000; step++) {
        uint64_t key = random_below(&seed, KEYS);
        ck_assert_ptr_eq(lattice__map_get(&map, key), present[key] ? &present[key] : NULL);
        present[key] = random_below(&seed, 2);
        if (present[key])
            ck_assert(lattice__map_put(&map, key, &present[key]));
        else
            lattice__map_remove(&map, key);
    }
    size_t expected = 0, visited = 0;
    for (size_t i = 0; i < KEYS; i++)
        expected += present[i];
    for (size_t cursor = 0; lattice__map_next(&map, &cursor);)
        visited++;
    ck_assert_uint_eq(visited, expected);
    ck_assert_uint_eq(map.count, expected);
}
END_TEST

START_TEST(map_finds_names_by_their_text)
{
    OWNED(lattice__map_clear) struct lattice__map map = { 0 };
    char name[] = "n1";
    ck_assert(lattice__map_put_name(&map, name, name));
    ck_assert_ptr_null(lattice__map_get_name(&map, "n2"));
    ck_assert_ptr_eq(lattice__map_remove_name(&map, "n1"), name);
    ck_assert_ptr_null(lattice__map_get_name(&map, "n1"));
}
END_TEST

START_TEST(list_items_can_be_removed_while_walking)
{
    struct item {
        int number;
        struct lattice__list link;
    } items[] = { { 1 }, { 2 }, { 3 } };
    struct lattice__list list = { 0 };
    for (size_t i = 0; i < ARRAY_LENGTH(items); i++)
        lattice__list_append(&list, &items[i].link);
    lattice__list_append(&list, &items[0].link);

    int digits = 0;
    LIST_FOR_EACH (item, &list, struct item, link) {
        digits = digits * 10 + item->number;
        lattice__list_remove(&item->link);
    }
    ck_assert_int_eq(digits, 231);
    ck_assert(lattice__list_is_empty(&list));
}
END_TEST

START_TEST(buffer_drops_every_write_after_one_fails)
{
    struct lattice__buffer buffer = { 0 };
    fail_allocation_after(0);
    lattice__buffer_append_text(&buffer, "lost");
    ck_assert(allocation_failed());
    lattice__buffer_append_text(&buffer, "also lost");
    ck_assert_uint_eq(buffer.size, 0);
    ck_assert_ptr_null(lattice__buffer_take(&buffer));
}
END_TEST

START_TEST(arena_refuses_to_pass_its_limit)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { .limit_bytes = 4096 };
    ck_assert_ptr_nonnull(lattice__arena_calloc(&arena, 1, 4000));
    ck_assert(!arena.failed);
    ck_assert_ptr_null(lattice__arena_calloc(&arena, 1, 200));
    ck_assert(arena.failed);
}
END_TEST

START_TEST(options_of_older_and_newer_callers_are_accepted_unless_they_set_the_unknown)
{
    struct {
        size_t size;
        uint64_t known;
    } ours;
    struct {
        size_t size;
        uint64_t known, unknown;
    } theirs = { sizeof(size_t), 7, 0 };

    assert_ok(lattice__options_copy(&ours, sizeof(ours), &theirs, &last_error));
    ck_assert_uint_eq(ours.known, 0);
    theirs.size = sizeof(theirs);
    assert_ok(lattice__options_copy(&ours, sizeof(ours), &theirs, &last_error));
    ck_assert_uint_eq(ours.known, 7);
    theirs.unknown = 1;
    assert_fails(lattice__options_copy(&ours, sizeof(ours), &theirs, &last_error),
                 LATTICE_ERR_UNSUPPORTED, "does not know");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, map_agrees_with_an_array_through_random_changes);
    tcase_add_test(tests, map_finds_names_by_their_text);
    tcase_add_test(tests, list_items_can_be_removed_while_walking);
    tcase_add_test(tests, buffer_drops_every_write_after_one_fails);
    tcase_add_test(tests, arena_refuses_to_pass_its_limit);
    tcase_add_test(tests,
                   options_of_older_and_newer_callers_are_accepted_unless_they_set_the_unknown);
}
