/* The handle: sample scripts, files as people save them, hostile bytes and failing allocations. */
#include "cases.h"

#include <ctype.h>
#include <jansson.h>
#include <stdio.h>
#include <time.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "base/text.h"

DEFINE_OWNED(lattice_submission, lattice_submission_free)

static json_t *load_expected(void)
{
    json_t *expected = json_load_file(TEST_SOURCE_DIR "/data/sbatch/expected.json", 0, NULL);
    ck_assert_uint_eq(json_object_size(expected), 40);
    return expected;
}

static char *read_sample(const char *name, size_t *size)
{
    char path[128];
    snprintf(path, sizeof(path), "data/sbatch/%s", name);
    return read_test_file(path, size);
}

static lattice_status submit_bytes(const char *bytes, size_t size, lattice_submission **out)
{
    struct submit_case row = { .file = size ? bytes : "", .file_size = size };
    return submit(&row, LATTICE_DIALECT_LATTICE, out);
}

START_TEST(each_sample_header_sets_what_is_expected)
{
    json_auto_t *all = load_expected();
    const char *name;
    json_t *expected;
    json_object_foreach (all, name, expected) {
        size_t size;
        OWNED(lattice_free) char *script = read_sample(name, &size);
        OWNED(lattice_submission_free) lattice_submission *submission = NULL;
        OWNED(lattice_free) char *json = NULL;
        assert_ok(submit_bytes(script, size, &submission));
        assert_ok(lattice_submission_dup_directives(submission, &json, &last_error));
        json_auto_t *directives = json_loads(json, 0, NULL);
        ck_assert_msg(json_equal(directives, expected), "%s gives %s", name, json);
        ck_assert_str_eq(lattice_submission_get_spec(submission)->script, script);
        ck_assert_uint_ne(lattice_submission_get_spec(submission)->flags & LATTICE_JOB_SLURM, 0);
    }
}
END_TEST

START_TEST(directives_are_the_headers_alone_and_derive_nothing)
{
    static const struct submit_case rows[] = {
        { "#SBATCH -N4 -n2", "{\"nodes\": 4, \"ntasks\": 2}", .words = { "-N1", "-Jx" },
          .environment = { "SBATCH_TIMELIMIT=5" } },
        { "#SBATCH -t0 --gres=gpu:0", "{\"gpus_per_node\": 0, \"walltime_seconds\": 0}" },
        { "#LATTICE --name='a\"b' -w n[1-2]", "{\"name\": \"a\\\"b\"}" },
        { .outcome = "{}", .words = { "-N2", "--", "true" } },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        OWNED(lattice_submission_free) lattice_submission *submission = NULL;
        OWNED(lattice_free) char *json = NULL;
        assert_ok(submit(&rows[i], LATTICE_DIALECT_LATTICE, &submission));
        assert_ok(lattice_submission_dup_directives(submission, &json, &last_error));
        ck_assert_str_eq(json, rows[i].outcome);
    }
}
END_TEST

START_TEST(a_script_is_made_runnable_and_otherwise_left_alone)
{
    static const struct submit_case rows[] = {
        { .file = "\xef\xbb\xbf#!/bin/sh\r\necho a\r\r\nb\r", .outcome = "#!/bin/sh\necho a\nb" },
        { .file = "#!/bin/sh\recho\r", .outcome = "#!/bin/sh\necho\n" },
        { .file = "#!/bin/sh\necho 'a\rb' caf\xe9\n",
          .outcome = "#!/bin/sh\necho 'a\rb' caf\xe9\n" },
        { .file = "\n #!/usr/bin/python3\n", .outcome = "#!/usr/bin/python3\n" },
        { .file = "source env\n", .outcome = "#!/bin/bash\nsource env\n" },
        { .words = { "--wrap", "echo hi" }, .outcome = "#!/bin/sh\necho hi\n" },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        OWNED(lattice_submission_free) lattice_submission *submission = NULL;
        assert_ok(submit(&rows[i], LATTICE_DIALECT_LATTICE, &submission));
        ck_assert_str_eq(lattice_submission_get_spec(submission)->script, rows[i].outcome);
        ck_assert_uint_eq(lattice_submission_get_spec(submission)->flags, 0);
    }
}
END_TEST

