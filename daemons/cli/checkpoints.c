/* checkpoint and checkpoints. */
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli.h"

enum {
    FIRST_PAUSE_MS = 10,
    LONGEST_PAUSE_MS = 500,
};

static bool is_pending(const json_t *asked, const json_t *job)
{
    return json_is_true(member(job, "checkpoint.pending")) &&
           number_of(job, "checkpoint.request") == number_of(asked, "request");
}

static void tell(const struct cli *cli, const char *label, const char *text)
{
    if (!*text || option(cli, "quiet"))
        return;
    fprintf(stderr, "Job %s: ", label);
    print_text(stderr, text);
    fputc('\n', stderr);
}

/* Takes what was shown last, and returns what is shown now. */
static json_t *show_progress(const struct cli *cli, const char *label, const json_t *status,
                             json_t *shown)
{
    const char *message = number_of(status, "failures") ? "" : text_of(status, "message");
    json_t *now =
        checked(json_is_true(member(status, "storage_unavailable"))
                    ? json_string("it waits until its directory can be written")
                : number_of(status, "percent")
                    ? json_sprintf("%" PRIu64 "%% written%s%s", number_of(status, "percent"),
                                   *message ? ", " : "", message)
                    : json_string(message));
    if (!json_equal(now, shown))
        tell(cli, label, text_of(now, ""));
    json_decref(shown);
    return now;
}

/* The job once it has answered, or at `deadline_ms` unless that is 0. */
static json_t *await_answer(struct cli *cli, const json_t *asked, const char *label,
                            uint64_t deadline_ms)
{
    json_t *shown = NULL;
    for (unsigned pause_ms = FIRST_PAUSE_MS;; pause_ms *= pause_ms < LONGEST_PAUSE_MS / 2 ? 2 : 1) {
        json_t *job = call(cli, "GetAllocation", request_for(member(asked, "id")));
        if (!is_pending(asked, job) || (deadline_ms && now_ms() >= deadline_ms)) {
            json_decref(shown);
            return job;
        }
        shown = show_progress(cli, label, member(job, "checkpoint"), shown);
        json_decref(job);
        usleep(pause_ms * 1000);
    }
}

static int tell_answer(const struct cli *cli, const json_t *asked, const char *label,
                       const json_t *job, json_t *made)
{
    json_t *last = member(job, "checkpoint.last");
    if (is_pending(asked, job)) {
        fprintf(stderr, "Job %s has not answered in the time allowed. The request stands.\n",
                label);
        return EXIT_TIMEOUT;
    }
    if (number_of(last, "number") > number_of(asked, "earlier")) {
        json_array_append(made, last);
        say(cli, "Job %s made checkpoint %" PRIu64 ": %s", label, number_of(last, "number"),
            text_of(last, "path"));
        if (!number_of(job, "checkpoint.failures"))
            tell(cli, label, text_of(job, "checkpoint.message"));
        return EXIT_SUCCESS;
    }
    fprintf(stderr, "Job %s made no checkpoint: ", label);
    print_text(stderr, number_of(job, "checkpoint.failures") ? text_of(job, "checkpoint.message")
                                                             : "it stopped running first");
    fputc('\n', stderr);
    return EXIT_FAILURE;
}

static int follow_requests(struct cli *cli, json_t *all, uint64_t deadline_ms)
{
    int exit_code = EXIT_SUCCESS;
    bool waits = option(cli, "wait") || option(cli, "timeout");
    json_t *made = checked(json_array());
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *asked = json_array_get(all, i);
        json_t *label = checked(format_job_id(asked));
        if (waits) {
            json_t *job = await_answer(cli, asked, text_of(label, ""), deadline_ms);
            int code = tell_answer(cli, asked, text_of(label, ""), job, made);
            exit_code = exit_code ? exit_code : code;
            json_decref(job);
        } else {
            say(cli, "Asked job %s for a checkpoint", text_of(label, ""));
        }
        json_decref(label);
    }
    print_document(cli, waits ? made : all);
    json_decref(made);
    return exit_code;
}

static int request_checkpoints(struct cli *cli)
{
    expect_operands(cli, 1, INT_MAX);
    uint64_t timeout_ms = timeout_option(cli);
    uint64_t deadline_ms = timeout_ms ? now_ms() + timeout_ms : 0;
    json_t *ids = read_job_ids(cli), *all = checked(json_array());
    bool was_refused = false;
    for (size_t i = 0; i < json_array_size(ids); i++) {
        json_t *reply = try_call(cli, "RequestCheckpoint", request_for(json_array_get(ids, i)));
        was_refused |= !reply;
        if (reply && json_array_extend(all, member(reply, "allocations")) != 0)
            checked(NULL);
        json_decref(reply);
    }
    int exit_code = json_array_size(all) ? follow_requests(cli, all, deadline_ms) : EXIT_SUCCESS;
    json_decref(all);
    json_decref(ids);
    return was_refused ? EXIT_FAILURE : exit_code;
}

