#include "cli.h"

const struct command topology_commands[] = {
    { NULL },
};
