/* The detector of one series.
 *
 * If values are exchangeable, the rank of each among those before it is uniform and independent of
 * the earlier ranks, whatever their distribution. Every check but that for spikes sees only those
 * ranks, so there is no reference whose sampling error could matter. A check averages over the ways
 * of breaking ties, which by Jensen's inequality keeps its Chernoff bound. When the history is
 * full, its older half is dropped and every statistic starts afresh, so that the argument holds
 * again. */
#ifndef LATTICE_MONITOR_DETECTOR_H
#define LATTICE_MONITOR_DETECTOR_H

#include <lattice/monitor.h>

#include "core/monitor/codec.h"
#include "core/monitor/dependence.h"
#include "core/monitor/ranking.h"
#include "core/monitor/report.h"
#include "core/monitor/samples.h"

enum {
    RANK_BINS = 16,
    MOST_ANOMALIES_OF_A_VALUE = 3, /* A spike, a change and a period. */
};

/* An EWMA of scores that are uniform with a variance of 1. */
struct chart {
    double average;
    double variance; /* Of the average, if the scores are independent. */
    double widening; /* Of that, for their dependence. */
    struct dependence dependence;
};

/* What a reset forgets, beside the history. */
struct learned {
    uint64_t ranked, non_finite_run, spike_run;
    /* Until this many are ranked, a finding continues one that was reported. */
    uint64_t shift_until, change_until, period_until;
    struct chart level, spread;
    double bins[RANK_BINS];
    double centre, reach; /* A spike is further than `reach` from `centre`. 0 is no limit. */
    double lowest, highest;
    uint64_t stale_until; /* Those two are taken anew once this many are ranked. 0 is never. */
};

struct lattice_detector {
    lattice_detector_options options;
    char name[LATTICE_SOURCE_BYTES];
    bool is_entropy;
    struct {
        double spike_chance, chart, divergence, spectrum;
    } limits;
    uint64_t samples;
    struct ranking history;
    struct learned learned;
    struct phasor *window; /* The level's scores; NULL unless the spectrum is checked. */
    lattice_anomaly anomalies[MOST_ANOMALIES_OF_A_VALUE];
};

DEFINE_OWNED(lattice_detector, lattice_detector_free)

/* checks.c */
lattice_status lattice__detector_set_limits(lattice_detector *detector, double rate,
                                            lattice_error *error);
void lattice__detector_observe(lattice_detector *detector, double value, struct report *report);

/* detector.c */
lattice_status lattice__detector_settle(lattice_detector_options *options, lattice_error *error);
void lattice__detector_code_options(struct codec *codec, lattice_detector_options *options,
                                    char *name);
void lattice__detector_code_state(struct codec *codec, lattice_detector *detector);

#endif
