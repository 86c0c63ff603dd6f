#include "cli.h"

const struct command data_commands[] = {
    { NULL },
};
