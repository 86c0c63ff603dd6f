#include "cli.h"

const struct command impact_commands[] = {
    { NULL },
};
