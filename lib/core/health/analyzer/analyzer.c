/* Runs each event past each rule, and decides when a tally is a pattern. */
#include <inttypes.h>

#include "base/error.h"
#include "base/text.h"
#include "core/health/analyzer/model.h"

enum {
    EVIDENCE_BYTES = 512,
    MOST_NODES_NAMED = 8,
};

struct observation {
    struct lattice__analyzer *analyzer;
    const struct lattice__cel_node *node;
    struct lattice__findings *findings;
    struct past *past; /* NULL until a rule matches, unless the node has one. */
    struct sighting sighting;
};

lattice_status lattice__analyzer_new(struct lattice__analyzer **out, lattice_error *error)
{
    OWNED(lattice__analyzer_free)
    struct lattice__analyzer *made = lattice__calloc(1, sizeof(*made));
    if (!made)
        return lattice__fail_nomem(error);
    made->deadline_ms = UINT64_MAX;
    TRY(lattice__rules_build(&made->rules, NULL, 0, error));
    *out = MOVE(made);
    return LATTICE_OK;
}

void lattice__analyzer_free(struct lattice__analyzer *analyzer)
{
    if (!analyzer)
        return;
    LIST_FOR_EACH (past, &analyzer->all_pasts, struct past, in_all)
        lattice__analyzer_forget(analyzer, past->node);
    lattice__map_clear(&analyzer->pasts);
    lattice__map_clear(&analyzer->racks);
    lattice__rules_clear(&analyzer->rules);
    lattice_free(analyzer);
}

lattice_status lattice__analyzer_set_patterns(struct lattice__analyzer *analyzer,
                                              const struct lattice__pattern *patterns, size_t count,
                                              lattice_error *error)
{
    OWNED(lattice__rules_clear) struct rules rules = { 0 };
    TRY(lattice__rules_build(&rules, patterns, count, error));
    struct rules old = analyzer->rules;
    analyzer->rules = rules;
    rules = old;
    return LATTICE_OK;
}

static void write_window(uint64_t ms, char text[32])
{
    uint64_t unit_ms = ms % HOUR_MS == 0 ? HOUR_MS : ms % MINUTE_MS == 0 ? MINUTE_MS : SECOND_MS;
    const char *unit = unit_ms == HOUR_MS ? "h" : unit_ms == MINUTE_MS ? "min" : "s";
    lattice__text_format(text, 32, "%" PRIu64 " %s", ms / unit_ms, unit);
}

/* False also while some node carries the rack's warning. */
static bool is_all_over_rack(const struct past *past, const struct rule_tally *tally,
                             const struct lattice__pattern *pattern, const char *window,
                             char *evidence)
{
    char names[EVIDENCE_BYTES / 2] = "";
    uint32_t count = 0;
    LIST_FOR_EACH (peer, &past->rack->pasts, struct past, in_rack) {
        if (lattice__past_find_warning(peer, tally->rule, tally->subject))
            return false;
        const struct rule_tally *theirs =
            lattice__past_find_tally(peer, tally->rule, tally->subject);
        if (!theirs || theirs->last_ms + pattern->window_ms < tally->last_ms ||
            tally->last_ms + pattern->window_ms < theirs->last_ms)
            continue;
        size_t size = strlen(names);
        if (++count <= MOST_NODES_NAMED + 1)
            lattice__text_format(names + size, sizeof(names) - size, "%s%s", size ? ", " : "",
                                 count > MOST_NODES_NAMED ? "..." : peer->node);
    }
    if (count < pattern->count)
        return false;
    lattice__text_format(evidence, EVIDENCE_BYTES, "on %u nodes of %.100s within %s (%s)", count,
                         past->rack->name, window, names);
    return true;
}

static bool is_pattern(const struct past *past, const struct rule_tally *tally,
                       const struct lattice__pattern *pattern, char *evidence)
{
    char window[32];
    uint64_t sums[3];
    write_window(pattern->window_ms, window);
    if (pattern->kind == LATTICE__PATTERN_RACK)
        return past->rack && is_all_over_rack(past, tally, pattern, window, evidence);
    if (pattern->kind == LATTICE__PATTERN_TREND) {
        if (!lattice__tally_is_rising(tally, pattern->count, sums))
            return false;
        lattice__text_format(evidence, EVIDENCE_BYTES,
                             "%" PRIu64 ", then %" PRIu64 ", then %" PRIu64 " times in %s", sums[0],
                             sums[1], sums[2], window);
        return true;
    }
    if (tally->count < pattern->count)
        return false;
    lattice__text_format(evidence, EVIDENCE_BYTES, "%u time%s in %s%s", tally->count,
                         tally->count == 1 ? "" : "s", window,
                         pattern->kind == LATTICE__PATTERN_FLAP ? ", clearing in between" : "");
    return true;
}

