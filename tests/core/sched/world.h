/* A small random cluster, kept both in plain arrays and in a scheduler. A set of nodes is a mask.
 */
#ifndef LATTICE_TESTS_SCHED_WORLD_H
#define LATTICE_TESTS_SCHED_WORLD_H

#include <lattice/scheduler.h>

#include "../../support/test.h"

enum {
    NODE_COUNT = 9,
    JOB_COUNT = 14,
    TENANT_COUNT = 3,
    ALL_NODES = (1 << NODE_COUNT) - 1,
};

/* Check's own assertions write to a file each time that they pass, which is too slow here. */
#define require(world, condition) require_in(world, condition, #condition)

struct world_node {
    bool exists;
    lattice_availability availability;
    unsigned topology, conformance; /* Conformance 0: none. */
    unsigned gpus, features;        /* Features are bits. */
    unsigned suspect_gpus, held_gpus;
    unsigned tier; /* From 1, the best; 0: it has no score. */
};

struct world_job {
    bool exists, is_running, is_held;
    unsigned tenant, min_nodes, max_nodes, gpus;
    unsigned any_feature; /* It needs one of these, unless there is none. */
    unsigned required, excluded, nodes;
    uint64_t submit_ms, begin_ms, limit_ms, start_ms;
};

struct world {
    unsigned number;
    bool is_plain; /* No job has a constraint. */
    bool has_trust;
    bool is_easy; /* Jobs go in the order of submission, not by score. */
    uint64_t seed, now_ms;
    struct world_node nodes[NODE_COUNT];
    struct world_job jobs[JOB_COUNT]; /* By id. */
    unsigned quotas[TENANT_COUNT];
    lattice_scheduler *scheduler;
};

struct decisions {
    size_t count;
    struct {
        unsigned id, nodes;
    } placed[JOB_COUNT];
};

/* The same number gives the same world, which then changes in the same way. */
void create_world(struct world *world, unsigned number);
/* Lets time pass, and makes a few changes or none. */
void change_world(struct world *world);
/* Steps the scheduler. The arrays learn of each placement through start_job(). */
struct decisions step_world(struct world *world);
void start_job(struct world *world, unsigned id, unsigned nodes);

void require_in(const struct world *world, bool holds, const char *condition);
unsigned mask_of(const char *const *names, size_t count);

static inline unsigned count_of(unsigned nodes)
{
    return (unsigned)__builtin_popcount(nodes);
}

#endif
