/* Entropy, and KL divergence between weights or samples. */
#include <math.h>

#include "base/error.h"
#include "base/memory.h"
#include "core/monitor/samples.h"

enum {
    DEFAULT_BINS = 256,
    MOST_BINS = 1 << 20,
    GRID_MARGIN_BANDWIDTHS = 3,
};

static lattice_status sum_weights(const char *name, const double *weights, size_t count,
                                  double *total, lattice_error *error)
{
    static const char hint[] = "Give counts or probabilities.";
    TRY(lattice__samples_check(name, weights, count, 1, error));
    *total = 0;
    for (size_t i = 0; i < count; i++) {
        if (weights[i] < 0)
            return lattice__fail(error, LATTICE_ERR_INVALID, hint, "weight %zu of %s is %g", i,
                                 name, weights[i]);
        *total += weights[i];
    }
    if (*total == 0 || isinf(*total))
        return lattice__fail(error, LATTICE_ERR_INVALID, hint, "the weights of %s sum to %g", name,
                             *total);
    return LATTICE_OK;
}

static lattice_status check_output(const void *out, lattice_error *error)
{
    return out ? LATTICE_OK : lattice__fail(error, LATTICE_ERR_INVALID, "", "the output is NULL");
}

lattice_status lattice_entropy(const double *weights, size_t count, double *nats,
                               lattice_error *error)
{
    double total = 0;
    TRY(check_output(nats, error));
    TRY(sum_weights("the distribution", weights, count, &total, error));
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        double share = weights[i] / total;
        sum -= share > 0 ? share * log(share) : 0;
    }
    *nats = sum;
    return LATTICE_OK;
}

lattice_status lattice_kl_divergence(const double *p, const double *q, size_t count, double *nats,
                                     lattice_error *error)
{
    double p_total = 0, q_total = 0;
    TRY(check_output(nats, error));
    TRY(sum_weights("p", p, count, &p_total, error));
    TRY(sum_weights("q", q, count, &q_total, error));
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        double share = p[i] / p_total;
        sum += share > 0 ? share * (log(share) - log(q[i] / q_total)) : 0;
    }
    *nats = sum;
    return LATTICE_OK;
}

struct range {
    double low, high;
};

static void widen(struct range *range, const double *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        range->low = LESSER(range->low, values[i]);
        range->high = GREATER(range->high, values[i]);
    }
}

static lattice_status settle_grid(const lattice_samples *p, const lattice_samples *q, size_t least,
                                  size_t *bins, struct range *range, lattice_error *error)
{
    if (!p || !q)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "%s is NULL", p ? "q" : "p");
    TRY(lattice__samples_check("p", p->values, p->count, least, error));
    TRY(lattice__samples_check("q", q->values, q->count, least, error));
    *bins = *bins ? *bins : DEFAULT_BINS;
    if (*bins < 2 || *bins > MOST_BINS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give from 2 to 1,048,576.",
                             "the grid has %zu bins or points", *bins);
    *range = (struct range){ INFINITY, -INFINITY };
    widen(range, p->values, p->count);
    widen(range, q->values, q->count);
    if (isinf(range->high - range->low))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Scale them down.",
                             "the values span more than a double holds");
    return LATTICE_OK;
}

static void fill_histogram(const lattice_samples *samples, struct range range, double *counts,
                           size_t bins)
{
    /* Half a sample in each bin keeps an empty one from making the divergence infinite. */
    for (size_t i = 0; i < bins; i++)
        counts[i] = 0.5;
    double span = range.high > range.low ? range.high - range.low : 1;
    for (size_t i = 0; i < samples->count; i++) {
        size_t bin = (size_t)((samples->values[i] - range.low) / span * (double)bins);
        counts[LESSER(bin, bins - 1)]++;
    }
}

lattice_status lattice_kl_histogram(const lattice_samples *p, const lattice_samples *q, size_t bins,
                                    double *nats, lattice_error *error)
{
    struct range range;
    TRY(settle_grid(p, q, 1, &bins, &range, error));
    OWNED(lattice_free) double *counts = lattice__calloc(2 * bins, sizeof(*counts));
    if (!counts)
        return lattice__fail_nomem(error);
    fill_histogram(p, range, counts, bins);
    fill_histogram(q, range, counts + bins, bins);
    return lattice_kl_divergence(counts, counts + bins, bins, nats, error);
}

