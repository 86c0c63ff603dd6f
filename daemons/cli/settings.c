#include "cli.h"

const struct command setting_commands[] = {
    { NULL },
};
