#include "core/sched/layout.h"

#include <stdlib.h>

#include "base/bitset.h"
#include "base/error.h"
#include "core/sched/model.h"

enum grouping {
    BY_TOPOLOGY,
    BY_CONFORMANCE
};

/* Groups are numbered in the order of their first nodes, so the layout depends on nothing but the
 * nodes and their order. Conformance groups count from 1, since 0 stands for none. */
struct member {
    struct node *node;
    size_t group[2];
};

struct census {
    struct lattice__arena arena;
    struct lattice__map first_members[2]; /* By the name of the group. */
    struct member *members, *sorted;
    size_t *starts;
    size_t count;
};

static void clear_census(struct census *census)
{
    lattice__arena_clear(&census->arena);
    lattice__map_clear(&census->first_members[BY_TOPOLOGY]);
    lattice__map_clear(&census->first_members[BY_CONFORMANCE]);
}
#define clear_census_at_exit clear_census

static bool number_group(struct census *census, struct member *member, enum grouping grouping,
                         const char *name)
{
    struct lattice__map *first_members = &census->first_members[grouping];
    const struct member *first = lattice__map_get_name(first_members, name);
    member->group[grouping] =
        first ? first->group[grouping] : first_members->count + (grouping == BY_CONFORMANCE);
    return first || lattice__map_put_name(first_members, name, member);
}

/* A stable counting sort. */
static void sort_members(struct census *census, enum grouping grouping)
{
    size_t *starts = census->starts, numbers = census->first_members[grouping].count + 1;
    for (size_t i = 0; i <= numbers; i++)
        starts[i] = 0;
    for (size_t i = 0; i < census->count; i++)
        starts[census->members[i].group[grouping] + 1]++;
    for (size_t i = 1; i < numbers; i++)
        starts[i] += starts[i - 1];

    struct member *sorted = census->sorted;
    for (size_t i = 0; i < census->count; i++)
        sorted[starts[census->members[i].group[grouping]]++] = census->members[i];
    census->sorted = census->members;
    census->members = sorted;
}

static bool take_census(struct census *census, const struct lattice__list *nodes, size_t count)
{
    census->members = lattice__arena_calloc(&census->arena, count, sizeof(struct member));
    census->sorted = lattice__arena_calloc(&census->arena, count, sizeof(struct member));
    census->starts = lattice__arena_calloc(&census->arena, count + 2, sizeof(size_t));
    if (census->arena.failed)
        return false;

    LIST_FOR_EACH (node, nodes, struct node, link) {
        struct member *member = &census->members[census->count++];
        member->node = node;
        const char *topology = node->topology_group, *conformance = node->conformance_group;
        if (!number_group(census, member, BY_TOPOLOGY, topology ? topology : "") ||
            (conformance && !number_group(census, member, BY_CONFORMANCE, conformance)))
            return false;
    }
    sort_members(census, BY_CONFORMANCE);
    sort_members(census, BY_TOPOLOGY);
    return true;
}

static bool starts_cell(const struct census *census, size_t position)
{
    const struct member *member = &census->members[position];
    return position == 0 || member->group[BY_TOPOLOGY] != member[-1].group[BY_TOPOLOGY] ||
           member->group[BY_CONFORMANCE] != member[-1].group[BY_CONFORMANCE];
}

uint64_t *lattice__layout_new_set(struct layout *layout)
{
    return lattice__arena_calloc(&layout->arena, layout->words, sizeof(uint64_t));
}

