#include "core/replay/chart.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum {
    LEFT_MARGIN = 54,
    RIGHT_MARGIN = 20,
    TOP_MARGIN = 10,
    BOTTOM_MARGIN = 26,
};

#define PIXELS(value) lattice__decimal(value, 1).text

void lattice__write_markup_text(struct lattice__buffer *out, const char *text)
{
    while (*text) {
        size_t size = strcspn(text, "<>&\"'");
        lattice__buffer_append(out, text, size);
        text += size;
        if (*text)
            lattice__buffer_format(out, "&#%d;", *text++);
    }
}

void lattice__axis_add_tick(struct lattice__axis *axis, double value, const char *label)
{
    if (axis->tick_count == MOST_TICKS)
        return;
    snprintf(axis->labels[axis->tick_count].text, sizeof(axis->labels->text), "%s", label);
    axis->ticks[axis->tick_count++] = value;
}

static struct lattice__figure label_of(double value)
{
    return value >= 1000 ? lattice__figure(value, UNIT_COUNT) : lattice__decimal(value, 2);
}

struct lattice__axis lattice__axis_linear(double most, double unit, const char *suffix)
{
    static const double multiples[] = { 2, 2.5, 2 };
    double step = 0.1, units = fmax(most / unit, 0.5);
    for (size_t i = 0; step * 6 < units; i++)
        step *= multiples[i % 3];
    int steps = (int)ceil(units / step - 1e-9);
    struct lattice__axis axis = { .most = steps * step * unit };
    for (int i = 0; i <= steps; i++) {
        char label[sizeof(axis.labels->text)];
        snprintf(label, sizeof(label), "%.32s%s", label_of(i * step).text, i ? suffix : "");
        lattice__axis_add_tick(&axis, i * step * unit, label);
    }
    return axis;
}

struct lattice__axis lattice__axis_logarithmic(double least, double most)
{
    struct lattice__axis axis = { .least = least, .most = 1, .is_logarithmic = true };
    lattice__axis_add_tick(&axis, 1, "1");
    do {
        axis.most *= 10;
        lattice__axis_add_tick(&axis, axis.most, label_of(axis.most).text);
    } while (axis.most < most);
    return axis;
}

static double part_along(const struct lattice__axis *axis, double value)
{
    value = fmin(fmax(value, axis->least), axis->most);
    return axis->is_logarithmic ? log(value / axis->least) / log(axis->most / axis->least)
                                : (value - axis->least) / (axis->most - axis->least);
}

static double across(const struct lattice__chart *chart, double x)
{
    return LEFT_MARGIN + part_along(&chart->x, x) * (chart->width - LEFT_MARGIN - RIGHT_MARGIN);
}

static double down(const struct lattice__chart *chart, double y)
{
    double bottom = chart->height - BOTTOM_MARGIN;
    return bottom - part_along(&chart->y, y) * (bottom - TOP_MARGIN);
}

static void write_label(const struct lattice__chart *chart, const char *axis_name, double x,
                        double y, const char *label)
{
    lattice__buffer_format(chart->out, "<text class=\"%s\" x=\"%s\" y=\"%s\">", axis_name,
                           PIXELS(x), PIXELS(y));
    lattice__write_markup_text(chart->out, label);
    lattice__buffer_append_text(chart->out, "</text>\n");
}

void lattice__chart_begin(const struct lattice__chart *chart, const char *title,
                          const char *caption)
{
    lattice__buffer_format(chart->out,
                           "<figure%s><figcaption><h2>%s</h2><p>%s</p></figcaption>\n"
                           "<svg viewBox=\"0 0 %s %s\" role=\"img\" aria-label=\"%s\">\n",
                           chart->width > 3 * chart->height ? " class=\"wide\"" : "", title,
                           caption, PIXELS(chart->width), PIXELS(chart->height), title);
    for (size_t i = 0; i < chart->y.tick_count; i++) {
        double y = down(chart, chart->y.ticks[i]);
        lattice__buffer_format(chart->out, "<path class=\"grid\" d=\"M%d %sH%s\"/>", LEFT_MARGIN,
                               PIXELS(y), PIXELS(chart->width - RIGHT_MARGIN));
        write_label(chart, "y", LEFT_MARGIN - 8, y + 4, chart->y.labels[i].text);
    }
    for (size_t i = 0; i < chart->x.tick_count && chart->x.ticks[i] <= chart->x.most; i++)
        write_label(chart, "x", across(chart, chart->x.ticks[i]), chart->height - 8,
                    chart->x.labels[i].text);
}

static void write_path(const struct lattice__chart *chart, const char *kind, size_t series,
                       const struct lattice__point *points, size_t count)
{
    lattice__buffer_format(chart->out, "<path class=\"%s s%zu\" d=\"", kind, series);
    for (size_t i = 0; i < count; i++)
        lattice__buffer_format(chart->out, "%c%s %s", i ? 'L' : 'M',
                               PIXELS(across(chart, points[i].x)),
                               PIXELS(down(chart, points[i].y)));
}

void lattice__chart_line(const struct lattice__chart *chart, size_t series,
                         const struct lattice__point *points, size_t count)
{
    if (count == 0)
        return;
    if (series == 0) {
        write_path(chart, "area", series, points, count);
        lattice__buffer_format(chart->out, "V%sH%sZ\"/>\n", PIXELS(down(chart, chart->y.least)),
                               PIXELS(across(chart, points->x)));
    }
    write_path(chart, "line", series, points, count);
    lattice__buffer_append_text(chart->out, "\"/>\n");
}

void lattice__chart_bar(const struct lattice__chart *chart, size_t series, double left,
                        double right, double value, const char *tip)
{
    double x = across(chart, left), y = down(chart, value);
    lattice__buffer_format(chart->out,
                           "<rect class=\"s%zu\" x=\"%s\" y=\"%s\" width=\"%s\" height=\"%s\" "
                           "rx=\"1.5\"><title>",
                           series, PIXELS(x), PIXELS(y), PIXELS(across(chart, right) - x),
                           PIXELS(down(chart, chart->y.least) - y));
    lattice__write_markup_text(chart->out, tip);
    lattice__buffer_append_text(chart->out, "</title></rect>\n");
}

void lattice__chart_end(const struct lattice__chart *chart)
{
    lattice__buffer_append_text(chart->out, "</svg></figure>\n");
}
