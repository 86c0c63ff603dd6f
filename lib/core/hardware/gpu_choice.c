/* The sets whose weakest link is at least some strength are the cliques of the graph of such links.
 * So a bisection finds the greatest strength with a clique that is large enough, and a search by
 * branch and bound finds the cheapest clique there. */
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/bitset.h"
#include "base/error.h"
#include "base/order.h"
#include "core/hardware/hardware.h"

enum {
    NO_NIC = PB_ENUM(PCI_PATH, SYSTEM) + 1,
    /* For each search. With 16 GPUs there are not this many sets. */
    MOST_STEPS = 1 << 17,
    /* A step towards a NIC outweighs any number of domains. */
    NIC_WEIGHT = LATTICE__MOST_DOMAINS + 1,
};

struct search {
    const PB(Hardware) *hardware;
    size_t size, words, domain_count;
    const uint64_t *free, *required;
    size_t wanted; /* Beside those that are required. */
    uint8_t *nic_distances;
    uint64_t *by_nic_distance, *by_domain; /* A set for each. */
    uint64_t *neighbours;                  /* For each GPU, with itself. */
    uint64_t *twins;                       /* For each GPU, those that could stand in for it. */
    uint64_t *candidates;                  /* For each depth. */
    uint16_t domain_uses[LATTICE__MOST_DOMAINS];
    uint64_t taken[LATTICE__GPU_WORDS], best[LATTICE__GPU_WORDS];
    size_t best_cost, steps_left;
    bool takes_any, is_exact;
};

static uint64_t *row(const struct search *search, uint64_t *sets, size_t index)
{
    return sets + index * search->words;
}

/* Of two PCIe links with one bandwidth, the shorter is the stronger. */
static uint64_t strength_of(const PB(GpuLink) *link)
{
    return (uint64_t)link->megabytes_per_second * 8 + (7 - link->path);
}

static void join_by_links(struct search *search, uint64_t least_strength)
{
    lattice__bitset_empty(search->neighbours, search->size * search->words);
    for (size_t gpu = 0; gpu < search->size; gpu++)
        lattice__bitset_add_range(row(search, search->neighbours, gpu), least_strength ? gpu : 0,
                                  least_strength ? gpu + 1 : search->size);
    for (size_t i = 0; least_strength && i < search->hardware->n_links; i++) {
        const PB(GpuLink) *link = search->hardware->links[i];
        if (strength_of(link) < least_strength)
            continue;
        for (size_t peer = link->first_peer; peer <= link->last_peer; peer++) {
            lattice__bitset_put(row(search, search->neighbours, link->gpu), peer, true);
            lattice__bitset_put(row(search, search->neighbours, peer), link->gpu, true);
        }
    }
}

static bool are_twins(const struct search *search, size_t a, size_t b)
{
    return (search->takes_any ||
            (search->nic_distances[a] == search->nic_distances[b] &&
             search->hardware->gpus[a]->domain == search->hardware->gpus[b]->domain)) &&
           memcmp(row(search, search->neighbours, a), row(search, search->neighbours, b),
                  search->words * sizeof(uint64_t)) == 0;
}

static void find_twins(struct search *search, const uint64_t *candidates)
{
    uint64_t left[LATTICE__GPU_WORDS];
    lattice__bitset_copy(left, candidates, search->words);
    BITSET_FOR_EACH (gpu, left, search->size) {
        uint64_t family[LATTICE__GPU_WORDS] = { 0 };
        BITSET_FOR_EACH (other, left, search->size)
            lattice__bitset_put(family, other, are_twins(search, gpu, other));
        BITSET_FOR_EACH (twin, family, search->size)
            lattice__bitset_copy(row(search, search->twins, twin), family, search->words);
        lattice__bitset_subtract(left, family, search->words);
    }
}

/* The least that `wanted` of the candidates can add, if links are ignored. */
static size_t least_cost(const struct search *search, const uint64_t *candidates, size_t wanted)
{
    size_t cost = 0, left = wanted, largest = 1;
    for (size_t distance = 1; left && distance <= NO_NIC; distance++) {
        size_t count = lattice__bitset_count_common(
            candidates, row(search, search->by_nic_distance, distance), search->words);
        cost += LESSER(count, left) * distance * NIC_WEIGHT;
        left -= LESSER(count, left);
    }
    for (size_t domain = 0; domain < search->domain_count; domain++) {
        size_t count = lattice__bitset_count_common(
            candidates, row(search, search->by_domain, domain), search->words);
        if (search->domain_uses[domain])
            wanted -= LESSER(count, wanted);
        else
            largest = GREATER(largest, count);
    }
    return cost + (wanted + largest - 1) / largest;
}

