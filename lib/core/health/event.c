#include "core/health/event.h"

#include <string.h>

#include "base/error.h"
#include "base/options.h"
#include "base/text.h"

enum {
    KNOWN_FLAGS = 2 * LATTICE_HEALTH_SKIP_DRAIN - 1
};

#define NAMED(action)                    \
    {                                    \
        LATTICE_ACTION_##action, #action \
    }
static const struct {
    uint32_t action;
    const char *name;
} actions[] = {
    NAMED(NONE),       NAMED(COMPONENT_RESET), NAMED(CONTACT_SUPPORT), NAMED(RUN_FIELDDIAG),
    NAMED(RESTART_VM), NAMED(RESTART_BM),      NAMED(REPLACE_VM),      NAMED(RUN_DCGMEUD),
    NAMED(CUSTOM),     NAMED(UNKNOWN),
};

const char *lattice_health_action_name(uint32_t action)
{
    for (size_t i = 0; i < ARRAY_LENGTH(actions); i++) {
        if (actions[i].action == action)
            return actions[i].name;
    }
    return NULL;
}

lattice_status lattice__health_action_parse(const char *text, uint32_t *action,
                                            lattice_error *error)
{
    struct lattice__spelling spelling = { text };
    for (size_t i = 0; i < ARRAY_LENGTH(actions); i++) {
        if (lattice__text_spells(text, actions[i].name)) {
            *action = actions[i].action;
            return LATTICE_OK;
        }
        lattice__spelling_offer(&spelling, actions[i].name);
    }
    lattice__describe(error, LATTICE_ERR_INVALID,
                      "Give one such as COMPONENT_RESET, RESTART_BM or CONTACT_SUPPORT.",
                      "there is no action \"%.80s\"", text);
    if (spelling.nearest)
        lattice__error_set_hint(error, "Did you mean %s?", spelling.nearest);
    return LATTICE_ERR_INVALID;
}

static const char *copy_text(struct lattice__arena *arena, const char *text, size_t longest)
{
    char clean[LATTICE__LONGEST_EVENT_TEXT + 1];
    if (!text || !*text)
        return "";
    lattice__text_format(clean, longest + 1, "%s", text);
    return lattice__arena_strdup(arena, clean);
}

static const char *copy_name(struct lattice__arena *arena, const char *text)
{
    return copy_text(arena, text, LATTICE__LONGEST_EVENT_NAME);
}

static const char **copy_codes(struct lattice__arena *arena, const char *const *codes,
                               size_t *count)
{
    *count = LESSER(*count, LATTICE__MOST_EVENT_ITEMS);
    const char **copies = *count ? lattice__arena_calloc(arena, *count, sizeof(*copies)) : NULL;
    for (size_t i = 0; copies && i < *count; i++)
        copies[i] = copy_name(arena, codes[i]);
    return copies;
}

static lattice_health_pair *copy_pairs(struct lattice__arena *arena,
                                       const lattice_health_pair *pairs, size_t *count)
{
    *count = LESSER(*count, LATTICE__MOST_EVENT_ITEMS);
    lattice_health_pair *copies =
        *count ? lattice__arena_calloc(arena, *count, sizeof(*copies)) : NULL;
    for (size_t i = 0; copies && i < *count; i++) {
        copies[i].key = copy_name(arena, pairs[i].key);
        copies[i].value = copy_name(arena, pairs[i].value);
    }
    return copies;
}

static lattice_status check(const lattice_health_event *event, lattice_error *error)
{
    if (!event->check || !*event->check)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Name what was checked, as DiskSpace.",
                             "the event has no check");
    if (!lattice_health_action_name(event->action))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give a lattice_health_action.",
                             "there is no action %u", event->action);
    if (event->action == LATTICE_ACTION_CUSTOM && (!event->custom_action || !*event->custom_action))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Name the custom action.",
                             "the event's action is CUSTOM, but it does not say which");
    if (event->strategy > LATTICE_STRATEGY_STORE_AND_ANALYSE)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give a lattice_health_strategy.",
                             "there is no strategy %u", event->strategy);
    if (event->flags & ~(uint32_t)KNOWN_FLAGS || event->reserved)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Zero what you do not use.",
                             "the event sets a flag that this release does not know");
    if ((event->code_count && !event->codes) || (event->entity_count && !event->entities) ||
        (event->metadata_count && !event->metadata))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Set its count to 0.",
                             "a list of the event is NULL");
    return LATTICE_OK;
}

lattice_status lattice__health_event_copy(struct lattice__arena *arena,
                                          const lattice_health_event *given,
                                          lattice_health_event *copy, lattice_error *error)
{
    lattice_health_event event;
    TRY(lattice__options_copy(&event, sizeof(event), given, error));
    TRY(check(&event, error));
    event.size = sizeof(event);
    const char **names[] = { &event.node,  &event.agent, &event.component,
                             &event.check, &event.id,    &event.custom_action };
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        *names[i] = copy_name(arena, *names[i]);
    event.message = copy_text(arena, event.message, LATTICE__LONGEST_EVENT_TEXT);
    event.codes = copy_codes(arena, event.codes, &event.code_count);
    event.entities = copy_pairs(arena, event.entities, &event.entity_count);
    event.metadata = copy_pairs(arena, event.metadata, &event.metadata_count);
    event.count = GREATER(event.count, 1);
    event.strategy = GREATER(event.strategy, LATTICE_STRATEGY_EXECUTE_REMEDIATION);
    if (event.flags & LATTICE_HEALTH_HEALTHY)
        event.flags &= ~(uint32_t)LATTICE_HEALTH_FATAL;
    if (arena->failed)
        return lattice__fail_nomem(error);
    *copy = event;
    return LATTICE_OK;
}

bool lattice__health_event_repeats(const lattice_health_event *a, const lattice_health_event *b)
{
    bool is_alike = a->flags == b->flags && a->action == b->action && a->strategy == b->strategy &&
                    a->code_count == b->code_count && a->entity_count == b->entity_count &&
                    strcmp(a->check, b->check) == 0 && strcmp(a->node, b->node) == 0 &&
                    strcmp(a->agent, b->agent) == 0 && strcmp(a->component, b->component) == 0 &&
                    strcmp(a->custom_action, b->custom_action) == 0;
    for (size_t i = 0; is_alike && i < a->code_count; i++)
        is_alike = strcmp(a->codes[i], b->codes[i]) == 0;
    for (size_t i = 0; is_alike && i < a->entity_count; i++)
        is_alike = strcmp(a->entities[i].key, b->entities[i].key) == 0 &&
                   strcmp(a->entities[i].value, b->entities[i].value) == 0;
    return is_alike;
}

const char *lattice__health_pair_find(const lattice_health_pair *pairs, size_t count,
                                      const char *key)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(pairs[i].key, key) == 0)
            return pairs[i].value;
    }
    return NULL;
}
