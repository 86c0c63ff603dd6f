#ifndef LATTICE_BASE_OPTIONS_H
#define LATTICE_BASE_OPTIONS_H

#include <stddef.h>

#include <lattice/error.h>

/* Copies a caller's struct that starts with its own size. A shorter one, or NULL, is filled with
 * zeros; a longer one is refused if it sets what this release does not know. */
lattice_status lattice__options_copy(void *copy, size_t copy_size, const void *given,
                                     lattice_error *error);

#endif
