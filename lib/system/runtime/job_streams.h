/* The standard streams of a job's first process. */
#ifndef LATTICE_SYSTEM_RUNTIME_JOB_STREAMS_H
#define LATTICE_SYSTEM_RUNTIME_JOB_STREAMS_H

#include "core/message/message.h"

/* Leaves nothing of the agent's within the job's reach, not even as /dev/stderr. */
lattice_status lattice__job_mute_streams(lattice_error *error);
/* These are for a process that has become the job's user. */
lattice_status lattice__job_open_outputs(const PB(Launch) *launch, lattice_error *error);
lattice_status lattice__job_open_input(const PB(Launch) *launch, lattice_error *error);

/* Starts a child that appends a line to the job's error file, as its user. False if it could not.
 */
bool lattice__job_note(const PB(Launch) *launch, const char *note);

#endif
