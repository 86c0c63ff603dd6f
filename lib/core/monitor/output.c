/* The output monitor: a detector for each statistic of a row of logits. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"
#include "core/monitor/detector.h"
#include "core/tensor/block.h"

enum series {
    MEAN,
    DEVIATION,
    MAXIMUM,
    TOP_PROBABILITY,
    ENTROPY,
    HISTOGRAM,
    SERIES_COUNT
};

enum {
    LONGEST_NAME = 100,
    BINS = 256,
    /* The first rows give the histogram its range, and the next its reference. */
    SURVEY_ROWS = 32,
    REFERENCE_ROWS = 64,
    RANGE_DEVIATIONS = 8,
};

/* Keeps the histogram's arithmetic within float32. */
#define LARGEST_EDGE 1e30

/* A bounded statistic is often near one end with rare values at the other: no spikes. */
static const struct {
    const char *name;
    bool has_spikes;
} series[SERIES_COUNT] = {
    [MEAN] = { "logit mean", true },   [DEVIATION] = { "logit deviation", true },
    [MAXIMUM] = { "top logit", true }, [TOP_PROBABILITY] = { "top probability", false },
    [ENTROPY] = { "entropy", false },  [HISTOGRAM] = { "histogram divergence", false },
};

struct lattice_output_monitor {
    lattice_detector_options options;
    char name[LATTICE_SOURCE_BYTES];
    lattice_detector *detectors[SERIES_COUNT]; /* NULL for a series with no check. */
    uint64_t rows;
    struct {
        uint64_t sound_rows, non_finite_run;
        double means[SURVEY_ROWS], deviations[SURVEY_ROWS];
        double centre, half_width;
        double reference[BINS];
    } learned;
    lattice_anomaly anomalies[SERIES_COUNT * MOST_ANOMALIES_OF_A_VALUE];
};

DEFINE_OWNED(lattice_output_monitor, lattice_output_monitor_free)

static void name_source(const lattice_output_monitor *monitor, const char *what, char *source)
{
    lattice__text_format(source, LATTICE_SOURCE_BYTES, "%s%s%s", monitor->name,
                         *monitor->name ? " " : "", what);
}

static lattice_status add_detector(lattice_output_monitor *monitor, enum series which,
                                   lattice_error *error)
{
    char name[LATTICE_SOURCE_BYTES];
    name_source(monitor, series[which].name, name);
    lattice_detector_options options = monitor->options;
    options.name = name;
    if (!series[which].has_spikes)
        options.checks &= ~(uint32_t)LATTICE_CHECK_SPIKES;
    if (!options.checks)
        return LATTICE_OK;
    TRY(lattice_detector_new(&options, &monitor->detectors[which], error));
    monitor->detectors[which]->is_entropy = which == ENTROPY;
    return lattice__detector_set_limits(monitor->detectors[which],
                                        options.false_alarm_rate / SERIES_COUNT, error);
}

lattice_status lattice_output_monitor_new(const lattice_detector_options *options,
                                          lattice_output_monitor **out, lattice_error *error)
{
    if (!out)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "out is NULL");
    OWNED(lattice_output_monitor_free)
    lattice_output_monitor *monitor = lattice__calloc(1, sizeof(*monitor));
    if (!monitor)
        return lattice__fail_nomem(error);
    TRY(lattice__options_copy(&monitor->options, sizeof(monitor->options), options, error));
    const char *name = MOVE(monitor->options.name);
    if (name && strlen(name) > LONGEST_NAME)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give at most 100.",
                             "the name has %zu bytes", strlen(name));
    if (name && *name)
        TRY(lattice__report_name(monitor->name, name, "", error));
    TRY(lattice__detector_settle(&monitor->options, error));
    for (enum series which = 0; which < SERIES_COUNT; which++)
        TRY(add_detector(monitor, which, error));
    *out = MOVE(monitor);
    return LATTICE_OK;
}

void lattice_output_monitor_free(lattice_output_monitor *monitor)
{
    for (size_t i = 0; monitor && i < SERIES_COUNT; i++)
        lattice_detector_free(monitor->detectors[i]);
    lattice_free(monitor);
}

void lattice_output_monitor_reset(lattice_output_monitor *monitor)
{
    memset(&monitor->learned, 0, sizeof(monitor->learned));
    for (size_t i = 0; i < SERIES_COUNT; i++) {
        if (monitor->detectors[i])
            lattice_detector_reset(monitor->detectors[i]);
    }
}