/* Returns what it adds to the cost. */
static size_t take(struct search *search, size_t gpu)
{
    lattice__bitset_put(search->taken, gpu, true);
    bool is_new = search->domain_uses[search->hardware->gpus[gpu]->domain]++ == 0;
    return (size_t)search->nic_distances[gpu] * NIC_WEIGHT + is_new;
}

static void put_back(struct search *search, size_t gpu)
{
    lattice__bitset_put(search->taken, gpu, false);
    search->domain_uses[search->hardware->gpus[gpu]->domain]--;
}

/* Sets come in the order of their indices, so the first of equal cost is the one to keep. */
static void extend(struct search *search, size_t depth, size_t cost) /* NOLINT(misc-no-recursion) */
{
    size_t wanted = search->wanted - depth;
    if (!wanted) {
        if (cost < search->best_cost) {
            search->best_cost = search->takes_any ? 0 : cost;
            lattice__bitset_copy(search->best, search->taken, search->words);
        }
        return;
    }
    uint64_t *candidates = row(search, search->candidates, depth);
    while (search->best_cost && lattice__bitset_count(candidates, search->words) >= wanted) {
        if (search->best_cost != SIZE_MAX &&
            cost + least_cost(search, candidates, wanted) >= search->best_cost)
            return;
        if (!search->steps_left) {
            search->is_exact = false;
            return;
        }
        search->steps_left--;
        size_t gpu = lattice__bitset_next(candidates, 0, search->size);
        lattice__bitset_put(candidates, gpu, false);
        lattice__bitset_intersect(candidates + search->words, candidates,
                                  row(search, search->neighbours, gpu), search->words);
        extend(search, depth + 1, cost + take(search, gpu));
        put_back(search, gpu);
        lattice__bitset_subtract(candidates, row(search, search->twins, gpu), search->words);
    }
}

static void drop_the_ill_connected(const struct search *search, uint64_t *candidates)
{
    bool has_dropped = true;
    for (size_t round = 0; has_dropped && round < 16; round++) {
        has_dropped = false;
        BITSET_FOR_EACH (gpu, candidates, search->size) {
            if (lattice__bitset_count_common(candidates, row(search, search->neighbours, gpu),
                                             search->words) >= search->wanted)
                continue;
            lattice__bitset_put(candidates, gpu, false);
            has_dropped = true;
        }
    }
}

/* False leaves `best` as it was. */
static bool find_clique(struct search *search, uint64_t least_strength)
{
    size_t words = search->words, cost = 0;
    join_by_links(search, least_strength);
    lattice__bitset_empty(search->taken, words);
    memset(search->domain_uses, 0, sizeof(search->domain_uses));
    uint64_t *candidates = search->candidates;
    lattice__bitset_copy(candidates, search->free, words);
    BITSET_FOR_EACH (gpu, search->required, search->size) {
        lattice__bitset_intersect(candidates, candidates, row(search, search->neighbours, gpu),
                                  words);
        cost += take(search, gpu);
    }
    if (lattice__bitset_count_common(candidates, search->required, words) !=
        lattice__bitset_count(search->required, words))
        return false;
    lattice__bitset_subtract(candidates, search->required, words);
    drop_the_ill_connected(search, candidates);
    find_twins(search, candidates);
    /* A step costs more on a larger machine. */
    search->steps_left =
        MOST_STEPS / GREATER(words * ((search->domain_count + 15) / 16), 1) + search->size;
    search->best_cost = SIZE_MAX;
    extend(search, 0, cost);
    return search->best_cost != SIZE_MAX;
}

static void run(struct search *search, uint64_t *strengths)
{
    size_t count = 1;
    for (size_t i = 0; i < search->hardware->n_links; i++)
        strengths[i + 1] = strength_of(search->hardware->links[i]);
    qsort(strengths, search->hardware->n_links + 1, sizeof(*strengths), lattice__compare_uint64);
    for (size_t i = 1; i <= search->hardware->n_links; i++) {
        if (strengths[i] != strengths[count - 1])
            strengths[count++] = strengths[i];
    }
    /* The first strength is 0, at which any set will do. */
    size_t reached = 0;
    search->takes_any = true;
    for (size_t missed = count; reached + 1 < missed;) {
        size_t middle = reached + (missed - reached) / 2;
        *(find_clique(search, strengths[middle]) ? &reached : &missed) = middle;
    }
    search->takes_any = false;
    find_clique(search, strengths[reached]);
}

