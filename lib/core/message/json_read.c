/* Text is accepted for any scalar, so that query strings and paths are read by the same rules. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include <lattice/units.h>

#include "base/base64.h"
#include "base/error.h"
#include "base/text.h"
#include "core/message/field.h"
#include "core/message/json.h"
#include "core/message/workload.h"

enum {
    LONGEST_KEY = 64,
    DEEPEST_NESTING = 64,
};

static lattice_status expected(const char *what, lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_INVALID, "The .proto files give each field's type.",
                         "expected %s", what);
}

static lattice_status number_from_text(const ProtobufCFieldDescriptor *field, const char *text,
                                       json_int_t *number, lattice_error *error)
{
    uint64_t amount;
    bool is_negative = text[0] == '-';
    if (strcmp(field->name, "umask") == 0) {
        if (!*text || strlen(text) > 4 || text[strspn(text, "01234567")])
            return expected("octal digits, such as 022", error);
        *number = strtol(text, NULL, 8);
    } else if (lattice__text_to_number(text + is_negative, &amount) && amount <= INT64_MAX) {
        *number = is_negative ? -(json_int_t)amount : (json_int_t)amount;
    } else if (lattice__text_ends_with(field->name, "_seconds") ||
               lattice__text_ends_with(field->name, "_secs")) {
        TRY(lattice_duration_parse(text, &amount, error));
        *number = (json_int_t)((amount + 999) / 1000);
    } else if (lattice__text_ends_with(field->name, "_time_ms")) {
        TRY(lattice_time_parse(text, 0, &amount, error));
        *number = (json_int_t)amount;
    } else if (lattice__text_ends_with(field->name, "_ms")) {
        TRY(lattice_duration_parse(text, &amount, error));
        *number = (json_int_t)amount;
    } else if (lattice__text_ends_with(field->name, "_bytes")) {
        TRY(lattice_size_parse(text, &amount, error));
        *number = (json_int_t)amount;
    } else {
        return lattice__fail(error, LATTICE_ERR_INVALID, "Write digits alone.",
                             "\"%.80s\" is not a whole number", text);
    }
    return LATTICE_OK;
}

/* Some languages write every number with a point. */
static bool is_whole_real(const json_t *json)
{
    double real = json_real_value(json);
    return json_is_real(json) && real > -1e15 && real < 1e15 && real == (double)(json_int_t)real;
}

static lattice_status read_number(const ProtobufCFieldDescriptor *field, const json_t *json,
                                  void *value, lattice_error *error)
{
    json_int_t number = json_integer_value(json);
    if (json_is_string(json))
        TRY(number_from_text(field, json_string_value(json), &number, error));
    else if (is_whole_real(json))
        number = (json_int_t)json_real_value(json);
    else if (!json_is_integer(json))
        return expected("a whole number", error);

    bool is_wide = lattice__field_value_size(field) == sizeof(uint64_t);
    bool is_unsigned =
        field->type == PROTOBUF_C_TYPE_UINT32 || field->type == PROTOBUF_C_TYPE_UINT64;
    json_int_t least = is_unsigned ? 0 : is_wide ? INT64_MIN : INT32_MIN;
    json_int_t most = is_wide ? INT64_MAX : is_unsigned ? (json_int_t)UINT32_MAX : INT32_MAX;
    if (number < least || number > most) {
        lattice__describe(error, LATTICE_ERR_INVALID, "", "%lld is out of range", number);
        lattice__error_set_hint(error, "It must be from %lld to %lld.", least, most);
        return LATTICE_ERR_INVALID;
    }
    if (is_wide)
        *(uint64_t *)value = (uint64_t)number;
    else
        *(uint32_t *)value = (uint32_t)number;
    return LATTICE_OK;
}

