#include "core/merkle/tree.h"

#include <string.h>

/* These calls neither allocate nor fail nor read a configuration file, as their successors do. */
#define OPENSSL_API_COMPAT 10100
#include <openssl/sha.h>

#include "base/macros.h"

/* The prefixes keep an inner node from passing for an entry. */
enum {
    LEAF_PREFIX = 0,
    PAIR_PREFIX = 1,
};

static lattice_hash hash_after(const uint8_t *prefix, const void *data, size_t size)
{
    lattice_hash hash;
    SHA256_CTX context;
    SHA256_Init(&context);
    SHA256_Update(&context, prefix, prefix != NULL);
    SHA256_Update(&context, data, size);
    SHA256_Final(hash.bytes, &context);
    return hash;
}

lattice_hash lattice_ledger_hash_entry(const void *data, size_t size)
{
    return hash_after(&(uint8_t){ LEAF_PREFIX }, data, size);
}

lattice_hash lattice__hash_pair(const lattice_hash *left, const lattice_hash *right)
{
    const lattice_hash pair[] = { *left, *right };
    return hash_after(&(uint8_t){ PAIR_PREFIX }, pair, sizeof(pair));
}

bool lattice__hash_equal(const lattice_hash *a, const lattice_hash *b)
{
    return memcmp(a, b, sizeof(*a)) == 0;
}

uint64_t lattice__stored_hash_count(uint64_t size)
{
    return 2 * size - (uint64_t)__builtin_popcountll(size);
}

uint64_t lattice__size_within(uint64_t count)
{
    uint64_t size = count / 2;
    while (lattice__stored_hash_count(size + 1) <= count)
        size++;
    return size;
}

size_t lattice__frontier_add(struct lattice__frontier *frontier, const lattice_hash *leaf,
                             lattice_hash *stored)
{
    size_t level = 0;
    for (stored[0] = *leaf; frontier->size >> level & 1; level++)
        stored[level + 1] = lattice__hash_pair(&frontier->peaks[level], &stored[level]);
    frontier->peaks[level] = stored[level];
    frontier->size++;
    return level + 1;
}

lattice_hash lattice__frontier_root(const struct lattice__frontier *frontier)
{
    if (frontier->size == 0)
        return hash_after(NULL, NULL, 0);
    lattice_hash root = frontier->peaks[__builtin_ctzll(frontier->size)];
    for (uint64_t rest = frontier->size; (rest &= rest - 1);)
        root = lattice__hash_pair(&frontier->peaks[__builtin_ctzll(rest)], &root);
    return root;
}

lattice_status lattice__frontier_read(const struct lattice__hash_store *store, uint64_t first,
                                      uint64_t end, struct lattice__frontier *frontier,
                                      lattice_error *error)
{
    frontier->size = end - first;
    for (uint64_t rest = frontier->size; rest; rest &= rest - 1) {
        /* A peak is stored just after its last leaf and the peaks below it. */
        uint64_t level = (uint64_t)__builtin_ctzll(rest), last_leaf = first + rest - 1;
        TRY(store->read(lattice__stored_hash_count(last_leaf) + level, &frontier->peaks[level],
                        store->userdata, error));
    }
    return LATTICE_OK;
}
