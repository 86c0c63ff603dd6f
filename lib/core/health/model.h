/* What the health engine knows, and what its files share.
 *
 * Inputs change a node's faults or its order, and wake it. A step then settles each node that is
 * awake: it works out the hold and the stage afresh, so settling twice is the same as once. Each
 * change allocates first, with lattice__health_prepare, and then cannot fail. */
#ifndef LATTICE_CORE_HEALTH_MODEL_H
#define LATTICE_CORE_HEALTH_MODEL_H

#include <lattice/health.h>

#include "base/error.h"
#include "base/list.h"
#include "base/map.h"
#include "base/memory.h"
#include "core/health/agenda.h"
#include "core/health/analyzer/analyzer.h"
#include "core/health/event.h"

#define NEVER UINT64_MAX
#define MINUTE_MS UINT64_C(60000)
#define HOUR_MS (60 * MINUTE_MS)
#define DAY_MS (24 * HOUR_MS)

#define REMEDY_NONE "none"
#define REMEDY_RESET "gpu-reset"
#define REMEDY_REBOOT "reboot"
#define REMEDY_REPLACE "replace"
#define REMEDY_PERSON "person"

enum {
    LINE_BYTES = 400,
    NAME_BYTES = LATTICE__LONGEST_EVENT_NAME + 1,
    WORD_BYTES = 65,
    MOST_FAULTS = 64,
    MOST_SCARS = 16,
    MOST_REPAIRS = 32,
    MOST_GPUS = 16,
    LONGEST_STREAK = 16,
    MOST_JOB_NODES = 8,
    MOST_OUTCOMES = 64,
    OWNER_HEALTH = 1,
    ALL_OWNERS = OWNER_HEALTH | LATTICE_HEALTH_OWNER_TRUST | LATTICE_HEALTH_OWNER_DRIFT,
};

enum strength {
    STRENGTH_NONE,
    STRENGTH_RESET,
    STRENGTH_REBOOT,
    STRENGTH_SITE,
    STRENGTH_PERSON,
};

enum phase {
    PHASE_NONE,
    PHASE_REMEDY,
    PHASE_BOOT,   /* The reboot was begun, and the node has yet to show a new boot. */
    PHASE_RETURN, /* The remedy is done, and the node has yet to be reached. */
    PHASE_VERIFY,
};

/* An event and what was decided for it, shared by its fault and its notices. */
struct report {
    size_t references;
    struct lattice__arena arena;
    lattice_health_event event;
    const char *policy, *remedy;
    uint64_t grace_ms; /* NEVER: it evicts nothing. */
    uint32_t response;
};

struct fault {
    struct report *report;
    uint64_t id, key, count, first_ms, last_ms;
    uint64_t reported_ms; /* The latest time that its events gave. */
    uint64_t evict_ms;
    uint32_t effect;
    uint32_t floor; /* The least strength that it needs, since a weaker remedy did not last. */
    uint32_t tried; /* The strength of the remedy that it has had; verifying then clears it. */
    bool is_announced;
};

/* What is remembered of a grave fault that has ended, to tell late copies and relapses. */
struct scar {
    uint64_t key, closed_ms, reported_ms;
    uint32_t tried;
};

/* Notices within the hour. */
struct ration {
    uint64_t since_ms, used;
};

struct order {
    uint64_t id, deadline_ms;
    uint32_t strength; /* Of the last remedy, also while it is verified. */
    uint32_t gpu_count;
    bool has_left; /* The node has been out of reach since. */
    char remedy[WORD_BYTES], boot_id[WORD_BYTES], gpus[MOST_GPUS][WORD_BYTES];
};

/* Only a node that has had an event has one. */
struct dossier {
    struct fault faults[MOST_FAULTS];
    struct scar scars[MOST_SCARS];
    uint64_t repairs_ms[MOST_REPAIRS]; /* The oldest first. */
    uint32_t fault_count, scar_count, repair_count;
    uint64_t last_fault_id;
    struct ration grave, mild;

