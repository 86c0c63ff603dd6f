/* What a controller has proposed, kept until its test commits it or loses it. */
#ifndef LATTICE_TESTS_CORE_CONTROL_PROPOSALS_H
#define LATTICE_TESTS_CORE_CONTROL_PROPOSALS_H

#include "../state/fixture.h"

#include "core/control/controller.h"

extern lattice_command uncommitted[];
extern size_t uncommitted_count;
extern uint64_t now_ms;

lattice_status propose(PB(Command) *command, void *unused, lattice_error *error);
void lose_proposals(void);

#endif
