#include "core/sched/network.h"

#include "base/error.h"
#include "base/options.h"
#include "core/sched/model.h"

enum {
    MOST_LEVELS = 64,
    MOST_LOOKS = 1 << 16, /* At a group or a link, in one search for adjacent groups. */
};

struct neighbour {
    struct neighbour *next;
    struct place *place;
};

void lattice__network_clear(struct network *network)
{
    lattice__arena_clear(&network->arena);
    lattice__map_clear(&network->places);
    network->list = NULL;
}

/* NULL when memory runs out. */
static struct place *ensure_place(struct network *network, const char *name)
{
    struct place *place = lattice__map_get_name(&network->places, name);
    if (place)
        return place;
    place = lattice__arena_calloc(&network->arena, 1, sizeof(*place));
    const char *copy = lattice__arena_strdup(&network->arena, name);
    if (!place || !copy || !lattice__map_put_name(&network->places, copy, place))
        return NULL;
    place->settings.name = copy;
    lattice__list_append(network->list, &place->link);
    return place;
}

static bool add_neighbour(struct network *network, struct place *place, struct place *other)
{
    struct neighbour *neighbour = lattice__arena_calloc(&network->arena, 1, sizeof(*neighbour));
    if (!neighbour)
        return false;
    *neighbour = (struct neighbour){ place->neighbours, other };
    place->neighbours = neighbour;
    return true;
}

static bool connect_place(struct network *network, struct place *place,
                          const lattice_scheduler_group *given)
{
    place->settings.size = sizeof(*given);
    place->settings.parent = lattice__name_copy(&network->arena, given->parent);
    place->settings.adjacent = lattice__names_copy_sorted(&network->arena, given->adjacent);
    if (network->arena.failed)
        return false;
    if (place->settings.parent) {
        place->parent = ensure_place(network, place->settings.parent);
        if (!place->parent)
            return false;
    }
    for (const char *const *name = place->settings.adjacent; name && *name; name++) {
        struct place *other = ensure_place(network, *name);
        if (!other || !add_neighbour(network, place, other) ||
            !add_neighbour(network, other, place))
            return false;
    }
    return true;
}

static lattice_status add_group(struct network *network, const lattice_scheduler_group *group,
                                lattice_error *error)
{
    lattice_scheduler_group given;
    TRY(lattice__options_copy(&given, sizeof(given), group, error));
    if (!given.name || !*given.name)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "a topology group needs a name");
    struct place *place = ensure_place(network, given.name);
    if (place && place->settings.size)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Describe each group once.",
                             "topology group %s is listed twice", given.name);
    if (!place || !connect_place(network, place, &given))
        return lattice__fail_nomem(error);
    /* So that the groups are saved in the order in which they were given. */
    lattice__list_append(network->list, &place->link);
    return LATTICE_OK;
}

static lattice_status measure_heights(const struct network *network, lattice_error *error)
{
    LIST_FOR_EACH (place, network->list, struct place, link) {
        unsigned height = 0;
        for (struct place *above = place; above; above = above->parent, height++) {
            if (height == MOST_LEVELS)
                return lattice__fail(error, LATTICE_ERR_INVALID, "Check each group's parent.",
                                     "the parents of topology group %s form a cycle, or more "
                                     "than %d levels",
                                     place->settings.name, MOST_LEVELS);
            above->height = GREATER(above->height, height);
        }
    }
    return LATTICE_OK;
}

lattice_status lattice__network_replace(struct network *network,
                                        const lattice_scheduler_group *const *groups,
                                        lattice_error *error)
{
    OWNED(lattice__network_clear) struct network fresh = { 0 };
    if (groups && *groups) {
        fresh.list = lattice__arena_calloc(&fresh.arena, 1, sizeof(*fresh.list));
        if (!fresh.list)
            return lattice__fail_nomem(error);
        for (; *groups; groups++)
            TRY(add_group(&fresh, *groups, error));
        TRY(measure_heights(&fresh, error));
    }
    struct network old = *network;
    *network = fresh;
    fresh = old;
    return LATTICE_OK;
}

void lattice__network_bind(struct network *network, struct layout *layout)
{
    layout->network = network->list ? network : NULL;
    if (!network->list)
        return;
    LIST_FOR_EACH (place, network->list, struct place, link)
        place->group = NULL;
    for (size_t i = 0; i < layout->topology_count; i++) {
        struct group *group = &layout->topologies[i];
        const char *name = layout->nodes[group->cells->first]->topology_group;
        group->place = name ? lattice__map_get_name(&network->places, name) : NULL;
        if (group->place)
            group->place->group = group;
    }
}

