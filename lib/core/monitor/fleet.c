/* A fleet's latest outputs, compared in rounds. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "core/monitor/bounds.h"
#include "core/monitor/codec.h"
#include "core/monitor/dependence.h"
#include "core/monitor/report.h"
#include "core/monitor/samples.h"

enum {
    DEFAULT_WINDOW = 256,
    LEAST_WINDOW = 16,
    MOST_WINDOW = 1 << 16,
    MOST_GPUS = 100000,
};

#define MOST_SIGNIFICANCE 0.01
#define SHARE_SPENT 0.25

struct gpu {
    char name[LATTICE_SOURCE_BYTES];
    uint64_t added;  /* In this round. */
    double latest[]; /* A ring of `window` values. */
};

struct lattice_fleet {
    lattice_fleet_options options;
    uint64_t samples;
    struct dependence dependence; /* Between the successive values of a GPU. */
    struct gpu **gpus;            /* Those of this round, in the order of their names. */
    size_t gpu_count, gpu_capacity;
    lattice_anomaly *anomalies;
    size_t anomaly_capacity;
};

DEFINE_OWNED(lattice_fleet, lattice_fleet_free)

lattice_status lattice_fleet_new(const lattice_fleet_options *options, lattice_fleet **out,
                                 lattice_error *error)
{
    if (!out)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "out is NULL");
    OWNED(lattice_fleet_free) lattice_fleet *fleet = lattice__calloc(1, sizeof(*fleet));
    if (!fleet)
        return lattice__fail_nomem(error);
    lattice_fleet_options *own = &fleet->options;
    TRY(lattice__options_copy(own, sizeof(*own), options, error));
    TRY(lattice__monitor_settle_rate(&own->false_alarm_rate, error));
    own->window = own->window ? own->window : DEFAULT_WINDOW;
    if (own->window < LEAST_WINDOW || own->window > MOST_WINDOW)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give from 16 to 65,536 values.",
                             "the window is %" PRIu64, own->window);
    *out = MOVE(fleet);
    return LATTICE_OK;
}

static void end_round(lattice_fleet *fleet)
{
    while (fleet->gpu_count)
        lattice_free(fleet->gpus[--fleet->gpu_count]);
}

void lattice_fleet_reset(lattice_fleet *fleet)
{
    end_round(fleet);
    fleet->dependence = (struct dependence){ 0 };
}

void lattice_fleet_free(lattice_fleet *fleet)
{
    if (!fleet)
        return;
    end_round(fleet);
    lattice_free(fleet->gpus);
    lattice_free(fleet->anomalies);
    lattice_free(fleet);
}

