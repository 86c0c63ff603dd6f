/* What a detector does with each value. */
#include <math.h>
#include <string.h>

#include "core/monitor/bounds.h"
#include "core/monitor/detector.h"

enum {
    TAIL_VALUES = 32,
    REVIEW_PERIOD = 64, /* Values between estimates of the tail and of dependence. */
    NEIGHBOURS = 16,    /* Frequencies on each side that give a peak's background. */
};

#define SQRT_3 1.7320508075688772
#define LN_2 0.6931471805599453
/* A spike is also this many times further out than any value yet. */
#define RECORD_FACTOR 3
/* A slower chart would outlast the history. */
#define MOST_SLOWING 5

static bool is_on(const lattice_detector *detector, lattice_check check)
{
    return detector->options.checks & check;
}

static bool is_watching(const lattice_detector *detector, lattice_check check)
{
    return is_on(detector, check) && detector->learned.ranked > detector->options.warmup;
}

/* Each check gets an equal share of the rate, and spends it evenly on the tests that it makes. */
lattice_status lattice__detector_set_limits(lattice_detector *detector, double rate,
                                            lattice_error *error)
{
    const lattice_detector_options *options = &detector->options;
    double share = rate / __builtin_popcount(options->checks);
    detector->limits.spike_chance = share;
    detector->limits.chart = 2 * lattice__gamma_limit(0.5, share);
    /* n times the divergence of n draws over k bins is bounded like Gamma(k - 1). */
    detector->limits.divergence =
        lattice__gamma_limit(RANK_BINS - 1, share * (double)options->divergence_window);
    detector->limits.spectrum = lattice__gamma_limit(1, 2 * share);

    double settled_variance = options->smoothing / (2 - options->smoothing);
    if (is_on(detector, LATTICE_CHECK_LEVEL | LATTICE_CHECK_SPREAD) &&
        sqrt(detector->limits.chart * settled_variance) >= SQRT_3)
        return lattice__fail(
            error, LATTICE_ERR_INVALID, "Give a smaller smoothing, or a higher rate.",
            "with a smoothing of %g, no shift could reach the limit for a false-alarm rate of %g",
            options->smoothing, options->false_alarm_rate);
    return LATTICE_OK;
}

/* The values up to this one should not outlast the history. */
static void mark_range_stale(lattice_detector *detector)
{
    detector->learned.stale_until = detector->learned.ranked + 1 + detector->options.history / 2;
}

/* Says whether a finding is new, and holds back the next until there has been none for a while. */
static bool starts_episode(lattice_detector *detector, uint64_t *until)
{
    mark_range_stale(detector);
    bool is_new = detector->learned.ranked > *until;
    *until = detector->learned.ranked + detector->options.history / 2;
    return is_new;
}

/* Spikes */

/* The range is otherwise kept for good, for the sake of rare values. What a change or a run of
 * spikes has added to it would then hide every later spike. */
static void renew_stale_range(lattice_detector *detector)
{
    struct learned *learned = &detector->learned;
    if (!learned->stale_until || learned->ranked < learned->stale_until)
        return;
    const double *sorted = lattice__ranking_sorted(&detector->history);
    learned->lowest = sorted[0];
    learned->highest = sorted[detector->history.count - 1];
    learned->stale_until = 0;
}

static void estimate_tail(lattice_detector *detector)
{
    struct learned *learned = &detector->learned;
    struct ranking *history = &detector->history;
    learned->reach = 0;
    if (history->count / 2 < TAIL_VALUES)
        return;
    learned->centre = lattice__ranking_usual(history).median;
    const double *low = lattice__ranking_sorted(history), *high = low + history->count - 1;
    double logs[TAIL_VALUES + 1];
    for (size_t i = 0; i <= TAIL_VALUES; i++) {
        double distance = learned->centre - *low > *high - learned->centre
                              ? learned->centre - *low++
                              : *high-- - learned->centre;
        if (distance <= 0)
            return; /* The series is all but constant, and has no tail to go by. */
        logs[i] = log(distance);
    }
    learned->reach =
        exp(lattice__tail_limit(logs, TAIL_VALUES, history->count, detector->limits.spike_chance));
}

/* Gives the value to remember. A spike is cut to the limit, so that it hides few later ones. */
static double check_spike(lattice_detector *detector, double value, struct report *report)
{
    struct learned *learned = &detector->learned;
    double record = GREATER(learned->highest - learned->centre, learned->centre - learned->lowest);
    double limit = GREATER(learned->reach, RECORD_FACTOR * record);
    double distance = fabs(value - learned->centre);
    if (learned->ranked < detector->options.warmup || !(learned->reach > 0 && distance > limit)) {
        learned->spike_run = 0;
        return value;
    }
    if (learned->spike_run++) {
        mark_range_stale(detector);
    } else {
        lattice_anomaly facts = { .kind = LATTICE_ANOMALY_SPIKE,
                                  .sample = detector->samples,
                                  .value = value,
                                  .baseline = learned->centre,
                                  .statistic = distance,
                                  .limit = limit };
        lattice__report_add(report, detector->name, facts,
                            "%s is %.4g, far outside its usual range of %.4g to %.4g",
                            detector->name, value, learned->lowest, learned->highest);
    }
    return learned->centre + (value > learned->centre ? limit : -limit);
}

