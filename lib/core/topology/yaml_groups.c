/* Our own format: a list of groups, each of which names its nodes, its parent and its neighbours.
 */
#include "base/buffer.h"
#include "base/document.h"
#include "core/topology/model.h"

static const char form_hint[] = "Write \"groups:\", and under it \"- {name: a, nodes: 'n[1-4]'}\" "
                                "for each; or give a Slurm topology.conf.";

/* One host list, from one or from several. */
static lattice_status read_hostlist(lattice_topology *topology, const struct lattice__value *value,
                                    const char **list, lattice_error *error)
{
    const struct lattice__value *items = NULL;
    size_t count = 0;
    TRY(lattice__value_to_texts(value, &items, &count, error));
    OWNED(lattice__buffer_clear) struct lattice__buffer joined = { 0 };
    for (size_t i = 0; i < count; i++)
        lattice__buffer_format(&joined, "%s%s", i ? "," : "", items[i].text);
    *list = lattice__arena_memdup(&topology->arena, joined.data, joined.size);
    return *list && !joined.failed ? LATTICE_OK : lattice__fail_nomem(error);
}

static lattice_status define_group(lattice_topology *topology, const struct lattice__value *entry,
                                   lattice_error *error)
{
    static const char *const keys[] = { "name", "nodes", "parent", "adjacent", NULL };
    const char *name = NULL;
    TRY(lattice__value_check_keys(entry, keys, error));
    TRY(lattice__value_to_text(lattice__value_get(entry, "name"), &name, error));
    if (!name)
        return lattice__value_fail(entry, error, form_hint, "a group has no name");
    struct lattice__network_group *group;
    lattice_status status = lattice__topology_add(topology, name, entry->line, &group, error);
    if (status != LATTICE_OK)
        return lattice__value_locate(entry, status, error);

    const struct lattice__value *nodes = lattice__value_get(entry, "nodes");
    if (!nodes)
        return LATTICE_OK;
    TRY(read_hostlist(topology, nodes, &group->nodes, error));
    return lattice__value_locate(nodes, lattice__topology_claim_nodes(topology, group, NULL, error),
                                 error);
}

static lattice_status set_parent(lattice_topology *topology, struct lattice__network_group *group,
                                 const char *name, lattice_error *error)
{
    TRY(lattice__topology_find(topology, name, &group->parent, error));
    if (*group->parent->nodes)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Move its nodes to a group under it, or make the two adjacent.",
                             "%s has nodes, so it cannot be a parent", name);
    size_t levels = 0;
    for (const struct lattice__network_group *above = group->parent; above; above = above->parent) {
        if (above == group)
            return lattice__fail(error, LATTICE_ERR_INVALID, "Leave the topmost group no parent.",
                                 "%s would be above itself", group->shown.name);
        if (++levels >= LATTICE__MOST_NETWORK_LEVELS)
            return lattice__fail(error, LATTICE_ERR_LIMIT, "", "the network has over %d levels",
                                 LATTICE__MOST_NETWORK_LEVELS);
    }
    return LATTICE_OK;
}

static lattice_status set_adjacent(lattice_topology *topology, struct lattice__network_group *group,
                                   const char *list, lattice_error *error)
{
    OWNED(lattice_free) char **names = NULL;
    size_t count;
    TRY(lattice__topology_expand(topology, list, &names, &count, error));
    for (size_t i = 0; i < count; i++) {
        struct lattice__network_group *other;
        TRY(lattice__topology_find(topology, names[i], &other, error));
        /* So that one list can serve for all the groups in it. */
        if (other != group)
            TRY(lattice__topology_link(group, other, error));
    }
    return LATTICE_OK;
}

static lattice_status connect_group(lattice_topology *topology,
                                    struct lattice__network_group *group,
                                    const struct lattice__value *entry, lattice_error *error)
{
    const struct lattice__value *parent = lattice__value_get(entry, "parent");
    const struct lattice__value *adjacent = lattice__value_get(entry, "adjacent");
    const char *name = "", *list;
    TRY(lattice__value_to_text(parent, &name, error));
    if (*name)
        TRY(lattice__value_locate(parent, set_parent(topology, group, name, error), error));
    if (!adjacent)
        return LATTICE_OK;
    TRY(read_hostlist(topology, adjacent, &list, error));
    return lattice__value_locate(adjacent, set_adjacent(topology, group, list, error), error);
}

lattice_status lattice__topology_read_yaml(lattice_topology *topology, const char *text,
                                           size_t size, lattice_error *error)
{
    static const char *const keys[] = { "groups", NULL };
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    const struct lattice__value *root;
    TRY(lattice__document_read(&arena, text, size, topology->file_name, &root, error));
    if (root->count && lattice__value_get(&root->items[0], "topology"))
        return lattice__value_fail(root, error, form_hint, "Slurm's topology.yaml is not read");
    if (root->kind == LATTICE__VALUE_MAP)
        TRY(lattice__value_check_keys(root, keys, error));
    const struct lattice__value *entries = lattice__value_get(root, "groups");
    if (!entries || entries->kind != LATTICE__VALUE_LIST)
        return lattice__value_fail(root, error, form_hint, "there is no list of groups");

    for (size_t i = 0; i < entries->count; i++)
        TRY(define_group(topology, &entries->items[i], error));
    for (size_t i = 0; i < entries->count; i++)
        TRY(connect_group(topology, topology->groups[i], &entries->items[i], error));
    return LATTICE_OK;
}
