#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"

enum {
    RECENT_MS = 60 * 60 * 1000,
    REFRESH_SECONDS = 5,
};

static json_t *format_node_count(const json_t *job)
{
    uint64_t given = json_array_size(member(job, "nodes"));
    uint64_t least = number_of(job, "spec.resources.nodes"),
             most = number_of(job, "spec.resources.max_nodes");
    if (!given && most > least)
        return json_sprintf("%" PRIu64 "-%" PRIu64, least, most);
    return json_sprintf("%" PRIu64, given ? given : least);
}

static json_t *format_walltime(const json_t *seconds)
{
    return json_integer_value(seconds) ? format_duration((uint64_t)json_integer_value(seconds))
                                       : json_string("");
}

static json_t *format_separate_errors(const json_t *job)
{
    const char *path = text_of(job, "error_output");
    return json_string(strcmp(path, text_of(job, "output")) == 0 ? "" : path);
}

static json_t *format_gpus(const json_t *constraints)
{
    const char *type = text_of(constraints, "gpu_type");
    uint64_t count = number_of(constraints, "gpu_count");
    return count ? json_sprintf("%" PRIu64 "%s%s", count, *type ? "×" : "", type)
                 : json_string(type);
}

static const struct column columns[] = {
    { "ID", "id" },
    { "NAME", "name" },
    { "USER", "user" },
    { "TENANT", "tenant", .shown = WHEN_WIDE },
    { "PROJECT", "spec.project", .shown = WHEN_WIDE },
    { "STATE", "state" },
    { "NODES", "", format_node_count },
    { "GPUS", "spec.resources.constraints", format_gpus, WHEN_WIDE },
    { "WALLTIME", "spec.lifecycle.walltime_seconds", format_walltime },
    { "ELAPSED", "", format_elapsed },
    { "NODELIST", "nodes", format_hostlist },
    { "ATTEMPT", "attempt", .shown = WHEN_WIDE },
    { "EXIT", "exit_code", .shown = WHEN_WIDE },
    { "SUBMITTED", "submit_time_ms", format_time, WHEN_WIDE },
    { "EXPECTED START", "expected_start_time_ms", format_time, IN_DETAILS },
    { "STARTED", "start_time_ms", format_time, IN_DETAILS },
    { "ENDED", "end_time_ms", format_time, IN_DETAILS },
    { "DIRECTORY", "spec.working_dir", .shown = IN_DETAILS },
    { "OUTPUT", "output", .shown = IN_DETAILS },
    { "ERRORS", "", format_separate_errors, IN_DETAILS },
    { "COMMENT", "spec.comment", .shown = IN_DETAILS },
    { "REASON", "reason" },
    { "MESSAGE", "message", .shown = IN_DETAILS },
    { NULL },
};

static int print_named(struct cli *cli)
{
    json_t *ids = read_job_ids(cli), *jobs = checked(json_array());
    for (size_t i = 0; i < json_array_size(ids); i++)
        json_array_append_new(jobs,
                              try_call(cli, "GetAllocation",
                                       checked(json_pack("{s:O}", "id", json_array_get(ids, i)))));
    int exit_code = json_array_size(jobs) == json_array_size(ids) ? EXIT_SUCCESS : EXIT_FAILURE;
    if (json_array_size(ids) > 1)
        print_list(cli, columns, json_incref(jobs));
    else if (exit_code == EXIT_SUCCESS)
        print_details(cli, columns, json_incref(json_array_get(jobs, 0)));
    json_decref(ids);
    json_decref(jobs);
    return exit_code;
}

static int print_matching(struct cli *cli)
{
    bool is_narrowed = option(cli, "state") != NULL, wants_all = option(cli, "all") != NULL;
    json_t *request = checked(
        json_pack("{s:o s:s? s:s? s:b s:I}", "state", split_commas(member(cli->options, "state")),
                  "user", option(cli, "user"), "tenant", option(cli, "tenant"), "mine",
                  !wants_all && !option(cli, "user") && !option(cli, "tenant"), "since_time_ms",
                  (json_int_t)(wants_all || is_narrowed ? 0 : now_ms() - RECENT_MS)));
    struct listing listing = { cli, columns };
    for (json_t *page; (page = next_page(cli, "ListAllocations", request, "allocations"));)
        listing_add(&listing, page);
    listing_end(&listing);
    return EXIT_SUCCESS;
}

static int status(struct cli *cli)
{
    if (cli->operand_count && (option(cli, "state") || option(cli, "user")))
        die_of_usage(cli, "give either job ids or filters");
    client_of(cli);
    for (;; sleep(REFRESH_SECONDS)) {
        if (option(cli, "watch") && isatty(STDOUT_FILENO))
            fputs("\033[H\033[J", stdout);
        int exit_code = cli->operand_count ? print_named(cli) : print_matching(cli);
        if (!option(cli, "watch") || exit_code != EXIT_SUCCESS || fflush(stdout) != 0)
            return exit_code;
    }
}

static const struct cli_option options[] = {
    { "all", 'a', NULL, "every job that you may see, however long ago it ended" },
    { "state", 0, "STATE,...", "pending, running, completed, failed or cancelled" },
    { "user", 'u', "NAME", "that user's jobs" },
    { "watch", 0, NULL, "show it again every 5 s" },
    { NULL },
};

const struct command status_commands[] = {
    { "status", "[ID...]", "Show jobs: by default your own of the last hour", status, options,
      "  lattice status\n"
      "  lattice status 42\n"
      "  lattice status --state pending,running -o wide\n"
      "  lattice status --all -o json\n" },
    { NULL },
};
