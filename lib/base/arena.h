/* Many small allocations that are released together. A zeroed arena is empty. */
#ifndef LATTICE_BASE_ARENA_H
#define LATTICE_BASE_ARENA_H

#include <stdbool.h>
#include <stddef.h>

#include "base/macros.h"

struct lattice__arena {
    struct lattice__arena_block *blocks;
    size_t used_bytes;
    size_t limit_bytes; /* 0: none. */
    bool failed;        /* Set by the first allocation that fails, so many can be checked once. */
};

/* Zeroed and aligned for any type. These return NULL when memory or the limit runs out. */
void *lattice__arena_calloc(struct lattice__arena *arena, size_t count, size_t size);
char *lattice__arena_strdup(struct lattice__arena *arena, const char *text);
/* Copies `size` bytes and adds a NUL. */
void *lattice__arena_memdup(struct lattice__arena *arena, const void *bytes, size_t size);
char *lattice__arena_format(struct lattice__arena *arena, const char *format, ...)
    PRINTF_LIKE(2, 3);

/* Releases everything, keeping the limit. */
void lattice__arena_clear(struct lattice__arena *arena);
#define lattice__arena_clear_at_exit lattice__arena_clear

#endif
