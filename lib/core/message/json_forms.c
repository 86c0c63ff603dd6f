/* The forms of a request that are not its message's own. */
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "core/message/json.h"

static lattice_status copy_object(json_t *given, json_t **out, lattice_error *error)
{
    *out = json_object();
    return json_object_update(*out, given) == 0 ? LATTICE_OK : lattice__fail_nomem(error);
}

static lattice_status split_task_id(json_t *given, const char *id, json_t **out,
                                    lattice_error *error)
{
    uint64_t array, index;
    const char *at = id;
    if (!lattice__text_scan_number(&at, &array) || *at != '_' ||
        !lattice__text_to_number(at + 1, &index))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Write a number, or ARRAY_INDEX such as 12_3.",
                             "\"%.80s\" is not a job's id", id);
    TRY(copy_object(given, out, error));
    if (json_object_set_new(*out, "id", json_stringn(id, (size_t)(at - id))) ||
        json_object_set_new(*out, "array_index", json_string(at + 1)))
        return lattice__fail_nomem(error);
    return LATTICE_OK;
}

static bool read_bound(json_t *range, const char *key, uint64_t *bound)
{
    json_t *json = json_object_get(range, key);
    if (json_is_string(json))
        return lattice__text_to_number(json_string_value(json), bound);
    *bound = (uint64_t)json_integer_value(json);
    return json_is_integer(json) && json_integer_value(json) >= 0;
}

static lattice_status range_to_indices(json_t *range, json_t **out, lattice_error *error)
{
    if (json_is_string(range)) {
        *out = json_incref(range);
        return LATTICE_OK;
    }
    uint64_t start, end, step = 1;
    bool has_step = json_object_get(range, "step");
    if (!read_bound(range, "start", &start) || !read_bound(range, "end", &end) ||
        (has_step && !read_bound(range, "step", &step)) || json_object_size(range) != 2U + has_step)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Write {\"start\": 0, \"end\": 99}, perhaps with a \"step\".",
                             "a task group needs a range of whole numbers");
    char text[64];
    lattice__text_format(text, sizeof(text), "%" PRIu64 "-%" PRIu64 ":%" PRIu64, start, end, step);
    if (step == 1)
        *strchr(text, ':') = '\0';
    *out = json_string(text);
    return *out ? LATTICE_OK : lattice__fail_nomem(error);
}

static const char *const task_group_keys[] = { "type", "template", "range", "concurrency" };

static bool is_task_group(json_t *given)
{
    for (size_t i = 0; i < ARRAY_LENGTH(task_group_keys); i++) {
        if (json_object_get(given, task_group_keys[i]))
            return true;
    }
    return false;
}

/* Keys beside the template apply to it too. */
static lattice_status unfold_task_group(json_t *given, json_t **out, lattice_error *error)
{
    json_t *type = json_object_get(given, "type"), *template = json_object_get(given, "template");
    if (type && !(json_is_string(type) && strcmp(json_string_value(type), "task_group") == 0))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "A type such as \"bounded\" goes at lifecycle.type.",
                             "an allocation's type can only be \"task_group\"");
    if (template && !json_is_object(template))
        return lattice__fail(error, LATTICE_ERR_INVALID, "It holds the keys of an allocation.",
                             "template: expected an object");
    OWNED(json_decref) json_t *indices = NULL;
    TRY(range_to_indices(json_object_get(given, "range"), &indices, error));
    TRY(copy_object(given, out, error));
    for (size_t i = 0; i < ARRAY_LENGTH(task_group_keys); i++)
        json_object_del(*out, task_group_keys[i]);
    const char *key;
    json_t *value;
    json_object_foreach (template, key, value) {
        if (json_object_get(*out, key))
            return lattice__fail(error, LATTICE_ERR_INVALID, "Keep one of them.",
                                 "\"%.80s\" is both in the template and beside it", key);
        if (json_object_set(*out, key, value))
            return lattice__fail_nomem(error);
    }
    if (json_object_get(*out, "task_group"))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Keep one of them.",
                             "task_group and range both give the indices");
    json_t *group = json_pack("{sOsO*}", "indices", indices, "concurrency",
                              json_object_get(given, "concurrency"));
    return json_object_set_new(*out, "task_group", group) ? lattice__fail_nomem(error) : LATTICE_OK;
}

static lattice_status normalize(const ProtobufCMessageDescriptor *type, json_t *given, json_t **out,
                                lattice_error *error)
{
    const char *id = json_string_value(json_object_get(given, "id"));
    if (id && strchr(id, '_') &&
        protobuf_c_message_descriptor_get_field_by_name(type, "array_index"))
        return split_task_id(given, id, out, error);
    if (type == PB_TYPE(allocation_spec) && is_task_group(given))
        return unfold_task_group(given, out, error);
    bool is_indices = type == PB_TYPE(task_group) && json_is_string(given);
    *out = is_indices ? json_pack("{sO}", "indices", given) : json_incref(given);
    return *out ? LATTICE_OK : lattice__fail_nomem(error);
}

lattice_status lattice__json_normalize(const ProtobufCMessageDescriptor *type, json_t *given,
                                       json_t **out, lattice_error *error)
{
    OWNED(json_decref) json_t *plain = NULL;
    TRY(normalize(type, given, &plain, error));
    *out = MOVE(plain);
    return LATTICE_OK;
}
