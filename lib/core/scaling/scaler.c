#include <math.h>

#include <lattice/scaler.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"

enum {
    MINUTE_MS = 60 * 1000,
    MOST_MISSES = 3,
    MOST_REFUSALS = 3,
    MOST_ALTERNATIONS = 5,
    /* Changes that are more than this many times their least distance apart follow the load. */
    SLOW_SWING = 4,
};

#define LONGEST_TIME_MS (INT64_C(366) * 24 * 60 * MINUTE_MS)

/* For how long something has been true at every evaluation. */
struct streak {
    bool holds;
    uint64_t since_ms;
};

struct lattice_scaler {
    lattice_scaler_options options;
    lattice_scaler_observation last; /* Its `size` is 0 before the first. */
    lattice_scaler_decision decision;
    struct streak high, not_high, low;
    uint32_t misses, refusals;
    uint64_t rest_end_ms;
    int direction; /* Of the last change. */
    uint32_t alternations;
    uint64_t turned_ms;
};

static lattice_status settle_time(int64_t *ms, int usual_minutes, lattice_error *error)
{
    if (*ms > LONGEST_TIME_MS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Times are in milliseconds.",
                             "a window or the cooldown is longer than a year");
    *ms = *ms ? GREATER(*ms, 0) : (int64_t)usual_minutes * MINUTE_MS;
    return LATTICE_OK;
}

static lattice_status settle(lattice_scaler_options *options, lattice_error *error)
{
    options->min_nodes = GREATER(options->min_nodes, 1);
    if (options->down_threshold == 0)
        options->down_threshold = 0.5;
    if (options->max_nodes < options->min_nodes)
        return lattice__fail(error, LATTICE_ERR_INVALID, "",
                             "max_nodes must be at least %u, not %u", options->min_nodes,
                             options->max_nodes);
    if (!isfinite(options->target) || options->target <= 0)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "the target must be a number above 0");
    if (!(options->down_threshold > 0 && options->down_threshold <= 1))
        return lattice__fail(error, LATTICE_ERR_INVALID, "It is a part of the target, such as 0.5.",
                             "the scale-down threshold is not from 0 to 1");
    TRY(settle_time(&options->up_window_ms, 2, error));
    TRY(settle_time(&options->down_window_ms, 5, error));
    return settle_time(&options->cooldown_ms, 3, error);
}

lattice_status lattice_scaler_new(const lattice_scaler_options *options, lattice_scaler **out,
                                  lattice_error *error)
{
    if (!options || !out)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "%s is NULL", out ? "options" : "out");
    lattice_scaler_options settled;
    TRY(lattice__options_copy(&settled, sizeof(settled), options, error));
    TRY(settle(&settled, error));
    lattice_scaler *scaler = lattice__calloc(1, sizeof(*scaler));
    if (!scaler)
        return lattice__fail_nomem(error);
    scaler->options = settled;
    *out = scaler;
    return LATTICE_OK;
}

void lattice_scaler_free(lattice_scaler *scaler)
{
    lattice_free(scaler);
}

static uint64_t elapsed_ms(uint64_t since_ms, uint64_t now_ms)
{
    return now_ms - LESSER(since_ms, now_ms);
}

static void extend(struct streak *streak, bool holds, uint64_t now_ms)
{
    *streak = (struct streak){ holds, streak->holds ? streak->since_ms : now_ms };
}

static bool has_lasted(struct streak streak, int64_t window_ms, uint64_t now_ms)
{
    return streak.holds && elapsed_ms(streak.since_ms, now_ms) >= (uint64_t)window_ms;
}

static void follow_swings(lattice_scaler *scaler, const lattice_scaler_observation *seen)
{
    const lattice_scaler_options *options = &scaler->options;
    const lattice_scaler_observation *last = &scaler->last;
    /* A change takes its window or its cooldown, and up to three evaluations more. */
    uint64_t least_ms = (uint64_t)GREATER(GREATER(options->up_window_ms, options->down_window_ms),
                                          options->cooldown_ms) +
                        3 * elapsed_ms(last->now_ms, seen->now_ms);
    if (elapsed_ms(scaler->turned_ms, seen->now_ms) / SLOW_SWING > least_ms)
        scaler->alternations = 0;
    int direction = seen->wanted_nodes > last->wanted_nodes                        ? 1
                    : seen->wanted_nodes < LESSER(last->wanted_nodes, last->nodes) ? -1
                                                                                   : 0;
    if (!direction)
        return;
    scaler->alternations = direction == scaler->direction ? 1 : scaler->alternations + 1;
    scaler->direction = direction;
    scaler->turned_ms = seen->now_ms;
}

