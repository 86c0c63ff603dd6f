#ifndef LATTICE_TESTS_SYSTEM_PROBE_FIXTURE_H
#define LATTICE_TESTS_SYSTEM_PROBE_FIXTURE_H

#include <lattice/probe.h>

#include "../../support/test.h"

extern lattice_prober *prober;

/* In place of the one before. */
void open_prober(lattice_prober_options options);
void close_prober(void);

void start_run(size_t device, lattice_probe_request request);
/* These wait on the descriptor. */
const lattice_probe_result *next_result(void);
void wait_until_released(size_t device);
/* Both, on device 0. */
const lattice_probe_result *run_probe(lattice_probe_request request);

#define REQUEST(...) ((lattice_probe_request){ sizeof(lattice_probe_request), __VA_ARGS__ })
#define assert_outcome(result, expected)                                        \
    ck_assert_msg((result)->outcome == LATTICE_PROBE_##expected, "%s: %s (%s)", \
                  lattice_probe_name((result)->probe),                          \
                  lattice_probe_outcome_name((result)->outcome), (result)->detail)

/* The one unit that did not pass; -1 if all did, and -2 if several did not. */
long wrong_unit(const lattice_probe_result *result);

#endif
