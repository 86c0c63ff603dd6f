/* A hash table from numbers, or from names, to pointers. One map uses one kind of key. */
#ifndef LATTICE_BASE_MAP_H
#define LATTICE_BASE_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A zeroed map is empty. It owns neither names nor values, and a value is never NULL. */
struct lattice__map {
    struct lattice__map_slot *slots;
    size_t count, capacity;
};

/* Makes room for `more` entries, so that putting them cannot fail. */
bool lattice__map_reserve(struct lattice__map *map, size_t more);

/* Adds or replaces. False when memory runs out. */
bool lattice__map_put(struct lattice__map *map, uint64_t key, void *value);
void *lattice__map_get(const struct lattice__map *map, uint64_t key);
/* Returns the value that was removed, or NULL. */
void *lattice__map_remove(struct lattice__map *map, uint64_t key);

/* `name` must live as long as its entry: usually it is a member of the value. */
bool lattice__map_put_name(struct lattice__map *map, const char *name, void *value);
void *lattice__map_get_name(const struct lattice__map *map, const char *name);
void *lattice__map_remove_name(struct lattice__map *map, const char *name);

/* Gives each value, in no useful order, and then NULL. Start `*cursor` at 0, and do not change the
 * map in between. */
void *lattice__map_next(const struct lattice__map *map, size_t *cursor);

void lattice__map_clear(struct lattice__map *map);
#define lattice__map_clear_at_exit lattice__map_clear

#endif
