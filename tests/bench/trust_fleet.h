/* A simulated fleet that probes on the default schedule, and runs what a real engine orders. */
#ifndef LATTICE_TESTS_BENCH_TRUST_FLEET_H
#define LATTICE_TESTS_BENCH_TRUST_FLEET_H

#include <lattice/trust.h>

#define MINUTE_MS UINT64_C(60000)
#define HOUR_MS (60 * MINUTE_MS)
#define DAY_MS (24 * HOUR_MS)
#define BACKGROUND_RATE 1e-6

enum {
    FLEET_SIZE = 10000,
    UNITS = 132,
};

extern const uint64_t periods_ms[LATTICE_PROBE_COUNT + 1];

struct fault {
    double rate; /* 0: none. */
    uint64_t onset_ms;
    bool is_on_all_probes; /* Else on FMA. */
    bool is_on_all_units;
    uint32_t most_failures; /* Scheduled ones, after which a probe is no longer run. 0: no limit. */
};

struct fleet;

struct fleet_watcher {
    /* Returns whether to replace the card. */
    bool (*on_quarantine)(void *userdata, const struct fault *fault, const lattice_belief *belief);
    void *userdata;
};

struct fleet *fleet_new(uint64_t seed, struct fleet_watcher watcher);
void fleet_free(struct fleet *fleet);
void fleet_run_until(struct fleet *fleet, uint64_t end_ms);
/* From now on. False if the card already has one. */
bool fleet_add_fault(struct fleet *fleet, size_t slot, struct fault fault);
/* How many cards have failed three scheduled runs of one probe in a row. */
size_t fleet_count_thrice_failed(const struct fleet *fleet, bool with_fault);

uint64_t draw(uint64_t *seed);
/* How many runs pass before one fails. */
uint64_t draw_passes(uint64_t *seed, double rate);

#endif
