/* Files that describe a cluster. */
#include "base/memory.h"
#include "core/replay/reader.h"

struct reader {
    lattice_trace *trace;
    struct lattice__arena arena;
    struct lattice__inventory inventory;
};

static void clear_reader_at_exit(struct reader *reader)
{
    lattice__arena_clear(&reader->arena);
    lattice__inventory_clear(&reader->inventory);
}

static lattice_status read_count(const struct lattice__value *map, const char *key, uint32_t *count,
                                 lattice_error *error)
{
    uint64_t number = *count;
    TRY(lattice__value_to_number(lattice__value_get(map, key), 0, UINT32_MAX, &number, error));
    *count = (uint32_t)number;
    return LATTICE_OK;
}

static lattice_status read_hardware(struct reader *reader, const struct lattice__value *map,
                                    lattice_scheduler_node *node, lattice_error *error)
{
    TRY(read_count(map, "cpus", &node->cpus, error));
    TRY(read_count(map, "gpus", &node->gpu_count, error));
    TRY(read_count(map, "gpu_count", &node->gpu_count, error));
    TRY(lattice__value_to_size(lattice__value_get(map, "memory"), &node->memory_bytes, error));
    TRY(lattice__value_to_text(lattice__value_get(map, "gpu_type"), &node->gpu_type, error));
    TRY(lattice__value_to_text(lattice__value_get(map, "group"), &node->topology_group, error));

    const struct lattice__value *items = NULL;
    size_t count = 0;
    TRY(lattice__value_to_texts(lattice__value_get(map, "features"), &items, &count, error));
    const char **features = lattice__arena_calloc(&reader->arena, count + 1, sizeof(*features));
    if (!features)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < count; i++)
        features[i] = items[i].text;
    node->features = features;
    return LATTICE_OK;
}

static lattice_status read_node_set(struct reader *reader, const struct lattice__value *set,
                                    lattice_error *error)
{
    static const char *const keys[] = {
        "names", "cpus", "memory", "gpus", "gpu_count", "gpu_type", "group", "features", NULL,
    };
    TRY(lattice__value_check_keys(set, keys, error));
    const struct lattice__value *listed = lattice__value_get(set, "names");
    if (!listed)
        return lattice__value_fail(set, error, "Add one, such as names: n[1-64].",
                                   "these nodes have no names");
    lattice_scheduler_node node = { .size = sizeof(node) };
    TRY(read_hardware(reader, set, &node, error));
    struct lattice__machine *machine = &reader->inventory.machine;
    machine->is_plain &= lattice__node_is_plain(&node);

    OWNED(lattice_free) char **names = NULL;
    TRY(lattice__value_to_node_names(listed, &names, error));
    for (size_t i = 0; (node.name = names[i]); i++)
        TRY(lattice__value_locate(
            listed, lattice__machine_add(reader->trace, machine, &node, error), error));
    return LATTICE_OK;
}

/* With no `nodes`, those of the trace are copied, since they may be given other homes. */
static lattice_status read_nodes(struct reader *reader, const struct lattice__value *nodes,
                                 lattice_error *error)
{
    struct lattice__machine *machine = &reader->inventory.machine;
    if (!nodes) {
        const struct lattice__machine *old = &reader->trace->inventory.machine;
        machine->is_plain = old->is_plain;
        for (size_t i = 0; i < old->count; i++)
            TRY(lattice__machine_add(reader->trace, machine, &old->nodes[i], error));
        return LATTICE_OK;
    }
    if (nodes->kind == LATTICE__VALUE_TEXT) {
        uint64_t count = 0;
        TRY(lattice__value_to_number(nodes, 1, MOST_NODES, &count, error));
        return lattice__machine_add_plain(reader->trace, machine, count, error);
    }
    TRY(lattice__value_expect(nodes, LATTICE__VALUE_LIST, error));
    machine->is_plain = true;
    for (size_t i = 0; i < nodes->count; i++)
        TRY(read_node_set(reader, &nodes->items[i], error));
    return machine->count ? LATTICE_OK : lattice__value_fail(nodes, error, "", "there are none");
}

static lattice_status read_tenant(struct reader *reader, const struct lattice__value *map,
                                  lattice_error *error)
{
    static const char *const keys[] = { "share", "burst", "max_nodes", "max_running_jobs", NULL };
    TRY(lattice__value_check_keys(map, keys, error));
    lattice_scheduler_tenant tenant = { .size = sizeof(tenant), .name = map->key };
    const struct lattice__value *share = lattice__value_get(map, "share"),
                                *burst = lattice__value_get(map, "burst");
    TRY(lattice__value_to_real(share, &tenant.target_share, error));
    TRY(lattice__value_to_real(burst, &tenant.burst, error));
    TRY(lattice__value_to_number(lattice__value_get(map, "max_nodes"), 0, UINT32_MAX,
                                 &tenant.max_nodes, error));
    TRY(lattice__value_to_number(lattice__value_get(map, "max_running_jobs"), 0, UINT32_MAX,
                                 &tenant.max_running_jobs, error));
    if (!(tenant.target_share >= 0 && tenant.target_share <= 1))
        return lattice__value_fail(share, error, "Write 25% as 0.25.", "this must be from 0 to 1");
    if (burst && !(tenant.burst >= 1))
        return lattice__value_fail(burst, error, "It multiplies the share.",
                                   "this must be 1 or more");
    return lattice__inventory_add_tenant(reader->trace, &reader->inventory, &tenant, error);
}

