#include "../../support/test.h"

#include <lattice/hostlist.h>

#include <stdio.h>

#include "base/macros.h"

static const struct {
    const char *list, *names, *compressed; /* A NULL `compressed` is the list itself. */
} lists[] = {
    { "", "" },
    { "login", "login" },
    { "n[1-3]", "n1 n2 n3" },
    { "b04-[09-10]", "b04-09 b04-10" },
    { "a001,a2", "a001 a2" },
    { "nodeA,nodeB[001,003]", "nodeA nodeB001 nodeB003" },
    { "n[08-10],m1", "n08 n09 n10 m1" },
    { "n[9-11]", "n9 n10 n11" },
    { "n[098-101]", "n098 n099 n100 n101" },
    { "n[9,010]", "n9 n010", "n9,n010" },
    { "n[3,1,2,2]", "n3 n1 n2 n2", "n[3,1-2,2]" },
    { "n1,m1,n2", "n1 m1 n2" },
    { "n,n1,n2", "n n1 n2", "n,n[1-2]" },
    { "n[7]", "n7", "n7" },
    { "[0-2]", "0 1 2" },
    { "r[1-2]n[01-02]", "r1n01 r1n02 r2n01 r2n02", "r1n[01-02],r2n[01-02]" },
    { "n[1-2].ib", "n1.ib n2.ib", "n1.ib,n2.ib" },
    { " n1, n[2, 3]\r\n\tn4,,", "n1 n2 n3 n4", "n[1-4]" },
    { "n99999[999999999999999998-999999999999999999]",
      "n99999999999999999999998 n99999999999999999999999" },
};

START_TEST(a_list_keeps_its_order_and_its_zeros)
{
    char **names, *compressed, joined[256] = "";
    size_t count, counted, size = 0;
    assert_ok(lattice_hostlist_expand(lists[_i].list, &names, &count, &last_error));
    for (char **name = names; *name; name++)
        size += (size_t)snprintf(joined + size, sizeof(joined) - size, size ? " %s" : "%s", *name);
    ck_assert_str_eq(joined, lists[_i].names);

    assert_ok(lattice_hostlist_count(lists[_i].list, &counted, &last_error));
    ck_assert_uint_eq(counted, count);
    assert_ok(lattice_hostlist_compress((const char **)names, count, &compressed, &last_error));
    ck_assert_str_eq(compressed, lists[_i].compressed ? lists[_i].compressed : lists[_i].list);
    lattice_free(compressed);
    lattice_free(names);
}
END_TEST

static const struct {
    const char *list;
    lattice_status status;
    const char *message;
} faults[] = {
    { "a,n[1-3", LATTICE_ERR_INVALID, "\"n[1-3\" has a [ that is never closed" },
    { "n[", LATTICE_ERR_INVALID, "never closed" },
    { "n1-3]", LATTICE_ERR_INVALID, "a ] without a [" },
    { "n[]", LATTICE_ERR_INVALID, "other than numbers" },
    { "n[1,]", LATTICE_ERR_INVALID, "other than numbers" },
    { "n[a-c]", LATTICE_ERR_INVALID, "other than numbers" },
    { "n[1[2]]", LATTICE_ERR_INVALID, "other than numbers" },
    { "n[1-99999999999999999999999]", LATTICE_ERR_INVALID, "other than numbers" },
    { "n[5-1]", LATTICE_ERR_INVALID, "runs backwards" },
    { "n\033[1]", LATTICE_ERR_INVALID, "control character" },
    { "n[0-1000000]", LATTICE_ERR_LIMIT, "more than 1000000 names" },
    { "n[1-999999999999999999]", LATTICE_ERR_LIMIT, "more than 1000000 names" },
    { "a[1-1000]b[1-1000]c[1-1000]", LATTICE_ERR_LIMIT, "more than 1000000 names" },
    { "a[1-1000000],b", LATTICE_ERR_LIMIT, "more than 1000000 names" },
};

START_TEST(a_bad_list_is_refused_with_its_fault)
{
    char **names;
    size_t count;
    assert_fails(lattice_hostlist_expand(faults[_i].list, &names, &count, &last_error),
                 faults[_i].status, faults[_i].message);
    ck_assert_str_ne(last_error.hint, "");
}
END_TEST

