/* One node's part in the fences of a step: their data is gathered up the tree, and the whole is
 * passed down. The root also learns when a fence can never end, and whom it waits for.
 *
 * In a fence a node gets two messages from each child, and one from its parent. A child sends one
 * more when a rank beneath it first exits. */
#ifndef LATTICE_CORE_PMI_ALLGATHER_H
#define LATTICE_CORE_PMI_ALLGATHER_H

#include <stdbool.h>
#include <stdint.h>

#include <lattice/error.h>

#include "base/buffer.h"

enum {
    LATTICE__ALLGATHER_LIMIT_BYTES = 128 << 20 /* Of a message. */
};

/* All nodes must speak the same one. */
enum lattice__allgather_dialect {
    LATTICE__ALLGATHER_PMI = 1,
    LATTICE__ALLGATHER_PMIX = 2,
};

/* None may call the allgather. */
struct lattice__allgather_ops {
    void (*send)(uint32_t neighbour, const void *bytes, size_t size, void *userdata);
    /* The fence is over. `data` is that of all nodes, in the same order for each. */
    void (*on_result)(enum lattice__allgather_dialect dialect, const void *data, size_t size,
                      void *userdata);
    /* On the root: a rank somewhere has begun to wait. */
    void (*on_opened)(void *userdata);
    /* On the root: the open fence needs this rank, which has exited. */
    void (*on_deserted)(uint32_t rank, void *userdata);
    /* The answer to a search: a rank of this node has not arrived. */
    void (*on_late)(void *userdata);
};

/* Set the first four, and zero the rest. After a failure the step must end. */
struct lattice__allgather {
    const struct lattice__allgather_ops *ops;
    void *userdata;
    uint32_t node, node_count;

    uint32_t finished_count; /* Of fences; and so the number of the next. */
    bool is_open;
    bool has_arrived;          /* This node's own ranks. */
    uint32_t arrived_children; /* A bit for each. */
    enum lattice__allgather_dialect dialect;
    struct lattice__buffer gathered;

    bool has_deserter;
    uint32_t deserter, deserted_fence; /* The first fence that some rank beneath will miss. */
};

void lattice__allgather_clear(struct lattice__allgather *allgather);

/* A rank of this node waits. */
void lattice__allgather_open(struct lattice__allgather *allgather);
/* All of them do. */
lattice_status lattice__allgather_arrive(struct lattice__allgather *allgather,
                                         enum lattice__allgather_dialect dialect, const void *data,
                                         size_t size, lattice_error *error);
/* A rank of this node has exited, and will miss every fence from number `fence` on. */
void lattice__allgather_desert(struct lattice__allgather *allgather, uint32_t rank, uint32_t fence);
/* On the root, with a fence open: has `on_late` called on a node that it waits for. Returns the
 * child that the search goes to, or 0 if the root itself is late. */
uint32_t lattice__allgather_search(struct lattice__allgather *allgather);

lattice_status lattice__allgather_receive(struct lattice__allgather *allgather, uint32_t neighbour,
                                          const void *bytes, size_t size, lattice_error *error);

#endif
