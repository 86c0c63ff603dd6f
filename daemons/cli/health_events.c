/* Reporting events, and the policies that say what follows from them. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "admin.h"
#include "health.h"

static const char *value_of_pair(const struct cli *cli, const char *name, const char *text,
                                 const char *example)
{
    const char *equals = strchr(text, '=');
    if (!equals || equals == text)
        die_of_usage(cli, "--%s takes a form such as %s, and not \"%s\"", name, example, text);
    return equals + 1;
}

static void add_pairs(const struct cli *cli, json_t *event)
{
    json_t *entities = checked(json_array()), *metadata = checked(json_object()), *each;
    size_t i;
    json_array_foreach (member(cli->options, "entity"), i, each) {
        const char *text = text_of(each, "");
        const char *value = value_of_pair(cli, "entity", text, "NIC=mlx5_0");
        json_array_append_new(entities,
                              checked(json_pack("{s:s% s:s}", "type", text,
                                                (size_t)(value - 1 - text), "value", value)));
    }
    json_array_foreach (member(cli->options, "metadata"), i, each) {
        const char *text = text_of(each, "");
        const char *value = value_of_pair(cli, "metadata", text, "ticket=4711");
        if (json_object_setn_new(metadata, text, (size_t)(value - 1 - text), json_string(value)))
            checked(NULL);
    }
    json_object_set_new(event, "entities", entities);
    json_object_set_new(event, "metadata", metadata);
}

static json_t *read_event(const struct cli *cli)
{
    static const char *const texts[][2] = {
        { "node", "node" },         { "check", "check" },          { "agent", "agent" },
        { "message", "message" },   { "action", "action" },        { "component", "component" },
        { "strategy", "strategy" }, { "remedy", "custom_action" },
    };
    static const char *const switches[][2] = {
        { "fatal", "fatal" },
        { "healthy", "healthy" },
        { "force-hold", "force_hold" },
        { "skip-hold", "skip_hold" },
        { "force-drain", "force_drain" },
        { "skip-drain", "skip_drain" },
    };
    expect_operands(cli, 0, 0);
    if (!option(cli, "check"))
        die_of_usage(cli, "an event needs --check, which names what was looked at");
    if (!!option(cli, "fatal") + !!option(cli, "warning") + !!option(cli, "healthy") != 1)
        die_of_usage(cli, "give one of --fatal, --warning and --healthy");
    if (option(cli, "remedy") && option(cli, "action"))
        die_of_usage(cli, "give --action or --remedy, and not both");
    json_t *event =
        checked(json_pack("{s:o s:s*}", "codes", split_commas(member(cli->options, "code")),
                          "action", option(cli, "remedy") ? "custom" : NULL));
    for (size_t i = 0; i < sizeof(texts) / sizeof(*texts); i++) {
        const char *value = option(cli, texts[i][0]);
        /* The message's name for it is its zero. */
        if (value && !(strcmp(texts[i][0], "action") == 0 && strcasecmp(value, "none") == 0))
            json_object_set_new(event, texts[i][1], checked(json_string(value)));
    }
    for (size_t i = 0; i < sizeof(switches) / sizeof(*switches); i++)
        json_object_set_new(event, switches[i][1], json_boolean(option(cli, switches[i][0])));
    add_pairs(cli, event);
    return event;
}

/* It is easy to leave out --agent, and so to clear nothing. */
static void warn_of_other_agents(const json_t *nodes, const char *check, const char *agent)
{
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *faults = member(json_array_get(nodes, i), "faults");
        for (size_t j = 0; j < json_array_size(faults); j++) {
            const json_t *event = member(json_array_get(faults, j), "event");
            if (strcmp(text_of(event, "check"), check) != 0 ||
                strcmp(text_of(event, "agent"), agent) == 0)
                continue;
            fputs("Warning: a fault of that check remains, since it came from --agent ", stderr);
            print_text(stderr, text_of(event, "agent"));
            fputc('\n', stderr);
            return;
        }
    }
}

static int report(struct cli *cli)
{
    json_t *event = read_event(cli);
    if (!option(cli, "node"))
        die_of_usage(cli, "an event needs --node");
    json_t *reply = call(cli, "ReportHealth", checked(json_pack("{s:o}", "event", event)));
    if (option(cli, "healthy"))
        warn_of_other_agents(member(reply, "nodes"), option(cli, "check"),
                             option(cli, "agent") ? option(cli, "agent") : "manual");
    return print_acted_on(cli, reply);
}

