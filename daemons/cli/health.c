/* Showing nodes' health, and acting on it. */
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "health.h"

enum {
    RECENT_ENTRIES = 10,
    USUAL_ENTRIES = 100,
};

static json_t *format_stage(const json_t *node)
{
    return json_string(json_is_true(member(node, "needs_person")) ? "NeedsPerson"
                                                                  : text_of(node, "stage"));
}

static json_t *format_since(const json_t *node)
{
    if (strcmp(text_of(node, "stage"), "InService") != 0)
        return format_time(member(node, "since_time_ms"));
    return format_time(member(json_array_get(member(node, "faults"), 0), "first_time_ms"));
}

static json_t *format_count(const json_t *list)
{
    return json_array_size(list) ? json_sprintf("%zu", json_array_size(list)) : json_string("");
}

static const struct column columns[] = {
    { "NODE", "node" },
    { "STATE", "state" },
    { "HEALTH", "", format_stage },
    { "SINCE", "", format_since },
    { "FAULTS", "faults", format_count },
    { "REPAIRS", "repair_count", format_positive, WHEN_WIDE },
    { "REMEDIES", "remedies", .shown = WHEN_WIDE },
    { "JOB", "allocations", .shown = WHEN_WIDE },
    { "REASON", "reason" },
    { "ADVICE", "advice", .shown = WHEN_WIDE },
    { NULL },
};

static const struct column history_columns[] = {
    { "NODE", "node" },
    { "TIME", "time_ms", format_time },
    { "ENTRY", "entry", .shown = WHEN_WIDE },
    { "SEVERITY", "severity", .shown = WHEN_WIDE },
    { "ACTION", "action" },
    { "JOB", "allocation", format_positive, WHEN_WIDE },
    { "WHAT", "text" },
    { NULL },
};

/* A table of nodes that are in service would otherwise read as all being well. */
static void warn_if_not_acting(struct cli *cli)
{
    if (wants_document(cli) || option(cli, "quiet"))
        return;
    json_t *breaker = call(cli, "GetBreaker", NULL);
    fflush(stdout);
    if (json_is_true(member(breaker, "tripped")))
        fputs("Warning: the circuit breaker has tripped, so no more nodes are held. See `lattice "
              "health breaker`.\n",
              stderr);
    if (json_is_true(member(breaker, "dry_run")))
        fputs("Warning: health.dry_run is set, so no node is held or repaired.\n", stderr);
    json_decref(breaker);
}

static int list(struct cli *cli)
{
    json_t *request = checked(
        json_pack("{s:o s:b}", "nodes", join_operands(cli), "all", option(cli, "all") != NULL));
    json_t *nodes = call_for_all(cli, "ListHealth", request, "nodes");
    if (json_array_size(nodes) || wants_document(cli))
        print_list(cli, columns, json_incref(nodes));
    else
        say(cli, "No node has a known fault");
    json_decref(nodes);
    warn_if_not_acting(cli);
    return EXIT_SUCCESS;
}

/* The last `count` entries, the oldest first. Takes `request`. */
static json_t *last_entries(struct cli *cli, json_t *request, uint64_t count, bool *has_more)
{
    json_t *entries = checked(json_array()), *newest_first = checked(json_array()), *page;
    json_object_set_new(request, "page_size",
                        json_integer(count < 1000 ? (json_int_t)count + 1 : 1000));
    while ((page = next_page(cli, "ListHealthHistory", request, "records"))) {
        json_array_extend(newest_first, page);
        json_decref(page);
        if (json_array_size(newest_first) > count)
            break;
    }
    *has_more = page != NULL;
    if (*has_more)
        json_decref(request);
    for (size_t i = *has_more ? count : json_array_size(newest_first); i-- > 0;)
        json_array_append(entries, json_array_get(newest_first, i));
    json_decref(newest_first);
    return entries;
}

