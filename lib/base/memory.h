/* All allocation goes through these, so that a test can fail each call in turn. */
#ifndef LATTICE_BASE_MEMORY_H
#define LATTICE_BASE_MEMORY_H

#include <stdbool.h>
#include <stddef.h>

#include <lattice/error.h>

#include "base/macros.h"

/* Each returns NULL only when memory runs out, also for a size of 0. Release with lattice_free. */
void *lattice__calloc(size_t count, size_t size);
void *lattice__realloc(void *memory, size_t count, size_t size);
char *lattice__strdup(const char *text);
/* Copies `size` bytes and adds a NUL. */
void *lattice__memdup(const void *bytes, size_t size);
char *lattice__format(const char *format, ...) PRINTF_LIKE(1, 2);

/* Makes room for `needed` items in a growing array. False leaves it as it was. */
#define RESERVE(items, capacity, needed) \
    lattice__reserve(&(items), &(capacity), (needed), sizeof(*(items)))
bool lattice__reserve(void *items_address, size_t *capacity, size_t needed, size_t item_size);

static inline void lattice_free_at_exit(void *address)
{
    lattice_free(lattice__move(address));
}

#endif
