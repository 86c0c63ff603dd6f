/* The plots of a report. A run that was read from a summary is in none of them. */
#include <math.h>
#include <stdio.h>

#include "base/memory.h"
#include "core/replay/chart.h"
#include "core/replay/report.h"

enum {
    WIDE = 1060,
    NARROW = 510,
    MOST_BINS = 7,
    WAIT_POINTS = 160,
};

struct bins {
    const char *title, *caption;
    double (*value_of)(const lattice_replay_job *job);
    struct {
        double most;
        const char *label;
    } each[MOST_BINS];
};

static double busy_percent(const lattice_replay_sample *sample)
{
    return sample->up_nodes > 0 ? 100 * sample->busy_nodes / sample->up_nodes : 0;
}

static double waiting_jobs(const lattice_replay_sample *sample)
{
    return sample->waiting_jobs;
}

static struct lattice__axis time_axis(double seconds)
{
    struct lattice__axis axis = seconds > 4 * 86400  ? lattice__axis_linear(seconds, 86400, " d")
                                : seconds > 4 * 3600 ? lattice__axis_linear(seconds, 3600, " h")
                                : seconds > 4 * 60   ? lattice__axis_linear(seconds, 60, " min")
                                                     : lattice__axis_linear(seconds, 1, " s");
    axis.most = seconds;
    return axis;
}

static void plot_over_time(struct lattice__buffer *out, const struct lattice__runs *runs,
                           double (*value_of)(const lattice_replay_sample *), const char *title,
                           const char *caption)
{
    bool is_percent = value_of == busy_percent;
    double seconds = 0.001, most = is_percent ? 100 : 1;
    for (size_t i = 0; i < runs->count; i++) {
        const lattice_replay *run = runs->all[i];
        for (size_t k = 0; !is_percent && k < run->sample_count; k++)
            most = fmax(most, value_of(&run->samples[k]));
        if (run->sample_count)
            seconds = fmax(seconds, run->measures[LATTICE_MEASURE_MAKESPAN]);
    }
    struct lattice__chart chart = { out, WIDE, 210, time_axis(seconds),
                                    lattice__axis_linear(most, 1, is_percent ? "%" : "") };
    lattice__chart_begin(&chart, title, caption);
    for (size_t i = 0; i < runs->count; i++) {
        const lattice_replay *run = runs->all[i];
        struct lattice__point points[SAMPLE_COUNT];
        for (size_t k = 0; k < run->sample_count; k++) {
            double ms = (double)(run->samples[k].time_ms - run->samples->time_ms);
            points[k] = (struct lattice__point){ ms / 1000, value_of(&run->samples[k]) };
        }
        lattice__chart_line(&chart, runs->count - 1 - i, points, run->sample_count);
    }
    lattice__chart_end(&chart);
}

static void plot_waits_of(const struct lattice__chart *chart, size_t series,
                          const lattice_replay *run)
{
    size_t count, started = 0;
    OWNED(lattice_free) uint64_t *waits = lattice__replay_sort_waits(run, -1, &count);
    chart->out->failed |= !waits;
    if (!waits || count == 0)
        return;
    struct lattice__point points[WAIT_POINTS];
    for (size_t i = 0; i < WAIT_POINTS; i++) {
        double seconds = pow(chart->x.most, (double)i / (WAIT_POINTS - 1));
        while (started < count && (double)waits[started] / 1000 <= seconds)
            started++;
        points[i] = (struct lattice__point){ seconds, 100 * (double)started / (double)count };
    }
    lattice__chart_line(chart, series, points, WAIT_POINTS);
}

static void plot_waits(struct lattice__buffer *out, const struct lattice__runs *runs)
{
    struct lattice__chart chart = { out,
                                    WIDE,
                                    230,
                                    { .least = 1, .most = 60, .is_logarithmic = true },
                                    lattice__axis_linear(100, 1, "%") };
    static const double ticks[] = { 1, 10, 60, 600, 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400 };
    static const char *const labels[] = { "1 s", "10 s", "1 min", "10 min", "1 h",
                                          "6 h", "1 d",  "7 d",   "30 d" };
    for (size_t i = 0; i < ARRAY_LENGTH(ticks); i++)
        lattice__axis_add_tick(&chart.x, ticks[i], labels[i]);
    for (size_t i = 0; i < runs->count; i++) {
        if (runs->all[i]->job_count)
            chart.x.most =
                fmax(chart.x.most, 1.1 * runs->all[i]->measures[LATTICE_MEASURE_MAX_WAIT]);
    }
    lattice__chart_begin(&chart, "Waits",
                         "The part of the jobs that waited no longer. Higher is better.");
    for (size_t i = 0; i < runs->count; i++)
        plot_waits_of(&chart, runs->count - 1 - i, runs->all[i]);
    lattice__chart_end(&chart);
}

