/* The part of apply.h that is about checkpoints, services, data and network domains. */
#ifndef LATTICE_CORE_STATE_APPLY_WORKLOAD_H
#define LATTICE_CORE_STATE_APPLY_WORKLOAD_H

#include "core/state/model.h"

/* checkpoint.c */

static inline bool lattice__preemption_is_forced(PB(PreemptionReason) reason)
{
    return reason == PB_ENUM(PREEMPTION_REASON, CLAIM) ||
           reason == PB_ENUM(PREEMPTION_REASON, RESERVATION);
}

/* It was to be stopped after a checkpoint, and is stopped without. */
static inline bool lattice__cause_is_unsaved(PB(Cause) cause)
{
    return cause == PB_ENUM(CAUSE, CHECKPOINT_TIMEOUT) ||
           cause == PB_ENUM(CAUSE, CHECKPOINT_UNAVAILABLE);
}

/* As lattice__job_stop(), but after a checkpoint if the job makes any. */
void lattice__job_stop_gently(lattice_state *state, struct lattice__allocation *job,
                              PB(Cause) cause, PB(CheckpointReason) reason, uint64_t time_ms);
/* If it was to be stopped after a checkpoint, it is stopped now. */
void lattice__job_stop_waiting(lattice_state *state, struct lattice__allocation *job);
lattice_status lattice__apply_ask_checkpoint(lattice_state *state, const PB(AskCheckpoint) *request,
                                             uint64_t time_ms, uint64_t *number,
                                             lattice_error *error);
lattice_status lattice__apply_note_checkpoint(lattice_state *state,
                                              const PB(CheckpointReport) *report, uint64_t time_ms,
                                              lattice_error *error);

/* lineage.c. The first two give a clone for the job to have next, or NULL when memory runs out. */
PB(StoredCheckpoints) *lattice__checkpoints_for_start(const lattice_state *state,
                                                      const struct lattice__allocation *job);
PB(StoredCheckpoints) *lattice__checkpoints_after_span(const struct lattice__allocation *job,
                                                       uint64_t time_ms);
/* Accepts NULL. */
bool lattice__checkpoints_are_whole(const PB(StoredCheckpoints) *all);

/* restart.c, for a job whose attempt has just ended and got its cause. */
void lattice__job_count_ending(struct lattice__allocation *job);
bool lattice__job_has_failed_too_many_preflights(const struct lattice__allocation *job);
bool lattice__job_may_requeue(const lattice_state *state, const struct lattice__allocation *job);
void lattice__service_plan_restart(const lattice_state *state, struct lattice__allocation *job,
                                   uint64_t time_ms);
/* For one that goes on, after one of its replicas has failed. */
void lattice__service_back_off(const lattice_state *state, struct lattice__allocation *job,
                               uint64_t time_ms);

/* scaling.c */

/* False, changing nothing, if the job cannot go on without that node. */
bool lattice__replica_leave(lattice_state *state, struct lattice__allocation *job, const char *node,
                            bool has_failed);
bool lattice__node_is_leaving(const lattice_state *state, const struct lattice__allocation *job,
                              const char *node);
/* Takes leaving nodes off their jobs' lists. False when memory runs out; it can be called again. */
bool lattice__shrink_jobs(lattice_state *state);
lattice_status lattice__apply_scale(lattice_state *state, const PB(Scale) *scale, uint64_t time_ms,
                                    lattice_error *error);
lattice_status lattice__apply_grow(lattice_state *state, const PB(Grow) *grow, uint64_t time_ms,
                                   lattice_error *error);
lattice_status lattice__apply_shrink(lattice_state *state, const PB(Shrink) *shrink,
                                     lattice_error *error);

/* staging.c */
lattice_status lattice__apply_set_staging(lattice_state *state, const PB(StagingChange) *change,
                                          lattice_error *error);
/* The job has been released, so staging that was given up is tried again. */
void lattice__staging_retry(lattice_state *state, const struct lattice__allocation *job);

/* domain.c */
lattice_status lattice__domain_add(lattice_state *state, const PB(StoredDomain) *stored,
                                   lattice_error *error);
void lattice__domain_free(struct lattice__records *records, struct lattice__domain *domain);
void lattice__domain_note_change(struct lattice__domain *domain);
/* The settings may have changed. */
void lattice__domains_recount(struct lattice__records *records);
/* After each command: starts graces, frees private domains, and holds or lets go who waits. */
void lattice__domains_settle(lattice_state *state);
/* These two give the job a domain if it should have one by then. Leaving undoes them. */
lattice_status lattice__job_join_at_submission(lattice_state *state,
                                               struct lattice__allocation *job,
                                               lattice_error *error);
lattice_status lattice__job_join_at_start(lattice_state *state, struct lattice__allocation *job,
                                          size_t node_count, uint64_t time_ms,
                                          lattice_error *error);
void lattice__job_enter_domain(struct lattice__allocation *job, struct lattice__domain *domain);
void lattice__job_leave_domain(struct lattice__records *records, struct lattice__allocation *job);
bool lattice__job_must_await_vni(const lattice_state *state, const struct lattice__allocation *job);
lattice_status lattice__apply_change_domain(lattice_state *state, const PB(DomainChange) *change,
                                            uint64_t time_ms, lattice_error *error);

/* address.c. The first two do nothing without a domain, and the second needs the first. */
lattice_status lattice__addresses_reserve(struct lattice__domain *domain, size_t count,
                                          lattice_error *error);
void lattice__address_give(struct lattice__domain *domain, const struct lattice__node *node,
                           struct lattice__occupant *occupant);
void lattice__address_release(struct lattice__occupant *occupant);
lattice_status lattice__address_restore(const lattice_state *state,
                                        const struct lattice__node *node,
                                        struct lattice__occupant *occupant, lattice_error *error);

#endif
