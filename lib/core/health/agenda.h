/* A heap of entries that live inside their items, any of which can be moved or taken out. */
#ifndef LATTICE_CORE_HEALTH_AGENDA_H
#define LATTICE_CORE_HEALTH_AGENDA_H

#include <stddef.h>
#include <stdint.h>

struct lattice__appointment {
    uint64_t time_ms;
    const char *name; /* Breaks ties, so that the order does not depend on the past. */
    size_t place;     /* From 1; 0 while it is in no agenda. */
};

/* The caller reserves room for every entry that it may put. */
struct lattice__agenda {
    struct lattice__appointment **entries; /* The first is the earliest. */
    size_t count, capacity;
};

/* Adds or moves the entry. UINT64_MAX takes it out. */
void lattice__agenda_put(struct lattice__agenda *agenda, struct lattice__appointment *entry,
                         uint64_t time_ms);

#endif
