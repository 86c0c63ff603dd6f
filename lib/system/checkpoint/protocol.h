/* What an agent and a steward agree on. */
#ifndef LATTICE_SYSTEM_CHECKPOINT_PROTOCOL_H
#define LATTICE_SYSTEM_CHECKPOINT_PROTOCOL_H

enum {
    LATTICE__STEWARD_VERSION = 1
};

#endif
