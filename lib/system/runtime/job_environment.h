/* The variables that a node adds to a job's. Lack of memory sets `arena->failed`. */
#ifndef LATTICE_SYSTEM_RUNTIME_JOB_ENVIRONMENT_H
#define LATTICE_SYSTEM_RUNTIME_JOB_ENVIRONMENT_H

#include "core/message/message.h"

/* For the first process. `last` is a variable that the caller can still fill in. */
char **lattice__script_environment(struct lattice__arena *arena, const char *directory,
                                   const PB(SupervisorOrder) *order, char *last);
/* For a lattice-step. */
char **lattice__step_environment(struct lattice__arena *arena, const char *directory,
                                 const PB(SupervisorOrder) *order);

#endif
