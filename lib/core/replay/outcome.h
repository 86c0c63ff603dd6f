/* What a replay found. */
#ifndef LATTICE_REPLAY_OUTCOME_H
#define LATTICE_REPLAY_OUTCOME_H

#include "core/replay/trace.h"

enum {
    MEASURE_COUNT = LATTICE_MEASURE_BREAKER_TRIPS + 1,
    SAMPLE_COUNT = 480,
    MOST_NOTES = NOTE_COUNT + 12,
};

enum lattice__unit {
    UNIT_COUNT,
    UNIT_NUMBER,
    UNIT_SECONDS,
    UNIT_PART,
};

struct lattice__measure {
    const char *name, *section, *label;
    enum lattice__unit unit;
    int sense; /* 1 if more is better, -1 if less is, and otherwise 0. */
};

const struct lattice__measure *lattice__measure_get(lattice_measure measure);

/* In seconds, but for the first two. */
struct lattice__waits {
    size_t jobs;
    double slowdown, mean, p50, p95, p99, most;
};

/* All that it points to is in its arena. */
struct lattice_replay {
    struct lattice__arena arena;
    const char *name, *policy, *trace_name, *trace_format;
    double measures[MEASURE_COUNT];
    struct lattice__waits classes[HIGHEST_CLASS + 1];
    uint64_t target_wait_ms, slowest_step_us;
    lattice_replay_job *jobs;
    lattice_replay_sample *samples;
    lattice_replay_tenant *tenants;
    lattice_replay_weights *weights; /* Of each vCluster that had jobs. */
    size_t job_count, sample_count, tenant_count, weights_count;
    size_t vcluster_count, busiest_vcluster; /* The last is an index of `weights`. */
    lattice_replay_skip skips[SKIP_COUNT];
    const char *notes[MOST_NOTES];
    size_t skip_count, note_count;
    lattice_replay_threshold *threshold;
    lattice_tuning *tuning;
};

DEFINE_OWNED(lattice_replay, lattice_replay_free)

/* With no measure set. NULL when memory runs out. */
lattice_replay *lattice__replay_new(void);
/* These leave a lack of memory in the arena. The first copies text that is safe to show. */
const char *lattice__replay_label(lattice_replay *replay, const char *text);
void lattice__replay_note(lattice_replay *replay, const char *format, ...) PRINTF_LIKE(2, 3);

const char *lattice__replay_policy_name(lattice_policy policy);
/* NULL for a number that is none. */
const char *lattice__replay_response_name(uint64_t response);
/* The waits of the jobs of one class, or of all for -1, in rising order. NULL when memory runs out;
 * release with lattice_free. */
uint64_t *lattice__replay_sort_waits(const lattice_replay *replay, int priority_class,
                                     size_t *count);
/* Sets the measures that follow from the jobs alone. False when memory runs out. */
bool lattice__replay_measure_waits(lattice_replay *replay);

#endif
