/* An agent's decisions: the attempts that are on its node, and what to do about each. */
#ifndef LATTICE_CORE_CONTROL_ROSTER_H
#define LATTICE_CORE_CONTROL_ROSTER_H

#include "base/list.h"
#include "core/control/reconcile.h"
#include "core/message/message.h"

/* An attempt on this node. Its owner keeps `phase` and `outcome` up to date. */
struct lattice__duty {
    struct lattice__list link;
    uint64_t allocation;
    uint32_t attempt;
    enum lattice__phase phase;
    enum lattice__wish wish;
    bool has_walltime; /* The latest assignments gave the time limit in force: */
    uint64_t walltime_seconds;
    bool awaits_preflight; /* Of the job's other nodes. */
    PB(Outcome) outcome;
    PB(GpuCoverage) **coverage; /* For its report. */
    size_t coverage_count;
    bool is_reported;
    bool is_disowned;   /* Earlier assignments left it out, so no later one can mean it. */
    bool is_in_the_way; /* Of an assignment with the same numbers. */
};

struct lattice__roster;

struct lattice__roster_ops {
    /* Makes one, and adds it with lattice__roster_add(). NULL when memory runs out. */
    struct lattice__duty *(*make)(struct lattice__roster *roster, uint64_t allocation,
                                  uint32_t attempt);
    void (*record)(struct lattice__duty *duty, PB(Launch) *launch);
    void (*start)(struct lattice__duty *duty);
    void (*stop)(struct lattice__duty *duty);
    /* It has never run. */
    void (*end)(struct lattice__duty *duty, PB(OutcomeKind) kind, const char *message);
    /* False if there is no server to tell, or it is too early. */
    bool (*report)(struct lattice__duty *duty, PB(Report) *report);
    /* Unlinks and frees it. If it was in the way, the agent has to connect anew. */
    void (*forget)(struct lattice__duty *duty);
};

/* Set `ops`, and zero the rest. */
struct lattice__roster {
    const struct lattice__roster_ops *ops;
    struct lattice__list duties;
    uint64_t epoch, index; /* Of the latest assignments. */
};

void lattice__roster_add(struct lattice__roster *roster, struct lattice__duty *duty,
                         uint64_t allocation, uint32_t attempt);
struct lattice__duty *lattice__roster_find(const struct lattice__roster *roster,
                                           uint64_t allocation, uint32_t attempt);
/* Fails with INVALID for assignments that are older than the last. Reconcile afterwards. */
lattice_status lattice__roster_assign(struct lattice__roster *roster,
                                      const PB(Assignments) *assignments, lattice_error *error);
/* Also call it after any change of phase. */
void lattice__roster_reconcile(struct lattice__roster *roster);
/* Adds the node's attempts and their reports. Lack of memory sets `arena->failed`. */
void lattice__roster_describe(struct lattice__roster *roster, struct lattice__arena *arena,
                              PB(Hello) *hello);

#endif
