/* A controller reads the state, its events, observations and the time, and proposes commands. */
#ifndef LATTICE_CORE_CONTROL_CONTROLLER_H
#define LATTICE_CORE_CONTROL_CONTROLLER_H

#include "core/state/model.h"

struct lattice__proposer {
    lattice_status (*propose)(PB(Command) *command, void *userdata, lattice_error *error);
    void *userdata;
};

#define LATTICE__NO_DEADLINE UINT64_MAX

#endif
