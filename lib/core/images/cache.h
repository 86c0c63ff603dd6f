/* Which images a node keeps: the least recently used go first, unless they are pinned or sticky. */
#ifndef LATTICE_CORE_IMAGES_CACHE_H
#define LATTICE_CORE_IMAGES_CACHE_H

#include <stdint.h>

#include "base/list.h"

struct lattice__cached {
    struct lattice__list link;
    enum {
        LATTICE__CACHED_PULLING, /* Its size is an estimate, of what is not yet on the disk. */
        LATTICE__CACHED_READY,
        LATTICE__CACHED_EVICTED, /* It is deleted once it has no pins. */
    } state;
    uint64_t size_bytes, used_time_ms;
    size_t pins;
    bool is_sticky;
};

struct lattice__cache {
    struct lattice__list images;
    uint64_t size_bytes, high_bytes, low_bytes, min_free_bytes;
};

enum lattice__room {
    LATTICE__ROOM_MADE,
    LATTICE__ROOM_LATER, /* Too much is pinned or sticky, or the disk is full. */
    LATTICE__ROOM_NEVER,
};

/* Without those that are about to be deleted. */
uint64_t lattice__cache_used_bytes(const struct lattice__cache *cache);

/* Evicts for one more image, and evicts nothing unless that succeeds. `free_bytes` is the disk's.
 */
enum lattice__room lattice__cache_make_room(struct lattice__cache *cache, uint64_t needed_bytes,
                                            uint64_t free_bytes, bool may_evict);
/* Comes as near to the watermarks and the disk's minimum as it can. True if it evicted any. */
bool lattice__cache_trim(struct lattice__cache *cache, uint64_t free_bytes);

#endif
