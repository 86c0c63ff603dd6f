/* Finds the fewest groups that can supply a job when some of its candidates are rationed. A group's
 * worth then depends on which others are taken, so this is a branch-and-bound search. */
#include "base/bitset.h"
#include "base/heap.h"
#include "base/macros.h"
#include "core/sched/layout.h"

/* How often one search may look at a group. The best answer by then stands. */
enum {
    MOST_LOOKS = 1 << 18
};

struct search {
    struct layout *layout;
    struct ration *rations;
    size_t ration_count;
    size_t range_count, looks;
    size_t missing; /* Nodes that the taken ranges do not supply. */
    size_t taken;
    size_t to_beat; /* An answer must take fewer ranges than this. */
    bool has_answer;
};

static size_t count_rationed(const struct search *search, const struct range *range, size_t index)
{
    return lattice__bitset_count_common_range(
        search->layout->candidates, search->rations[index].nodes, range->first, range->end);
}

static size_t count_left(const struct ration *ration)
{
    return ration->most - LESSER(ration->most, ration->in_reach);
}

static void appraise(struct search *search, struct range *range)
{
    size_t gain = range->unrationed;
    for (size_t i = 0; i < search->ration_count; i++) {
        size_t rationed = count_rationed(search, range, i);
        gain += LESSER(rationed, count_left(&search->rations[i]));
    }
    range->gain = LESSER(gain, search->missing);
}

/* Among equals the smaller comes first, which keeps large groups whole. */
static bool gains_more(const void *a, const void *b)
{
    const struct range *first = a, *second = b;
    if (first->gain != second->gain)
        return first->gain > second->gain;
    return first->candidates != second->candidates ? first->candidates < second->candidates : a < b;
}

static bool has_more_unrationed(const void *a, const void *b)
{
    return ((const struct range *)a)->unrationed > ((const struct range *)b)->unrationed;
}

/* Moves the heap's first range to the end of its array. */
static const struct range *pop_range(struct lattice__heap *heap)
{
    struct range *range = lattice__heap_pop(heap);
    heap->items[heap->count] = range;
    return range;
}

/* Whether the undecided ranges might give a better answer. If so, the most promising is last. */
static bool is_promising(struct search *search, size_t count)
{
    if (search->taken + 1 >= search->to_beat || search->looks >= MOST_LOOKS)
        return false;
    search->looks += count;
    void **ranges = search->layout->bins;
    size_t more = LESSER(search->to_beat - 1 - search->taken, count);

    /* At best the rations are used up, and the ranges richest in other nodes supply the rest. */
    size_t supply = 0;
    for (size_t i = 0; i < search->ration_count; i++)
        supply += count_left(&search->rations[i]);
    struct lattice__heap heap = { ranges, count, has_more_unrationed };
    lattice__heap_arrange(&heap);
    for (size_t i = 0; i < more && supply < search->missing; i++)
        supply += pop_range(&heap)->unrationed;
    if (supply < search->missing)
        return false;

    /* And no range will ever add more than it would now. */
    for (size_t i = 0; i < count; i++)
        appraise(search, ranges[i]);
    heap = (struct lattice__heap){ ranges, count, gains_more };
    lattice__heap_arrange(&heap);
    supply = 0;
    for (size_t i = 0; i < more && supply < search->missing; i++)
        supply += pop_range(&heap)->gain;
    return supply >= search->missing;
}

static void take(struct search *search, struct range *range)
{
    for (size_t i = 0; i < search->ration_count; i++)
        search->rations[i].in_reach += count_rationed(search, range, i);
    search->missing -= range->gain;
    search->taken++;
    range->is_taken = true;
}

static void put_back(struct search *search, struct range *range)
{
    for (size_t i = 0; i < search->ration_count; i++)
        search->rations[i].in_reach -= count_rationed(search, range, i);
    search->missing += range->gain;
    search->taken--;
    range->is_taken = false;
}

