#include "tools.h"

int verify_receipt(struct cli *cli)
{
    die_of_usage(cli, "this build lacks the command");
}
