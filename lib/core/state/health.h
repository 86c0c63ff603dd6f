/* What the state keeps for health: a node's part is its `health`, and the rest is here. */
#ifndef LATTICE_CORE_STATE_HEALTH_H
#define LATTICE_CORE_STATE_HEALTH_H

#include <lattice/state.h>

#include "base/list.h"
#include "core/message/message.h"

#define LATTICE__HEALTH_HOLD "health"

/* A command that passes one of these is refused whole. */
enum {
    LATTICE__MOST_NODE_HEALTH_BYTES = 1 << 20, /* Of a StoredHealth. */
    LATTICE__MOST_FLEET_HEALTH_BYTES = 4 << 20,
    LATTICE__MOST_HEALTH_ENTRY_BYTES = 256 << 10,
    LATTICE__MOST_HEALTH_POLICY_BYTES = 1 << 20,
    LATTICE__MOST_CURSOR_BYTES = 1 << 20,
    LATTICE__MOST_CURSORS = 256,
};

struct lattice__cursor_record {
    struct lattice__list link;
    PB(StoredCursor) *is;
};

struct lattice__health_records {
    ProtobufCBinaryData fleet;
    PB(StoredHealthPolicy) *policy; /* NULL if none was ever set. */
    struct lattice__list cursors;   /* In the order of creation. */
};

struct lattice__node;

/* These two return NULL for what is not there. An owner's eviction comes before its drain. */
const PB(Hold) *lattice__node_hold_of(const struct lattice__node *node, const char *owner);
const PB(StoredCursor) *lattice__state_cursor(const lattice_state *state, const char *name);

#endif
