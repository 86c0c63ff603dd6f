/* What `event` and `node` hold, under the names that NVSentinel's rules use. */
#include <string.h>

#include "core/cel/tree.h"

#define GETTER(name)                                                                      \
    static struct value name(__attribute__((unused)) struct run *run, const void *record, \
                             __attribute__((unused)) size_t detail)
#define EVENT ((const lattice_health_event *)record)
#define NODE ((const struct lattice__cel_node *)record)

static struct value text_value(const char *text)
{
    return text ? make_string(text, strlen(text)) : make_string("", 0);
}

static struct value record_value(const void *record, bool is_set)
{
    return (struct value){ .kind = KIND_RECORD, .number = is_set, .record = record };
}

static struct value list_of_texts(struct run *run, const char *const *texts, size_t count)
{
    struct value *items = new_items(run, count);
    for (size_t i = 0; items && i < count; i++)
        items[i] = text_value(texts[i]);
    return make_collection(KIND_LIST, items, count);
}

/* Of entries with one key, the first stands. */
static void put(struct run *run, struct value *map, struct value key, struct value value)
{
    if (map->kind != KIND_MAP || lattice__cel_look_up(run, map, &key))
        return;
    struct value *entry = (struct value *)&map->items[2 * map->size++];
    entry[0] = key;
    entry[1] = value;
}

static struct value map_of_pairs(struct run *run, const lattice_health_pair *pairs, size_t count,
                                 size_t more_room)
{
    struct value map = make_collection(KIND_MAP, new_items(run, 2 * (count + more_room)), 0);
    for (size_t i = 0; i < count; i++)
        put(run, &map, text_value(pairs[i].key), text_value(pairs[i].value));
    return map;
}

GETTER(get_text)
{
    return text_value(*(const char *const *)((const char *)record + detail));
}

GETTER(get_number)
{
    return make_int(*(const uint32_t *)((const char *)record + detail));
}

GETTER(get_constant)
{
    (void)record;
    return make_int((int64_t)detail);
}

GETTER(get_flag)
{
    return make_bool(EVENT->flags & detail);
}

GETTER(get_overrides)
{
    return record_value(record, EVENT->flags & detail);
}

GETTER(get_strategy)
{
    return make_int(GREATER(EVENT->strategy, LATTICE_STRATEGY_EXECUTE_REMEDIATION));
}

GETTER(get_count)
{
    return make_int(EVENT->count ? (int64_t)LESSER(EVENT->count, INT64_MAX) : 1);
}

GETTER(get_codes)
{
    return list_of_texts(run, EVENT->codes, EVENT->code_count);
}

GETTER(get_entities)
{
    struct value *items = new_items(run, EVENT->entity_count);
    for (size_t i = 0; items && i < EVENT->entity_count; i++)
        items[i] = record_value(&EVENT->entities[i], true);
    return make_collection(KIND_LIST, items, EVENT->entity_count);
}

GETTER(get_metadata)
{
    if (run->metadata.kind != KIND_MAP)
        run->metadata = map_of_pairs(run, EVENT->metadata, EVENT->metadata_count, 0);
    return run->metadata;
}

GETTER(get_time)
{
    return record_value(record, EVENT->time_ms);
}

GETTER(get_seconds)
{
    return make_int((int64_t)(EVENT->time_ms / 1000));
}

GETTER(get_nanos)
{
    return make_int((int64_t)(EVENT->time_ms % 1000 * 1000000));
}

GETTER(get_itself)
{
    return record_value(record, true);
}

GETTER(get_features)
{
    return list_of_texts(run, NODE->features, NODE->feature_count);
}

GETTER(get_labels)
{
    if (run->labels.kind == KIND_MAP)
        return run->labels;
    run->labels = map_of_pairs(run, NODE->labels, NODE->label_count, NODE->feature_count);
    for (size_t i = 0; i < NODE->feature_count; i++) {
        const char *feature = NODE->features[i] ? NODE->features[i] : "";
        size_t size = strcspn(feature, "=");
        put(run, &run->labels, make_string(feature, size),
            text_value(feature[size] ? feature + size + 1 : "true"));
    }
    return run->labels;
}

static const char *strategy_name(uint32_t strategy)
{
    static const char *const names[] = { "UNSPECIFIED", "EXECUTE_REMEDIATION", "STORE_ONLY",
                                         "STORE_AND_ANALYSE" };
    return strategy < ARRAY_LENGTH(names) ? names[strategy] : NULL;
}

