/* One trace and one replay of it, which are released after each test. */
#ifndef LATTICE_TESTS_REPLAY_FIXTURE_H
#define LATTICE_TESTS_REPLAY_FIXTURE_H

#include "../../support/test.h"

#include <lattice/replay.h>

#define SECONDS(count) ((count)*UINT64_C(1000))
#define MINUTES(count) SECONDS((count)*60)
#define HOURS(count) MINUTES((count)*60)

#define INPUT(text) \
    (&(lattice_replay_input){ sizeof(lattice_replay_input), "input", text, strlen(text) })
/* These take the members of a lattice_trace_job and of lattice_replay_options. */
#define add_job(...)                                                                   \
    assert_ok(lattice_trace_add_job(                                                   \
        trace, &(lattice_trace_job){ .size = sizeof(lattice_trace_job), __VA_ARGS__ }, \
        &last_error))
#define run(...) \
    run_with(&(lattice_replay_options){ .size = sizeof(lattice_replay_options), __VA_ARGS__ })

#define assert_measure(name, expected)                                                            \
    ck_assert_double_eq_tol(lattice_replay_get_measure(replay, LATTICE_MEASURE_##name), expected, \
                            1e-6)

extern lattice_trace *trace;
extern lattice_replay *replay;

void use_fixture(TCase *tests);
/* Each replaces the trace, or the replay. */
void start_trace(uint64_t nodes);
void read_trace(const char *text);
void run_with(const lattice_replay_options *options);

const lattice_replay_job *outcome_of(const char *id);
uint64_t rows_skipped(const char *cause);
/* Lent until the next call. */
const char *report(lattice_replay_report kind);

#endif
