/* Charts in SVG, for a page that has the styles of page.c. */
#ifndef LATTICE_REPLAY_CHART_H
#define LATTICE_REPLAY_CHART_H

#include "base/buffer.h"
#include "core/replay/figures.h"

enum {
    MOST_TICKS = 12
};

struct lattice__axis {
    double least, most;
    bool is_logarithmic;
    size_t tick_count;
    double ticks[MOST_TICKS];
    struct lattice__figure labels[MOST_TICKS];
};

struct lattice__chart {
    struct lattice__buffer *out;
    double width, height;
    struct lattice__axis x, y;
};

struct lattice__point {
    double x, y;
};

void lattice__axis_add_tick(struct lattice__axis *axis, double value, const char *label);
/* From 0 to a round number that is at least `most`. Labels count `unit`s, and end with `suffix`. */
struct lattice__axis lattice__axis_linear(double most, double unit, const char *suffix);
/* From `least` to a power of ten that is at least `most`. */
struct lattice__axis lattice__axis_logarithmic(double least, double most);

/* Opens a figure and draws its axes. A `series` is a colour: 0 for the subject, and then others. */
void lattice__chart_begin(const struct lattice__chart *chart, const char *title,
                          const char *caption);
void lattice__chart_line(const struct lattice__chart *chart, size_t series,
                         const struct lattice__point *points, size_t count);
/* `tip` is shown under the pointer. */
void lattice__chart_bar(const struct lattice__chart *chart, size_t series, double left,
                        double right, double value, const char *tip);
void lattice__chart_end(const struct lattice__chart *chart);

/* Appends text so that it stays text, also in an attribute. */
void lattice__write_markup_text(struct lattice__buffer *out, const char *text);

#endif
