/* Statistics that notice silent corruption in a workload's outputs: plain functions, and detectors
 * whose limits follow from a stated false-alarm rate.
 *
 * Use a handle from one thread at a time; handles share nothing. A handle argument must not be NULL
 * unless the function says so. Options may be NULL, which selects the defaults. A call that fails
 * changes nothing: with INVALID for a bad argument, or with NOMEM.
 *
 * Each kind of handle has a `_save`, whose bytes the caller releases with lattice_free(), and a
 * `_restore`, which gives a handle that decides as the saved one would have. That fails with
 * CORRUPT for damaged bytes, and with UNSUPPORTED for those of a later release. */
#ifndef LATTICE_MONITOR_H
#define LATTICE_MONITOR_H

#include <stddef.h>
#include <stdint.h>

#include <lattice/error.h>
#include <lattice/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Plain functions. They refuse NaN and infinities. */

/** Its layout never changes. */
typedef struct lattice_samples {
    const double *values;
    size_t count;
} lattice_samples;

/** Fills `count` exponentially weighted moving averages. The first is the first value, and each
 *  later one gives the weight `smoothing` to its own value. @since 0.1 */
lattice_status lattice_ewma(const double *values, size_t count, double smoothing, double *averages,
                            lattice_error *error);

/** The Shannon entropy of counts or probabilities, which need not sum to 1. @since 0.1 */
lattice_status lattice_entropy(const double *weights, size_t count, double *nats,
                               lattice_error *error);
/** KL(p || q) of two such lists. Infinite if q is 0 where p is not. @since 0.1 */
lattice_status lattice_kl_divergence(const double *p, const double *q, size_t count, double *nats,
                                     lattice_error *error);
/** KL(p || q) of two samples, counted in equal bins over their joint range, with half a value added
 *  to each bin. 0 selects 256 bins. @since 0.1 */
lattice_status lattice_kl_histogram(const lattice_samples *p, const lattice_samples *q, size_t bins,
                                    double *nats, lattice_error *error);
/** The same from their kernel density estimates, on a grid over their joint range and three of the
 *  larger bandwidth on each side. 0 selects 256 points. @since 0.1 */
lattice_status lattice_kl_kde(const lattice_samples *p, const lattice_samples *q, size_t points,
                              double *nats, lattice_error *error);
/** Fills one of `densities` for each point, with Gaussian kernels and Scott's bandwidth. The values
 *  must not all be equal. @since 0.1 */
lattice_status lattice_kde(const double *values, size_t count, const double *points,
                           size_t point_count, double *densities, lattice_error *error);

/** Fills `count` / 2 + 1 `powers`: the one-sided spectral density of the values less their mean, at
 *  i / `count` cycles per sample. Takes any count from 2. @since 0.1 */
lattice_status lattice_periodogram(const double *values, size_t count, double *powers,
                                   lattice_error *error);

/** Its layout never changes. */
typedef struct lattice_ks_result {
    double statistic; /**< The greatest distance between the two distribution functions. */
    double p_value;   /**< Two-sided. Ties make it too high. */
} lattice_ks_result;

/** The two-sample Kolmogorov-Smirnov test. The p-value is exact while the product of the counts is
 *  at most 10^8, and beyond that is Kolmogorov's limit. Fails with LIMIT from 2^31 values.
 *  @since 0.1 */
lattice_status lattice_ks_test(const lattice_samples *a, const lattice_samples *b,
                               lattice_ks_result *result, lattice_error *error);

typedef enum lattice_standing {
    LATTICE_STANDING_AGREES = 1,
    LATTICE_STANDING_ODD = 2,
    LATTICE_STANDING_DISPUTED = 3, /**< Of every member: they differ, and no majority agrees. */
} lattice_standing;

/** Its layout never changes. */
typedef struct lattice_fleet_result {
    double statistic;
    double p_value;
    double corrected_p_value; /**< Bonferroni's: times the number of members, and at most 1. */
    lattice_standing standing;
} lattice_fleet_result;

