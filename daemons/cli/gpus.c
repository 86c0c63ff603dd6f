#include "cli.h"

const struct command gpu_commands[] = {
    { NULL },
};
