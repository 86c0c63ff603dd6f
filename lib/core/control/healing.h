/* Runs a health engine on what the agents report, and proposes what it comes to. The state holds
 * each node's part with the last event that it includes, so a new leader takes up the rest from the
 * agents. Its clock is the wall's. After any failure of its own it can only be closed. */
#ifndef LATTICE_CORE_CONTROL_HEALING_H
#define LATTICE_CORE_CONTROL_HEALING_H

#include <lattice/health.h>

#include "base/log.h"
#include "core/control/liveness.h"
#include "lattice/v1/health.pb-c.h"

/* The agent of an event that a caller reports, unless it names one. */
#define LATTICE__MANUAL_AGENT "manual"

/* What the leader has of one node. */
struct lattice__patient {
    struct lattice__list urgent_link, unsaved_link;
    const struct lattice__node *node;
    uint64_t series, sequence; /* Of the last event that the engine was given. */
    int64_t clock_lag_ms;      /* How far its clock is behind ours, if that is far. */
    uint64_t unsaved_since_ms;
    uint64_t hurried_until_ms; /* When its ration of commands is whole again. */

    bool is_held;     /* Counting the commands that are not committed yet. */
    bool owes_events; /* Its agent has a fatal one from before it connected. */
    bool has_tried_remedy, has_held_gpu, was_proposed;
    PB(HealingOffer) *offer;     /* Each of these four may be NULL. */
    PB(HealingOrder) *order;     /* The last that the engine gave, */
    PB(HealingResult) *progress; /* and what the agent last said of it. */
    PB(MonitorStatuses) *monitors;

    uint64_t rationed_until_ms; /* When its ration of ledger entries is whole again. */
    uint64_t unrecorded;        /* Notices that went beyond it, and that no entry tells of yet. */
    uint64_t summed_up_ms;      /* When one last did. */
    struct lattice__map unrecorded_keys;
    char name[];
};

/* Another scheduler or a service of the site's, which has a part in repairs. It may be all zeros.
 */
struct lattice__healing_site {
    /* When its answer changes, call lattice__healing_note_use(). */
    bool (*is_busy)(const char *node, void *userdata);
    /* Those that the site carries out, so that no agent is ordered to. Ended by NULL, or NULL. */
    const char *const *(*remedies)(const char *node, void *userdata);
    void *userdata;
};

/* Set the first six members, and `site` if there is one. Zero the rest. */
struct lattice__healing {
    const lattice_state *state;
    const struct lattice__liveness *liveness;
    struct lattice__proposer proposer;
    const struct lattice__log *log;
    /* lattice__healing_withholds() has another answer. It gets the proposer's userdata. */
    void (*on_withheld)(const char *node, void *userdata);
    uint64_t now_ms; /* Of the last call that gave the time. */
    struct lattice__healing_site site;

    lattice_health *engine;
    struct lattice__map patients; /* By name. */
    struct lattice__list urgent;  /* They are proposed at the next step, */
    struct lattice__list unsaved; /* and these a little later, the oldest first. */
    bool is_fleet_unsaved;
    PB(SuspectJob) **suspects; /* To be proposed. */
    size_t suspect_count, suspect_capacity;
};

enum {
    LATTICE__LAZY_SAVE_MS = 2000,
    LATTICE__MOST_NODE_REMEDIES = 64,
};

/* NULL if it is unknown. */
static inline struct lattice__patient *lattice__patient_find(const struct lattice__healing *healing,
                                                             const char *node)
{
    return lattice__map_get_name(&healing->patients, node);
}

/* healing.c */
lattice_status lattice__healing_open(struct lattice__healing *healing, lattice_error *error);
void lattice__healing_close(struct lattice__healing *healing);
lattice_status lattice__healing_on_event(struct lattice__healing *healing,
                                         const lattice_event *event, uint64_t now_ms,
                                         lattice_error *error);
/* The node's agent has said hello. `offer` may be NULL. */
lattice_status lattice__healing_on_offer(struct lattice__healing *healing, const char *node,
                                         const PB(HealingOffer) *offer, lattice_error *error);
void lattice__patient_set_owing(struct lattice__healing *healing, struct lattice__patient *patient,
                                bool owes_events);
