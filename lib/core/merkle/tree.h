/* The tree of RFC 6962. Its hashes are stored in the order in which they become known: each leaf,
 * and then the roots of the perfect subtrees that the leaf completes. */
#ifndef LATTICE_CORE_MERKLE_TREE_H
#define LATTICE_CORE_MERKLE_TREE_H

#include <stdbool.h>

#include <lattice/ledger.h>

lattice_hash lattice__hash_pair(const lattice_hash *left, const lattice_hash *right);
bool lattice__hash_equal(const lattice_hash *a, const lattice_hash *b);

/* How many hashes a tree of `size` leaves stores, which is also where leaf `size` goes. */
uint64_t lattice__stored_hash_count(uint64_t size);
/* The most leaves whose hashes fit in `count`. */
uint64_t lattice__size_within(uint64_t count);

/* All that is needed to go on appending. Zeroed, it is the empty tree. */
struct lattice__frontier {
    uint64_t size;
    lattice_hash peaks[64]; /* Peak k is in use if bit k of the size is set. */
};

enum {
    LATTICE__MOST_HASHES_PER_LEAF = 65
};
/* Writes the hashes to store, the leaf first, and returns how many. */
size_t lattice__frontier_add(struct lattice__frontier *frontier, const lattice_hash *leaf,
                             lattice_hash *stored);
lattice_hash lattice__frontier_root(const struct lattice__frontier *frontier);

struct lattice__hash_store {
    lattice_status (*read)(uint64_t position, lattice_hash *hash, void *userdata,
                           lattice_error *error);
    void *userdata;
};

/* The frontier of the leaves from `first` up to `end`, which must be a subtree. */
lattice_status lattice__frontier_read(const struct lattice__hash_store *store, uint64_t first,
                                      uint64_t end, struct lattice__frontier *frontier,
                                      lattice_error *error);
/* The caller checks that the numbers are in range. */
lattice_status lattice__prove_inclusion(const struct lattice__hash_store *store, uint64_t number,
                                        uint64_t size, lattice_proof *proof, lattice_error *error);
lattice_status lattice__prove_consistency(const struct lattice__hash_store *store,
                                          uint64_t old_size, uint64_t new_size,
                                          lattice_proof *proof, lattice_error *error);

#endif