static lattice_status read_homes(struct reader *reader, const struct lattice__value *listed,
                                 const char *home, lattice_error *error)
{
    struct lattice__machine *machine = &reader->inventory.machine;
    OWNED(lattice_free) char **names = NULL;
    TRY(lattice__value_to_node_names(listed, &names, error));
    for (size_t i = 0; names[i]; i++) {
        size_t index = lattice__machine_find(machine, names[i]);
        if (index == SIZE_MAX)
            return lattice__value_fail(listed, error, "Plain nodes are n1, n2 and so on.",
                                       "the cluster has no node \"%.80s\"", names[i]);
        lattice_scheduler_node *node = &machine->nodes[index];
        if (node->home && node->home != home)
            return lattice__value_fail(listed, error, "A node has one home.",
                                       "%.80s is already a node of %.80s", node->name, node->home);
        node->home = home;
    }
    return LATTICE_OK;
}

static lattice_status read_vcluster(struct reader *reader, const struct lattice__value *map,
                                    lattice_error *error)
{
    static const char *const keys[] = {
        "policy", "nodes", "weights", "shared", "lend", "borrow", "preempt", NULL,
    };
    /* In the order of lattice_policy. */
    static const char *const policies[] = { "backfill", "bin-pack", "fifo", "reservation", NULL };
    TRY(lattice__value_check_keys(map, keys, error));
    size_t policy = LATTICE_POLICY_BACKFILL;
    TRY(lattice__value_to_choice(lattice__value_get(map, "policy"), policies, &policy, error));

    /* The defaults are a server's. */
    bool is_shared = false, preempts = policy != LATTICE_POLICY_BIN_PACK;
    bool lends = policy != LATTICE_POLICY_RESERVATION, borrows = lends;
    TRY(lattice__value_to_flag(lattice__value_get(map, "shared"), &is_shared, error));
    TRY(lattice__value_to_flag(lattice__value_get(map, "lend"), &lends, error));
    TRY(lattice__value_to_flag(lattice__value_get(map, "borrow"), &borrows, error));
    TRY(lattice__value_to_flag(lattice__value_get(map, "preempt"), &preempts, error));
    lattice_scheduler_vcluster vcluster = {
        .size = sizeof(vcluster),
        .name = map->key,
        .policy = (uint32_t)policy,
        .flags = (is_shared ? LATTICE_VCLUSTER_SHARED : 0) |
                 (lends ? 0 : LATTICE_VCLUSTER_NO_LEND) |
                 (borrows ? 0 : LATTICE_VCLUSTER_NO_BORROW) |
                 (preempts ? 0 : LATTICE_VCLUSTER_NO_PREEMPT),
    };
    lattice_cost_weights weights;
    if (lattice__value_get(map, "weights")) {
        TRY(lattice__weights_read(lattice__value_get(map, "weights"), &weights, error));
        vcluster.weights = &weights;
    }
    struct lattice__inventory *inventory = &reader->inventory;
    TRY(lattice__inventory_add_vcluster(reader->trace, inventory, &vcluster, error));
    const struct lattice__value *homes = lattice__value_get(map, "nodes");
    const char *name = inventory->vclusters[inventory->vcluster_count - 1].name;
    return homes ? read_homes(reader, homes, name, error) : LATTICE_OK;
}

/* Leaves what it replaces in `new`, to be released. */
static void adopt(struct lattice__inventory *current, struct lattice__inventory *new)
{
    struct lattice__inventory old = *current;
    lattice__machine_swap(&current->machine, &new->machine);
    if (new->tenant_count) {
        current->tenants = new->tenants;
        current->tenant_count = current->tenant_capacity = new->tenant_count;
        new->tenants = old.tenants;
    }
    if (new->vcluster_count) {
        current->vclusters = new->vclusters;
        current->vcluster_count = current->vcluster_capacity = new->vcluster_count;
        new->vclusters = old.vclusters;
    }
}

lattice_status lattice__inventory_parse(lattice_trace *trace, const struct lattice__source *source,
                                        lattice_error *error)
{
    static const char *const keys[] = { "nodes", "tenants", "vclusters", NULL };
    OWNED(clear_reader) struct reader reader = { .trace = trace };
    const struct lattice__value *root;
    TRY(lattice__source_read_document(source, &reader.arena, &root, error));
    bool is_nodes_alone = root->kind != LATTICE__VALUE_MAP;
    if (!is_nodes_alone)
        TRY(lattice__value_check_keys(root, keys, error));
    const struct lattice__value *nodes = is_nodes_alone ? root : lattice__value_get(root, "nodes");
    const struct lattice__value *tenants = lattice__value_get(root, "tenants");
    const struct lattice__value *vclusters = lattice__value_get(root, "vclusters");
    TRY(lattice__value_expect(tenants, LATTICE__VALUE_MAP, error));
    TRY(lattice__value_expect(vclusters, LATTICE__VALUE_MAP, error));

    TRY(read_nodes(&reader, nodes, error));
    for (size_t i = 0; vclusters && i < reader.inventory.machine.count; i++)
        reader.inventory.machine.nodes[i].home = NULL;
    for (size_t i = 0; tenants && i < tenants->count; i++)
        TRY(read_tenant(&reader, &tenants->items[i], error));
    for (size_t i = 0; vclusters && i < vclusters->count; i++)
        TRY(read_vcluster(&reader, &vclusters->items[i], error));

    adopt(&trace->inventory, &reader.inventory);
    if (nodes)
        *trace->notes[NOTE_NODES] = '\0';
    return LATTICE_OK;
}
