#include "../support/test.h"

#include "base/buffer.h"
#include "base/document.h"

static struct lattice__arena arena;
static const struct lattice__value *root;

static lattice_status read_text(const char *text)
{
    lattice__arena_clear(&arena);
    return lattice__document_read(&arena, text, strlen(text), "f.yaml", &root, &last_error);
}

static const char *text_at(const struct lattice__value *map, const char *key)
{
    const struct lattice__value *value = lattice__value_get(map, key);
    return value ? value->text : "(none)";
}

static const char *const same_lists[] = {
    "jobs:\n  - name: a\n    size: 1\n  - name: b\n    size: 2\n",
    "{\n\t\"jobs\": [{\"name\": \"a\", \"size\": 1},\n\t{\"name\": \"b\", \"size\": 2}]}",
    "\xef\xbb\xbfjobs:\r\n\t- name: a \r\n\t  size: 1\t\r\n\t- name: b\r\n\t  size: 2",
    "jobs:\n\t- name: a\n\t\tsize: 1\n\t- name: b\n\t\tsize: 2\n",
    "jobs:\n-\tname: a\n\tsize: 1\n-\tname: b\n\tsize: 2\n",
    "jobs:\n  - name: a\n\tsize: 1\n  - name: b\n\tsize: 2\n",
    "jobs:\n      - name: a\n\tsize: 1\n      - name: b\n\tsize: 2\n",
    "jobs:\n\xc2\xa0 - name:\302\240a\n    size: 1\n  - {name: b, size: 2}\n",
    "---\nother: 1\n---\njobs: [&a {name: a, size: 1}, {name: b, <<: [{size: 2}, *a]}]\n---\n",
};

START_TEST(a_list_reads_the_same_however_it_was_saved)
{
    assert_ok(read_text(same_lists[_i]));
    const struct lattice__value *jobs = lattice__value_get(root, "jobs");
    ck_assert_uint_eq(jobs->count, 2);
    ck_assert_str_eq(text_at(&jobs->items[0], "name"), "a");
    ck_assert_str_eq(text_at(&jobs->items[0], "size"), "1");
    ck_assert_str_eq(text_at(&jobs->items[1], "name"), "b");
    ck_assert_str_eq(text_at(&jobs->items[1], "size"), "2");
}
END_TEST

START_TEST(a_script_keeps_its_tabs_and_only_a_bare_null_is_null)
{
    assert_ok(read_text("script: |\n  all:\n  \tcc\nnothing: ~\nword: 'null'\n"));
    ck_assert_str_eq(text_at(root, "script"), "all:\n\tcc\n");
    ck_assert_ptr_null(lattice__value_get(root, "nothing"));
    ck_assert_str_eq(text_at(root, "word"), "null");
}
END_TEST

START_TEST(faults_name_their_line)
{
    assert_fails(read_text("a: 1\nb: 2\na: 3\n"), LATTICE_ERR_INVALID, "f.yaml:3: a is set twice");
    assert_fails(read_text("a:\n\tb: 1\n\tc: d: e\n"), LATTICE_ERR_INVALID, "f.yaml:3: not valid");
    assert_fails(read_text("a: &a [*a]"), LATTICE_ERR_INVALID, "no anchor &a");
    assert_fails(read_text("[a]: 1"), LATTICE_ERR_INVALID, "plain text");
    assert_fails(read_text("a: \"x\\0y\""), LATTICE_ERR_INVALID, "NUL");
    assert_fails(read_text("- a\n---\n- b"), LATTICE_ERR_INVALID, "f.yaml:3: a second document");

    assert_ok(read_text("count: 7\nnmae: x\n"));
    uint64_t count = 0;
    assert_fails(
        lattice__value_to_number(lattice__value_get(root, "count"), 1, 5, &count, &last_error),
        LATTICE_ERR_INVALID, "f.yaml:1: count: 7 is out of range");
    static const char *const keys[] = { "count", "name", NULL };
    assert_fails(lattice__value_check_keys(root, keys, &last_error), LATTICE_ERR_INVALID,
                 "f.yaml:2: unknown key \"nmae\"");
    ck_assert_str_eq(last_error.hint, "Did you mean \"name\"?");
}
END_TEST

static lattice_status read_aliases(const char *format, int levels)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    lattice__buffer_append_text(&text, "- &a0 x\n");
    for (int i = 1; i <= levels; i++)
        lattice__buffer_format(&text, format, i, i - 1, i - 1);
    return read_text(text.data);
}

START_TEST(neither_nesting_nor_aliases_can_swell_a_document)
{
    char deep[200] = "";
    memset(deep, '[', sizeof(deep) - 1);
    assert_fails(read_text(deep), LATTICE_ERR_LIMIT, "64 deep");
    assert_ok(read_aliases("- &a%d [*a%d, %d]\n", 63));
    assert_fails(read_aliases("- &a%d [*a%d, %d]\n", 64), LATTICE_ERR_LIMIT, "64 deep");
    assert_fails(read_aliases("- &a%d [*a%d, *a%d]\n", 40), LATTICE_ERR_LIMIT, "64 MiB");
}
END_TEST

START_TEST(any_allocation_may_fail)
{
    for (size_t successes = 0;; successes++) {
        fail_allocation_after(successes);
        lattice_status status = read_text(same_lists[ARRAY_LENGTH(same_lists) - 1]);
        bool failed = allocation_failed();
        ck_assert_int_eq(status, failed ? LATTICE_ERR_NOMEM : LATTICE_OK);
        if (!failed)
            break;
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_list_reads_the_same_however_it_was_saved, 0,
                        ARRAY_LENGTH(same_lists));
    tcase_add_test(tests, a_script_keeps_its_tabs_and_only_a_bare_null_is_null);
    tcase_add_test(tests, faults_name_their_line);
    tcase_add_test(tests, neither_nesting_nor_aliases_can_swell_a_document);
    tcase_add_test(tests, any_allocation_may_fail);
}
