/* Checking, copying and comparing health events. */
#ifndef LATTICE_CORE_HEALTH_EVENT_H
#define LATTICE_CORE_HEALTH_EVENT_H

#include <stdbool.h>

#include <lattice/health_event.h>

#include "base/arena.h"

enum {
    LATTICE__LONGEST_EVENT_NAME = 256,
    LATTICE__LONGEST_EVENT_TEXT = 1024,
    LATTICE__MOST_EVENT_ITEMS = 64, /* Of codes, of entities and of metadata. */
};

/* A deep copy of a caller's event, with no NULL text and the defaults filled in. Each control
 * character or malformed byte becomes '?'. Text and lists that pass the limits are cut, since a
 * wordy fault is still a fault. Fails with INVALID or NOMEM. */
lattice_status lattice__health_event_copy(struct lattice__arena *arena,
                                          const lattice_health_event *given,
                                          lattice_health_event *copy, lattice_error *error);

/* Whether two such copies differ in nothing but their message, metadata, id, time and count. */
bool lattice__health_event_repeats(const lattice_health_event *a, const lattice_health_event *b);

/* The value of the first pair with this key, or NULL. */
const char *lattice__health_pair_find(const lattice_health_pair *pairs, size_t count,
                                      const char *key);

/* Takes any case, and '-' for '_'. The error gives the nearest name. */
lattice_status lattice__health_action_parse(const char *text, uint32_t *action,
                                            lattice_error *error);

#endif
