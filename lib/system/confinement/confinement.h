/* Holds a job's processes to a Confinement, which may be NULL. `cgroup` is the job's of version 2,
 * and is empty if it has none. */
#ifndef LATTICE_SYSTEM_CONFINEMENT_CONFINEMENT_H
#define LATTICE_SYSTEM_CONFINEMENT_CONFINEMENT_H

#include "core/message/message.h"
#include "lattice/v1/confinement.pb-c.h"

enum {
    LATTICE__CONTROLLER_COUNT = PB_ENUM(CONTROLLER, DEVICES) + 1
};

/* NULL if that controller is not used. */
static inline const char *lattice__confinement_cgroup(const PB(Confinement) *limits,
                                                      PB(Controller) controller)
{
    bool is_used = limits && controller < limits->n_cgroups && *limits->cgroups[controller];
    return is_used ? limits->cgroups[controller] : NULL;
}

/* Once `cgroup` exists: makes those of version 1, and sets every limit. */
lattice_status lattice__confinement_make(const PB(Confinement) *limits, const char *cgroup,
                                         lattice_error *error);
/* For a process that is in `cgroup`, and still has the agent's rights. `is_alone`: it has no other
 * thread, which saves a wait for every CPU. */
lattice_status lattice__confinement_enter(const PB(Confinement) *limits, const char *cgroup,
                                          bool is_alone, lattice_error *error);
/* Kills what is in any of them, and removes them. False while processes are still dying. */
bool lattice__confinement_destroy(const PB(Confinement) *limits, const char *cgroup);

#endif
