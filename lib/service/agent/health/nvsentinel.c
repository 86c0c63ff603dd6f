#include "service/agent/health/nvsentinel.h"

#include <string.h>
#include <strings.h>

/* Of the year 9999, as for google.protobuf.Timestamp. */
#define LAST_SECOND INT64_C(253402300799)

static uint32_t flags_of(const Datamodels__HealthEvent *given)
{
    const Datamodels__BehaviourOverrides *hold = given->quarantine_overrides;
    const Datamodels__BehaviourOverrides *drain = given->drain_overrides;
    return (given->is_fatal ? LATTICE_HEALTH_FATAL : 0) |
           (given->is_healthy ? LATTICE_HEALTH_HEALTHY : 0) |
           (hold && hold->force ? LATTICE_HEALTH_FORCE_HOLD : 0) |
           (hold && hold->skip ? LATTICE_HEALTH_SKIP_HOLD : 0) |
           (drain && drain->force ? LATTICE_HEALTH_FORCE_DRAIN : 0) |
           (drain && drain->skip ? LATTICE_HEALTH_SKIP_DRAIN : 0);
}

static uint64_t time_of(const Datamodels__Timestamp *time)
{
    if (!time || time->seconds <= 0 || time->seconds > LAST_SECOND)
        return 0;
    bool has_fraction = time->nanos > 0 && time->nanos < 1000000000;
    return (uint64_t)time->seconds * 1000 + (has_fraction ? (uint64_t)time->nanos / 1000000 : 0);
}

lattice_status lattice__nvsentinel_read(struct lattice__arena *arena,
                                        const Datamodels__HealthEvent *given,
                                        lattice_health_event *event, lattice_error *error)
{
    lattice_health_pair entities[LATTICE__MOST_EVENT_ITEMS], metadata[LATTICE__MOST_EVENT_ITEMS];
    uint32_t action = (uint32_t)given->recommended_action;
    uint32_t strategy = (uint32_t)given->processing_strategy;
    lattice_health_event borrowed = {
        .size = sizeof(borrowed),
        .node = given->node_name,
        .agent = given->agent,
        .component = given->component_class,
        /* NVSentinel takes an event that names no check. */
        .check = *given->check_name ? given->check_name : "Unnamed",
        .message = given->message,
        .codes = (const char *const *)given->error_code,
        .code_count = given->n_error_code,
        .entities = entities,
        .entity_count = LESSER(given->n_entities_impacted, ARRAY_LENGTH(entities)),
        .metadata = metadata,
        .metadata_count = LESSER(given->n_metadata, ARRAY_LENGTH(metadata)),
        .id = given->id,
        .custom_action = given->custom_recommended_action,
        .time_ms = time_of(given->generated_timestamp),
        .action = lattice_health_action_name(action) ? action : LATTICE_ACTION_UNKNOWN,
        /* Each strategy that has been added so far is a way not to act. */
        .strategy =
            strategy <= LATTICE_STRATEGY_STORE_AND_ANALYSE ? strategy : LATTICE_STRATEGY_STORE_ONLY,
        .flags = flags_of(given),
    };
    for (size_t i = 0; i < borrowed.entity_count; i++) {
        const Datamodels__Entity *entity = given->entities_impacted[i];
        entities[i] = (lattice_health_pair){ entity->entity_type, entity->entity_value };
    }
    for (size_t i = 0; i < borrowed.metadata_count; i++)
        metadata[i] = (lattice_health_pair){ given->metadata[i]->key, given->metadata[i]->value };
    return lattice__health_event_copy(arena, &borrowed, event, error);
}

bool lattice__nvsentinel_names(const char *given, const char *name)
{
    size_t size = strlen(name);
    return size && strncasecmp(given, name, size) == 0 && (!given[size] || given[size] == '.');
}
