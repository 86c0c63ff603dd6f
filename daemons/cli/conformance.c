/* Fingerprints, groups, baselines and drift. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "health.h"

enum {
    USUAL_REFRESH_MS = 60000,
    FIRST_PAUSE_US = 10000,
    LONGEST_PAUSE_US = 500000,
    HASH_DIGITS = 64,
};

json_t *format_group(const json_t *name)
{
    const char *text = text_of(name, "");
    bool is_hash = strlen(text) == HASH_DIGITS && strspn(text, "0123456789abcdef") == HASH_DIGITS;
    return json_sprintf(is_hash ? "%.12s" : "%s", text);
}

static json_t *format_conformity(const json_t *report)
{
    const char *conformity = text_of(report, "conformity");
    bool is_also_stale = json_is_true(member(report, "stale")) && strcmp(conformity, "stale") != 0;
    return json_sprintf("%s%s%s", conformity, is_also_stale ? ",stale" : "",
                        json_is_true(member(report, "held")) ? ",held" : "");
}

static json_t *format_cause(const json_t *report)
{
    return json_string(text_of(report, *text_of(report, "failure") ? "failure" : "summary"));
}

static const struct column columns[] = {
    { "NODE", "node" },
    { "STATE", "state" },
    { "CONFORMITY", "", format_conformity },
    { "KIND", "kind", .shown = WHEN_WIDE },
    { "GROUP", "group", format_group },
    { "COMPUTED", "computed_time_ms", format_time, WHEN_WIDE },
    { "DRIFTED", "drifted_time_ms", format_time, WHEN_WIDE },
    { "DUE", "due_time_ms", format_time },
    { "COMPARED TO", "compared_to", .shown = WHEN_WIDE },
    { "DIFFERENCE", "", format_cause },
    { NULL },
};

static json_t *list_reports(struct cli *cli, bool wants_all)
{
    return call_for_all(
        cli, "ListConformance",
        checked(json_pack("{s:o s:b}", "nodes", join_operands(cli), "all", wants_all)), "nodes");
}

static int list(struct cli *cli)
{
    json_t *reports = list_reports(cli, option(cli, "all") != NULL);
    if (json_array_size(reports) || wants_document(cli))
        print_list(cli, columns, json_incref(reports));
    else
        say(cli, "No node has drifted, is an outlier, or lacks a fresh fingerprint");
    json_decref(reports);
    return EXIT_SUCCESS;
}

static json_t *format_value(const json_t *value)
{
    return json_string(!json_is_string(value)      ? "(absent)"
                       : json_string_length(value) ? json_string_value(value)
                                                   : "(empty)");
}

/* Takes `rows`. */
static void print_section(const struct cli *cli, const char *title, const struct column *of_rows,
                          json_t *rows)
{
    if (json_array_size(rows)) {
        printf("\n%s\n", title);
        struct listing listing = { cli, of_rows, .indent = 2 };
        listing_add(&listing, json_incref(rows));
        listing_end(&listing);
    }
    json_decref(rows);
}

static void print_differences(const struct cli *cli, const json_t *report)
{
    static const struct column of_rows[] = {
        { "COMPONENT", "name" },
        { "EXPECTED", "expected", format_value },
        { "ACTUAL", "actual", format_value },
        { NULL },
    };
    print_section(cli, "Differences", of_rows, json_incref(member(report, "differences")));
}

static void print_components(const struct cli *cli, json_t *components)
{
    static const struct column of_rows[] = {
        { "COMPONENT", "name" },
        { "VALUE", "value", format_value },
        { NULL },
    };
    json_t *rows = checked(json_array()), *value;
    const char *name;
    json_object_foreach (components, name, value)
        json_array_append_new(rows, checked(json_pack("{s:s s:O}", "name", name, "value", value)));
    print_section(cli, "Components", of_rows, rows);
}

static json_t *get_report(struct cli *cli, const char *node, const char *against)
{
    return call(cli, "GetConformance",
                checked(json_pack("{s:s s:s?}", "node", node, "against", against)));
}

void print_drift(struct cli *cli, const json_t *node)
{
    if (wants_document(cli) || !number_of(node, "conformance.drifted_since_ms"))
        return;
    json_t *report = get_report(cli, text_of(node, "id"), NULL);
    print_differences(cli, report);
    json_decref(report);
}

