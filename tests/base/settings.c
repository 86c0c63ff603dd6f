#include "../support/test.h"

#include "base/settings.h"

static struct values {
    const char *name, **features;
    bool enabled;
    uint64_t port, timeout_ms;
} values;

static const struct lattice__setting table[] = {
    { "name", LATTICE__SETTING_TEXT, offsetof(struct values, name) },
    { "features", LATTICE__SETTING_LIST, offsetof(struct values, features) },
    { "enabled", LATTICE__SETTING_FLAG, offsetof(struct values, enabled) },
    { "api.port", LATTICE__SETTING_NUMBER, offsetof(struct values, port), 1, 65535 },
    { "api.timeout", LATTICE__SETTING_DURATION, offsetof(struct values, timeout_ms) },
    { 0 },
};
static struct lattice__arena arena;
static const struct lattice__settings settings = { table, &values, &arena };

static lattice_status read_text(const char *text)
{
    return lattice__settings_read(&settings, text, strlen(text), "f.yaml", &last_error);
}

START_TEST(a_file_saved_on_windows_with_tabs_is_read)
{
    assert_ok(read_text("\xef\xbb\xbfname: n1  \r\nfeatures: [a, b]\r\napi:\r\n\tport: 80\r\n"
                        "\ttimeout: 2s\r\n"));
    ck_assert_str_eq(values.name, "n1");
    ck_assert_str_eq(values.features[1], "b");
    ck_assert_uint_eq(values.port, 80);
    ck_assert_uint_eq(values.timeout_ms, 2000);
}
END_TEST

START_TEST(a_misspelt_key_names_the_file_the_line_and_the_right_spelling)
{
    assert_fails(read_text("name: x\napi:\n  timeuot: 2s\n"), LATTICE_ERR_INVALID, "f.yaml:3");
    assert_contains(last_error.hint, "api.timeout");
}
END_TEST

START_TEST(bad_values_are_refused_rather_than_guessed)
{
    assert_fails(read_text("enabled: flase"), LATTICE_ERR_INVALID, "flase");
    assert_fails(read_text("api: {port: 80x}"), LATTICE_ERR_INVALID, "80x");
    assert_fails(read_text("api: {port: 0}"), LATTICE_ERR_INVALID, "out of range");
    assert_fails(read_text("name: a\n---\nname: b"), LATTICE_ERR_INVALID, "set twice");
    assert_fails(read_text("api: {port: [80]}"), LATTICE_ERR_INVALID, "single value");
}
END_TEST

START_TEST(an_assignment_splits_a_list_at_commas)
{
    assert_ok(lattice__settings_assign(&settings, "features=a,b", &last_error));
    ck_assert_str_eq(values.features[1], "b");
    ck_assert_ptr_null(values.features[2]);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_file_saved_on_windows_with_tabs_is_read);
    tcase_add_test(tests, a_misspelt_key_names_the_file_the_line_and_the_right_spelling);
    tcase_add_test(tests, bad_values_are_refused_rather_than_guessed);
    tcase_add_test(tests, an_assignment_splits_a_list_at_commas);
}