/* jansson reads text too, since it ignores the locale and knows no NaN or infinity. */
static lattice_status read_real(const json_t *json, double *real, lattice_error *error)
{
    OWNED(json_decref) json_t *parsed = NULL;
    if (json_is_string(json)) {
        const char *text = json_string_value(json);
        char number[2 * LONGEST_KEY];
        lattice__text_format(number, sizeof(number), "%s%s", text[0] == '.' ? "0" : "", text);
        parsed =
            json_loadb(number, strlen(number), JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
        json = parsed;
        if (!json_is_number(json) || strlen(text) > LONGEST_KEY)
            return lattice__fail(error, LATTICE_ERR_INVALID, "Write one such as 0.25.",
                                 "\"%.80s\" is not a finite number", text);
    }
    if (!json_is_number(json))
        return expected("a number", error);
    *real = json_is_real(json) ? json_real_value(json) : (double)json_integer_value(json);
    return LATTICE_OK;
}

static lattice_status read_text(struct lattice__arena *arena, const ProtobufCFieldDescriptor *field,
                                const json_t *json, char **text, lattice_error *error)
{
    if (json_is_integer(json) && strcmp(field->name, "ref") == 0)
        *text = lattice__arena_format(arena, "%lld", json_integer_value(json));
    else if (json_is_string(json))
        *text = lattice__arena_strdup(arena, json_string_value(json));
    else
        return expected("text", error);
    return *text ? LATTICE_OK : lattice__fail_nomem(error);
}

lattice_status lattice__json_read_flag(const json_t *json, protobuf_c_boolean *flag,
                                       lattice_error *error)
{
    const char *text = json_is_string(json) ? json_string_value(json) : "";
    *flag = json_is_true(json) || strcmp(text, "true") == 0 || strcmp(text, "1") == 0;
    if (*flag || json_is_false(json) || strcmp(text, "false") == 0 || strcmp(text, "0") == 0)
        return LATTICE_OK;
    return expected("true or false", error);
}

static lattice_status read_bytes(struct lattice__arena *arena, const json_t *json,
                                 ProtobufCBinaryData *bytes, lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer decoded = { 0 };
    if (!json_is_string(json) ||
        !lattice__base64_decode(json_string_value(json), json_string_length(json), &decoded))
        return expected("base64 text", error);
    bytes->len = decoded.size;
    bytes->data = lattice__arena_memdup(arena, decoded.data, decoded.size);
    return decoded.failed || !bytes->data ? lattice__fail_nomem(error) : LATTICE_OK;
}

static lattice_status read_value(struct lattice__arena *arena,
                                 const ProtobufCFieldDescriptor *field, json_t *json, void *value,
                                 lattice_error *error)
{
    void **pointer = value;
    switch (field->type) {
    case PROTOBUF_C_TYPE_BOOL:
        return lattice__json_read_flag(json, value, error);
    case PROTOBUF_C_TYPE_BYTES:
        return read_bytes(arena, json, value, error);
    case PROTOBUF_C_TYPE_ENUM:
        if (!json_is_string(json))
            return expected("a name", error);
        return lattice__enum_read(field->descriptor, json_string_value(json), value, error);
    case PROTOBUF_C_TYPE_STRING:
        return read_text(arena, field, json, value, error);
    case PROTOBUF_C_TYPE_DOUBLE:
        return read_real(json, value, error);
    case PROTOBUF_C_TYPE_MESSAGE:
        if (!*pointer)
            *pointer = lattice__message_new(arena, field->descriptor);
        return *pointer ? lattice__json_read(arena, json, *pointer, error)
                        : lattice__fail_nomem(error);
    default:
        return read_number(field, json, value, error);
    }
}

static lattice_status make_room(struct lattice__arena *arena, void *message,
                                const ProtobufCFieldDescriptor *field, size_t count,
                                lattice_error *error)
{
    void *values = lattice__arena_calloc(arena, count, lattice__field_value_size(field));
    if (!values)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Send fewer items.",
                             "there is no room for %zu items", count);
    *(void **)field_member(message, field) = values;
    *(size_t *)field_quantifier(message, field) = count;
    return LATTICE_OK;
}

static lattice_status read_map(struct lattice__arena *arena, void *message,
                               const ProtobufCFieldDescriptor *field, json_t *object,
                               lattice_error *error)
{
    if (!json_is_object(object))
        return expected("an object", error);
    TRY(make_room(arena, message, field, json_object_size(object), error));

    const ProtobufCMessageDescriptor *type = field->descriptor;
    void **entries = *(void ***)field_member(message, field);
    const char *key;
    json_t *json;
    json_object_foreach (object, key, json) {
        void *entry = *entries++ = lattice__message_new(arena, type);
        char *copy = lattice__arena_strdup(arena, key);
        if (!entry || !copy)
            return lattice__fail_nomem(error);
        *(char **)field_member(entry, &type->fields[0]) = copy;
        TRY(read_value(arena, &type->fields[1], json, field_member(entry, &type->fields[1]),
                       error));
    }
    return LATTICE_OK;
}