    uint32_t stage, phase;
    uint32_t floor; /* The least strength of the next remedy, since the last failed: `trouble`. */
    uint64_t since_ms, remedied_ms;
    uint64_t overflow_evict_ms;
    bool has_overflowed; /* A fault that holds had no room, so only a person can return the node. */
    bool owes_check;     /* It was remedied, and may not return unverified. */
    bool is_overdue;     /* It has not come back in time. */
    bool is_evicting, needs_person;
    struct order order;
    char reason[LINE_BYTES], advice[LINE_BYTES], trouble[LINE_BYTES];
};

struct failure {
    uint64_t job, array, user, time_ms, turn;
    bool follows_success; /* Of its user, since that user's previous failure here. */
    bool is_shared;       /* The node did not stand out among those of the attempt. */
};

/* A node's failures since its last success, the oldest first. */
struct streak {
    struct failure failures[LONGEST_STREAK];
    uint32_t count;
};

struct description {
    struct lattice__arena arena;
    lattice_health_node is;
};

struct node {
    char *name;
    uint64_t key;
    size_t index;
    struct description description;
    uint32_t use;
    char boot_id[WORD_BYTES];
    struct dossier *dossier;
    struct streak streak;
    struct ration records; /* In no part, which a STORE_ONLY event must not change. */

    uint32_t owners;         /* Whose holds the breaker has granted, */
    uint64_t held_ms, round; /* since when, and after how many resets. */

    struct lattice__appointment timer, turn;
    struct lattice__list changed_link;
    uint64_t told_order_id;
    bool is_told_held, has_new_reason, has_new_eviction;
};

struct breaker {
    bool is_tripped;
    uint64_t tripped_ms, reset_ms, round;
    char reason[LINE_BYTES];
};

struct rulebook {
    struct lattice__arena arena;
    lattice_health_policies is;
    struct condition {
        struct lattice__cel *compiled;
        uint64_t quiet_until_ms; /* Its failure has been told. */
    } * conditions;
};

/* A table that forgets the least recently used. Its items start with their `struct recent`. */
struct recent {
    struct lattice__list link;
    uint64_t key;
};
struct recents {
    struct lattice__map by_key;
    struct lattice__list by_age;
};

struct user {
    struct recent recent;
    uint64_t runs, failures; /* Both are halved now and then. */
    uint64_t success_turn;
};

/* One that has failed. */
struct job {
    struct recent recent;
    uint64_t nodes[MOST_JOB_NODES], times_ms[MOST_JOB_NODES];
    uint32_t node_count;
    bool is_explained; /* By failures on several nodes, or by a node that was blamed. */
    bool has_succeeded, was_blamed;
};

struct outcome {
    uint64_t job, array, node;
    bool has_failed;
};

struct blame {
    struct recents users, jobs;
    uint64_t turn, success_turn; /* Attempts are numbered as they end. */
    struct ration notices;

    uint64_t last_user, last_ms, shared_until_ms;
    struct outcome outcomes[MOST_OUTCOMES]; /* The latest, the oldest first. */
    uint32_t outcome_count;
    uint64_t suspect; /* The node whose streak the next successes may prove, or 0. */
};

struct notice {
    lattice_health_notice is;
    struct report *report;
    char node[NAME_BYTES], key[NAME_BYTES + 32], text[LINE_BYTES];
};

struct lattice_health {
    lattice_health_options options;
    uint64_t now_ms;
    struct rulebook rulebook;
    struct lattice__analyzer *analyzer;
    struct lattice__findings findings;
    size_t findings_taken;
    uint64_t analyzer_quiet_until_ms;
    struct breaker breaker;
    struct blame blame;

    struct node **nodes;
    size_t node_count, node_capacity;
    struct lattice__map by_name, by_key;
    struct lattice__agenda timers, queue;
    uint64_t repairing_count, held_count;

    struct lattice__list changed;
    bool has_fleet_changed;
    struct notice *notices;
    size_t notices_taken, notice_count, notice_capacity;

