#include "progress.h"

#include <stdio.h>
#include <unistd.h>

#include <lattice/replay.h>

enum {
    BAR_WIDTH = 30,
    REDRAW_US = 100000,
};

struct progress start_progress(const char *label, bool is_quiet)
{
    return (struct progress){ label, lattice_replay_read_clock_us(NULL), 0,
                              !is_quiet && isatty(STDERR_FILENO) };
}

bool show_progress(double done, void *userdata)
{
    struct progress *progress = userdata;
    uint64_t now_us = lattice_replay_read_clock_us(NULL);
    if (!progress->is_wanted || (progress->shown_us && now_us - progress->shown_us < REDRAW_US))
        return true;
    progress->shown_us = now_us;
    double seconds = (double)(now_us - progress->start_us) / 1e6;
    fprintf(stderr, "\r%s [%-*.*s] %3.0f%%", progress->label, BAR_WIDTH, (int)(done * BAR_WIDTH),
            "##############################", 100 * done);
    if (seconds > 1 && done > 0.02)
        fprintf(stderr, ", about %.0f s left", seconds * (1 - done) / done);
    fputs("\033[K", stderr);
    return true;
}

double end_progress(const struct progress *progress)
{
    if (progress->shown_us)
        fputs("\r\033[K", stderr);
    return (double)(lattice_replay_read_clock_us(NULL) - progress->start_us) / 1e6;
}