/** Tests each of `count` samples against all the others together, and fills one of `results` for
 *  each. An odd one is set aside before the rest are judged. If all come from one distribution,
 *  the chance that any is not AGREES is at most `significance`. The p-values are exact while
 *  `count` times the product of the two sides' counts is at most 2 x 10^8. @since 0.1 */
lattice_status lattice_compare_fleet(const lattice_samples *samples, size_t count,
                                     double significance, lattice_fleet_result *results,
                                     lattice_error *error);

/* Anomalies */

/** Each says what the anomaly's `value` and `statistic` are. */
typedef enum lattice_anomaly_kind {
    /** NaN or infinity; how many in a row. Raised at the 1st, 10th, 100th and so on. */
    LATTICE_ANOMALY_NON_FINITE = 1,
    /** The value; its distance from the median, or for a spike detector its ratio to it. */
    LATTICE_ANOMALY_SPIKE = 2,
    /** The recent median; the chart's distance from 0, in its standard deviations. */
    LATTICE_ANOMALY_SHIFT = 3,
    /** The recent interquartile range; the same of its chart. */
    LATTICE_ANOMALY_SPREAD = 4,
    /** The recent median; KL divergence in nats. From a fleet with no majority, as ODD_GPU. */
    LATTICE_ANOMALY_DIVERGENCE = 5,
    /** The period in samples; the power of the peak over its background. */
    LATTICE_ANOMALY_PERIODIC = 6,
    LATTICE_ANOMALY_ENTROPY_COLLAPSE = 7,  /**< As SHIFT. */
    LATTICE_ANOMALY_ENTROPY_EXPLOSION = 8, /**< As SHIFT. */
    /** The KS distance; the corrected p-value, which fell below the limit. */
    LATTICE_ANOMALY_ODD_GPU = 9,
} lattice_anomaly_kind;

/** In lower case, such as "non_finite". @since 0.1 */
const char *lattice_anomaly_kind_name(lattice_anomaly_kind kind);

typedef enum lattice_severity {
    LATTICE_SEVERITY_WARNING = 1,  /**< Unlikely, unless the workload changed. */
    LATTICE_SEVERITY_CRITICAL = 2, /**< The output is wrong. */
} lattice_severity;

enum {
    LATTICE_SOURCE_BYTES = 128
};

/** Its layout never changes. */
typedef struct lattice_anomaly {
    lattice_anomaly_kind kind;
    lattice_severity severity;
    uint64_t sample; /**< Which raised it, from 0. A reset does not restart the count. */
    double value;
    double baseline; /**< What `value` usually is; NaN if that has no meaning. */
    double statistic;
    double limit;                      /**< That `statistic` passed. */
    char source[LATTICE_SOURCE_BYTES]; /**< The name of the series, or of the odd GPU. */
    char message[256];
} lattice_anomaly;

/** An `_add` stops after the first sample that raises anything: call it again with the rest. So it
 *  allocates nothing. Its layout never changes. */
typedef struct lattice_findings {
    size_t taken;                     /**< Samples that the call took. */
    const lattice_anomaly *anomalies; /**< Lent until the next call on the handle. */
    size_t count;
} lattice_findings;

/* A detector, for a series that should keep its distribution */

typedef struct lattice_detector lattice_detector;

/** NaN and infinities are always checked, also in the warm-up. */
typedef enum lattice_check {
    LATTICE_CHECK_SPIKES = 1,     /**< Single values. Assumes a tail no heavier than a power law. */
    LATTICE_CHECK_LEVEL = 2,      /**< An EWMA chart of ranks. */
    LATTICE_CHECK_SPREAD = 4,     /**< An EWMA chart of the ranks' distance from the middle. */
    LATTICE_CHECK_DIVERGENCE = 8, /**< KL divergence of a window from the history. */
    LATTICE_CHECK_SPECTRUM = 16,  /**< Peaks in the periodogram of a window's ranks. */
} lattice_check;

