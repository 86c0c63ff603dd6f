#include "cli.h"

const struct command receipt_commands[] = {
    { NULL },
};
