#include <stdlib.h>

#include "cli.h"

static int print_receipt(struct cli *cli)
{
    expect_operands(cli, 1, 1);
    if (format_is(cli, "yaml"))
        die_of_usage(cli, "a receipt is always JSON, which is what is signed");
    json_t *id = read_job_id(cli, cli->operands[0]);
    json_t *receipt = call(cli, "GetReceipt", request_for(id));
    add_option(cli, "output", "json");
    print_document(cli, receipt);
    json_decref(receipt);
    json_decref(id);
    return EXIT_SUCCESS;
}

static const struct cli_option verify_options[] = {
    { "key", 0, "KEY", "the cluster's public key, or a file with it or with a head" },
    { NULL },
};

/* The longer name comes first, since the first that matches is taken. */
const struct command receipt_commands[] = {
    { "receipt verify", "FILE", "Check a receipt, with no server, and show its claim", run_tool,
      verify_options, "  lattice receipt verify 42.json --key cluster/ledger.pub\n" },
    { "receipt", "ID", "Print a signed record of a job's GPUs, and how they were probed",
      print_receipt, NULL, "  lattice receipt 42 > 42.json\n" },
    { NULL },
};
