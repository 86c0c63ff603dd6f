/* What the files of this folder share. */
#ifndef LATTICE_CORE_PROBING_PARTS_H
#define LATTICE_CORE_PROBING_PARTS_H

#include "core/probing/probing.h"

static inline size_t index_of(const struct lattice__probing *probing,
                              const struct lattice__probed_gpu *gpu)
{
    return (size_t)(gpu - probing->gpus);
}

static inline bool is_held(const struct lattice__probed_gpu *gpu)
{
    return gpu->state >= PB_ENUM(TRUST_STATE, QUARANTINED);
}

static inline bool is_around_job(PB(Purpose) purpose)
{
    return purpose == PB_ENUM(PURPOSE, BEFORE_JOB) || purpose == PB_ENUM(PURPOSE, AFTER_JOB);
}

/* Whether such runs go on for as long as their order is listed. */
static inline bool is_repeated(PB(Purpose) purpose, uint32_t probe)
{
    return probe && (purpose == PB_ENUM(PURPOSE, BURST) || purpose == PB_ENUM(PURPOSE, DEEP_TEST));
}

/* Whether a run leaves its order as it was. A deep test waits for the vendor's verdict, or for word
 * that there is none to be had. */
static inline bool must_be_retried(uint32_t probe, lattice_probe_outcome outcome)
{
    bool is_verdict = outcome == LATTICE_PROBE_PASSED || outcome == LATTICE_PROBE_MISMATCH;
    return probe ? outcome == LATTICE_PROBE_SKIPPED
                 : outcome != LATTICE_PROBE_SKIPPED && !is_verdict;
}

/* If it is not yet `time_ms`, asks for a step then. */
static inline bool has_come(struct lattice__probing *probing, uint64_t time_ms)
{
    if (time_ms > probing->now_ms)
        probing->deadline_ms = LESSER(probing->deadline_ms, time_ms);
    return time_ms <= probing->now_ms;
}

/* probing.c */

/* Never 0, and small enough for any reader of JSON. */
uint64_t lattice__probing_draw(struct lattice__probing *probing);
struct lattice__probed_gpu *lattice__probing_find(const struct lattice__probing *probing,
                                                  const char *uuid);
/* Why nothing may run on it, or NULL. */
const char *lattice__probing_why_not(const struct lattice__probing *probing,
                                     const struct lattice__probed_gpu *gpu);
void lattice__run_start(struct lattice__probing *probing, struct lattice__probed_gpu *gpu,
                        struct lattice__run run);
void lattice__run_cancel(struct lattice__probing *probing, struct lattice__probed_gpu *gpu);
/* Gives the device back, and says whether that is done. */
bool lattice__run_release(struct lattice__probing *probing, struct lattice__probed_gpu *gpu);

/* choice.c: starts what is due of the orders and the schedule. */
void lattice__probing_choose(struct lattice__probing *probing);

/* visit.c */

void lattice__visit_step(struct lattice__probing *probing, struct lattice__visit *visit);
void lattice__visits_count(struct lattice__probed_gpu *gpu, const PB(Finding) *run);

/* findings.c */

/* Keeps a run as a finding, or adds it to the totals. */
void lattice__findings_count(struct lattice__probing *probing, struct lattice__probed_gpu *gpu,
                             PB(Finding) *run);
void lattice__findings_forget(struct lattice__probing *probing, struct lattice__probed_gpu *gpu,
                              uint64_t committed_sequence);
bool lattice__findings_answer(const struct lattice__probed_gpu *gpu,
                              const struct lattice__order *order);

#endif