/* Gives `request` the file's `text` and `file_name`. */
static json_t *read_policy_file(const char *path)
{
    size_t size;
    char *bytes = read_whole_file(path, "policies", &size);
    json_t *text = memchr(bytes, '\0', size) ? NULL : json_stringn(bytes, size);
    if (!text) {
        size_t line = 1;
        for (size_t at = 0, length; at < size; at += length + 1, line++) {
            const char *end = memchr(bytes + at, '\n', size - at);
            length = end ? (size_t)(end - bytes) - at : size - at;
            json_t *part =
                memchr(bytes + at, '\0', length) ? NULL : json_stringn(bytes + at, length);
            if (!part)
                break;
            json_decref(part);
        }
        die_saying("Save it as plain text in UTF-8, not compressed.", "%s:%zu: this is not UTF-8",
                   path, line);
    }
    if (size == 0)
        die_saying("To remove the policies, run `lattice health policy clear`.", "%s is empty",
                   path);
    free(bytes);
    return checked(
        json_pack("{s:o s:s}", "text", text, "file_name", strcmp(path, "-") == 0 ? "stdin" : path));
}

static json_t *format_response(const json_t *policy)
{
    return json_sprintf("%s%s", text_of(policy, "response"),
                        json_is_true(member(policy, "dry_run")) ? " (dry run)" : "");
}

static json_t *format_grace(const json_t *seconds)
{
    return json_integer_value(seconds) ? format_duration((uint64_t)json_integer_value(seconds))
                                       : json_string("");
}

static json_t *format_one_line(const json_t *text)
{
    char *line = checked(strdup(text_of(text, "")));
    for (char *end; (end = strpbrk(line, "\n\t\r"));)
        *end = ' ';
    json_t *cell = json_string(line);
    free(line);
    return cell;
}

/* Takes `loaded`. */
static int print_policies(const struct cli *cli, json_t *loaded)
{
    static const struct column columns[] = {
        { "POLICY", "name" },
        { "RESPONSE", "", format_response },
        { "GRACE", "grace_seconds", format_grace },
        { "REMEDY", "remedy" },
        { "MATCH", "match", format_one_line },
        { NULL },
    };
    if (!print_document(cli, loaded)) {
        bool has_any = json_array_size(member(loaded, "policies")) != 0;
        if (has_any)
            print_list(cli, columns, json_incref(member(loaded, "policies")));
        say(cli,
            "%s event drains its node if it is fatal or recommends REPLACE_VM, and else warns.",
            has_any ? "Any other" : "There are no policies. An");
        if (number_of(loaded, "rule_count"))
            say(cli, "Rules for the analyzer: %" PRIu64 ".", number_of(loaded, "rule_count"));
        json_t *time = checked(format_time(member(loaded, "time_ms")));
        if (*text_of(loaded, "text") && json_string_length(time))
            say(cli, "Loaded from %s by %s at %s.", text_of(loaded, "file_name"),
                text_of(loaded, "user"), text_of(time, ""));
        json_decref(time);
    }
    json_decref(loaded);
    return EXIT_SUCCESS;
}

static int load(struct cli *cli)
{
    expect_operands(cli, 1, 1);
    json_t *request = read_policy_file(cli->operands[0]);
    json_object_set_new(request, "test_only", json_boolean(option(cli, "test-only")));
    json_t *loaded = call(cli, "SetHealthPolicies", request);
    if (!option(cli, "quiet"))
        print_policies(cli, json_incref(loaded));
    json_decref(loaded);
    return EXIT_SUCCESS;
}

static int clear(struct cli *cli)
{
    expect_operands(cli, 0, 0);
    json_decref(call(cli, "SetHealthPolicies", checked(json_pack("{s:b}", "clear", true))));
    say(cli, "Cleared the policies");
    return EXIT_SUCCESS;
}

static int show(struct cli *cli)
{
    expect_operands(cli, 0, 0);
    json_t *loaded = call(cli, "GetHealthPolicies", NULL);
    if (!option(cli, "text"))
        return print_policies(cli, loaded);
    fputs(text_of(loaded, "text"), stdout);
    json_decref(loaded);
    return EXIT_SUCCESS;
}

