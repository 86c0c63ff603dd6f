/* Which of a job's checkpoints to give up. */
#ifndef LATTICE_CORE_CHECKPOINT_THINNING_H
#define LATTICE_CORE_CHECKPOINT_THINNING_H

#include <stddef.h>
#include <stdint.h>

struct lattice__generation {
    const char *path;
    uint64_t time_ms, size_bytes;
};

/* Takes them oldest first. Moves those to keep to the front, in that order, and returns their
 * count. The newest always stays. The gaps grow with age, so that one is left from before a fault,
 * however long ago that began. A limit of 0 is none. */
size_t lattice__generations_thin(struct lattice__generation *all, size_t count, uint32_t keep,
                                 uint64_t keep_bytes);

#endif