static void note_trouble(struct observation *observation, const char *what)
{
    struct lattice__findings *findings = observation->findings;
    if (!findings->trouble)
        findings->trouble = lattice__arena_format(&findings->arena, "pattern %s: %s",
                                                  observation->sighting.rule->pattern.name, what);
}

static lattice_status warn(struct observation *observation, const struct rule_tally *tally,
                           const char *evidence, lattice_error *error)
{
    struct past *past = observation->past;
    const struct sighting *sighting = &observation->sighting;
    const struct lattice__pattern *pattern = &sighting->rule->pattern;
    struct warning *warning = lattice__past_find_warning(past, tally->rule, tally->subject);
    if (!warning && past->warning_count == MOST_WARNINGS) {
        note_trouble(observation, "the node has too many warnings for another");
        return LATTICE_OK;
    }
    if (!warning) {
        if (!RESERVE(past->warnings, past->warning_capacity, past->warning_count + 1))
            return lattice__fail_nomem(error);
        TRY(lattice__findings_raise(observation->findings, past, sighting, evidence, error));
        warning = &past->warnings[past->warning_count++];
        *warning = (struct warning){ tally->rule, tally->subject,
                                     .is_about_rack = pattern->kind == LATTICE__PATTERN_RACK };
        lattice__text_format(warning->check, sizeof(warning->check), "%s", pattern->name);
        lattice__text_format(warning->text, sizeof(warning->text), "%s", sighting->subject);
    }
    warning->until_ms = sighting->now_ms + pattern->window_ms;
    return LATTICE_OK;
}

static lattice_status count_sighting(struct observation *observation, uint64_t subject,
                                     lattice_error *error)
{
    struct past *past = observation->past;
    const struct rule *rule = observation->sighting.rule;
    struct rule_tally *tally = lattice__past_find_tally(past, rule->id, subject);
    if (!tally)
        tally = lattice__past_add_tally(past, rule->id, subject);
    if (!tally)
        return lattice__fail_nomem(error);
    /* A long burst is saved once a minute, so that a new leader knows that it goes on. */
    uint64_t minute = tally->last_ms / MINUTE_MS;
    bool is_new = lattice__tally_count(tally, &observation->sighting);
    observation->findings->is_worth_saving |= is_new || tally->last_ms / MINUTE_MS != minute;

    char evidence[EVIDENCE_BYTES];
    if (!is_pattern(past, tally, &rule->pattern, evidence))
        return LATTICE_OK;
    if (!rule->is_fatal)
        return warn(observation, tally, evidence, error);
    TRY(lattice__findings_raise(observation->findings, past, &observation->sighting, evidence,
                                error));
    memset(tally->history, 0, sizeof(tally->history));
    tally->count = 0;
    return LATTICE_OK;
}

/* A condition that ends in an error does not hold. */
static lattice_status test(struct observation *observation, const struct lattice__cel *condition,
                           bool *holds, lattice_error *error)
{
    lattice_error cause;
    lattice_status status =
        lattice__cel_test(condition, observation->sighting.event, observation->node, holds, &cause);
    if (status == LATTICE_ERR_NOMEM)
        return lattice__fail_nomem(error);
    if (status != LATTICE_OK)
        note_trouble(observation, cause.message);
    return LATTICE_OK;
}

static lattice_status obtain_past(struct observation *observation, lattice_error *error)
{
    const char *rack = observation->node && observation->node->rack ? observation->node->rack : "";
    if (observation->past)
        return lattice__past_move(observation->analyzer, observation->past, rack)
                   ? LATTICE_OK
                   : lattice__fail_nomem(error);
    struct past *past = lattice__past_new(observation->sighting.event->node);
    if (!past || !lattice__past_adopt(observation->analyzer, past, rack))
        return lattice__fail_nomem(error);
    observation->past = past;
    return LATTICE_OK;
}

static lattice_status apply(struct observation *observation, const struct rule *rule,
                            lattice_error *error)
{
    struct sighting *sighting = &observation->sighting;
    bool has_rack = observation->node && observation->node->rack && *observation->node->rack;
    if (rule->pattern.effect == LATTICE__PATTERN_OFF ||
        (rule->pattern.kind == LATTICE__PATTERN_RACK && !has_rack))
        return LATTICE_OK;
    bool matches;
    sighting->rule = rule;
    TRY(test(observation, rule->match, &matches, error));
    OWNED(lattice__buffer_clear) struct lattice__buffer subject = { 0 };
    if (!matches || !lattice__subject_write(rule->pattern.by, sighting->event, &subject))
        return LATTICE_OK;
    if (subject.failed)
        return lattice__fail_nomem(error);
    if (!observation->past && observation->analyzer->pasts.count >= MOST_NODES) {
        note_trouble(observation, "too many nodes have a past already");
        return LATTICE_OK;
    }
    sighting->is_lingering = false;
    if (rule->lingering)
        TRY(test(observation, rule->lingering, &sighting->is_lingering, error));
    TRY(obtain_past(observation, error));

    char words[LONGEST_SUBJECT + 1];
    lattice__text_format(words, sizeof(words), "%s", subject.data);
    sighting->subject = words;
    lattice_status status = count_sighting(observation, hash_text(0, subject.data), error);
    sighting->subject = NULL;
    return status;
}

