#include "exhaustive.h"

#include <stdio.h>

#include "../../support/test.h"

struct set {
    uint32_t gpus, nic_distance;
    int64_t weakest;
    uint64_t nodes;
};

struct trial {
    int64_t strengths[32][32];
    uint32_t nic_distances[32], numa_nodes[32];
    uint32_t required;
    struct set best[33];
};

/* Sets come in the order of their indices, so an equal one is not better. */
static bool is_better(const struct set *a, const struct set *b)
{
    if (!b->gpus || a->weakest != b->weakest)
        return !b->gpus || a->weakest > b->weakest;
    if (a->nic_distance != b->nic_distance)
        return a->nic_distance < b->nic_distance;
    return __builtin_popcountll(a->nodes) < __builtin_popcountll(b->nodes);
}

/* `weakest_to` has each GPU's weakest link into the set. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static void grow(struct trial *trial, struct set set, size_t size, const int64_t *weakest_to,
                 uint32_t later)
{
    if (!(trial->required & ~set.gpus) && is_better(&set, &trial->best[size]))
        trial->best[size] = set;
    while (later) {
        int gpu = __builtin_ctz(later);
        later &= later - 1;
        int64_t next[32];
        for (uint32_t rest = later; rest; rest &= rest - 1) {
            int other = __builtin_ctz(rest);
            int64_t strength = trial->strengths[gpu][other];
            next[other] = strength < weakest_to[other] ? strength : weakest_to[other];
        }
        struct set larger = { set.gpus | 1U << gpu, set.nic_distance + trial->nic_distances[gpu],
                              weakest_to[gpu] < set.weakest ? weakest_to[gpu] : set.weakest,
                              set.nodes | UINT64_C(1) << trial->numa_nodes[gpu] };
        grow(trial, larger, size + 1, next, later);
    }
}

void try_every_set(const lattice_hardware *hardware, uint32_t free, uint32_t required,
                   uint32_t best[33])
{
    struct trial trial = { .required = required };
    int64_t unbounded[32];
    const lattice_hardware_gpu *const *gpus = lattice_hardware_get_gpus(hardware);
    for (size_t a = 0; gpus[a]; a++) {
        unbounded[a] = INT64_MAX;
        trial.nic_distances[a] = gpus[a]->nic ? gpus[a]->nic_path : LATTICE_PCI_PATH_SYSTEM + 1;
        trial.numa_nodes[a] = gpus[a]->numa_node;
        for (size_t b = 0; gpus[b]; b++) {
            lattice_hardware_link link = lattice_hardware_get_link(hardware, a, b);
            trial.strengths[a][b] =
                link.type ? link.megabytes_per_second * INT64_C(100) - link.path : -100;
        }
    }
    grow(&trial, (struct set){ .weakest = INT64_MAX }, 0, unbounded, free | required);
    for (size_t size = 0; size <= 32; size++)
        best[size] = trial.best[size].gpus;
}

void assert_choices_are_best(const lattice_hardware *hardware, uint32_t free)
{
    uint32_t best[33];
    try_every_set(hardware, free, 0, best);
    char list[128] = "";
    for (int gpu = 0, used = 0; gpu < 32; gpu++) {
        if (free >> gpu & 1)
            used +=
                snprintf(list + used, sizeof(list) - (size_t)used, "%s%d", used ? "," : "", gpu);
    }
    for (size_t count = 0; count <= (size_t)__builtin_popcount(free); count++) {
        lattice_hardware_request request = { sizeof(request), count, .free_gpus = list };
        lattice_hardware_choice *choice;
        assert_ok(lattice_hardware_choose(hardware, &request, &choice, &last_error));
        uint32_t chosen = 0;
        for (size_t i = 0; i < choice->gpu_count; i++)
            chosen |= 1U << choice->gpus[i];
        if (chosen != best[count] || !choice->is_exact)
            ck_abort_msg("%zu of %s: chose %#x (exact: %d), but %#x is best", count, list, chosen,
                         choice->is_exact, best[count]);
        lattice_free(choice);
    }
}
