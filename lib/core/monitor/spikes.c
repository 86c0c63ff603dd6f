/* The spike detector. A value is judged by its jump: the logarithm of its ratio to the median of
 * the last few, which takes out the series' scale and trend. */
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "core/monitor/bounds.h"
#include "core/monitor/codec.h"
#include "core/monitor/report.h"
#include "core/monitor/samples.h"

enum {
    RECENT_VALUES = 9,
    KEPT_JUMPS = 512,
    LEAST_JUMPS = 7,
    TAIL_JUMPS = 32,
};

#define DEFAULT_FACTOR 10

struct lattice_spike_detector {
    lattice_spike_options options;
    char name[LATTICE_SOURCE_BYTES];
    uint64_t samples;
    struct {
        uint64_t non_finite_run;
        uint64_t level_count, jump_count; /* So far; the arrays are rings of the latest. */
        double levels[RECENT_VALUES], jumps[KEPT_JUMPS];
        double last_spike; /* The last value's jump, if that was a spike. */
    } learned;
    lattice_anomaly anomaly;
};

DEFINE_OWNED(lattice_spike_detector, lattice_spike_detector_free)

lattice_status lattice_spike_detector_new(const lattice_spike_options *options,
                                          lattice_spike_detector **out, lattice_error *error)
{
    if (!out)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "out is NULL");
    OWNED(lattice_spike_detector_free)
    lattice_spike_detector *detector = lattice__calloc(1, sizeof(*detector));
    if (!detector)
        return lattice__fail_nomem(error);
    lattice_spike_options *own = &detector->options;
    TRY(lattice__options_copy(own, sizeof(*own), options, error));
    TRY(lattice__report_name(detector->name, MOVE(own->name), "the value", error));
    TRY(lattice__monitor_settle_rate(&own->false_alarm_rate, error));
    if (own->factor == 0)
        own->factor = DEFAULT_FACTOR;
    if (!(own->factor > 1 && isfinite(own->factor)))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give a ratio above 1.",
                             "the factor is %g", own->factor);
    *out = MOVE(detector);
    return LATTICE_OK;
}

void lattice_spike_detector_free(lattice_spike_detector *detector)
{
    lattice_free(detector);
}

void lattice_spike_detector_reset(lattice_spike_detector *detector)
{
    memset(&detector->learned, 0, sizeof(detector->learned));
}

static double recent_level(const lattice_spike_detector *detector)
{
    double levels[RECENT_VALUES];
    memcpy(levels, detector->learned.levels, sizeof(levels));
    return lattice__samples_median(levels, LESSER(detector->learned.level_count, RECENT_VALUES));
}

static double jump_limit(const lattice_spike_detector *detector)
{
    size_t count = LESSER(detector->learned.jump_count, KEPT_JUMPS);
    if (count < LEAST_JUMPS)
        return INFINITY;
    double jumps[KEPT_JUMPS], largest[TAIL_JUMPS + 1];
    memcpy(jumps, detector->learned.jumps, sizeof(jumps));
    lattice__samples_sort(jumps, count);
    size_t used = LESSER((count + 1) / 2, TAIL_JUMPS);
    for (size_t i = 0; i <= used; i++)
        largest[i] = jumps[count - 1 - i];
    /* Half of the rate is kept in hand, since no real series is quite steady. */
    return lattice__tail_limit(largest, used, count, detector->options.false_alarm_rate / 2);
}

