/* One JSON mapping for every message, from its descriptor. doc/api.md gives the rules. */
#ifndef LATTICE_CORE_MESSAGE_JSON_H
#define LATTICE_CORE_MESSAGE_JSON_H

#include <jansson.h>

#include "core/message/message.h"

DEFINE_OWNED(json_t, json_decref)

/* Appends one line, without its newline. */
void lattice__json_write(const void *message, struct lattice__buffer *buffer);
/* The same without the fields that are not set. */
void lattice__json_write_set(const void *message, struct lattice__buffer *buffer);
/* Appends a JSON string. A byte that is not UTF-8 becomes U+FFFD. */
void lattice__json_write_text(const char *text, struct lattice__buffer *buffer);

/* An empty text gives an empty object. */
lattice_status lattice__json_parse(const char *text, size_t size, json_t **out,
                                   lattice_error *error);
/* Sets the fields of `message` that `object` names. */
lattice_status lattice__json_read(struct lattice__arena *arena, json_t *object, void *message,
                                  lattice_error *error);
/* Also takes "true", "false", "1" and "0" as text. */
lattice_status lattice__json_read_flag(const json_t *json, protobuf_c_boolean *flag,
                                       lattice_error *error);
/* Rewrites the other forms that a message of `type` may be given in, such as an id of "12_3", into
 * its own keys. `*out` is a new reference, to `given` itself if that needs no change. */
lattice_status lattice__json_normalize(const ProtobufCMessageDescriptor *type, json_t *given,
                                       json_t **out, lattice_error *error);
/* Parses and reads, into a new message at `*(Type **)out`. */
lattice_status lattice__json_read_text(struct lattice__arena *arena,
                                       const ProtobufCMessageDescriptor *type, const char *text,
                                       void *out, lattice_error *error);

/* "Running" for a state, "on_node_failure" for any other enum, and "" for 0 or an unknown value. */
struct lattice__enum_name {
    char text[40];
};
struct lattice__enum_name lattice__enum_name(const ProtobufCEnumDescriptor *type, int value);
lattice_status lattice__enum_read(const ProtobufCEnumDescriptor *type, const char *text, int *value,
                                  lattice_error *error);

#endif