static void print_recent(struct cli *cli, const char *node)
{
    json_t *caller = call(cli, "GetCaller", NULL);
    const char *role = text_of(caller, "role");
    bool may_see = strcmp(role, "admin") == 0 || strcmp(role, "operator") == 0, has_more = false;
    json_t *entries = may_see ? last_entries(cli, checked(json_pack("{s:s}", "node", node)),
                                             RECENT_ENTRIES, &has_more)
                              : NULL;
    if (json_array_size(entries)) {
        printf("\nLately%s%s%s\n", has_more ? " (`lattice health history " : "",
               has_more ? node : "", has_more ? "` has more)" : "");
        struct listing listing = { cli, history_columns + 1, .indent = 2 };
        listing_add(&listing, json_incref(entries));
        listing_end(&listing);
    }
    json_decref(entries);
    json_decref(caller);
}

static int show(struct cli *cli)
{
    expect_operands(cli, 1, 1);
    json_t *node = call(cli, "GetHealth", checked(json_pack("{s:s}", "node", cli->operands[0])));
    if (!print_document(cli, node)) {
        print_lines(text_of(node, "account"));
        print_recent(cli, text_of(node, "node"));
        warn_if_not_acting(cli);
    }
    json_decref(node);
    return EXIT_SUCCESS;
}

static int history(struct cli *cli)
{
    expect_operands(cli, 0, 1);
    uint64_t count = option(cli, "last")
                         ? read_number(cli, "--last", option(cli, "last"), UINT32_MAX)
                     : option(cli, "since") ? UINT32_MAX
                                            : USUAL_ENTRIES;
    json_t *request = checked(json_pack("{s:s? s:I s:I}", "node", cli->operands[0], "since_time_ms",
                                        (json_int_t)time_option(cli, "since", 0), "until_time_ms",
                                        (json_int_t)time_option(cli, "until", 0)));
    bool has_more;
    json_t *entries = last_entries(cli, request, count, &has_more);
    /* A node that was removed has a history, so only an empty one may be a slip. */
    if (cli->operand_count && !json_array_size(entries) && !has_more)
        json_decref(call(cli, "GetNode", checked(json_pack("{s:s}", "id", cli->operands[0]))));
    print_list(cli, history_columns, entries);
    fflush(stdout);
    if (has_more && !option(cli, "last") && !option(cli, "quiet"))
        fputs("There are earlier entries. Give --last or --since to see them.\n", stderr);
    return EXIT_SUCCESS;
}

int print_acted_on(struct cli *cli, json_t *reply)
{
    json_t *nodes = member(reply, "nodes");
    if (!option(cli, "quiet")) {
        print_list(cli, columns, json_incref(nodes));
        tell_of_remaining_holds(cli, nodes, "node", "other_holds");
    }
    json_decref(reply);
    warn_if_not_acting(cli);
    return EXIT_SUCCESS;
}

static int act(struct cli *cli)
{
    expect_operands(cli, 1, INT_MAX);
    const char *fault = option(cli, "fault");
    uint64_t id = fault ? read_number(cli, "--fault", fault, INT64_MAX) : 0;
    if (fault && !id)
        die_of_usage(cli, "faults are numbered from 1");
    return print_acted_on(
        cli, call(cli, cli->command->method,
                  checked(json_pack("{s:o s:I s:s?}", "nodes", join_operands(cli), "fault",
                                    (json_int_t)id, "reason", option(cli, "reason")))));
}

static json_t *format_tripped(const json_t *tripped)
{
    return json_string(json_is_true(tripped) ? "tripped: no more nodes are held" : "closed");
}

static json_t *format_limits(const json_t *breaker)
{
    uint64_t seconds = number_of(breaker, "window_seconds");
    return json_sprintf("%" PRIu64 " new in %" PRIu64 " %s, and %" PRIu64 " at once",
                        number_of(breaker, "most_in_window"), seconds % 60 ? seconds : seconds / 60,
                        seconds % 60 ? "s" : "min", number_of(breaker, "most_held"));
}

static json_t *format_dry_run(const json_t *is_set)
{
    return json_string(json_is_true(is_set) ? "yes: no node is held or repaired" : "");
}

