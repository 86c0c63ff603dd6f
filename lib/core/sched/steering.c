/* Steers a job by the trust in its nodes, and the links of their free GPUs. That follows a choice
 * which ignored both, and keeps only tries that are better, so it never stops a start, and changes
 * nothing where the nodes are equal. */
#include "core/sched/decide.h"

/* From either of these on, a job has much to lose. */
#define LARGE_NODE_COUNT 4
#define LONG_NODE_MS (4 * HOUR_MS)

#define MOST_LOCALITY_TRIES 4

/* What a choice has, where less is better. */
struct drawbacks {
    size_t suspect, doubted;
    size_t not_home, borrowed, kept, groups, conformances;
    unsigned shortfall; /* In the locality of its worst node. */
    size_t room;        /* The open nodes in its groups: the fewer, the tighter the fit. */
    size_t idle;        /* Nodes that it is the first to use. */
};

struct steering {
    struct choice *choice;
    struct layout *layout;
    /* Of the nodes in the layout's `best`. */
    struct drawbacks drawbacks;
    size_t count;
    uint64_t watts;
    bool is_harmless;
};

static bool has_doubts(const struct layout *layout)
{
    return layout->suspect_count || layout->impaired_count || layout->drifted_count;
}

static bool has_tiers(const struct layout *layout)
{
    size_t count = 0;
    for (size_t i = 0; i < TRUST_TIERS; i++)
        count += layout->tier_counts[i] != 0;
    return count > 1;
}

/* The job has no say about a node that it names, so that is no reason to pass over others. */
static void add_required(const struct queue *queue, uint64_t *nodes)
{
    for (size_t i = 0; i < queue->required_count; i++)
        lattice__bitset_put(nodes, queue->required[i], true);
}

/* Which GPUs the other jobs have is not known here, so they count as having the good ones. */
static bool needs_suspect(const struct layout *layout, const struct queue *queue,
                          const struct load *loads, size_t position)
{
    uint64_t used = lattice__bitset_has(layout->packed, position) ? loads[position].used.gpus : 0;
    return queue->request.gpus &&
           used + queue->request.gpus + layout->nodes[position]->trust.suspect_gpus >
               room_at(layout, position).gpus;
}

/* Makes the layout's `unsuspected` those of `nodes` on which the job would have no suspect GPU, and
 * its `sound` those of them that have not drifted, and on which it would not miss a held one. */
static void mark_sound(struct layout *layout, const struct queue *queue, const uint64_t *nodes,
                       const struct load *loads)
{
    for (size_t i = 0; i < layout->words; i++) {
        layout->unsuspected[i] = nodes[i] & ~layout->suspect[i];
        for (struct patch rest = { i, nodes[i] & layout->suspect[i] };
             queue->is_packed && rest.bits;) {
            size_t position = take_position(&rest);
            lattice__bitset_put(layout->unsuspected, position,
                                !needs_suspect(layout, queue, loads, position));
        }
        layout->sound[i] = layout->unsuspected[i] & ~layout->drifted[i] &
                           (queue->is_packed ? UINT64_MAX : ~layout->impaired[i]);
    }
    add_required(queue, layout->unsuspected);
    add_required(queue, layout->sound);
}

static size_t count_in_group(const uint64_t *nodes, const struct group *topology)
{
    return lattice__bitset_count_range(nodes, topology->cells->first,
                                       topology->cells->first + topology->size);
}

static void measure_spread(struct layout *layout, struct drawbacks *drawbacks)
{
    for (size_t i = 0; i < layout->conformance_count; i++)
        layout->conformances[i].is_picked = false;
    for (size_t i = 0; i < layout->topology_count; i++) {
        const struct group *topology = &layout->topologies[i];
        if (!count_in_group(layout->chosen, topology))
            continue;
        drawbacks->groups++;
        drawbacks->room += count_in_group(layout->open, topology);
        for (const struct cell *cell = topology->cells; cell; cell = cell->next_in_topology) {
            size_t count = lattice__bitset_count_range(layout->chosen, cell->first, cell->end);
            if (!cell->conformance) {
                drawbacks->conformances += count;
            } else if (count) {
                drawbacks->conformances += !cell->conformance->is_picked;
                cell->conformance->is_picked = true;
            }
        }
    }
}

static size_t count_chosen(const struct layout *layout, const uint64_t *nodes)
{
    return nodes ? lattice__bitset_count_common(layout->chosen, nodes, layout->words) : 0;
}

/* Only a job that takes some of a node's GPUs has a use for the best of them. */
static bool minds_locality(const struct choice *choice)
{
    return choice->scheduler->located_count && choice->queue->is_packed &&
           choice->queue->request.gpus;
}

static unsigned shortfall_at(const struct choice *choice, size_t position)
{
    return shortfall_in(choice->scheduler->layout.nodes[position]->locality.of_free, choice->queue);
}

