#ifndef LATTICE_SYSTEM_QUORUM_QUORUM_H
#define LATTICE_SYSTEM_QUORUM_QUORUM_H

#include <lattice/quorum.h>

#include "system/os/loop.h"

/* Like lattice_quorum_new(), on a loop that the caller runs and closes. */
lattice_status lattice__quorum_new(struct lattice__loop *loop,
                                   const lattice_quorum_options *options, lattice_quorum **out,
                                   lattice_error *error);
/* The two halves of lattice_quorum_propose(). Commands whose number the cluster's size bounds skip
 * the first, so that a flood of requests cannot shut the controllers out. */
lattice_status lattice__quorum_check_room(const lattice_quorum *quorum, lattice_error *error);
lattice_status lattice__quorum_enqueue(lattice_quorum *quorum, const lattice_command *command,
                                       lattice_verdict_fn done, void *userdata,
                                       lattice_error *error);
/* The Raft index of the last entry that the state reflects. */
uint64_t lattice__quorum_get_index(lattice_quorum *quorum);

#endif
