/* Written directly rather than through a tree, since a listing can be large. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/text.h"
#include "core/message/field.h"
#include "core/message/json.h"

void lattice__json_write_text(const char *text, struct lattice__buffer *buffer)
{
    lattice__buffer_append_text(buffer, "\"");
    for (size_t left = strlen(text), step; left; text += step, left -= step) {
        unsigned char first = (unsigned char)*text;
        step = lattice__utf8_character_size(text, left);
        if (step == 0) {
            lattice__buffer_append_text(buffer, "\\ufffd");
            step = 1;
        } else if (first == '"' || first == '\\') {
            lattice__buffer_format(buffer, "\\%c", first);
        } else if (first < 0x20 || first == 0x7f) {
            lattice__buffer_format(buffer, "\\u%04x", first);
        } else {
            lattice__buffer_append(buffer, text, step);
        }
    }
    lattice__buffer_append_text(buffer, "\"");
}

/* The fewest digits that read back the same. Both calls follow the locale, so its point, which can
 * be several bytes, is replaced afterwards. */
static void write_real(double real, struct lattice__buffer *buffer)
{
    static const char plain[] = "0123456789+-e";
    if (!isfinite(real)) {
        lattice__buffer_append_text(buffer, "null");
        return;
    }
    char text[48];
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, sizeof(text), "%.*g", digits, real);
        if (strtod(text, NULL) == real)
            break;
    }
    size_t whole = strspn(text, plain);
    lattice__buffer_append(buffer, text, whole);
    if (text[whole])
        lattice__buffer_format(buffer, ".%s", text + whole + strcspn(text + whole, plain));
}

static void write_value(const ProtobufCFieldDescriptor *field, const void *value,
                        struct lattice__buffer *buffer)
{
    const ProtobufCBinaryData *bytes = value;
    switch (field->type) {
    case PROTOBUF_C_TYPE_INT32:
    case PROTOBUF_C_TYPE_SINT32:
        lattice__buffer_format(buffer, "%" PRId32, *(const int32_t *)value);
        break;
    case PROTOBUF_C_TYPE_UINT32:
        lattice__buffer_format(buffer, "%" PRIu32, *(const uint32_t *)value);
        break;
    case PROTOBUF_C_TYPE_INT64:
        lattice__buffer_format(buffer, "%" PRId64, *(const int64_t *)value);
        break;
    case PROTOBUF_C_TYPE_UINT64:
        lattice__buffer_format(buffer, "%" PRIu64, *(const uint64_t *)value);
        break;
    case PROTOBUF_C_TYPE_DOUBLE:
        write_real(*(const double *)value, buffer);
        break;
    case PROTOBUF_C_TYPE_BOOL:
        lattice__buffer_append_text(buffer, *(const protobuf_c_boolean *)value ? "true" : "false");
        break;
    case PROTOBUF_C_TYPE_ENUM:
        lattice__json_write_text(lattice__enum_name(field->descriptor, *(const int *)value).text,
                                 buffer);
        break;
    case PROTOBUF_C_TYPE_STRING:
        lattice__json_write_text(*(char *const *)value, buffer);
        break;
    case PROTOBUF_C_TYPE_BYTES:
        lattice__buffer_append_text(buffer, "\"");
        lattice__base64_encode(bytes->data, bytes->len, LATTICE__BASE64_STANDARD, buffer);
        lattice__buffer_append_text(buffer, "\"");
        break;
    case PROTOBUF_C_TYPE_MESSAGE:
        lattice__json_write(*(void *const *)value, buffer);
        break;
    default: /* No message uses the other types, and a test holds them to that. */
        buffer->failed = true;
    }
}

static void write_map_entry(const ProtobufCMessage *entry, struct lattice__buffer *buffer)
{
    const ProtobufCFieldDescriptor *key = &entry->descriptor->fields[0], *value = key + 1;
    write_value(key, field_member(entry, key), buffer);
    lattice__buffer_append_text(buffer, ":");
    write_value(value, field_member(entry, value), buffer);
}

static void write_field(const void *message, const ProtobufCFieldDescriptor *field,
                        struct lattice__buffer *buffer)
{
    size_t count = lattice__field_count(message, field);
    if (!field_is_repeated(field)) {
        if (count)
            write_value(field, field_member(message, field), buffer);
        else
            lattice__buffer_append_text(buffer, "null");
        return;
    }
    bool is_map = lattice__field_is_map(field);
    lattice__buffer_append_text(buffer, is_map ? "{" : "[");
    for (size_t i = 0; i < count; i++) {
        const void *value = lattice__field_value(message, field, i);
        lattice__buffer_append_text(buffer, i ? "," : "");
        if (is_map)
            write_map_entry(*(void *const *)value, buffer);
        else
            write_value(field, value, buffer);
    }
    lattice__buffer_append_text(buffer, is_map ? "}" : "]");
}

void lattice__json_write(const void *message, struct lattice__buffer *buffer)
{
    const ProtobufCMessageDescriptor *type = ((const ProtobufCMessage *)message)->descriptor;
    lattice__buffer_append_text(buffer, "{");
    for (unsigned i = 0; i < type->n_fields; i++) {
        lattice__buffer_append_text(buffer, i ? ",\"" : "\"");
        lattice__buffer_append_text(buffer, type->fields[i].name);
        lattice__buffer_append_text(buffer, "\":");
        write_field(message, &type->fields[i], buffer);
    }
    lattice__buffer_append_text(buffer, "}");
}

void lattice__json_write_set(const void *message, struct lattice__buffer *buffer)
{
    const ProtobufCMessageDescriptor *type = ((const ProtobufCMessage *)message)->descriptor;
    const char *separator = "";
    lattice__buffer_append_text(buffer, "{");
    for (const ProtobufCFieldDescriptor *field = type->fields;
         field < type->fields + type->n_fields; field++) {
        if (!lattice__field_is_set(message, field))
            continue;
        lattice__buffer_format(buffer, "%s\"%s\":", separator, field->name);
        separator = ",";
        if (field->type == PROTOBUF_C_TYPE_MESSAGE && !field_is_repeated(field))
            lattice__json_write_set(*(void **)field_member(message, field), buffer);
        else
            write_field(message, field, buffer);
    }
    lattice__buffer_append_text(buffer, "}");
}
