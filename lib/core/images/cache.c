#include "core/images/cache.h"

#define FOR_EACH_IMAGE(image, cache) \
    LIST_FOR_EACH (image, &(cache)->images, struct lattice__cached, link)

struct demand {
    uint64_t required_bytes; /* To stay within the size, and leave the disk its minimum. */
    uint64_t wished_bytes;   /* To reach the low watermark as well. */
    uint64_t evictable_bytes;
};

static uint64_t excess(uint64_t amount, uint64_t limit)
{
    return amount > limit ? amount - limit : 0;
}

static bool is_leaving(const struct lattice__cached *image)
{
    return image->state == LATTICE__CACHED_EVICTED && !image->pins;
}

static bool is_evictable(const struct lattice__cached *image)
{
    return image->state == LATTICE__CACHED_READY && !image->pins && !image->is_sticky;
}

uint64_t lattice__cache_used_bytes(const struct lattice__cache *cache)
{
    uint64_t used = 0;
    FOR_EACH_IMAGE(image, cache)
    used += is_leaving(image) ? 0 : image->size_bytes;
    return used;
}

static struct demand weigh(const struct lattice__cache *cache, uint64_t needed, uint64_t free_bytes)
{
    struct demand demand = { 0 };
    uint64_t coming = needed, used = lattice__cache_used_bytes(cache) + needed;
    FOR_EACH_IMAGE(image, cache)
    {
        free_bytes += is_leaving(image) ? image->size_bytes : 0;
        coming += image->state == LATTICE__CACHED_PULLING ? image->size_bytes : 0;
        demand.evictable_bytes += is_evictable(image) ? image->size_bytes : 0;
    }
    demand.required_bytes = GREATER(excess(used, cache->size_bytes),
                                    excess(cache->min_free_bytes + coming, free_bytes));
    demand.wished_bytes = GREATER(demand.required_bytes,
                                  used > cache->high_bytes ? excess(used, cache->low_bytes) : 0);
    return demand;
}

static bool goes_before(const struct lattice__cached *a, const struct lattice__cached *b)
{
    return a->used_time_ms != b->used_time_ms ? a->used_time_ms < b->used_time_ms
                                              : a->size_bytes > b->size_bytes;
}

static void evict(struct lattice__cache *cache, uint64_t bytes)
{
    while (bytes) {
        struct lattice__cached *first = NULL;
        FOR_EACH_IMAGE(image, cache)
        {
            if (is_evictable(image) && (!first || goes_before(image, first)))
                first = image;
        }
        if (!first)
            return;
        first->state = LATTICE__CACHED_EVICTED;
        bytes = excess(bytes, first->size_bytes);
    }
}

enum lattice__room lattice__cache_make_room(struct lattice__cache *cache, uint64_t needed_bytes,
                                            uint64_t free_bytes, bool may_evict)
{
    if (needed_bytes > cache->size_bytes)
        return LATTICE__ROOM_NEVER;
    struct demand demand = weigh(cache, needed_bytes, free_bytes);
    if (demand.required_bytes > demand.evictable_bytes || (demand.wished_bytes && !may_evict))
        return LATTICE__ROOM_LATER;
    evict(cache, demand.wished_bytes);
    return LATTICE__ROOM_MADE;
}

bool lattice__cache_trim(struct lattice__cache *cache, uint64_t free_bytes)
{
    struct demand demand = weigh(cache, 0, free_bytes);
    evict(cache, demand.wished_bytes);
    return demand.wished_bytes && demand.evictable_bytes;
}