/* Level and spread */

static lattice_anomaly judge_chart(const lattice_detector *detector, const struct chart *chart)
{
    double variance = chart->variance * chart->widening;
    return (lattice_anomaly){ .sample = detector->samples,
                              .statistic = fabs(chart->average) / sqrt(variance),
                              .limit = sqrt(detector->limits.chart) };
}

static bool is_beyond(const lattice_detector *detector, const struct chart *chart, double share)
{
    return chart->average * chart->average >
           share * share * detector->limits.chart * chart->variance * chart->widening;
}

/* A shift lasts until the chart has stayed within half of its limit for a while. */
static void check_level(lattice_detector *detector, struct report *report)
{
    struct learned *learned = &detector->learned;
    bool is_known = learned->ranked <= learned->shift_until;
    if (!is_beyond(detector, &learned->level, is_known ? 0.5 : 1))
        return;
    starts_episode(detector, &learned->change_until);
    learned->shift_until = learned->ranked + detector->options.history / 8;
    if (is_known)
        return;
    bool has_risen = learned->level.average > 0;
    lattice_anomaly facts = judge_chart(detector, &learned->level);
    facts.kind = LATTICE_ANOMALY_SHIFT;
    if (detector->is_entropy)
        facts.kind =
            has_risen ? LATTICE_ANOMALY_ENTROPY_EXPLOSION : LATTICE_ANOMALY_ENTROPY_COLLAPSE;
    facts.value = lattice__ranking_recent(&detector->history).median;
    facts.baseline = lattice__ranking_usual(&detector->history).median;
    lattice__report_add(report, detector->name, facts,
                        "%s has %s: its median is now %.4g, and was %.4g", detector->name,
                        has_risen ? "risen" : "fallen", facts.value, facts.baseline);
}

static void check_spread(lattice_detector *detector, struct report *report)
{
    struct learned *learned = &detector->learned;
    if (!is_beyond(detector, &learned->spread, 1) ||
        !starts_episode(detector, &learned->change_until))
        return;
    lattice_anomaly facts = judge_chart(detector, &learned->spread);
    facts.kind = LATTICE_ANOMALY_SPREAD;
    facts.value = lattice__ranking_recent(&detector->history).quartile_range;
    facts.baseline = lattice__ranking_usual(&detector->history).quartile_range;
    lattice__report_add(report, detector->name, facts,
                        "%s now lies %s its usual median: its interquartile range is %.4g, and was "
                        "%.4g",
                        detector->name, learned->spread.average > 0 ? "further from" : "closer to",
                        facts.value, facts.baseline);
}

/* Scores are bounded, so a limit that only widened would soon be out of reach. Correlated scores
 * are averaged for longer instead. */
static void add_score(const lattice_detector *detector, struct chart *chart, double score)
{
    double weight = detector->options.smoothing / LESSER(chart->widening, MOST_SLOWING);
    chart->average += weight * (score - chart->average);
    chart->variance = (1 - weight) * (1 - weight) * chart->variance + weight * weight;
    lattice__dependence_add(&chart->dependence, detector->learned.ranked, score);
}

/* With v uniform on [-1, 1], both v (Wilcoxon) and 2|v| - 1 (Ansari and Bradley) are too. Each
 * score is the mean over the rank's span. */
static void add_scores(lattice_detector *detector, struct rank rank)
{
    struct learned *learned = &detector->learned;
    double low = 2 * rank.low - 1, high = 2 * rank.high - 1;
    double level = SQRT_3 * (low + high) / 2;
    double spread = SQRT_3 * ((high * fabs(high) - low * fabs(low)) / (high - low) - 1);
    add_score(detector, &learned->level, level);
    add_score(detector, &learned->spread, spread);
    if (detector->window)
        detector->window[learned->ranked % detector->options.spectrum_window].real = level;
}

/* Divergence */

static void add_to_bins(double *bins, struct rank rank)
{
    double low = rank.low * RANK_BINS, high = rank.high * RANK_BINS;
    for (int bin = (int)low; bin < high; bin++)
        bins[bin] += (LESSER(high, bin + 1) - GREATER(low, bin)) / (high - low);
}

/* A near-Gaussian kernel, reflected at the ends. It keeps a uniform histogram uniform, so it can
 * only lower the divergence, and the limit still holds. */
static void smooth_bins(double *bins)
{
    for (int round = 0; round < 2; round++) {
        double before = bins[0];
        for (int bin = 0; bin < RANK_BINS; bin++) {
            double own = bins[bin];
            bins[bin] = (before + 2 * own + bins[LESSER(bin + 1, RANK_BINS - 1)]) / 4;
            before = own;
        }
    }
}

