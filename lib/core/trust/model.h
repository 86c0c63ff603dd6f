/* What the trust engine keeps. Records have a fixed size, so a call makes room for its events and
 * opens a dossier first, and nothing after that can fail. */
#ifndef LATTICE_TRUST_MODEL_H
#define LATTICE_TRUST_MODEL_H

#include <lattice/trust.h>

#include "base/error.h"
#include "base/list.h"
#include "base/map.h"

#define HOUR_MS UINT64_C(3600000)
#define DAY_MS (24 * HOUR_MS)
#define NEVER UINT64_MAX
#define ORDER_ID_LIMIT (UINT64_C(1) << 52)
/* For a witness to come. */
#define DOUBT_LIFE_MS (HOUR_MS / 4)

enum {
    /* Tables by probe keep slot 0 for other work, or for the vendor's diagnostic. */
    PROBE_SLOTS = LATTICE_PROBE_COUNT + 1,
    MOST_STRIKES = 100,
    UNITS_PER_STRIKE = 4,
    MOST_DOUBTS = 6,
    MOST_WITNESS_ORDERS = 4,
    /* A burst or a deep test, and a follow-up, of each probe. */
    MOST_ORDERS = 2 * PROBE_SLOTS + MOST_WITNESS_ORDERS,
    MOST_PEERS = 8,
    MOST_GAPS = 3,
    MOST_NOTES = 6,
    REMEMBERED_PASSES = 4096,
    /* The most that one piece of evidence, action or timer raises. */
    EVENTS_PER_CHANGE = 16,
    NAME_BYTES = 144,
    LINE_BYTES = 320,
    EVENT_BYTES = 512,
};

/* A sum that decays. */
struct tally {
    double weight;
    uint64_t at_ms;
};

/* A stretch of which `unprobed_ms` went without runs: all of it, unless several were merged. */
struct gap {
    uint64_t start_ms, end_ms, unprobed_ms;
};

/* The scheduled runs of one probe on one GPU. */
struct coverage {
    struct tally passes;
    uint64_t runs, last_ms;
    double spacing_ms;          /* 0: unknown. */
    struct gap gaps[MOST_GAPS]; /* The newest first. */
};

struct order {
    lattice_trust_order is;
    uint64_t deadline_ms;
    uint32_t troubles; /* Runs of a burst that neither passed nor struck. */
};

struct edge {
    lattice_trust_peer is;
    uint64_t outvoted_ms; /* When the peer last outvoted this GPU, if `has_outvoted`. */
    bool has_outvoted;
};

/* A wrong run, or a dissent. */
struct strike {
    uint64_t time_ms, seed;
    uint32_t probe, purpose;
    uint32_t units[UNITS_PER_STRIKE], unit_count;
    uint32_t wrong_unit_count; /* With those that did not fit. */
    int32_t celsius;
    bool is_dissent;
    bool is_of_test; /* Counts against the latest deep test. */
};

/* A mismatch that waits for a witness. */
struct doubt {
    struct strike strike;
    uint64_t kin, deadline_ms;
    uint32_t witnesses_left;
};

/* The runs of one probe since it began to strike, which give the onset. */
struct episode {
    uint64_t first_ms, last_ms;
    uint64_t failures, passes; /* No failures: there is no episode. */
    double spacing_ms;
};

struct note {
    uint64_t time_ms;
    char text[LINE_BYTES];
};

/* Since the GPU was last reinstated. */
struct evidence {
    struct tally failures[PROBE_SLOTS], dissents, anomalies;
    struct episode episodes[PROBE_SLOTS];
    struct strike strikes[MOST_STRIKES]; /* The oldest first. */
    struct doubt doubts[MOST_DOUBTS];
    uint32_t strike_count, doubt_count;
    uint64_t unwitnessed, crashes, anomaly_count;
    uint64_t last_anomaly_ms;
    uint64_t stated_onset_ms; /* An operator's, if `has_stated_onset`. NEVER: there was none. */
    bool has_stated_onset;
    /* The onset that strikes gave, and when an operator dismissed them (0: never). */
    uint64_t dismissed_onset_ms, dismissed_ms;
};

