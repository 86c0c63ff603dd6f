#include "core/monitor/samples.h"

#include <math.h>
#include <stdlib.h>

#include "base/error.h"

lattice_status lattice__samples_check(const char *name, const double *values, size_t count,
                                      size_t least, lattice_error *error)
{
    if (count < least)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give more values.",
                             "%s has %zu values, and needs at least %zu", name, count, least);
    if (count && !values)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "%s is NULL", name);
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(values[i]))
            return lattice__fail(error, LATTICE_ERR_INVALID, "Leave out NaN and infinities.",
                                 "value %zu of %s is %g", i, name, values[i]);
    }
    return LATTICE_OK;
}

bool lattice__samples_are_finite(const double *values, size_t count)
{
    return lattice__samples_check("", values, count, 0, NULL) == LATTICE_OK;
}

static int compare(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

void lattice__samples_sort(double *values, size_t count)
{
    qsort(values, count, sizeof(*values), compare);
}

double lattice__samples_median(double *values, size_t count)
{
    lattice__samples_sort(values, count);
    return values[count / 2];
}

lattice_status lattice_ewma(const double *values, size_t count, double smoothing, double *averages,
                            lattice_error *error)
{
    TRY(lattice__samples_check("the series", values, count, 0, error));
    if (!(smoothing > 0 && smoothing <= 1))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give a weight above 0 and at most 1.",
                             "the smoothing is %g", smoothing);
    if (count && !averages)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "averages is NULL");
    for (size_t i = 0; i < count; i++)
        averages[i] = i ? smoothing * values[i] + (1 - smoothing) * averages[i - 1] : values[0];
    return LATTICE_OK;
}
