/* The keys and values of a job. */
#ifndef LATTICE_CORE_PMI_STORE_H
#define LATTICE_CORE_PMI_STORE_H

#include <lattice/error.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/map.h"

enum lattice__pmi_scope {
    LATTICE__PMI_JOB_SCOPE,
    LATTICE__PMI_NODE_SCOPE,
};

/* A pair is a key and a value, each ended by a NUL. A call that fails changes nothing. */
struct lattice__pmi_store {
    size_t used_bytes, limit_bytes;
    struct lattice__arena pairs;
    struct lattice__map scopes[2];
    struct lattice__buffer news; /* The job's pairs that no fence has carried yet. */
};

lattice_status lattice__pmi_store_put(struct lattice__pmi_store *store,
                                      enum lattice__pmi_scope scope, const char *key,
                                      const char *value, lattice_error *error);
/* Adds pairs from a fence. */
lattice_status lattice__pmi_store_merge(struct lattice__pmi_store *store, const char *pairs,
                                        size_t size, lattice_error *error);
const char *lattice__pmi_store_get(const struct lattice__pmi_store *store,
                                   enum lattice__pmi_scope scope, const char *key);
void lattice__pmi_store_clear(struct lattice__pmi_store *store);

#endif
