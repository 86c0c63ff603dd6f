#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

enum {
    LARGEST_PAGE = 10000
};

static json_t *format_outcome(const json_t *job)
{
    const char *outcome = text_of(job, "outcome");
    if (*text_of(job, "note"))
        return json_sprintf("%s: %s",
                            strcmp(outcome, "not_needed") == 0 ? "not needed" : "not rerun",
                            text_of(job, "note"));
    return json_string(strcmp(outcome, "already_requeued") == 0 ? "requeued before" : outcome);
}

static json_t *format_restart(const json_t *job)
{
    if (number_of(job, "checkpoint.number"))
        return json_sprintf("checkpoint %" PRIu64 ", %s", number_of(job, "checkpoint.number"),
                            text_of(job, "checkpoint.path"));
    const char *note = text_of(job, "checkpoint_note");
    return *note ? json_sprintf("the start: %s", note) : json_string("");
}

static const struct column touch_columns[] = {
    { "ID", "", format_job_id },
    { "NAME", "name" },
    { "USER", "user" },
    { "STATE", "state" },
    { "RERUN AS", "rerun_as", format_positive },
    { "HOW", "message" },
    { "RERUNS FROM", "", format_restart },
    { NULL },
};

static const struct column requeue_columns[] = {
    { "ID", "", format_job_id },
    { "NAME", "name" },
    { "USER", "user" },
    { "HOW", "message", .shown = WHEN_WIDE },
    { "RERUN AS", "rerun_as", format_positive },
    { "OUTCOME", "", format_outcome },
    { "RERUNS FROM", "", format_restart },
    { NULL },
};

_Static_assert(sizeof(requeue_columns) == sizeof(touch_columns), "print_touched() copies either");

static json_t *fetch_all(struct cli *cli, json_t *request)
{
    json_object_set_new(request, "page_size", checked(json_integer(LARGEST_PAGE)));
    json_t *impact = call(cli, "GetImpact", json_incref(request));
    json_object_set(request, "page_token", member(impact, "next_page_token"));
    json_t *rest = call_for_all(cli, "GetImpact", request, "allocations");
    if (json_array_extend(member(impact, "allocations"), rest) != 0)
        checked(NULL);
    json_decref(rest);
    return impact;
}

static bool has_outcome(const json_t *job, const char *outcome)
{
    return strcmp(text_of(job, "outcome"), outcome) == 0;
}

/* What an earlier call of this loop has requeued is news too. */
static json_t *requeue_all(struct cli *cli, json_t *request)
{
    json_t *impact = NULL, *requeued = checked(json_object());
    do {
        json_decref(impact);
        impact = call(cli, "RequeueImpact", json_incref(request));
        const json_t *jobs = member(impact, "allocations");
        for (size_t i = 0; i < json_array_size(jobs); i++) {
            json_t *job = json_array_get(jobs, i), *id = checked(format_plain(member(job, "id")));
            if (has_outcome(job, "requeued") || json_object_get(requeued, text_of(id, ""))) {
                json_object_set_new(requeued, text_of(id, ""), json_true());
                json_object_set_new(job, "outcome", checked(json_string("requeued")));
            }
            json_decref(id);
        }
    } while (json_is_true(member(impact, "more")));
    json_decref(requeued);
    json_decref(request);
    return impact;
}

static void print_window(const struct cli *cli, const json_t *impact)
{
    json_t *since = checked(format_time(member(impact, "since_time_ms"))),
           *until = checked(format_time(member(impact, "until_time_ms")));
    say(cli, "Jobs that GPU %s touched since %s%s%s: %s", text_of(impact, "gpu"),
        json_string_length(since) ? text_of(since, "") : "it was first seen",
        json_string_length(until) ? ", until it was put back at " : "", text_of(until, ""),
        text_of(impact, "reason"));
    json_decref(since);
    json_decref(until);
    size_t count = json_array_size(member(impact, "earlier_windows"));
    if (count)
        say(cli, "Those of %zu earlier quarantine%s are listed too.", count, count == 1 ? "" : "s");
}

/* The last column is only for jobs that make checkpoints. */
static void print_touched(const struct cli *cli, const struct column *all, json_t *jobs)
{
    bool has_checkpoints = false;
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        const json_t *job = json_array_get(jobs, i);
        has_checkpoints |= number_of(job, "checkpoint.number") || *text_of(job, "checkpoint_note");
    }
    struct column columns[sizeof(touch_columns) / sizeof(*touch_columns)] = { { NULL } };
    for (size_t i = 0; all[i].title && (has_checkpoints || all[i].format != format_restart); i++)
        columns[i] = all[i];
    print_list(cli, columns, json_incref(jobs));
}

static int show_impact(struct cli *cli)
{
    expect_operands(cli, 1, 1);
    bool requeues = option(cli, "requeue") != NULL;
    json_t *request = checked(json_pack("{s:s s:I}", "id", cli->operands[0], "since_time_ms",
                                        (json_int_t)time_option(cli, "since", 0)));
    json_t *impact = (requeues ? requeue_all : fetch_all)(cli, request);
    json_object_del(impact, "next_page_token");
    json_object_del(impact, "more");
    if (json_is_true(member(impact, "truncated")))
        log_to_stderr(LATTICE_LOG_WARNING,
                      "it touched more jobs than these; narrow it with --since", cli);
    if (!number_of(impact, "since_time_ms")) {
        say(cli, "GPU %s: %s. --since lists its jobs anyway.", text_of(impact, "gpu"),
            text_of(impact, "reason"));
    } else if (!wants_document(cli)) {
        print_window(cli, impact);
        print_touched(cli, requeues ? requeue_columns : touch_columns,
                      member(impact, "allocations"));
    }
    print_document(cli, impact);
    json_decref(impact);
    return EXIT_SUCCESS;
}

static const struct cli_option options[] = {
    { "since", 0, "TIME", "in place of when its fault may have begun: 2026-03-01T14:30, or 12h" },
    { "requeue", 0, NULL, "rerun those that need it, cancelling any that wait or run" },
    { NULL },
};

const struct command impact_commands[] = {
    { "trust impact", "GPU", "List the jobs that a GPU may have spoilt, or rerun them", show_impact,
      options,
      "  lattice trust impact n1:0\n"
      "  lattice trust impact n1:0 --since 2d --requeue\n" },
    { NULL },
};
