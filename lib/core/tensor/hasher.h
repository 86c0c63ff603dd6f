/* Each algorithm has its own file, so that a program links only the libraries of those it uses. */
#ifndef LATTICE_CORE_TENSOR_HASHER_H
#define LATTICE_CORE_TENSOR_HASHER_H

#include <lattice/tensor.h>

enum {
    LONGEST_HASH = 32
};

struct hash_algorithm {
    size_t state_size;
    size_t hash_size;
    void (*start)(void *state);
    void (*write)(void *state, const void *bytes, size_t size);
    void (*digest)(const void *state, uint8_t *hash);
};

lattice_status lattice__hasher_new(const struct hash_algorithm *algorithm, lattice_hasher **out,
                                   lattice_error *error);

#endif