static bool allocate(struct layout *layout)
{
    struct lattice__arena *arena = &layout->arena;
    layout->nodes = lattice__arena_calloc(arena, layout->node_count, sizeof(struct node *));
    layout->names = lattice__arena_calloc(arena, layout->node_count, sizeof(const char *));
    layout->capacities = lattice__arena_calloc(arena, layout->node_count, sizeof(struct amounts));
    layout->loads = lattice__arena_calloc(arena, layout->node_count, sizeof(struct load));
    layout->future_loads = lattice__arena_calloc(arena, layout->node_count, sizeof(struct load));
    layout->watts = lattice__arena_calloc(arena, layout->node_count, sizeof(uint64_t));
    layout->topology_at = lattice__arena_calloc(arena, layout->node_count, sizeof(struct group *));
    layout->runs = lattice__arena_calloc(arena, layout->run_count, sizeof(struct run));
    layout->cells = lattice__arena_calloc(arena, layout->cell_count, sizeof(struct cell));
    layout->ranges = lattice__arena_calloc(arena, layout->cell_count, sizeof(struct range));
    layout->topologies = lattice__arena_calloc(arena, layout->topology_count, sizeof(struct group));
    layout->conformances =
        lattice__arena_calloc(arena, layout->conformance_count, sizeof(struct group));

    uint64_t **sets[] = {
        &layout->usable,        &layout->available,      &layout->idle,
        &layout->free,          &layout->packed,         &layout->endless,
        &layout->kept,          &layout->kept_by_claims, &layout->candidates,
        &layout->chosen,        &layout->chosen_before,  &layout->part,
        &layout->part_chosen,   &layout->reach,          &layout->open,
        &layout->choosable,     &layout->tier,           &layout->eligible,
        &layout->ready,         &layout->required,       &layout->trial,
        &layout->frugal,        &layout->suspect,        &layout->impaired,
        &layout->unsuspected,   &layout->sound,          &layout->favoured,
        &layout->steerable,     &layout->best,           &layout->alike,
        &layout->uniform,       &layout->priced,         &layout->drifted,
        &layout->nonconforming,
    };
    for (size_t i = 0; i < ARRAY_LENGTH(sets); i++)
        *sets[i] = lattice__layout_new_set(layout);
    for (size_t i = 0; i < TRUST_TIERS; i++)
        layout->in_tier[i] = lattice__layout_new_set(layout);
    void ***lists[] = { &layout->bins, &layout->picked_bins, &layout->picked_topologies };
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++)
        *lists[i] = lattice__arena_calloc(arena, layout->cell_count, sizeof(void *));
    return !arena->failed;
}

/* Goes backwards, so that each group's cells end up linked in order. */
static void form_cells(struct layout *layout, const struct census *census)
{
    struct cell *cell = layout->cells + layout->cell_count;
    uint32_t end = (uint32_t)census->count;
    for (uint32_t first = end; first-- > 0;) {
        if (!starts_cell(census, first))
            continue;
        const size_t *numbers = census->members[first].group;
        struct group *topology = &layout->topologies[numbers[BY_TOPOLOGY]];
        topology->size += end - first;
        layout->largest_topology_size = GREATER(layout->largest_topology_size, topology->size);

        *--cell = (struct cell){ .first = first, .end = end, .topology = topology };
        cell->next_in_topology = topology->cells;
        topology->cells = cell;
        if (numbers[BY_CONFORMANCE]) {
            cell->conformance = &layout->conformances[numbers[BY_CONFORMANCE] - 1];
            cell->next_in_conformance = cell->conformance->cells;
            cell->conformance->cells = cell;
        }
        end = first;
    }
}

static bool starts_run(const struct census *census, size_t position)
{
    const struct member *member = &census->members[position];
    return position == 0 || member->node->hardware != member[-1].node->hardware;
}

static void place_nodes(struct layout *layout, const struct census *census)
{
    size_t runs = 0;
    layout->is_in_order = true;
    for (uint32_t i = 0; i < census->count; i++) {
        struct node *node = census->members[i].node;
        const lattice_scheduler_node *description = &node->hardware->description;
        layout->nodes[i] = node;
        layout->names[i] = node->name;
        layout->topology_at[i] = &layout->topologies[census->members[i].group[BY_TOPOLOGY]];
        layout->watts[i] = description->power_watts;
        layout->capacities[i] =
            (struct amounts){ description->cpus, description->gpu_count, description->memory_bytes,
                              description->scratch_bytes };
        layout->is_in_order &= i == 0 || layout->nodes[i - 1]->serial < node->serial;
        if (starts_run(census, i))
            layout->runs[runs++] = (struct run){ .first = i, .hardware = node->hardware };
        layout->runs[runs - 1].end = i + 1;
        lattice__bitset_put(layout->idle, i, true);
        bool has_drifted = description->flags & LATTICE_SCHEDULER_NODE_DRIFTED;
        layout->drifted_count += has_drifted;
        lattice__bitset_put(layout->drifted, i, has_drifted);
        lattice__bitset_put(layout->nonconforming, i, has_drifted || !node->conformance_group);
        lattice__layout_set_availability(layout, i, node->availability);
        if (!is_same_trust(node->trust, (struct trust){ 0 }))
            lattice__layout_set_trust(layout, i, node->trust);
    }
}

