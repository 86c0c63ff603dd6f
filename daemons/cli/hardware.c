#include "cli.h"

const struct command hardware_commands[] = {
    { NULL },
};
