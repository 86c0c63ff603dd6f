/* What a keeper does for its step's surroundings, before it starts the lattice-step. */
#ifndef LATTICE_SYSTEM_RUNTIME_STEP_SETUP_H
#define LATTICE_SYSTEM_RUNTIME_STEP_SETUP_H

#include "system/runtime/job.h"

/* With the step's files in their places. Adds the step's own mounts to the keeper's copy of `job`,
 * completes the setup in the step's order, and makes the sockets that step_files.h promises. */
lattice_status lattice__step_set_up(struct lattice__job_site *job, lattice_error *error);

#endif
