#include "cli.h"

const struct command forward_commands[] = {
    { NULL },
};