/* Only a GPU that something has happened to has one. */
struct dossier {
    struct evidence evidence;
    char reason[LINE_BYTES];
    char verdict[LINE_BYTES]; /* The grounds of the one that is deferred or awaits approval. */
    uint32_t awaited_state;
    uint32_t probe; /* Of the verdict, or of the case against a GPU that is out of service. */
    uint64_t deferred_until_ms; /* 0: no verdict is. */
    uint64_t cleared_ms;        /* Earlier mismatches have been dealt with. */
    uint64_t isolated_ms;       /* When it went out of service. */
    uint64_t quarantined_ms;    /* What the longest quarantine runs from. */
    bool is_by_hand;
    bool awaits_test;        /* One starts by itself. */
    uint32_t test_troubles;  /* Runs of its deep test that neither passed nor struck. */
    uint32_t test_doubts;    /* Those of them that were wrong. */
    uint32_t vendor_outcome; /* In the latest deep test; 0: none. */
    /* Its latest automatic verdict. The caps are counted from these. */
    struct {
        uint64_t time_ms; /* 0: none. */
        uint32_t probe;
        bool is_charged;
    } conviction;
    uint64_t next_anomaly_ms, next_rigged_ms, next_alert_ms;
    struct note notes[MOST_NOTES]; /* The oldest first. */
    uint32_t note_count;
};

/* What has been learnt of any GPU. */
struct record {
    uint32_t state;
    uint32_t order_count, edge_count;
    uint64_t streak; /* Scheduled passes in a row. */
    uint64_t last_result_ms;
    struct {
        double count, sum, squares;
    } heat; /* Of passes. */
    struct coverage coverage[PROBE_SLOTS];
    uint64_t first_seen_ms, since_ms;
    uint64_t turn; /* Of the last triple that it was in. */
    struct order orders[MOST_ORDERS];
    struct edge edges[MOST_PEERS]; /* The least recent first. */
};

struct gpu {
    lattice_gpu number;
    lattice_gpu_use use;
    uint64_t kin; /* The hash of its fingerprint. */
    char *uuid, *node, *link_group;
    struct dossier *dossier;
    struct record record;
    char label[NAME_BYTES];
    struct lattice__list reordered_link;
};

/* How many of something there have been since a window opened. */
struct wave {
    uint64_t since_ms, count;
};

struct probe_standing {
    bool is_stopped;
    uint64_t stopped_ms, resumed_ms;
    char reason[LINE_BYTES];
    struct wave struck, alerts;
    uint64_t quiet_until_ms;
};

struct fleet {
    struct probe_standing probes[PROBE_SLOTS];
    struct wave struck;
    uint64_t last_order_id, last_turn;
    struct note notes[MOST_NOTES];
    uint32_t note_count;
};

struct remembered_pass {
    uint64_t key;
    lattice_gpu gpu; /* 0: several. */
};

struct event {
    lattice_trust_event is;
    char text[EVENT_BYTES];
};

struct lattice_trust {
    lattice_trust_options options; /* With the defaults filled in, but for `daily_cap`. */
    uint64_t now_ms;
    uint64_t at_ms; /* Of the present call: `now_ms`, or the time of later evidence. */
    uint64_t deadline_ms;
    struct fleet fleet;
    lattice_trust_gate_fn gate;
    void *gate_userdata;

    struct gpu **gpus;
    uint64_t *due_ms;      /* Of each GPU. */
    lattice_gpu *doubters; /* Those with doubts, in rising order. */
    size_t gpu_count, gpu_capacity, due_capacity, doubter_count, doubter_capacity;
    size_t fleet_size;
    struct lattice__map by_uuid;
    struct remembered_pass passes[REMEMBERED_PASSES];

    struct event *events;
    size_t first_event, event_count, event_capacity;
    struct lattice__list reordered; /* GPUs that are owed an ON_ORDERS. */

    struct {
        struct event event;
        lattice_belief belief;
        char onset_reason[LINE_BYTES];
        lattice_trust_order orders[MOST_ORDERS];
        lattice_trust_peer peers[MOST_PEERS];
        lattice_unit_belief units[MOST_STRIKES * UNITS_PER_STRIKE];
    } lent;
};

DEFINE_OWNED(lattice_trust, lattice_trust_free)

/* Takes item `index` out of an array of `count`, keeping the order. */
#define REMOVE_AT(items, count, index)                        \
    __builtin_memmove(&(items)[index], &(items)[(index) + 1], \
                      (--(count) - (index)) * sizeof(*(items)))

