/* The cluster of a trace: its nodes, tenants and vClusters. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "core/replay/trace.h"

bool lattice__node_is_plain(const lattice_scheduler_node *node)
{
    return !node->cpus && !node->memory_bytes && !node->gpu_count && !node->gpu_type;
}

size_t lattice__machine_find(const struct lattice__machine *machine, const char *name)
{
    const size_t *place = lattice__map_get_name(&machine->places, name);
    return place ? *place : SIZE_MAX;
}

static bool keep_features(lattice_trace *trace, const char *const **features)
{
    size_t count = 0;
    while (*features && (*features)[count])
        count++;
    const char **kept = NULL;
    if (count && !(kept = lattice__arena_calloc(&trace->arena, count + 1, sizeof(*kept))))
        return false;
    for (size_t from = 0, to = 0; from < count; from++) {
        kept[to] = (*features)[from];
        if (!lattice__trace_keep_word(trace, &kept[to]))
            return false;
        to += kept[to] != NULL;
    }
    *features = kept;
    return true;
}

lattice_status lattice__machine_add(lattice_trace *trace, struct lattice__machine *machine,
                                    const lattice_scheduler_node *node, lattice_error *error)
{
    lattice_scheduler_node copy;
    TRY(lattice__options_copy(&copy, sizeof(copy), node, error));
    if (!copy.name || !*copy.name)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "a node has no name");
    if (lattice__machine_find(machine, copy.name) != SIZE_MAX)
        return lattice__fail(error, LATTICE_ERR_EXISTS, "Describe each node once.",
                             "node \"%.80s\" is described twice", copy.name);
    if (machine->count == MOST_NODES)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "", "there are more than 1,000,000 nodes");

    size_t *place = lattice__arena_memdup(&trace->arena, &machine->count, sizeof(*place));
    copy.name = lattice__arena_strdup(&trace->arena, copy.name);
    if (!place || !copy.name || !lattice__trace_keep_word(trace, &copy.topology_group) ||
        !lattice__trace_keep_word(trace, &copy.conformance_group) ||
        !lattice__trace_keep_word(trace, &copy.gpu_type) ||
        !lattice__trace_keep_word(trace, &copy.home) || !keep_features(trace, &copy.features) ||
        !RESERVE(machine->nodes, machine->capacity, machine->count + 1) ||
        !lattice__map_put_name(&machine->places, copy.name, place))
        return lattice__fail_nomem(error);
    machine->nodes[machine->count++] = copy;
    return LATTICE_OK;
}

lattice_status lattice__machine_add_plain(lattice_trace *trace, struct lattice__machine *machine,
                                          uint64_t count, lattice_error *error)
{
    if (count < 1 || count > MOST_NODES)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Give from 1 to 1,000,000 nodes, or more processors to a node.",
                             "a cluster cannot have %" PRIu64 " nodes", count);
    machine->is_plain = true;
    for (uint64_t number = 1; number <= count; number++) {
        char name[24];
        snprintf(name, sizeof(name), "n%" PRIu64, number);
        lattice_scheduler_node node = { .size = sizeof(node), .name = name };
        TRY(lattice__machine_add(trace, machine, &node, error));
    }
    return LATTICE_OK;
}

void lattice__machine_swap(struct lattice__machine *a, struct lattice__machine *b)
{
    struct lattice__machine first = *a;
    *a = *b;
    *b = first;
}

void lattice__machine_clear(struct lattice__machine *machine)
{
    lattice_free(machine->nodes);
    lattice__map_clear(&machine->places);
    *machine = (struct lattice__machine){ 0 };
}

static bool is_same_name(const char *a, const char *b)
{
    return strcmp(a ? a : "", b ? b : "") == 0;
}

lattice_status lattice__inventory_add_tenant(lattice_trace *trace,
                                             struct lattice__inventory *inventory,
                                             const lattice_scheduler_tenant *tenant,
                                             lattice_error *error)
{
    lattice_scheduler_tenant copy;
    TRY(lattice__options_copy(&copy, sizeof(copy), tenant, error));
    for (size_t i = 0; i < inventory->tenant_count; i++) {
        if (is_same_name(inventory->tenants[i].name, copy.name))
            return lattice__fail(error, LATTICE_ERR_EXISTS, "Describe each tenant once.",
                                 "tenant \"%.80s\" is described twice", copy.name ? copy.name : "");
    }
    if (!lattice__trace_keep_word(trace, &copy.name) ||
        !RESERVE(inventory->tenants, inventory->tenant_capacity, inventory->tenant_count + 1))
        return lattice__fail_nomem(error);
    inventory->tenants[inventory->tenant_count++] = copy;
    return LATTICE_OK;
}

lattice_status lattice__inventory_add_vcluster(lattice_trace *trace,
                                               struct lattice__inventory *inventory,
                                               const lattice_scheduler_vcluster *vcluster,
                                               lattice_error *error)
{
    lattice_scheduler_vcluster copy;
    TRY(lattice__options_copy(&copy, sizeof(copy), vcluster, error));
    for (size_t i = 0; i < inventory->vcluster_count; i++) {
        if (is_same_name(inventory->vclusters[i].name, copy.name))
            return lattice__fail(error, LATTICE_ERR_EXISTS, "Describe each vCluster once.",
                                 "vCluster \"%.80s\" is described twice",
                                 copy.name ? copy.name : "");
    }
    if (copy.weights) {
        TRY(lattice_cost_check_weights(copy.weights, error));
        copy.weights = lattice__arena_memdup(&trace->arena, copy.weights, sizeof(*copy.weights));
        if (!copy.weights)
            return lattice__fail_nomem(error);
    }
    if (!lattice__trace_keep_word(trace, &copy.name) ||
        !RESERVE(inventory->vclusters, inventory->vcluster_capacity, inventory->vcluster_count + 1))
        return lattice__fail_nomem(error);
    inventory->vclusters[inventory->vcluster_count++] = copy;
    return LATTICE_OK;
}

void lattice__inventory_clear(struct lattice__inventory *inventory)
{
    lattice__machine_clear(&inventory->machine);
    lattice_free(inventory->tenants);
    lattice_free(inventory->vclusters);
}

lattice_status lattice_trace_set_node_count(lattice_trace *trace, uint64_t count,
                                            lattice_error *error)
{
    OWNED(lattice__machine_clear) struct lattice__machine machine = { 0 };
    TRY(lattice__machine_add_plain(trace, &machine, count, error));
    lattice__machine_swap(&machine, &trace->inventory.machine);
    *trace->notes[NOTE_NODES] = '\0';
    return LATTICE_OK;
}

lattice_status lattice_trace_add_node(lattice_trace *trace, const lattice_scheduler_node *node,
                                      lattice_error *error)
{
    if (!trace->inventory.machine.is_plain)
        return lattice__machine_add(trace, &trace->inventory.machine, node, error);
    OWNED(lattice__machine_clear) struct lattice__machine machine = { 0 };
    TRY(lattice__machine_add(trace, &machine, node, error));
    lattice__machine_swap(&machine, &trace->inventory.machine);
    *trace->notes[NOTE_NODES] = '\0';
    return LATTICE_OK;
}

lattice_status lattice_trace_add_tenant(lattice_trace *trace,
                                        const lattice_scheduler_tenant *tenant,
                                        lattice_error *error)
{
    return lattice__inventory_add_tenant(trace, &trace->inventory, tenant, error);
}

lattice_status lattice_trace_add_vcluster(lattice_trace *trace,
                                          const lattice_scheduler_vcluster *vcluster,
                                          lattice_error *error)
{
    return lattice__inventory_add_vcluster(trace, &trace->inventory, vcluster, error);
}
