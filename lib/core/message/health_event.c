#include "core/message/health_event.h"

#include "base/error.h"

typedef PB(HealthEvent__MetadataEntry) entry;

static void lend_entities(struct lattice__arena *arena, const lattice_health_event *event,
                          PB(HealthEvent) *message)
{
    message->entities = lattice__arena_calloc(arena, event->entity_count, sizeof(void *));
    for (size_t i = 0; message->entities && i < event->entity_count; i++) {
        PB(HealthEntity) *entity = lattice__message_new(arena, PB_TYPE(health_entity));
        if (!entity)
            return;
        entity->type = lattice__text_field(event->entities[i].key);
        entity->value = lattice__text_field(event->entities[i].value);
        message->entities[message->n_entities++] = entity;
    }
}

static void lend_metadata(struct lattice__arena *arena, const lattice_health_event *event,
                          PB(HealthEvent) *message)
{
    message->metadata = lattice__arena_calloc(arena, event->metadata_count, sizeof(void *));
    for (size_t i = 0; message->metadata && i < event->metadata_count; i++) {
        entry *pair = lattice__message_new(arena, PB_TYPE(health_event__metadata_entry));
        if (!pair)
            return;
        pair->key = lattice__text_field(event->metadata[i].key);
        pair->value = lattice__text_field(event->metadata[i].value);
        message->metadata[message->n_metadata++] = pair;
    }
}

PB(HealthEvent) *lattice__health_event_to_message(struct lattice__arena *arena,
                                                  const lattice_health_event *event)
{
    PB(HealthEvent) *message = lattice__message_new(arena, PB_TYPE(health_event));
    if (!message)
        return NULL;
    message->node = lattice__text_field(event->node);
    message->agent = lattice__text_field(event->agent);
    message->component = lattice__text_field(event->component);
    message->check = lattice__text_field(event->check);
    message->message = lattice__text_field(event->message);
    message->id = lattice__text_field(event->id);
    message->custom_action = lattice__text_field(event->custom_action);
    message->codes = (char **)event->codes;
    message->n_codes = event->code_count;
    message->time_ms = event->time_ms;
    message->count = event->count;
    message->action = (PB(HealthAction))event->action;
    message->strategy = (PB(HealthStrategy))event->strategy;
    message->fatal = !!(event->flags & LATTICE_HEALTH_FATAL);
    message->healthy = !!(event->flags & LATTICE_HEALTH_HEALTHY);
    message->force_hold = !!(event->flags & LATTICE_HEALTH_FORCE_HOLD);
    message->skip_hold = !!(event->flags & LATTICE_HEALTH_SKIP_HOLD);
    message->force_drain = !!(event->flags & LATTICE_HEALTH_FORCE_DRAIN);
    message->skip_drain = !!(event->flags & LATTICE_HEALTH_SKIP_DRAIN);
    lend_entities(arena, event, message);
    lend_metadata(arena, event, message);
    return arena->failed ? NULL : message;
}

static uint32_t flags_of(const PB(HealthEvent) *message)
{
    return (message->fatal ? LATTICE_HEALTH_FATAL : 0) |
           (message->healthy ? LATTICE_HEALTH_HEALTHY : 0) |
           (message->force_hold ? LATTICE_HEALTH_FORCE_HOLD : 0) |
           (message->skip_hold ? LATTICE_HEALTH_SKIP_HOLD : 0) |
           (message->force_drain ? LATTICE_HEALTH_FORCE_DRAIN : 0) |
           (message->skip_drain ? LATTICE_HEALTH_SKIP_DRAIN : 0);
}

lattice_status lattice__health_event_from_message(struct lattice__arena *arena,
                                                  const PB(HealthEvent) *message,
                                                  lattice_health_event *event, lattice_error *error)
{
    lattice_health_pair entities[LATTICE__MOST_EVENT_ITEMS], metadata[LATTICE__MOST_EVENT_ITEMS];
    lattice_health_event borrowed = {
        .size = sizeof(borrowed),
        .node = message->node,
        .agent = message->agent,
        .component = message->component,
        .check = message->check,
        .message = message->message,
        .codes = (const char *const *)message->codes,
        .code_count = message->n_codes,
        .entities = entities,
        .entity_count = LESSER(message->n_entities, ARRAY_LENGTH(entities)),
        .metadata = metadata,
        .metadata_count = LESSER(message->n_metadata, ARRAY_LENGTH(metadata)),
        .id = message->id,
        .custom_action = message->custom_action,
        .time_ms = message->time_ms,
        .count = message->count,
        .action = message->action,
        .strategy = message->strategy,
        .flags = flags_of(message),
    };
    for (size_t i = 0; i < borrowed.entity_count; i++)
        entities[i] =
            (lattice_health_pair){ message->entities[i]->type, message->entities[i]->value };
    for (size_t i = 0; i < borrowed.metadata_count; i++)
        metadata[i] =
            (lattice_health_pair){ message->metadata[i]->key, message->metadata[i]->value };
    return lattice__health_event_copy(arena, &borrowed, event, error);
}
