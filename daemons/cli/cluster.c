#include "cli.h"

static const struct cli_option up_options[] = {
    { "nodes", 'N', "N", "n1 to nN; 4 for a new cluster" },
    { "servers", 0, "N", "1, 3 or 5; 1 for a new cluster" },
    { "gpus", 0, "N", "simulated GPUs on each node" },
    { "gpu-type", 0, "NAME", "what the simulated GPUs are called; sim by default" },
    { "cpus", 0, "N", "the CPUs that each node declares; 8 by default" },
    { "shared", 0, NULL, "pack jobs onto the nodes, by GPU, CPU and memory" },
    { "this-machine", 0, NULL, "the same, on one node with the real CPUs, memory and NVIDIA GPUs" },
    { "topology", 0, "FILE", "as for `admin topology load`" },
    { "set", 0, "KEY=VALUE", "a setting of the servers or of the agents; may be repeated" },
    { "dir", 0, "DIR", "in place of ~/.local/state/lattice/cluster, which needs no set-up" },
    { NULL },
};

static const struct cli_option down_options[] = {
    { "dir", 0, "DIR", "as given to `cluster up`" },
    { NULL },
};

static const struct cli_option fault_options[] = {
    { "gpu", 0, "NODE:INDEX", "such as n1:0" },
    { "probe", 0, "NAME", "the probe that shows the fault, or all; fma by default" },
    { "sm", 0, "N", "the unit that is wrong; 0 by default" },
    { "rate", 0, "PART", "of the runs that are wrong, such as 0.1; 1 by default" },
    { "clear", 0, NULL, "remove the GPU's faults instead" },
    { "replace", 0, NULL, "swap it for a sound card, which has another UUID" },
    { "dir", 0, "DIR", "as given to `cluster up`" },
    { NULL },
};

const struct command cluster_commands[] = {
    { "cluster up", "", "Start a cluster, or whatever of it has died", run_tool, up_options,
      "  lattice cluster up\n"
      "  lattice cluster up --this-machine\n"
      "  lattice cluster up --servers 3\n"
      "  lattice cluster up --dir demo --nodes 8 --gpus 4 && . demo/env\n"
      "  lattice cluster up --set nodes.grace_period=10s --set kill_grace=2s\n" },
    { "cluster down", "", "Stop its daemons and its jobs, and keep its data", run_tool,
      down_options,
      "  lattice cluster down\n"
      "  lattice cluster down --dir demo\n" },
    { "cluster fault", "", "Have one of its simulated GPUs compute wrongly", run_tool,
      fault_options,
      "  lattice cluster fault --gpu n1:0\n"
      "  lattice cluster fault --dir demo --gpu n1:0 --probe tensor --sm 3 --rate 0.1\n"
      "  lattice cluster fault --gpu n1:0 --clear\n" },
    { NULL },
};
