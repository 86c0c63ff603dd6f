/* The leader's part in conformance. It commits the fingerprints that agents report, lets them go
 * stale, and acts on the drift that the state works out from them. Its clock is the wall's. After
 * any failure of its own it can only be closed. */
#ifndef LATTICE_CORE_CONTROL_CONFORMING_H
#define LATTICE_CORE_CONTROL_CONFORMING_H

#include "core/control/healing.h"
#include "lattice/v1/conformance.pb-c.h"

enum {
    LATTICE__HASH_DIGITS = 64,
    LATTICE__FIRST_REPORT_MS =
        300000, /* How long a new leader waits to learn a fingerprint's age. */
};

/* Each is taken once for a drift, so neither a reset of the breaker nor an admin's lift is undone.
 */
enum lattice__drift_measure {
    LATTICE__DRAIN_AT_ONCE,
    LATTICE__ESCALATE,
    LATTICE__DRIFT_MEASURES
};

/* What the leader has of one node. */
struct lattice__specimen {
    struct lattice__list unsaved_link, unreviewed_link;
    const struct lattice__node *node;

    char hash[LATTICE__HASH_DIGITS + 1]; /* Committed or not. Empty if it is stale or unknown. */
    PB(StoredFingerprint) *unsaved;      /* What `hash` stands for, until that is proposed. */
    uint64_t computed_ms, period_ms;     /* Zeros until its agent has told this leader. */
    char *failure;                       /* NULL unless its last report had no fingerprint. */
    PB(HealingOrder) order;              /* Its id is 0 unless one is unanswered. */

    uint64_t measured_ms[LATTICE__DRIFT_MEASURES]; /* The start of the last drift that had each. */
    bool was_held, is_lifting;
    char name[];
};

/* Set the first three members and zero the rest. It shares the state, the proposer, the log and the
 * circuit breaker of `healing`, which is to be stepped after it. */
struct lattice__conforming {
    struct lattice__healing *healing;
    /* lattice__conforming_order() has another answer. It gets the proposer's userdata. */
    void (*on_order)(const char *node, void *userdata);
    uint64_t start_ms;

    struct lattice__map specimens; /* By name. */
    struct lattice__list unsaved, unreviewed;
    uint64_t sweep_ms; /* When to review every node. None has a deadline much before then. */
    uint64_t order_count;
    uint64_t marks_ms[LATTICE__DRIFT_MEASURES]; /* As they were last proposed. */
};

/* NULL if it is unknown. */
static inline struct lattice__specimen *
lattice__specimen_find(const struct lattice__conforming *conforming, const char *node)
{
    return lattice__map_get_name(&conforming->specimens, node);
}

/* conforming.c */
lattice_status lattice__conforming_open(struct lattice__conforming *conforming,
                                        lattice_error *error);
void lattice__conforming_close(struct lattice__conforming *conforming);
lattice_status lattice__conforming_on_event(struct lattice__conforming *conforming,
                                            const lattice_event *event, lattice_error *error);
lattice_status lattice__conforming_on_report(struct lattice__conforming *conforming,
                                             const char *node, const PB(HealingReport) *report,
                                             uint64_t now_ms, lattice_error *error);
/* Has the node compute its fingerprint again. False if its agent is away. */
bool lattice__conforming_refresh(struct lattice__conforming *conforming, const char *node,
                                 uint64_t now_ms);
/* NULL if the node has none to carry out. */
PB(HealingOrder) *lattice__conforming_order(const struct lattice__conforming *conforming,
                                            const char *node);
lattice_status lattice__conforming_step(struct lattice__conforming *conforming, uint64_t now_ms,
                                        lattice_error *error);
uint64_t lattice__conforming_get_deadline_ms(const struct lattice__conforming *conforming);

/* drift.c */
/* Takes up what earlier leaders did: first in all, and then for each node. */
void lattice__drift_recall_marks(struct lattice__conforming *conforming);
void lattice__drift_recall(const struct lattice__conforming *conforming,
                           struct lattice__specimen *specimen);
/* When the node's drift is overdue; LATTICE__NO_DEADLINE if never. */
uint64_t lattice__drift_due_ms(const lattice_state *state, const struct lattice__node *node);
/* Proposes what is due for each of the unreviewed nodes. */
lattice_status lattice__drift_review(struct lattice__conforming *conforming, uint64_t now_ms,
                                     lattice_error *error);
/* Whether it has the hold that only an admin lifts. */
bool lattice__node_is_out_for_drift(const struct lattice__node *node);
/* All that conformance puts in the ledger, ended by NULL. */
extern const char *const lattice__conformance_actions[];

/* conformance_view.c: these borrow from the arena and the state, and set `arena->failed` when
 * memory runs out. */

/* Set the first four members, and take it. */
struct lattice__census {
    const struct lattice__conforming *conforming;
    struct lattice__arena *arena;
    uint64_t now_ms;
    bool shows_failures;
    struct lattice__map kinds; /* With the fingerprint that most nodes of each have. */
};
void lattice__census_take(struct lattice__census *census);
void lattice__census_clear(struct lattice__census *census);
#define lattice__census_clear_at_exit lattice__census_clear

bool lattice__census_needs_look(const struct lattice__census *census,
                                const struct lattice__node *node);
PB(ConformanceReport) lattice__conformance_report(const struct lattice__census *census,
                                                  const struct lattice__node *node);
/* With its components and each difference. `other` is NULL, or stands in for what is expected. */
PB(ConformanceReport) lattice__conformance_details(const struct lattice__census *census,
                                                   const struct lattice__node *node,
                                                   const PB(StoredFingerprint) *other,
                                                   const char *other_name);
PB(ConformanceGroup) *lattice__conformance_groups(const struct lattice__census *census,
                                                  size_t *count);
PB(Baseline) **lattice__baseline_views(const lattice_state *state, struct lattice__arena *arena,
                                       size_t *count);

#endif
