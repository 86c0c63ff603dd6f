/* Arrays of numbers. */
#ifndef LATTICE_MONITOR_SAMPLES_H
#define LATTICE_MONITOR_SAMPLES_H

#include <stdbool.h>

#include <lattice/monitor.h>

#define PI 3.14159265358979323846

/* Fails unless there are at least `least` values, all finite. */
lattice_status lattice__samples_check(const char *name, const double *values, size_t count,
                                      size_t least, lattice_error *error);
bool lattice__samples_are_finite(const double *values, size_t count);
void lattice__samples_sort(double *values, size_t count);
/* Sorts them. Of an even count, it gives the upper of the middle two. */
double lattice__samples_median(double *values, size_t count);

/* The discrete Fourier transform, in place. `count` is a power of two. */
struct phasor {
    double real, imaginary;
};
void lattice__fourier_transform(struct phasor *values, size_t count);

static inline bool is_power_of_two(uint64_t number)
{
    return number && !(number & (number - 1));
}

#endif
