/* A state, and commands for it written as JSON with ' for ". */
#ifndef LATTICE_TESTS_CORE_STATE_FIXTURE_H
#define LATTICE_TESTS_CORE_STATE_FIXTURE_H

#include "../../support/test.h"

#include <lattice/state.h>

#include "base/macros.h"

lattice_command command_from(const char *format, ...) PRINTF_LIKE(1, 2);
/* Takes the command. Returns the refusal's status, with its text in `last_error`. */
lattice_status apply(lattice_state *state, lattice_command command);
#define APPLY(state, ...) apply(state, command_from(__VA_ARGS__))

/* With the nodes n1 and onward. */
lattice_state *state_with_nodes(int count);
lattice_command snapshot_of(const lattice_state *state);
void assert_same_snapshot(const lattice_state *state, lattice_command snapshot);

/* Any command, sensible or not, about a few nodes, tenants and recent jobs. */
lattice_command random_command(uint64_t *seed, const lattice_state *state);
/* No node or GPU has two owners, throttles hold, and each tenant's counts are those of its jobs. */
void assert_consistent(const lattice_state *state);

#endif