void lattice_output_monitor_get_status(const lattice_output_monitor *monitor,
                                       lattice_detector_status *status)
{
    lattice_detector_get_status(monitor->detectors[MEAN], status);
    uint64_t warmup_left = status->warmup_left;
    for (size_t i = 0; i < SERIES_COUNT; i++) {
        lattice_detector_status own = { 0 };
        if (monitor->detectors[i])
            lattice_detector_get_status(monitor->detectors[i], &own);
        if (own.level_limit > status->level_limit)
            *status = own;
    }
    status->samples = monitor->rows;
    status->warmup_left = warmup_left;
}

static bool is_sound(const lattice_logit_summary *row)
{
    return !row->nan_count && !row->positive_inf_count && row->argmax >= 0;
}

static void report_unsound(lattice_output_monitor *monitor, const lattice_logit_summary *row,
                           struct report *report)
{
    uint64_t *run = &monitor->learned.non_finite_run;
    if (!lattice__report_is_due(run))
        return;
    char source[LATTICE_SOURCE_BYTES], repeats[48] = "";
    name_source(monitor, "logits", source);
    if (*run > 1)
        lattice__text_format(repeats, sizeof(repeats), ", in %" PRIu64 " rows running", *run);
    double infinity = row->positive_inf_count ? INFINITY : -INFINITY;
    lattice_anomaly facts = { .kind = LATTICE_ANOMALY_NON_FINITE,
                              .sample = monitor->rows,
                              .value = row->nan_count ? NAN : infinity,
                              .baseline = NAN,
                              .statistic = (double)*run };
    if (row->nan_count || row->positive_inf_count)
        lattice__report_add(report, source, facts,
                            "%s have %" PRIu64 " NaN and %" PRIu64 " +Inf among %" PRIu64 "%s",
                            source, row->nan_count, row->positive_inf_count, row->count, repeats);
    else
        lattice__report_add(report, source, facts, "%s are all -Inf%s", source, repeats);
}

static void observe(lattice_output_monitor *monitor, enum series which, double value,
                    struct report *report)
{
    lattice_detector *detector = monitor->detectors[which];
    if (detector) {
        detector->samples = monitor->rows;
        lattice__detector_observe(detector, value, report);
    }
}

static void survey(lattice_output_monitor *monitor, const lattice_logit_summary *row)
{
    monitor->learned.means[monitor->learned.sound_rows] = row->mean;
    monitor->learned.deviations[monitor->learned.sound_rows] = sqrt(row->variance);
    if (monitor->learned.sound_rows < SURVEY_ROWS - 1)
        return;
    double centre = lattice__samples_median(monitor->learned.means, SURVEY_ROWS);
    double deviation = lattice__samples_median(monitor->learned.deviations, SURVEY_ROWS);
    centre = fmax(fmin(centre, LARGEST_EDGE), -LARGEST_EDGE);
    double least = fmax(fabs(centre) / BINS, 1 / LARGEST_EDGE);
    monitor->learned.centre = centre;
    monitor->learned.half_width = fmax(fmin(RANGE_DEVIATIONS * deviation, LARGEST_EDGE), least);
}

/* Once the reference is fixed, this is a statistic of the row alone, like the others. So an error
 * in the reference cannot raise an alarm. */
static void compare_histogram(lattice_output_monitor *monitor, const uint64_t *counts,
                              struct report *report)
{
    bool is_reference = monitor->learned.sound_rows < SURVEY_ROWS + REFERENCE_ROWS;
    double own[BINS], reference[BINS], nats = 0;
    for (size_t i = 0; i < BINS; i++) {
        own[i] = (double)counts[i];
        monitor->learned.reference[i] += is_reference ? own[i] : 0;
        reference[i] = monitor->learned.reference[i] + 0.5;
    }
    if (!is_reference && lattice_kl_divergence(own, reference, BINS, &nats, NULL) == LATTICE_OK)
        observe(monitor, HISTOGRAM, nats, report);
}