static int show(struct cli *cli)
{
    static const struct column details[] = {
        { "NODE", "node" },
        { "STATE", "state" },
        { "CONFORMITY", "", format_conformity },
        { "KIND", "kind" },
        { "GROUP", "group", format_group },
        { "FINGERPRINT", "fingerprint" },
        { "FAILURE", "failure" },
        { "CHANGED", "changed_time_ms", format_time },
        { "COMPUTED", "computed_time_ms", format_time },
        { "COMPARED TO", "compared_to" },
        { "EXPECTED", "expected" },
        { "DRIFTED", "drifted_time_ms", format_time },
        { "DUE", "due_time_ms", format_time },
        { "ADVICE", "advice" },
        { NULL },
    };
    expect_operands(cli, 1, 1);
    json_t *report = get_report(cli, cli->operands[0], option(cli, "against"));
    print_details(cli, details, json_incref(report));
    if (!wants_document(cli)) {
        print_differences(cli, report);
        print_components(cli, member(report, "components"));
    }
    json_decref(report);
    return EXIT_SUCCESS;
}

static json_t *format_group_or_none(const json_t *name)
{
    return json_string_length(name) ? format_group(name) : json_string("(each its own)");
}

static int list_groups(struct cli *cli)
{
    static const struct column of_groups[] = {
        { "GROUP", "name", format_group_or_none },
        { "COUNT", "count" },
        { "DRIFTED", "drifted", format_positive },
        { "KINDS", "kinds" },
        { "NODES", "nodes" },
        { "DIFFERENCE", "summary" },
        { NULL },
    };
    expect_operands(cli, 0, 0);
    print_list(cli, of_groups,
               call_for_all(cli, "ListConformanceGroups", checked(json_object()), "groups"));
    return EXIT_SUCCESS;
}

static bool is_any_refreshing(const json_t *reports)
{
    for (size_t i = 0; i < json_array_size(reports); i++) {
        if (json_is_true(member(json_array_get(reports, i), "refreshing")))
            return true;
    }
    return false;
}

/* Returns whether there are none. */
static bool tell_of_unrefreshed(const json_t *reports, uint64_t asked_ms)
{
    json_t *names = checked(json_array());
    for (size_t i = 0; i < json_array_size(reports); i++) {
        const json_t *report = json_array_get(reports, i);
        if (number_of(report, "computed_time_ms") < asked_ms || *text_of(report, "failure") ||
            json_is_true(member(report, "refreshing")))
            json_array_append(names, member(report, "node"));
    }
    bool has_none = json_array_size(names) == 0;
    json_t *hostlist = checked(format_hostlist(names));
    fflush(stdout);
    if (!has_none)
        fprintf(stderr,
                "Error: there is no new fingerprint of %s\n"
                "Hint: An agent may be away or slow, or a site's command may have failed. See "
                "`lattice conformance show %s`.\n",
                text_of(hostlist, ""), text_of(json_array_get(names, 0), ""));
    json_decref(hostlist);
    json_decref(names);
    return has_none;
}

static int refresh(struct cli *cli)
{
    uint64_t deadline_ms =
        now_ms() + (option(cli, "timeout") ? timeout_option(cli) : USUAL_REFRESH_MS);
    json_t *reply =
        call(cli, "RefreshFingerprints", checked(json_pack("{s:o}", "nodes", join_operands(cli))));
    json_t *reports = list_reports(cli, true);
    for (useconds_t pause_us = FIRST_PAUSE_US; is_any_refreshing(reports) && now_ms() < deadline_ms;
         pause_us *= pause_us < LONGEST_PAUSE_US ? 2 : 1) {
        usleep(pause_us);
        json_decref(reports);
        reports = list_reports(cli, true);
    }
    if (!option(cli, "quiet"))
        print_list(cli, columns, json_incref(reports));
    bool is_complete = tell_of_unrefreshed(reports, number_of(reply, "time_ms"));
    json_decref(reports);
    json_decref(reply);
    return is_complete ? EXIT_SUCCESS : EXIT_FAILURE;
}

static json_t *format_scope(const json_t *baseline)
{
    const char *nodes = text_of(baseline, "nodes"), *kind = text_of(baseline, "kind");
    return *kind ? json_sprintf("kind %s", kind) : json_string(*nodes ? nodes : "the cluster");
}

static const struct column baseline_columns[] = {
    { "FOR", "", format_scope },
    { "FINGERPRINT", "fingerprint", format_group },
    { "NODES", "count" },
    { "DRIFTED", "drifted" },
    { "FROM", "from_node" },
    { "SET BY", "user" },
    { "SET", "time_ms", format_time },
    { NULL },
};

