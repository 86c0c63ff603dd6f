/* The nodes on which a job draws least. For a tight job the best groups are a knapsack problem, so
 * they are picked greedily, by their mean power. That is exact if one group holds the job. */
#include <stdlib.h>

#include "core/sched/decide.h"

static bool is_on(const struct layout *layout, const struct load *loads, size_t position)
{
    return loads && lattice__bitset_has(layout->packed, position) && loads[position].job_count;
}

uint64_t lattice__sched_count_watts(const struct layout *layout, const uint64_t *nodes,
                                    const struct load *loads)
{
    uint64_t watts = 0;
    BITSET_FOR_EACH (position, nodes, layout->node_count)
        watts += is_on(layout, loads, position) ? 0 : layout->watts[position];
    return watts;
}

static size_t add_if_among(struct layout *layout, const uint64_t *nodes, size_t position)
{
    if (!lattice__bitset_has(nodes, position) || lattice__bitset_has(layout->trial, position))
        return 0;
    lattice__bitset_put(layout->trial, position, true);
    return 1;
}

static void mark_cheapest(struct layout *layout, const struct queue *queue, const uint64_t *nodes,
                          const struct load *loads)
{
    size_t missing = count_unnamed(queue);
    lattice__sched_mark_required(layout, queue, layout->trial);
    BITSET_FOR_EACH (position, layout->packed, queue->is_packed && loads ? layout->node_count : 0) {
        if (missing && loads[position].job_count)
            missing -= add_if_among(layout, nodes, position);
    }
    for (size_t i = 0; missing && i < layout->node_count; i++)
        missing -= add_if_among(layout, nodes, layout->by_watts[i]);
}

static void offer(struct group *group, uint64_t watts, size_t most)
{
    if (group->bin.candidates < most) {
        group->bin.candidates++;
        group->watts += watts;
    }
}

/* Gives each group the number and the power of its cheapest nodes, up to `most`. */
static void price_groups(struct layout *layout, const uint64_t *nodes, const struct load *loads,
                         size_t most)
{
    for (size_t i = 0; i < layout->topology_count; i++) {
        struct group *group = &layout->topologies[i];
        group->bin.candidates = 0;
        group->watts = 0;
        group->is_picked = false;
    }
    BITSET_FOR_EACH (position, nodes, layout->node_count) {
        if (is_on(layout, loads, position))
            offer(layout->topology_at[position], 0, most);
    }
    for (size_t i = 0; i < layout->node_count; i++) {
        size_t position = layout->by_watts[i];
        if (lattice__bitset_has(nodes, position) && !is_on(layout, loads, position))
            offer(layout->topology_at[position], layout->watts[position], most);
    }
}

static int compare_means(const void *a, const void *b)
{
    const struct group *first = *(void *const *)a, *second = *(void *const *)b;
    double first_mean = (double)first->watts / first->bin.candidates;
    double second_mean = (double)second->watts / second->bin.candidates;
    if (first_mean != second_mean)
        return first_mean < second_mean ? -1 : 1;
    return (first > second) - (first < second);
}

static int compare_sizes(const void *a, const void *b)
{
    const struct group *first = *(void *const *)a, *second = *(void *const *)b;
    return (first->bin.candidates < second->bin.candidates) -
           (first->bin.candidates > second->bin.candidates);
}

/* The most nodes that `slots` more groups supply, if `group` is among them. */
static size_t count_supply(void *const *by_size, size_t count, const struct group *group,
                           size_t slots)
{
    size_t supply = group->bin.candidates;
    for (size_t i = 0; i < count && slots > 1; i++) {
        const struct group *other = by_size[i];
        if (other != group && !other->is_picked) {
            supply += other->bin.candidates;
            slots--;
        }
    }
    return supply;
}

static void pick_groups(struct layout *layout, const struct queue *queue)
{
    size_t slots = queue->most_groups, supply = 0, count = 0;
    for (size_t i = 0; i < queue->required_count; i++) {
        struct group *group = layout->topology_at[queue->required[i]];
        if (!group->is_picked) {
            group->is_picked = true;
            supply += group->bin.candidates;
            slots--;
        }
    }
    void **by_mean = layout->bins, **by_size = layout->picked_bins;
    for (size_t i = 0; i < layout->topology_count; i++) {
        struct group *group = &layout->topologies[i];
        if (group->bin.candidates && !group->is_picked) {
            by_mean[count] = by_size[count] = group;
            count++;
        }
    }
    qsort(by_mean, count, sizeof(*by_mean), compare_means);
    qsort(by_size, count, sizeof(*by_size), compare_sizes);
    for (size_t i = 0; i < count && slots; i++) {
        struct group *group = by_mean[i];
        if (supply + count_supply(by_size, count, group, slots) >= count_unnamed(queue)) {
            group->is_picked = true;
            supply += group->bin.candidates;
            slots--;
        }
    }
}

/* Makes the layout's `frugal` those of `nodes` that lie in the groups that draw least. */
static void narrow(struct layout *layout, const struct queue *queue, const uint64_t *nodes,
                   const struct load *loads)
{
    lattice__bitset_copy(layout->frugal, nodes, layout->words);
    for (size_t i = 0; i < queue->required_count; i++)
        lattice__bitset_put(layout->frugal, queue->required[i], false);
    price_groups(layout, layout->frugal, loads, count_unnamed(queue));
    pick_groups(layout, queue);
    BITSET_FOR_EACH (position, nodes, layout->node_count) {
        if (!layout->topology_at[position]->is_picked)
            lattice__bitset_put(layout->frugal, position, false);
    }
}

static uint64_t mark_frugal_among(struct layout *layout, const struct queue *queue,
                                  const uint64_t *nodes, const struct load *loads)
{
    size_t least = queue->request.min_nodes;
    mark_cheapest(layout, queue, nodes, loads);
    if (queue->most_groups &&
        !lattice__sched_is_tight_enough(layout, queue, layout->trial, least) &&
        lattice__sched_is_tight_enough(layout, queue, nodes, least)) {
        narrow(layout, queue, nodes, loads);
        mark_cheapest(layout, queue, layout->frugal, loads);
    }
    return lattice__sched_count_watts(layout, layout->trial, loads);
}

uint64_t lattice__sched_mark_frugal(struct layout *layout, const struct queue *queue,
                                    const uint64_t *nodes, const struct load *loads)
{
    size_t least = queue->request.min_nodes;
    const struct group *best = NULL;
    uint64_t best_watts = 0;
    for (size_t i = 0; queue->is_uniform && i < layout->conformance_count; i++) {
        const struct group *group = &layout->conformances[i];
        if (!lattice__sched_mark_conforming(layout, queue, group, nodes, least, layout->priced))
            continue;
        uint64_t watts = mark_frugal_among(layout, queue, layout->priced, loads);
        if (!best || watts < best_watts) {
            best = group;
            best_watts = watts;
        }
    }
    if (best)
        lattice__sched_mark_conforming(layout, queue, best, nodes, least, layout->priced);
    return mark_frugal_among(layout, queue, best ? layout->priced : nodes, loads);
}
