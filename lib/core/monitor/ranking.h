/* The latest values of a series, among which each new one is ranked. */
#ifndef LATTICE_MONITOR_RANKING_H
#define LATTICE_MONITOR_RANKING_H

#include <stddef.h>
#include <stdint.h>

/* The first `merged` of `sorted` are in order, and so are the few after them. A new value then
 * moves only those few. */
struct ranking {
    double *arrived, *sorted;
    uint64_t count, merged;
};

/* The part of [0, 1] that a value takes up among those so far, itself and its equals included. */
struct rank {
    double low, high;
};

/* There must be room for it. */
struct rank lattice__ranking_add(struct ranking *history, double value);
/* All in one order, until the next is added. */
const double *lattice__ranking_sorted(struct ranking *history);
/* Keeps the latest `count`, and sorts them anew. */
void lattice__ranking_keep(struct ranking *history, size_t count);

/* Of the latest few values, and of all. There must be one. */
struct summary {
    double median, quartile_range;
};
struct summary lattice__ranking_recent(const struct ranking *history);
struct summary lattice__ranking_usual(struct ranking *history);

#endif