static const struct submit_case binaries[] = {
    { .file = "\x1f\x8b\x08\0", .file_size = 4, .error = "job.sh: the script is compressed" },
    { .file = "\xff\xfe#\0!\0", .file_size = 6, .error = "UTF-16" },
    { .file = "\0#\0!", .file_size = 4, .error = "UTF-16" },
    { .file = "\177ELF\2\1\1\0", .file_size = 8, .error = "put -- before it" },
    { .file = "\xef\xbb\xbf \r\n", .error = "empty" },
};
TEST_CASES(a_file_that_is_no_script_is_refused_for_what_it_is, binaries, LATTICE_DIALECT_LATTICE)

START_TEST(a_script_alone_needs_no_options_and_can_be_tried_again)
{
    static const char script[] = "#LATTICE --wait -N2\ntrue", relative[] = "#SBATCH -D sub\ntrue";
    OWNED(lattice_submission_free) lattice_submission *submission = NULL;
    assert_ok(lattice_submission_new(NULL, &submission, &last_error));
    const lattice_submission_switches *switches = lattice_submission_get_switches(submission);
    ck_assert_str_eq(lattice_submission_get_script_path(submission), "-");

    assert_fails(
        lattice_submission_read_script(submission, relative, strlen(relative), NULL, &last_error),
        LATTICE_ERR_INVALID, "relative to no known directory");
    ck_assert_ptr_null(lattice_submission_get_spec(submission));
    ck_assert_ptr_null(*lattice_submission_get_warnings(submission));

    assert_ok(
        lattice_submission_read_script(submission, script, strlen(script), NULL, &last_error));
    const lattice_job_spec *spec = lattice_submission_get_spec(submission);
    ck_assert_str_eq(spec->name, "script");
    ck_assert_ptr_null(spec->working_dir);
    ck_assert_uint_eq(switches->wait, 1);
    assert_fails(
        lattice_submission_read_script(submission, script, strlen(script), NULL, &last_error),
        LATTICE_ERR_STATE, "needs no script");
}
END_TEST

START_TEST(a_job_is_named_after_its_script)
{
    lattice_submission_options options = {
        .size = sizeof(options),
        .arguments = (const char *[]){ "jobs/train.sh", NULL },
        .current_dir = "/work",
    };
    OWNED(lattice_submission_free) lattice_submission *submission = NULL;
    assert_ok(lattice_submission_new(&options, &submission, &last_error));
    const char *path = lattice_submission_get_script_path(submission);
    ck_assert_str_eq(path, "jobs/train.sh");
    assert_ok(lattice_submission_read_script(submission, "true", 4, path, &last_error));
    ck_assert_str_eq(lattice_submission_get_spec(submission)->name, "train.sh");
    ck_assert_str_eq(lattice_submission_get_spec(submission)->submit_dir, "/work");
}
END_TEST

/* Calls `visit` with each --name in the text. */
static void visit_options(const char *text, void (*visit)(const char *name, const void *context),
                          const void *context)
{
    for (const char *at = text; (at = strstr(at, " --"));) {
        char name[64];
        int size = (int)strspn(++at, "-abcdefghijklmnopqrstuvwxyz");
        snprintf(name, sizeof(name), "%.*s", size, at);
        visit(name, context);
    }
}

static void check_is_documented(const char *name, const void *page)
{
    for (const char *at = page; (at = strstr(at, name)); at++) {
        if (strchr("`=[", at[strlen(name)]))
            return;
    }
    ck_abort_msg("doc/submit-options.md lacks %s", name);
}

static void check_warns_once(const char *name, const void *dialect)
{
    char with_value[80];
    snprintf(with_value, sizeof(with_value), "%s=1", name);
    struct submit_case row = { .words = { with_value, with_value } };
    OWNED(lattice_submission_free) lattice_submission *submission = NULL;
    if (submit(&row, *(const lattice_dialect *)dialect, &submission) != LATTICE_OK)
        row.words[0] = row.words[1] = name;
    row.outcome = "";
    row.warnings = name;
    check_case(&row, *(const lattice_dialect *)dialect);
}

START_TEST(each_option_is_documented_and_each_without_effect_warns_once)
{
    lattice_dialect dialect = (lattice_dialect)_i;
    size_t size;
    OWNED(lattice_free) char *page = read_test_file("../doc/submit-options.md", &size);
    OWNED(lattice_free) char *help = NULL;
    assert_ok(lattice_submission_dup_help(dialect, &help, &last_error));
    assert_contains(help, dialect == LATTICE_DIALECT_SBATCH ? "-t, --time=" : "-t, --tenant=");
    visit_options(help, check_is_documented, page);
    const char *without_effect = strstr(help, "without effect:");
    ck_assert_ptr_nonnull(without_effect);
    visit_options(without_effect, check_warns_once, &dialect);
}
END_TEST

