/* Growing bytes. A zeroed buffer is empty; once it has data, a NUL follows it. */
#ifndef LATTICE_BASE_BUFFER_H
#define LATTICE_BASE_BUFFER_H

#include <stdbool.h>
#include <stddef.h>

#include "base/macros.h"

struct lattice__buffer {
    char *data;
    size_t size, capacity;
    bool failed; /* Memory ran out, and every later write was dropped. Check once, at the end. */
};

/* Adds `size` bytes for the caller to fill; NULL if the buffer has failed. */
void *lattice__buffer_extend(struct lattice__buffer *buffer, size_t size);
void lattice__buffer_append(struct lattice__buffer *buffer, const void *bytes, size_t size);
void lattice__buffer_append_text(struct lattice__buffer *buffer, const char *text);
void lattice__buffer_format(struct lattice__buffer *buffer, const char *format, ...)
    PRINTF_LIKE(2, 3);

/* Drops the first `size` bytes. */
void lattice__buffer_consume(struct lattice__buffer *buffer, size_t size);
/* Keeps the first `size` bytes, and forgets a failure. */
void lattice__buffer_truncate(struct lattice__buffer *buffer, size_t size);
/* Empties the buffer and gives its data to the caller, for lattice_free. NULL if it had failed. */
char *lattice__buffer_take(struct lattice__buffer *buffer);

void lattice__buffer_clear(struct lattice__buffer *buffer);
#define lattice__buffer_clear_at_exit lattice__buffer_clear

#endif
