#include "cases.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "base/buffer.h"

/* Summer time from April to September is near enough. */
static int32_t zurich_offset(int64_t unix_seconds, void *userdata)
{
    (void)userdata;
    struct tm date;
    gmtime_r(&(time_t){ unix_seconds }, &date);
    return date.tm_mon >= 3 && date.tm_mon <= 8 ? 7200 : 3600;
}

lattice_status submit(const struct submit_case *row, lattice_dialect dialect,
                      lattice_submission **out)
{
    lattice_submission_options options = {
        .size = sizeof(options),
        .arguments = row->words,
        .environment = row->environment,
        .current_dir = "/work",
        .utc_offset = zurich_offset,
        .now_ms = NOW_MS,
        .dialect = dialect,
    };
    *out = NULL;
    TRY(lattice_submission_new(&options, out, &last_error));
    if (!lattice_submission_get_script_path(*out))
        return LATTICE_OK;

    char wrapped[1024];
    snprintf(wrapped, sizeof(wrapped), "#!/bin/sh\n%s\ntrue\n", row->header ? row->header : "");
    const char *file = row->file ? row->file : wrapped;
    return lattice_submission_read_script(
        *out, file, row->file_size ? row->file_size : strlen(file), "job.sh", &last_error);
}

static void add_text(struct lattice__buffer *out, const char *key, const char *text,
                     const char *usual)
{
    if (text && strcmp(text, usual) != 0)
        lattice__buffer_format(out, " %s=%s", key, text);
}

static void add_number(struct lattice__buffer *out, const char *key, int64_t number)
{
    if (number)
        lattice__buffer_format(out, " %s=%" PRId64, key, number);
}

static void add_list(struct lattice__buffer *out, const char *key, const char *const *list)
{
    for (; list && *list; list++)
        lattice__buffer_format(out, " %s[%s]", key, *list);
}

static void describe_resources(struct lattice__buffer *out, const lattice_job_spec *spec)
{
    add_number(out, "nodes", spec->nodes);
    add_number(out, "max_nodes", spec->max_nodes);
    add_number(out, "tasks", spec->tasks);
    add_number(out, "tasks_per_node", spec->tasks_per_node);
    add_number(out, "cpus", spec->cpus_per_task);
    add_number(out, "gpus", spec->gpus);
    add_number(out, "gpus_per_node", spec->gpus_per_node);
    add_number(out, "gpus_per_task", spec->gpus_per_task);
    add_text(out, "gpu_type", spec->gpu_type, "");
    add_number(out, "mb", (int64_t)(spec->memory_bytes >> 20));
    add_number(out, "mb_per_cpu", (int64_t)(spec->memory_per_cpu_bytes >> 20));
    add_number(out, "mb_per_gpu", (int64_t)(spec->memory_per_gpu_bytes >> 20));
    add_list(out, "feature", spec->features);
    add_text(out, "nodelist", spec->nodelist, "");
    add_text(out, "exclude", spec->exclude, "");
}

static void describe_timing(struct lattice__buffer *out, const lattice_job_spec *spec)
{
    static const char *const policies[] = { "", "never", "on_node_failure", "always" };
    char begin[32] = "";
    struct tm date;
    if (spec->begin_time_ms)
        strftime(begin, sizeof(begin), "%FT%TZ",
                 gmtime_r(&(time_t){ (time_t)(spec->begin_time_ms / 1000) }, &date));
    add_number(out, "seconds", (int64_t)spec->walltime_seconds);
    add_text(out, "begin", begin, "");
    add_number(out, "hold", !!(spec->flags & LATTICE_JOB_HOLD));
    add_number(out, "class", spec->priority_class);
    add_number(out, "nice", spec->nice);
    add_text(out, "requeue", policies[spec->requeue], "");
    add_number(out, "max_requeues", spec->max_requeues);
    add_number(out, "signal", spec->signal);
    add_number(out, "before", spec->signal_seconds);
    add_number(out, "steps", (spec->flags & LATTICE_JOB_SIGNAL_STEPS) != 0);
}

