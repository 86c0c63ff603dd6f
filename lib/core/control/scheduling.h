/* Keeps a scheduler in step with the state, and proposes its placements. Its clock is the wall's.
 * After any failure it no longer mirrors the state, and can only be closed. */
#ifndef LATTICE_CORE_CONTROL_SCHEDULING_H
#define LATTICE_CORE_CONTROL_SCHEDULING_H

#include "core/control/liveness.h"

/* Set the first three members and zero the rest. */
struct lattice__scheduling {
    const lattice_state *state;
    const struct lattice__liveness *liveness;
    struct lattice__proposer proposer;

    lattice_scheduler *scheduler;
    uint64_t paused_until_ms;
};

lattice_status lattice__scheduling_open(struct lattice__scheduling *scheduling,
                                        const lattice_cost_weights *weights, lattice_error *error);
void lattice__scheduling_close(struct lattice__scheduling *scheduling);

lattice_status lattice__scheduling_on_event(struct lattice__scheduling *scheduling,
                                            const lattice_event *event, lattice_error *error);
/* The node's agent has come or gone. */
void lattice__scheduling_on_connection(struct lattice__scheduling *scheduling, const char *node);
/* The state refused a start, since a command that was ahead of it changed things. */
void lattice__scheduling_on_refused(struct lattice__scheduling *scheduling, uint64_t id,
                                    uint64_t now_ms);

lattice_status lattice__scheduling_step(struct lattice__scheduling *scheduling, uint64_t now_ms,
                                        lattice_error *error);
uint64_t lattice__scheduling_get_deadline_ms(const struct lattice__scheduling *scheduling);

/* Adds to a Pending job's view why it waits. Lack of memory sets `arena->failed`. */
void lattice__scheduling_explain(struct lattice__scheduling *scheduling,
                                 struct lattice__arena *arena, PB(Allocation) *view);

/* A spec as the scheduler takes it. It borrows from the spec. */
struct lattice__demand {
    lattice_scheduler_job job;
    char **features, **required, **excluded;
    size_t required_count;
};
lattice_status lattice__demand_read(struct lattice__demand *demand, const PB(AllocationSpec) *spec,
                                    lattice_error *error);
void lattice__demand_clear(struct lattice__demand *demand);
#define lattice__demand_clear_at_exit lattice__demand_clear

#endif
