/* A deep copy is one block, measured first: a live job is mostly such a copy. Fields that this
 * release does not know are left out. */
#include <stdalign.h>
#include <string.h>

#include "base/memory.h"
#include "core/message/field.h"
#include "core/message/message.h"

/* While `start` is NULL it only counts. */
struct block {
    char *start;
    size_t size;
};

/* NULL for no bytes, and while counting. */
static void *put(struct block *block, const void *bytes, size_t size)
{
    void *place = block->start && size ? memcpy(block->start + block->size, bytes, size) : NULL;
    block->size += size + -size % alignof(uint64_t);
    return place;
}

static void *put_message(struct block *block, const void *message);

static void put_value(struct block *block, ProtobufCType type, const void *value, void *copy)
{
    if (type == PROTOBUF_C_TYPE_BYTES) {
        const ProtobufCBinaryData *bytes = value;
        void *data = put(block, bytes->data, bytes->len);
        if (copy)
            ((ProtobufCBinaryData *)copy)->data = data;
        return;
    }
    const char *target = *(char *const *)value;
    const void *made = protobuf_c_empty_string;
    if (type == PROTOBUF_C_TYPE_MESSAGE)
        made = target ? put_message(block, target) : NULL;
    else if (target && *target)
        made = put(block, target, strlen(target) + 1);
    if (copy)
        *(const void **)copy = made;
}

static void *put_message(struct block *block, const void *message)
{
    const ProtobufCMessageDescriptor *type = ((const ProtobufCMessage *)message)->descriptor;
    ProtobufCMessage *copy = put(block, message, type->sizeof_message);
    if (copy)
        *copy = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(type);
    for (const ProtobufCFieldDescriptor *field = type->fields;
         field < type->fields + type->n_fields; field++) {
        bool points = field->type == PROTOBUF_C_TYPE_STRING ||
                      field->type == PROTOBUF_C_TYPE_BYTES ||
                      field->type == PROTOBUF_C_TYPE_MESSAGE;
        size_t count =
            points || field_is_repeated(field) ? lattice__field_count(message, field) : 0;
        if (field_is_repeated(field)) {
            void *items = put(block, *(void **)field_member(message, field),
                              count * lattice__field_value_size(field));
            if (copy)
                *(void **)field_member(copy, field) = items;
        }
        for (size_t i = 0; points && i < count; i++)
            put_value(block, field->type, lattice__field_value(message, field, i),
                      copy ? lattice__field_value(copy, field, i) : NULL);
    }
    return copy;
}

static size_t measure(const void *message)
{
    struct block block = { 0 };
    put_message(&block, message);
    return block.size;
}

void *lattice__message_copy(struct lattice__arena *arena, const void *message)
{
    struct block block = { lattice__arena_calloc(arena, 1, measure(message)) };
    return block.start ? put_message(&block, message) : NULL;
}

void *lattice__message_clone(const void *message)
{
    struct block block = { lattice__realloc(NULL, 1, measure(message)) };
    return block.start ? put_message(&block, message) : NULL;
}

void lattice__message_free(void *message)
{
    lattice_free(message);
}
