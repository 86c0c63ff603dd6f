#include "cli.h"

const struct command reservation_commands[] = {
    { NULL },
};