struct search {
    struct layout *layout;
    size_t span, wanted;
    struct group **groups; /* Those with chosen nodes, and then those with the most candidates. */
    size_t count, chosen_count, looks;
};

static bool is_richer(const void *a, const void *b)
{
    const struct bin *first = a, *second = b;
    if (!first->chosen != !second->chosen)
        return first->chosen != 0;
    return first->candidates != second->candidates ? first->candidates > second->candidates : a < b;
}

static void rank_groups(struct search *search)
{
    struct layout *layout = search->layout;
    struct lattice__heap heap = { layout->bins, 0, is_richer };
    for (size_t i = 0; i < layout->topology_count; i++) {
        struct group *group = &layout->topologies[i];
        search->chosen_count += group->bin.chosen != 0;
        if (group->place && (group->bin.candidates || group->bin.chosen))
            heap.items[heap.count++] = group;
    }
    lattice__heap_arrange(&heap);
    while (heap.count)
        search->groups[search->count++] = lattice__heap_pop(&heap);
}

static struct group *find_richest_reached(struct search *search)
{
    for (size_t i = 0; i < search->count; i++, search->looks++) {
        if (search->groups[i]->is_far && search->groups[i]->place->is_reached)
            return search->groups[i];
    }
    return NULL;
}

/* Grows a set of linked groups from `seed`, each time by the richest that is adjacent to it. */
static bool grow_from(struct search *search, struct group *seed)
{
    for (size_t i = 0; i < search->count; i++, search->looks++) {
        search->groups[i]->is_far = true;
        search->groups[i]->place->is_reached = false;
    }
    size_t supply = 0, chosen = 0;
    struct group *group = seed;
    for (size_t taken = 0; group && taken < search->span; taken++) {
        group->is_far = false;
        supply += group->bin.candidates;
        chosen += group->bin.chosen != 0;
        for (struct neighbour *each = group->place->neighbours; each; each = each->next) {
            each->place->is_reached = true;
            search->looks++;
        }
        group = find_richest_reached(search);
    }
    return supply >= search->wanted && chosen == search->chosen_count;
}

static bool find_adjacent(struct search *search)
{
    for (size_t i = 0; i < search->count && search->looks < MOST_LOOKS; i++) {
        if (search->groups[i]->place->neighbours && grow_from(search, search->groups[i]))
            return true;
    }
    return false;
}

static bool is_nearer(const struct place *place, const struct place *other)
{
    return place->height != other->height ? place->height < other->height
                                          : place->candidates < other->candidates;
}

/* The lowest switch whose richest groups are enough; of several, the one with the least to spare.
 */
static const struct place *find_parent(const struct search *search)
{
    LIST_FOR_EACH (place, search->layout->network->list, struct place, link)
        place->taken = place->supply = place->candidates = place->chosen = 0;
    for (size_t i = 0; i < search->count; i++) {
        const struct bin *bin = &search->groups[i]->bin;
        for (struct place *place = search->groups[i]->place; place; place = place->parent) {
            place->supply += place->taken++ < search->span ? bin->candidates : 0;
            place->candidates += bin->candidates;
            place->chosen += bin->chosen != 0;
        }
    }
    const struct place *best = NULL;
    for (size_t i = 0; i < search->count; i++) {
        for (struct place *place = search->groups[i]->place; place; place = place->parent) {
            if (place->supply >= search->wanted && place->chosen == search->chosen_count &&
                (!best || is_nearer(place, best)))
                best = place;
        }
    }
    return best;
}

bool lattice__network_mark_far(struct layout *layout, size_t span, size_t wanted)
{
    struct search search = { layout, span, wanted, (struct group **)layout->picked_bins };
    rank_groups(&search);
    for (size_t i = 0; i < layout->topology_count; i++)
        layout->topologies[i].is_far = true;
    if (find_adjacent(&search))
        return true;

    const struct place *parent = find_parent(&search);
    for (size_t i = 0; parent && i < search.count; i++) {
        const struct place *place = search.groups[i]->place;
        while (place && place != parent)
            place = place->parent;
        search.groups[i]->is_far = !place;
    }
    return parent != NULL;
}