static void describe_queueing(struct lattice__buffer *out, const lattice_job_spec *spec)
{
    static const char *const topologies[] = { "", "tight", "any" };
    static const char *const conditions[] = { "", "ok", "notok", "any", "corr", "mutex", "start" };
    add_text(out, "vcluster", spec->vcluster, "");
    add_text(out, "intent", spec->intent, "");
    add_text(out, "qos", spec->qos, "");
    add_text(out, "reservation", spec->reservation, "");
    add_text(out, "topology", topologies[spec->topology], "");
    add_number(out, "exclusive", !!(spec->flags & LATTICE_JOB_EXCLUSIVE));
    add_number(out, "no_preempt", !!(spec->flags & LATTICE_JOB_NO_PREEMPT));
    add_number(out, "mb_a_second", (int64_t)(spec->storage_bandwidth_bytes >> 20));
    add_number(out, "flexible", (int64_t)spec->flexible_seconds);
    add_number(out, "conforming", !!(spec->flags & LATTICE_JOB_REQUIRE_CONFORMANCE));
    add_text(out, "mail_type", spec->mail_type, "");
    add_text(out, "mail_user", spec->mail_user, "");
    add_text(out, "array", spec->task_group, "");
    for (const lattice_job_dependency *each = spec->depends_on; each && each->ref; each++)
        lattice__buffer_format(out, " %s[%s]%s", conditions[each->condition], each->ref,
                               each->alternative ? "?" : "");
}

static void describe_spec(struct lattice__buffer *out, const lattice_job_spec *spec)
{
    add_text(out, "name", spec->name, "job.sh");
    add_text(out, "tenant", spec->tenant, "");
    add_text(out, "account", spec->account, "");
    add_text(out, "project", spec->project, "");
    add_text(out, "comment", spec->comment, "");
    add_list(out, "tag", spec->tags);
    add_list(out, "word", spec->command);
    describe_resources(out, spec);
    describe_timing(out, spec);
    describe_queueing(out, spec);
    add_text(out, "dir", spec->working_dir, "/work");
    add_text(out, "input", spec->input, "");
    add_text(out, "output", spec->output, "");
    add_text(out, "error", spec->error_output, "");
    add_number(out, "append", !!(spec->flags & LATTICE_JOB_APPEND));
    add_list(out, "env", spec->environment);
}

static void describe_switches(struct lattice__buffer *out, const lattice_submission_switches *on)
{
    add_text(out, "format", on->format, "");
    add_text(out, "config", on->config_path, "");
    add_text(out, "endpoint", on->endpoint, "");
    add_number(out, "parsable", on->parsable);
    add_number(out, "wait", on->wait);
    add_number(out, "dry_run", on->dry_run);
    add_number(out, "test_only", on->test_only);
    add_number(out, "quiet", on->quiet);
    add_number(out, "verbose", on->verbose);
    add_number(out, "no_color", on->no_color);
    add_number(out, "help", on->help);
    add_number(out, "version", on->version);
}

static void check_warnings(const char *const *warnings, const char *expected)
{
    for (; expected && *expected; warnings++) {
        char part[256];
        size_t size = strcspn(expected, "\n");
        snprintf(part, sizeof(part), "%.*s", (int)size, expected);
        expected += size + (expected[size] == '\n');
        ck_assert_msg(*warnings, "no warning says \"%s\"", part);
        assert_contains(*warnings, part);
    }
    ck_assert_msg(!*warnings, "an unexpected warning: %s", *warnings);
}

void check_case(const struct submit_case *row, lattice_dialect dialect)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer seen = { 0 };
    lattice_submission *submission;
    if (submit(row, dialect, &submission) != LATTICE_OK) {
        lattice__buffer_format(&seen, "%s (%s)", last_error.message, last_error.hint);
        ck_assert_msg(row->error, "refused: %s", seen.data);
        assert_contains(seen.data, row->error);
        ck_assert_str_ne(last_error.hint, "");
    } else {
        ck_assert_msg(!row->error, "not refused with \"%s\"", row->error);
        if (lattice_submission_get_spec(submission))
            describe_spec(&seen, lattice_submission_get_spec(submission));
        describe_switches(&seen, lattice_submission_get_switches(submission));
        ck_assert_str_eq(seen.size ? seen.data + 1 : "", row->outcome);
        check_warnings(lattice_submission_get_warnings(submission), row->warnings);
    }
    lattice_submission_free(submission);
}

char *read_test_file(const char *path, size_t *size)
{
    char chunk[4096];
    snprintf(chunk, sizeof(chunk), "%s/%s", TEST_SOURCE_DIR, path);
    FILE *file = fopen(chunk, "rb");
    ck_assert_msg(file, "cannot open %s", chunk);
    struct lattice__buffer text = { 0 };
    for (size_t got; (got = fread(chunk, 1, sizeof(chunk), file));)
        lattice__buffer_append(&text, chunk, got);
    fclose(file);
    *size = text.size;
    return lattice__buffer_take(&text);
}