static lattice_status add_row(lattice_output_monitor *monitor, const lattice_tensor *logits,
                              struct report *report, lattice_error *error)
{
    uint64_t counts[BINS] = { 0 };
    lattice_logit_histogram histogram = {
        .size = sizeof(histogram),
        .low = monitor->learned.centre - monitor->learned.half_width,
        .high = monitor->learned.centre + monitor->learned.half_width,
        .bins = BINS,
        .counts = counts,
    };
    bool has_range = monitor->learned.sound_rows >= SURVEY_ROWS;
    lattice_logit_summary row;
    TRY(lattice_tensor_summarize(logits, has_range ? &histogram : NULL, &row, error));
    if (!is_sound(&row)) {
        report_unsound(monitor, &row, report);
        return LATTICE_OK;
    }
    observe(monitor, MEAN, row.mean, report);
    observe(monitor, DEVIATION, sqrt(row.variance), report);
    observe(monitor, MAXIMUM, row.max, report);
    observe(monitor, TOP_PROBABILITY, row.top_probability, report);
    observe(monitor, ENTROPY, row.entropy, report);
    if (has_range)
        compare_histogram(monitor, counts, report);
    else
        survey(monitor, &row);
    monitor->learned.non_finite_run = 0;
    monitor->learned.sound_rows++;
    return LATTICE_OK;
}

static lattice_tensor select_row(const lattice_tensor *all, size_t row)
{
    lattice_tensor one = *all;
    one.rows = 1;
    one.data = (const char *)all->data + row * all->row_stride * value_size(all->dtype);
    return one;
}

lattice_status lattice_output_monitor_add(lattice_output_monitor *monitor,
                                          const lattice_tensor *logits, size_t first_row,
                                          lattice_findings *findings, lattice_error *error)
{
    struct tensor_reader reader;
    TRY(lattice__report_check_call(NULL, 0, findings, error));
    TRY(lattice__tensor_open(&reader, logits, error));
    if (!reader.tensor.columns)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give one logit for each token.",
                             "the rows are empty");
    if (first_row > reader.tensor.rows)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "there is no row %zu among %zu",
                             first_row, reader.tensor.rows);
    struct report report = { monitor->anomalies };
    size_t row = first_row;
    for (; row < reader.tensor.rows && !report.count; row++, monitor->rows++) {
        lattice_tensor one = select_row(&reader.tensor, row);
        TRY(add_row(monitor, &one, &report, error));
    }
    *findings = (lattice_findings){ row - first_row, report.anomalies, report.count };
    return LATTICE_OK;
}

static void code_state(struct codec *codec, lattice_output_monitor *monitor)
{
    lattice__codec_number(codec, &monitor->rows, INT64_MAX);
    lattice__codec_number(codec, &monitor->learned.sound_rows, INT64_MAX);
    lattice__codec_number(codec, &monitor->learned.non_finite_run, INT64_MAX);
    lattice__codec_reals(codec, monitor->learned.means, SURVEY_ROWS);
    lattice__codec_reals(codec, monitor->learned.deviations, SURVEY_ROWS);
    lattice__codec_reals(codec, &monitor->learned.centre, 1);
    lattice__codec_reals(codec, &monitor->learned.half_width, 1);
    lattice__codec_reals(codec, monitor->learned.reference, BINS);
    for (size_t i = 0; i < SERIES_COUNT; i++) {
        if (monitor->detectors[i])
            lattice__detector_code_state(codec, monitor->detectors[i]);
    }
}

lattice_status lattice_output_monitor_save(const lattice_output_monitor *monitor, void **bytes,
                                           size_t *size, lattice_error *error)
{
    lattice_output_monitor *source = (lattice_output_monitor *)monitor;
    struct codec codec = lattice__codec_create(SAVED_OUTPUT_MONITOR);
    lattice__detector_code_options(&codec, &source->options, source->name);
    code_state(&codec, source);
    return lattice__codec_take(&codec, bytes, size, error);
}

lattice_status lattice_output_monitor_restore(const void *bytes, size_t size,
                                              lattice_output_monitor **out, lattice_error *error)
{
    if (!out)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "out is NULL");
    struct codec codec;
    char name[LATTICE_SOURCE_BYTES] = "";
    lattice_detector_options options = { .size = sizeof(options), .name = name };
    TRY(lattice__codec_open(&codec, SAVED_OUTPUT_MONITOR, bytes, size, error));
    lattice__detector_code_options(&codec, &options, name);
    OWNED(lattice_output_monitor_free) lattice_output_monitor *monitor = NULL;
    TRY(lattice__codec_check(&codec, lattice_output_monitor_new(&options, &monitor, error), error));
    code_state(&codec, monitor);
    TRY(lattice__codec_close(&codec, error));
    *out = MOVE(monitor);
    return LATTICE_OK;
}
