/* The tree that links a step's nodes, which are numbered from 0, the root. */
#ifndef LATTICE_CORE_STEP_TREE_H
#define LATTICE_CORE_STEP_TREE_H

#include <stdint.h>

enum {
    LATTICE__TREE_WIDTH = 16
};

/* `node` is not the root. */
static inline uint32_t lattice__tree_parent(uint32_t node)
{
    return (node - 1) / LATTICE__TREE_WIDTH;
}

/* A node's children are numbered in a row. */
static inline uint32_t lattice__tree_first_child(uint32_t node)
{
    return node * LATTICE__TREE_WIDTH + 1;
}

static inline uint32_t lattice__tree_count_children(uint32_t node, uint32_t node_count)
{
    uint32_t first = lattice__tree_first_child(node);
    if (first >= node_count)
        return 0;
    return node_count - first < LATTICE__TREE_WIDTH ? node_count - first : LATTICE__TREE_WIDTH;
}

/* The neighbour of `from` that is on the way to `to`, another node. */
static inline uint32_t lattice__tree_next_hop(uint32_t from, uint32_t to)
{
    for (; to > from; to = lattice__tree_parent(to)) {
        if (lattice__tree_parent(to) == from)
            return to;
    }
    return lattice__tree_parent(from);
}

#endif
