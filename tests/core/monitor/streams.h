/* Seeded streams of made-up data, for the monitors' tests and for bench-detection. */
#ifndef LATTICE_TESTS_MONITOR_STREAMS_H
#define LATTICE_TESTS_MONITOR_STREAMS_H

#include <stdbool.h>

#include <lattice/monitor.h>

/* In (0, 1). */
double draw_uniform(uint64_t *seed);
double draw_normal(uint64_t *seed);

struct distribution {
    const char *name;
    double (*draw)(uint64_t *seed);
    double unit; /* The standard deviation. Without one: the interquartile range, or 1. */
};

enum {
    NORMAL = 0,
    STUDENT_3 = 2,
    DISTRIBUTION_COUNT = 14
};
extern const struct distribution distributions[DISTRIBUTION_COUNT];

/* Draws from `distribution` if that is set. Otherwise normal with a variance of 1, and: */
struct stream {
    const struct distribution *distribution;
    double correlation;    /* Of neighbours, as in AR(1). */
    double request_share;  /* Of the variance, that is common to a request. */
    double request_length; /* On average. */
    double drift;          /* Per sample, in a triangle wave that turns every 100,000. */

    uint64_t seed, drawn;
    double last, request_level;
};
double stream_next(struct stream *stream);

/* A loss that falls steeply, with warm restarts and steps of its rate, times `noise`. */
double training_curve(uint64_t step, double noise);

/* Normal logits whose offset and scale vary by row, with one favourite token. */
struct model {
    uint64_t seed;
    size_t vocabulary;
    float *pool, *row;
};
struct model model_new(size_t vocabulary, uint64_t seed);
void model_free(struct model *model);
/* Fills `row`, with its logits multiplied by `gain`. */
lattice_tensor model_next(struct model *model, double gain);

#endif
