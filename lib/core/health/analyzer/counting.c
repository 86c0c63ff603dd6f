/* Turns matches into occurrences. Events may come late, or out of order. */
#include "core/health/analyzer/model.h"

#define LINGERING_MS (3 * HOUR_MS)

static bool is_copy(const struct rule_tally *tally, const struct sighting *sighting)
{
    const struct lattice__pattern *pattern = &sighting->rule->pattern;
    uint64_t time_ms = sighting->time_ms;
    if (time_ms >= tally->last_ms)
        return tally->is_open && (pattern->kind == LATTICE__PATTERN_FLAP ||
                                  time_ms - tally->last_ms <= pattern->burst_ms ||
                                  (sighting->is_lingering && tally->lingering_ms &&
                                   time_ms - tally->lingering_ms <= LINGERING_MS));
    if (pattern->kind == LATTICE__PATTERN_FLAP || !tally->count ||
        time_ms >= tally->history[tally->count - 1])
        return true;
    for (size_t i = 0; i < tally->count; i++) {
        if (GREATER(time_ms, tally->history[i]) - LESSER(time_ms, tally->history[i]) <=
            pattern->burst_ms)
            return true;
    }
    return false;
}

static void remember(struct rule_tally *tally, uint64_t time_ms)
{
    if (tally->count == MOST_OCCURRENCES)
        memmove(tally->history, tally->history + 1, --tally->count * sizeof(*tally->history));
    size_t at = tally->count++;
    for (; at > 0 && tally->history[at - 1] > time_ms; at--)
        tally->history[at] = tally->history[at - 1];
    tally->history[at] = time_ms;
}

static void drop_old(struct rule_tally *tally, uint64_t window_ms)
{
    uint32_t old = 0;
    while (old < tally->count && tally->history[old] + window_ms < tally->last_ms)
        old++;
    tally->count -= old;
    memmove(tally->history, tally->history + old, tally->count * sizeof(*tally->history));
}

/* A burst is timed from its start. Otherwise a rate would seem to fall as copies ran together. */
static bool count_in_slices(struct rule_tally *tally, const struct sighting *sighting)
{
    const struct lattice__pattern *pattern = &sighting->rule->pattern;
    if (tally->last_ms && sighting->time_ms < tally->last_ms + pattern->burst_ms)
        return false;
    uint64_t slice_ms = pattern->window_ms / SLICES_IN_A_WINDOW;
    uint64_t passed = sighting->time_ms / slice_ms - tally->last_ms / slice_ms;
    for (size_t i = TREND_SLICES; i-- > 0;)
        tally->history[i] = i >= passed ? tally->history[i - passed] : 0;
    tally->history[0]++;
    tally->count = TREND_SLICES;
    while (!tally->history[tally->count - 1])
        tally->count--;
    tally->last_ms = sighting->time_ms;
    tally->expires_ms = sighting->now_ms + 3 * pattern->window_ms;
    return true;
}

bool lattice__tally_count(struct rule_tally *tally, const struct sighting *sighting)
{
    const struct lattice__pattern *pattern = &sighting->rule->pattern;
    if (pattern->kind == LATTICE__PATTERN_TREND)
        return count_in_slices(tally, sighting);
    bool is_new = !is_copy(tally, sighting);
    if (is_new && pattern->kind != LATTICE__PATTERN_RACK)
        remember(tally, sighting->time_ms);
    if (sighting->time_ms >= tally->last_ms) {
        tally->last_ms = sighting->time_ms;
        tally->lingering_ms = sighting->is_lingering ? sighting->time_ms : tally->lingering_ms;
        tally->expires_ms = sighting->now_ms + pattern->window_ms;
        tally->origin = lattice__origin_of(sighting->event);
        tally->is_open = true;
    }
    drop_old(tally, pattern->window_ms);
    return is_new;
}

/* The first and the last must differ by four standard deviations, so that chance seldom does it.
 */
bool lattice__tally_is_rising(const struct rule_tally *tally, uint32_t least, uint64_t sums[3])
{
    sums[0] = sums[1] = sums[2] = 0;
    for (size_t i = 0; i < LESSER(tally->count, TREND_SLICES); i++)
        sums[2 - i / SLICES_IN_A_WINDOW] += tally->history[i];
    uint64_t rise = sums[2] - sums[0];
    return sums[0] > 0 && sums[1] > sums[0] && 4 * sums[2] >= 5 * sums[1] && sums[2] >= least &&
           rise * rise >= 16 * (sums[0] + sums[2]);
}
