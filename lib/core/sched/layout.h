/* The nodes arranged for choosing among them. Each has a position, such that a topology group is a
 * range of positions and a set of nodes is a bitset. It is rebuilt when the nodes have changed;
 * until then the old one keeps track of the jobs, and so it has copies of what that needs. */
#ifndef LATTICE_SCHED_LAYOUT_H
#define LATTICE_SCHED_LAYOUT_H

#include <stdbool.h>
#include <stdint.h>

#include <lattice/scheduler.h>

#include "base/arena.h"
#include "base/list.h"

struct hardware;
struct network;
struct node;
struct vcluster;

#define NO_POSITION UINT32_MAX

struct amounts {
    uint64_t cpus, gpus, memory_bytes, scratch_bytes;
};

enum {
    TRUST_TIERS = 4
};

struct trust {
    uint32_t tier; /* Of its score: from 1, the best, to TRUST_TIERS. 0 if it has none. */
    uint32_t suspect_gpus, held_gpus;
};

static inline bool is_same_trust(struct trust a, struct trust b)
{
    return a.tier == b.tier && a.suspect_gpus == b.suspect_gpus && a.held_gpus == b.held_gpus;
}

/* The jobs that share a node. */
struct load {
    struct amounts used;
    size_t job_count;
    const struct vcluster *vcluster;
};

/* Neighbouring positions with the same hardware. */
struct run {
    uint32_t first, end;
    const struct hardware *hardware;
};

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
    bool is_far;         /* This selection passes it over for nearer ones. */
    bool was_offered;    /* To the job that needs one conformance group. */
    uint32_t size;       /* These three are for a topology group only. */
    uint64_t watts;      /* Of its candidates, in a search for frugal groups. */
    struct place *place; /* NULL if the network does not name it. */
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
    size_t node_count, words;
    bool is_in_order; /* Positions rise in the order of adding. */

    /* By position. */
    struct node **nodes; /* NULL once it is removed. */
    const char **names;
    struct amounts *capacities;
    struct load *loads;
    uint64_t *watts;
    struct group **topology_at;

    uint32_t *by_watts; /* Positions, the most frugal first. NULL if no node draws power. */
    struct run *runs;
    struct cell *cells;
    struct group *topologies, *conformances;
    size_t run_count, cell_count, topology_count, conformance_count;
    uint32_t largest_topology_size;
    struct network *network; /* NULL if there is none. */

    uint64_t *usable;         /* Not unavailable. */
    uint64_t *available;      /* Nor releasing. */
    uint64_t *idle;           /* Without a job. */
    uint64_t *free;           /* Available and idle. */
    uint64_t *packed;         /* With jobs that share it. */
    uint64_t *endless;        /* Taken whole by a job that has no time limit. */
    uint64_t *kept;           /* For a job that has preempted, */
    uint64_t *kept_by_claims; /* which is a claim. */
    size_t usable_count, free_count, packed_count, kept_count;
    uint64_t watts_drawn;

    uint64_t *suspect, *impaired; /* With a suspect GPU, and with a held one. */
    uint64_t *in_tier[TRUST_TIERS];
    size_t suspect_count, impaired_count, tier_counts[TRUST_TIERS];

    uint64_t *drifted;
    uint64_t *nonconforming; /* Drifted, or in no conformance group. */
    size_t drifted_count;

    /* Room to work in. */
    uint64_t *candidates, *chosen, *chosen_before, *part, *part_chosen;
    uint64_t *reach, *open, *choosable, *tier, *eligible, *ready, *required, *trial, *frugal;
    uint64_t *unsuspected, *sound, *favoured, *steerable, *best, *alike, *uniform, *priced;
    struct load *future_loads;
    void **bins, **picked_bins, **picked_topologies;
    struct range *ranges;
};

/* Fills an empty layout with idle nodes, and leaves their `position` alone. The caller releases it
 * by clearing its arena, also after a failure. */
lattice_status lattice__layout_build(struct layout *layout, const struct lattice__list *nodes,
                                     size_t node_count, lattice_error *error);
/* An empty set that lives as long as the layout. Check `arena.failed` afterwards. */
uint64_t *lattice__layout_new_set(struct layout *layout);
void lattice__layout_set_availability(struct layout *layout, size_t position,
                                      lattice_availability availability);
void lattice__layout_set_trust(struct layout *layout, size_t position, struct trust trust);

/* Moves `wanted` nodes from `candidates`, which must have that many, to `chosen`. Together with
 * the nodes chosen before, they span the fewest topology groups. The two sets must not overlap. */
void lattice__layout_select(struct layout *layout, uint64_t *candidates, uint64_t *chosen,
                            size_t wanted);
/* The same, but takes what is left in groups that are broken into already. */
void lattice__layout_scatter(struct layout *layout, uint64_t *candidates, uint64_t *chosen,
                             size_t wanted);
/* How many topology groups a selection would span; SIZE_MAX if the candidates are too few. Here
 * the candidates may include the nodes of `chosen`, which count towards `count`. */
size_t lattice__layout_count_span(struct layout *layout, const uint64_t *candidates,
                                  const uint64_t *chosen, size_t count);
/* Leaves in `candidates` only the fewest topology groups that, beside those of `chosen`, can supply
 * `wanted` nodes within the rations; and in them one conformance group, if that is enough. No node
 * may be in two rations. */
void lattice__layout_narrow(struct layout *layout, struct ration *rations, size_t ration_count,
                            size_t wanted);

#endif
