/* Runs a trust engine on what the agents report, and proposes what it comes to. The state holds
 * each card's belief with the totals that it includes, so a new leader takes up the rest from the
 * agents. Its clock is the wall's. After any failure of its own it can only be closed. */
#ifndef LATTICE_CORE_CONTROL_TRUSTING_H
#define LATTICE_CORE_CONTROL_TRUSTING_H

#include <lattice/trust.h>

#include "base/log.h"
#include "core/control/liveness.h"

/* What the leader has of one card. */
struct lattice__watched {
    struct lattice__list urgent_link, unsaved_link;
    const struct lattice__card *card;
    lattice_gpu gpu;
    PB(GpuReport) *report; /* The last, without its findings. May be NULL. */
    uint64_t sequence;     /* Of the last finding that was counted. */
    uint64_t unsaved_since_ms;
    struct lattice__canary *canary; /* The round of probes that it is in, or NULL. */
    PB(AnomalyLog) *anomalies;      /* May be NULL. */
};

/* One probe with one seed, on three idle cards. */
struct lattice__canary {
    struct lattice__list link;
    PB(ProbeOrder) order;
    lattice_triple triple;
    char digests[LATTICE__ROUND_SIZE][17];
    bool has_answered[LATTICE__ROUND_SIZE];
    uint64_t deadline_ms;
};

/* Set the first six members and zero the rest. */
struct lattice__trusting {
    const lattice_state *state;
    const struct lattice__liveness *liveness;
    struct lattice__proposer proposer;
    const struct lattice__log *log;
    /* The node's plan has changed; with NULL, every node's. It gets the proposer's userdata. */
    void (*replan)(const char *node, void *userdata);
    uint64_t now_ms; /* Of the last step. */

    lattice_trust *engine;
    struct lattice__watched **watched; /* By the engine's numbers, less one. */
    size_t watched_count, watched_capacity;
    struct lattice__list urgent;  /* Their beliefs are proposed at the next step, */
    struct lattice__list unsaved; /* and these at their checkpoints, the oldest first. */

    struct lattice__list canaries; /* The oldest first. */
    uint64_t last_canaries_ms, canary_count;
    bool may_have_rounds; /* That have ended, and are not counted. */
    struct lattice__map counted_rounds;
};

/* trusting.c */
/* Has the card's belief proposed at its next checkpoint, at the latest. */
void lattice__trusting_note_change(struct lattice__trusting *trusting,
                                   struct lattice__watched *watched);
lattice_status lattice__trusting_open(struct lattice__trusting *trusting, lattice_error *error);
void lattice__trusting_close(struct lattice__trusting *trusting);
lattice_status lattice__trusting_on_event(struct lattice__trusting *trusting,
                                          const lattice_event *event, lattice_error *error);
/* Tells the engine which of the node's cards are busy or out of reach. */
void lattice__trusting_note_use(struct lattice__trusting *trusting, const char *node);
void lattice__trusting_note_all_use(struct lattice__trusting *trusting);
lattice_status lattice__trusting_describe(struct lattice__trusting *trusting,
                                          const struct lattice__watched *watched,
                                          lattice_error *error);
lattice_status lattice__trusting_step(struct lattice__trusting *trusting, uint64_t now_ms,
                                      lattice_error *error);
uint64_t lattice__trusting_get_deadline_ms(const struct lattice__trusting *trusting);

/* NULL if it is unknown. */
static inline struct lattice__watched *lattice__watched_at(const struct lattice__trusting *trusting,
                                                           lattice_gpu gpu)
{
    return gpu && gpu <= trusting->watched_count ? trusting->watched[gpu - 1] : NULL;
}

static inline struct lattice__watched *
lattice__watched_find(const struct lattice__trusting *trusting, const char *uuid)
{
    return lattice__watched_at(trusting, lattice_trust_find_gpu(trusting->engine, uuid));
}

/* evidence.c: what is malformed, or of another node's card, is left out and logged. */
lattice_status lattice__trusting_on_report(struct lattice__trusting *trusting, const char *node,
                                           const PB(ProbeReport) *report, uint64_t now_ms,
                                           lattice_error *error);

/* anomalies.c */
struct lattice__sighting {
    struct lattice__watched *watched;
    PB(Anomaly) anomaly;  /* Checked, and with what the server sets. */
    const char *reporter; /* If it is empty, a repeat cannot be told. */
    uint64_t number;
};
enum lattice__sighting_fate {
    LATTICE__SIGHTING_REPEATED,
    LATTICE__SIGHTING_COUNTED,  /* It is replicated with the card's next belief. */
    LATTICE__SIGHTING_RECORDED, /* That has been proposed, with an entry for the ledger. */
};
lattice_status lattice__trusting_on_anomaly(struct lattice__trusting *trusting,
                                            const struct lattice__sighting *sighting,
                                            uint64_t now_ms, enum lattice__sighting_fate *fate,
                                            lattice_error *error);

/* verdicts.c: proposes the engine's events, with the beliefs that are urgent or due. `update` may
 * have a round and one event already. */
lattice_status lattice__trusting_propose(struct lattice__trusting *trusting, PB(TrustUpdate) update,
                                         lattice_error *error);
PB(TrustEvent) lattice__trust_event_of(const struct lattice__watched *watched, const char *action,
                                       const char *text);

/* voting.c */
lattice_status lattice__voting_step(struct lattice__trusting *trusting, lattice_error *error);
uint64_t lattice__voting_get_deadline_ms(const struct lattice__trusting *trusting);
void lattice__voting_on_answer(struct lattice__watched *watched, const PB(Finding) *finding);
void lattice__voting_close(struct lattice__trusting *trusting);
/* The place of the one that differs from the other two, or LATTICE__ROUND_SIZE. */
size_t lattice__round_dissenter(const struct lattice__round *round);

/* trust_view.c: these borrow, and set `arena->failed` when memory runs out. */
PB(ProbePlan) lattice__probe_plan(struct lattice__trusting *trusting, struct lattice__arena *arena,
                                  const struct lattice__node *node);
PB(Gpu) lattice__gpu_view(struct lattice__trusting *trusting, struct lattice__arena *arena,
                          const struct lattice__card *card, uint64_t now_ms);
void lattice__gpu_view_add_details(struct lattice__trusting *trusting, struct lattice__arena *arena,
                                   PB(Gpu) *view, uint64_t now_ms);
PB(TrustStatus) lattice__trust_view(struct lattice__trusting *trusting,
                                    struct lattice__arena *arena, uint64_t now_ms);
PB(Round) lattice__round_view(const lattice_state *state, struct lattice__arena *arena,
                              const struct lattice__dag *dag);

#endif
