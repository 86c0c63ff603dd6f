/* Both kinds of proof follow the path from the root down to one leaf, and list the subtrees beside
 * it from the bottom up. Making and checking share that path. */
#include <inttypes.h>

#include "base/error.h"
#include "core/merkle/tree.h"

struct subtree {
    uint64_t first, end;
};

struct path {
    struct subtree bottom, siblings[64]; /* From the top down. */
    size_t count;
};

/* Stops at the leaf, or with `stops_early` at the largest subtree that ends with it. */
static struct path descend(uint64_t leaf, uint64_t size, bool stops_early)
{
    struct path path = { .bottom = { 0, size } };
    for (struct subtree *at = &path.bottom;
         at->end - at->first > 1 && !(stops_early && at->end == leaf + 1);) {
        uint64_t middle =
            at->first + (UINT64_C(1) << (63 - __builtin_clzll(at->end - at->first - 1)));
        bool goes_left = leaf < middle;
        path.siblings[path.count++] =
            goes_left ? (struct subtree){ middle, at->end } : (struct subtree){ at->first, middle };
        *(goes_left ? &at->end : &at->first) = middle;
    }
    return path;
}

static lattice_status add_root(const struct lattice__hash_store *store, struct subtree subtree,
                               lattice_proof *proof, lattice_error *error)
{
    struct lattice__frontier frontier;
    TRY(lattice__frontier_read(store, subtree.first, subtree.end, &frontier, error));
    proof->hashes[proof->count++] = lattice__frontier_root(&frontier);
    return LATTICE_OK;
}

static lattice_status list_path(const struct lattice__hash_store *store, const struct path *path,
                                bool with_bottom, lattice_proof *proof, lattice_error *error)
{
    lattice_proof made = { 0 };
    if (with_bottom)
        TRY(add_root(store, path->bottom, &made, error));
    for (size_t i = path->count; i-- > 0;)
        TRY(add_root(store, path->siblings[i], &made, error));
    *proof = made;
    return LATTICE_OK;
}

lattice_status lattice__prove_inclusion(const struct lattice__hash_store *store, uint64_t number,
                                        uint64_t size, lattice_proof *proof, lattice_error *error)
{
    struct path path = descend(number, size, false);
    return list_path(store, &path, false, proof, error);
}

lattice_status lattice__prove_consistency(const struct lattice__hash_store *store,
                                          uint64_t old_size, uint64_t new_size,
                                          lattice_proof *proof, lattice_error *error)
{
    /* A bottom that starts at 0 is the old tree, whose root the checker has. */
    struct path path = descend(old_size - 1, new_size, true);
    return list_path(store, &path, path.bottom.first != 0, proof, error);
}

/* With `only_left`, gives the root of the tree that ends where the path's bottom does. */
static lattice_hash climb(const struct path *path, lattice_hash hash, const lattice_hash *siblings,
                          bool only_left)
{
    for (size_t i = 0; i < path->count; i++) {
        if (path->siblings[path->count - 1 - i].first < path->bottom.first)
            hash = lattice__hash_pair(&siblings[i], &hash);
        else if (!only_left)
            hash = lattice__hash_pair(&hash, &siblings[i]);
    }
    return hash;
}

static bool shows_inclusion(uint64_t number, const lattice_hash *leaf, uint64_t size,
                            const lattice_hash *root, const lattice_proof *proof)
{
    if (number >= size)
        return false;
    struct path path = descend(number, size, false);
    if (proof->count != path.count)
        return false;
    lattice_hash reached = climb(&path, *leaf, proof->hashes, false);
    return lattice__hash_equal(&reached, root);
}

lattice_status lattice_ledger_check_inclusion(uint64_t number, const lattice_hash *leaf,
                                              uint64_t size, const lattice_hash *root,
                                              const lattice_proof *proof, lattice_error *error)
{
    if (!shows_inclusion(number, leaf, size, root, proof))
        return lattice__fail(
            error, LATTICE_ERR_CORRUPT, "Check that the proof is for this number and size.",
            "the proof does not show that this is entry %" PRIu64 " of %" PRIu64, number, size);
    return LATTICE_OK;
}

static bool shows_consistency(uint64_t old_size, const lattice_hash *old_root, uint64_t new_size,
                              const lattice_hash *new_root, const lattice_proof *proof)
{
    if (old_size == 0 || old_size > new_size)
        return false;
    struct path path = descend(old_size - 1, new_size, true);
    bool has_bottom = path.bottom.first != 0;
    if (proof->count != path.count + has_bottom)
        return false;
    lattice_hash bottom = has_bottom ? proof->hashes[0] : *old_root;
    lattice_hash older = climb(&path, bottom, proof->hashes + has_bottom, true);
    lattice_hash newer = climb(&path, bottom, proof->hashes + has_bottom, false);
    return lattice__hash_equal(&older, old_root) && lattice__hash_equal(&newer, new_root);
}

lattice_status lattice_ledger_check_consistency(uint64_t old_size, const lattice_hash *old_root,
                                                uint64_t new_size, const lattice_hash *new_root,
                                                const lattice_proof *proof, lattice_error *error)
{
    if (!shows_consistency(old_size, old_root, new_size, new_root, proof))
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "Check that the proof is for these sizes.",
                             "the proof does not show that the tree of %" PRIu64
                             " entries extends that of %" PRIu64,
                             new_size, old_size);
    return LATTICE_OK;
}
