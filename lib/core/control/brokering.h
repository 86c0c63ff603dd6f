/* Runs a checkpoint broker on the state, and proposes the requests that it comes to. What the
 * engine has learnt is kept in a cursor. Its clock is the wall's. After any failure it can only be
 * closed. */
#ifndef LATTICE_CORE_CONTROL_BROKERING_H
#define LATTICE_CORE_CONTROL_BROKERING_H

#include <lattice/broker.h>
#include <lattice/scheduler.h>

#include "base/log.h"
#include "core/control/controller.h"
#include "lattice/v1/checkpoints.pb-c.h"

/* A running job that makes checkpoints. */
struct lattice__saver {
    struct lattice__list link;
    const struct lattice__allocation *job;
    uint64_t proposed_ms; /* Of a request that is not committed yet, or 0. */
    uint64_t alarmed_ms;  /* When it was last asked for its hardware's sake. */
    bool is_alarmed;      /* It is to be. */
};

/* Set the first four members and zero the rest. */
struct lattice__brokering {
    const lattice_state *state;
    lattice_scheduler *const *scheduler; /* What it points to may change. */
    struct lattice__proposer proposer;
    const struct lattice__log *log;

    lattice_broker *engine;
    struct lattice__map nodes; /* What hazards.c last saw of each, by name. */
    uint64_t stepped_ms, saved_ms, save_due_ms;

    struct lattice__list savers;
    struct lattice__map savers_by_id;
    struct lattice__map resumers; /* Live jobs that resume from another's checkpoint, by id. */
    uint64_t assessed_ms, due_ms;
    bool has_queue;        /* Some that are due wait their turn. */
    uint64_t outage_level; /* Of the alert, as it was last proposed. */
};

/* brokering.c */
lattice_status lattice__brokering_open(struct lattice__brokering *brokering, uint64_t now_ms,
                                       lattice_error *error);
void lattice__brokering_close(struct lattice__brokering *brokering);
lattice_status lattice__brokering_on_event(struct lattice__brokering *brokering,
                                           const lattice_event *event, uint64_t now_ms,
                                           lattice_error *error);
lattice_status lattice__brokering_step(struct lattice__brokering *brokering, uint64_t now_ms,
                                       lattice_error *error);
uint64_t lattice__brokering_get_deadline_ms(const struct lattice__brokering *brokering);
/* Brings the next assessment forward, as far as their number allows. */
void lattice__brokering_assess_by(struct lattice__brokering *brokering, uint64_t time_ms);
/* Whether a live job resumes from a checkpoint of job `id`. */
bool lattice__brokering_has_resumer(const struct lattice__brokering *brokering, uint64_t id);

/* appraisal.c */
/* Proposes the requests that are due, as far as the storage can take them. */
lattice_status lattice__appraise_all(struct lattice__brokering *brokering, uint64_t now_ms,
                                     lattice_error *error);
/* When a job with a short time limit is to be asked, or LATTICE__NO_DEADLINE. */
uint64_t lattice__brief_job_due_ms(const struct lattice__brokering *brokering,
                                   const struct lattice__allocation *job);
lattice_status lattice__appraisal_view(struct lattice__brokering *brokering,
                                       const struct lattice__allocation *job, uint64_t now_ms,
                                       PB(CheckpointAssessment) *view, lattice_error *error);

/* hazards.c: what health and trust say of each node, as the engine's faults and conditions. */
lattice_status lattice__hazards_open(struct lattice__brokering *brokering, uint64_t now_ms,
                                     lattice_error *error);
void lattice__hazards_close(struct lattice__brokering *brokering);
lattice_status lattice__hazards_configure(struct lattice__brokering *brokering,
                                          lattice_error *error);
/* The node may have changed, come or gone. */
lattice_status lattice__hazards_review(struct lattice__brokering *brokering, const char *name,
                                       uint64_t now_ms, lattice_error *error);
lattice_status lattice__hazards_save(struct lattice__brokering *brokering, uint64_t now_ms,
                                     lattice_error *error);
bool lattice__job_has_suspect_hardware(const lattice_state *state,
                                       const struct lattice__allocation *job);

/* outages.c: raises and resolves the alert, and ends waits for storage that have lasted too long.
 */
void lattice__outages_open(struct lattice__brokering *brokering);
lattice_status lattice__outages_step(struct lattice__brokering *brokering, uint64_t now_ms,
                                     lattice_error *error);

static inline const struct lattice__checkpoint_config *
lattice__brokering_config(const struct lattice__brokering *brokering)
{
    return &brokering->state->records->config.checkpoint;
}

#endif
