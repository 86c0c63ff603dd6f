/* Starts a job's first process. For a supervisor: the caller must have one thread. */
#ifndef LATTICE_SYSTEM_RUNTIME_JOB_PROCESS_H
#define LATTICE_SYSTEM_RUNTIME_JOB_PROCESS_H

#include <sys/types.h>

#include "core/message/message.h"

struct lattice__job_process {
    pid_t pid;
    /* Gives a lattice_error if the program could not be run, and is closed either way. */
    int report_fd;
};

/* Makes what any process of the job needs: its cgroup and its token's file. */
lattice_status lattice__job_furnish(const char *directory, const PB(SupervisorOrder) *order,
                                    lattice_error *error);
/* Like fork(), into the job's cgroup. */
pid_t lattice__job_fork(const PB(SupervisorOrder) *order);
/* For that child: takes a session of its own, /dev/null for its streams, and the job's user. */
lattice_status lattice__job_enter(const PB(Launch) *launch, lattice_error *error);
void lattice__job_set_limits(const PB(Launch) *launch);

/* A failure here is the node's. One that is the job's comes through `report_fd`. */
lattice_status lattice__job_process_start(struct lattice__arena *arena, const char *directory,
                                          const PB(SupervisorOrder) *order,
                                          struct lattice__job_process *process,
                                          lattice_error *error);

/* Starts a child that appends a line to the job's error file, as its user. False if it could not.
 */
bool lattice__job_note(const PB(Launch) *launch, const char *note);

/* Changes this process's user for good. Without root, it can only be its own user. */
lattice_status lattice__become(const PB(Identity) *identity, lattice_error *error);

#endif
