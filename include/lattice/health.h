/* Decides what to do about faulty nodes. Describe the nodes, give it health events, and step it
 * with the time: it says which nodes to hold, empty, repair and return. It does no I/O and reads no
 * clock. */
#ifndef LATTICE_HEALTH_H
#define LATTICE_HEALTH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <lattice/error.h>
#include <lattice/health_event.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Use a handle from one thread at a time; handles share nothing. A pointer argument must not be
 *  NULL unless the function says so. Calls copy what they need. Any that returns a status may fail
 *  with NOT_FOUND for an unknown node, and with NOMEM, after which it may be repeated.
 *
 *  In the structs that the caller fills, zero and NULL select the defaults. Times are milliseconds
 *  since 1970, and a `now_ms` earlier than the last counts as the last. After any calls, step the
 *  engine, and then take its changes and notices. */
typedef struct lattice_health lattice_health;

typedef enum lattice_health_flag {
    LATTICE_HEALTH_DRY_RUN = 1,     /**< It says what it would do. Only lifts still happen. */
    LATTICE_HEALTH_NO_ANALYZER = 2, /**< It looks for no patterns in events. */
    LATTICE_HEALTH_NO_BLAME = 4,    /**< It ignores how attempts end. */
} lattice_health_flag;

/** Each comment gives the default. */
typedef struct lattice_health_options {
    size_t size;                /**< Set to sizeof(lattice_health_options). */
    uint64_t drain_grace_ms;    /**< From a fault to the eviction of the node's jobs: 5 minutes. */
    uint64_t remedy_timeout_ms; /**< For any remedy but a reboot: 30 minutes. */
    uint64_t boot_timeout_ms;   /**< For the node to come back: 10 minutes. */
    uint64_t verify_timeout_ms; /**< 15 minutes. */
    uint64_t relapse_ms;        /**< A fault that returns so soon gets a stronger remedy: 1 hour. */
    uint64_t most_repairs;      /**< Remedies of one node in the window, up to 32: 5. */
    uint64_t repair_window_ms;  /**< 7 days. */
    uint64_t repairs_at_once;   /**< A tenth of the nodes, at least 2. */
    uint64_t warning_life_ms;   /**< A warning that is not repeated is forgotten: 1 day. */
    uint64_t breaker_percent;   /**< Of the nodes (at least 1), that may be held in a window: 50. */
    uint64_t breaker_window_ms; /**< 5 minutes. */
    uint64_t breaker_most_held; /**< Nodes held at once: half of them, at least 4. */
    uint64_t blame_jobs;        /**< That must fail in a row to blame their node, up to 16: 4. */
    uint64_t blame_users;       /**< Whose jobs those must be, unless there is only one: 2. */
    uint64_t blame_odds;        /**< Against so many failing by chance: 100,000 to 1. */
    uint64_t blame_nodes;       /**< On which a job must fail to be blamed itself, 2 to 8: 3. */
    uint64_t blame_window_ms;   /**< 1 day. */
    uint64_t flags;             /**< lattice_health_flag values. */
} lattice_health_options;

/** `options` may be NULL. The caller releases `*out` with lattice_health_free(). @since 0.1 */
lattice_status lattice_health_new(const lattice_health_options *options, lattice_health **out,
                                  lattice_error *error);
/** Accepts NULL. @since 0.1 */
void lattice_health_free(lattice_health *health);
/** Replaces them all. Fails only with INVALID. @since 0.1 */
lattice_status lattice_health_set_options(lattice_health *health,
                                          const lattice_health_options *options,
                                          lattice_error *error);
/** With the defaults filled in, but for those that follow the number of nodes. Lent until they are
 *  set. @since 0.1 */
const lattice_health_options *lattice_health_get_options(const lattice_health *health);

/* Policies */

typedef enum lattice_health_response {
    LATTICE_RESPONSE_IGNORE = 1, /**< The event is only recorded. */
    LATTICE_RESPONSE_WARN = 2,
    LATTICE_RESPONSE_HOLD = 3,  /**< The node gets no more work, and is repaired once it is idle. */
    LATTICE_RESPONSE_DRAIN = 4, /**< And its jobs are evicted after a grace period. */
} lattice_health_response;

/** Such as "drain"; "unknown" for any other value. @since 0.1 */
const char *lattice_health_response_name(lattice_health_response response);

