#include "core/message/field.h"

#include <string.h>

#include "base/text.h"

size_t lattice__field_value_size(const ProtobufCFieldDescriptor *field)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_SFIXED64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
    case PROTOBUF_C_TYPE_DOUBLE:
        return sizeof(uint64_t);
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(void *);
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    default:
        return sizeof(uint32_t);
    }
}

bool lattice__field_is_map(const ProtobufCFieldDescriptor *field)
{
    const ProtobufCMessageDescriptor *entry = field->descriptor;
    return field_is_repeated(field) && field->type == PROTOBUF_C_TYPE_MESSAGE &&
           entry->n_fields == 2 && lattice__text_ends_with(entry->short_name, "Entry") &&
           protobuf_c_message_descriptor_get_field_by_name(entry, "key");
}

bool lattice__field_is_set(const void *message, const ProtobufCFieldDescriptor *field)
{
    static const char zeros[sizeof(uint64_t)];
    const void *member = field_member(message, field);
    if (field_is_in_oneof(field))
        return *(uint32_t *)field_quantifier(message, field) != 0;
    if (field_is_repeated(field) || field->type == PROTOBUF_C_TYPE_MESSAGE)
        return lattice__field_count(message, field) > 0;
    if (field->type == PROTOBUF_C_TYPE_STRING)
        return **(char *const *)member != '\0';
    if (field->type == PROTOBUF_C_TYPE_BYTES)
        return ((const ProtobufCBinaryData *)member)->len > 0;
    return memcmp(member, zeros, lattice__field_value_size(field)) != 0;
}
