/* What the command line asks of rm-replay. */
#ifndef LATTICE_RM_REPLAY_REQUEST_H
#define LATTICE_RM_REPLAY_REQUEST_H

#include <lattice/replay.h>

enum {
    MOST_RUNS = 8
};

struct list {
    const char *items[MOST_RUNS];
    size_t count;
};

struct request {
    const char *trace, *workload, *nodes, *faults, *assumptions, *health_policies, *output, *name;
    struct list policies, weights, responses, earlier;
    uint64_t seed;
    bool tunes, is_quiet;
    lattice_trace_options reading;
    lattice_replay_options replaying;
    lattice_tuning_options tuning;
};

/* Exits for --help, --version and a mistake. The request points into `argv`. */
struct request read_request(int argc, char **argv);
bool is_number(const char *text);

#endif
