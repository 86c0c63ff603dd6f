#include <string.h>

#include <lattice/hostlist.h>

#include "base/text.h"
#include "core/message/json.h"
#include "core/state/model.h"
#include "core/topology/model.h"

enum {
    MOST_NAMES = 4000000, /* Repeats count, and a node can be under a switch for each rail. */
};

DEFINE_OWNED(lattice_topology, lattice_topology_free)

lattice_status lattice__topology_locate(const lattice_topology *topology, size_t line,
                                        lattice_status status, lattice_error *error)
{
    if (status != LATTICE_OK)
        lattice__error_locate(error, "%s:%zu", topology->file_name, line);
    return status;
}

lattice_status lattice__topology_add(lattice_topology *topology, const char *name, size_t line,
                                     struct lattice__network_group **group, lattice_error *error)
{
    TRY(lattice__name_check("group", name, error));
    const struct lattice__network_group *earlier = lattice__map_get_name(&topology->by_name, name);
    if (earlier)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Rename one, or join the two.",
                             "%s is already defined on line %zu", name, earlier->line);
    struct lattice__network_group *added =
        lattice__arena_calloc(&topology->arena, 1, sizeof(*added));
    name = lattice__arena_strdup(&topology->arena, name);
    if (!added || !name || !RESERVE(topology->groups, topology->capacity, topology->count + 1) ||
        !lattice__map_put_name(&topology->by_name, name, added))
        return lattice__fail_nomem(error);
    *added = (struct lattice__network_group){
        .shown = { sizeof(added->shown), name },
        .line = line,
        .nodes = "",
        .switches = "",
    };
    *group = topology->groups[topology->count++] = added;
    return LATTICE_OK;
}

lattice_status lattice__topology_find(const lattice_topology *topology, const char *name,
                                      struct lattice__network_group **group, lattice_error *error)
{
    *group = lattice__map_get_name(&topology->by_name, name);
    if (*group)
        return LATTICE_OK;
    struct lattice__spelling spelling = { .word = name };
    for (size_t i = 0; i < topology->count; i++)
        lattice__spelling_offer(&spelling, topology->groups[i]->shown.name);
    lattice__describe(error, LATTICE_ERR_INVALID, "Define it, or take it out here.",
                      "\"%.130s\" is not defined", name);
    if (spelling.nearest)
        lattice__error_set_hint(error, "Define it, or did you mean \"%s\"?", spelling.nearest);
    return LATTICE_ERR_INVALID;
}

lattice_status lattice__topology_expand(lattice_topology *topology, const char *list, char ***names,
                                        size_t *count, lattice_error *error)
{
    TRY(lattice_hostlist_count(list, count, error));
    topology->names_read += *count;
    if (topology->names_read > MOST_NAMES)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Look for a stray digit in a range.",
                             "the file lists more than %d names", MOST_NAMES);
    return lattice_hostlist_expand(list, names, count, error);
}

lattice_status lattice__topology_link(struct lattice__network_group *group,
                                      const struct lattice__network_group *other,
                                      lattice_error *error)
{
    for (size_t i = 0; i < group->adjacent_count; i++) {
        if (group->adjacent[i] == other->shown.name)
            return LATTICE_OK;
    }
    if (!RESERVE(group->adjacent, group->adjacent_capacity, group->adjacent_count + 2))
        return lattice__fail_nomem(error);
    group->adjacent[group->adjacent_count++] = other->shown.name;
    group->adjacent[group->adjacent_count] = NULL;
    return LATTICE_OK;
}

lattice_status lattice__topology_claim_nodes(lattice_topology *topology,
                                             struct lattice__network_group *group, size_t *lost,
                                             lattice_error *error)
{
    OWNED(lattice_free) char **names = NULL;
    size_t count, kept = 0;
    TRY(lattice__topology_expand(topology, group->nodes, &names, &count, error));
    for (size_t i = 0; i < count; i++) {
        TRY(lattice__name_check("node", names[i], error));
        struct lattice__network_group *owner = lattice__map_get_name(&topology->by_node, names[i]);
        if (!owner) {
            const char *name = lattice__arena_strdup(&topology->arena, names[i]);
            if (!name || !lattice__map_put_name(&topology->by_node, name, group))
                return lattice__fail_nomem(error);
            names[kept++] = names[i];
        } else if (owner != group && !lost) {
            return lattice__fail(
                error, LATTICE_ERR_INVALID, "Keep it in one group, and make the two adjacent.",
                "node %s is already in %s, on line %zu", names[i], owner->shown.name, owner->line);
        } else if (owner != group) {
            ++*lost;
            group->same_as = group->same_as ? group->same_as : owner;
            TRY(lattice__topology_link(group, owner, error));
        }
    }
    if (kept)
        group->same_as = NULL;
    OWNED(lattice_free) char *list = NULL;
    TRY(lattice_hostlist_compress((const char *const *)names, kept, &list, error));
    group->nodes = lattice__arena_strdup(&topology->arena, list);
    return group->nodes ? LATTICE_OK : lattice__fail_nomem(error);
}