#define BOOL SIMPLE_TYPE(KIND_BOOL)
#define INT SIMPLE_TYPE(KIND_INT)
#define STRING SIMPLE_TYPE(KIND_STRING)
#define EVENT_TEXT(member) STRING, get_text, offsetof(lattice_health_event, member)
#define NODE_TEXT(member) STRING, get_text, offsetof(struct lattice__cel_node, member)

static const struct type text_map = { KIND_MAP, .key = STRING, .item = STRING };
static const struct type action = { KIND_INT, "action", .name_of = lattice_health_action_name };
static const struct type strategy = { KIND_INT, "strategy", .name_of = strategy_name };

static const struct field entity_fields[] = {
    { "entityType", STRING, get_text, offsetof(lattice_health_pair, key) },
    { "entityValue", STRING, get_text, offsetof(lattice_health_pair, value) },
    { 0 },
};
static const struct type entity = { KIND_RECORD, "entity", .fields = entity_fields };
static const struct type entities = { KIND_LIST, .item = &entity };

static const struct field hold_fields[] = {
    { "force", BOOL, get_flag, LATTICE_HEALTH_FORCE_HOLD },
    { "skip", BOOL, get_flag, LATTICE_HEALTH_SKIP_HOLD },
    { 0 },
};
static const struct type hold = { KIND_RECORD, "quarantineOverrides", .fields = hold_fields };

static const struct field drain_fields[] = {
    { "force", BOOL, get_flag, LATTICE_HEALTH_FORCE_DRAIN },
    { "skip", BOOL, get_flag, LATTICE_HEALTH_SKIP_DRAIN },
    { 0 },
};
static const struct type drain = { KIND_RECORD, "drainOverrides", .fields = drain_fields };

static const struct field time_fields[] = {
    { "seconds", INT, get_seconds },
    { "nanos", INT, get_nanos },
    { 0 },
};
static const struct type timestamp = { KIND_RECORD, "generatedTimestamp", .fields = time_fields };

static const struct field event_fields[] = {
    { "agent", EVENT_TEXT(agent) },
    { "componentClass", EVENT_TEXT(component) },
    { "checkName", EVENT_TEXT(check) },
    { "isFatal", BOOL, get_flag, LATTICE_HEALTH_FATAL },
    { "isHealthy", BOOL, get_flag, LATTICE_HEALTH_HEALTHY },
    { "message", EVENT_TEXT(message) },
    { "recommendedAction", &action, get_number, offsetof(lattice_health_event, action) },
    { "errorCode", &lattice__cel_strings_type, get_codes },
    { "entitiesImpacted", &entities, get_entities },
    { "metadata", &text_map, get_metadata },
    { "nodeName", EVENT_TEXT(node) },
    { "count", INT, get_count },
    { "generatedTimestamp", &timestamp, get_time },
    { "quarantineOverrides", &hold, get_overrides,
      LATTICE_HEALTH_FORCE_HOLD | LATTICE_HEALTH_SKIP_HOLD },
    { "drainOverrides", &drain, get_overrides,
      LATTICE_HEALTH_FORCE_DRAIN | LATTICE_HEALTH_SKIP_DRAIN },
    { "processingStrategy", &strategy, get_strategy },
    { "customRecommendedAction", EVENT_TEXT(custom_action) },
    { "id", EVENT_TEXT(id) },
    { "version", INT, get_constant, 1 },
    { 0 },
};
const struct type lattice__cel_event_type = { KIND_RECORD, "event", .fields = event_fields };

static const struct field node_metadata_fields[] = {
    { "name", NODE_TEXT(name) },
    { "labels", &text_map, get_labels },
    { 0 },
};
static const struct type node_metadata = { KIND_RECORD, "node.metadata",
                                           .fields = node_metadata_fields };

static const struct field node_fields[] = {
    { "name", NODE_TEXT(name) },
    { "rack", NODE_TEXT(rack) },
    { "gpuType", NODE_TEXT(gpu_type) },
    { "gpuCount", INT, get_number, offsetof(struct lattice__cel_node, gpu_count) },
    { "features", &lattice__cel_strings_type, get_features },
    { "metadata", &node_metadata, get_itself },
    { 0 },
};
const struct type lattice__cel_node_type = { KIND_RECORD, "node", .fields = node_fields };