static struct drawbacks measure(const struct choice *choice)
{
    lattice_scheduler *scheduler = choice->scheduler;
    struct layout *layout = &scheduler->layout;
    struct drawbacks drawbacks = {
        .suspect = choice->count - count_chosen(layout, layout->unsuspected),
        .doubted = choice->count - count_chosen(layout, layout->sound),
        .kept = count_chosen(layout, layout->kept),
        .idle = count_chosen(layout, layout->idle),
    };
    if (scheduler->homeless && !choice->queue->pool->booking) {
        drawbacks.not_home = choice->count - count_chosen(layout, choice->queue->vcluster->home);
        drawbacks.borrowed = drawbacks.not_home - count_chosen(layout, scheduler->homeless);
    }
    BITSET_FOR_EACH (position, layout->chosen, minds_locality(choice) ? layout->node_count : 0)
        drawbacks.shortfall = GREATER(drawbacks.shortfall, shortfall_at(choice, position));
    measure_spread(layout, &drawbacks);
    return drawbacks;
}

static void keep(struct steering *steering, struct drawbacks drawbacks)
{
    lattice__bitset_copy(steering->layout->best, steering->layout->chosen, steering->layout->words);
    steering->drawbacks = drawbacks;
    steering->count = steering->choice->count;
    steering->watts = steering->choice->watts;
    steering->is_harmless = steering->choice->is_harmless;
}

/* Leaves in the layout's `steerable` only the topology groups of the best choice. */
static void confine(struct layout *layout)
{
    uint64_t *groups = layout->favoured;
    lattice__bitset_empty(groups, layout->words);
    for (size_t i = 0; i < layout->topology_count; i++) {
        const struct group *topology = &layout->topologies[i];
        if (count_in_group(layout->best, topology))
            lattice__bitset_add_range(groups, topology->cells->first,
                                      topology->cells->first + topology->size);
    }
    lattice__bitset_intersect(layout->steerable, layout->steerable, groups, layout->words);
}

static void try_for_less_doubt(struct steering *steering, const uint64_t *nodes, bool favours_sound)
{
    const struct drawbacks *best = &steering->drawbacks;
    steering->choice->favours_sound = favours_sound;
    if (!lattice__choice_try(steering->choice, nodes))
        return;
    struct drawbacks found = measure(steering->choice);
    if (found.suspect != best->suspect ? found.suspect < best->suspect
                                       : found.doubted < best->doubted)
        keep(steering, found);
}

static void avoid_doubt(struct steering *steering)
{
    struct layout *layout = steering->layout;
    const struct queue *queue = steering->choice->queue;
    bool has_sound = lattice__bitset_count(layout->sound, layout->words) > queue->required_count;
    bool has_unsuspected =
        lattice__bitset_count(layout->unsuspected, layout->words) > queue->required_count;
    if (has_sound && steering->drawbacks.doubted)
        try_for_less_doubt(steering, layout->sound, false);
    if (has_unsuspected && steering->drawbacks.suspect)
        try_for_less_doubt(steering, layout->unsuspected, false);
    if (!(has_sound && steering->drawbacks.doubted) &&
        !(has_unsuspected && steering->drawbacks.suspect))
        return;
    lattice__bitset_copy(layout->steerable,
                         steering->drawbacks.suspect ? layout->open : layout->unsuspected,
                         layout->words);
    /* Sound nodes from everywhere would be in too many groups for a tight job. */
    if (queue->most_groups)
        confine(layout);
    try_for_less_doubt(steering, layout->steerable, true);
}

static bool has_much_to_lose(const struct queue *queue, size_t node_count)
{
    uint64_t limit_ms = queue->request.time_limit_ms;
    return node_count >= LARGE_NODE_COUNT || !limit_ms ||
           LESSER(limit_ms, LONG_NODE_MS) * node_count >= LONG_NODE_MS;
}

/* Whether the present choice gives up nothing that ranks above a tier. */
static bool is_as_good(const struct steering *steering, struct drawbacks found, bool wants_best)
{
    const struct choice *choice = steering->choice;
    const struct drawbacks *best = &steering->drawbacks;
    if (choice->count != steering->count || (steering->is_harmless && !choice->is_harmless) ||
        found.suspect > best->suspect || found.doubted > best->doubted ||
        found.not_home > best->not_home || found.borrowed > best->borrowed ||
        found.kept > best->kept || found.groups > best->groups ||
        found.conformances > best->conformances || found.shortfall > best->shortfall)
        return false;
    if (wants_best && choice->queue->vcluster->policy != LATTICE_POLICY_BIN_PACK)
        return true;
    return found.idle <= best->idle &&
           (wants_best || (found.room <= best->room && choice->watts <= steering->watts));
}

/* Makes the layout's `steerable` the nodes that fall short by no more than the least that any does
 * from `least` on, and returns that. */
static unsigned mark_nearest(const struct steering *steering, unsigned least)
{
    struct layout *layout = steering->layout;
    const struct choice *choice = steering->choice;
    const uint64_t *nodes = choice->favours_sound ? layout->open : layout->sound;
    unsigned most = steering->drawbacks.shortfall;
    BITSET_FOR_EACH (position, nodes, layout->node_count) {
        if (shortfall_at(choice, position) >= least)
            most = LESSER(most, shortfall_at(choice, position));
    }
    lattice__bitset_empty(layout->steerable, layout->words);
    BITSET_FOR_EACH (position, nodes, layout->node_count)
        lattice__bitset_put(layout->steerable, position, shortfall_at(choice, position) <= most);
    add_required(choice->queue, layout->steerable);
    return most;
}