static inline uint64_t later_by(uint64_t time_ms, uint64_t ms)
{
    return ms > NEVER - time_ms ? NEVER : time_ms + ms;
}

static inline uint64_t earlier_by(uint64_t time_ms, uint64_t ms)
{
    return time_ms > ms ? time_ms - ms : 0;
}

static inline uint64_t mixed(uint64_t bits)
{
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

static inline struct gpu *gpu_at(const lattice_trust *trust, lattice_gpu number)
{
    return number && number <= trust->gpu_count ? trust->gpus[number - 1] : NULL;
}

static inline bool is_in_service(const struct gpu *gpu)
{
    return gpu->record.state < LATTICE_TRUST_QUARANTINED;
}

static inline bool is_stopped(const lattice_trust *trust, uint32_t probe)
{
    return trust->fleet.probes[probe].is_stopped;
}

static inline bool is_live(const lattice_trust *trust, uint64_t strike_ms, uint64_t now_ms)
{
    return earlier_by(now_ms, strike_ms) < trust->options.strike_window_ms;
}

static inline void advance_to(lattice_trust *trust, uint64_t now_ms)
{
    trust->at_ms = trust->now_ms = GREATER(trust->now_ms, now_ms);
}

struct phrase {
    char text[96];
};

/* engine.c */
lattice_status lattice__trust_find(const lattice_trust *trust, lattice_gpu number, struct gpu **gpu,
                                   lattice_error *error);
/* Makes room for the events of `changes`, and gives `gpu` a dossier unless it is NULL. */
lattice_status lattice__trust_prepare(lattice_trust *trust, struct gpu *gpu, size_t changes,
                                      lattice_error *error);

/* events.c. A text follows the GPU's label; `gpu` is NULL for the fleet. */
void lattice__trust_raise(lattice_trust *trust, lattice_trust_event_kind kind, struct gpu *gpu,
                          const char *format, ...) PRINTF_LIKE(4, 5);
void lattice__trust_raise_orders(lattice_trust *trust, struct gpu *gpu);
/* Whether there may be one more alert about runs of the probe that gave no usable answer. */
bool lattice__trust_may_alert(lattice_trust *trust, uint32_t probe);
/* Starts the count again if the window has closed. */
void lattice__trust_roll(struct wave *wave, uint64_t now_ms, uint64_t window_ms);

/* account.c */
struct phrase lattice__trust_span(uint64_t ms);
struct phrase lattice__trust_unit(uint32_t probe, uint32_t unit);
struct phrase lattice__trust_place(const struct strike *strike);

/* belief.c */
void lattice__trust_add_weight(const lattice_trust *trust, struct tally *tally, double weight,
                               uint64_t time_ms);
struct beta {
    double alpha, beta;
};
struct beta lattice__trust_beta(const lattice_trust *trust, const struct gpu *gpu, uint64_t now_ms,
                                bool with_anomalies);
double lattice__trust_score(struct beta belief);

/* onset.c */
void lattice__trust_note_runs(struct coverage *coverage, const lattice_trust_result *result);
void lattice__trust_note_failure(lattice_trust *trust, struct gpu *gpu,
                                 const struct strike *strike);
/* The onset to keep when the strikes of `probe` (0: any) are dismissed, or NEVER. */
uint64_t lattice__trust_onset_at_stake(const lattice_trust *trust, const struct gpu *gpu,
                                       uint32_t probe);
void lattice__trust_keep_onset(const lattice_trust *trust, struct gpu *gpu, uint64_t onset_ms);
/* `reason` has LINE_BYTES. */
uint64_t lattice__trust_onset(const lattice_trust *trust, const struct gpu *gpu, uint64_t now_ms,
                              char *reason);

/* orders.c. Only orders for witnesses are told apart by their seeds; 0 matches any. */
struct order *lattice__trust_find_order(struct gpu *gpu, lattice_purpose purpose, uint32_t probe,
                                        uint64_t seed);
size_t lattice__trust_count_orders(const struct gpu *gpu, lattice_purpose purpose);
void lattice__trust_order(lattice_trust *trust, struct gpu *gpu, lattice_purpose purpose,
                          uint32_t probe, uint64_t seed, uint64_t runs);
void lattice__trust_note_progress(const lattice_trust *trust, struct gpu *gpu, struct order *order);
void lattice__trust_end_order(lattice_trust *trust, struct gpu *gpu, struct order *order);
void lattice__trust_end_orders(lattice_trust *trust, struct gpu *gpu, lattice_purpose purpose);
void lattice__trust_follow_up(lattice_trust *trust, struct gpu *gpu);

/* witness.c */
void lattice__trust_doubt(lattice_trust *trust, struct gpu *gpu, const struct strike *strike);
bool lattice__trust_was_passed(const lattice_trust *trust, const struct gpu *gpu, uint32_t probe,
                               uint64_t seed);
size_t lattice__trust_count_doubts(const lattice_trust *trust, const struct gpu *witness,
                                   uint32_t probe, uint64_t seed);
void lattice__trust_witness(lattice_trust *trust, const struct gpu *witness, uint32_t probe,
                            uint64_t seed);
void lattice__trust_replace_witness(lattice_trust *trust, const struct gpu *witness, uint32_t probe,
                                    uint64_t seed);
/* Call it when the GPU's doubts have changed. */
void lattice__trust_index_doubts(lattice_trust *trust, const struct gpu *gpu);

/* strikes.c */
struct strike lattice__trust_strike_of(const struct gpu *gpu, const lattice_trust_result *result);
bool lattice__trust_hits(const struct strike *strike, uint32_t probe, uint32_t unit);
void lattice__trust_strike(lattice_trust *trust, struct gpu *gpu, struct strike strike);
uint64_t lattice__trust_count_strikes(const lattice_trust *trust, const struct gpu *gpu,
                                      uint64_t now_ms);
/* The probe with the most live strikes, or 0. */
uint32_t lattice__trust_worst_probe(const lattice_trust *trust, const struct gpu *gpu,
                                    uint64_t now_ms);
/* Whether a stopped probe has live strikes against it. */
bool lattice__trust_is_held_back(const lattice_trust *trust, const struct gpu *gpu,
                                 uint64_t now_ms);

/* patterns.c */
uint64_t lattice__trust_cap(const lattice_trust *trust);
uint64_t lattice__trust_count_charged(const lattice_trust *trust, uint32_t probe, uint64_t now_ms);
/* Call it before the strike enters its episode. */
void lattice__trust_watch_fleet(lattice_trust *trust, const struct gpu *gpu, uint32_t probe);
/* Carries out the dossier's verdict, unless a cap, a pattern or the need for approval stops it. */
void lattice__trust_convict(lattice_trust *trust, struct gpu *gpu, bool has_waited);

/* states.c. All but the first need a dossier too. */
void lattice__trust_consider_recovery(lattice_trust *trust, struct gpu *gpu, uint64_t passes);
void lattice__trust_enter(lattice_trust *trust, struct gpu *gpu, lattice_trust_state state,
                          const char *format, ...) PRINTF_LIKE(4, 5);
void lattice__trust_await(lattice_trust *trust, struct gpu *gpu, lattice_trust_state state,
                          const char *why);
void lattice__trust_quarantine(lattice_trust *trust, struct gpu *gpu, const char *reason);
void lattice__trust_reinstate(lattice_trust *trust, struct gpu *gpu, const char *reason);
/* Whether nothing but its score or its streak keeps a GPU Suspect. */
bool lattice__trust_is_clearable(const lattice_trust *trust, const struct gpu *gpu);

/* deep_test.c */
void lattice__trust_start_test(lattice_trust *trust, struct gpu *gpu, const char *reason);
void lattice__trust_count_test_run(lattice_trust *trust, struct gpu *gpu,
                                   const lattice_trust_result *result, bool has_struck);
void lattice__trust_fail_test(lattice_trust *trust, struct gpu *gpu, uint32_t probe,
                              const char *grounds);
void lattice__trust_give_up_test(lattice_trust *trust, struct gpu *gpu, const char *why);

/* rounds.c: how many peers have outvoted it within the strike window. */
uint32_t lattice__trust_count_accusers(const lattice_trust *trust, const struct gpu *gpu);

/* timers.c */
uint64_t lattice__trust_test_due_ms(const lattice_trust *trust, const struct gpu *gpu);
uint64_t lattice__trust_condemn_due_ms(const lattice_trust *trust, const struct gpu *gpu);
/* Call it when anything of the GPU's that has a deadline has changed. */
void lattice__trust_reschedule(lattice_trust *trust, const struct gpu *gpu);
void lattice__trust_reschedule_all(lattice_trust *trust);

#endif
