/* The leader's half of what it and a node's agent tell each other. */
#ifndef LATTICE_CORE_CONTROL_ASSIGNMENT_H
#define LATTICE_CORE_CONTROL_ASSIGNMENT_H

#include "core/control/controller.h"

/* What one connection to an agent has carried. Zeroed, it is a new one. */
struct lattice__launched {
    uint64_t allocation;
    uint32_t attempt;
};

/* Everything that should be on a node. `message` points into the struct, so it must not move. */
struct lattice__node_plan {
    PB(Assignments) message;
    PB(Assignment) assignment, *list;
    const struct lattice__allocation *to_launch; /* If not NULL, the caller adds its launch. */
};
/* It follows from the state alone, so it can be sent at any time and any number of times. */
void lattice__node_plan_make(struct lattice__node_plan *plan, const lattice_state *state,
                             const struct lattice__node *node, uint64_t raft_index,
                             struct lattice__launched *launched);

/* Proposes what a report says, unless that is committed already. */
lattice_status lattice__report_propose(const lattice_state *state,
                                       const struct lattice__proposer *proposer, const char *node,
                                       const PB(Report) *report, lattice_error *error);
/* The same for all of a hello's. Call it before its registration is proposed, since a new
 * incarnation counts what is unreported as lost; and again once that is committed, since after a
 * restore the state learns from it of attempts. */
lattice_status lattice__hello_propose_reports(const lattice_state *state,
                                              const struct lattice__proposer *proposer,
                                              const PB(Hello) *hello, lattice_error *error);
/* Fills `registration`, which borrows from the hello. False if it would change nothing. */
bool lattice__hello_needs_registration(const lattice_state *state, const PB(Hello) *hello,
                                       PB(Register) *registration);

#endif
