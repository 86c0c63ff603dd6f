#include "cli.h"

const struct command health_tool_commands[] = {
    { "health check", "", "Check this machine's health, with no cluster", run_tool, NULL,
      "  lattice health check\n" },
    { "health scan", "FILE", "Find hardware faults in a saved kernel log", run_tool, NULL,
      "  lattice health scan /var/log/kern.log\n" },
    { NULL },
};