static lattice_status read_field(struct lattice__arena *arena, void *message,
                                 const ProtobufCFieldDescriptor *field, json_t *json,
                                 lattice_error *error)
{
    if (json_is_null(json))
        return LATTICE_OK;
    if (lattice__field_is_map(field))
        return read_map(arena, message, field, json, error);
    if (field_is_repeated(field)) {
        size_t count = json_is_array(json) ? json_array_size(json) : 1;
        TRY(make_room(arena, message, field, count, error));
        for (size_t i = 0; i < count; i++)
            TRY(read_value(arena, field, json_is_array(json) ? json_array_get(json, i) : json,
                           lattice__field_value(message, field, i), error));
        return LATTICE_OK;
    }
    if (field_is_in_oneof(field)) {
        uint32_t *chosen = field_quantifier(message, field);
        if (*chosen && *chosen != field->id)
            return expected("only one of these alternatives", error);
        *chosen = field->id;
    }
    return read_value(arena, field, json, field_member(message, field), error);
}

static const ProtobufCFieldDescriptor *field_named(const ProtobufCMessageDescriptor *type,
                                                   const char *prefix, const char *name,
                                                   const char *suffix)
{
    char whole[2 * LONGEST_KEY];
    lattice__text_format(whole, sizeof(whole), "%s%s%s", prefix, name, suffix);
    return protobuf_c_message_descriptor_get_field_by_name(type, whole);
}

/* A key may be in camel case, and may leave out the unit of a duration, a size or a time. */
static const ProtobufCFieldDescriptor *field_for_key(const ProtobufCMessageDescriptor *type,
                                                     const char *key)
{
    static const char *const units[] = { "", "_seconds", "_bytes", "_time_ms", "_secs", "_ms" };
    char name[LONGEST_KEY + 2] = "";
    for (size_t from = 0, to = 0; key[from] && to < LONGEST_KEY; from++) {
        if (isupper((unsigned char)key[from]))
            name[to++] = '_';
        name[to++] = (char)tolower((unsigned char)key[from]);
    }
    const ProtobufCFieldDescriptor *found = NULL;
    for (size_t i = 0; !found && i < ARRAY_LENGTH(units); i++)
        found = field_named(type, "", name, units[i]);
    return found;
}

/* Appends to `path` the objects within `type` that lead to the key, if any do. */
static bool find_nested(const ProtobufCMessageDescriptor *type, const char *key, char *path,
                        size_t room)
{
    for (unsigned i = 0; i < type->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &type->fields[i];
        if (field->type != PROTOBUF_C_TYPE_MESSAGE || field_is_repeated(field))
            continue;
        lattice__text_format(path, room, "%s.", field->name);
        size_t used = strlen(path);
        if (field_for_key(field->descriptor, key) ||
            find_nested(field->descriptor, key, path + used, room - used))
            return true;
    }
    return false;
}

static lattice_status refuse_key(const ProtobufCMessageDescriptor *type, const char *key,
                                 lattice_error *error)
{
    char path[2 * LONGEST_KEY], keys[sizeof(error->hint)] = "Its keys are";
    struct lattice__spelling spelling = { .word = key };
    for (unsigned i = 0; i < type->n_fields; i++) {
        size_t used = strlen(keys);
        lattice__text_format(keys + used, sizeof(keys) - used, "%s %s", i ? "," : ":",
                             type->fields[i].name);
        lattice__spelling_offer(&spelling, type->fields[i].name);
    }
    bool is_listed = type->n_fields && strlen(keys) + 1 < sizeof(keys);
    lattice__describe(error, LATTICE_ERR_INVALID,
                      is_listed ? keys : "The .proto files list the keys.",
                      "%s has no key \"%.80s\"", type->short_name, key);
    if (find_nested(type, key, path, sizeof(path)))
        lattice__error_set_hint(error, "It goes at %s%s.", path, key);
    else if (spelling.nearest)
        lattice__error_set_hint(error, "Did you mean \"%s\"?", spelling.nearest);
    return LATTICE_ERR_INVALID;
}

