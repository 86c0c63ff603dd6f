#include <string.h>

#include "core/state/apply.h"

enum {
    MOST_LEVELS = 32,
    MOST_NODES = 1000000,
};

void lattice__topology_clear(struct lattice__topology *topology)
{
    lattice__map_clear(&topology->groups_by_node);
    lattice__arena_clear(&topology->arena);
}
#define lattice__topology_clear_at_exit lattice__topology_clear

static lattice_status refuse_link(const PB(TopologyGroup) *group, const char *other,
                                  lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_INVALID, "Add that group, or mend the name.",
                         "group \"%s\" names \"%.100s\", which is no other group", group->name,
                         other);
}

static lattice_status check_links(const struct lattice__map *groups, const PB(TopologyGroup) *group,
                                  lattice_error *error)
{
    for (size_t i = 0; i < group->n_adjacent; i++) {
        const PB(TopologyGroup) *other = lattice__map_get_name(groups, group->adjacent[i]);
        if (!other || other == group)
            return refuse_link(group, group->adjacent[i], error);
    }
    for (int level = 0; *group->parent; level++) {
        const PB(TopologyGroup) *parent = lattice__map_get_name(groups, group->parent);
        if (!parent)
            return refuse_link(group, group->parent, error);
        if (level == MOST_LEVELS)
            return lattice__fail(error, LATTICE_ERR_INVALID, "A tree has a top.",
                                 "the parents of group \"%s\" form a cycle, or over %d levels",
                                 group->name, MOST_LEVELS);
        group = parent;
    }
    return LATTICE_OK;
}

static lattice_status check_groups(const PB(Topology) *topology, lattice_error *error)
{
    OWNED(lattice__map_clear) struct lattice__map groups = { 0 };
    for (size_t i = 0; i < topology->n_groups; i++) {
        PB(TopologyGroup) *group = topology->groups[i];
        TRY(lattice__name_check("group", group->name, error));
        if (lattice__map_get_name(&groups, group->name))
            return lattice__fail(error, LATTICE_ERR_INVALID, "Give each a name of its own.",
                                 "there are two groups \"%s\"", group->name);
        if (!lattice__map_put_name(&groups, group->name, group))
            return lattice__fail_nomem(error);
    }
    for (size_t i = 0; i < topology->n_groups; i++)
        TRY(check_links(&groups, topology->groups[i], error));
    return LATTICE_OK;
}

static lattice_status add_nodes(struct lattice__topology *topology, const PB(TopologyGroup) *group,
                                lattice_error *error)
{
    OWNED(lattice__node_set_clear) struct lattice__node_set nodes = { 0 };
    TRY(lattice__node_set_read(&nodes, group->nodes, error));
    if (topology->groups_by_node.count + nodes.count > MOST_NODES)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Name only nodes that may exist.",
                             "the topology names more than %d nodes", MOST_NODES);
    for (size_t i = 0; i < nodes.count; i++) {
        const char *other = lattice__map_get_name(&topology->groups_by_node, nodes.names[i]);
        if (other)
            return lattice__fail(error, LATTICE_ERR_INVALID, "A node is in one group.",
                                 "node %s is in both \"%s\" and \"%s\"", nodes.names[i], other,
                                 group->name);
        const char *name = lattice__arena_strdup(&topology->arena, nodes.names[i]);
        if (!name || !lattice__map_put_name(&topology->groups_by_node, name, group->name))
            return lattice__fail_nomem(error);
    }
    return LATTICE_OK;
}

lattice_status lattice__apply_set_topology(lattice_state *state, const PB(Topology) *topology,
                                           lattice_error *error)
{
    TRY(check_groups(topology, error));
    OWNED(lattice__topology_clear) struct lattice__topology made = { 0 };
    made.is = lattice__message_copy(&made.arena, topology);
    if (!made.is)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < topology->n_groups; i++)
        TRY(add_nodes(&made, made.is->groups[i], error));

    struct lattice__topology *in_force = &state->records->topology, earlier = *in_force;
    *in_force = made;
    made = earlier;
    LIST_FOR_EACH (node, &state->records->nodes, struct lattice__node, link)
        node->group = lattice__map_get_name(&in_force->groups_by_node, node->name);
    lattice__emit(state, LATTICE_EVENT_TOPOLOGY_CHANGED, 0, NULL);
    return LATTICE_OK;
}