static void count_refusals(lattice_scaler *scaler, const lattice_scaler_observation *seen)
{
    bool has_asked = scaler->decision.wanted_nodes != scaler->last.wanted_nodes;
    if (seen->wanted_nodes != scaler->last.wanted_nodes ||
        (!has_asked && seen->now_ms >= scaler->rest_end_ms)) {
        scaler->refusals = 0;
        scaler->rest_end_ms = 0;
    } else if (has_asked && ++scaler->refusals >= MOST_REFUSALS) {
        scaler->rest_end_ms = seen->now_ms + 2 * (uint64_t)scaler->options.cooldown_ms;
    }
}

static void observe(lattice_scaler *scaler, const lattice_scaler_observation *seen)
{
    if (scaler->last.size) {
        follow_swings(scaler, seen);
        count_refusals(scaler, seen);
    }
    /* What was measured at another size says nothing of this one. */
    if (seen->changed_ms != scaler->last.changed_ms || seen->nodes != scaler->last.nodes)
        scaler->high = scaler->not_high = scaler->low = (struct streak){ 0 };
    double target = scaler->options.target;
    /* With NaN, all three are false. */
    extend(&scaler->high, seen->value > target, seen->now_ms);
    extend(&scaler->not_high, seen->value <= target, seen->now_ms);
    extend(&scaler->low, seen->value < target * scaler->options.down_threshold, seen->now_ms);
    bool is_missed = isnan(seen->value) && !seen->is_starting;
    scaler->misses = is_missed ? LESSER(scaler->misses + 1, MOST_MISSES) : 0;
}

static lattice_scaler_decision conclude(lattice_scaler_action action, uint32_t wanted_nodes,
                                        const char *reason)
{
    lattice_scaler_decision decision = { .action = action, .wanted_nodes = wanted_nodes };
    lattice__text_format(decision.reason, sizeof(decision.reason), "%s", reason);
    return decision;
}

/* NULL if nothing keeps it from a change that needs that streak. */
static const char *why_not_yet(const lattice_scaler *scaler, const lattice_scaler_observation *seen,
                               struct streak streak, int64_t window_ms, const char *too_short)
{
    if (seen->changed_ms &&
        elapsed_ms(seen->changed_ms, seen->now_ms) < (uint64_t)scaler->options.cooldown_ms)
        return "it is in the cooldown after its last change";
    if (seen->now_ms < scaler->rest_end_ms)
        return "it rests after three refused changes";
    return has_lasted(streak, window_ms, seen->now_ms) ? NULL : too_short;
}

static const char *why_not_grow(const lattice_scaler *scaler,
                                const lattice_scaler_observation *seen)
{
    if (seen->nodes >= scaler->options.max_nodes)
        return "the metric is high, but it has its most nodes";
    if (seen->lacks_quota)
        return "the metric is high, but a quota allows no more nodes";
    if (seen->wanted_nodes > seen->nodes)
        return "the metric is high, and it waits for a node";
    return why_not_yet(scaler, seen, scaler->high, scaler->options.up_window_ms,
                       "the metric is high, but not yet for the whole window");
}

static const char *why_not_shrink(const lattice_scaler *scaler,
                                  const lattice_scaler_observation *seen)
{
    if (seen->nodes <= scaler->options.min_nodes)
        return "the metric is low, but it has its fewest nodes";
    return why_not_yet(scaler, seen, scaler->low, scaler->options.down_window_ms,
                       "the metric is low, but not yet for the whole window");
}

