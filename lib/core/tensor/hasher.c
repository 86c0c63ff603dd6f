#include "core/tensor/hasher.h"

#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"

/* xxHash needs more than the allocator promises. */
enum {
    STATE_ALIGNMENT = 64
};

struct lattice_hasher {
    const struct hash_algorithm *algorithm;
    void *state; /* Within `room`. */
    char room[];
};

lattice_status lattice__hasher_new(const struct hash_algorithm *algorithm, lattice_hasher **out,
                                   lattice_error *error)
{
    if (!out)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "out is NULL");
    lattice_hasher *hasher =
        lattice__calloc(1, sizeof(*hasher) + STATE_ALIGNMENT + algorithm->state_size);
    if (!hasher)
        return lattice__fail_nomem(error);
    hasher->algorithm = algorithm;
    hasher->state = hasher->room + -(uintptr_t)hasher->room % STATE_ALIGNMENT;
    algorithm->start(hasher->state);
    *out = hasher;
    return LATTICE_OK;
}

void lattice_hasher_free(lattice_hasher *hasher)
{
    lattice_free(hasher);
}

void lattice_hasher_write(lattice_hasher *hasher, const void *bytes, size_t size)
{
    if (size)
        hasher->algorithm->write(hasher->state, bytes, size);
}

static void write_number(lattice_hasher *hasher, uint64_t number)
{
    uint8_t bytes[8];
    for (size_t i = 0; i < sizeof(bytes); i++)
        bytes[i] = (uint8_t)(number >> (8 * i));
    lattice_hasher_write(hasher, bytes, sizeof(bytes));
}

void lattice_hasher_begin_tensor(lattice_hasher *hasher, const char *name, const char *type,
                                 const uint64_t *shape, size_t rank)
{
    name = name ? name : "";
    lattice_hasher_write(hasher, name, strlen(name) + 1);
    lattice_hasher_write(hasher, type, strlen(type) + 1);
    write_number(hasher, rank);
    for (size_t i = 0; i < rank; i++)
        write_number(hasher, shape[i]);
}

void lattice_hasher_digest(const lattice_hasher *hasher, lattice_tensor_digest *out)
{
    uint8_t hash[LONGEST_HASH];
    hasher->algorithm->digest(hasher->state, hash);
    *out = (lattice_tensor_digest){ 0 };
    lattice__hex_write(hash, hasher->algorithm->hash_size, out->text);
}
