/* A node whose devices and server are scripted. Time moves only to a result or to a deadline. */
#ifndef LATTICE_TESTS_CORE_PROBING_FIXTURE_H
#define LATTICE_TESTS_CORE_PROBING_FIXTURE_H

#include "../../support/test.h"
#include "core/probing/probing.h"

#define SECONDS(count) ((uint64_t)(count)*1000)
#define MINUTES(count) SECONDS((count)*60)
#define FOR(PURPOSE_NAME) PB_ENUM(PURPOSE, PURPOSE_NAME)

enum {
    GPUS = 4,
    ANY = -1,
};

struct device {
    uint64_t run_ms, release_ms; /* How long these take. */
    lattice_probe_outcome outcome;
    const char *refusal;
    bool is_running, is_taken;
    uint64_t end_ms, released_ms;
};

struct started {
    size_t gpu;
    struct lattice__run run;
    bool was_prepared, was_cancelled;
};

extern struct lattice__probing probing;
extern struct device devices[GPUS];
extern struct started started[];
extern size_t started_count, prepared_count, warning_count;
extern PB(ProbePlan) plan;
extern PB(GpuPlan) gpu_plans[GPUS];
/* What the server has been sent: the last report on each GPU, and every finding. */
extern PB(GpuReport) *reported[GPUS];
extern PB(Finding) *findings[];
extern size_t report_count, finding_count;

/* These leave a node that has no plan yet. */
void open_node(void);
void close_node(void);
void restart_node(void);

void send_plan(void);
/* With periods so long that only the first runs come, which are then over and forgotten. */
void settle(void);
PB(ProbeOrder) *add_order(size_t gpu, PB(Purpose) purpose, int probe, uint64_t seed, uint64_t runs);
void pass_time(uint64_t ms);
size_t count_runs(int gpu, int purpose, int probe);

/* A job on the first `gpu_count` GPUs, which wants to start. */
struct lattice__visit *arrive(size_t gpu_count, bool opts_out);
/* Returns how long that took. */
uint64_t await_phase(const struct lattice__visit *visit, enum lattice__visit_phase phase);
/* Ends the job, and gives what it has for one GPU. */
const PB(GpuCoverage) *coverage_of(struct lattice__visit *visit, size_t gpu);
/* Adds up those of one purpose. */
PB(ProbeTally) sum_of(PB(ProbeTally) *const *tallies, size_t count, PB(Purpose) purpose);

#endif
