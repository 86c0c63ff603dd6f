/* These calls neither allocate nor fail nor read a configuration file, as their successors do. */
#define OPENSSL_API_COMPAT 10100
#include <openssl/sha.h>

#include "core/tensor/hasher.h"

static void start(void *state)
{
    SHA256_Init(state);
}

static void write_bytes(void *state, const void *bytes, size_t size)
{
    SHA256_Update(state, bytes, size);
}

static void digest(const void *state, uint8_t *hash)
{
    SHA256_CTX copy = *(const SHA256_CTX *)state;
    SHA256_Final(hash, &copy);
}

lattice_status lattice_hasher_new_sha256(lattice_hasher **out, lattice_error *error)
{
    static const struct hash_algorithm sha256 = {
        sizeof(SHA256_CTX), SHA256_DIGEST_LENGTH, start, write_bytes, digest,
    };
    return lattice__hasher_new(&sha256, out, error);
}
