#include "core/monitor/ranking.h"

#include <stdbool.h>
#include <string.h>

#include "base/macros.h"
#include "core/monitor/samples.h"

enum {
    RECENT_VALUES = 48
};

/* Written so that it compiles without branches, which random values would mispredict. */
static inline size_t count_before(const struct ranking *history, double value, bool with_equals)
{
    const double *first = history->sorted;
    size_t left = history->count;
    if (!left)
        return 0;
    for (; left > 1; left -= left / 2)
        first += (left / 2) * (with_equals ? first[left / 2] <= value : first[left / 2] < value);
    return (size_t)(first - history->sorted) + (with_equals ? *first <= value : *first < value);
}

struct rank lattice__ranking_add(struct ranking *history, double value)
{
    size_t place = count_before(history, value, true), below = place;
    if (place && history->sorted[place - 1] == value)
        below = count_before(history, value, false);
    memmove(history->sorted + place + 1, history->sorted + place,
            (history->count - place) * sizeof(value));
    history->sorted[place] = history->arrived[history->count++] = value;
    double count = (double)history->count;
    return (struct rank){ (double)below / count, (double)(place + 1) / count };
}

void lattice__ranking_keep(struct ranking *history, size_t count)
{
    memmove(history->arrived, history->arrived + history->count - count, count * sizeof(double));
    memcpy(history->sorted, history->arrived, count * sizeof(double));
    lattice__samples_sort(history->sorted, count);
    history->count = count;
}

static struct summary summarize(const double *sorted, size_t count)
{
    return (struct summary){ sorted[count / 2], sorted[3 * count / 4] - sorted[count / 4] };
}

struct summary lattice__ranking_recent(const struct ranking *history)
{
    double recent[RECENT_VALUES];
    size_t count = LESSER(history->count, RECENT_VALUES);
    memcpy(recent, history->arrived + history->count - count, count * sizeof(double));
    lattice__samples_sort(recent, count);
    return summarize(recent, count);
}

struct summary lattice__ranking_usual(const struct ranking *history)
{
    return summarize(history->sorted, history->count);
}
