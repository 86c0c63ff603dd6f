#include "cli.h"

const struct command probe_commands[] = {
    { NULL },
};