static void sort_gpus(struct search *search)
{
    for (size_t i = 0; i < search->size; i++) {
        const PB(GpuDevice) *gpu = search->hardware->gpus[i];
        PB(PciPath) path = lattice__hardware_get_nic_path(gpu);
        uint8_t distance = path ? (uint8_t)path : NO_NIC;
        search->nic_distances[i] = distance;
        lattice__bitset_put(row(search, search->by_nic_distance, distance), i, true);
        lattice__bitset_put(row(search, search->by_domain, gpu->domain), i, true);
    }
}

static lattice_status search_among(struct search *search, lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    size_t set_bytes = search->words * sizeof(uint64_t);
    search->nic_distances = lattice__arena_calloc(&arena, search->size, 1);
    search->by_nic_distance = lattice__arena_calloc(&arena, NO_NIC + 1, set_bytes);
    search->by_domain = lattice__arena_calloc(&arena, search->domain_count, set_bytes);
    search->neighbours = lattice__arena_calloc(&arena, search->size, set_bytes);
    search->twins = lattice__arena_calloc(&arena, search->size, set_bytes);
    search->candidates = lattice__arena_calloc(&arena, search->wanted + 1, set_bytes);
    uint64_t *strengths =
        lattice__arena_calloc(&arena, search->hardware->n_links + 1, sizeof(*strengths));
    if (arena.failed)
        return lattice__fail_nomem(error);
    sort_gpus(search);
    run(search, strengths);
    return LATTICE_OK;
}

static uint32_t weakest_link(const PB(Hardware) *hardware, const uint64_t *gpus)
{
    size_t count = lattice__bitset_count(gpus, LATTICE__GPU_WORDS), pairs = 0;
    uint32_t weakest = UINT32_MAX;
    for (size_t i = 0; hardware && i < hardware->n_links; i++) {
        const PB(GpuLink) *link = hardware->links[i];
        size_t peers = lattice__bitset_count_range(gpus, link->first_peer, link->last_peer + 1);
        if (!peers || !lattice__bitset_has(gpus, link->gpu))
            continue;
        pairs += peers;
        weakest = LESSER(weakest, link->megabytes_per_second);
    }
    return pairs && pairs == count * (count - 1) / 2 ? weakest : 0;
}

lattice_status lattice__hardware_choose_gpus(const PB(Hardware) *hardware,
                                             const uint64_t free[LATTICE__GPU_WORDS],
                                             const uint64_t *required, size_t count,
                                             struct lattice__gpu_choice *choice,
                                             lattice_error *error)
{
    struct lattice__gpu_choice made = { .is_exact = true };
    uint64_t usable[LATTICE__GPU_WORDS], others[LATTICE__GPU_WORDS];
    if (required)
        lattice__bitset_copy(made.gpus, required, LATTICE__GPU_WORDS);
    lattice__bitset_copy(usable, free, LATTICE__GPU_WORDS);
    lattice__bitset_unite(usable, made.gpus, LATTICE__GPU_WORDS);
    lattice__bitset_copy(others, free, LATTICE__GPU_WORDS);
    lattice__bitset_subtract(others, made.gpus, LATTICE__GPU_WORDS);
    size_t wanted = count - LESSER(count, lattice__bitset_count(made.gpus, LATTICE__GPU_WORDS));
    size_t size = hardware ? hardware->n_gpus : 0;

    if (!hardware || !wanted || wanted >= lattice__bitset_count(others, LATTICE__GPU_WORDS) ||
        lattice__bitset_next(usable, size, LATTICE__MOST_GPUS) < LATTICE__MOST_GPUS) {
        lattice__bitset_move_range(others, made.gpus, 0, LATTICE__MOST_GPUS, wanted);
    } else {
        struct search search = {
            .hardware = hardware,
            .size = size,
            .words = lattice__bitset_words(size),
            .domain_count = GREATER(hardware->n_memory, 1),
            .free = usable,
            .required = made.gpus,
            .wanted = wanted,
            .is_exact = true,
        };
        TRY(search_among(&search, error));
        lattice__bitset_copy(made.gpus, search.best, LATTICE__GPU_WORDS);
        made.is_exact = search.is_exact;
    }
    made.weakest_megabytes_per_second = weakest_link(hardware, made.gpus);
    *choice = made;
    return LATTICE_OK;
}
