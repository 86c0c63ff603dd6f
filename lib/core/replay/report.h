/* The writers of a replay's reports. Each leaves a lack of memory in its buffer. */
#ifndef LATTICE_REPLAY_REPORT_H
#define LATTICE_REPLAY_REPORT_H

#include "base/buffer.h"
#include "core/replay/figures.h"

enum {
    MOST_RUNS = 8,
    WEIGHT_COUNT = LATTICE_FACTOR_OWN,
};

/* The baselines, and then the replay that the report is of. */
struct lattice__runs {
    const lattice_replay *all[MOST_RUNS];
    size_t count;
    const lattice_replay *subject, *baseline; /* The last two; there may be no baseline. */
};

/* Whether any run has the measure. */
bool lattice__runs_have(const struct lattice__runs *runs, lattice_measure measure);
/* A baseline that replayed other jobs than the subject, or NULL. */
const lattice_replay *lattice__runs_find_stranger(const struct lattice__runs *runs);
/* 1 if the subject does better than the baseline, -1 if worse, and 0 if neither. */
int lattice__runs_judge(const struct lattice__runs *runs, lattice_measure measure);
/* Whether its jobs are of more than one. */
bool lattice__replay_has_classes(const lattice_replay *replay);
/* Such as "Longest wait is 2.0 h, and must be below 4.0 h". */
void lattice__write_threshold(struct lattice__buffer *out, const lattice_replay *replay);

/* A weight's key in files, such as "wait_time". */
const char *lattice__weight_key(size_t factor);

void lattice__write_text(struct lattice__buffer *out, const struct lattice__runs *runs);
void lattice__write_summary(struct lattice__buffer *out, const struct lattice__runs *runs);
void lattice__write_page(struct lattice__buffer *out, const struct lattice__runs *runs);
void lattice__write_tables(struct lattice__buffer *out, const struct lattice__runs *runs);
void lattice__write_plots(struct lattice__buffer *out, const struct lattice__runs *runs);
void lattice__write_weights(struct lattice__buffer *out, const lattice_tuning *tuning);

#endif