    /* What the public functions lend. */
    struct notice notice;
    lattice_health_change change;
    lattice_health_order order;
    const char *order_gpus[MOST_GPUS];
    lattice_health_standing standing;
    lattice_health_fault fault;
    lattice_health_breaker breaker_view;
    char job_reason[LINE_BYTES];
};

DEFINE_OWNED(lattice_health, lattice_health_free)

#define REMOVE_AT(items, count, index)                             \
    ((void)__builtin_memmove(&(items)[index], &(items)[index] + 1, \
                             (--(count) - (index)) * sizeof(*(items))))

#define FOR_EACH_FAULT(fault, dossier)                                  \
    for (__typeof__ (&(dossier)->faults[0])(fault) = (dossier)->faults; \
         (fault) < (dossier)->faults + (dossier)->fault_count; (fault)++)

static inline uint64_t later_by(uint64_t time_ms, uint64_t span_ms)
{
    return span_ms > NEVER - time_ms ? NEVER : time_ms + span_ms;
}

/* Time stops short of NEVER, so that what never happens is never due. */
static inline void advance_to(lattice_health *health, uint64_t now_ms)
{
    health->now_ms = LESSER(GREATER(now_ms, health->now_ms), NEVER / 2);
}

static inline bool is_held(const struct node *node)
{
    return node->dossier && node->dossier->stage != LATTICE_HEALTH_IN_SERVICE;
}

static inline bool is_repairing(const struct node *node)
{
    return node->dossier && node->dossier->stage >= LATTICE_HEALTH_REMEDIATING;
}

static inline bool is_dry_run(const lattice_health *health)
{
    return health->options.flags & LATTICE_HEALTH_DRY_RUN;
}

static inline enum strength stronger_than(enum strength strength)
{
    return strength == STRENGTH_RESET ? STRENGTH_REBOOT : STRENGTH_PERSON;
}

/* engine.c */
uint64_t lattice__health_hash(const char *text, uint64_t seed);
lattice_status lattice__health_find(const lattice_health *health, const char *name,
                                    struct node **node, lattice_error *error);
struct dossier *lattice__dossier_new(void);
void lattice__dossier_free(struct dossier *dossier);
DEFINE_OWNED(struct dossier, lattice__dossier_free)
/* Has the next step settle it, if it has a dossier. */
void lattice__health_wake(lattice_health *health, struct node *node);
void lattice__health_wake_all(lattice_health *health);
/* These take the node out of the counts and the agendas, and put it in as it stands. */
void lattice__health_unlist(lattice_health *health, struct node *node);
void lattice__health_enlist(lattice_health *health, struct node *node);

/* notices.c */
/* Makes room for all that one change can say. Gives `node` a dossier, unless that is NULL. */
lattice_status lattice__health_prepare(lattice_health *health, struct node *node,
                                       lattice_error *error);
struct news {
    lattice_health_notice_kind kind;
    lattice_health_severity severity; /* 0: INFO. */
    const struct node *node;
    struct report *report;
    uint64_t fault, job;
    bool is_resolved;
};
void lattice__health_tell(lattice_health *health, struct news news, const char *format, ...)
    PRINTF_LIKE(3, 4);
bool lattice__health_may_tell(lattice_health *health, const struct node *node,
                              struct ration *ration);
/* The node's part is to be saved. */
void lattice__health_touch(lattice_health *health, struct node *node);

/* policies.c */
void lattice__rulebook_clear(struct rulebook *rulebook);
struct lattice__cel_node lattice__health_cel_node(const struct node *node);
/* All but whether its match compiles. */
lattice_status lattice__health_policy_check(const lattice_health_policy *policy,
                                            lattice_error *error);
lattice_status lattice__health_opt_out_check(const char *label, lattice_error *error);
/* Fills in the decision. `*rehearsed` is the first policy in dry run that matched, or NULL. */
lattice_status lattice__health_decide(lattice_health *health, const struct node *node,
                                      struct report *report,
                                      const lattice_health_policy **rehearsed,
                                      lattice_error *error);