static void check_divergence(lattice_detector *detector, struct report *report)
{
    struct learned *learned = &detector->learned;
    if (detector->options.estimator == LATTICE_ESTIMATOR_KDE)
        smooth_bins(learned->bins);
    double count = (double)detector->options.divergence_window, nats = 0;
    for (int bin = 0; bin < RANK_BINS; bin++) {
        double share = learned->bins[bin] / count;
        nats += share > 0 ? share * log(share * RANK_BINS) : 0;
    }
    double widening = GREATER(learned->level.widening, learned->spread.widening);
    double limit = detector->limits.divergence * widening / count;
    if (nats <= limit || !starts_episode(detector, &learned->change_until))
        return;
    lattice_anomaly facts = { .kind = LATTICE_ANOMALY_DIVERGENCE,
                              .sample = detector->samples,
                              .value = lattice__ranking_recent(&detector->history).median,
                              .baseline = lattice__ranking_usual(&detector->history).median,
                              .statistic = nats,
                              .limit = limit };
    lattice__report_add(report, detector->name, facts,
                        "%s has another distribution: its last %.0f values diverge by %.3g nats",
                        detector->name, count, nats);
}

/* Spectrum */

/* Correlation raises whole bands, and a period one frequency. */
static double find_background(const struct phasor *powers, size_t last, size_t peak)
{
    double around[2 * NEIGHBOURS + 1];
    size_t side = LESSER(peak - 1, NEIGHBOURS), count = 0;
    for (size_t i = peak - side; i <= LESSER(peak + side, last); i++)
        around[count++] = powers[i].real;
    double estimate = lattice__samples_median(around, count) / LN_2;
    return GREATER(1, 2 * estimate - 1);
}

static void check_spectrum(lattice_detector *detector, struct report *report)
{
    struct phasor *window = detector->window;
    size_t count = detector->options.spectrum_window, last = count / 2, peak = 0;
    lattice__fourier_transform(window, count);
    for (size_t i = 1; i <= last; i++) {
        double power = window[i].real * window[i].real + window[i].imaginary * window[i].imaginary;
        /* The last frequency has no imaginary part, so its real part varies twice as much. */
        window[i].real = power / (double)(i == last ? 2 * count : count);
    }
    double strongest = detector->limits.spectrum;
    for (size_t i = 1; i <= last; i++) {
        if (window[i].real <= strongest)
            continue;
        double strength = window[i].real / find_background(window, last, i);
        if (strength > strongest) {
            strongest = strength;
            peak = i;
        }
    }
    if (!peak || !starts_episode(detector, &detector->learned.period_until))
        return;
    lattice_anomaly facts = { .kind = LATTICE_ANOMALY_PERIODIC,
                              .sample = detector->samples,
                              .value = (double)count / (double)peak,
                              .baseline = NAN,
                              .statistic = strongest,
                              .limit = detector->limits.spectrum };
    lattice__report_add(report, detector->name, facts,
                        "%s oscillates with a period of %.4g samples", detector->name, facts.value);
}

/* The whole */

static void end_windows(lattice_detector *detector, struct report *report)
{
    struct learned *learned = &detector->learned;
    if (!(learned->ranked & (detector->options.divergence_window - 1))) {
        if (is_watching(detector, LATTICE_CHECK_DIVERGENCE))
            check_divergence(detector, report);
        memset(learned->bins, 0, sizeof(learned->bins));
    }
    if (detector->window && !(learned->ranked & (detector->options.spectrum_window - 1))) {
        if (is_watching(detector, LATTICE_CHECK_SPECTRUM))
            check_spectrum(detector, report);
        memset(detector->window, 0, detector->options.spectrum_window * sizeof(*detector->window));
    }
    if (detector->history.count == detector->options.history) {
        lattice__ranking_keep(&detector->history, detector->options.history / 2);
        renew_stale_range(detector);
        learned->level.average = learned->level.variance = 0;
        learned->spread.average = learned->spread.variance = 0;
    }
}

void lattice__detector_observe(lattice_detector *detector, double value, struct report *report)
{
    struct learned *learned = &detector->learned;
    if (lattice__report_non_finite(report, detector->name, detector->samples, value,
                                   &learned->non_finite_run))
        return;
    if (learned->ranked % REVIEW_PERIOD == 0) {
        if (is_on(detector, LATTICE_CHECK_SPIKES))
            estimate_tail(detector);
        learned->level.widening = lattice__dependence_factor(&learned->level.dependence);
        learned->spread.widening = lattice__dependence_factor(&learned->spread.dependence);
    }
    value = check_spike(detector, value, report);
    learned->lowest = learned->ranked ? LESSER(learned->lowest, value) : value;
    learned->highest = learned->ranked ? GREATER(learned->highest, value) : value;

    struct rank rank = lattice__ranking_add(&detector->history, value);
    add_scores(detector, rank);
    add_to_bins(learned->bins, rank);
    learned->ranked++;
    if (is_watching(detector, LATTICE_CHECK_LEVEL))
        check_level(detector, report);
    if (is_watching(detector, LATTICE_CHECK_SPREAD))
        check_spread(detector, report);
    end_windows(detector, report);
}