START_TEST(long_names_are_bounded_singly_and_together)
{
    char list[300], **names;
    size_t count;
    snprintf(list, sizeof(list), "%0253d[10-11]", 0);
    assert_ok(lattice_hostlist_expand(list, &names, &count, &last_error));
    ck_assert_uint_eq(strlen(names[1]), 255);
    lattice_free(names);

    snprintf(list, sizeof(list), "%0253d[99-100]", 0);
    assert_fails(lattice_hostlist_count(list, &count, &last_error), LATTICE_ERR_LIMIT, "one name");
    snprintf(list, sizeof(list), "%0200d[1-1000000]", 0);
    assert_fails(lattice_hostlist_count(list, &count, &last_error), LATTICE_ERR_LIMIT, "of names");
}
END_TEST

START_TEST(a_million_names_go_there_and_back)
{
    char **names, *list;
    size_t count;
    assert_ok(lattice_hostlist_expand("n[000000-999999]", &names, &count, &last_error));
    assert_ok(lattice_hostlist_compress((const char **)names, count, &list, &last_error));
    ck_assert_str_eq(list, "n[000000-999999]");
    lattice_free(list);
    lattice_free(names);
}
END_TEST

START_TEST(a_name_that_would_not_come_back_is_not_compressed)
{
    static const char *const names[] = { "", "a,b", "a b", "n[1]" };
    char *list;
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        assert_fails(lattice_hostlist_compress(&names[i], 1, &list, &last_error),
                     LATTICE_ERR_INVALID, "cannot be a name");
}
END_TEST

START_TEST(any_names_survive_compressing_and_expanding)
{
    static const char *const stems[] = { "n", "b04-", "", "x1c", "n0", "1234567890123456" };
    char storage[40][48], **expanded, *list;
    const char *names[40], *stem = "n";
    uint64_t seed = (uint64_t)_i;
    size_t count = 1 + random_below(&seed, ARRAY_LENGTH(names)), expanded_count;
    for (int i = 0, number = 95, width = 0; i < (int)count; i++, number++) {
        if (random_below(&seed, 6) == 0)
            stem = stems[random_below(&seed, ARRAY_LENGTH(stems))];
        if (random_below(&seed, 6) == 0)
            number = (int)random_below(&seed, 12) * 9;
        if (random_below(&seed, 6) == 0)
            width = (int)random_below(&seed, 5);
        snprintf(storage[i], sizeof(storage[i]), "%s%0*d%s", stem, width, number,
                 random_below(&seed, 12) ? "" : "a");
        names[i] = storage[i];
    }

    assert_ok(lattice_hostlist_compress(names, count, &list, &last_error));
    assert_ok(lattice_hostlist_expand(list, &expanded, &expanded_count, &last_error));
    ck_assert_uint_eq(expanded_count, count);
    for (size_t i = 0; i < count; i++)
        ck_assert_str_eq(expanded[i], names[i]);
    lattice_free(expanded);
    lattice_free(list);
}
END_TEST

START_TEST(running_out_of_memory_is_reported)
{
    char **names, *list;
    size_t count;
    fail_allocation_after(0);
    assert_fails(lattice_hostlist_expand("n[1-2]", &names, &count, &last_error), LATTICE_ERR_NOMEM,
                 "memory");
    fail_allocation_after(0);
    assert_fails(lattice_hostlist_compress((const char *[]){ "n1" }, 1, &list, &last_error),
                 LATTICE_ERR_NOMEM, "memory");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_list_keeps_its_order_and_its_zeros, 0, ARRAY_LENGTH(lists));
    tcase_add_loop_test(tests, a_bad_list_is_refused_with_its_fault, 0, ARRAY_LENGTH(faults));
    tcase_add_test(tests, long_names_are_bounded_singly_and_together);
    tcase_add_test(tests, a_million_names_go_there_and_back);
    tcase_add_test(tests, a_name_that_would_not_come_back_is_not_compressed);
    tcase_add_loop_test(tests, any_names_survive_compressing_and_expanding, 0, 500);
    tcase_add_test(tests, running_out_of_memory_is_reported);
}