static json_t *format_span(const json_t *ms)
{
    uint64_t span_ms = number_of(ms, "");
    if (span_ms >= 10000)
        return format_duration(span_ms / 1000);
    return span_ms ? json_sprintf("%.2fs", (double)span_ms / 1000) : json_string("");
}

static json_t *format_write_time(const json_t *record)
{
    uint64_t start_ms = number_of(record, "start_time_ms"),
             end_ms = number_of(record, "end_time_ms");
    json_t *ms = checked(json_integer(end_ms > start_ms ? (json_int_t)(end_ms - start_ms) : 0));
    json_t *text = format_span(ms);
    json_decref(ms);
    return text;
}

static json_t *format_fate(const json_t *record)
{
    return json_sprintf("%s%s", json_is_true(member(record, "kept")) ? "kept" : "gone",
                        json_is_true(member(record, "exposed")) ? ", exposed" : "");
}

static const struct column record_columns[] = {
    { "NUMBER", "number" },
    { "ATTEMPT", "attempt" },
    { "MADE", "end_time_ms", format_time },
    { "REASON", "reason" },
    { "TOOK", "", format_write_time },
    { "SIZE", "size_bytes", format_size },
    { "STATE", "", format_fate },
    { "PATH", "path" },
    { NULL },
};

static json_t *format_estimate(const json_t *next)
{
    json_t *span = checked(format_span(member(next, "write_ms")));
    json_t *text = json_sprintf("%s, %s", text_of(span, ""),
                                json_is_true(member(next, "measured")) ? "measured" : "estimated");
    json_decref(span);
    return text;
}

static json_t *format_risk(const json_t *next)
{
    return json_sprintf("%.2g failures a day%s",
                        json_number_value(member(next, "failures_per_day")),
                        json_is_true(member(next, "suspect")) ? ", on suspect hardware" : "");
}

static json_t *format_demand(const json_t *demand)
{
    double part = json_number_value(demand);
    return part > 0 ? json_sprintf("jobs of a higher class wait for %.0f%% of it", 100 * part)
                    : json_string("");
}

static json_t *format_balance(const json_t *next)
{
    return json_sprintf("%.2f GPU-seconds, against a cost of %.2f",
                        json_number_value(member(next, "value")),
                        json_number_value(member(next, "cost")));
}

static const struct column assessment_columns[] = {
    { "NEXT", "due_time_ms", format_time },
    { "WHY", "message" },
    { "INTERVAL", "interval_ms", format_span },
    { "UNSAVED WORK", "unsaved_ms", format_span },
    { "WRITE TIME", "", format_estimate },
    { "RISK", "", format_risk },
    { "DEMAND", "demand", format_demand },
    { "VALUE NOW", "", format_balance },
    { NULL },
};

static int list_checkpoints(struct cli *cli)
{
    expect_operands(cli, 1, 1);
    json_t *id = read_job_id(cli, cli->operands[0]);
    json_t *all =
        checked(json_pack("{s:o s:o}", "checkpoints",
                          call_for_all(cli, "ListCheckpoints", request_for(id), "checkpoints"),
                          "next", call(cli, "AssessCheckpoint", request_for(id))));
    json_t *records = member(all, "checkpoints"), *next = member(all, "next");
    if (!print_document(cli, all)) {
        if (json_array_size(records))
            print_list(cli, record_columns, json_incref(records));
        else
            say(cli, "Job %s has made no checkpoint.", cli->operands[0]);
        if (!number_of(next, "interval_ms")) {
            say(cli, "None is planned: %s.", text_of(next, "message"));
        } else if (!option(cli, "quiet")) {
            putchar('\n');
            print_details(cli, assessment_columns, json_incref(next));
        }
    }
    json_decref(all);
    json_decref(id);
    return EXIT_SUCCESS;
}

static const struct cli_option request_options[] = {
    { "wait", 'w', NULL, "until each is written, showing its progress" },
    { "timeout", 0, "DURATION", "wait, but for no longer than this, and then exit with 124" },
    { NULL },
};

const struct command checkpoint_commands[] = {
    { "checkpoint", "ID...", "Ask running jobs to save their work; they go on afterwards",
      request_checkpoints, request_options,
      "  lattice checkpoint 42 --wait\n"
      "  lattice checkpoint 12_3\n" },
    { "checkpoints", "ID", "List a job's checkpoints, and say when the next is due",
      list_checkpoints, NULL, "  lattice checkpoints 42\n" },
    { NULL },
};
