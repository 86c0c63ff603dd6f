#include <stdlib.h>
#include <string.h>

#include "cli.h"

enum {
    BACKUP_TIMEOUT_MS = 24 * 60 * 60 * 1000
};

static const struct column columns[] = {
    { "NAME", "name" },     { "MADE", "time_ms", format_time },     { "ENTRIES", "ledger_size" },
    { "MEMBER", "member" }, { "PATH", "path", .shown = WHEN_WIDE }, { NULL },
};

static int create(struct cli *cli)
{
    expect_operands(cli, 0, 0);
    cli->timeout_ms = BACKUP_TIMEOUT_MS;
    print_details(cli, columns, call(cli, "CreateBackup", NULL));
    return EXIT_SUCCESS;
}

static int list(struct cli *cli)
{
    expect_operands(cli, 0, 0);
    cli->timeout_ms = BACKUP_TIMEOUT_MS;
    json_t *reply = call(cli, "ListBackups", NULL);
    print_list(cli, columns, json_incref(member(reply, "backups")));
    json_decref(reply);
    return EXIT_SUCCESS;
}

static int verify(struct cli *cli)
{
    expect_operands(cli, 0, 1);
    if (option(cli, "source") || (cli->operand_count && strchr(cli->operands[0], '/')))
        return run_tool(cli);
    cli->timeout_ms = BACKUP_TIMEOUT_MS;
    print_details(
        cli, columns,
        call(cli, "VerifyBackup", checked(json_pack("{s:s?}", "name", cli->operands[0]))));
    say(cli, "The backup is sound");
    return EXIT_SUCCESS;
}

static const struct cli_option restore_options[] = {
    { "data-dir", 0, "DIR", "the empty data_dir of the new cluster's first server" },
    { "member", 0, "ID", "the id in that server's certificate; 1 by default" },
    { "source", 0, "PATH", "in place of the operand" },
    { NULL },
};

const struct command backup_commands[] = {
    { "admin backup create", "", "Have the leader make a backup", create, NULL,
      "  lattice admin backup create\n" },
    { "admin backup list", "", "Show the leader's backups", list, NULL,
      "  lattice admin backup list -o wide\n" },
    { "admin backup verify", "[NAME|PATH]",
      "Check the leader's newest backup, a named one, or one by its path or s3:// URL", verify,
      &restore_options[2],
      "  lattice admin backup verify\n"
      "  lattice admin backup verify ./backup-20260301T120000000Z\n" },
    { "admin backup restore", "PATH", "Make a server's data from a backup, with no server running",
      run_tool, restore_options,
      "  lattice admin backup restore /backups/backup-20260301T120000000Z --data-dir "
      "/var/lib/lattice/server\n" },
    { "ledger fetch", "URL DIR",
      "Make a ledger from its archive in S3 and check it, with no server", run_tool, NULL,
      "  lattice ledger fetch s3://lattice/ledger ./ledger\n" },
    { NULL },
};
