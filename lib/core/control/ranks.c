#include <lattice/hostlist.h>

#include "base/error.h"
#include "base/map.h"
#include "base/memory.h"
#include "core/control/layout.h"

static lattice_status refuse_other_layout(lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_INVALID, "Give each step a request_id of its own.",
                         "the request differs from the one that started the step");
}

/* `left` has the ranks that each node still lacks. */
static lattice_status rank_as_listed(const PB(StoredStep) *step, char *const *names,
                                     const char *nodelist, uint32_t *left, uint32_t *rank_nodes,
                                     lattice_error *error)
{
    OWNED(lattice__map_clear) struct lattice__map by_name = { 0 };
    if (!lattice__map_reserve(&by_name, step->n_nodes))
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < step->n_nodes; i++)
        lattice__map_put_name(&by_name, names[step->nodes[i]], &left[i]);
    OWNED(lattice_free) char **listed = NULL;
    size_t count;
    TRY(lattice_hostlist_expand(nodelist, &listed, &count, error));
    if (count != step->step->tasks)
        return refuse_other_layout(error);
    for (size_t rank = 0; rank < count; rank++) {
        uint32_t *node = lattice__map_get_name(&by_name, listed[rank]);
        if (!node || !*node)
            return refuse_other_layout(error);
        --*node;
        rank_nodes[rank] = (uint32_t)(node - left);
    }
    return LATTICE_OK;
}

lattice_status lattice__layout_ranks(struct lattice__arena *arena, const PB(StoredStep) *step,
                                     char *const *names, const PB(StepLayout) *asked,
                                     uint32_t **rank_nodes, lattice_error *error)
{
    uint64_t count = 0;
    for (size_t i = 0; i < step->n_nodes; i++)
        count += step->tasks[i];
    if (count != step->step->tasks)
        return refuse_other_layout(error);
    uint32_t *ranks = *rank_nodes = lattice__arena_calloc(arena, count, sizeof(*ranks));
    OWNED(lattice_free)
    uint32_t *left = lattice__memdup(step->tasks, step->n_nodes * sizeof(*left));
    if (!ranks || !left)
        return lattice__fail_nomem(error);
    if (asked->distribution == PB_ENUM(DISTRIBUTION, ARBITRARY))
        return rank_as_listed(step, names, asked->nodelist, left, ranks, error);

    uint32_t turn = asked->distribution > PB_ENUM(DISTRIBUTION, BLOCK)
                        ? lattice__layout_plane(asked)
                        : UINT32_MAX;
    for (size_t rank = 0; rank < count;) {
        for (uint32_t node = 0; node < step->n_nodes; node++) {
            for (uint32_t taken = 0; taken < turn && left[node]; taken++, left[node]--)
                ranks[rank++] = node;
        }
    }
    return LATTICE_OK;
}
