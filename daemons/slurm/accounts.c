/* sacctmgr and sshare. Tools ask them which accounts a user may use, and give up if both fail.
 * Lattice ties no user to an account, so the list is empty, which those tools take as "any". */
#include <stdlib.h>
#include <string.h>

#include "slurm.h"

static const struct cli_option sacctmgr_options[] = {
    { "noheader", 'n' },  { "associations", 's' }, { "parsable", 'p' },
    { "parsable2", 'P' }, { "quiet", 'Q' },        { NULL },
};

static const struct cli_option sshare_options[] = {
    { "noheader", 'n' },
    { "Users", 'U' },
    { "all", 'a' },
    { "long", 'l' },
    { "parsable", 'p' },
    { "parsable2", 'P' },
    { "users", 'u', "LIST" },
    { "accounts", 'A', "LIST" },
    { "format", 'o', "FIELDS" },
    { NULL },
};

static int list_nothing(const struct cli *cli)
{
    if (!option(cli, "noheader"))
        tell("Lattice has no associations; `lattice admin tenant list` shows quotas and shares");
    return EXIT_SUCCESS;
}

static bool starts_with(const char *word, const char *start)
{
    return strncasecmp(word, start, strlen(start)) == 0;
}

int sacctmgr_main(struct cli *cli, int count, char **words)
{
    read_options(cli, count, words, sacctmgr_options, "sacctmgr list user|association ...");
    char **operands = cli->operands;
    if (cli->operand_count < 2 ||
        !(starts_with(operands[0], "list") || starts_with(operands[0], "show")) ||
        !(starts_with(operands[1], "user") || starts_with(operands[1], "assoc")))
        fail("Lattice has no accounting database; manage tenants with `lattice admin tenant`");
    return list_nothing(cli);
}

int sshare_main(struct cli *cli, int count, char **words)
{
    read_options(cli, count, words, sshare_options, "sshare [OPTIONS]");
    return list_nothing(cli);
}
