/* What the tests of checkpoints, services, staging and domains share. Each starts with n1 to n4. */
#ifndef LATTICE_TESTS_CORE_STATE_WORKLOADS_H
#define LATTICE_TESTS_CORE_STATE_WORKLOADS_H

#include "fixture.h"

#include "core/control/assignment.h"
#include "core/control/launch.h"
#include "core/state/view.h"

#define assert_shown(id, NAME) ck_assert_int_eq(view(id).state, PB_ENUM(ALLOCATION_STATE, NAME))

extern lattice_state *state;

const struct lattice__allocation *job(uint64_t id);
/* These three are valid until the test ends. */
PB(Allocation) view(uint64_t id);
PB(Launch) launch_on(uint64_t id, const char *node);
PB(Assignment) *assignment_on(const char *node);
/* Each of these must be accepted. `outcome` is the members of one. */
void configure(const char *settings);
void report(uint64_t id, const char *node, const char *outcome, int time_ms);

void add_checkpoint_tests(TCase *tests);
void add_service_tests(TCase *tests);
void add_domain_tests(TCase *tests);

#endif
