/* A fat tree gives a switch several parents, and rails put a node under several switches. Each
 * child goes to its lowest parent, the first in the file among equals. A switch that is left with
 * none stands for the one that took its first, so that those above it still join what it joined. */
#include "core/topology/model.h"

static lattice_status find_children(lattice_topology *topology,
                                    struct lattice__network_group *group, lattice_error *error)
{
    OWNED(lattice_free) char **names = NULL;
    TRY(lattice__topology_expand(topology, group->switches, &names, &group->child_count, error));
    group->children =
        lattice__arena_calloc(&topology->arena, group->child_count + 1, sizeof(*group->children));
    if (!group->children)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < group->child_count; i++)
        TRY(lattice__topology_find(topology, names[i], &group->children[i], error));
    return LATTICE_OK;
}

/* A leaf is at level 1. */
static lattice_status measure(const lattice_topology *topology,
                              struct lattice__network_group *group, size_t depth,
                              lattice_error *error)
{
    enum {
        ON_THE_WAY = LATTICE__MOST_NETWORK_LEVELS + 1
    };
    if (group->level == ON_THE_WAY)
        return lattice__fail(error, LATTICE_ERR_INVALID, "List only the switches below each.",
                             "%s:%zu: %s is above itself", topology->file_name, group->line,
                             group->shown.name);
    if (group->level)
        return LATTICE_OK;
    size_t level = 1;
    group->level = ON_THE_WAY;
    for (size_t i = 0; i < group->child_count && depth < ON_THE_WAY; i++) {
        TRY(measure(topology, group->children[i], depth + 1, error));
        level = GREATER(level, group->children[i]->level + 1);
    }
    if (level >= ON_THE_WAY || depth >= ON_THE_WAY)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "", "%s:%zu: the network has over %d levels",
                             topology->file_name, group->line, LATTICE__MOST_NETWORK_LEVELS);
    group->level = level;
    return LATTICE_OK;
}

/* Returns how many of its children another switch already has. */
static size_t claim_children(struct lattice__network_group *group)
{
    size_t lost = 0;
    struct lattice__network_group *taker = NULL;
    for (size_t i = 0; i < group->child_count; i++) {
        struct lattice__network_group *child = group->children[i];
        child = child->same_as ? child->same_as : child;
        child->parent = child->parent ? child->parent : group;
        if (child->parent != group && !lost++)
            taker = child->parent;
    }
    group->same_as = lost == group->child_count ? taker : NULL;
    return lost;
}

lattice_status lattice__topology_fold(lattice_topology *topology, lattice_error *error)
{
    size_t lost_nodes = 0, lost_switches = 0, warnings = 0;
    for (size_t i = 0; i < topology->count; i++) {
        struct lattice__network_group *group = topology->groups[i];
        lattice_status status = find_children(topology, group, error);
        if (status == LATTICE_OK)
            status = lattice__topology_claim_nodes(topology, group, &lost_nodes, error);
        TRY(lattice__topology_locate(topology, group->line, status, error));
        if (lost_nodes && !warnings)
            topology->warnings[warnings++] = lattice__arena_format(
                &topology->arena,
                "%s:%zu: %s shares nodes with %s; each node is in the first group that lists it",
                topology->file_name, group->line, group->shown.name, group->adjacent[0]);
    }
    for (size_t i = 0; i < topology->count; i++)
        TRY(measure(topology, topology->groups[i], 1, error));

    for (size_t level = 2; level <= LATTICE__MOST_NETWORK_LEVELS; level++) {
        for (size_t i = 0; i < topology->count; i++) {
            struct lattice__network_group *group = topology->groups[i];
            if (group->level == level && claim_children(group) && !lost_switches++)
                topology->warnings[warnings++] =
                    lattice__arena_format(&topology->arena,
                                          "%s:%zu: %s shares switches with another; each is under "
                                          "its lowest, first parent",
                                          topology->file_name, group->line, group->shown.name);
        }
    }
    return LATTICE_OK;
}
