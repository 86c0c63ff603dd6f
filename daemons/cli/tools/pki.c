#include <stdlib.h>

#include <lattice/hostlist.h>
#include <lattice/pki.h>
#include <lattice/units.h>

#include "tools.h"

static const char *directory_of(const struct cli *cli)
{
    int count = option(cli, "dir") ? 0 : 1;
    expect_operands(cli, count, count);
    return count ? cli->operands[0] : option(cli, "dir");
}

static uint64_t lifetime_of(const struct cli *cli)
{
    uint64_t ms = 0;
    lattice_error error;
    if (option(cli, "lifetime") &&
        lattice_duration_parse(option(cli, "lifetime"), &ms, &error) != LATTICE_OK)
        die(&error);
    if (option(cli, "lifetime") && ms == 0)
        die_of_usage(cli, "--lifetime must be a duration above 0, such as 90d");
    return ms;
}

int make_authority(struct cli *cli)
{
    lattice_error error;
    if (lattice_pki_create(directory_of(cli), lifetime_of(cli), &error) != LATTICE_OK)
        return print_error(&error);
    say(cli, "Wrote ca.crt, for every host, and ca.key, to keep safe, in %s", directory_of(cli));
    return EXIT_SUCCESS;
}

static void issue(struct cli *cli, lattice_certificate_options options, const char *kind,
                  const char *hostlist)
{
    char **names;
    size_t count;
    lattice_error error;
    if (lattice_hostlist_expand(hostlist, &names, &count, &error) != LATTICE_OK)
        die(&error);
    for (size_t i = 0; i < count; i++) {
        options.name = names[i];
        if (lattice_pki_issue(directory_of(cli), &options, &error) != LATTICE_OK)
            die(&error);
        say(cli, "Wrote %s/%s-%s.crt and its .key", directory_of(cli), kind, names[i]);
    }
    lattice_free(names);
}

int issue_certificates(struct cli *cli)
{
    static const char *const kinds[] = {
        [LATTICE_HOLDER_MEMBER] = "member", [LATTICE_HOLDER_NODE] = "node",
        [LATTICE_HOLDER_USER] = "user",     [LATTICE_HOLDER_OPERATOR] = "operator",
        [LATTICE_HOLDER_ADMIN] = "admin",
    };
    json_t *given = split_commas(member(cli->options, "host"));
    const char **hosts = checked(calloc(json_array_size(given) + 1, sizeof(*hosts)));
    for (size_t i = 0; i < json_array_size(given); i++)
        hosts[i] = json_string_value(json_array_get(given, i));
    if (*hosts && !option(cli, "member"))
        die_of_usage(cli, "--host goes with --member");

    size_t asked = 0;
    for (uint64_t kind = LATTICE_HOLDER_MEMBER; kind <= LATTICE_HOLDER_ADMIN; kind++) {
        const json_t *lists = member(cli->options, kinds[kind]);
        lattice_certificate_options options = { sizeof(options), NULL,
                                                kind == LATTICE_HOLDER_MEMBER ? hosts : NULL,
                                                lifetime_of(cli), kind };
        for (size_t i = 0; i < json_array_size(lists); i++, asked++)
            issue(cli, options, kinds[kind], json_string_value(json_array_get(lists, i)));
    }
    free(hosts);
    json_decref(given);
    if (!asked)
        die_of_usage(cli, "say whom it is for, as with --member 1 or --node 'n[1-4]'");
    return EXIT_SUCCESS;
}
