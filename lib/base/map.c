#include "base/map.h"

#include <string.h>

#include "base/memory.h"

/* Linear probing. A number's hash is a bijection, so it stands for the number. */
struct lattice__map_slot {
    uint64_t hash;
    const char *name;
    void *value;
};

static uint64_t hash_number(uint64_t key)
{
    key = (key ^ (key >> 30)) * 0xbf58476d1ce4e5b9;
    key = (key ^ (key >> 27)) * 0x94d049bb133111eb;
    return key ^ (key >> 31);
}

static uint64_t hash_name(const char *name)
{
    uint64_t hash = 0xcbf29ce484222325;
    for (; *name; name++)
        hash = (hash ^ (unsigned char)*name) * 0x100000001b3;
    return hash_number(hash);
}

/* The slot that holds the key, or the empty one where it belongs. */
static struct lattice__map_slot *find(const struct lattice__map *map, uint64_t hash,
                                      const char *name)
{
    for (size_t i = hash;; i++) {
        struct lattice__map_slot *slot = &map->slots[i & (map->capacity - 1)];
        if (!slot->value || (slot->hash == hash && (!name || strcmp(slot->name, name) == 0)))
            return slot;
    }
}

bool lattice__map_reserve(struct lattice__map *map, size_t more)
{
    size_t needed = map->count + more;
    if (needed <= map->capacity / 4 * 3)
        return true;
    struct lattice__map grown = { .count = map->count, .capacity = 8 };
    while (needed > grown.capacity / 4 * 3)
        grown.capacity *= 2;
    grown.slots = lattice__calloc(grown.capacity, sizeof(*grown.slots));
    if (!grown.slots)
        return false;
    for (size_t i = 0; i < map->capacity; i++) {
        if (map->slots[i].value)
            *find(&grown, map->slots[i].hash, map->slots[i].name) = map->slots[i];
    }
    lattice_free(map->slots);
    *map = grown;
    return true;
}

static bool put(struct lattice__map *map, struct lattice__map_slot entry)
{
    if (!lattice__map_reserve(map, 1))
        return false;
    struct lattice__map_slot *slot = find(map, entry.hash, entry.name);
    map->count += !slot->value;
    *slot = entry;
    return true;
}

static void *take(struct lattice__map *map, uint64_t hash, const char *name)
{
    struct lattice__map_slot *slot = map->count ? find(map, hash, name) : NULL;
    if (!slot || !slot->value)
        return NULL;
    void *value = slot->value;

    /* Pull back each later entry that the hole would cut off from its home slot. */
    size_t mask = map->capacity - 1, hole = (size_t)(slot - map->slots);
    for (size_t i = (hole + 1) & mask; map->slots[i].value; i = (i + 1) & mask) {
        if (((i - map->slots[i].hash) & mask) >= ((i - hole) & mask)) {
            map->slots[hole] = map->slots[i];
            hole = i;
        }
    }
    map->slots[hole].value = NULL;
    map->count--;
    return value;
}

bool lattice__map_put(struct lattice__map *map, uint64_t key, void *value)
{
    return put(map, (struct lattice__map_slot){ hash_number(key), NULL, value });
}

void *lattice__map_get(const struct lattice__map *map, uint64_t key)
{
    return map->count ? find(map, hash_number(key), NULL)->value : NULL;
}

void *lattice__map_remove(struct lattice__map *map, uint64_t key)
{
    return take(map, hash_number(key), NULL);
}

bool lattice__map_put_name(struct lattice__map *map, const char *name, void *value)
{
    return put(map, (struct lattice__map_slot){ hash_name(name), name, value });
}

void *lattice__map_get_name(const struct lattice__map *map, const char *name)
{
    return map->count ? find(map, hash_name(name), name)->value : NULL;
}

void *lattice__map_remove_name(struct lattice__map *map, const char *name)
{
    return take(map, hash_name(name), name);
}

void *lattice__map_next(const struct lattice__map *map, size_t *cursor)
{
    while (*cursor < map->capacity) {
        void *value = map->slots[(*cursor)++].value;
        if (value)
            return value;
    }
    return NULL;
}

void lattice__map_clear(struct lattice__map *map)
{
    lattice_free(map->slots);
    *map = (struct lattice__map){ 0 };
}
