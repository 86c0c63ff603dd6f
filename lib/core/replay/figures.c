#include "core/replay/figures.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static struct lattice__figure print(double value, int decimals, bool is_grouped, const char *suffix)
{
    char digits[24];
    uint64_t scaled = (uint64_t)fmin(round(fabs(value) * pow(10, decimals)), 1e18);
    int length = snprintf(digits, sizeof(digits), "%0*" PRIu64, decimals + 1, scaled);
    struct lattice__figure figure;
    char *next = figure.text;
    if (value < 0 && scaled)
        *next++ = '-';
    for (int i = 0, before_point = length - decimals; i < length; i++, before_point--) {
        if (before_point == 0)
            *next++ = '.';
        else if (is_grouped && i > 0 && before_point > 0 && before_point % 3 == 0)
            *next++ = ',';
        *next++ = digits[i];
    }
    snprintf(next, 8, "%s", suffix);
    return figure;
}

struct lattice__figure lattice__decimal(double value, int decimals)
{
    struct lattice__figure figure = print(value, decimals, false, "");
    char *end = strchr(figure.text, '\0');
    while (decimals > 0 && end[-1] == '0')
        end--;
    end[end[-1] == '.' ? -1 : 0] = '\0';
    return figure;
}

static struct lattice__figure print_duration(double seconds)
{
    if (seconds < 120)
        return print(seconds, seconds < 10 && seconds != floor(seconds), true, " s");
    if (seconds < 2 * 3600)
        return print(seconds / 60, seconds < 600, true, " min");
    if (seconds < 2 * 86400)
        return print(seconds / 3600, 1, true, " h");
    return print(seconds / 86400, 1, true, " d");
}

struct lattice__figure lattice__figure(double value, enum lattice__unit unit)
{
    if (isnan(value))
        return (struct lattice__figure){ "-" };
    switch (unit) {
    case UNIT_SECONDS:
        return print_duration(value);
    case UNIT_PART:
        return print(100 * value, 1, true, "%");
    case UNIT_NUMBER:
        return print(value, value == 0 || value >= 1000 ? 0 : value < 1 ? 3 : 2, true, "");
    default:
        return print(value, 0, true, "");
    }
}

struct lattice__figure lattice__figure_change(double value, double baseline)
{
    struct lattice__figure change = { "" };
    double percent = 100 * (value / baseline - 1);
    if (baseline > 0 && fabs(percent) >= 0.05)
        snprintf(change.text, sizeof(change.text), "%c%.40s", percent > 0 ? '+' : '-',
                 print(fabs(percent), fabs(percent) < 9.95, true, "%").text);
    return change;
}
