/* A detector's options, life and saved form. */
#include "core/monitor/detector.h"

#include <inttypes.h>
#include <math.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "core/monitor/bounds.h"

enum {
    DEFAULT_CHECKS = LATTICE_CHECK_SPIKES | LATTICE_CHECK_LEVEL | LATTICE_CHECK_SPREAD |
                     LATTICE_CHECK_DIVERGENCE,
    ALL_CHECKS = DEFAULT_CHECKS | LATTICE_CHECK_SPECTRUM,
    DEFAULT_WARMUP = 1000,
    DEFAULT_HISTORY = 4096,
    DEFAULT_DIVERGENCE_WINDOW = 256,
    DEFAULT_SPECTRUM_WINDOW = 1024,
    LEAST_WINDOW = 64,
    MOST_HISTORY = 1 << 18,
};

#define DEFAULT_SMOOTHING 0.01
#define LEAST_SMOOTHING 1e-4
/* Scores are bounded, so a chart with a shorter memory could not reach its limit. */
#define MOST_SMOOTHING 0.1

static lattice_status settle_length(const char *name, uint64_t *length, uint64_t usual,
                                    uint64_t least, uint64_t most, lattice_error *error)
{
    *length = *length ? *length : LESSER(usual, most);
    if (is_power_of_two(*length) && *length >= least && *length <= most)
        return LATTICE_OK;
    lattice__describe(error, LATTICE_ERR_INVALID, "", "the %s is %" PRIu64, name, *length);
    lattice__error_set_hint(error,
                            "Give a power of two from %" PRIu64 " to %" PRIu64
                            ". A window is at most half of the history.",
                            least, most);
    return LATTICE_ERR_INVALID;
}

lattice_status lattice__detector_settle(lattice_detector_options *options, lattice_error *error)
{
    TRY(lattice__monitor_settle_rate(&options->false_alarm_rate, error));
    TRY(settle_length("history", &options->history, DEFAULT_HISTORY, 2 * (uint64_t)LEAST_WINDOW,
                      MOST_HISTORY, error));
    TRY(settle_length("divergence window", &options->divergence_window, DEFAULT_DIVERGENCE_WINDOW,
                      LEAST_WINDOW, options->history / 2, error));
    TRY(settle_length("spectrum window", &options->spectrum_window, DEFAULT_SPECTRUM_WINDOW,
                      LEAST_WINDOW, options->history / 2, error));
    options->warmup = options->warmup ? options->warmup : DEFAULT_WARMUP;
    options->checks = options->checks ? options->checks : DEFAULT_CHECKS;
    if (options->smoothing == 0)
        options->smoothing = DEFAULT_SMOOTHING;
    if (!(options->smoothing >= LEAST_SMOOTHING && options->smoothing <= MOST_SMOOTHING))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give a weight from 0.0001 to 0.1.",
                             "the smoothing is %g", options->smoothing);
    if (options->checks & ~(uint32_t)ALL_CHECKS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Combine values of lattice_check.",
                             "the checks are %#" PRIx32, options->checks);
    if (options->estimator > LATTICE_ESTIMATOR_KDE)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give a lattice_estimator.",
                             "the estimator is %" PRIu32, options->estimator);
    return LATTICE_OK;
}

lattice_status lattice_detector_new(const lattice_detector_options *options, lattice_detector **out,
                                    lattice_error *error)
{
    if (!out)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "out is NULL");
    OWNED(lattice_detector_free) lattice_detector *detector = lattice__calloc(1, sizeof(*detector));
    if (!detector)
        return lattice__fail_nomem(error);
    lattice_detector_options *own = &detector->options;
    TRY(lattice__options_copy(own, sizeof(*own), options, error));
    TRY(lattice__report_name(detector->name, MOVE(own->name), "the value", error));
    TRY(lattice__detector_settle(own, error));

    detector->history.arrived = lattice__calloc(own->history, sizeof(double));
    detector->history.sorted = lattice__calloc(own->history, sizeof(double));
    if (!detector->history.arrived || !detector->history.sorted)
        return lattice__fail_nomem(error);
    if (own->checks & LATTICE_CHECK_SPECTRUM) {
        detector->window = lattice__calloc(own->spectrum_window, sizeof(*detector->window));
        if (!detector->window)
            return lattice__fail_nomem(error);
    }
    TRY(lattice__detector_set_limits(detector, own->false_alarm_rate, error));
    *out = MOVE(detector);
    return LATTICE_OK;
}

void lattice_detector_free(lattice_detector *detector)
{
    if (!detector)
        return;
    lattice_free(detector->history.arrived);
    lattice_free(detector->history.sorted);
    lattice_free(detector->window);
    lattice_free(detector);
}

void lattice_detector_reset(lattice_detector *detector)
{
    detector->learned = (struct learned){ 0 };
    lattice__ranking_keep(&detector->history, 0);
}

