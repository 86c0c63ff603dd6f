/* Chooses a job's nodes: the fewest topology groups, then the nearest, then the fewest conformance
 * groups, and among equals the tightest fit, which keeps large groups whole for large jobs. */
#include "base/bitset.h"
#include "base/heap.h"
#include "core/sched/layout.h"
#include "core/sched/network.h"

struct selection {
    struct layout *layout;
    uint64_t *candidates, *chosen;
    size_t wanted;        /* Falls as nodes are taken. */
    size_t chosen_before; /* How many nodes the caller had chosen. */
};

/* Bins picked to supply nodes. A bin is the first member of a group and of a cell. */
struct cover {
    void **bins;
    size_t count;
    size_t candidates; /* In all of them. */
};

static size_t size_of(const void *bin)
{
    return ((const struct bin *)bin)->candidates;
}

/* Bins that are compared lie in one array, so their addresses give a repeatable order. */
static bool is_larger(const void *a, const void *b)
{
    return size_of(a) != size_of(b) ? size_of(a) > size_of(b) : a < b;
}

static void pick(struct cover *cover, void *bin)
{
    cover->bins[cover->count++] = bin;
    cover->candidates += size_of(bin);
}

/* The place of the smallest bin that has `wanted` candidates, or NULL. */
static void **find_tightest(const struct lattice__heap *rest, size_t wanted)
{
    void **best = NULL;
    size_t best_size = SIZE_MAX;
    for (void **bin = rest->items; bin < rest->items + rest->count && best_size > wanted; bin++) {
        if (size_of(*bin) >= wanted && size_of(*bin) < best_size) {
            best = bin;
            best_size = size_of(*bin);
        }
    }
    return best;
}

/* Swaps a picked bin for the smallest of the rest that does as well, if that one is smaller. */
static bool tighten(struct cover *cover, size_t index, struct lattice__heap *rest, size_t wanted)
{
    void *picked = cover->bins[index];
    size_t in_others = cover->candidates - size_of(picked);
    void **smaller = find_tightest(rest, wanted - in_others);
    if (!smaller || size_of(*smaller) >= size_of(picked))
        return false;
    cover->bins[index] = *smaller;
    cover->candidates = in_others + size_of(*smaller);
    *smaller = picked;
    return true;
}

/* The largest bins show how few suffice, and then make way for smaller ones where they can. */
static void pick_several(struct cover *cover, struct lattice__heap *rest, size_t wanted)
{
    size_t index = cover->count;
    lattice__heap_arrange(rest);
    while (rest->count && cover->candidates < wanted)
        pick(cover, lattice__heap_pop(rest));
    if (cover->candidates <= wanted)
        return;
    while (index + 1 < cover->count && tighten(cover, index, rest, wanted))
        index++;
    tighten(cover, cover->count - 1, rest, wanted);
}

/* Picks, of the first `count` in the layout's `bins`, those that hold chosen nodes and the fewest
 * others that supply what is wanted; or all that have candidates, if they cannot supply it. */
static struct cover find_cover(const struct selection *selection, size_t count, void **picked)
{
    struct cover cover = { .bins = picked };
    struct lattice__heap rest = { .items = selection->layout->bins, .comes_before = is_larger };
    for (size_t i = 0; i < count; i++) {
        struct bin *bin = rest.items[i];
        if (bin->chosen)
            pick(&cover, bin);
        else if (bin->candidates)
            rest.items[rest.count++] = bin;
    }
    if (cover.candidates >= selection->wanted)
        return cover;

    void **enough = find_tightest(&rest, selection->wanted - cover.candidates);
    if (enough)
        pick(&cover, *enough);
    else
        pick_several(&cover, &rest, selection->wanted);
    return cover;
}

static struct cover cover_groups(const struct selection *selection, struct group *groups,
                                 size_t count, void **picked)
{
    for (size_t i = 0; i < count; i++)
        selection->layout->bins[i] = &groups[i];
    return find_cover(selection, count, picked);
}

static struct cover cover_cells(const struct selection *selection, const struct group *conformance)
{
    size_t count = 0;
    for (struct cell *cell = conformance->cells; cell; cell = cell->next_in_conformance)
        selection->layout->bins[count++] = cell;
    return find_cover(selection, count, selection->layout->picked_bins);
}

