/* The words of a job's first process. */
#ifndef LATTICE_SYSTEM_RUNTIME_JOB_ARGUMENTS_H
#define LATTICE_SYSTEM_RUNTIME_JOB_ARGUMENTS_H

#include "core/message/message.h"

struct lattice__job_arguments {
    char **argv;
    char **script; /* Its place in `argv`, or NULL. */
    bool starts_with_interpreter;
};

/* Lack of memory sets `arena->failed`. */
struct lattice__job_arguments lattice__job_arguments(struct lattice__arena *arena,
                                                     const PB(SupervisorOrder) *order,
                                                     const char *script_path);

#endif