static lattice_scaler_decision decide(const lattice_scaler *scaler,
                                      const lattice_scaler_observation *seen)
{
    uint32_t wanted = seen->wanted_nodes, needed = GREATER(seen->nodes, scaler->options.min_nodes);
    const char *obstacle;
    if (isnan(seen->value))
        return conclude(LATTICE_SCALER_KEEP, wanted,
                        seen->is_starting ? "no replica is ready yet"
                                          : "it keeps its size, since the metric has no value");
    if (wanted < seen->nodes)
        return conclude(LATTICE_SCALER_KEEP, wanted, "a node is leaving it");
    if (scaler->high.holds) {
        obstacle = why_not_grow(scaler, seen);
        return obstacle ? conclude(LATTICE_SCALER_KEEP, wanted, obstacle)
                        : conclude(LATTICE_SCALER_GROW, wanted + 1,
                                   "it grew, since the metric stayed above its target");
    }
    if (wanted > needed &&
        !why_not_yet(scaler, seen, scaler->not_high, scaler->options.up_window_ms, ""))
        return conclude(LATTICE_SCALER_WITHDRAW, needed,
                        "it no longer needs the node that it waited for");
    if (wanted > seen->nodes)
        return conclude(LATTICE_SCALER_KEEP, wanted, "it waits for a node");
    if (!scaler->low.holds)
        return conclude(LATTICE_SCALER_KEEP, wanted, "the metric is within its range");
    if ((obstacle = why_not_shrink(scaler, seen)))
        return conclude(LATTICE_SCALER_KEEP, wanted, obstacle);
    bool is_drained =
        seen->nodes == scaler->last.nodes && (scaler->decision.action == LATTICE_SCALER_DRAIN ||
                                              scaler->decision.action == LATTICE_SCALER_SHRINK);
    return is_drained && !seen->is_busy
               ? conclude(LATTICE_SCALER_SHRINK, wanted - 1,
                          "it shrank, since the metric stayed below its threshold")
               : conclude(LATTICE_SCALER_DRAIN, wanted,
                          "the metric is low, and its newest node is being drained");
}

static lattice_scaler_alert find_alert(const lattice_scaler *scaler,
                                       const lattice_scaler_observation *seen)
{
    return seen->nodes < scaler->options.min_nodes    ? LATTICE_SCALER_BELOW_MINIMUM
           : scaler->misses >= MOST_MISSES            ? LATTICE_SCALER_NO_METRIC
           : scaler->refusals >= MOST_REFUSALS        ? LATTICE_SCALER_REFUSED
           : scaler->alternations > MOST_ALTERNATIONS ? LATTICE_SCALER_OSCILLATING
                                                      : LATTICE_SCALER_NO_ALERT;
}

lattice_status lattice_scaler_evaluate(lattice_scaler *scaler,
                                       const lattice_scaler_observation *observation,
                                       lattice_scaler_decision *decision, lattice_error *error)
{
    if (!observation || !decision)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "%s is NULL",
                             decision ? "observation" : "decision");
    lattice_scaler_observation seen;
    TRY(lattice__options_copy(&seen, sizeof(seen), observation, error));
    if (seen.reserved || isinf(seen.value))
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "%s",
                             seen.reserved ? "reserved is not 0" : "the value is infinite");
    if (seen.wanted_nodes < scaler->options.min_nodes ||
        seen.wanted_nodes > scaler->options.max_nodes)
        return lattice__fail(error, LATTICE_ERR_INVALID, "A service starts with min_nodes.",
                             "wanted_nodes must be from %u to %u, not %u",
                             scaler->options.min_nodes, scaler->options.max_nodes,
                             seen.wanted_nodes);
    observe(scaler, &seen);
    scaler->decision = decide(scaler, &seen);
    scaler->decision.alert = find_alert(scaler, &seen);
    scaler->last = seen;
    scaler->last.size = sizeof(seen);
    *decision = scaler->decision;
    return LATTICE_OK;
}

const char *lattice_scaler_alert_describe(lattice_scaler_alert alert)
{
    switch (alert) {
    case LATTICE_SCALER_BELOW_MINIMUM:
        return "it has fewer nodes than its minimum, until others are free";
    case LATTICE_SCALER_NO_METRIC:
        return "its metric has had no value three times in a row";
    case LATTICE_SCALER_REFUSED:
        return "a change of its size was refused three times in a row";
    case LATTICE_SCALER_OSCILLATING:
        return "it grows and shrinks in turn: change its target, or lengthen its cooldown";
    default:
        return "";
    }
}
