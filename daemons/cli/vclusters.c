#include "cli.h"

const struct command vcluster_commands[] = {
    { NULL },
};
