/* As much of protobuf's text format as the conformance files use. */
#ifndef LATTICE_TESTS_CORE_CEL_TEXTPROTO_H
#define LATTICE_TESTS_CORE_CEL_TEXTPROTO_H

#include "base/arena.h"

struct text_field {
    const char *name;
    const char *text; /* NULL for a message. */
    size_t size;
    struct text_field *first, *next;
};

const struct text_field *read_textproto(struct lattice__arena *arena, const char *path);
/* The first field of that name, or NULL. */
const struct text_field *field_of(const struct text_field *message, const char *name);

#endif
