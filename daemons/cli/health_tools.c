#include "cli.h"

static const struct cli_option check_options[] = {
    { "monitors", 0, "FILE", "the settings of the monitors, as the agent's health.monitors" },
    { "only", 0, "CHECK,...",
      "only these of kernel, gpu, nic, disk, cloud and scripts; a skip then fails" },
    { "when", 0, "OCCASION", "run the scripts for periodic (the default), preflight or verify" },
    { "gpus", 0, "UUID,...", "the GPUs that the machine should have" },
    { "state", 0, "DIR", "remember counters and faults there, to compare with the next run" },
    { "root", 0, "DIR", "read a copy of /sys, /proc and /dev" },
    { "strict", 0, NULL, "fail on a warning too" },
    { "timeout", 0, "DURATION", "give up on the checks that take longer" },
    { NULL },
};

static const struct cli_option scan_options[] = {
    { "fatal", 0, NULL, "list only the fatal findings" },
    { "ignore", 0, "NAME,...", "leave these out, such as aer_corrected or xid.13" },
    { "fail-on", 0, "WHICH", "exit with 3 if a finding is fatal, or if there is any" },
    { "anywhere", 0, NULL, "also take a driver's words inside other messages" },
    { "keywords", 0, NULL, "print the words that are searched for, for grep -F -f" },
    { NULL },
};

const struct command health_tool_commands[] = {
    { "health check", "", "Check this machine's health, with no cluster", run_tool, check_options,
      "  lattice health check\n"
      "  lattice health check --only gpu -v\n"
      "  lattice health check --monitors /etc/lattice/monitors.yaml --when preflight\n" },
    { "health scan", "FILE...", "Find hardware faults in a saved kernel log", run_tool,
      scan_options,
      "  lattice health scan /var/log/kern.log\n"
      "  lattice health scan /var/log/kern.log.2.gz -o json\n"
      "  dmesg | lattice health scan - --fail-on fatal\n" },
    { NULL },
};
