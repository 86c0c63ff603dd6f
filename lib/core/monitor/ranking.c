#include "core/monitor/ranking.h"

#include <stdbool.h>
#include <string.h>

#include "base/macros.h"
#include "core/monitor/samples.h"

enum {
    RECENT_VALUES = 48,
    MOST_UNMERGED = 64,
};

/* Written so that it compiles without branches, which random values would mispredict. */
static inline size_t count_before(const double *sorted, size_t left, double value, bool with_equals)
{
    const double *first = sorted;
    if (!left)
        return 0;
    for (; left > 1; left -= left / 2)
        first += (left / 2) * (with_equals ? first[left / 2] <= value : first[left / 2] < value);
    return (size_t)(first - sorted) + (with_equals ? *first <= value : *first < value);
}

/* Where a value's equals start and end. */
struct span {
    size_t start, end;
};

static struct span find_equals(const double *sorted, size_t count, double value)
{
    size_t end = count_before(sorted, count, value, true);
    bool is_tied = end && sorted[end - 1] == value;
    return (struct span){ is_tied ? count_before(sorted, end, value, false) : end, end };
}

const double *lattice__ranking_sorted(struct ranking *history)
{
    double *sorted = history->sorted, unmerged[MOST_UNMERGED];
    size_t end = history->merged, left = history->count - end;
    memcpy(unmerged, sorted + end, left * sizeof(double));
    for (; left; left--) {
        size_t place = count_before(sorted, end, unmerged[left - 1], true);
        memmove(sorted + place + left, sorted + place, (end - place) * sizeof(double));
        sorted[place + left - 1] = unmerged[left - 1];
        end = place;
    }
    history->merged = history->count;
    return sorted;
}

struct rank lattice__ranking_add(struct ranking *history, double value)
{
    if (history->count - history->merged == MOST_UNMERGED)
        lattice__ranking_sorted(history);
    double *unmerged = history->sorted + history->merged;
    size_t unmerged_count = history->count - history->merged;
    struct span older = find_equals(history->sorted, history->merged, value);
    struct span newer = find_equals(unmerged, unmerged_count, value);
    memmove(unmerged + newer.end + 1, unmerged + newer.end,
            (unmerged_count - newer.end) * sizeof(value));
    unmerged[newer.end] = history->arrived[history->count++] = value;
    double count = (double)history->count;
    return (struct rank){ (double)(older.start + newer.start) / count,
                          (double)(older.end + newer.end + 1) / count };
}

void lattice__ranking_keep(struct ranking *history, size_t count)
{
    memmove(history->arrived, history->arrived + history->count - count, count * sizeof(double));
    memcpy(history->sorted, history->arrived, count * sizeof(double));
    lattice__samples_sort(history->sorted, count);
    history->count = history->merged = count;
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

struct summary lattice__ranking_usual(struct ranking *history)
{
    return summarize(lattice__ranking_sorted(history), history->count);
}
