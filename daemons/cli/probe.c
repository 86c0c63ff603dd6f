#include "cli.h"

static const struct cli_option run_options[] = {
    { "device", 0, "KIND", "cuda (the default), cpu, or sim for a simulated GPU" },
    { "deep", 0, NULL, "much more work and memory, under heat; for an idle device" },
    { "probe", 0, "NAME,...",
      "only these of fma, tensor, transcendental, aes, memory, registers and shared_memory" },
    { "gpu", 0, "GPU,...", "only these, by number among the visible ones or by UUID" },
    { "seed", 0, "NUMBER", "replay the inputs of an earlier run" },
    { "timeout", 0, "DURATION", "for each probe; by default 30s" },
    { "fault", 0, "PROBE:UNIT", "make that unit of the simulated GPU lie; PROBE may be all" },
    { NULL },
};

const struct command probe_commands[] = {
    { "probe run", "", "Test whether this machine's GPUs or cores compute rightly", run_tool,
      run_options,
      "  lattice probe run\n"
      "  lattice probe run --gpu 2 --probe tensor --deep\n"
      "  lattice probe run --device sim --fault fma:3\n" },
    { NULL },
};