/* Takes `breaker`. */
static int print_breaker(const struct cli *cli, json_t *breaker)
{
    static const struct column details[] = {
        { "BREAKER", "tripped", format_tripped },
        { "REASON", "reason" },
        { "LAST TRIP", "trip_time_ms", format_time },
        { "LAST RESET", "reset_time_ms", format_time },
        { "NODES COUNTED", "held" },
        { "LIMITS", "", format_limits },
        { "WITHHELD", "withheld_nodes" },
        { "DRY RUN", "dry_run", format_dry_run },
        { NULL },
    };
    print_details(cli, details, json_incref(breaker));
    if (!wants_document(cli) && json_is_true(member(breaker, "tripped")))
        puts("\nSo many faults at once often have one cause, such as a driver or a monitor.\n"
             "Look at `lattice health list`, and then run `lattice health breaker reset`.");
    else if (!wants_document(cli) && number_of(breaker, "withheld"))
        puts("\nThe withheld nodes are in service. Each is held if its fault is reported again.\n"
             "`lattice health enforce` holds them now, and `lattice health ack` clears them.");
    json_decref(breaker);
    return EXIT_SUCCESS;
}

static int show_breaker(struct cli *cli)
{
    expect_operands(cli, 0, 0);
    return print_breaker(cli, call(cli, "GetBreaker", NULL));
}

static int reset_breaker(struct cli *cli)
{
    expect_operands(cli, 0, 0);
    json_t *breaker =
        call(cli, "ResetBreaker", checked(json_pack("{s:s?}", "reason", option(cli, "reason"))));
    if (!option(cli, "quiet"))
        print_breaker(cli, json_incref(breaker));
    json_decref(breaker);
    return EXIT_SUCCESS;
}

static const struct cli_option list_options[] = {
    { "all", 'a', NULL, "also the nodes that are well" },
    { NULL },
};

static const struct cli_option history_options[] = {
    { "last", 'n', "N", "so many entries, in place of 100" },
    { "since", 0, "TIME", "such as 2d, or a date and time" },
    { "until", 0, "TIME", "likewise" },
    { NULL },
};

static const struct cli_option fault_options[] = {
    { "fault", 0, "N", "only this one, as `health show` numbers them" },
    { "reason", 'r', "TEXT", "kept in the history" },
    { NULL },
};

/* "health breaker" comes last, since the first whole match wins. */
const struct command health_commands[] = {
    { "health list", "[HOSTLIST...]",
      "Show the nodes that have faults, and how their repairs stand", list, list_options,
      "  lattice health list\n"
      "  lattice health list 'n[1-4]' -o wide\n" },
    { "health show", "NODE", "Tell what happened to a node, what is being done, and what to do",
      show, NULL, "  lattice health show n3\n" },
    { "health history", "[NODE]", "List what was reported, decided and done", history,
      history_options,
      "  lattice health history n3\n"
      "  lattice health history --since 12h -o json\n" },
    { "health ack", "HOSTLIST...", "Clear faults, so that nodes return with no check", act,
      fault_options,
      "  lattice health ack n3 --reason 'cable replaced'\n"
      "  lattice health ack n3 --fault 2\n",
      "AckHealth" },
    { "health retry", "HOSTLIST...", "Repair waiting nodes afresh, or verify a repair by hand", act,
      fault_options + 1, "  lattice health retry n3 --reason 'GPU reseated'\n", "RetryRepair" },
    { "health enforce", "HOSTLIST...", "Hold nodes that the breaker, a dry run or a label spared",
      act, fault_options, "  lattice health enforce 'n[5-6]'\n", "EnforceHealth" },
    { "health actuators", "", "Show how verdicts stand in Slurm or Kubernetes", show_actuators,
      NULL, "  lattice health actuators\n" },
    { "health breaker reset", "", "Let nodes be held again", reset_breaker, fault_options + 1,
      "  lattice health breaker reset --reason 'the monitor is rolled back'\n" },
    { "health breaker status", "", NULL, show_breaker },
    { "health breaker", "", "Show the circuit breaker, which bounds automatic holds", show_breaker,
      NULL, "  lattice health breaker\n" },
    { NULL },
};
