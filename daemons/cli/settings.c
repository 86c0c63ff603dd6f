/* The settings that the servers replicate. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

static json_t *format_source(const json_t *is_default)
{
    return json_string(json_is_true(is_default) ? "default" : "set");
}

static const struct column columns[] = {
    { "KEY", "key" },
    { "VALUE", "value" },
    { "SOURCE", "is_default", format_source },
    { NULL },
};

static int get_settings(struct cli *cli)
{
    expect_operands(cli, 0, 1);
    const char *key = cli->operand_count ? cli->operands[0] : "";
    json_t *reply = call(cli, "GetConfig", checked(json_pack("{s:s}", "key", key)));
    json_t *settings = member(reply, "settings"), *first = json_array_get(settings, 0);
    if (!first || strcmp(text_of(first, "key"), key) != 0) {
        print_list(cli, columns, json_incref(settings));
    } else if (!print_document(cli, first)) {
        print_text(stdout, text_of(first, "value"));
        putchar('\n');
    }
    json_decref(reply);
    return EXIT_SUCCESS;
}

static int change_settings(struct cli *cli, bool has_values)
{
    expect_operands(cli, 1, INT_MAX);
    json_t *changes = checked(json_object());
    for (char **word = cli->operands; *word; word++) {
        size_t size = strcspn(*word, "=");
        if (has_values != ((*word)[size] == '='))
            die_of_usage(cli, "expected %s, not \"%s\"", has_values ? "KEY=VALUE" : "a KEY", *word);
        if (json_object_getn(changes, *word, size))
            die_of_usage(cli, "%.*s is given twice", (int)size, *word);
        if (json_object_setn_new(changes, *word, size, json_string(*word + size + has_values)) != 0)
            checked(NULL);
    }
    json_t *reply = call(cli, "SetConfig", checked(json_pack("{s:o}", "settings", changes)));
    if (!option(cli, "quiet"))
        print_list(cli, columns, json_incref(member(reply, "settings")));
    json_decref(reply);
    return EXIT_SUCCESS;
}

static int set_settings(struct cli *cli)
{
    return change_settings(cli, true);
}

static int unset_settings(struct cli *cli)
{
    return change_settings(cli, false);
}

const struct command setting_commands[] = {
    { "admin config get", "[KEY]", "Show the cluster's settings, a section of them, or one value",
      get_settings, NULL,
      "  lattice admin config get\n"
      "  lattice admin config get qos_mapping\n"
      "  lattice admin config get preemption.max_victims\n" },
    { "admin config set", "KEY=VALUE...", "Change settings on every server, all or none",
      set_settings, NULL,
      "  lattice admin config set scheduling.power_budget_watts=250000\n"
      "  lattice admin config set partition_mapping.gpu=default qos_mapping.scavenger=0\n" },
    { "admin config unset", "KEY...", "Go back to the defaults of settings", unset_settings, NULL,
      "  lattice admin config unset scheduling.power_budget_watts\n" },
    { NULL },
};