/** Its layout never changes. */
typedef struct lattice_health_policy {
    const char *name;
    const char *match; /**< In CEL, over `event` and `node`. */
    /** "gpu-reset", "reboot", a site's own, "person", or "none" to wait for a healthy event.
     *  NULL: what the event recommends. */
    const char *remedy;
    uint64_t grace_ms;   /**< 0: that of the options. */
    uint32_t response;   /**< A lattice_health_response. */
    uint32_t is_dry_run; /**< 1: it says what it would do, and the next policy is tried. */
} lattice_health_policy;

typedef enum lattice_health_rule_kind {
    LATTICE_RULE_REPEAT = 1, /**< 0 selects it too. */
    LATTICE_RULE_FLAP = 2,
    LATTICE_RULE_TREND = 3,
    LATTICE_RULE_RACK = 4,
} lattice_health_rule_kind;

typedef enum lattice_health_rule_effect {
    LATTICE_RULE_BY_ACTION = 0, /**< Its findings are fatal unless the action is NONE. */
    LATTICE_RULE_HOLDS = 1,
    LATTICE_RULE_WARNS = 2,
    LATTICE_RULE_OFF = 3,
} lattice_health_rule_effect;

/** A pattern for the analyzer, as doc/health-analyzer.md describes them. With the name of a
 *  built-in one it changes that. Its layout never changes. */
typedef struct lattice_health_rule {
    const char *name, *match, *by, *action, *message;
    uint64_t window_ms, burst_ms;
    uint32_t count;
    uint32_t kind;     /**< A lattice_health_rule_kind. */
    uint32_t effect;   /**< A lattice_health_rule_effect. */
    uint32_t reserved; /**< Zero. */
} lattice_health_rule;

typedef struct lattice_health_policies {
    size_t size; /**< Set to sizeof(lattice_health_policies). */
    /** The first that matches decides; one that fails to evaluate is reported and passed over. If
     *  none does, an event that is fatal or recommends REPLACE_VM drains, and any other warns. */
    const lattice_health_policy *policies;
    size_t policy_count;
    const lattice_health_rule *rules;
    size_t rule_count;
    /** The label, as KEY=VALUE, of nodes that are left to people. NULL: "health=manual". */
    const char *opt_out_label;
} lattice_health_policies;

/** Replaces them all, from the next event on. NULL removes them. Fails with INVALID. @since 0.1 */
lattice_status lattice_health_set_policies(lattice_health *health,
                                           const lattice_health_policies *policies,
                                           lattice_error *error);
/** Never NULL. Lent until they are set. @since 0.1 */
const lattice_health_policies *lattice_health_get_policies(const lattice_health *health);
/** The same from the text of a policy file, in YAML or JSON; empty text removes them. Errors name
 *  `file_name` and the line. Only in a library with the services. @since 0.1 */
lattice_status lattice_health_load_policies(lattice_health *health, const char *text, size_t size,
                                            const char *file_name, lattice_error *error);

/* Nodes */

typedef struct lattice_health_node {
    size_t size; /**< Set to sizeof(lattice_health_node). */
    const char *name;
    const char *rack;
    const lattice_health_pair *labels;
    size_t label_count;
    /** Those that the caller can carry out on it: "gpu-reset", "reboot", "replace", "diagnose", or
     *  any name that a policy or a CUSTOM action gives. No other is ever ordered. */
    const char *const *remedies;
    size_t remedy_count;
    const char *gpu_type; /**< These two only for policies to see. */
    uint64_t gpu_count;
    const char *const *features; /**< Each is a label too: "key=value", or "key" for "key=true". */
    size_t feature_count;
} lattice_health_node;

/** Adds a node, idle and reachable, or describes one anew. Fails with INVALID. @since 0.1 */
lattice_status lattice_health_set_node(lattice_health *health,
                                       const lattice_health_node *description,
                                       lattice_error *error);
/** Forgets it, and resolves its alerts. No change tells of that. @since 0.1 */
lattice_status lattice_health_remove_node(lattice_health *health, const char *name, uint64_t now_ms,
                                          lattice_error *error);
/** @since 0.1 */
size_t lattice_health_get_node_count(const lattice_health *health);
/** In no useful order; NULL past the last. Lent until the node is removed. @since 0.1 */
const char *lattice_health_get_node_name(const lattice_health *health, size_t index);

typedef enum lattice_health_use {
    LATTICE_HEALTH_BUSY = 1, /**< It has jobs, or may still have their processes. */
    LATTICE_HEALTH_UNREACHABLE = 2,
    LATTICE_HEALTH_ATTENDED = 4, /**< An operator is working on it. */
} lattice_health_use;

