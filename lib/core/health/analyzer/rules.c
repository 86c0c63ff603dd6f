/* Lays a site's patterns over the built-in ones, checks them and compiles them. */
#include <ctype.h>

#include "base/error.h"
#include "base/text.h"
#include "core/health/analyzer/model.h"
#include "core/health/event.h"

#define REFUSE(...) lattice__fail(error, LATTICE_ERR_INVALID, __VA_ARGS__)
#define CUSTOM_PREFIX "CUSTOM:"

static const struct built_in *find_built_in(const char *name)
{
    for (const struct built_in *known = lattice__built_in_patterns; known->pattern.name; known++) {
        if (strcmp(known->pattern.name, name) == 0)
            return known;
    }
    return NULL;
}

static void fill_in(struct lattice__pattern *pattern, const struct lattice__pattern *defaults)
{
#define FILL(member) (pattern->member = pattern->member ? pattern->member : defaults->member)
    FILL(match);
    FILL(by);
    FILL(action);
    FILL(message);
    FILL(window_ms);
    FILL(burst_ms);
    FILL(count);
    FILL(kind);
    FILL(effect);
#undef FILL
}

static lattice_status check_name(const char *name, lattice_error *error)
{
    size_t size = 0;
    while (name && name[size] && (isalnum((unsigned char)name[size]) || strchr("_-.", name[size])))
        size++;
    if (!size || name[size] || size > LONGEST_RULE_NAME)
        return REFUSE("Give up to 64 letters, digits, dots, dashes and underscores.",
                      "\"%.80s\" cannot name a pattern", name ? name : "");
    return LATTICE_OK;
}

static lattice_status refuse_unknown(const char *name, lattice_error *error)
{
    struct lattice__spelling spelling = { name };
    for (const struct built_in *known = lattice__built_in_patterns; known->pattern.name; known++)
        lattice__spelling_offer(&spelling, known->pattern.name);
    lattice__describe(error, LATTICE_ERR_INVALID, "Give a condition in CEL, such as event.isFatal.",
                      "it is not built in, and has no match");
    if (spelling.nearest)
        lattice__error_set_hint(error, "Did you mean %s?", spelling.nearest);
    return LATTICE_ERR_INVALID;
}

static lattice_status check_amounts(const struct lattice__pattern *pattern, lattice_error *error)
{
    if (pattern->kind > LATTICE__PATTERN_RACK || pattern->effect > LATTICE__PATTERN_OFF)
        return REFUSE("", "there is no such kind or effect");
    bool is_rack = pattern->kind == LATTICE__PATTERN_RACK;
    uint32_t least = is_rack || pattern->kind == LATTICE__PATTERN_FLAP ? 2 : 1;
    uint32_t most =
        is_rack || pattern->kind == LATTICE__PATTERN_TREND ? MOST_NODES : MOST_OCCURRENCES;
    if (pattern->count < least || pattern->count > most)
        return REFUSE("Say how many it takes.", "the count must be from %u to %u", least, most);
    if (pattern->window_ms < SECOND_MS || pattern->window_ms > 365 * DAY_MS)
        return REFUSE("Give one such as 24h.", "the window must be from a second to a year");
    if (pattern->burst_ms > 365 * DAY_MS)
        return REFUSE("Give one such as 10s.", "the burst is longer than a year");
    bool has_bursts = !is_rack && pattern->kind != LATTICE__PATTERN_FLAP;
    if (has_bursts && pattern->burst_ms * (pattern->count - 1) >= pattern->window_ms)
        return REFUSE("Shorten the burst, which is 3m unless it is given, or lengthen the window.",
                      "%u occurrences, each a burst apart, do not fit in the window",
                      pattern->count);
    return LATTICE_OK;
}

static lattice_status read_action(struct rule *rule, lattice_error *error)
{
    const struct lattice__pattern *pattern = &rule->pattern;
    bool is_custom = lattice__text_starts_with(pattern->action, CUSTOM_PREFIX);
    rule->custom_action = is_custom ? pattern->action + strlen(CUSTOM_PREFIX) : "";
    TRY(lattice__health_action_parse(is_custom ? "CUSTOM" : pattern->action, &rule->action, error));
    if (rule->action == LATTICE_ACTION_CUSTOM && !*rule->custom_action)
        return REFUSE("Write CUSTOM:name.", "the action is CUSTOM, but does not say which");
    bool has_action = rule->action != LATTICE_ACTION_NONE;
    rule->is_fatal = pattern->effect == LATTICE__PATTERN_HOLDS ||
                     (pattern->effect == LATTICE__PATTERN_BY_ACTION && has_action);
    if (pattern->kind == LATTICE__PATTERN_RACK && (rule->is_fatal || has_action))
        return REFUSE("Leave out the action and the effect.", "a rack's pattern can only warn");
    return LATTICE_OK;
}