bool lattice__health_is_opted_out(const lattice_health *health, const struct node *node);
/* Ignores case, and takes '_' for '-'. */
bool lattice__remedy_is(const char *remedy, const char *name);
enum strength lattice__remedy_strength(const char *remedy);

/* faults.c */
lattice_status lattice__report_new(const lattice_health_event *event, struct report **out,
                                   lattice_error *error);
void lattice__report_release(struct report *report);
DEFINE_OWNED(struct report, lattice__report_release)
struct line {
    char text[LINE_BYTES];
};
struct line lattice__health_summary(const lattice_health_event *event);
uint64_t lattice__fault_key(const lattice_health_event *event);
/* Whether the healthy event is about this fault. */
bool lattice__fault_is_answered(const struct fault *fault, const lattice_health_event *healthy);
void lattice__fault_announce(lattice_health *health, struct node *node, struct fault *fault);
void lattice__fault_close(lattice_health *health, struct node *node, uint32_t index,
                          const char *why);
/* NULL unless a fault with that key ended lately. */
const struct scar *lattice__scar_find(const lattice_health *health, const struct dossier *dossier,
                                      uint64_t key);
size_t lattice__faults_with(const struct dossier *dossier, lattice_health_effect effect);

/* intake.c */
/* For the engine's own events, which the analyzer does not see. */
lattice_status lattice__health_take(lattice_health *health, struct node *node,
                                    const lattice_health_event *event, lattice_error *error);
lattice_status lattice__health_take_findings(lattice_health *health, lattice_error *error);

/* breaker.c */
bool lattice__breaker_admit(lattice_health *health, struct node *node, uint32_t owner);
void lattice__breaker_count(lattice_health *health, struct node *node, uint32_t owner);
void lattice__breaker_release(lattice_health *health, struct node *node, uint32_t owner);
bool lattice__breaker_counts(const lattice_health *health, const struct node *node);

/* orders.c */
struct plan {
    enum strength strength; /* NONE: no fault is left that a remedy would help. */
    const char *remedy;
    bool is_configured;
    bool has_untreated; /* Some fault that holds has had no remedy. */
};
struct plan lattice__health_plan(const struct node *node);
uint64_t lattice__health_recent_repairs(const lattice_health *health,
                                        const struct dossier *dossier);
void lattice__order_remedy(lattice_health *health, struct node *node, struct plan plan);
void lattice__order_check(lattice_health *health, struct node *node);
void lattice__order_restart_clock(const lattice_health *health, struct dossier *dossier);
void lattice__order_expire(lattice_health *health, struct node *node);
/* Forgets the repair under way and its failures, but not that a check is owed. */
void lattice__order_abandon(struct dossier *dossier);
/* As of the last step; 0 if it has none. */
uint64_t lattice__order_shown_id(const struct node *node);

/* repair.c */
uint64_t lattice__health_evict_ms(const lattice_health *health, const struct node *node);
void lattice__health_return(lattice_health *health, struct node *node, const char *text);

/* blame.c */
/* Finds or adds the item, and makes it the most recent. NULL when memory runs out. */
void *lattice__recents_use(struct recents *recents, uint64_t key, size_t item_size);
void lattice__recents_clear(struct recents *recents);
/* Whether the failure is evidence against its node. */
bool lattice__blame_counts(const lattice_health *health, const struct failure *failure);
struct verdict {
    uint64_t jobs, users;
    bool is_unlikely; /* On a sound node: worth a warning. */
    bool is_proven;   /* Worth a hold. */
};

/* sole_user.c */
void lattice__blame_note_user(lattice_health *health, uint64_t user);
void lattice__blame_note_outcome(struct blame *blame, struct outcome outcome);
bool lattice__blame_has_sole_user(const lattice_health *health);
struct verdict lattice__blame_weigh_sole_user(const lattice_health *health,
                                              const struct node *node);

#endif