/* Scott's rule. */
static lattice_status choose_bandwidth(const char *name, const lattice_samples *samples,
                                       double *bandwidth, lattice_error *error)
{
    /* Measured from the first value, equal values have a deviation of exactly 0. */
    double count = (double)samples->count, origin = samples->values[0], mean = 0, squares = 0;
    for (size_t i = 0; i < samples->count; i++)
        mean += (samples->values[i] - origin) / count;
    for (size_t i = 0; i < samples->count; i++)
        squares += (samples->values[i] - origin - mean) * (samples->values[i] - origin - mean);
    double deviation = sqrt(squares / (count - 1));
    if (!isnormal(deviation))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use a histogram.",
                             "%s has no density: its standard deviation is %g", name, deviation);
    *bandwidth = deviation * pow(count, -0.2);
    return LATTICE_OK;
}

/* Kernels are summed relative to the nearest, so that far from the samples nothing underflows. */
static double log_density(const lattice_samples *samples, double bandwidth, double point)
{
    double nearest = INFINITY, sum = 0;
    for (size_t i = 0; i < samples->count; i++)
        nearest = LESSER(nearest, fabs(samples->values[i] - point));
    nearest /= bandwidth;
    if (isinf(nearest * nearest))
        return -INFINITY;
    for (size_t i = 0; i < samples->count; i++) {
        double distance = (samples->values[i] - point) / bandwidth;
        sum += exp((nearest * nearest - distance * distance) / 2);
    }
    return log(sum / ((double)samples->count * bandwidth * sqrt(2 * PI))) - nearest * nearest / 2;
}

lattice_status lattice_kde(const double *values, size_t count, const double *points,
                           size_t point_count, double *densities, lattice_error *error)
{
    lattice_samples samples = { values, count };
    double bandwidth = 0;
    TRY(lattice__samples_check("the sample", values, count, 2, error));
    TRY(lattice__samples_check("the grid", points, point_count, 1, error));
    TRY(check_output(densities, error));
    TRY(choose_bandwidth("the sample", &samples, &bandwidth, error));
    for (size_t i = 0; i < point_count; i++)
        densities[i] = exp(log_density(&samples, bandwidth, points[i]));
    return LATTICE_OK;
}

/* Gives the logarithm of each point's share of the density on the grid. */
static void fill_grid(const lattice_samples *samples, double bandwidth, struct range range,
                      double *logs, size_t points)
{
    double step = (range.high - range.low) / (double)(points - 1), highest = -INFINITY, sum = 0;
    for (size_t i = 0; i < points; i++) {
        logs[i] = log_density(samples, bandwidth, range.low + (double)i * step);
        highest = GREATER(highest, logs[i]);
    }
    for (size_t i = 0; i < points; i++)
        sum += exp(logs[i] - highest);
    for (size_t i = 0; i < points; i++)
        logs[i] = logs[i] - highest - log(sum);
}

lattice_status lattice_kl_kde(const lattice_samples *p, const lattice_samples *q, size_t points,
                              double *nats, lattice_error *error)
{
    struct range range;
    double p_bandwidth = 0, q_bandwidth = 0;
    TRY(check_output(nats, error));
    TRY(settle_grid(p, q, 2, &points, &range, error));
    TRY(choose_bandwidth("p", p, &p_bandwidth, error));
    TRY(choose_bandwidth("q", q, &q_bandwidth, error));
    OWNED(lattice_free) double *logs = lattice__calloc(2 * points, sizeof(*logs));
    if (!logs)
        return lattice__fail_nomem(error);

    double margin = GRID_MARGIN_BANDWIDTHS * GREATER(p_bandwidth, q_bandwidth);
    range = (struct range){ range.low - margin, range.high + margin };
    fill_grid(p, p_bandwidth, range, logs, points);
    fill_grid(q, q_bandwidth, range, logs + points, points);
    double sum = 0;
    for (size_t i = 0; i < points; i++)
        sum += exp(logs[i]) > 0 ? exp(logs[i]) * (logs[i] - logs[points + i]) : 0;
    *nats = sum;
    return LATTICE_OK;
}