lattice_status lattice_detector_add(lattice_detector *detector, const double *values, size_t count,
                                    lattice_findings *findings, lattice_error *error)
{
    TRY(lattice__report_check_call(values, count, findings, error));
    struct report report = { detector->anomalies };
    size_t taken = 0;
    for (; taken < count && !report.count; detector->samples++)
        lattice__detector_observe(detector, values[taken++], &report);
    *findings = (lattice_findings){ taken, report.anomalies, report.count };
    return LATTICE_OK;
}

void lattice_detector_get_status(const lattice_detector *detector, lattice_detector_status *status)
{
    const struct learned *learned = &detector->learned;
    uint64_t warmup = detector->options.warmup;
    *status = (lattice_detector_status){
        .samples = detector->samples,
        .warmup_left = warmup - LESSER(learned->ranked, warmup),
        .level = learned->level.average,
        .level_limit =
            sqrt(detector->limits.chart * learned->level.variance * learned->level.widening),
        .dependence = GREATER(learned->level.widening, 1),
    };
}

static void code_32(struct codec *codec, uint32_t *number)
{
    uint64_t wide = *number;
    lattice__codec_number(codec, &wide, UINT32_MAX);
    if (codec->is_reading)
        *number = (uint32_t)wide;
}

void lattice__detector_code_options(struct codec *codec, lattice_detector_options *options,
                                    char *name)
{
    lattice__codec_name(codec, name);
    lattice__codec_reals(codec, &options->false_alarm_rate, 1);
    lattice__codec_reals(codec, &options->smoothing, 1);
    lattice__codec_number(codec, &options->warmup, UINT64_MAX);
    lattice__codec_number(codec, &options->history, UINT64_MAX);
    lattice__codec_number(codec, &options->divergence_window, UINT64_MAX);
    lattice__codec_number(codec, &options->spectrum_window, UINT64_MAX);
    code_32(codec, &options->checks);
    code_32(codec, &options->estimator);
}

static void code_chart(struct codec *codec, struct chart *chart)
{
    lattice__codec_reals(codec, &chart->average, 1);
    lattice__codec_reals(codec, &chart->variance, 1);
    lattice__codec_reals(codec, &chart->widening, 1);
    lattice__dependence_code(codec, &chart->dependence);
}

static void code_learned(struct codec *codec, struct learned *learned)
{
    uint64_t *const numbers[] = { &learned->ranked,       &learned->non_finite_run,
                                  &learned->spike_run,    &learned->shift_until,
                                  &learned->change_until, &learned->period_until,
                                  &learned->stale_until };
    double *const reals[] = { &learned->centre, &learned->reach, &learned->lowest,
                              &learned->highest };
    for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++)
        lattice__codec_number(codec, numbers[i], INT64_MAX);
    for (size_t i = 0; i < ARRAY_LENGTH(reals); i++)
        lattice__codec_reals(codec, reals[i], 1);
    code_chart(codec, &learned->level);
    code_chart(codec, &learned->spread);
    lattice__codec_reals(codec, learned->bins, RANK_BINS);
}

void lattice__detector_code_state(struct codec *codec, lattice_detector *detector)
{
    struct ranking *history = &detector->history;
    lattice__codec_number(codec, &detector->samples, INT64_MAX);
    code_learned(codec, &detector->learned);
    lattice__codec_number(codec, &history->count, detector->options.history - 1);
    lattice__codec_reals(codec, history->arrived, history->count);
    uint64_t scores = detector->learned.ranked % detector->options.spectrum_window;
    for (size_t i = 0; detector->window && i < scores; i++)
        lattice__codec_reals(codec, &detector->window[i].real, 1);
    if (codec->is_reading) {
        codec->failed |= !lattice__samples_are_finite(history->arrived, history->count);
        lattice__ranking_keep(history, codec->failed ? 0 : history->count);
    }
}

lattice_status lattice_detector_save(const lattice_detector *detector, void **bytes, size_t *size,
                                     lattice_error *error)
{
    lattice_detector *source = (lattice_detector *)detector;
    struct codec codec = lattice__codec_create(SAVED_DETECTOR);
    lattice__detector_code_options(&codec, &source->options, source->name);
    lattice__detector_code_state(&codec, source);
    return lattice__codec_take(&codec, bytes, size, error);
}

lattice_status lattice_detector_restore(const void *bytes, size_t size, lattice_detector **out,
                                        lattice_error *error)
{
    if (!out)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "out is NULL");
    struct codec codec;
    char name[LATTICE_SOURCE_BYTES] = "";
    lattice_detector_options options = { .size = sizeof(options), .name = name };
    TRY(lattice__codec_open(&codec, SAVED_DETECTOR, bytes, size, error));
    lattice__detector_code_options(&codec, &options, name);
    OWNED(lattice_detector_free) lattice_detector *detector = NULL;
    TRY(lattice__codec_check(&codec, lattice_detector_new(&options, &detector, error), error));
    lattice__detector_code_state(&codec, detector);
    TRY(lattice__codec_close(&codec, error));
    *out = MOVE(detector);
    return LATTICE_OK;
}
