/* What each node runs, what it should run, and whether the two differ. The state works out drift
 * itself, after any command that bears on it; time-outs, staleness and holds are the leader's. */
#ifndef LATTICE_CORE_STATE_CONFORMANCE_H
#define LATTICE_CORE_STATE_CONFORMANCE_H

#include "core/state/policy.h"

#define LATTICE__DRIFT_HOLD "drift"

enum {
    LATTICE__MOST_STORED_COMPONENTS = 256,
    LATTICE__LONGEST_STORED_COMPONENT = 256, /* Its name, and its value. */
    LATTICE__MOST_BASELINES = 256,
};

/* Stored once, for as long as a node or a baseline has it. */
struct lattice__stored_fingerprint {
    struct lattice__list link;
    size_t references;
    PB(StoredFingerprint) *is;
};

struct lattice__baseline {
    struct lattice__list link;
    PB(StoredBaseline) *is;
    struct lattice__stored_fingerprint *fingerprint;
    struct lattice__node_set nodes;
};

/* A node's part. */
struct lattice__conformance {
    struct lattice__list unreviewed_link;
    struct lattice__stored_fingerprint *fingerprint; /* NULL until the first. */
    uint64_t changed_ms;
    uint64_t drifted_since_ms; /* 0: it has not. Going stale does not end it. */
    bool is_stale;
};

struct lattice__conformance_records {
    struct lattice__map fingerprints_by_hash;
    struct lattice__list fingerprints, baselines; /* Each in the order of storing. */
    struct lattice__list unreviewed;              /* Nodes whose drift is still to be worked out, */
    uint64_t unreviewed_ms;                       /* as of this time. */
};

struct lattice__node;

/* Fails for one that the state would refuse. */
lattice_status lattice__fingerprint_sort_and_check(PB(StoredFingerprint) *fingerprint,
                                                   lattice_error *error);
/* These two return NULL for what is not there. */
struct lattice__stored_fingerprint *lattice__state_fingerprint(const lattice_state *state,
                                                               const char *hash);
const struct lattice__baseline *lattice__node_baseline(const lattice_state *state,
                                                       const struct lattice__node *node);
/* Empty if it is unknown or stale. */
char *lattice__node_fingerprint(const struct lattice__node *node);
/* It borrows from the state. */
PB(NodeConformance) lattice__conformance_view(const lattice_state *state,
                                              const struct lattice__node *node);

/* One component in which two fingerprints differ. A value is NULL where it is absent. */
struct lattice__difference {
    const char *name, *expected, *actual;
    size_t in_expected, in_actual; /* How far the search has come. */
};
/* Gives each in turn, by name, and then false. Start with `difference` zeroed. */
bool lattice__difference_next(const PB(StoredFingerprint) *expected,
                              const PB(StoredFingerprint) *actual,
                              struct lattice__difference *difference);
/* Appends the first few, as in "gpu.driver is 550.90, not 550.54". */
void lattice__differences_describe(const PB(StoredFingerprint) *expected,
                                   const PB(StoredFingerprint) *actual,
                                   struct lattice__buffer *text);

#endif
