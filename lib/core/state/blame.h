/* Job or node: which failures are a node's, and what follows for the job. */
#ifndef LATTICE_CORE_STATE_BLAME_H
#define LATTICE_CORE_STATE_BLAME_H

#include "core/state/model.h"

enum {
    LATTICE__MOST_FAILED_PREFLIGHTS = 8
};

/* Why health holds a node. Each may be NULL. */
struct lattice__fault {
    const PB(Hold) *hold;
    const PB(StoredHealth) *health;
};

struct lattice__fault lattice__node_fault(const struct lattice__node *node);

static inline bool lattice__fault_breaks_jobs(struct lattice__fault fault)
{
    return fault.hold && !(fault.health && fault.health->harmless);
}

static inline bool lattice__cause_is_own(PB(Cause) cause)
{
    return cause == PB_ENUM(CAUSE, EXIT_CODE) || cause == PB_ENUM(CAUSE, SIGNAL);
}

static inline bool lattice__cause_is_hardware(PB(Cause) cause)
{
    return cause == PB_ENUM(CAUSE, NODE_FAILURE) || cause == PB_ENUM(CAUSE, GPU_QUARANTINED) ||
           cause == PB_ENUM(CAUSE, PREFLIGHT_FAILED);
}

/* Whether it comes with a `failed_node`. A prologue may have failed through the job's own image or
 * data, so that is held against neither. */
static inline bool lattice__cause_has_node(PB(Cause) cause)
{
    return lattice__cause_is_hardware(cause) || cause == PB_ENUM(CAUSE, PROLOGUE_FAILED);
}

/* The node to blame if the attempt that a report ends turns out to have failed. */
struct lattice__culprit {
    uint32_t index; /* Into the job's nodes. */
    char *reason;   /* NULL if there is none. Release it with lattice_free(). */
};
/* These three return false when memory runs out. */
bool lattice__culprit_find(const lattice_state *state, const struct lattice__allocation *job,
                           const PB(Outcome) *outcome, uint64_t time_ms,
                           struct lattice__culprit *culprit);
/* Has a job that waits again keep off the nodes that failed it. It can be repeated. */
bool lattice__job_avoid_failed(lattice_state *state, struct lattice__allocation *job);
bool lattice__job_avoid(lattice_state *state, struct lattice__allocation *job, char *const *nodes,
                        size_t count);
/* It has been released, and so starts afresh. */
void lattice__job_forgive(lattice_state *state, struct lattice__allocation *job);

/* What a health update does to jobs: it writes off those that a newly found fault had failed, and
 * holds its suspects. Start with it zeroed, and clear it either way. */
struct lattice__verdicts {
    struct lattice__job_verdict *items;
    size_t count, capacity;
};
/* `faults` maps the names of nodes to them. False when memory runs out. */
bool lattice__verdicts_prepare(const lattice_state *state, const struct lattice__map *faults,
                               const PB(HealthUpdate) *update, uint64_t time_ms,
                               struct lattice__verdicts *verdicts);
void lattice__verdicts_carry_out(lattice_state *state, struct lattice__verdicts *verdicts);
void lattice__verdicts_clear(struct lattice__verdicts *verdicts);

#endif
