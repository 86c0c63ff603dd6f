#include "cli.h"

const struct command domain_commands[] = {
    { NULL },
};