/* Tells the engine whether the node is busy, out of reach, or in an operator's hands. */
void lattice__healing_note_use(struct lattice__healing *healing, const char *node, uint64_t now_ms);
/* Has the node's part proposed at the next step, whatever its ration. */
void lattice__healing_hurry(struct lattice__healing *healing, const char *node);
/* Has the node's part proposed within LATTICE__LAZY_SAVE_MS. */
void lattice__healing_note_change(struct lattice__healing *healing,
                                  struct lattice__patient *patient);
lattice_status lattice__healing_step(struct lattice__healing *healing, uint64_t now_ms,
                                     lattice_error *error);
uint64_t lattice__healing_get_deadline_ms(const struct lattice__healing *healing);
/* Whether the engine holds the node or is about to, though that may not be committed yet. */
bool lattice__healing_withholds(const struct lattice__healing *healing, const char *node);
/* Asks the circuit breaker whether `owner` may hold the node or a part of it. It returns NULL if
 * so, and the node counts until lattice_health_release_hold(); otherwise, why not. Step afterwards.
 */
const char *lattice__healing_ask_breaker(struct lattice__healing *healing, const char *node,
                                         lattice_health_owner owner, uint64_t now_ms);
/* These two also serve for an engine that only tries policies. */
lattice_health_options lattice__health_options(const lattice_state *state);
lattice_status lattice__patient_describe(const struct lattice__healing *healing,
                                         const struct lattice__patient *patient,
                                         lattice_health *engine, lattice_error *error);
/* Lends the names of those that can be carried out on it, and returns how many. */
size_t lattice__patient_remedies(const struct lattice__healing *healing,
                                 const struct lattice__patient *patient,
                                 const char *names[static LATTICE__MOST_NODE_REMEDIES]);
bool lattice__site_carries_out(const struct lattice__healing *healing, const char *node,
                               const char *remedy);

/* symptoms.c: what is malformed, or about another node, is left out and logged. */
lattice_status lattice__healing_on_report(struct lattice__healing *healing, const char *node,
                                          const PB(HealingReport) *report, uint64_t now_ms,
                                          lattice_error *error);
lattice_status lattice__healing_on_attempt(struct lattice__healing *healing,
                                           const struct lattice__allocation *job,
                                           lattice_error *error);

/* treatment.c: proposes the engine's notices and changes, with the parts that are due. */
lattice_status lattice__healing_propose(struct lattice__healing *healing, lattice_error *error);
/* The order that is to be carried out on the node, by committed state alone; or NULL. */
const PB(HealingOrder) *lattice__node_order(const struct lattice__node *node);

bool lattice__order_reboots(const PB(HealingOrder) *order);

/* casebook.c: the ledger's entry for a notice; NULL if the node's ration is spent. These borrow
 * from `arena`, and set `arena->failed` when memory runs out. */
PB(HealthEntry) *lattice__entry_of_notice(struct lattice__healing *healing,
                                          struct lattice__arena *arena,
                                          const lattice_health_notice *notice);
/* One that says how many were left out; NULL if none were, or if the last was too recent. */
PB(HealthEntry) *lattice__entry_of_unrecorded(struct lattice__healing *healing,
                                              struct lattice__arena *arena,
                                              struct lattice__patient *patient);
void lattice__patient_forget_keys(struct lattice__patient *patient);
/* The actions of such entries, ended by NULL. */
extern const char *const lattice__health_actions[];

/* health_view.c: these borrow too. Without `shows_text`, a view has nothing of what monitors wrote.
 */
bool lattice__patient_is_well(const struct lattice__healing *healing,
                              const struct lattice__patient *patient);
PB(NodeHealth) lattice__health_view(const struct lattice__healing *healing,
                                    struct lattice__arena *arena,
                                    const struct lattice__patient *patient, bool shows_text);
/* The gravest fault in a few words, and how many more there are. Empty if there is none. */
char *lattice__faults_in_brief(lattice_health *engine, struct lattice__arena *arena,
                               const char *node);
/* Such as "SysLogsXIDError 79 on PCI 0000:3b:00". */
char *lattice__event_in_brief(struct lattice__arena *arena, const PB(HealthEvent) *event);
PB(Breaker) lattice__breaker_view(const struct lattice__healing *healing,
                                  struct lattice__arena *arena);

/* health_account.c */
char *lattice__health_account(struct lattice__arena *arena, const PB(NodeHealth) *view,
                              bool is_for_operator, uint64_t now_ms);

#endif
