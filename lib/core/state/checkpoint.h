/* A job's checkpoints: the request that it has to answer, and which one it may resume from. */
#ifndef LATTICE_CORE_STATE_CHECKPOINT_H
#define LATTICE_CORE_STATE_CHECKPOINT_H

#include <lattice/state.h>

#include "core/message/message.h"

/* Of their entries in the ledger, by which its index finds a job's. */
#define LATTICE__CHECKPOINT_ACTION "JobCheckpointed"
#define LATTICE__NEVER_EXPOSED UINT64_MAX

enum {
    LATTICE__MOST_KEPT_CHECKPOINTS = 64
};

struct lattice__allocation;

/* checkpoint.c */

bool lattice__spec_makes_checkpoints(const PB(AllocationSpec) *spec);
/* With its strategy, protocol, signal and timeout filled in. Only for one that makes any. */
PB(CheckpointSpec) lattice__checkpoint_spec(const lattice_state *state,
                                            const PB(AllocationSpec) *spec);
/* Whether it has a request to answer. */
bool lattice__job_owes_checkpoint(const struct lattice__allocation *job);
/* Whether it is stopped once it has answered, and so is shown as Checkpointing. */
bool lattice__job_stops_after_checkpoint(const struct lattice__allocation *job);
bool lattice__job_lacks_storage(const struct lattice__allocation *job);
/* Until its outage is overdue. Meanwhile, only a claim or a reservation can preempt it. */
bool lattice__job_awaits_storage(const struct lattice__allocation *job);
/* Whether the retention has passed since it ended. */
bool lattice__job_checkpoints_have_expired(const lattice_state *state,
                                           const struct lattice__allocation *job, uint64_t now_ms);
/* The last that is kept, or NULL. */
PB(Checkpoint) *lattice__job_last_checkpoint(const struct lattice__allocation *job);

/* lineage.c. These also take a job that is borrowed from the ledger. */

/* From when on the job's checkpoints hold what a GPU computed between `since_ms` and `until_ms`
 * (0: now), in any attempt that they descend from; or LATTICE__NEVER_EXPOSED. */
uint64_t lattice__job_exposed_ms(const struct lattice__allocation *job, const char *uuid,
                                 uint64_t since_ms, uint64_t until_ms);
/* The same for every fault window of every GPU. */
uint64_t lattice__job_first_exposed_ms(const lattice_state *state,
                                       const struct lattice__allocation *job);
/* The same, also for GPUs that only show signs of a fault. */
uint64_t lattice__job_first_doubted_ms(const lattice_state *state,
                                       const struct lattice__allocation *job);
/* For any that the job has made, also one that is no longer kept. */
bool lattice__checkpoint_is_exposed(const struct lattice__allocation *job,
                                    const PB(Checkpoint) *checkpoint, uint64_t exposed_ms);
/* Of a line of descent, such as a job's kept ones. NULL if all are exposed. */
PB(Checkpoint) *lattice__last_unexposed(PB(Checkpoint) *const *checkpoints, size_t count,
                                        uint64_t exposed_ms);
/* What it would resume from if it started now, or NULL. */
PB(Checkpoint) *lattice__job_resume_point(const lattice_state *state,
                                          const struct lattice__allocation *job);

#endif
