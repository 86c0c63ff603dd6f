#include "cli.h"

const struct command round_commands[] = {
    { NULL },
};