static void empty_groups(struct group *groups, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        groups[i].bin = (struct bin){ 0 };
        groups[i].is_picked = groups[i].is_far = false;
    }
}

static void add_cell(struct group *group, const struct cell *cell)
{
    if (group) {
        group->bin.candidates += cell->bin.candidates;
        group->bin.chosen += cell->bin.chosen;
    }
}

/* Most cells lie in a word or two, and most words are empty or full. */
static inline uint32_t count_in_cell(const uint64_t *set, const struct cell *cell)
{
    size_t first = cell->first / 64, last = (cell->end - 1) / 64;
    if (last - first <= 2) {
        uint64_t middle = set[(first + last) / 2];
        if (!(set[first] | middle | set[last]))
            return 0;
        if ((set[first] & middle & set[last]) == UINT64_MAX)
            return cell->end - cell->first;
    }
    return (uint32_t)lattice__bitset_count_range(set, cell->first, cell->end);
}

static void fill_bins(const struct selection *selection)
{
    struct layout *layout = selection->layout;
    empty_groups(layout->topologies, layout->topology_count);
    empty_groups(layout->conformances, layout->conformance_count);
    for (struct cell *cell = layout->cells; cell < layout->cells + layout->cell_count; cell++) {
        struct bin bin = { count_in_cell(selection->candidates, cell),
                           selection->chosen_before ? count_in_cell(selection->chosen, cell) : 0 };
        cell->bin = bin;
        if (bin.candidates || bin.chosen) {
            add_cell(cell->topology, cell);
            add_cell(cell->conformance, cell);
        }
    }
}

static void take_from(struct selection *selection, const struct cell *cell)
{
    selection->wanted -= lattice__bitset_move_range(selection->candidates, selection->chosen,
                                                    cell->first, cell->end, selection->wanted);
}

static const struct cell *first_cell(const struct cover *groups, size_t index)
{
    return ((const struct group *)groups->bins[index])->cells;
}

/* The usual case, which needs no search: the groups hold one conformance group and nothing else. */
static bool is_uniform(const struct cover *topologies)
{
    const struct group *conformance = first_cell(topologies, 0)->conformance;
    for (size_t i = 0; i < topologies->count; i++) {
        const struct cell *cell = first_cell(topologies, i);
        if (!conformance || cell->conformance != conformance || cell->next_in_topology)
            return false;
    }
    return true;
}

/* The conformance group that alone can supply the job from `span` topology groups, or NULL. Of
 * several, the one in the smallest topology groups, and then the one with the least left over. */
static const struct group *find_uniform_group(const struct selection *selection, size_t span)
{
    const struct group *best = NULL;
    size_t best_room = SIZE_MAX, best_candidates = SIZE_MAX;
    for (size_t i = 0; i < selection->layout->conformance_count; i++) {
        const struct group *group = &selection->layout->conformances[i];
        if (group->bin.candidates < selection->wanted ||
            group->bin.chosen < selection->chosen_before)
            continue;
        struct cover cells = cover_cells(selection, group);
        if (cells.count > span)
            continue;
        size_t room = 0;
        for (size_t j = 0; j < cells.count; j++)
            room += size_of(((const struct cell *)cells.bins[j])->topology);
        if (room < best_room || (room == best_room && cells.candidates < best_candidates)) {
            best = group;
            best_room = room;
            best_candidates = cells.candidates;
        }
    }
    return best;
}

static bool take_uniform(struct selection *selection, size_t span)
{
    const struct group *conformance = find_uniform_group(selection, span);
    if (!conformance)
        return false;
    struct cover cells = cover_cells(selection, conformance);
    for (size_t i = 0; i < cells.count; i++)
        take_from(selection, cells.bins[i]);
    return true;
}

