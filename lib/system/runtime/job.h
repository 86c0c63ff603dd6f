/* What all processes of a job on one node share. For a supervisor, which has one thread. */
#ifndef LATTICE_SYSTEM_RUNTIME_JOB_H
#define LATTICE_SYSTEM_RUNTIME_JOB_H

#include <sys/types.h>

#include "system/enclosure/enclosure.h"
#include "system/runtime/identity.h"

struct lattice__job_site {
    const char *directory;
    const PB(SupervisorOrder) *order; /* It always has a setup. */
    struct lattice__enclosure enclosure;
};

/* Makes what any process of the job needs: its cgroups and its token's file. */
lattice_status lattice__job_furnish(const struct lattice__job_site *job, lattice_error *error);
/* Like fork(), into the job's cgroup. */
pid_t lattice__job_fork(const struct lattice__job_site *job);
/* For that child: takes a session of its own, /dev/null for its streams, the job's limits, its
 * namespaces and its user. */
lattice_status lattice__job_enter(const struct lattice__job_site *job, lattice_error *error);
void lattice__job_set_limits(const PB(Launch) *launch);

#endif
