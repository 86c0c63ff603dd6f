/* Finds where an agent can use each cgroup controller. */
#ifndef LATTICE_SYSTEM_CONFINEMENT_CONTROLLERS_H
#define LATTICE_SYSTEM_CONFINEMENT_CONTROLLERS_H

#include "system/confinement/confinement.h"
#include "system/os/file.h"

struct lattice__controller_site {
    const char *parent; /* Of jobs' cgroups of version 2. NULL if they get none. */
    bool is_given;      /* The site has set it aside for the agent, with whatever runs in it. */
};

struct lattice__controller {
    struct lattice__path v1_parent; /* Empty for version 2. */
    bool counts_swap;
};

/* Readies one for jobs, and tries it. In version 2 that may move this process into a child of
 * `parent`; in version 1 jobs go below this process's own cgroup. */
lattice_status lattice__controller_open(struct lattice__controller_site site, PB(Controller) which,
                                        struct lattice__controller *controller,
                                        lattice_error *error);

#endif
