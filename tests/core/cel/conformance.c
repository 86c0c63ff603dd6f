/* Each case of CEL's own suite gives the expected result, or is refused when it is compiled. */
#include "../../support/data.h"
#include "../../support/test.h"
#include "core/cel/tree.h"
#include "textproto.h"

/* A change to the subset shows here. Bring doc/cel.md along. */
static const struct {
    const char *name;
    size_t passed, refused;
} files[] = {
    { "basic", 29, 14 },        { "comparisons", 117, 289 }, { "fields", 20, 40 },
    { "integer_math", 41, 23 }, { "lists", 19, 20 },         { "logic", 21, 9 },
    { "macros", 38, 6 },        { "string", 45, 6 },
};

static bool is_value(struct value value, const struct text_field *expected);

static bool has_items(struct value value, const struct text_field *field)
{
    size_t count = 0;
    for (; field && count < value.size; field = field->next, count++) {
        bool is_same = value.kind == KIND_LIST
                           ? is_value(value.items[count], field)
                           : is_value(value.items[2 * count], field_of(field, "key")) &&
                                 is_value(value.items[2 * count + 1], field_of(field, "value"));
        if (!is_same)
            return false;
    }
    return !field && count == value.size;
}

static bool is_value(struct value value, const struct text_field *expected)
{
    static const char *const names[] = { "",
                                         "null_value",
                                         "bool_value",
                                         "int64_value",
                                         "double_value",
                                         "string_value",
                                         "list_value",
                                         "map_value",
                                         "" };
    const struct text_field *field = field_of(expected, names[value.kind]);
    if (!field)
        return false;
    switch (value.kind) {
    case KIND_BOOL:
        return strcmp(field->text, value.number ? "true" : "false") == 0;
    case KIND_INT:
        return value.number == strtoll(field->text, NULL, 10);
    case KIND_DOUBLE:
        return value.real == strtod(field->text, NULL);
    case KIND_STRING:
        return value.size == field->size && memcmp(value.text, field->text, value.size) == 0;
    default:
        return value.kind == KIND_NULL || has_items(value, field->first);
    }
}

/* False if it is refused. */
static bool run_case(const struct text_field *test)
{
    const char *text = field_of(test, "expr")->text;
    OWNED(lattice__cel_free) struct lattice__cel *any = NULL, *policy = NULL;
    lattice_status as_policy = lattice__cel_compile(text, &policy, &last_error);
    if (lattice__cel_compile_any(text, &any, &last_error) != LATTICE_OK) {
        ck_assert_int_eq(as_policy, LATTICE_ERR_INVALID);
        ck_assert_msg(strstr(last_error.message, "column ") && *last_error.hint, "%s", text);
        return false;
    }
    struct run run = { 0 };
    struct value value = lattice__cel_evaluate(&run, any->root);
    const struct text_field *expected = field_of(test, "value");
    bool is_right = field_of(test, "eval_error") ? value.kind == KIND_NONE
                    : expected                   ? is_value(value, expected)
                                                 : value.kind == KIND_BOOL && value.number;
    ck_assert_msg(is_right && !is_spent(&run), "%s gives a wrong answer", text);
    lattice__arena_clear(&run.arena);

    ck_assert((as_policy == LATTICE_OK) == (any->root->type->kind == KIND_BOOL));
    if (policy) {
        bool holds;
        lattice_status status =
            lattice__cel_test(policy, &(lattice_health_event){ 0 }, NULL, &holds, NULL);
        ck_assert_int_eq(status, value.kind == KIND_BOOL ? LATTICE_OK : LATTICE_ERR_INVALID);
        ck_assert(holds == (value.kind == KIND_BOOL && value.number));
    }
    return true;
}

START_TEST(each_case_passes_or_is_refused)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    const struct text_field *file =
        read_textproto(&arena, lattice__arena_format(&arena, "%s/cel/%s.textproto",
                                                     data_directory(), files[_i].name));
    size_t passed = 0, total = 0;
    for (const struct text_field *section = file->first; section; section = section->next) {
        for (const struct text_field *test = section->first; test; test = test->next) {
            if (strcmp(test->name, "test") == 0) {
                passed += run_case(test);
                total++;
            }
        }
    }
    ck_assert_msg(passed == files[_i].passed && total - passed == files[_i].refused,
                  "%s: %zu passed, %zu refused", files[_i].name, passed, total - passed);
}
END_TEST

void add_tests(TCase *tests)
{
    skip_without_data();
    tcase_add_loop_test(tests, each_case_passes_or_is_refused, 0, ARRAY_LENGTH(files));
}