/** `use` is lattice_health_use values. A `boot_id` other than the last tells of a reboot; NULL or
 *  empty says nothing. Allocates nothing, and ignores an unknown node. @since 0.1 */
void lattice_health_set_use(lattice_health *health, const char *name, uint32_t use,
                            const char *boot_id, uint64_t now_ms);

/* Evidence */

/** Fails with INVALID. @since 0.1 */
lattice_status lattice_health_add_event(lattice_health *health, const lattice_health_event *event,
                                        uint64_t now_ms, lattice_error *error);

/** One run of a job that succeeded or failed. Leave out those that were cancelled, preempted or
 *  evicted, or that ran out of time or of the memory that they asked for. */
typedef struct lattice_health_attempt {
    size_t size;    /**< Set to sizeof(lattice_health_attempt). */
    uint64_t job;   /**< Not 0, the same for each of its attempts, and higher for a later job. */
    uint64_t array; /**< Shared by the tasks of an array; else 0. */
    const char *user;
    const char *const *nodes; /**< Unknown ones are passed over. */
    size_t node_count;
    const char *failed_node; /**< Of several, the one on which it failed first, if that is known. */
    uint64_t has_failed;     /**< 0 or 1. */
} lattice_health_attempt;

/** A node that is to blame gets a fault. `*job_reason` is NULL unless the job is to blame and
 *  should be held; it is lent until the next call. Fails with INVALID. @since 0.1 */
lattice_status lattice_health_add_attempt(lattice_health *health,
                                          const lattice_health_attempt *attempt, uint64_t now_ms,
                                          const char **job_reason, lattice_error *error);

/* Decisions */

/** Does what is due, at a cost in proportion to that. @since 0.1 */
lattice_status lattice_health_step(lattice_health *health, uint64_t now_ms, lattice_error *error);
/** When to step, which may be in the past, or UINT64_MAX. @since 0.1 */
uint64_t lattice_health_get_deadline_ms(const lattice_health *health);

typedef enum lattice_health_change_flag {
    LATTICE_HEALTH_DO_HOLD = 1, /**< Or give the hold another reason. */
    LATTICE_HEALTH_DO_EVICT = 2,
    LATTICE_HEALTH_DO_LIFT = 4,  /**< The engine's own hold, and no other. */
    LATTICE_HEALTH_DO_ORDER = 8, /**< The node has another order, or no longer has one. */
} lattice_health_change_flag;

/** Made by the library, so it may gain members at its end. With or without flags, it says that the
 *  part has changed: store that with the change, and before carrying out an order. */
typedef struct lattice_health_change {
    const char *node;   /**< NULL for the fleet. */
    uint32_t flags;     /**< lattice_health_change_flag values. */
    const char *reason; /**< Of the hold, in one line; empty without one. */
} lattice_health_change;

/** Takes the net change of one part since it was last taken, lent until the next call; or NULL.
 *  @since 0.1 */
const lattice_health_change *lattice_health_next_change(lattice_health *health);

typedef enum lattice_health_order_kind {
    LATTICE_HEALTH_REMEDY = 1,
    LATTICE_HEALTH_VERIFY = 2, /**< Run the node's checks and probes. */
} lattice_health_order_kind;

/** Made by the library, so it may gain members at its end. */
typedef struct lattice_health_order {
    /** Rises for each node. An order is shown again after a restore or a pause: carry out each id
     *  at most once. */
    uint64_t id;
    lattice_health_order_kind kind;
    const char *remedy; /**< Empty for VERIFY. */
    const char
        *boot_id; /**< The node's when it was ordered, or empty. In another, do not reboot. */
    const char *const *gpus; /**< Those at fault, by UUID or else PCI address. None: unknown. */
    size_t gpu_count;
    const char *reason;
    uint64_t deadline_ms;
} lattice_health_order;

/** NULL if it has none, as whenever it is busy or attended. Lent until the next call. @since 0.1 */
const lattice_health_order *lattice_health_get_order(lattice_health *health, const char *name);
/** Says how an order ended; `detail` may be NULL. Any id but the node's latest is ignored, as is a
 *  second answer. A reboot needs none: it has succeeded when the boot id changes. @since 0.1 */
lattice_status lattice_health_finish_order(lattice_health *health, const char *name, uint64_t id,
                                           bool has_succeeded, const char *detail, uint64_t now_ms,
                                           lattice_error *error);

typedef enum lattice_health_severity {
    LATTICE_HEALTH_INFO = 1,
    LATTICE_HEALTH_WARNING = 2,
    LATTICE_HEALTH_CRITICAL = 3,
} lattice_health_severity;

