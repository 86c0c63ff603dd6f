/* One actuator, as the server runs it. */
#ifndef LATTICE_SERVICE_SERVER_ENVOY_H
#define LATTICE_SERVICE_SERVER_ENVOY_H

#include <lattice/actuator.h>

#include "service/server/server.h"
#include "system/os/worker.h"

struct lattice__node_verdict {
    lattice_actuator_verdict verdict;
    uint64_t order_id; /* That stood when the verdict was taken, or 0. */
    lattice_actuator_report report;
};

/* The verdicts of one moment, and then what came of them. */
struct lattice__site_round {
    struct lattice__arena arena;
    struct lattice__node_verdict *entries;
    lattice_actuator_verdict *verdicts;
    size_t count;
    struct lattice__map by_node;
};

struct lattice__envoy {
    struct lattice__server *server;
    const char *file, *scheduler;
    struct lattice__envoy *next;
    lattice_actuator *actuator;
    struct lattice__worker *worker;
    struct lattice__timer *timer;
    struct lattice__work work;
    int cancel_fd;

    struct lattice__site_round running, last;
    bool is_running;
    bool is_disowned; /* The round that runs began in an earlier time of leading. */
    bool is_outdated; /* A verdict has changed since it began. */
    uint64_t success_ms, retry_ms;
    lattice_error failure;
    char trouble[512];   /* That failure, or a node that it was not let close; else empty. */
    uint64_t trouble_ms; /* Since when it has had any, by the monotonic clock. */
};

/* NULL if the node was not in the round. */
static inline struct lattice__node_verdict *
lattice__verdict_on(const struct lattice__site_round *round, const char *node)
{
    return lattice__map_get_name(&round->by_node, node);
}

/* envoy_verdicts.c: from committed state alone. It has no report yet, and borrows from `arena`. */
struct lattice__node_verdict lattice__envoy_judge(const struct lattice__envoy *envoy,
                                                  struct lattice__arena *arena,
                                                  const struct lattice__node *node);

#endif
