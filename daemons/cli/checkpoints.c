#include "cli.h"

const struct command checkpoint_commands[] = {
    { NULL },
};
