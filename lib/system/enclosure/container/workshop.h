/* Where a runtime runs: a child with PID and mount namespaces of its own. However that ends, the
 * runtime's processes and state end with it. */
#ifndef LATTICE_SYSTEM_ENCLOSURE_CONTAINER_WORKSHOP_H
#define LATTICE_SYSTEM_ENCLOSURE_CONTAINER_WORKSHOP_H

#include "core/message/message.h"
#include "lattice/v1/enclosure.pb-c.h"

/* A tmpfs that only the workshop sees. In this place it also hides Podman's table of locks. */
#define LATTICE__WORKSHOP "/dev/shm"

/* Gives the mount namespace of a new container. The caller has one thread. */
lattice_status lattice__workshop_run(const PB(Container) *order, const PB(Identity) *user,
                                     int *namespace, lattice_error *error);

#endif