typedef enum lattice_estimator {
    LATTICE_ESTIMATOR_HISTOGRAM = 0, /**< In 16 bins, each an equal share of the history. */
    LATTICE_ESTIMATOR_KDE = 1,       /**< Smoothed by a kernel, to overlook narrow changes. */
} lattice_estimator;

typedef struct lattice_detector_options {
    size_t size;      /**< Set to sizeof(lattice_detector_options). */
    const char *name; /**< For its anomalies; copied. */
    /** The most alarms per sample, from all checks together, while the samples are independent and
     *  alike. Where they show correlation, the limits widen. 0 selects 1e-6. */
    double false_alarm_rate;
    double smoothing; /**< The charts' weight of a new value, up to 0.1; 0 selects 0.01. */
    uint64_t warmup;  /**< Samples that are only learned from; 0 selects 1,000. */
    /** A value is ranked among the latest half to all of this many. 0 selects 4,096. It and the
     *  windows are powers of two. */
    uint64_t history;
    uint64_t divergence_window; /**< 0 selects 256. */
    uint64_t spectrum_window;   /**< 0 selects 1,024. */
    uint32_t checks;            /**< Of lattice_check; 0 selects all but SPECTRUM. */
    uint32_t estimator;         /**< A lattice_estimator, for DIVERGENCE. */
} lattice_detector_options;

/** Its layout never changes. */
typedef struct lattice_detector_status {
    uint64_t samples;
    uint64_t warmup_left;
    double level;       /**< The level's chart, within 1.73 of 0. */
    double level_limit; /**< On either side. From about 0.9, it misses a shift of one deviation. */
    double dependence;  /**< By which correlation has widened that chart's variance; 1 for none. */
} lattice_detector_status;

/** @since 0.1 */
lattice_status lattice_detector_new(const lattice_detector_options *options, lattice_detector **out,
                                    lattice_error *error);
/** Accepts NULL. @since 0.1 */
void lattice_detector_free(lattice_detector *detector);
/** A lasting change is raised once, and in time becomes the new normal. @since 0.1 */
lattice_status lattice_detector_add(lattice_detector *detector, const double *values, size_t count,
                                    lattice_findings *findings, lattice_error *error);
/** Forgets what it has learned, and warms up again. @since 0.1 */
void lattice_detector_reset(lattice_detector *detector);
/** @since 0.1 */
void lattice_detector_get_status(const lattice_detector *detector, lattice_detector_status *status);
/** @since 0.1 */
lattice_status lattice_detector_save(const lattice_detector *detector, void **bytes, size_t *size,
                                     lattice_error *error);
/** @since 0.1 */
lattice_status lattice_detector_restore(const void *bytes, size_t size, lattice_detector **out,
                                        lattice_error *error);

/* A spike detector, for a series that trends, such as a loss or a gradient's norm */

typedef struct lattice_spike_detector lattice_spike_detector;

typedef struct lattice_spike_options {
    size_t size;      /**< Set to sizeof(lattice_spike_options). */
    const char *name; /**< For its anomalies; copied. */
    /** The most alarms per sample, while the ratios of values to their recent median keep one
     *  distribution, with a tail no heavier than a power law. 0 selects 1e-6. */
    double false_alarm_rate;
    double factor; /**< No smaller ratio is a spike, however steady the series; 0 selects 10. */
} lattice_spike_options;

/** @since 0.1 */
lattice_status lattice_spike_detector_new(const lattice_spike_options *options,
                                          lattice_spike_detector **out, lattice_error *error);
/** Accepts NULL. @since 0.1 */
void lattice_spike_detector_free(lattice_spike_detector *detector);
/** Raises NON_FINITE from the first value, and SPIKE from the ninth. It judges magnitudes, and
 *  passes over zeros. A fall is no anomaly. @since 0.1 */
lattice_status lattice_spike_detector_add(lattice_spike_detector *detector, const double *values,
                                          size_t count, lattice_findings *findings,
                                          lattice_error *error);
