/* Control groups of version 2, each known by its directory. */
#ifndef LATTICE_SYSTEM_RUNTIME_CGROUP_H
#define LATTICE_SYSTEM_RUNTIME_CGROUP_H

#include "system/os/file.h"

/* The cgroup that this process is in. */
lattice_status lattice__cgroup_find_own(struct lattice__path *directory, lattice_error *error);
/* Whether this process may make cgroups under `parent`, and put its children there. */
lattice_status lattice__cgroup_check_parent(const char *parent, lattice_error *error);

/* Like fork(), with the child in the cgroup from its first instruction. For a process of one
 * thread. */
pid_t lattice__cgroup_fork(const char *directory);
/* Moves a process there. False leaves the cause in errno. */
bool lattice__cgroup_add(const char *directory, pid_t pid);

/* Kills what is in it and removes it. False while processes are still dying: call it again. */
bool lattice__cgroup_destroy(const char *directory);

#endif