typedef enum lattice_health_notice_kind {
    LATTICE_HEALTH_ON_RECORD = 1, /**< An event that opened and cleared nothing. */
    LATTICE_HEALTH_ON_FAULT = 2,  /**< Paired: it opened or grew worse, and it ended. */
    LATTICE_HEALTH_ON_REPEAT = 3,
    LATTICE_HEALTH_ON_HOLD = 4,    /**< Paired: the node was held, and returned. */
    LATTICE_HEALTH_ON_REPAIR = 5,  /**< An eviction, an order or its outcome, an operator's act. */
    LATTICE_HEALTH_ON_PERSON = 6,  /**< Paired: the node needs one, and no longer does. */
    LATTICE_HEALTH_ON_BREAKER = 7, /**< Paired: it tripped, and was reset. */
    LATTICE_HEALTH_ON_DRY_RUN = 8,
    LATTICE_HEALTH_ON_POLICY = 9, /**< One failed to evaluate. */
    LATTICE_HEALTH_ON_JOB = 10,   /**< One is to blame. */
} lattice_health_notice_kind;

/** Such as "fault" and "critical"; "unknown" for any other value. @since 0.1 */
const char *lattice_health_notice_kind_name(lattice_health_notice_kind kind);
/** @since 0.1 */
const char *lattice_health_severity_name(lattice_health_severity severity);

/** For a record and for alerts. Made by the library, so it may gain members at its end. */
typedef struct lattice_health_notice {
    lattice_health_notice_kind kind;
    lattice_health_severity severity; /**< One that resolves has that of what it resolves. */
    uint64_t time_ms;
    const char *node; /**< Empty for the fleet. */
    const char *key;  /**< Shared by a pair, such as "hold/n1"; empty if nothing will resolve it. */
    bool is_resolved;
    const char *text;                  /**< One line, without the node's name. */
    const lattice_health_event *event; /**< That it is about, or NULL. */
    uint64_t job;                      /**< That it is about, or 0. */
} lattice_health_notice;

/** Takes the oldest, lent until the next is taken; or NULL. @since 0.1 */
const lattice_health_notice *lattice_health_next_notice(lattice_health *health);

/* Standings */

typedef enum lattice_health_stage {
    LATTICE_HEALTH_IN_SERVICE = 1,
    LATTICE_HEALTH_DRAINING = 2, /**< From here on, it is held. */
    LATTICE_HEALTH_WAITING = 3,  /**< For a person or a healthy event. */
    LATTICE_HEALTH_QUEUED = 4,   /**< For other repairs to end. */
    LATTICE_HEALTH_REMEDIATING = 5,
    LATTICE_HEALTH_BOOTING = 6,
    LATTICE_HEALTH_VERIFYING = 7,
} lattice_health_stage;

/** Such as "InService"; "unknown" for any other value. @since 0.1 */
const char *lattice_health_stage_name(lattice_health_stage stage);

/** Made by the library, so it may gain members at its end. */
typedef struct lattice_health_standing {
    lattice_health_stage stage;
    uint64_t since_ms;
    const char *reason; /**< Of the hold; empty without one. */
    const char *advice; /**< What it waits for, or what a person should do; may be empty. */
    uint64_t evict_ms;  /**< When its jobs must go, or UINT64_MAX. */
    bool is_evicting;   /**< That time has come, and it is still busy. */
    bool needs_person;
    size_t fault_count;
    uint64_t repair_count; /**< Remedies within the window. */
} lattice_health_standing;

/** As of the last step. Lent until the next call. NULL for an unknown node. @since 0.1 */
const lattice_health_standing *lattice_health_get_standing(lattice_health *health,
                                                           const char *name);

typedef enum lattice_health_effect {
    LATTICE_FAULT_WARNS = 1,
    LATTICE_FAULT_HOLDS = 2,
    LATTICE_FAULT_WITHHELD = 3, /**< From here on it would hold, but for the breaker, */
    LATTICE_FAULT_DRY_RUN = 4,  /**< the dry run, */
    LATTICE_FAULT_OPTED_OUT = 5 /**< or the node's label. */
} lattice_health_effect;

/** Such as "withheld"; "unknown" for any other value. @since 0.1 */
const char *lattice_health_effect_name(lattice_health_effect effect);

/** Events with one agent, check, set of entities and set of codes. Made by the library, so it may
 *  gain members at its end. */
