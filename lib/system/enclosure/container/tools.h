/* Lets `lattice` and `srun` run in any image that has a shell. Each is a script there, which starts
 * the node's program with the node's own loader and libraries. */
#ifndef LATTICE_SYSTEM_ENCLOSURE_CONTAINER_TOOLS_H
#define LATTICE_SYSTEM_ENCLOSURE_CONTAINER_TOOLS_H

#include "system/enclosure/container/container.h"

/* On the node: adds their mounts. */
lattice_status lattice__container_tools_open(struct lattice__container *container,
                                             lattice_error *error);
/* In the container, once those are attached: adds mounts of the scripts at the paths of the node's
 * programs, which the job's variables name. */
lattice_status lattice__container_tools_repeat(struct lattice__container *container,
                                               lattice_error *error);

#endif
