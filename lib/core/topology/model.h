#ifndef LATTICE_CORE_TOPOLOGY_MODEL_H
#define LATTICE_CORE_TOPOLOGY_MODEL_H

#include <lattice/topology.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/map.h"
#include "base/memory.h"

enum {
    LATTICE__MOST_NETWORK_LEVELS = 32
};

struct lattice__network_group {
    lattice_scheduler_group shown;
    size_t line;
    const char *nodes; /* A host list. */
    const char **adjacent;
    size_t adjacent_count, adjacent_capacity;

    /* For Slurm's files, which name children and may give one several parents. */
    const char *switches; /* A host list. */
    struct lattice__network_group **children;
    size_t child_count, level;
    struct lattice__network_group *parent;
    struct lattice__network_group *same_as; /* It has no child but those of others, such as this. */
};

struct lattice_topology {
    struct lattice__arena arena;
    const char *file_name;
    struct lattice__network_group **groups;
    size_t count, capacity;
    struct lattice__map by_name, by_node;
    size_t names_read;
    const lattice_scheduler_group **shown;
    const char *warnings[3];
};

/* topology.c. The errors of these name no line. */

lattice_status lattice__topology_add(lattice_topology *topology, const char *name, size_t line,
                                     struct lattice__network_group **group, lattice_error *error);
/* The error gives the nearest spelling. */
lattice_status lattice__topology_find(const lattice_topology *topology, const char *name,
                                      struct lattice__network_group **group, lattice_error *error);
/* lattice_hostlist_expand(), within a limit for the whole file. */
lattice_status lattice__topology_expand(lattice_topology *topology, const char *list, char ***names,
                                        size_t *count, lattice_error *error);
lattice_status lattice__topology_link(struct lattice__network_group *group,
                                      const struct lattice__network_group *other,
                                      lattice_error *error);
/* Gives `group` those of its nodes that no group has yet. Without `lost`, any other is an error;
 * with it, the groups become adjacent, and it counts those nodes. */
lattice_status lattice__topology_claim_nodes(lattice_topology *topology,
                                             struct lattice__network_group *group, size_t *lost,
                                             lattice_error *error);
/* Puts the file and the line before a failure, and returns `status`. */
lattice_status lattice__topology_locate(const lattice_topology *topology, size_t line,
                                        lattice_status status, lattice_error *error);

/* yaml_groups.c */
lattice_status lattice__topology_read_yaml(lattice_topology *topology, const char *text,
                                           size_t size, lattice_error *error);

/* slurm_conf.c */
bool lattice__topology_is_slurm(const char *text);
lattice_status lattice__topology_read_slurm(lattice_topology *topology, char *text,
                                            lattice_error *error);

/* fold.c: makes a tree of groups that name their children. */
lattice_status lattice__topology_fold(lattice_topology *topology, lattice_error *error);

#endif