/** Forgets what it has learned. @since 0.1 */
void lattice_spike_detector_reset(lattice_spike_detector *detector);
/** @since 0.1 */
lattice_status lattice_spike_detector_save(const lattice_spike_detector *detector, void **bytes,
                                           size_t *size, lattice_error *error);
/** @since 0.1 */
lattice_status lattice_spike_detector_restore(const void *bytes, size_t size,
                                              lattice_spike_detector **out, lattice_error *error);

/* An output monitor, for the logits of one model on one GPU */

typedef struct lattice_output_monitor lattice_output_monitor;

/** Runs a detector on each of six statistics of a row: the logits' mean, deviation and maximum, the
 *  softmax's top probability and entropy, and the KL divergence of the row's histogram from that of
 *  the first rows. They share the false-alarm rate, which is per row. Only the first three are
 *  checked for spikes. A `name` goes before theirs, and has at most 100 bytes. @since 0.1 */
lattice_status lattice_output_monitor_new(const lattice_detector_options *options,
                                          lattice_output_monitor **out, lattice_error *error);
/** Accepts NULL. @since 0.1 */
void lattice_output_monitor_free(lattice_output_monitor *monitor);
/** Takes the rows from `first_row` on, each as a sample. -Inf is a masked token. A row with a NaN
 * or +Inf, or with nothing unmasked, is NON_FINITE. @since 0.1 */
lattice_status lattice_output_monitor_add(lattice_output_monitor *monitor,
                                          const lattice_tensor *logits, size_t first_row,
                                          lattice_findings *findings, lattice_error *error);
/** For a known change of the model or of its inputs: it warms up again. @since 0.1 */
void lattice_output_monitor_reset(lattice_output_monitor *monitor);
/** That of the statistic whose limit is widest. @since 0.1 */
void lattice_output_monitor_get_status(const lattice_output_monitor *monitor,
                                       lattice_detector_status *status);
/** @since 0.1 */
lattice_status lattice_output_monitor_save(const lattice_output_monitor *monitor, void **bytes,
                                           size_t *size, lattice_error *error);
/** @since 0.1 */
lattice_status lattice_output_monitor_restore(const void *bytes, size_t size,
                                              lattice_output_monitor **out, lattice_error *error);

/* A fleet, for GPUs that serve like requests with one model */

typedef struct lattice_fleet lattice_fleet;

typedef struct lattice_fleet_options {
    size_t size; /**< Set to sizeof(lattice_fleet_options). */
    /** The most false alarms per value of the whole fleet, while the values are independent and
     *  alike. Where they show correlation, fewer are compared. 0 selects 1e-6. */
    double false_alarm_rate;
    uint64_t window; /**< The latest values of each GPU that a round compares; 0 selects 256. */
} lattice_fleet_options;

/** @since 0.1 */
lattice_status lattice_fleet_new(const lattice_fleet_options *options, lattice_fleet **out,
                                 lattice_error *error);
/** Accepts NULL. @since 0.1 */
void lattice_fleet_free(lattice_fleet *fleet);
/** Keeps finite values of one statistic, such as entropy, for the next round. Fails with LIMIT past
 *  100,000 GPUs in a round. @since 0.1 */
lattice_status lattice_fleet_add(lattice_fleet *fleet, const char *gpu, const double *values,
                                 size_t count, lattice_error *error);
/** Once two GPUs have a full window, compares all that have values, and starts a new round. Call it
 *  as often as you like. `taken` is the number of GPUs compared, or 0. @since 0.1 */
lattice_status lattice_fleet_check(lattice_fleet *fleet, lattice_findings *findings,
                                   lattice_error *error);
/** Drops the values of this round, and what it has learned of their correlation. @since 0.1 */
void lattice_fleet_reset(lattice_fleet *fleet);
/** @since 0.1 */
lattice_status lattice_fleet_save(const lattice_fleet *fleet, void **bytes, size_t *size,
                                  lattice_error *error);
/** @since 0.1 */
lattice_status lattice_fleet_restore(const void *bytes, size_t size, lattice_fleet **out,
                                     lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
