/* From a file's values to a message's fields, with the line of a fault. */
#include "core/message/field.h"
#include "core/message/json.h"
#include "core/slurm/dag_file.h"

/* NULL when memory runs out. A key without a value is left out. */
static json_t *to_json(const struct lattice__value *value)
{
    bool is_map = value->kind == LATTICE__VALUE_MAP;
    if (!is_map && value->kind != LATTICE__VALUE_LIST)
        return json_string(value->text ? value->text : "");
    OWNED(json_decref) json_t *json = is_map ? json_object() : json_array();
    for (size_t i = 0; i < value->count; i++) {
        const struct lattice__value *item = &value->items[i];
        if (is_map && item->kind == LATTICE__VALUE_NULL)
            continue;
        if (is_map ? json_object_set_new(json, item->key, to_json(item))
                   : json_array_append_new(json, to_json(item)))
            return NULL;
    }
    return MOVE(json);
}

lattice_status lattice__value_to_field(struct lattice__arena *arena,
                                       const struct lattice__value *value, void *message,
                                       lattice_error *error)
{
    if (value->kind == LATTICE__VALUE_NULL)
        return LATTICE_OK;
    const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field_by_name(
        ((ProtobufCMessage *)message)->descriptor, value->key);
    if (field && field->type == PROTOBUF_C_TYPE_MESSAGE && !field_is_repeated(field) &&
        value->kind == LATTICE__VALUE_MAP) {
        void **inner = field_member(message, field);
        if (!*inner)
            *inner = lattice__message_new(arena, field->descriptor);
        if (!*inner)
            return lattice__fail_nomem(error);
        for (size_t i = 0; i < value->count; i++)
            TRY(lattice__value_to_field(arena, &value->items[i], *inner, error));
        return LATTICE_OK;
    }

    OWNED(json_decref) json_t *object = json_object();
    if (json_object_set_new(object, value->key, to_json(value)) != 0)
        return lattice__fail_nomem(error);
    lattice_status status = lattice__json_read(arena, object, message, error);
    if (status != LATTICE_OK)
        lattice__error_locate(error, "%s:%zu", value->file_name, value->line);
    return status;
}
