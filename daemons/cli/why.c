#include "cli.h"

const struct command why_commands[] = {
    { NULL },
};
