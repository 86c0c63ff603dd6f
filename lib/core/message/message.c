#include "core/message/message.h"

#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/text.h"
#include "core/message/field.h"

static void *allocate_in_arena(void *arena, size_t size)
{
    return lattice__arena_calloc(arena, 1, size);
}

static void leave_in_arena(void *arena, void *memory)
{
    (void)arena, (void)memory;
}

char *lattice__text_field(const char *text)
{
    return (char *)(text ? text : "");
}

char **lattice__list_field(const char *const *list, size_t *count)
{
    for (*count = 0; list && list[*count];)
        ++*count;
    return (char **)list;
}

void *lattice__message_new(struct lattice__arena *arena, const ProtobufCMessageDescriptor *type)
{
    void *message = lattice__arena_calloc(arena, 1, type->sizeof_message);
    if (message)
        protobuf_c_message_init(type, message);
    return message;
}

lattice_status lattice__message_unpack(struct lattice__arena *arena,
                                       const ProtobufCMessageDescriptor *type, const void *bytes,
                                       size_t size, void *out, lattice_error *error)
{
    ProtobufCAllocator allocator = { allocate_in_arena, leave_in_arena, arena };
    ProtobufCMessage *message = protobuf_c_message_unpack(type, &allocator, size, bytes);
    if (message) {
        memcpy(out, &message, sizeof(message));
        return LATTICE_OK;
    }
    if (!arena->failed)
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "", "the bytes are not a %s", type->name);
    if (!arena->limit_bytes)
        return lattice__fail_nomem(error);
    return lattice__fail(error, LATTICE_ERR_LIMIT, "Send fewer items.",
                         "the %s unpacks to more than %zu bytes", type->name, arena->limit_bytes);
}

void lattice__message_pack(const void *message, struct lattice__buffer *buffer)
{
    uint8_t *bytes = lattice__buffer_extend(buffer, protobuf_c_message_get_packed_size(message));
    if (bytes)
        protobuf_c_message_pack(message, bytes);
}

static lattice_status check_value(const ProtobufCFieldDescriptor *field, void *value,
                                  lattice_error *error)
{
    if (field->type == PROTOBUF_C_TYPE_MESSAGE)
        return lattice__message_check(*(void **)value, error);
    if (field->type == PROTOBUF_C_TYPE_STRING) {
        const char *text = *(char **)value;
        if (*text && !lattice__text_is_utf8(text, strlen(text)))
            return lattice__fail(error, LATTICE_ERR_INVALID, "Convert it, or put it in a script.",
                                 "%s \"%.80s\" is not UTF-8", field->name, text);
    }
    if (field->type == PROTOBUF_C_TYPE_DOUBLE && !isfinite(*(double *)value))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give a number such as 0.25.",
                             "%s is not a finite number", field->name);
    if (field->type == PROTOBUF_C_TYPE_ENUM &&
        !protobuf_c_enum_descriptor_get_value(field->descriptor, *(int *)value))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use one of the enum's named values.",
                             "%s cannot be %d", field->name, *(int *)value);
    return LATTICE_OK;
}

static bool can_be_wrong(ProtobufCType type)
{
    return type == PROTOBUF_C_TYPE_MESSAGE || type == PROTOBUF_C_TYPE_STRING ||
           type == PROTOBUF_C_TYPE_DOUBLE || type == PROTOBUF_C_TYPE_ENUM;
}

lattice_status lattice__message_check(const void *message, lattice_error *error)
{
    const ProtobufCMessage *base = message;
    if (base->n_unknown_fields)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED,
                             "The sender is newer: upgrade this side.",
                             "release %s does not know field %u of %s", lattice_version(),
                             base->unknown_fields[0].tag, base->descriptor->name);
    for (unsigned i = 0; i < base->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &base->descriptor->fields[i];
        size_t count = can_be_wrong(field->type) ? lattice__field_count(message, field) : 0;
        for (size_t j = 0; j < count; j++)
            TRY(check_value(field, lattice__field_value(message, field, j), error));
    }
    return LATTICE_OK;
}

void lattice__message_fill(void *message, const void *defaults)
{
    const ProtobufCMessageDescriptor *type = ((ProtobufCMessage *)message)->descriptor;
    for (const ProtobufCFieldDescriptor *field = type->fields;
         field < type->fields + type->n_fields; field++) {
        void *to = field_member(message, field), *from = field_member(defaults, field);
        bool is_repeated = field_is_repeated(field);
        if (lattice__field_count(defaults, field) == 0)
            continue;
        if (!lattice__field_is_set(message, field)) {
            memcpy(to, from, is_repeated ? sizeof(void *) : lattice__field_value_size(field));
            if (is_repeated || field_is_in_oneof(field))
                memcpy(field_quantifier(message, field), field_quantifier(defaults, field),
                       is_repeated ? sizeof(size_t) : sizeof(uint32_t));
        } else if (field->type == PROTOBUF_C_TYPE_MESSAGE && !is_repeated &&
                   !field_is_in_oneof(field)) {
            lattice__message_fill(*(void **)to, *(void **)from);
        }
    }
}

static lattice_status merge_map(struct lattice__arena *arena, void *message, const void *defaults,
                                const ProtobufCFieldDescriptor *field, lattice_error *error)
{
    const ProtobufCFieldDescriptor *key_field =
        ((const ProtobufCMessageDescriptor *)field->descriptor)->fields;
    size_t own_count = lattice__field_count(message, field), count = 0;
    size_t most = own_count + lattice__field_count(defaults, field);
    OWNED(lattice__map_clear) struct lattice__map seen = { 0 };
    void **entries = lattice__arena_calloc(arena, most, sizeof(*entries));
    if (!entries || !lattice__map_reserve(&seen, most))
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < most; i++) {
        void *entry =
            *(void **)(i < own_count ? lattice__field_value(message, field, i)
                                     : lattice__field_value(defaults, field, i - own_count));
        const char *key = *(char **)field_member(entry, key_field);
        if (!lattice__map_get_name(&seen, key) && lattice__map_put_name(&seen, key, entry))
            entries[count++] = entry;
    }
    *(void **)field_member(message, field) = entries;
    *(size_t *)field_quantifier(message, field) = count;
    return LATTICE_OK;
}

lattice_status lattice__message_merge_maps(struct lattice__arena *arena, void *message,
                                           const void *defaults, lattice_error *error)
{
    const ProtobufCMessageDescriptor *type = ((ProtobufCMessage *)message)->descriptor;
    for (const ProtobufCFieldDescriptor *field = type->fields;
         field < type->fields + type->n_fields; field++) {
        if (lattice__field_is_map(field) && lattice__field_is_set(message, field) &&
            lattice__field_is_set(defaults, field))
            TRY(merge_map(arena, message, defaults, field, error));
    }
    return LATTICE_OK;
}

bool lattice__bytes_copy(void *object, size_t size, ProtobufCBinaryData bytes)
{
    if (bytes.len == size)
        memcpy(object, bytes.data, size);
    return bytes.len == size;
}

bool lattice__message_equal(const void *a, const void *b)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer both = { 0 };
    lattice__message_pack(a, &both);
    size_t size = both.size;
    lattice__message_pack(b, &both);
    return !both.failed && both.size == 2 * size && memcmp(both.data, both.data + size, size) == 0;
}
