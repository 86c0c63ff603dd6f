/* How much more an average of scores varies than it would if they were independent. */
#ifndef LATTICE_MONITOR_DEPENDENCE_H
#define LATTICE_MONITOR_DEPENDENCE_H

#include "core/monitor/codec.h"

enum {
    DEPENDENCE_SCALES = 9
};

/* Scale s compares neighbouring blocks of 2^s scores. Zero it to start. */
struct dependence {
    double first_half[DEPENDENCE_SCALES]; /* The sum of a block that waits for its neighbour. */
    double variance[DEPENDENCE_SCALES];   /* At most 1 for independent scores. */
    double pairs[DEPENDENCE_SCALES];      /* How many that rests on. */
};

/* `index` counts the scores before this one. */
void lattice__dependence_add(struct dependence *dependence, uint64_t index, double score);
/* The factor by which to widen a variance: 1 unless the scores show dependence. */
double lattice__dependence_factor(const struct dependence *dependence);
void lattice__dependence_code(struct codec *codec, struct dependence *dependence);

#endif
