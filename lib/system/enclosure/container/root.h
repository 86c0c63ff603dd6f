/* A container's root, in the workshop: the cached image under a layer in memory. */
#ifndef LATTICE_SYSTEM_ENCLOSURE_CONTAINER_ROOT_H
#define LATTICE_SYSTEM_ENCLOSURE_CONTAINER_ROOT_H

#include "system/enclosure/container/container.h"
#include "system/enclosure/container/workshop.h"

#define LATTICE__CONTAINER_ROOT LATTICE__WORKSHOP "/root"
/* A runtime wants a program that exists. This one is empty, and is never started. */
#define LATTICE__CONTAINER_PROGRAM LATTICE__CONTAINER_TOOLS "/nothing"

/* With the user's account, and the node's files for looking hosts up. */
lattice_status lattice__container_root_make(const char *image, const PB(Identity) *user,
                                            lattice_error *error);

#endif
