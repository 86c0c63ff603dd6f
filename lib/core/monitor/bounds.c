#include "core/monitor/bounds.h"

#include <math.h>

#include "base/error.h"

#define DEFAULT_RATE 1e-6
#define LOWEST_RATE 1e-30
#define HIGHEST_RATE 0.01

lattice_status lattice__monitor_settle_rate(double *rate, lattice_error *error)
{
    if (*rate == 0)
        *rate = DEFAULT_RATE;
    if (!(*rate >= LOWEST_RATE && *rate <= HIGHEST_RATE))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Give alarms per sample, from 1e-30 to 0.01.",
                             "the false-alarm rate is %g", *rate);
    return LATTICE_OK;
}

/* Chernoff's bound. */
double lattice__gamma_surprise(double shape, double value)
{
    return value > shape ? value - shape - shape * log(value / shape) : 0;
}

double lattice__gamma_limit(double shape, double chance)
{
    /* The surprise is convex, so Newton's method comes down on the limit from above. */
    double wanted = fmax(-log(chance), 1), limit = 2 * (shape + wanted);
    for (int step = 0; step < 20; step++)
        limit -= (lattice__gamma_surprise(shape, limit) - wanted) / (1 - shape / limit);
    return limit;
}

/* A draw passes largest[used] with the chance (used + 1) / (total + 1). Its excess and those of the
 * larger draws are then independent exponentials of one unknown scale, so it passes c times their
 * sum with the chance (1 + c)^-used. That allows for the error of estimating the scale. */
double lattice__tail_limit(const double *largest, size_t used, size_t total, double chance)
{
    double excess = 0;
    for (size_t i = 0; i < used; i++)
        excess += largest[i] - largest[used];
    double odds = (double)(used + 1) / (double)(total + 1) / chance;
    return largest[used] + excess * (pow(odds, 1 / (double)used) - 1);
}
