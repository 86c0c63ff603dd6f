/* How near to one another the GPUs within each node are. */
#include <string.h>

#include "base/error.h"
#include "base/options.h"
#include "core/sched/model.h"

void lattice__sched_set_locality(lattice_scheduler *scheduler, struct node *node,
                                 const struct locality *locality)
{
    struct locality *known = &node->locality;
    if (known->is_known != locality->is_known ||
        memcmp(known->of_all, locality->of_all, sizeof(known->of_all)) != 0) {
        scheduler->has_sets = false;
        note_change(scheduler);
    }
    scheduler->located_count += (size_t)locality->is_known - known->is_known;
    scheduler->revision++;
    *known = *locality;
}

static lattice_status read_table(const char *node, const double *given, uint8_t *table,
                                 bool *is_known, lattice_error *error)
{
    for (size_t i = 0; i < LATTICE_LOCALITY_GPUS; i++) {
        if (!(given[i] >= 0 && given[i] <= 1))
            return lattice__fail(error, LATTICE_ERR_INVALID, "Use a number from 0 to 1.",
                                 "the locality of %zu GPUs of node %s is %g", i + 1, node,
                                 given[i]);
        table[i] = given[i] > 0 ? (uint8_t)(100.5 - 100 * given[i]) : 0;
        *is_known |= given[i] > 0;
    }
    return LATTICE_OK;
}

lattice_status lattice_scheduler_set_locality(lattice_scheduler *scheduler, const char *name,
                                              const lattice_scheduler_locality *locality,
                                              lattice_error *error)
{
    lattice_scheduler_locality given;
    TRY(lattice__options_copy(&given, sizeof(given), locality, error));
    struct locality read = { 0 };
    TRY(read_table(name, given.of_all, read.of_all, &read.is_known, error));
    TRY(read_table(name, given.of_free, read.of_free, &read.is_known, error));
    struct node *node;
    TRY(lattice__sched_find_node(scheduler, name, &node, error));
    lattice__sched_set_locality(scheduler, node, &read);
    return LATTICE_OK;
}

unsigned lattice__sched_find_least_shortfall(const lattice_scheduler *scheduler,
                                             const struct queue *queue)
{
    const struct layout *layout = &scheduler->layout;
    if (!scheduler->located_count || !queue->pool->node_count)
        return 0;
    unsigned least = 100;
    BITSET_FOR_EACH (position, queue->pool->all, layout->node_count) {
        least = LESSER(least, shortfall_in(layout->nodes[position]->locality.of_all, queue));
        if (least == 0)
            break;
    }
    return least;
}
