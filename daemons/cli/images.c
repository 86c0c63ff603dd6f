#include "cli.h"

const struct command image_commands[] = {
    { NULL },
};
