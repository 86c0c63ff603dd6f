/* How far a clean statistic may go: the limits that follow from a false-alarm rate. */
#ifndef LATTICE_MONITOR_BOUNDS_H
#define LATTICE_MONITOR_BOUNDS_H

#include <lattice/monitor.h>

/* Replaces 0 with the default. */
lattice_status lattice__monitor_settle_rate(double *rate, lattice_error *error);

/* For a statistic whose moment generating function is at most that of Gamma(shape): the chance of
 * passing `value` is at most exp(-surprise), and that of passing the limit at most `chance`. */
double lattice__gamma_surprise(double shape, double value);
double lattice__gamma_limit(double shape, double chance);

/* What one more draw passes with `chance`, given the `used` + 1 largest of `total` draws in
 * descending order. Exact if the tail is exponential, and too high if it is lighter. */
double lattice__tail_limit(const double *largest, size_t used, size_t total, double chance);

#endif
