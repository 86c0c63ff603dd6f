/* A line on a terminal that shows how far a replay is. */
#ifndef LATTICE_RM_REPLAY_PROGRESS_H
#define LATTICE_RM_REPLAY_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

struct progress {
    const char *label;
    uint64_t start_us, shown_us;
    bool is_wanted;
};

/* It is wanted only if stderr is a terminal. */
struct progress start_progress(const char *label, bool is_quiet);
/* Erases the line, and returns the seconds since the start. */
double end_progress(const struct progress *progress);

/* The callback of lattice_replay_options. */
bool show_progress(double done, void *userdata);

#endif