typedef struct lattice_health_fault {
    uint64_t id;                       /**< Within its node, from 1 on. */
    const lattice_health_event *event; /**< The first of the gravest. */
    uint64_t count, first_ms, last_ms;
    lattice_health_response response;
    lattice_health_effect effect;
    const char *policy; /**< Empty for the fallback. */
    const char *remedy; /**< As in a policy. */
} lattice_health_fault;

/** The oldest first; NULL past the last. Lent until the next call. @since 0.1 */
const lattice_health_fault *lattice_health_get_fault(lattice_health *health, const char *name,
                                                     size_t index);

/* Operators */

typedef enum lattice_health_act_kind {
    /** Clears the fault, or all of them. With none left that holds, the node returns: at once, or
     *  if a remedy is under way, once that has been verified. */
    LATTICE_HEALTH_ACKNOWLEDGE = 1,
    /** Starts a waiting node's repair afresh, whatever the limit. If no remedy applies, as after a
     *  repair by hand, the node is verified, and returns if it passes. */
    LATTICE_HEALTH_RETRY = 2,
    /** Has the fault, or all that would hold, hold the node, whatever the breaker or a label. */
    LATTICE_HEALTH_ENFORCE = 3,
} lattice_health_act_kind;

/** Does what an operator says. `fault` is an id, or 0 for all. `note` may be NULL. Fails with
 *  INVALID, or with STATE if there is nothing to do it to. @since 0.1 */
lattice_status lattice_health_act(lattice_health *health, const char *name,
                                  lattice_health_act_kind kind, uint64_t fault, const char *user,
                                  const char *note, uint64_t now_ms, lattice_error *error);

/* The circuit breaker */

typedef enum lattice_health_owner {
    LATTICE_HEALTH_OWNER_TRUST = 2,
    LATTICE_HEALTH_OWNER_DRIFT = 4,
} lattice_health_owner;

/** Asks whether another owner may hold the node, or a part of it. If so, the node counts until the
 *  hold is released. One that counts already is always granted. Fails with INVALID. @since 0.1 */
lattice_status lattice_health_request_hold(lattice_health *health, const char *name,
                                           lattice_health_owner owner, uint64_t now_ms,
                                           bool *is_granted, lattice_error *error);
/** Ignores an unknown node, and a hold that was not granted. @since 0.1 */
void lattice_health_release_hold(lattice_health *health, const char *name,
                                 lattice_health_owner owner);

/** Made by the library, so it may gain members at its end. */
typedef struct lattice_health_breaker {
    bool is_tripped;
    uint64_t tripped_ms, reset_ms; /**< The last of each, or 0. */
    const char *reason;            /**< Empty unless it is tripped. */
    uint64_t held_count;           /**< Nodes that were held since the reset, and still are. */
    uint64_t most_in_window, most_held;
    uint64_t withheld_count; /**< Nodes with a fault that was withheld. */
} lattice_health_breaker;

/** Lent until the next call. @since 0.1 */
const lattice_health_breaker *lattice_health_get_breaker(lattice_health *health);
/** Counts from nothing again. A fault that was withheld stays so, until it is reported with a time
 *  from now on, or enforced. Fails with STATE unless it is tripped. @since 0.1 */
lattice_status lattice_health_reset_breaker(lattice_health *health, const char *user,
                                            uint64_t now_ms, lattice_error *error);

/* Saving. The bytes are versioned, and the caller releases them with lattice_free(). They need not
 * be trusted: reading fails with CORRUPT, or with UNSUPPORTED for a newer format. */

/** Writes everything but the changes and notices that were not taken. @since 0.1 */
lattice_status lattice_health_save(const lattice_health *health, void **bytes, size_t *size,
                                   lattice_error *error);
/** Creates an engine that decides as the saved one would have. @since 0.1 */
lattice_status lattice_health_restore(const void *bytes, size_t size, lattice_health **out,
                                      lattice_error *error);
/** Writes one node's faults and repair, or for NULL the fleet's breaker. A caller that saves a part
 *  at each of its changes loses only some counts when it stops, and the attempts. @since 0.1 */
lattice_status lattice_health_save_part(const lattice_health *health, const char *name,
                                        void **bytes, size_t *size, lattice_error *error);
/** Puts that back, in any order, in an engine that has been given the nodes. It raises no change.
 *  Set each node's use afterwards, and before the next step. @since 0.1 */
lattice_status lattice_health_restore_part(lattice_health *health, const char *name,
                                           const void *bytes, size_t size, lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
