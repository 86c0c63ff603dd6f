/* Which of an allocation's nodes, CPUs and GPUs a step gets, and where each of its ranks goes. */
#ifndef LATTICE_CORE_CONTROL_LAYOUT_H
#define LATTICE_CORE_CONTROL_LAYOUT_H

#include "core/message/message.h"

enum {
    LATTICE__MOST_RANKS = 1000000,
    LATTICE__MOST_RANKS_ON_NODE = 1024,
};

/* What the allocation has on one of its nodes. */
struct lattice__layout_node {
    const char *name;
    uint32_t cpus, gpu_count;
    const uint32_t *gpus;
    const PB(Hardware) *hardware; /* May be NULL. */
};

struct lattice__layout_site {
    const PB(Resources) *resources; /* That the allocation asked for. */
    const struct lattice__layout_node *nodes;
    size_t node_count;
    PB(StoredStep) *const *steps; /* Its others. Those that have ended have no nodes. */
    size_t step_count;
};

struct lattice__layout {
    PB(StoredStep) *step; /* NULL if it must wait for another to end. It has no name yet. */
    char *warnings[2];
    size_t warning_count;
};

/* `*out` lives in the arena. Fails with NOMEM, or INVALID or LIMIT for what could never fit. */
lattice_status lattice__layout_make(struct lattice__arena *arena,
                                    const struct lattice__layout_site *site,
                                    const PB(StepLayout) *asked, bool is_terminal,
                                    struct lattice__layout *out, lattice_error *error);

/* For each rank of a running step, the place of its node in the step. `names` are the allocation's
 * nodes. Fails with NOMEM, or with INVALID if `asked` is not what the step was made from. */
lattice_status lattice__layout_ranks(struct lattice__arena *arena, const PB(StoredStep) *step,
                                     char *const *names, const PB(StepLayout) *asked,
                                     uint32_t **rank_nodes, lattice_error *error);

/* How many ranks in a row a node gets before the next has its turn, unless they go in blocks. */
static inline uint32_t lattice__layout_plane(const PB(StepLayout) *asked)
{
    return asked->distribution == PB_ENUM(DISTRIBUTION, PLANE) ? GREATER(asked->plane_size, 1) : 1;
}

#endif