static void take_conforming(struct selection *selection, const struct cover *topologies)
{
    struct layout *layout = selection->layout;
    empty_groups(layout->conformances, layout->conformance_count);
    for (size_t i = 0; i < topologies->count; i++) {
        struct group *topology = topologies->bins[i];
        topology->is_picked = true;
        for (const struct cell *cell = topology->cells; cell; cell = cell->next_in_topology)
            add_cell(cell->conformance, cell);
    }
    struct cover groups = cover_groups(selection, layout->conformances, layout->conformance_count,
                                       layout->picked_bins);
    for (size_t i = 0; i < groups.count; i++) {
        const struct cell *cell = first_cell(&groups, i);
        for (; cell && selection->wanted; cell = cell->next_in_conformance) {
            if (cell->topology->is_picked)
                take_from(selection, cell);
        }
    }
}

/* Nodes without a conformance group come first in their topology group. */
static void take_loners(struct selection *selection, const struct cover *topologies)
{
    for (size_t i = 0; i < topologies->count; i++) {
        const struct cell *cell = first_cell(topologies, i);
        if (!cell->conformance)
            take_from(selection, cell);
    }
}

static struct cover cover_topologies(const struct selection *selection)
{
    struct layout *layout = selection->layout;
    return cover_groups(selection, layout->topologies, layout->topology_count,
                        layout->picked_topologies);
}

static void drop_far_groups(struct layout *layout)
{
    for (struct cell *cell = layout->cells; cell < layout->cells + layout->cell_count; cell++) {
        if (!cell->topology->is_far)
            continue;
        if (cell->conformance)
            cell->conformance->bin.candidates -= cell->bin.candidates;
        cell->bin.candidates = cell->topology->bin.candidates = 0;
    }
}

void lattice__layout_select(struct layout *layout, uint64_t *candidates, uint64_t *chosen,
                            size_t wanted)
{
    if (wanted == 0)
        return;
    struct selection selection = { layout, candidates, chosen, wanted,
                                   lattice__bitset_count(chosen, layout->words) };
    fill_bins(&selection);
    struct cover topologies = cover_topologies(&selection);
    if (topologies.count > 1 && layout->network &&
        lattice__network_mark_far(layout, topologies.count, wanted)) {
        drop_far_groups(layout);
        topologies = cover_topologies(&selection);
    }

    if (is_uniform(&topologies)) {
        for (size_t i = 0; i < topologies.count; i++)
            take_from(&selection, first_cell(&topologies, i));
    } else if (wanted + selection.chosen_before == 1) {
        /* One node conforms with itself, so take what is of least use to other jobs. */
        take_loners(&selection, &topologies);
        take_conforming(&selection, &topologies);
    } else if (!take_uniform(&selection, topologies.count)) {
        take_conforming(&selection, &topologies);
        take_loners(&selection, &topologies);
    }
}

static bool is_more_broken(const void *a, const void *b)
{
    const struct group *first = a, *second = b;
    bool is_first_whole = size_of(a) == first->size, is_second_whole = size_of(b) == second->size;
    if (is_first_whole != is_second_whole)
        return is_second_whole;
    return size_of(a) != size_of(b) ? size_of(a) < size_of(b) : a < b;
}

void lattice__layout_scatter(struct layout *layout, uint64_t *candidates, uint64_t *chosen,
                             size_t wanted)
{
    struct selection selection = { layout, candidates, chosen, wanted };
    fill_bins(&selection);
    struct lattice__heap groups = { layout->bins, layout->topology_count, is_more_broken };
    for (size_t i = 0; i < groups.count; i++)
        groups.items[i] = &layout->topologies[i];
    lattice__heap_arrange(&groups);
    while (selection.wanted && groups.count) {
        const struct group *group = lattice__heap_pop(&groups);
        for (const struct cell *cell = group->cells; cell; cell = cell->next_in_topology)
            take_from(&selection, cell);
    }
}

size_t lattice__layout_count_span(struct layout *layout, const uint64_t *candidates,
                                  const uint64_t *chosen, size_t count)
{
    size_t before = lattice__bitset_count(chosen, layout->words);
    struct selection selection = { layout, layout->part, layout->part_chosen, count - before,
                                   before };
    lattice__bitset_copy(selection.chosen, chosen, layout->words);
    lattice__bitset_copy(selection.candidates, candidates, layout->words);
    lattice__bitset_subtract(selection.candidates, chosen, layout->words);
    fill_bins(&selection);
    struct cover topologies = cover_topologies(&selection);
    return topologies.candidates < selection.wanted ? SIZE_MAX : topologies.count;
}