static size_t find_place(const lattice_fleet *fleet, const char *name)
{
    size_t low = 0, high = fleet->gpu_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (strcmp(fleet->gpus[middle]->name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static lattice_status find_or_add(lattice_fleet *fleet, const char *name, struct gpu **out,
                                  lattice_error *error)
{
    size_t place = find_place(fleet, name);
    if (place == fleet->gpu_count || strcmp(fleet->gpus[place]->name, name) != 0) {
        if (fleet->gpu_count == MOST_GPUS)
            return lattice__fail(error, LATTICE_ERR_LIMIT, "Check the fleet, or split it.",
                                 "a round compares at most %d GPUs", MOST_GPUS);
        OWNED(lattice_free)
        struct gpu *gpu = lattice__calloc(1, sizeof(*gpu) + fleet->options.window * sizeof(double));
        if (!gpu || !RESERVE(fleet->gpus, fleet->gpu_capacity, fleet->gpu_count + 1))
            return lattice__fail_nomem(error);
        TRY(lattice__report_name(gpu->name, name, "", error));
        memmove(fleet->gpus + place + 1, fleet->gpus + place,
                (fleet->gpu_count++ - place) * sizeof(struct gpu *));
        fleet->gpus[place] = MOVE(gpu);
    }
    *out = fleet->gpus[place];
    return LATTICE_OK;
}

lattice_status lattice_fleet_add(lattice_fleet *fleet, const char *gpu, const double *values,
                                 size_t count, lattice_error *error)
{
    TRY(lattice__samples_check("the sample", values, count, 0, error));
    if (!count)
        return LATTICE_OK;
    struct gpu *member = NULL;
    TRY(find_or_add(fleet, gpu ? gpu : "", &member, error));
    for (size_t i = 0; i < count; i++)
        member->latest[member->added++ % fleet->options.window] = values[i];
    fleet->samples += count;
    return LATTICE_OK;
}

static size_t count_kept(const lattice_fleet *fleet, const struct gpu *gpu)
{
    return LESSER(gpu->added, fleet->options.window);
}

static bool is_round_due(const lattice_fleet *fleet)
{
    size_t full = 0;
    for (size_t i = 0; i < fleet->gpu_count; i++)
        full += fleet->gpus[i]->added >= fleet->options.window;
    return full >= 2;
}

static void report_round(lattice_fleet *fleet, const lattice_fleet_result *results,
                         double significance, struct report *report)
{
    lattice_anomaly facts = { .sample = fleet->samples - 1,
                              .baseline = NAN,
                              .limit = significance };
    if (results[0].standing == LATTICE_STANDING_DISPUTED) {
        facts.kind = LATTICE_ANOMALY_DIVERGENCE;
        facts.statistic = 1;
        for (size_t i = 0; i < fleet->gpu_count; i++) {
            facts.value = fmax(facts.value, results[i].statistic);
            facts.statistic = fmin(facts.statistic, results[i].corrected_p_value);
        }
        lattice__report_add(report, "fleet", facts,
                            "the outputs of %zu GPUs differ, and no majority shows which are sound",
                            fleet->gpu_count);
        return;
    }
    facts.kind = LATTICE_ANOMALY_ODD_GPU;
    for (size_t i = 0; i < fleet->gpu_count; i++) {
        if (results[i].standing != LATTICE_STANDING_ODD)
            continue;
        facts.value = results[i].statistic;
        facts.statistic = results[i].corrected_p_value;
        lattice__report_add(report, fleet->gpus[i]->name, facts,
                            "the outputs of %s differ from its peers': the KS distance is %.3f, "
                            "and the corrected p-value %.2g",
                            fleet->gpus[i]->name, facts.value, facts.statistic);
    }
}

/* `index` counts from the oldest of the `kept`. */
static double kept_value(const struct gpu *gpu, size_t kept, size_t index)
{
    return gpu->latest[(gpu->added + index) % kept];
}

/* Scores each value by its side of the GPU's own median, so that an odd GPU adds no dependence. */
static void learn_dependence(const lattice_fleet *fleet, const struct gpu *gpu, double *scratch,
                             struct dependence *dependence)
{
    size_t count = count_kept(fleet, gpu);
    memcpy(scratch, gpu->latest, count * sizeof(*scratch));
    double median = lattice__samples_median(scratch, count);
    for (size_t i = 0; i < count; i++) {
        double value = kept_value(gpu, count, i);
        lattice__dependence_add(dependence, i, (value > median) - (value < median));
    }
}

/* The test needs independent values, so of correlated ones it gets one in every `spacing`. */
static lattice_samples thin_out(const lattice_fleet *fleet, const struct gpu *gpu, double spacing,
                                double *values)
{
    size_t kept = count_kept(fleet, gpu), count = (size_t)ceil((double)kept / spacing);
    for (size_t i = 0; i < count; i++)
        values[i] = kept_value(gpu, kept, i * kept / count);
    return (lattice_samples){ values, count };
}

static lattice_status run_round(lattice_fleet *fleet, struct report *report, lattice_error *error)
{
    size_t count = fleet->gpu_count, window = fleet->options.window, kept = 0;
    OWNED(lattice_free) double *values = lattice__calloc(count, window * sizeof(*values));
    OWNED(lattice_free) lattice_samples *samples = lattice__calloc(count, sizeof(*samples));
    OWNED(lattice_free) lattice_fleet_result *results = lattice__calloc(count, sizeof(*results));
    if (!values || !samples || !results ||
        !RESERVE(fleet->anomalies, fleet->anomaly_capacity, count / 2))
        return lattice__fail_nomem(error);
    struct dependence dependence = fleet->dependence;
    for (size_t i = 0; i < count; i++) {
        learn_dependence(fleet, fleet->gpus[i], values, &dependence);
        kept += count_kept(fleet, fleet->gpus[i]);
    }
    double spacing = lattice__dependence_factor(&dependence);
    for (size_t i = 0; i < count; i++)
        samples[i] = thin_out(fleet, fleet->gpus[i], spacing, values + i * window);

    /* No value is in two rounds, so each may spend what its own values allow. The test is exact,
     * and would use all of that, so some is kept in hand. */
    double allowed = fmin(fleet->options.false_alarm_rate * (double)kept, MOST_SIGNIFICANCE);
    double significance = SHARE_SPENT * allowed;
    TRY(lattice_compare_fleet(samples, count, significance, results, error));
    report->anomalies = fleet->anomalies;
    report_round(fleet, results, significance, report);
    fleet->dependence = dependence;
    end_round(fleet);
    return LATTICE_OK;
}

lattice_status lattice_fleet_check(lattice_fleet *fleet, lattice_findings *findings,
                                   lattice_error *error)
{
    TRY(lattice__report_check_call(NULL, 0, findings, error));
    struct report report = { 0 };
    size_t compared = is_round_due(fleet) ? fleet->gpu_count : 0;
    if (compared)
        TRY(run_round(fleet, &report, error));
    *findings = (lattice_findings){ compared, report.anomalies, report.count };
    return LATTICE_OK;
}

static void code_options(struct codec *codec, lattice_fleet_options *options)
{
    lattice__codec_reals(codec, &options->false_alarm_rate, 1);
    lattice__codec_number(codec, &options->window, UINT64_MAX);
}

static void code_values(struct codec *codec, const lattice_fleet *fleet, struct gpu *gpu)
{
    lattice__codec_number(codec, &gpu->added, INT64_MAX);
    lattice__codec_reals(codec, gpu->latest, count_kept(fleet, gpu));
    codec->failed |=
        !gpu->added || !lattice__samples_are_finite(gpu->latest, count_kept(fleet, gpu));
}

lattice_status lattice_fleet_save(const lattice_fleet *fleet, void **bytes, size_t *size,
                                  lattice_error *error)
{
    lattice_fleet *source = (lattice_fleet *)fleet;
    struct codec codec = lattice__codec_create(SAVED_FLEET);
    code_options(&codec, &source->options);
    lattice__codec_number(&codec, &source->samples, INT64_MAX);
    lattice__dependence_code(&codec, &source->dependence);
    lattice__codec_number(&codec, &(uint64_t){ fleet->gpu_count }, MOST_GPUS);
    for (size_t i = 0; i < fleet->gpu_count; i++) {
        lattice__codec_name(&codec, fleet->gpus[i]->name);
        code_values(&codec, fleet, fleet->gpus[i]);
    }
    return lattice__codec_take(&codec, bytes, size, error);
}

lattice_status lattice_fleet_restore(const void *bytes, size_t size, lattice_fleet **out,
                                     lattice_error *error)
{
    if (!out)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "out is NULL");
    struct codec codec;
    lattice_fleet_options options = { .size = sizeof(options) };
    TRY(lattice__codec_open(&codec, SAVED_FLEET, bytes, size, error));
    code_options(&codec, &options);
    OWNED(lattice_fleet_free) lattice_fleet *fleet = NULL;
    TRY(lattice__codec_check(&codec, lattice_fleet_new(&options, &fleet, error), error));
    uint64_t count = 0;
    lattice__codec_number(&codec, &fleet->samples, INT64_MAX);
    lattice__dependence_code(&codec, &fleet->dependence);
    lattice__codec_number(&codec, &count, MOST_GPUS);
    for (uint64_t i = 0; i < count; i++) {
        char name[LATTICE_SOURCE_BYTES] = "";
        struct gpu *gpu = NULL;
        lattice__codec_name(&codec, name);
        TRY(lattice__codec_check(&codec, find_or_add(fleet, name, &gpu, error), error));
        code_values(&codec, fleet, gpu);
    }
    TRY(lattice__codec_close(&codec, error));
    *out = MOVE(fleet);
    return LATTICE_OK;
}
