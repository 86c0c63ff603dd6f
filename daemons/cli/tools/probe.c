#include "tools.h"

int run_probes(struct cli *cli)
{
    die_of_usage(cli, "this build lacks the command");
}
