/* Writes and reads structs as a table describes them. The result is the same on every processor
 * and holds no NUL, so it serves both as the saved form and as a key in a map. */
#ifndef LATTICE_SCHED_ENCODING_H
#define LATTICE_SCHED_ENCODING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/buffer.h"

enum field_type {
    FIELD_END,
    FIELD_FLAG,  /* bool */
    FIELD_32,    /* Any 32 bits. */
    FIELD_64,    /* Any 64 bits, also those of a double. */
    FIELD_TEXT,  /* const char *, where NULL is the same as empty. */
    FIELD_NAMES, /* const char *const *, ended by NULL. */
};

struct field {
    enum field_type type;
    size_t offset;
    size_t length;  /* For an array of FIELD_64. */
    uint64_t since; /* The version of the format that brought it, unless that is the first. */
};

void lattice__encode_number(struct lattice__buffer *buffer, uint64_t number);
void lattice__encode_text(struct lattice__buffer *buffer, const char *text);
void lattice__encode_fields(struct lattice__buffer *buffer, const struct field *fields,
                            const void *record);

/* After a failure every read gives zero, so check once, before what was read is used. */
struct decoder {
    const char *at, *end;
    struct lattice__arena arena; /* Owns the text that was read. */
    bool failed;                 /* The input is malformed, unless the arena failed too. */
    uint64_t version;            /* Of the format. Later fields are left as they are. */
};

uint64_t lattice__decode_number(struct decoder *decoder, uint64_t most);
/* How many items follow, which is at most the number of bytes that are left. */
size_t lattice__decode_count(struct decoder *decoder);
const char *lattice__decode_text(struct decoder *decoder);
const char *const *lattice__decode_names(struct decoder *decoder);
void lattice__decode_fields(struct decoder *decoder, const struct field *fields, void *record);

#endif
