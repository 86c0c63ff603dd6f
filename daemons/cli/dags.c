#include "cli.h"

const struct command dag_commands[] = {
    { NULL },
};
