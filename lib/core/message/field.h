/* Reaches the fields of any message through its descriptor. */
#ifndef LATTICE_CORE_MESSAGE_FIELD_H
#define LATTICE_CORE_MESSAGE_FIELD_H

#include <stdbool.h>

#include <protobuf-c/protobuf-c.h>

static inline bool field_is_repeated(const ProtobufCFieldDescriptor *field)
{
    return field->label == PROTOBUF_C_LABEL_REPEATED;
}

static inline bool field_is_in_oneof(const ProtobufCFieldDescriptor *field)
{
    return field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF;
}

static inline void *field_member(const void *message, const ProtobufCFieldDescriptor *field)
{
    return (char *)message + field->offset;
}

/* A repeated field's size_t count, or a oneof's uint32_t case. */
static inline void *field_quantifier(const void *message, const ProtobufCFieldDescriptor *field)
{
    return (char *)message + field->quantifier_offset;
}

size_t lattice__field_value_size(const ProtobufCFieldDescriptor *field);
/* How many values it has: 0 for an absent message or an unset member of a oneof. */
static inline size_t lattice__field_count(const void *message,
                                          const ProtobufCFieldDescriptor *field)
{
    if (field_is_repeated(field))
        return *(size_t *)field_quantifier(message, field);
    if (field_is_in_oneof(field))
        return *(uint32_t *)field_quantifier(message, field) == field->id;
    return field->type != PROTOBUF_C_TYPE_MESSAGE || *(void **)field_member(message, field);
}

static inline void *lattice__field_value(const void *message, const ProtobufCFieldDescriptor *field,
                                         size_t index)
{
    void *member = field_member(message, field);
    if (!field_is_repeated(field))
        return member;
    return *(char **)member + index * lattice__field_value_size(field);
}

/* Whether it differs from an empty message's. */
bool lattice__field_is_set(const void *message, const ProtobufCFieldDescriptor *field);
/* Descriptors do not mark maps: one is a repeated message of `key` and `value`. */
bool lattice__field_is_map(const ProtobufCFieldDescriptor *field);

#endif
