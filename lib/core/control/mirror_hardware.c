/* What the scheduler is told of the insides of nodes. */
#include <string.h>

#include "base/bitset.h"
#include "core/control/mirror.h"
#include "core/hardware/hardware.h"

void lattice__describe_memory(lattice_scheduler_node *node, const PB(Hardware) *hardware)
{
    node->cxl_memory_bytes = lattice__hardware_get_bytes(hardware, PB_ENUM(MEMORY_KIND, CXL));
    if (lattice__hardware_has_unified_memory(hardware))
        node->flags |= LATTICE_SCHEDULER_NODE_UNIFIED_MEMORY;
}

/* The links and the memory domains count for half each. `free` may be NULL, for all. */
static bool rate(const PB(Hardware) *hardware, const uint64_t *free, double *table)
{
    size_t count = free ? lattice__bitset_count(free, LATTICE__GPU_WORDS) : hardware->n_gpus;
    for (size_t i = 0; i < LESSER(count, LATTICE_LOCALITY_GPUS); i++) {
        struct lattice__hardware_fit fit;
        if (lattice__hardware_fit(hardware, free, i + 1, 0, &fit, NULL) != LATTICE_OK)
            return false;
        table[i] = GREATER(fit.links + fit.locality, 1) / 2000.0;
    }
    return true;
}

static bool rate_idle(struct lattice__scheduling *scheduling, const PB(Hardware) *hardware)
{
    uint64_t shape = lattice__hardware_hash_shape(hardware);
    if (scheduling->idle_locality.size && scheduling->shape == shape)
        return true;
    lattice_scheduler_locality idle = { .size = sizeof(idle) };
    if (!rate(hardware, NULL, idle.of_all))
        return false;
    memcpy(idle.of_free, idle.of_all, sizeof(idle.of_free));
    scheduling->shape = shape;
    scheduling->idle_locality = idle;
    return true;
}

/* Says whether any is missing. A job with the whole node leaves all of them at once. */
static bool find_free(const lattice_state *state, const struct lattice__node *node, uint32_t count,
                      uint64_t *free)
{
    lattice__bitset_add_range(free, 0, count);
    LIST_FOR_EACH (occupant, &node->occupants, struct lattice__occupant, link) {
        for (size_t i = 0; occupant->is.shared && i < occupant->is.n_gpus; i++)
            lattice__bitset_put(free, occupant->gpus[i] % LATTICE__MOST_GPUS, false);
    }
    for (uint32_t i = 0; i < count; i++) {
        const struct lattice__card *card = lattice__node_card(state, node, i);
        if (card && lattice__card_is_held(card))
            lattice__bitset_put(free, i, false);
    }
    return lattice__bitset_count(free, LATTICE__GPU_WORDS) < count;
}

void lattice__mirror_locality(struct lattice__scheduling *scheduling,
                              const struct lattice__node *node)
{
    const PB(Hardware) *hardware = lattice__node_attributes(node).hardware;
    if (!hardware || hardware->n_gpus < 2 || !rate_idle(scheduling, hardware))
        return;
    lattice_scheduler_locality locality = scheduling->idle_locality;
    uint64_t free[LATTICE__GPU_WORDS] = { 0 };
    if (!find_free(scheduling->state, node, (uint32_t)hardware->n_gpus, free) ||
        rate(hardware, free, locality.of_free))
        lattice_scheduler_set_locality(scheduling->scheduler, node->name, &locality, NULL);
}