static lattice_status publish(lattice_topology *topology, lattice_error *error)
{
    static const char *const none[] = { NULL };
    topology->shown =
        lattice__arena_calloc(&topology->arena, topology->count + 1, sizeof(*topology->shown));
    if (topology->arena.failed)
        return lattice__fail_nomem(error);
    for (size_t i = 0, shown = 0; i < topology->count; i++) {
        struct lattice__network_group *group = topology->groups[i];
        group->shown.parent = group->parent ? group->parent->shown.name : NULL;
        group->shown.adjacent = group->adjacent ? group->adjacent : none;
        if (!group->same_as)
            topology->shown[shown++] = &group->shown;
    }
    return LATTICE_OK;
}

lattice_status lattice_topology_read(const char *text, size_t size, const char *file_name,
                                     lattice_topology **out, lattice_error *error)
{
    if (size && (memchr(text, '\0', size) || text[0] == '\x1f'))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Save it as UTF-8, or if it is compressed, pipe it from zcat.",
                             "%s is not plain text", file_name);
    OWNED(lattice_topology_free) lattice_topology *topology = lattice__calloc(1, sizeof(*topology));
    OWNED(lattice_free) char *copy = lattice__memdup(text, size);
    if (!topology || !copy ||
        !(topology->file_name = lattice__arena_strdup(&topology->arena, file_name)))
        return lattice__fail_nomem(error);
    if (lattice__topology_is_slurm(copy))
        TRY(lattice__topology_read_slurm(topology, copy, error));
    else
        TRY(lattice__topology_read_yaml(topology, copy, size, error));
    TRY(publish(topology, error));
    *out = MOVE(topology);
    return LATTICE_OK;
}

void lattice_topology_free(lattice_topology *topology)
{
    if (!topology)
        return;
    for (size_t i = 0; i < topology->count; i++)
        lattice_free(topology->groups[i]->adjacent);
    lattice_free(topology->groups);
    lattice__map_clear(&topology->by_name);
    lattice__map_clear(&topology->by_node);
    lattice__arena_clear(&topology->arena);
    lattice_free(topology);
}

const lattice_scheduler_group *const *lattice_topology_get_groups(const lattice_topology *topology)
{
    return topology->shown;
}

const char *lattice_topology_get_nodes(const lattice_topology *topology, const char *group)
{
    const struct lattice__network_group *found = lattice__map_get_name(&topology->by_name, group);
    return found && !found->same_as ? found->nodes : NULL;
}

const char *lattice_topology_get_group_of(const lattice_topology *topology, const char *node)
{
    const struct lattice__network_group *group = lattice__map_get_name(&topology->by_node, node);
    return group ? group->shown.name : NULL;
}

const char *const *lattice_topology_get_warnings(const lattice_topology *topology)
{
    return topology->warnings;
}

lattice_status lattice_topology_dup_json(const lattice_topology *topology, char **json,
                                         lattice_error *error)
{
    struct lattice__buffer text = { 0 };
    lattice__buffer_append_text(&text, "{\"groups\":[");
    for (size_t i = 0; topology->shown[i]; i++) {
        const lattice_scheduler_group *group = topology->shown[i];
        PB(TopologyGroup) message = PB_INIT(TOPOLOGY_GROUP);
        message.name = lattice__text_field(group->name);
        message.nodes = lattice__text_field(lattice_topology_get_nodes(topology, group->name));
        message.parent = lattice__text_field(group->parent);
        message.adjacent = lattice__list_field(group->adjacent, &message.n_adjacent);
        lattice__buffer_append_text(&text, i ? "," : "");
        lattice__json_write(&message, &text);
    }
    lattice__buffer_append_text(&text, "]}");
    char *taken = lattice__buffer_take(&text);
    if (!taken)
        return lattice__fail_nomem(error);
    *json = taken;
    return LATTICE_OK;
}
