#include "cli.h"

const struct command tenant_commands[] = {
    { NULL },
};