/* A job is as fast as its worst node, so it tries those with the nearest GPUs alone first. */
static void follow_links(struct steering *steering)
{
    struct choice *choice = steering->choice;
    choice->favours_sound = steering->drawbacks.doubted;
    for (unsigned tries = 0, least = 0; tries < MOST_LOCALITY_TRIES; tries++) {
        least = mark_nearest(steering, least) + 1;
        if (least > steering->drawbacks.shortfall)
            return;
        if (!lattice__choice_try(choice, steering->layout->steerable))
            continue;
        struct drawbacks found = measure(choice);
        if (is_as_good(steering, found, true)) {
            keep(steering, found);
            return;
        }
    }
}

static bool is_any_chosen_far(const struct choice *choice)
{
    const struct layout *layout = &choice->scheduler->layout;
    BITSET_FOR_EACH (position, layout->chosen, layout->node_count) {
        if (shortfall_at(choice, position))
            return true;
    }
    return false;
}

/* A job is as safe as its worst node, so it tries the tier that it likes best alone, and then with
 * one more at a time. Nodes without a score are in every try. */
static void follow_tiers(struct steering *steering)
{
    struct layout *layout = steering->layout;
    struct choice *choice = steering->choice;
    bool wants_best = has_much_to_lose(choice->queue, steering->count);
    size_t order[TRUST_TIERS], count = 0;
    for (size_t i = 0; i < TRUST_TIERS; i++) {
        size_t tier = wants_best ? i : TRUST_TIERS - 1 - i;
        if (layout->tier_counts[tier])
            order[count++] = tier;
    }
    choice->favours_sound = steering->drawbacks.doubted;
    for (size_t allowed = 1; allowed < count; allowed++) {
        lattice__bitset_copy(layout->steerable,
                             choice->favours_sound ? layout->open : layout->sound, layout->words);
        for (size_t i = allowed; i < count; i++)
            lattice__bitset_subtract(layout->steerable, layout->in_tier[order[i]], layout->words);
        add_required(choice->queue, layout->steerable);
        if (lattice__bitset_count_common(layout->best, layout->steerable, layout->words) ==
            steering->count)
            return;
        /* Other groups may be further apart. */
        if (layout->network && steering->drawbacks.groups > 1)
            confine(layout);
        if (!lattice__choice_try(choice, layout->steerable))
            continue;
        struct drawbacks found = measure(choice);
        if (is_as_good(steering, found, wants_best)) {
            keep(steering, found);
            return;
        }
    }
}

void lattice__choice_steer(struct choice *choice)
{
    struct layout *layout = &choice->scheduler->layout;
    const struct queue *queue = choice->queue;
    bool has_gpus = !queue->is_packed || queue->request.gpus;
    bool is_far = minds_locality(choice) && is_any_chosen_far(choice);
    if (!is_far && (has_gpus ? !has_doubts(layout) && !has_tiers(layout) : !layout->drifted_count))
        return;
    mark_sound(layout, queue, layout->open, layout->loads);
    if (!is_far && !has_tiers(layout) && count_chosen(layout, layout->sound) == choice->count)
        return;

    struct steering steering = { choice, layout };
    keep(&steering, measure(choice));
    avoid_doubt(&steering);
    if (steering.drawbacks.shortfall)
        follow_links(&steering);
    if (has_gpus)
        follow_tiers(&steering);
    lattice__bitset_copy(layout->chosen, layout->best, layout->words);
    choice->count = steering.count;
    choice->watts = steering.watts;
    choice->is_harmless = steering.is_harmless;
}

void lattice__outlook_steer(struct outlook *outlook)
{
    struct layout *layout = &outlook->scheduler->layout;
    if (!has_doubts(layout))
        return;
    mark_sound(layout, outlook->queue, outlook->ready, layout->future_loads);
    uint64_t *kinds[] = { layout->sound, layout->unsuspected };
    for (size_t i = 0; i < ARRAY_LENGTH(kinds); i++) {
        struct outlook narrower = *outlook;
        narrower.ready = kinds[i];
        narrower.ready_count = lattice__bitset_count(kinds[i], layout->words);
        if (lattice__outlook_is_enough(&narrower)) {
            *outlook = narrower;
            return;
        }
    }
}

void lattice__sched_drop_doubted(struct layout *layout, const struct queue *queue, uint64_t *nodes,
                                 size_t count)
{
    /* What shares a node by then is not known. */
    if (!has_doubts(layout) || queue->is_packed)
        return;
    mark_sound(layout, queue, nodes, layout->loads);
    if (lattice__bitset_count_common(nodes, layout->sound, layout->words) >= count)
        lattice__bitset_intersect(nodes, nodes, layout->sound, layout->words);
}