static int compare_watts(const void *a, const void *b)
{
    const struct run *first = a, *second = b;
    uint64_t first_watts = first->hardware->description.power_watts;
    uint64_t second_watts = second->hardware->description.power_watts;
    if (first_watts != second_watts)
        return first_watts < second_watts ? -1 : 1;
    return first->first < second->first ? -1 : 1;
}

static bool order_by_watts(struct layout *layout)
{
    if (layout->run_count == 0)
        return true;
    qsort(layout->runs, layout->run_count, sizeof(*layout->runs), compare_watts);
    if (layout->runs[layout->run_count - 1].hardware->description.power_watts == 0)
        return true;
    layout->by_watts = lattice__arena_calloc(&layout->arena, layout->node_count, sizeof(uint32_t));
    if (!layout->by_watts)
        return false;
    uint32_t *next = layout->by_watts;
    for (size_t i = 0; i < layout->run_count; i++) {
        for (uint32_t position = layout->runs[i].first; position < layout->runs[i].end; position++)
            *next++ = position;
    }
    return true;
}

lattice_status lattice__layout_build(struct layout *layout, const struct lattice__list *nodes,
                                     size_t node_count, lattice_error *error)
{
    OWNED(clear_census) struct census census = { 0 };
    if (!take_census(&census, nodes, node_count))
        return lattice__fail_nomem(error);

    layout->node_count = census.count;
    layout->words = lattice__bitset_words(census.count);
    layout->topology_count = census.first_members[BY_TOPOLOGY].count;
    layout->conformance_count = census.first_members[BY_CONFORMANCE].count;
    for (size_t i = 0; i < census.count; i++) {
        layout->cell_count += starts_cell(&census, i);
        layout->run_count += starts_run(&census, i);
    }
    if (!allocate(layout))
        return lattice__fail_nomem(error);
    form_cells(layout, &census);
    place_nodes(layout, &census);
    return order_by_watts(layout) ? LATTICE_OK : lattice__fail_nomem(error);
}

void lattice__layout_set_availability(struct layout *layout, size_t position,
                                      lattice_availability availability)
{
    bool is_usable = availability != LATTICE_UNAVAILABLE;
    bool is_free = availability == LATTICE_AVAILABLE && lattice__bitset_has(layout->idle, position);
    layout->usable_count += (size_t)is_usable - lattice__bitset_has(layout->usable, position);
    layout->free_count += (size_t)is_free - lattice__bitset_has(layout->free, position);
    lattice__bitset_put(layout->usable, position, is_usable);
    lattice__bitset_put(layout->available, position, availability == LATTICE_AVAILABLE);
    lattice__bitset_put(layout->free, position, is_free);
}

static void put_counted(uint64_t *set, size_t *count, size_t position, bool is_member)
{
    *count += (size_t)is_member - lattice__bitset_has(set, position);
    lattice__bitset_put(set, position, is_member);
}

void lattice__layout_set_trust(struct layout *layout, size_t position, struct trust trust)
{
    put_counted(layout->suspect, &layout->suspect_count, position, trust.suspect_gpus);
    put_counted(layout->impaired, &layout->impaired_count, position, trust.held_gpus);
    for (size_t i = 0; i < TRUST_TIERS; i++)
        put_counted(layout->in_tier[i], &layout->tier_counts[i], position, trust.tier == i + 1);
}