static lattice_status complete(struct rule *rule, struct lattice__arena *arena,
                               lattice_error *error)
{
    static const struct lattice__pattern defaults = {
        .by = "",
        .action = "NONE",
        .message = "",
        .burst_ms = 3 * MINUTE_MS,
        .kind = LATTICE__PATTERN_REPEAT,
    };
    struct lattice__pattern *pattern = &rule->pattern;
    const struct built_in *known = find_built_in(pattern->name);
    if (known)
        fill_in(pattern, &known->pattern);
    fill_in(pattern, &defaults);
    if (!pattern->match)
        return refuse_unknown(pattern->name, error);
    const char **texts[] = { &pattern->name, &pattern->match, &pattern->by, &pattern->action,
                             &pattern->message };
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++)
        *texts[i] = lattice__arena_strdup(arena, *texts[i]);
    if (arena->failed)
        return lattice__fail_nomem(error);

    TRY(lattice__cel_compile(pattern->match, &rule->match, error));
    if (known && known->lingering)
        TRY(lattice__cel_compile(known->lingering, &rule->lingering, error));
    TRY(check_amounts(pattern, error));
    TRY(lattice__subject_check(pattern->by, error));
    /* A history means nothing to a rule of another kind, or to a trend with other slices. */
    uint64_t slices = pattern->kind == LATTICE__PATTERN_TREND ? pattern->window_ms : 0;
    rule->id = hash_text(slices << 8 | pattern->kind, pattern->name);
    return read_action(rule, error);
}

/* `rules` has room for it. */
static lattice_status add(struct rules *rules, const struct lattice__pattern *pattern,
                          lattice_error *error)
{
    TRY(check_name(pattern->name, error));
    struct rule *rule = &rules->items[rules->count++];
    rule->pattern = *pattern;
    lattice_status status = complete(rule, &rules->arena, error);
    if (status == LATTICE_ERR_INVALID)
        lattice__error_locate(error, "pattern %s", pattern->name);
    return status;
}

static bool has_rule(const struct rules *rules, const char *name)
{
    for (size_t i = 0; name && i < rules->count; i++) {
        if (strcmp(rules->items[i].pattern.name, name) == 0)
            return true;
    }
    return false;
}

lattice_status lattice__rules_build(struct rules *rules, const struct lattice__pattern *patterns,
                                    size_t count, lattice_error *error)
{
    if (count > MOST_SITE_RULES)
        return REFUSE("Join some with ||.", "there are more than %d patterns", MOST_SITE_RULES);
    size_t room = count;
    for (const struct built_in *known = lattice__built_in_patterns; known->pattern.name; known++)
        room++;
    rules->items = lattice__arena_calloc(&rules->arena, room, sizeof(*rules->items));
    if (!rules->items)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < count; i++) {
        if (has_rule(rules, patterns[i].name))
            return REFUSE("Rename one.", "two patterns are named %s", patterns[i].name);
        TRY(add(rules, &patterns[i], error));
    }
    for (const struct built_in *known = lattice__built_in_patterns; known->pattern.name; known++) {
        if (!has_rule(rules, known->pattern.name))
            TRY(add(rules, &known->pattern, error));
    }
    return LATTICE_OK;
}

void lattice__rules_clear(struct rules *rules)
{
    for (size_t i = 0; i < rules->count; i++) {
        lattice__cel_free(rules->items[i].match);
        lattice__cel_free(rules->items[i].lingering);
    }
    lattice__arena_clear(&rules->arena);
    *rules = (struct rules){ 0 };
}

lattice_status lattice__pattern_check(const struct lattice__pattern *pattern, lattice_error *error)
{
    struct rule rule = { 0 };
    OWNED(lattice__rules_clear) struct rules rules = { &rule };
    return add(&rules, pattern, error);
}