static void judge_jump(lattice_spike_detector *detector, double value, struct report *report)
{
    double level = recent_level(detector), jump = log(fabs(value)) - level;
    double least = log(detector->options.factor);
    double limit = jump > least ? fmax(jump_limit(detector), least) : least;
    double last_spike = detector->learned.last_spike;
    detector->learned.last_spike = jump > limit ? jump : 0;
    if (jump <= limit) {
        detector->learned.jumps[detector->learned.jump_count++ % KEPT_JUMPS] = jump;
        return;
    }
    /* A series that stays up is one event, unless it jumps again. */
    if (last_spike > 0 && jump <= last_spike + limit)
        return;
    lattice_anomaly facts = { .kind = LATTICE_ANOMALY_SPIKE,
                              .sample = detector->samples,
                              .value = value,
                              .baseline = exp(level),
                              .statistic = exp(jump),
                              .limit = exp(limit) };
    lattice__report_add(report, detector->name, facts,
                        "%s jumped to %.4g, which is %.3g times its recent %.4g", detector->name,
                        value, facts.statistic, facts.baseline);
}

static void observe(lattice_spike_detector *detector, double value, struct report *report)
{
    if (lattice__report_non_finite(report, detector->name, detector->samples, value,
                                   &detector->learned.non_finite_run) ||
        value == 0)
        return;
    if (detector->learned.level_count)
        judge_jump(detector, value, report);
    detector->learned.levels[detector->learned.level_count++ % RECENT_VALUES] = log(fabs(value));
}

lattice_status lattice_spike_detector_add(lattice_spike_detector *detector, const double *values,
                                          size_t count, lattice_findings *findings,
                                          lattice_error *error)
{
    TRY(lattice__report_check_call(values, count, findings, error));
    struct report report = { &detector->anomaly };
    size_t taken = 0;
    for (; taken < count && !report.count; detector->samples++)
        observe(detector, values[taken++], &report);
    *findings = (lattice_findings){ taken, report.anomalies, report.count };
    return LATTICE_OK;
}

static void code_options(struct codec *codec, lattice_spike_options *options, char *name)
{
    lattice__codec_name(codec, name);
    lattice__codec_reals(codec, &options->false_alarm_rate, 1);
    lattice__codec_reals(codec, &options->factor, 1);
}

static void code_state(struct codec *codec, lattice_spike_detector *detector)
{
    lattice__codec_number(codec, &detector->samples, INT64_MAX);
    lattice__codec_number(codec, &detector->learned.non_finite_run, INT64_MAX);
    lattice__codec_number(codec, &detector->learned.level_count, INT64_MAX);
    lattice__codec_number(codec, &detector->learned.jump_count, INT64_MAX);
    lattice__codec_reals(codec, detector->learned.levels, RECENT_VALUES);
    lattice__codec_reals(codec, detector->learned.jumps, KEPT_JUMPS);
    lattice__codec_reals(codec, &detector->learned.last_spike, 1);
    codec->failed |= !lattice__samples_are_finite(detector->learned.levels, RECENT_VALUES) ||
                     !lattice__samples_are_finite(detector->learned.jumps, KEPT_JUMPS);
}

lattice_status lattice_spike_detector_save(const lattice_spike_detector *detector, void **bytes,
                                           size_t *size, lattice_error *error)
{
    lattice_spike_detector *source = (lattice_spike_detector *)detector;
    struct codec codec = lattice__codec_create(SAVED_SPIKE_DETECTOR);
    code_options(&codec, &source->options, source->name);
    code_state(&codec, source);
    return lattice__codec_take(&codec, bytes, size, error);
}

lattice_status lattice_spike_detector_restore(const void *bytes, size_t size,
                                              lattice_spike_detector **out, lattice_error *error)
{
    if (!out)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "out is NULL");
    struct codec codec;
    char name[LATTICE_SOURCE_BYTES] = "";
    lattice_spike_options options = { .size = sizeof(options), .name = name };
    TRY(lattice__codec_open(&codec, SAVED_SPIKE_DETECTOR, bytes, size, error));
    code_options(&codec, &options, name);
    OWNED(lattice_spike_detector_free) lattice_spike_detector *detector = NULL;
    TRY(lattice__codec_check(&codec, lattice_spike_detector_new(&options, &detector, error),
                             error));
    code_state(&codec, detector);
    TRY(lattice__codec_close(&codec, error));
    *out = MOVE(detector);
    return LATTICE_OK;
}
