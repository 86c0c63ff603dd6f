#ifndef LATTICE_SYSTEM_OS_RANDOM_H
#define LATTICE_SYSTEM_OS_RANDOM_H

#include <stddef.h>

#include <lattice/error.h>

/* Fit for keys. `size` is at most 256. */
lattice_status lattice__random_bytes(void *bytes, size_t size, lattice_error *error);

struct lattice__random_id {
    char text[33];
};
lattice_status lattice__random_id(struct lattice__random_id *id, lattice_error *error);

#endif
