#ifndef LATTICE_CORE_CHECKPOINT_MODEL_H
#define LATTICE_CORE_CHECKPOINT_MODEL_H

#include <lattice/broker.h>

#include "base/list.h"
#include "base/map.h"

#define HOUR_MS 3.6e6

/* Nodes of one cohort are taken to fail equally often. The first few go by the time since a node's
 * last fault, since faults come in runs. */
enum {
    AGE_COHORTS = 5,
    SPOTLESS_COHORT = AGE_COHORTS,
    SUSPECT_COHORT,
    COHORT_COUNT,
};

/* Both fade, so that the broker follows a fleet that changes. */
struct record {
    double faults, node_hours;
};

struct watched_node {
    struct lattice__list link;
    lattice_broker_condition condition;
    bool has_failed;
    uint64_t served_ms;  /* In service since its last fault. */
    uint64_t counted_ms; /* Its time up to this is in the records. */
    char name[];
};

struct lattice_broker {
    lattice_broker_options options;
    struct lattice__list nodes;
    struct lattice__map nodes_by_name;
    struct record records[COHORT_COUNT];
    double rates[COHORT_COUNT];
    uint64_t stepped_ms;
};

void lattice__broker_update_rates(lattice_broker *broker);

#endif