static double nodes_of(const lattice_replay_job *job)
{
    return job->nodes;
}

static double minutes_of(const lattice_replay_job *job)
{
    return (double)job->run_ms / MINUTE_MS;
}

static void plot_slowdowns(struct lattice__buffer *out, const struct lattice__runs *runs,
                           const struct bins *bins)
{
    double sums[MOST_RUNS][MOST_BINS] = { 0 }, jobs[MOST_RUNS][MOST_BINS] = { 0 };
    double most = 1, drawn_runs = 0;
    bool is_used[MOST_BINS] = { 0 };
    for (size_t i = 0; i < runs->count; i++) {
        const lattice_replay *run = runs->all[i];
        drawn_runs += run->job_count > 0;
        for (size_t k = 0; k < run->job_count; k++) {
            size_t bin = 0;
            while (bin < MOST_BINS - 1 && bins->value_of(&run->jobs[k]) > bins->each[bin].most)
                bin++;
            sums[i][bin] += run->jobs[k].bounded_slowdown;
            jobs[i][bin]++;
            is_used[bin] = true;
        }
        for (size_t bin = 0; bin < MOST_BINS; bin++)
            most = fmax(most, sums[i][bin] / fmax(jobs[i][bin], 1));
    }

    struct lattice__chart chart = { out, NARROW, 230, { 0 }, lattice__axis_logarithmic(0.7, most) };
    double middles[MOST_BINS] = { 0 }, width = 0.72 / fmax(drawn_runs, 1);
    for (size_t bin = 0; bin < MOST_BINS; bin++) {
        if (!is_used[bin])
            continue;
        middles[bin] = chart.x.most++ + 0.5;
        lattice__axis_add_tick(&chart.x, middles[bin], bins->each[bin].label);
    }
    lattice__chart_begin(&chart, bins->title, bins->caption);
    for (size_t i = 0, place = 0; i<runs->count; place += runs->all[i++]->job_count> 0) {
        for (size_t bin = 0; bin < MOST_BINS; bin++) {
            if (jobs[i][bin] == 0)
                continue;
            double mean = sums[i][bin] / jobs[i][bin],
                   left = middles[bin] - 0.36 + (double)place * width;
            char tip[200];
            snprintf(tip, sizeof(tip), "%.80s: %s, of %s jobs", runs->all[i]->name,
                     lattice__figure(mean, UNIT_NUMBER).text,
                     lattice__figure(jobs[i][bin], UNIT_COUNT).text);
            lattice__chart_bar(&chart, runs->count - 1 - i, left, left + 0.92 * width, mean, tip);
        }
    }
    lattice__chart_end(&chart);
}

void lattice__write_plots(struct lattice__buffer *out, const struct lattice__runs *runs)
{
    static const struct bins by_size = {
        "Slowdown by size",
        "Mean bounded slowdown, by nodes. Lower is better.",
        nodes_of,
        { { 1, "1" },
          { 4, "2-4" },
          { 16, "5-16" },
          { 64, "17-64" },
          { 256, "65-256" },
          { 1024, "257-1,024" },
          { 0, "more" } },
    };
    static const struct bins by_length = {
        "Slowdown by length",
        "The same, by run time up to each bound.",
        minutes_of,
        { { 1, "1 min" },
          { 10, "10 min" },
          { 60, "1 h" },
          { 240, "4 h" },
          { 720, "12 h" },
          { 1440, "1 d" },
          { 0, "more" } },
    };
    plot_over_time(out, runs, busy_percent, "Utilization",
                   "The part of the working nodes that is busy, from the first submission on.");
    plot_over_time(out, runs, waiting_jobs, "Queue", "Jobs that wait.");
    plot_waits(out, runs);
    plot_slowdowns(out, runs, &by_size);
    plot_slowdowns(out, runs, &by_length);
}
