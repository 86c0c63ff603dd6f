/* The nodes arranged for choosing among them. Each has a position, such that a topology group is a
 * range of positions and a set of nodes is a bitset. It is rebuilt when the nodes have changed. */
#ifndef LATTICE_SCHED_LAYOUT_H
#define LATTICE_SCHED_LAYOUT_H

#include <stdbool.h>
#include <stdint.h>

#include <lattice/error.h>

#include "base/arena.h"
#include "base/list.h"

struct node;

/* The working state of one selection. */
struct bin {
    uint32_t candidates; /* Nodes in it that may be chosen. */
    uint32_t chosen;     /* Nodes in it that were chosen beforehand. */
};

/* A topology group or a conformance group. */
struct group {
    struct bin bin;
    struct cell *cells;
    bool is_picked;
};

/* The nodes that share a topology group and a conformance group. */
struct cell {
    struct bin bin;
    uint32_t first, end;
    struct group *topology;
    struct group *conformance; /* NULL for the nodes that each conform only with themselves. */
    struct cell *next_in_topology, *next_in_conformance;
};

/* Of these candidates, a job may take only so many. */
struct ration {
    const uint64_t *nodes;
    size_t most;
    size_t in_reach; /* Working state: how many lie in the ranges taken so far. */
};

/* A topology group or a cell, in a search under rations. */
struct range {
    uint32_t first, end;
    size_t candidates, unrationed;
    size_t gain; /* What it would add to the ranges taken so far. */
    bool is_taken;
};

struct layout {
    struct lattice__arena arena;
    struct node **nodes; /* By position. */
    size_t node_count, words;

    struct cell *cells;
    struct group *topologies, *conformances;
    size_t cell_count, topology_count, conformance_count;
    uint32_t largest_topology_size;

    uint64_t *usable;  /* Not unavailable. */
    uint64_t *free;    /* Available, and without a job. */
    uint64_t *idle;    /* Without a job. */
    uint64_t *endless; /* With a job that has no time limit. */

    /* Room to work in, so that deciding allocates nothing. */
    uint64_t *candidates, *chosen, *part, *part_chosen;
    void **bins, **picked_bins, **picked_topologies;
    struct range *ranges;
    struct node **chosen_nodes;
};

/* Fills an empty layout, which the caller releases by clearing its arena, also after a failure. */
lattice_status lattice__layout_build(struct layout *layout, const struct lattice__list *nodes,
                                     size_t node_count, lattice_error *error);
/* An empty set that lives as long as the layout. Check `arena.failed` afterwards. */
uint64_t *lattice__layout_new_set(struct layout *layout);
/* Brings the sets up to date with a node's availability and job. */
void lattice__layout_refresh(struct layout *layout, const struct node *node);

/* Moves `wanted` nodes from `candidates`, which must have that many, to `chosen`. Together with
 * the nodes chosen before, they span the fewest topology groups. The two sets must not overlap. */
void lattice__layout_select(struct layout *layout, uint64_t *candidates, uint64_t *chosen,
                            size_t wanted);
/* Leaves in `candidates` only the fewest topology groups that, beside those of `chosen`, can supply
 * `wanted` nodes within the rations; and in them one conformance group, if that is enough. No node
 * may be in two rations. */
void lattice__layout_narrow(struct layout *layout, struct ration *rations, size_t ration_count,
                            size_t wanted);
/* Puts the nodes of `chosen` in `chosen_nodes`, in the order in which they were added. */
size_t lattice__layout_list_chosen(struct layout *layout);

#endif
