#include "cli.h"

const struct command service_commands[] = {
    { NULL },
};
