/* The leader's half of what it and a node's agent tell each other. */
#ifndef LATTICE_CORE_CONTROL_ASSIGNMENT_H
#define LATTICE_CORE_CONTROL_ASSIGNMENT_H

#include "core/control/controller.h"

/* Everything that should be on a node. */
struct lattice__node_plan {
    PB(Assignments) message;
    /* If not NULL, the caller adds this job's launch to `launching`. */
    const struct lattice__allocation *to_launch;
    PB(Assignment) *launching;
    bool has_more; /* Another job is to be launched, by the next plan. */
};

/* It follows from the state alone, so it can be sent at any time and any number of times.
 * `*launched` tells what the connection has carried, and is 0 on a new one. Lack of memory sets
 * `arena->failed`. */
struct lattice__node_plan lattice__node_plan_make(struct lattice__arena *arena,
                                                  const lattice_state *state,
                                                  const struct lattice__node *node,
                                                  uint64_t raft_index, uint64_t *launched);

/* Proposes what a report says, unless that is committed already. */
lattice_status lattice__report_propose(const lattice_state *state,
                                       const struct lattice__proposer *proposer, const char *node,
                                       const PB(Report) *report, lattice_error *error);
/* The same, unless it only tells of progress, or is not from the attempt's first node. */
lattice_status lattice__checkpoint_report_propose(const lattice_state *state,
                                                  const struct lattice__proposer *proposer,
                                                  const char *node,
                                                  const PB(CheckpointReport) *report,
                                                  lattice_error *error);
/* Both, for all of a hello's. Call it before its registration is proposed, since a new
 * incarnation counts what is unreported as lost; and again once that is committed, since after a
 * restore the state learns from it of attempts. */
lattice_status lattice__hello_propose_reports(const lattice_state *state,
                                              const struct lattice__proposer *proposer,
                                              const PB(Hello) *hello, lattice_error *error);
/* Fills `registration`, which borrows from the hello. False if it would change nothing. */
bool lattice__hello_needs_registration(const lattice_state *state, const PB(Hello) *hello,
                                       PB(Register) *registration);

#endif
