#ifndef LATTICE_CORE_BROKER_MODEL_H
#define LATTICE_CORE_BROKER_MODEL_H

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

/* Faults also come in runs across the fleet, so each span of time since the last has a record. */
enum {
    LULL_COUNT = 5
};

/* Both fade, so that the broker follows a fleet that changes. */
struct record {
    double faults;
    double
        exposure; /* A cohort's node-hours, or the faults that the cohorts foretold for a lull. */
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
    struct record records[COHORT_COUNT], lulls[LULL_COUNT];
    double rates[COHORT_COUNT]; /* Before the lull is allowed for. */
    double lull_factor;
    uint64_t stepped_ms, last_fault_ms;
};

void lattice__broker_update_rates(lattice_broker *broker);

#endif
