/* An engine with a clock. GPU 1 is "n1:0", and each node has four, in two link groups. */
#ifndef LATTICE_TESTS_TRUST_FIXTURE_H
#define LATTICE_TESTS_TRUST_FIXTURE_H

#include <lattice/trust.h>

#include "../../support/test.h"

#define MINUTES(count) (UINT64_C(60000) * (count))
#define HOURS(count) (60 * MINUTES(count))
#define DAYS(count) (24 * HOURS(count))
#define START_MS DAYS(100)
#define FMA LATTICE_PROBE_FMA
#define TENSOR LATTICE_PROBE_TENSOR

extern lattice_trust *trust;
extern uint64_t now_ms;

#define start(gpus, ...) \
    start_with(gpus, (lattice_trust_options){ .size = sizeof(lattice_trust_options), __VA_ARGS__ })
void start_with(uint32_t gpus, lattice_trust_options options);
void stop(void);
void describe(lattice_trust *engine, lattice_gpu gpu, const char *fingerprint);
void wait_for(uint64_t ms);

/* A pass, now, unless it says otherwise. */
#define run(number, ...) give((lattice_trust_result){ .gpu = (number), __VA_ARGS__ })
void give(lattice_trust_result result);
void strike(lattice_gpu gpu, lattice_probe probe, uint32_t unit);
void convict(lattice_gpu gpu, lattice_probe probe);
/* On every unit of the FMA probe. */
void fail_wholly(lattice_gpu gpu, lattice_purpose purpose, uint64_t seed);
void pass_orders(lattice_gpu gpu);
lattice_status act(lattice_gpu gpu, lattice_trust_action action);
/* Replaces what is known of the GPU with its saved part. */
void save_and_restore(lattice_gpu gpu);

const lattice_belief *belief(lattice_gpu gpu);
/* Zeroed if there is none. */
lattice_trust_order order_of(lattice_gpu gpu, lattice_purpose purpose, uint32_t probe);
size_t count_orders(lattice_gpu gpu);
/* Takes them all. Their texts are then in `event_texts`. */
size_t take_events(lattice_trust_event_kind kind);
extern char event_texts[4096];
const char *account(lattice_gpu gpu);

#define assert_state(gpu, name) ck_assert_str_eq(lattice_trust_state_name(belief(gpu)->state), name)

#endif