START_TEST(salloc_has_the_options_of_sbatch_that_need_no_script)
{
    lattice_submission_option option;
    size_t times = 0;
    for (size_t i = 0; lattice_submission_find_option(LATTICE_DIALECT_SALLOC, i, &option); i++) {
        ck_assert_str_ne(option.name, "array");
        ck_assert_str_ne(option.name, "tenant");
        times += option.letter == 't' && strcmp(option.name, "time") == 0;
    }
    ck_assert_uint_eq(times, 1);

    lattice_submission_options options = {
        .size = sizeof(options),
        .arguments = (const char *[]){ "-N2", "/bin/ls", "-t5", NULL },
        .environment = (const char *[]){ "SBATCH_TIMELIMIT=9", NULL },
        .dialect = LATTICE_DIALECT_SALLOC,
    };
    OWNED(lattice_submission_free) lattice_submission *submission = NULL;
    assert_ok(lattice_submission_new(&options, &submission, &last_error));
    const lattice_job_spec *spec = lattice_submission_get_spec(submission);
    ck_assert_uint_eq(spec->nodes, 2);
    ck_assert_uint_eq(spec->walltime_seconds, 0);
    ck_assert_str_eq(spec->name, "ls");
    ck_assert_str_eq(spec->command[1], "-t5");
}
END_TEST

static void mutate(struct lattice__buffer *script, uint64_t *seed)
{
    static const char *const pieces[] = {
        "\"",
        "'",
        "\\",
        "#",
        "\n",
        "\r",
        " ",
        "=",
        "-",
        ":",
        ",",
        "[",
        "]",
        "(",
        "|",
        "%",
        "<<",
        "\033[2J",
        "\xff",
        "\xc2",
        "99999999999999999999",
        "4294967296",
        "\n#SBATCH ",
        "\n#LATTICE ",
        " -w n[1-9]",
        " -x n[",
        " -C (a|b)&",
        " -b 12/3",
        " -b now+",
        " --gres=gpu:",
        " -d after:",
        " --export=A,",
        " --tag a=",
        " --signal=SIG",
        " -a ",
        " -C memory_gb>=",
    };
    char single[] = { (char)random_below(seed, 256), '\0' };
    const char *piece =
        random_below(seed, 8) ? pieces[random_below(seed, ARRAY_LENGTH(pieces))] : single;
    size_t at = random_below(seed, script->size + 1), piece_size = GREATER(strlen(piece), 1);
    size_t dropped = random_below(seed, LESSER(script->size - at, 4) + 1);

    struct lattice__buffer mutant = { 0 };
    lattice__buffer_append(&mutant, script->data, at);
    lattice__buffer_append(&mutant, piece, piece_size);
    lattice__buffer_append(&mutant, script->data + at + dropped, script->size - at - dropped);
    lattice__buffer_clear(script);
    *script = mutant;
}

static void assert_is_one_safe_line(const char *text)
{
    bool is_safe = *text && lattice__text_is_utf8(text, strlen(text));
    for (const char *at = text; *at; at++)
        is_safe &= !iscntrl((unsigned char)*at);
    if (!is_safe)
        ck_abort_msg("unsafe text: %s", text);
}

static void check_survives(const struct lattice__buffer *script)
{
    OWNED(lattice_submission_free) lattice_submission *submission = NULL;
    lattice_status status = submit_bytes(script->data, script->size, &submission);
    if (status != LATTICE_OK) {
        ck_assert(status == LATTICE_ERR_INVALID || status == LATTICE_ERR_LIMIT);
        assert_is_one_safe_line(last_error.message);
        assert_is_one_safe_line(last_error.hint);
        return;
    }
    const char *const *warnings = lattice_submission_get_warnings(submission);
    for (size_t i = 0; warnings[i]; i++) {
        assert_is_one_safe_line(warnings[i]);
        ck_assert_uint_lt(i, 30);
    }
    OWNED(lattice_free) char *json = NULL;
    assert_ok(lattice_submission_dup_directives(submission, &json, &last_error));
    ck_assert(lattice__text_starts_with(lattice_submission_get_spec(submission)->script, "#!"));
}

