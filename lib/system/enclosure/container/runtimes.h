/* What is said to runc, Podman and Sarus. For the workshop. */
#ifndef LATTICE_SYSTEM_ENCLOSURE_CONTAINER_RUNTIMES_H
#define LATTICE_SYSTEM_ENCLOSURE_CONTAINER_RUNTIMES_H

#include <sys/types.h>

#include "core/message/message.h"
#include "lattice/v1/enclosure.pb-c.h"

struct lattice__runtime_hold {
    uint64_t pid; /* Of a process that waits in the container. */
    /* Of a runtime that has to clean up after itself, which it does at the end of its input. */
    pid_t runtime;
    int input;
};

lattice_status lattice__runtime_start(const PB(Container) *order, const PB(Identity) *user,
                                      struct lattice__runtime_hold *hold, lattice_error *error);
void lattice__runtime_release(struct lattice__runtime_hold *hold);
#define lattice__runtime_release_at_exit lattice__runtime_release

#endif
