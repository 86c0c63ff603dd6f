/* How near the topology groups are to each other. */
#ifndef LATTICE_SCHED_NETWORK_H
#define LATTICE_SCHED_NETWORK_H

#include "base/map.h"
#include "core/sched/layout.h"

/* A topology group, or a switch above some. */
struct place {
    struct lattice__list link;
    lattice_scheduler_group settings; /* Its size is 0 if others only name it. */
    struct place *parent;
    struct neighbour *neighbours;
    unsigned height;     /* The most levels down to a place without children. */
    struct group *group; /* NULL if it has no node. */

    /* During a search, of the groups at or below it. */
    size_t taken, supply, candidates, chosen;
    bool is_reached;
};

/* A zeroed one is empty. */
struct network {
    struct lattice__arena arena;
    struct lattice__map places;
    struct lattice__list *list; /* In the arena, so that a network can be moved. */
};

lattice_status lattice__network_replace(struct network *network,
                                        const lattice_scheduler_group *const *groups,
                                        lattice_error *error);
void lattice__network_clear(struct network *network);
#define lattice__network_clear_at_exit lattice__network_clear
/* Ties the places and the layout's topology groups together. */
void lattice__network_bind(struct network *network, struct layout *layout);

/* Looks for `span` near topology groups that hold the chosen nodes and `wanted` candidates, going
 * by their bins. If there are such, marks the groups to keep out of as far, and returns true. */
bool lattice__network_mark_far(struct layout *layout, size_t span, size_t wanted);

#endif
