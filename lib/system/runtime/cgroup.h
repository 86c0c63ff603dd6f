/* Control groups, each known by its directory. The last three calls also take one of version 1. */
#ifndef LATTICE_SYSTEM_RUNTIME_CGROUP_H
#define LATTICE_SYSTEM_RUNTIME_CGROUP_H

#include "base/arena.h"
#include "system/os/file.h"

/* The child in which an agent lives, once its cgroup hands controllers down to jobs. */
#define LATTICE__AGENT_CGROUP "lattice-agent"

/* The cgroup that this process is in, or the parent of such a child. */
lattice_status lattice__cgroup_find_parent(struct lattice__path *directory, lattice_error *error);
/* Whether this process may make cgroups under `parent`, and put its children there. */
lattice_status lattice__cgroup_check_parent(const char *parent, lattice_error *error);

/* What ALLOCATION.ATTEMPT follows in the path of a job's. NULL when memory runs out. */
char *lattice__cgroup_prefix(struct lattice__arena *arena, const char *parent, const char *node,
                             const char *spool_id);

/* Like fork(), with the child in the cgroup from its first instruction. For a process of one
 * thread. */
pid_t lattice__cgroup_fork(const char *directory);
/* Moves a process there. False leaves the cause in errno. */
bool lattice__cgroup_add(const char *directory, pid_t pid);

/* False leaves the cause in errno. */
bool lattice__cgroup_write(const char *directory, const char *name, const char *text);
void lattice__cgroup_kill(const char *directory);
/* Kills what is in it and removes it. False while processes are still dying: call it again. */
bool lattice__cgroup_destroy(const char *directory);

#endif
