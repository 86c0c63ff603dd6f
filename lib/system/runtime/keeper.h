/* A keeper is the parent of one lattice-step, and the subreaper of its ranks. So if that dies, the
 * keeper knows them from the job's other processes, with or without a cgroup, and kills them. */
#ifndef LATTICE_SYSTEM_RUNTIME_KEEPER_H
#define LATTICE_SYSTEM_RUNTIME_KEEPER_H

#include "system/runtime/job.h"
#include "system/runtime/step_files.h"

/* For a supervisor: the caller must have one thread, and every signal blocked. A later failure is
 * written to the last of `files`. */
lattice_status lattice__keeper_start(const struct lattice__job_site *job,
                                     const int files[LATTICE__STEP_FILE_COUNT], pid_t *keeper,
                                     lattice_error *error);
void lattice__keeper_signal_ranks(pid_t keeper, int signal);

/* Says in a step's end file why it could not start. */
void lattice__step_refuse(int end_fd, const char *message);

#endif