/* A field X that has a sibling max_X also takes {"min": ..., "max": ...}. */
static lattice_status read_field_or_range(struct lattice__arena *arena, ProtobufCMessage *message,
                                          const ProtobufCFieldDescriptor *field, json_t *json,
                                          lattice_error *error)
{
    const ProtobufCFieldDescriptor *most =
        json_is_object(json) ? field_named(message->descriptor, "max_", field->name, "") : NULL;
    if (!most)
        return read_field(arena, message, field, json, error);
    json_t *min = json_object_get(json, "min"), *max = json_object_get(json, "max");
    if (!min || !max || json_object_size(json) != 2)
        return expected("a number, or an object of min and max", error);
    TRY(read_field(arena, message, field, min, error));
    return read_field(arena, message, most, max, error);
}

/* Whoever writes "timeout": 30 does not mean 30 ms. */
static lattice_status check_unit(const ProtobufCFieldDescriptor *field, const char *key,
                                 const json_t *json, lattice_error *error)
{
    if (!lattice__text_ends_with(field->name, "_ms") ||
        lattice__text_ends_with(field->name, "_time_ms") || lattice__text_ends_with(key, "_ms") ||
        lattice__text_ends_with(key, "Ms"))
        return LATTICE_OK;
    uint64_t number = 0;
    if (json_number_value(json) == 0 &&
        !(json_is_string(json) && lattice__text_to_number(json_string_value(json), &number) &&
          number))
        return LATTICE_OK;
    return lattice__fail(error, LATTICE_ERR_INVALID, "Write it as \"90s\" or \"5m\".",
                         "%s: the duration has no unit", key);
}

lattice_status lattice__json_read(struct lattice__arena *arena, json_t *object, void *message,
                                  lattice_error *error)
{
    OWNED(json_decref) json_t *plain = NULL;
    const ProtobufCMessageDescriptor *type = ((ProtobufCMessage *)message)->descriptor;
    if (json_is_string(object) && lattice__message_has_text_form(type))
        return lattice__message_read_text_form(arena, json_string_value(object), message, error);
    TRY(lattice__json_normalize(type, object, &plain, error));
    if (!json_is_object(plain))
        return expected("an object", error);
    const char *key;
    json_t *json;
    json_object_foreach (plain, key, json) {
        const ProtobufCFieldDescriptor *field = field_for_key(type, key);
        if (!field)
            return refuse_key(type, key, error);
        TRY(check_unit(field, key, json, error));
        lattice_status status = read_field_or_range(arena, message, field, json, error);
        if (status != LATTICE_OK) {
            lattice__error_locate(error, "%s", key);
            return status;
        }
    }
    return LATTICE_OK;
}

static bool is_too_deep(const char *text, size_t size)
{
    bool in_string = false;
    int depth = 0;
    for (size_t i = 0; i < size && depth <= DEEPEST_NESTING; i++) {
        if (in_string && text[i] == '\\')
            i++;
        else if (text[i] == '"')
            in_string = !in_string;
        else if (!in_string)
            depth += (text[i] == '[' || text[i] == '{') - (text[i] == ']' || text[i] == '}');
    }
    return depth > DEEPEST_NESTING;
}

lattice_status lattice__json_parse(const char *text, size_t size, json_t **out,
                                   lattice_error *error)
{
    if (size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0) {
        text += 3;
        size -= 3;
    }
    if (is_too_deep(text, size))
        return lattice__fail(error, LATTICE_ERR_LIMIT, "", "the JSON is nested more than %d deep",
                             DEEPEST_NESTING);
    json_error_t problem;
    json_t *json =
        json_loadb(size ? text : "{}", size ? size : 2, JSON_REJECT_DUPLICATES, &problem);
    if (!json)
        return lattice__fail(
            error, LATTICE_ERR_INVALID, "Send one JSON object, in UTF-8.",
            "not valid JSON at line %d, column %d: %s", problem.line, problem.column,
            json_error_code(&problem) == json_error_null_character ? "text cannot hold a NUL"
                                                                   : problem.text);
    *out = json;
    return LATTICE_OK;
}

lattice_status lattice__json_read_text(struct lattice__arena *arena,
                                       const ProtobufCMessageDescriptor *type, const char *text,
                                       void *out, lattice_error *error)
{
    OWNED(json_decref) json_t *json = NULL;
    TRY(lattice__json_parse(text, strlen(text), &json, error));
    void *message = lattice__message_new(arena, type);
    if (!message)
        return lattice__fail_nomem(error);
    TRY(lattice__json_read(arena, json, message, error));
    memcpy(out, &message, sizeof(message));
    return LATTICE_OK;
}
