/* The host's answers for real GPUs, worked out on a thread of their own and kept for a while. Any
 * thread may ask. */
#ifndef LATTICE_SYSTEM_PROBE_ANSWERS_H
#define LATTICE_SYSTEM_PROBE_ANSWERS_H

#include <stdint.h>

#include <lattice/error.h>

#include "base/arena.h"
#include "core/probe/launch.h"

struct lattice__answers;

/* `askers` is how many may wait at once. NULL if memory ran out. */
struct lattice__answers *lattice__answers_open(struct lattice__arena *arena, size_t askers);
void lattice__answers_close(struct lattice__answers *answers);

/* Does not wait. Fails with SYSTEM. */
lattice_status lattice__answers_want(struct lattice__answers *answers,
                                     const struct lattice__launch *launch, lattice_error *error);
/* Waits for it. Some answer must have been wanted before. */
uint64_t lattice__answers_get(struct lattice__answers *answers,
                              const struct lattice__launch *launch);

#endif
