/* The processor that the bodies run on. */
#ifndef LATTICE_SYSTEM_PROBE_HOST_H
#define LATTICE_SYSTEM_PROBE_HOST_H

#include <pthread.h>

#include "core/probe/block.h"

/* The widest that it has. */
enum lattice__vectors lattice__host_vectors(void);

/* Starts a thread that takes no signal and rounds as IEEE 754 does by default, whatever the
 * caller's does. It stays on `core`, unless that is -1. Returns 0 or an errno value. */
int lattice__host_thread_start(pthread_t *thread, int core, void *(*work)(void *), void *argument);

#endif
