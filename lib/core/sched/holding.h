/* The nodes of one job, as the words of a bitset that are not zero. Work on a job thus goes 64
 * nodes at a time, and does not grow with the cluster. Release one with lattice_free(). */
#ifndef LATTICE_SCHED_HOLDING_H
#define LATTICE_SCHED_HOLDING_H

#include "base/bitset.h"
#include "core/sched/layout.h"

struct patch {
    size_t word;
    uint64_t bits;
};

struct holding {
    size_t node_count, patch_count;
    struct patch patches[]; /* In the order of their words. */
};

#define FOR_EACH_PATCH(patch_, holding)                     \
    for (const struct patch *(patch_) = (holding)->patches; \
         (patch_) < (holding)->patches + (holding)->patch_count; (patch_)++)

/* Removes the first node from a copy of a patch that is not empty, and gives its position. */
static inline size_t take_position(struct patch *rest)
{
    size_t position = rest->word * 64 + (size_t)__builtin_ctzll(rest->bits);
    rest->bits &= rest->bits - 1;
    return position;
}

/* NULL when memory runs out. */
struct holding *lattice__holding_new(const uint64_t *set, size_t words);
/* A copy for another layout, whose nodes' present positions are `moves` by their old ones. */
struct holding *lattice__holding_move(const struct holding *holding, const uint32_t *moves,
                                      struct layout *layout);
bool lattice__holding_has(const struct holding *holding, size_t position);
/* It must have that node. */
void lattice__holding_drop(struct holding *holding, size_t position);

size_t lattice__holding_count_in(const struct holding *holding, const uint64_t *set);
void lattice__holding_add_to(const struct holding *holding, uint64_t *set);
void lattice__holding_remove_from(const struct holding *holding, uint64_t *set);

/* Writes the nodes' names in the order in which they were added, and then NULL. */
void lattice__holding_list(const struct holding *holding, const struct layout *layout,
                           const char **names);

#endif
