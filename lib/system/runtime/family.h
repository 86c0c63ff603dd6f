/* Finds a job's processes through /proc. */
#ifndef LATTICE_SYSTEM_RUNTIME_FAMILY_H
#define LATTICE_SYSTEM_RUNTIME_FAMILY_H

#include <stdbool.h>
#include <sys/types.h>

/* The variable that marks an attempt's processes. Its value is the attempt's directory. */
#define LATTICE__ATTEMPT_VARIABLE "LATTICE_ATTEMPT_DIR"

/* Signals every descendant of this process. A subreaper has no way to lose one. */
void lattice__signal_descendants(int signal);

/* The supervisor of any attempt below that directory, or 0. */
pid_t lattice__find_supervisor(const char *directory);

/* Kills what is left of an attempt whose supervisor has died. False while processes are still
 * dying: call it again. Without a cgroup, one that was given another environment is not found. */
bool lattice__sweep_orphans(const char *attempt_directory);

#endif