static json_t *format_policy(const json_t *trial)
{
    bool is_fallback = !*text_of(trial, "policy") && *text_of(trial, "remedy");
    return json_string(is_fallback ? "none matches, so the fallback decides"
                                   : text_of(trial, "policy"));
}

static json_t *format_eviction(const json_t *trial)
{
    return json_is_true(member(trial, "evicts"))
               ? format_duration(number_of(trial, "grace_seconds"))
               : json_string("");
}

static int test(struct cli *cli)
{
    static const struct column columns[] = {
        { "POLICY", "", format_policy },         { "RESPONSE", "response" }, { "EFFECT", "effect" },
        { "EVICTS AFTER", "", format_eviction }, { "REMEDY", "remedy" },     { NULL },
    };
    const char *path = option(cli, "file");
    json_t *request = path ? read_policy_file(path) : checked(json_object());
    json_object_set_new(request, "event", read_event(cli));
    json_t *trial = call(cli, "TestHealthPolicies", request), *steps = member(trial, "steps");
    print_details(cli, columns, json_incref(trial));
    for (size_t i = 0; !wants_document(cli) && i < json_array_size(steps); i++) {
        fputs(i ? "  " : "\nIt would record:\n  ", stdout);
        print_text(stdout, text_of(json_array_get(steps, i), ""));
        putchar('\n');
    }
    json_decref(trial);
    return EXIT_SUCCESS;
}

/* `health report` takes all but the first. */
static const struct cli_option event_options[] = {
    { "file", 'f', "FILE", "try these policies, in place of those that are loaded" },
    { "node", 0, "HOSTS", "which it is about" },
    { "check", 0, "NAME", "what was looked at" },
    { "fatal", 0, NULL, "the node must not run jobs" },
    { "warning", 0, NULL, "something is amiss, but it may" },
    { "healthy", 0, NULL, "clear the faults of this agent and check, on these entities or on all" },
    { "message", 'm', "TEXT", "for people" },
    { "code", 0, "CODE,...", "such as an Xid's number" },
    { "entity", 0, "TYPE=VALUE", "the part at fault, such as NIC=mlx5_0; may be repeated" },
    { "action", 0, "ACTION", "what is recommended, such as component-reset or restart-bm" },
    { "remedy", 0, "NAME", "recommend a remedy of the site's own" },
    { "strategy", 0, "STRATEGY",
      "store-only, or store-and-analyse, for an event that must not act" },
    { "agent", 0, "NAME", "the monitor that it comes from, in place of manual" },
    { "component", 0, "NAME", "such as GPU or NIC" },
    { "metadata", 0, "KEY=VALUE", "for policies to match; may be repeated" },
    { "force-hold", 0, NULL, "hold the node, whatever the policies say" },
    { "skip-hold", 0, NULL, "do not hold it" },
    { "force-drain", 0, NULL, "stop its jobs with no grace period" },
    { "skip-drain", 0, NULL, "let its jobs finish" },
    { NULL },
};

static const struct cli_option load_options[] = {
    { "test-only", 0, NULL, "check the file, and keep what is loaded" },
    { NULL },
};

static const struct cli_option show_options[] = {
    { "text", 0, NULL, "print the file as it was loaded" },
    { NULL },
};

const struct command health_event_commands[] = {
    { "health report", "", "Report a fault, or its end, as a monitor would", report,
      event_options + 1,
      "  lattice health report --node n3 --check Fans --fatal --message 'fan 2 has stopped'\n"
      "  lattice health report --node n3 --check Fans --healthy\n" },
    { "health policy load", "FILE", "Replace the policies, which say what follows from an event",
      load, load_options, "  lattice health policy load policies.yaml\n" },
    { "health policy show", "", "Show the policies", show, show_options,
      "  lattice health policy show\n"
      "  lattice health policy show --text >policies.yaml\n" },
    { "health policy test", "", "Say what an event would do, and change nothing", test,
      event_options,
      "  lattice health policy test --node n3 --check SysLogsXIDError --code 48 --fatal\n"
      "  lattice health policy test --file new.yaml --check Fans --warning\n" },
    { "health policy clear", "", "Leave only the built-in fallback", clear, NULL,
      "  lattice health policy clear\n" },
    { NULL },
};
