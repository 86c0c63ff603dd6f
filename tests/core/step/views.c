#include "core/step/views.h"

#include <string.h>

#include "../../support/test.h"
#include "core/step/setup_env.h"

static const char main_json[] =
    "{\"name\": \"gnu\", \"mount\": \"/user-environment\", \"views\": {"
    "\"default\": {\"env\": {\"values\": {"
    "  \"scalar\": {\"CC\": \"gcc\", \"GONE\": null, \"CACHE\": \"${@HOME@}/c${@NOT_SET@}\"},"
    "  \"list\": {\"PATH\": [{\"op\": \"prepend\", \"value\": [\"/a\", \"/b\"]},"
    "                       {\"op\": \"append\", \"value\": [\"/z\"]}],"
    "           \"LIBS\": [{\"op\": \"unset\"}, {\"op\": \"append\", \"value\": [\"/lib\"]}]}}}},"
    "\"clang\": {\"env\": {\"values\": {\"scalar\": {\"CC\": \"clang\"}}}},"
    "\"old\": {\"activate\": \"activate.sh\"}}}";
static const char tools_json[] =
    "{\"name\": \"tools\", \"mount\": \"/user-tools\", \"default-view\": \"perf\", \"views\": {"
    "\"perf\": {\"env\": {\"values\": {\"scalar\": {\"CC\": \"scorep\", \"PERF\": \"1\"}}}}}}";

static struct lattice__arena arena;
static struct lattice__variables env;
static struct lattice__views views;
static lattice_error error;

static lattice_status choose(const char *json, const char *wanted)
{
    struct lattice__uenv_meta images[2] = { { "plain", "/user-environment" } };
    TRY(lattice__uenv_meta_read(&arena, json, strlen(json), &images[0], &error));
    TRY(lattice__uenv_meta_read(&arena, tools_json, strlen(tools_json), &images[1], &error));
    return lattice__views_choose(&arena, images, 2, wanted, &views, &error);
}

static void apply(const char *wanted)
{
    ck_assert_int_eq(choose(main_json, wanted), LATTICE_OK);
    PB(Setup) setup = PB_INIT(SETUP);
    setup.edits = views.edits;
    setup.n_edits = views.edit_count;
    lattice__variables_apply_setup(&env, &setup);
}

static const char *get(const char *name)
{
    return lattice__variables_get(&env, name);
}

#define GIVE(texts) lattice__variables_add(&env, texts, sizeof(texts))

START_TEST(default_views_set_unset_join_and_expand)
{
    GIVE("PATH=/bin::/b\0HOME=/h\0GONE=1\0LIBS=/old");
    apply("");
    ck_assert_str_eq(get("PATH"), "/a:/b:/bin:/z");
    ck_assert_str_eq(get("LIBS"), "/lib");
    ck_assert_str_eq(get("CACHE"), "/h/c");
    ck_assert_str_eq(get("CC"), "gcc");
    ck_assert_str_eq(get("PERF"), "1");
    ck_assert_ptr_null(get("GONE"));
}
END_TEST

START_TEST(later_view_outranks_an_earlier_one)
{
    apply("tools:perf,default,clang");
    ck_assert_str_eq(get("CC"), "clang");
    ck_assert_str_eq(views.names, "/user-tools:tools:perf,/user-environment:gnu:default,"
                                  "/user-environment:gnu:clang");
}
END_TEST

START_TEST(rank_keeps_what_its_script_changed_after_the_view)
{
    apply("");
    PB(Setup) export = PB_INIT(SETUP);
    export.env = (char *[]){ "CC=mine", lattice__arena_format(&arena, "LATTICE_VIEW_DIGEST=%s",
                                                              get("LATTICE_VIEW_DIGEST")) };
    export.n_env = 2;
    lattice__variables_apply_setup(&env, &export);
    apply("");
    ck_assert_str_eq(get("CC"), "mine");
    apply("clang");
    ck_assert_str_eq(get("CC"), "clang");
}
END_TEST

START_TEST(job_inherits_nothing_of_its_parents_surroundings)
{
    GIVE("LATTICE_CHECKPOINT_DIR=/c\0LATTICE_SCRATCH_DIR=/s\0TMPDIR=/s\0UENV_VIEW=v\0KEPT=1");
    lattice__variables_apply_setup(&env, NULL);
    ck_assert_mem_eq(env.list.data, "TMPDIR=/tmp\0KEPT=1", sizeof("TMPDIR=/tmp\0KEPT=1"));
    ck_assert_uint_eq(env.list.size, sizeof("TMPDIR=/tmp\0KEPT=1"));
}
END_TEST

START_TEST(unknown_view_is_answered_with_those_that_exist)
{
    ck_assert_int_eq(choose(main_json, "gnu:perf"), LATTICE_ERR_INVALID);
    ck_assert_str_eq(error.message, "there is no view \"gnu:perf\"; the views are default, clang, "
                                    "old, tools:perf");
    ck_assert_int_eq(choose(main_json, "old"), LATTICE_ERR_INVALID);
    ck_assert_int_eq(choose(main_json, "none"), LATTICE_OK);
    ck_assert_uint_eq(views.edit_count, 0);
}
END_TEST

#define VIEW(values) "{\"views\": {\"default\": {\"env\": {\"values\": " values "}}}}"

START_TEST(escapes_of_json_are_read)
{
    const char *json = VIEW("{\"scalar\": {\"A\": \"\\ud83d\\ude00\\u00e9\\\\ud83d\"}}");
    ck_assert_int_eq(choose(json, "default"), LATTICE_OK);
    ck_assert_str_eq(views.edits[views.edit_count - 1]->value, "\U0001F600\u00e9\\ud83d");
}
END_TEST

START_TEST(malformed_metadata_is_refused)
{
    static const char *const texts[] = {
        "",
        "[]",
        "{\"name\": ",
        "{\"mount\": []}",
        "{\"views\": 3}",
        "{\"default-view\": \"missing\"}",
        VIEW("{\"scalar\": {\"A=B\": \"1\"}}"),
        VIEW("{\"scalar\": {\"A\": {}}}"),
        VIEW("{\"list\": {\"A\": \"x\"}}"),
        VIEW("{\"list\": {\"A\": [{}]}}"),
        VIEW("{\"list\": {\"A\": [{\"op\": \"shuffle\"}]}}"),
        VIEW("{\"list\": {\"A\": [{\"op\": \"set\", \"value\": [[]]}]}}"),
    };
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++)
        ck_assert_msg(choose(texts[i], "") == LATTICE_ERR_INVALID, "%s", texts[i]);
}
END_TEST

static void clear(void)
{
    lattice__arena_clear(&arena);
    lattice__variables_clear(&env);
    env = (struct lattice__variables){ 0 };
}

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, clear);
    tcase_add_test(tests, default_views_set_unset_join_and_expand);
    tcase_add_test(tests, later_view_outranks_an_earlier_one);
    tcase_add_test(tests, rank_keeps_what_its_script_changed_after_the_view);
    tcase_add_test(tests, job_inherits_nothing_of_its_parents_surroundings);
    tcase_add_test(tests, unknown_view_is_answered_with_those_that_exist);
    tcase_add_test(tests, escapes_of_json_are_read);
    tcase_add_test(tests, malformed_metadata_is_refused);
}
