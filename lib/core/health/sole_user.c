/* Job or node, where one user runs everything. No second user can confirm the failures, so that
 * user's own results elsewhere have to. The rule is in doc/health-engine.md. */
#include "core/health/model.h"

enum {
    LEAST_SUCCESSES_BETWEEN = 2,
    SUCCESSES_FOR_A_FAILURE = 3,
};

void lattice__blame_note_user(lattice_health *health, uint64_t user)
{
    struct blame *blame = &health->blame;
    if (blame->turn && user != blame->last_user)
        blame->shared_until_ms = later_by(blame->last_ms, health->options.blame_window_ms);
    blame->last_user = user;
    blame->last_ms = health->now_ms;
}

bool lattice__blame_has_sole_user(const lattice_health *health)
{
    return health->now_ms >= health->blame.shared_until_ms;
}

void lattice__blame_note_outcome(struct blame *blame, struct outcome outcome)
{
    if (blame->outcome_count == MOST_OUTCOMES)
        REMOVE_AT(blame->outcomes, blame->outcome_count, 0);
    blame->outcomes[blame->outcome_count++] = outcome;
}

/* An array's tasks are one job, unless some have succeeded and so shown it to be sound. */
static bool is_another_job(const struct blame *blame, const struct streak *streak,
                           const struct failure *failure)
{
    bool has_sibling = false;
    for (const struct failure *earlier = streak->failures; earlier < failure; earlier++)
        has_sibling |= failure->array && earlier->array == failure->array;
    for (uint32_t i = 0; has_sibling && i < blame->outcome_count; i++) {
        if (!blame->outcomes[i].has_failed && blame->outcomes[i].array == failure->array)
            return true;
    }
    return !has_sibling;
}

struct results {
    uint64_t successes, failures;
};

/* Of the jobs with ids in the range, but for the failures of the streak that began with `first`. */
static struct results results_of(const struct blame *blame, const struct node *node, uint64_t first,
                                 uint64_t lowest, uint64_t highest)
{
    struct results results = { 0 };
    for (uint32_t i = 0; i < blame->outcome_count; i++) {
        const struct outcome *outcome = &blame->outcomes[i];
        if (outcome->job < lowest || outcome->job > highest)
            continue;
        results.successes += !outcome->has_failed;
        results.failures +=
            outcome->has_failed && (outcome->node != node->key || outcome->job < first);
    }
    return results;
}

struct verdict lattice__blame_weigh_sole_user(const lattice_health *health, const struct node *node)
{
    const struct blame *blame = &health->blame;
    const struct streak *streak = &node->streak;
    struct verdict verdict = { .users = 1 };
    uint64_t first = UINT64_MAX, last = 0;
    for (const struct failure *at = streak->failures; at < streak->failures + streak->count; at++) {
        if (!lattice__blame_counts(health, at) || !is_another_job(blame, streak, at))
            continue;
        verdict.jobs++;
        first = LESSER(first, at->job);
        last = GREATER(last, at->job);
    }
    /* Laplace's rule of succession, which allows for how little may be known of the user. */
    struct results all = results_of(blame, node, first, 0, UINT64_MAX);
    double chance = 1;
    for (uint64_t i = 0; i < verdict.jobs; i++)
        chance *= (double)(all.failures + i + 1) / (double)(all.successes + all.failures + i + 2);
    /* The fewer attempts there have been, the fewer chances a streak has had to occur. */
    double odds =
        LESSER((double)blame->turn * (double)blame->turn, (double)health->options.blame_odds);
    verdict.is_unlikely = verdict.jobs >= health->options.blame_jobs && chance * odds <= 1;

    /* Broken scripts come in a row, where a bad node picks its victims from among good ones. */
    struct results between = results_of(blame, node, first, first, last);
    verdict.is_proven =
        verdict.is_unlikely &&
        between.successes >= LEAST_SUCCESSES_BETWEEN + SUCCESSES_FOR_A_FAILURE * between.failures;
    return verdict;
}