/* Whether it ended any. */
static bool end_occurrences(struct past *past, const lattice_health_event *healthy)
{
    struct origin origin = lattice__origin_of(healthy);
    bool has_ended_any = false;
    for (struct rule_tally *tally = past->tallies; tally != past->tallies + past->tally_count;
         tally++) {
        if (tally->is_open && lattice__origin_clears(&origin, &tally->origin)) {
            tally->is_open = false;
            tally->lingering_ms = 0;
            has_ended_any = true;
        }
    }
    return has_ended_any;
}

lattice_status lattice__analyzer_observe(struct lattice__analyzer *analyzer,
                                         const lattice_health_event *event,
                                         const struct lattice__cel_node *node, uint64_t now_ms,
                                         struct lattice__findings *findings, lattice_error *error)
{
    if (event->strategy == LATTICE_STRATEGY_STORE_ONLY ||
        strcmp(event->agent, LATTICE__ANALYZER_AGENT) == 0)
        return LATTICE_OK;
    struct past *past = lattice__map_get_name(&analyzer->pasts, event->node);
    if (event->flags & LATTICE_HEALTH_HEALTHY) {
        findings->is_worth_saving |= past && past->tally_count && end_occurrences(past, event);
        return LATTICE_OK;
    }
    /* Events that waited out an outage arrive together, so their own times count. */
    uint64_t time_ms = event->time_ms ? LESSER(event->time_ms, now_ms) : now_ms;
    struct observation observation = {
        analyzer, node, findings, past, { .event = event, .time_ms = time_ms, .now_ms = now_ms },
    };
    lattice_status status = LATTICE_OK;
    for (size_t i = 0; status == LATTICE_OK && i < analyzer->rules.count; i++)
        status = apply(&observation, &analyzer->rules.items[i], error);
    if (observation.past)
        lattice__past_set_deadline(analyzer, observation.past);
    return status;
}

uint64_t lattice__analyzer_get_deadline_ms(const struct lattice__analyzer *analyzer)
{
    return analyzer->deadline_ms;
}

/* A rack's warning lasts while any of its nodes goes on showing the fault. */
static void prolong(const struct past *past, struct warning *warning)
{
    LIST_FOR_EACH (peer, &past->rack->pasts, struct past, in_rack) {
        const struct rule_tally *tally =
            lattice__past_find_tally(peer, warning->rule, warning->subject);
        if (tally)
            warning->until_ms = GREATER(warning->until_ms, tally->expires_ms);
    }
}

static lattice_status age(struct past *past, uint64_t now_ms, struct lattice__findings *findings,
                          lattice_error *error)
{
    for (size_t i = past->warning_count; i-- > 0;) {
        struct warning *warning = &past->warnings[i];
        if (warning->until_ms < now_ms && warning->is_about_rack && past->rack)
            prolong(past, warning);
        if (warning->until_ms < now_ms) {
            TRY(lattice__findings_end(findings, past, warning, now_ms, error));
            *warning = past->warnings[--past->warning_count];
        }
    }
    for (size_t i = past->tally_count; i-- > 0;) {
        if (past->tallies[i].expires_ms < now_ms)
            past->tallies[i] = past->tallies[--past->tally_count];
    }
    return LATTICE_OK;
}

lattice_status lattice__analyzer_advance(struct lattice__analyzer *analyzer, uint64_t now_ms,
                                         struct lattice__findings *findings, lattice_error *error)
{
    if (now_ms < analyzer->deadline_ms)
        return LATTICE_OK;
    LIST_FOR_EACH (past, &analyzer->all_pasts, struct past, in_all)
        TRY(age(past, now_ms, findings, error));
    analyzer->deadline_ms = UINT64_MAX;
    LIST_FOR_EACH (past, &analyzer->all_pasts, struct past, in_all) {
        lattice__past_set_deadline(analyzer, past);
        if (!past->tally_count && !past->warning_count)
            lattice__analyzer_forget(analyzer, past->node);
    }
    return LATTICE_OK;
}
