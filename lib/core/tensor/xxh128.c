/* So that no program has another library to load. */
#ifndef __clang_analyzer__
#define XXH_INLINE_ALL
#endif
#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include "core/tensor/hasher.h"

static void start(void *state)
{
    XXH3_128bits_reset(state);
}

static void write_bytes(void *state, const void *bytes, size_t size)
{
    XXH3_128bits_update(state, bytes, size);
}

static void digest(const void *state, uint8_t *hash)
{
    XXH128_canonicalFromHash((XXH128_canonical_t *)hash, XXH3_128bits_digest(state));
}

lattice_status lattice_hasher_new_xxh128(lattice_hasher **out, lattice_error *error)
{
    static const struct hash_algorithm xxh128 = {
        sizeof(XXH3_state_t), sizeof(XXH128_canonical_t), start, write_bytes, digest,
    };
    return lattice__hasher_new(&xxh128, out, error);
}