START_TEST(a_damaged_script_gives_a_spec_or_a_safe_error)
{
    json_auto_t *all = load_expected();
    uint64_t seed = (uint64_t)_i;
    for (void *entry = json_object_iter(all); entry; entry = json_object_iter_next(all, entry)) {
        size_t size;
        OWNED(lattice_free) char *sample = read_sample(json_object_iter_key(entry), &size);
        for (int round = 0; round < 100; round++) {
            OWNED(lattice__buffer_clear) struct lattice__buffer script = { 0 };
            lattice__buffer_append(&script, sample, size);
            for (int i = 0; i <= round % 4; i++)
                mutate(&script, &seed);
            check_survives(&script);
        }
    }
}
END_TEST

static const struct {
    const char *start, *repeated;
} floods[] = {
    { "#SBATCH -", "HO" },
    { "#SBATCH", " --ntasks-per-nose-and-a-long-way-further" },
    { "#SBATCH", " --wck=1" },
    { "#SBATCH", " -wn[1-999999]" },
    { "#SBATCH -C a", "&a" },
    { "#SBATCH -C a", "|a" },
    { "#SBATCH --export=A", ",B" },
    { "#SBATCH --gres=", "a," },
    { "#LATTICE", " --tag a=b" },
    { "true\n", "#SBATCH -N2\n" },
    { "cat ", "<<a" },
    { "true\n", "\r" },
};

/* Anything quadratic would take minutes on a megabyte. */
START_TEST(a_flood_of_one_thing_takes_little_time_and_few_warnings)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer script = { 0 };
    lattice__buffer_append_text(&script, floods[_i].start);
    while (script.size < 1 << 20)
        lattice__buffer_append_text(&script, floods[_i].repeated);
    clock_t start = clock();
    check_survives(&script);
    ck_assert_int_lt(clock() - start, 10 * CLOCKS_PER_SEC);
}
END_TEST

static lattice_status use_everything(int padding)
{
    char file[2048];
    snprintf(
        file, sizeof(file),
        "#LATTICE --depends-on=1,2,3,4,5?6 -d 7 -a 1-2 --storage-bandwidth=1G\n"
        "#SBATCH -J a --hint=x --bogus --gres=gpu:a100 -C a&b -w n[1-2] -D sub --export=ALL,B=2\n"
        "#LATTICE -C gpu_count=2,c --tag a=b --env C=3\n#%*s",
        padding, "");
    struct submit_case row = {
        .file = file,
        .words = { "-n2", "job.sh", "argument" },
        .environment = { "SBATCH_PARTITION=p" },
    };
    OWNED(lattice_submission_free) lattice_submission *submission = NULL;
    OWNED(lattice_free) char *json = NULL;
    OWNED(lattice_free) char *help = NULL;
    TRY(submit(&row, LATTICE_DIALECT_LATTICE, &submission));
    TRY(lattice_submission_dup_directives(submission, &json, &last_error));
    return lattice_submission_dup_help(LATTICE_DIALECT_LATTICE, &help, &last_error);
}

START_TEST(any_allocation_may_fail)
{
    /* An arena allocates only now and then. The padding moves where that happens. */
    for (int padding = 0; padding < 1500; padding += 5) {
        for (size_t successes = 0;; successes++) {
            fail_allocation_after(successes);
            lattice_status status = use_everything(padding);
            bool has_failed = allocation_failed();
            ck_assert_int_eq(status, has_failed ? LATTICE_ERR_NOMEM : LATTICE_OK);
            if (!has_failed)
                break;
        }
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, each_sample_header_sets_what_is_expected);
    tcase_add_test(tests, directives_are_the_headers_alone_and_derive_nothing);
    tcase_add_test(tests, a_script_is_made_runnable_and_otherwise_left_alone);
    ADD_CASES(tests, a_file_that_is_no_script_is_refused_for_what_it_is, binaries);
    tcase_add_test(tests, a_script_alone_needs_no_options_and_can_be_tried_again);
    tcase_add_test(tests, a_job_is_named_after_its_script);
    tcase_add_loop_test(tests, each_option_is_documented_and_each_without_effect_warns_once, 0, 2);
    tcase_add_test(tests, salloc_has_the_options_of_sbatch_that_need_no_script);
    tcase_add_loop_test(tests, a_damaged_script_gives_a_spec_or_a_safe_error, 0, 5);
    tcase_add_loop_test(tests, a_flood_of_one_thing_takes_little_time_and_few_warnings, 0,
                        ARRAY_LENGTH(floods));
    tcase_add_test(tests, any_allocation_may_fail);
}
