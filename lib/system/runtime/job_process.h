/* Starts a job's first process. */
#ifndef LATTICE_SYSTEM_RUNTIME_JOB_PROCESS_H
#define LATTICE_SYSTEM_RUNTIME_JOB_PROCESS_H

#include "system/runtime/job.h"

struct lattice__job_process {
    pid_t pid;
    /* Gives a lattice_error if the program could not be run, and is closed either way. */
    int report_fd;
};

/* A failure here is the node's. One that is the job's comes through `report_fd`. */
lattice_status lattice__job_process_start(struct lattice__arena *arena,
                                          const struct lattice__job_site *job,
                                          struct lattice__job_process *process,
                                          lattice_error *error);

#endif
