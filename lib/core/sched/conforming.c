/* For a job whose nodes must all be of one conformance group: whether some group will do, and which
 * to try first. */
#include "core/sched/decide.h"

/* What a group offers, where each member counts for more than all below it. */
struct offer {
    bool needs_no_borrowing;
    size_t usable; /* How many nodes the job would take: the more, the better. */
    size_t span;   /* Of the last two, less is better, which keeps large groups for large jobs. */
    size_t size;
};

static size_t count_in_group(const struct group *group, const uint64_t *nodes)
{
    size_t count = 0;
    for (const struct cell *cell = group->cells; cell; cell = cell->next_in_conformance)
        count += lattice__bitset_count_range(nodes, cell->first, cell->end);
    return count;
}

bool lattice__sched_mark_conforming(struct layout *layout, const struct queue *queue,
                                    const struct group *group, const uint64_t *nodes, size_t count,
                                    uint64_t *part)
{
    if (count_in_group(group, nodes) < count)
        return false;
    lattice__bitset_empty(part, layout->words);
    for (const struct cell *cell = group->cells; cell; cell = cell->next_in_conformance)
        lattice__bitset_add_range(part, cell->first, cell->end);
    lattice__bitset_intersect(part, part, nodes, layout->words);
    return lattice__sched_count_required(queue, part) == queue->required_count &&
           (!queue->most_groups ||
            lattice__sched_count_span(layout, queue, part, count) <= queue->most_groups);
}

bool lattice__sched_has_conforming(struct layout *layout, const struct queue *queue,
                                   const uint64_t *nodes, size_t count)
{
    for (size_t i = 0; i < layout->conformance_count; i++) {
        if (lattice__sched_mark_conforming(layout, queue, &layout->conformances[i], nodes, count,
                                           layout->alike))
            return true;
    }
    return false;
}

size_t lattice__sched_count_largest_conforming(const struct layout *layout, const uint64_t *nodes)
{
    size_t largest = 0;
    for (size_t i = 0; i < layout->conformance_count; i++)
        largest = GREATER(largest, count_in_group(&layout->conformances[i], nodes));
    return largest;
}

size_t lattice__sched_count_conforming_span(struct layout *layout, const struct queue *queue,
                                            const uint64_t *nodes)
{
    size_t least = queue->request.min_nodes, fewest = SIZE_MAX;
    for (size_t i = 0; i < layout->conformance_count; i++) {
        if (!lattice__sched_mark_conforming(layout, queue, &layout->conformances[i], nodes, least,
                                            layout->alike))
            continue;
        lattice__bitset_subtract(layout->alike, layout->nonconforming, layout->words);
        size_t span = lattice__sched_count_span(layout, queue, layout->alike, least);
        fewest = LESSER(fewest, span);
    }
    return fewest;
}

static bool is_better(struct offer a, struct offer b)
{
    if (a.needs_no_borrowing != b.needs_no_borrowing)
        return a.needs_no_borrowing;
    if (a.usable != b.usable)
        return a.usable > b.usable;
    return a.span != b.span ? a.span < b.span : a.size < b.size;
}

/* Of the layout's `alike`. */
static struct offer weigh(lattice_scheduler *scheduler, const struct queue *queue)
{
    struct layout *layout = &scheduler->layout;
    struct offer offer = { .size = lattice__bitset_count(layout->alike, layout->words) };
    lattice__sched_mark_own(scheduler, queue, layout->uniform);
    size_t own = lattice__bitset_count_common(layout->alike, layout->uniform, layout->words);
    offer.needs_no_borrowing = own >= queue->request.min_nodes;
    offer.usable = LESSER(GREATER(own, queue->request.min_nodes), queue->request.max_nodes);
    offer.span = offer.usable > 1
                     ? lattice__sched_count_span(layout, queue, layout->alike, offer.usable)
                     : 1;
    return offer;
}

bool lattice__sched_next_conforming(lattice_scheduler *scheduler, const struct queue *queue,
                                    const uint64_t *nodes, bool is_first)
{
    struct layout *layout = &scheduler->layout;
    size_t least = queue->request.min_nodes;
    struct group *best = NULL;
    struct offer best_offer = { 0 };
    for (size_t i = 0; i < layout->conformance_count; i++) {
        struct group *group = &layout->conformances[i];
        group->was_offered &= !is_first;
        if (group->was_offered ||
            !lattice__sched_mark_conforming(layout, queue, group, nodes, least, layout->alike))
            continue;
        struct offer offer = weigh(scheduler, queue);
        if (!best || is_better(offer, best_offer)) {
            best = group;
            best_offer = offer;
        }
    }
    if (!best)
        return false;
    best->was_offered = true;
    return lattice__sched_mark_conforming(layout, queue, best, nodes, least, layout->uniform);
}