static void keep_answer(struct search *search)
{
    struct layout *layout = search->layout;
    lattice__bitset_empty(layout->part, layout->words);
    for (size_t i = 0; i < search->range_count; i++) {
        const struct range *range = &layout->ranges[i];
        if (range->is_taken)
            lattice__bitset_add_range(layout->part, range->first, range->end);
    }
    search->to_beat = search->taken;
    search->has_answer = true;
}

/* Whether `range` can stand in for `other` in any answer. Unrationed nodes make up for any kind. */
static bool is_no_worse(const struct search *search, const struct range *range,
                        const struct range *other)
{
    size_t needed = other->unrationed;
    for (size_t i = 0; i < search->ration_count; i++) {
        size_t own = count_rationed(search, range, i), others = count_rationed(search, other, i);
        needed += others - LESSER(own, others);
    }
    return range->unrationed >= needed;
}

/* Every answer with `tried` is known, so one with a range that is no better cannot be smaller. */
static size_t drop_inferior(const struct search *search, const struct range *tried, size_t count)
{
    void **ranges = search->layout->bins;
    for (size_t i = count; i-- > 0;) {
        void *range = ranges[i];
        if (is_no_worse(search, tried, range)) {
            ranges[i] = ranges[--count];
            ranges[count] = range;
        }
    }
    return count;
}

/* Decides on the first `count` of the layout's `bins`, which it only reorders. */
static void explore(struct search *search, size_t count)
{
    if (search->missing == 0 && search->taken < search->to_beat)
        keep_answer(search);
    while (is_promising(search, count)) {
        struct range *range = search->layout->bins[--count];
        take(search, range);
        explore(search, count);
        put_back(search, range);
        count = drop_inferior(search, range, count);
    }
}

static void add_range(struct search *search, uint32_t first, uint32_t end)
{
    struct range *range = &search->layout->ranges[search->range_count++];
    *range = (struct range){ .first = first, .end = end };
    range->candidates = lattice__bitset_count_range(search->layout->candidates, first, end);
    range->unrationed = range->candidates;
    for (size_t i = 0; i < search->ration_count; i++)
        range->unrationed -= count_rationed(search, range, i);
}

/* Searches among the ranges that were added, which must hold all the nodes chosen before. */
static void search_ranges(struct search *search, size_t wanted)
{
    struct layout *layout = search->layout;
    search->missing = wanted;
    search->taken = 0;
    for (size_t i = 0; i < search->ration_count; i++)
        search->rations[i].in_reach = 0;

    size_t count = 0, chosen = 0;
    for (struct range *range = layout->ranges; range < layout->ranges + search->range_count;
         range++) {
        size_t inside = lattice__bitset_count_range(layout->chosen, range->first, range->end);
        chosen += inside;
        if (inside) {
            appraise(search, range);
            take(search, range);
        } else if (range->candidates) {
            layout->bins[count++] = range;
        }
    }
    if (chosen == lattice__bitset_count(layout->chosen, layout->words))
        explore(search, count);
    search->range_count = 0;
}

void lattice__layout_narrow(struct layout *layout, struct ration *rations, size_t ration_count,
                            size_t wanted)
{
    struct search search = { layout, rations, ration_count, .to_beat = SIZE_MAX };
    for (size_t i = 0; i < layout->topology_count; i++) {
        const struct cell *first = layout->topologies[i].cells, *last = first;
        while (last->next_in_topology)
            last = last->next_in_topology;
        add_range(&search, first->first, last->end);
    }
    search_ranges(&search, wanted);
    if (!search.has_answer)
        return;

    /* One conformance group wins a tie. A single node conforms with itself. */
    if (wanted + lattice__bitset_count(layout->chosen, layout->words) > 1) {
        size_t span = search.to_beat++;
        search.looks = 0;
        for (size_t i = 0; i < layout->conformance_count && search.to_beat > span; i++) {
            const struct cell *cell = layout->conformances[i].cells;
            for (; cell; cell = cell->next_in_conformance)
                add_range(&search, cell->first, cell->end);
            search_ranges(&search, wanted);
        }
    }
    lattice__bitset_intersect(layout->candidates, layout->candidates, layout->part, layout->words);
}