static int list_baselines(struct cli *cli)
{
    expect_operands(cli, 0, 0);
    json_t *reply = call(cli, "ListBaselines", NULL), *baselines = member(reply, "baselines");
    bool shows_components = strcmp(cli->command->name, "conformance baseline show") == 0;
    if (!json_array_size(baselines) && !wants_document(cli))
        say(cli, "There is no baseline. `lattice conformance baseline set NODE` sets one");
    else if (!shows_components || wants_document(cli))
        print_list(cli, baseline_columns, json_incref(baselines));
    for (size_t i = 0; shows_components && !wants_document(cli) && i < json_array_size(baselines);
         i++) {
        fputs(i ? "\n" : "", stdout);
        print_details(cli, baseline_columns, json_incref(json_array_get(baselines, i)));
        print_components(cli, member(json_array_get(baselines, i), "components"));
    }
    json_decref(reply);
    return EXIT_SUCCESS;
}

/* An empty value, as from a shell's unset variable, would otherwise mean the whole cluster. */
static json_t *read_scope(const struct cli *cli)
{
    const char *nodes = option(cli, "nodes"), *kind = option(cli, "kind");
    if (nodes && kind)
        die_of_usage(cli, "give --nodes or --kind, and not both");
    if ((nodes && !*nodes) || (kind && !*kind))
        die_of_usage(cli, "--%s is empty", nodes ? "nodes" : "kind");
    return checked(json_pack("{s:s? s:s?}", "nodes", nodes, "kind", kind));
}

static int set_baseline(struct cli *cli)
{
    expect_operands(cli, 1, 1);
    json_t *request = read_scope(cli);
    json_object_set_new(request, "from", checked(json_string(cli->operands[0])));
    json_t *baseline = call(cli, "SetBaseline", request);
    if (!option(cli, "quiet"))
        print_details(cli, baseline_columns, json_incref(baseline));
    fflush(stdout);
    uint64_t count = number_of(baseline, "count"), drifted = number_of(baseline, "drifted");
    if (!count)
        fputs("Warning: no node goes by this baseline. A kind is a GPU type, a feature, or cpu.\n",
              stderr);
    else if (drifted && !option(cli, "quiet"))
        fprintf(stderr,
                "Note: %" PRIu64 " of %" PRIu64 " nodes now count as drifted. `lattice conformance "
                "list` says how, and when each is due to be taken out.\n",
                drifted, count);
    json_decref(baseline);
    return EXIT_SUCCESS;
}

static int remove_baseline(struct cli *cli)
{
    expect_operands(cli, 0, 0);
    json_t *reply = call(cli, "RemoveBaseline", read_scope(cli));
    if (!print_document(cli, reply))
        say(cli, "Removed the baseline");
    json_decref(reply);
    return EXIT_SUCCESS;
}

static const struct cli_option list_options[] = {
    { "all", 'a', NULL, "also the nodes that need no look" },
    { NULL },
};

static const struct cli_option show_options[] = {
    { "against", 0, "NODE", "compare with this node or fingerprint, in place of its baseline" },
    { NULL },
};

static const struct cli_option refresh_options[] = {
    { "timeout", 0, "DURATION", "how long to wait for the answers, in place of 1m" },
    { NULL },
};

static const struct cli_option scope_options[] = {
    { "kind", 0, "KIND",
      "for the nodes with this GPU type or feature; cpu for those without GPUs" },
    { "nodes", 0, "HOSTLIST", "for these nodes. With neither option: for the whole cluster" },
    { NULL },
};

const struct command conformance_commands[] = {
    { "conformance list", "[HOSTLIST...]",
      "Show the nodes whose software differs from what is expected", list, list_options,
      "  lattice conformance list\n"
      "  lattice conformance list --all -o wide\n" },
    { "conformance show", "NODE", "Show a node's components, and those that differ", show,
      show_options,
      "  lattice conformance show n3\n"
      "  lattice conformance show n3 --against n1\n" },
    { "conformance groups", "", "List the groups of nodes that are installed alike", list_groups,
      NULL, "  lattice conformance groups\n" },
    { "conformance refresh", "[HOSTLIST...]", "Have nodes compute their fingerprints now", refresh,
      refresh_options, "  lattice conformance refresh 'n[1-4]'\n" },
    { "conformance baseline set", "NODE",
      "Make a node's fingerprint the one that others should have", set_baseline, scope_options,
      "  lattice conformance baseline set n1\n"
      "  lattice conformance baseline set n1 --kind H100\n"
      "  lattice conformance baseline set 5d41402abc4b --nodes 'n[1-4]'\n" },
    { "conformance baseline list", "", "List the baselines", list_baselines, NULL,
      "  lattice conformance baseline list\n" },
    { "conformance baseline show", "", "Show the baselines with their components", list_baselines,
      NULL, "  lattice conformance baseline show\n" },
    { "conformance baseline remove", "", "Remove a baseline, which ends any drift from it",
      remove_baseline, scope_options, "  lattice conformance baseline remove --kind H100\n" },
    { NULL },
};
