/* Decides which GPUs to trust. Describe the GPUs, give it evidence, and step it with the time: it
 * says what changed and what to run next. It does no I/O and reads no clock. */
#ifndef LATTICE_TRUST_H
#define LATTICE_TRUST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <lattice/error.h>
#include <lattice/probe.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The value that Beta(`alpha`, `beta`) exceeds with probability `confidence`. NaN unless both are
 *  positive and that is between 0 and 1. @since 0.1 */
double lattice_beta_lower_bound(double alpha, double beta, double confidence);
/** The same for `count` pairs. @since 0.1 */
void lattice_beta_lower_bounds(const double *alphas, const double *betas, size_t count,
                               double confidence, double *bounds);

/** Use a handle from one thread at a time; handles share nothing. A pointer argument must not be
 *  NULL unless the function says so. Calls copy what they need. A call that fails changes nothing,
 *  and any that returns a status may fail with NOMEM, and with NOT_FOUND for an unknown GPU.
 *
 *  In the structs that the caller fills, zero and NULL select the defaults. Times are milliseconds
 *  on one clock of the caller's choice. Evidence may come late, and out of order. */
typedef struct lattice_trust lattice_trust;

/** A GPU's number within one handle, from 1 on. 0 is none. */
typedef uint32_t lattice_gpu;

typedef enum lattice_triple_strategy {
    LATTICE_TRIPLE_SUSPECT_FIRST = 0,
    LATTICE_TRIPLE_ROUND_ROBIN = 1,
    LATTICE_TRIPLE_RANDOM = 2,
} lattice_triple_strategy;

typedef enum lattice_trust_flag {
    LATTICE_TRUST_REQUIRE_APPROVAL = 1, /**< Of each automatic quarantine and reinstatement. */
    LATTICE_TRUST_MANUAL_DEEP_TEST = 2, /**< No deep test starts by itself. */
} lattice_trust_flag;

/** Each comment gives the default. */
typedef struct lattice_trust_options {
    size_t size;                    /**< Set to sizeof(lattice_trust_options). */
    double prior_alpha;             /**< 100. */
    double prior_beta;              /**< 1. */
    uint64_t half_life_ms;          /**< 7 days. */
    double suspect_below;           /**< 0.95. */
    double quarantine_below;        /**< 0.80. */
    double healthy_from;            /**< 0.98. */
    uint64_t strikes;               /**< On one probe and unit, that quarantine: 3. */
    uint64_t failed_runs;           /**< Anywhere on the GPU, that do: 10. */
    uint64_t strike_window_ms;      /**< 7 days. */
    uint64_t burst_runs;            /**< 5,000. */
    uint64_t deep_test_runs;        /**< Of the convicting probe: 50,000. */
    uint64_t deep_test_delay_ms;    /**< After the quarantine: 1 hour. */
    uint64_t longest_quarantine_ms; /**< 30 days. */
    uint64_t daily_cap;       /**< Quarantines for one probe: 0.1% of the fleet, at least 2. */
    uint64_t window_ms;       /**< Within which evidence is taken together: 5 minutes. */
    uint64_t seed;            /**< For random triples. */
    uint32_t triple_strategy; /**< A lattice_triple_strategy. */
    uint32_t flags;           /**< lattice_trust_flag values. */
} lattice_trust_options;

/** `options` may be NULL. The caller releases `*out` with lattice_trust_free(). @since 0.1 */
lattice_status lattice_trust_new(const lattice_trust_options *options, lattice_trust **out,
                                 lattice_error *error);
/** Accepts NULL. @since 0.1 */
void lattice_trust_free(lattice_trust *trust);
/** Replaces them all, from the next evidence on. Fails only with INVALID. @since 0.1 */
lattice_status lattice_trust_set_options(lattice_trust *trust, const lattice_trust_options *options,
                                         lattice_error *error);
/** With the defaults filled in, but for `daily_cap`. Lent until they are set. @since 0.1 */
const lattice_trust_options *lattice_trust_get_options(const lattice_trust *trust);

/** Asked before each automatic quarantine, and never before an operator's. It returns NULL to let
 *  it happen, or the reason why it must await approval. It must not call the engine. */
typedef const char *(*lattice_trust_gate_fn)(const char *node, const char *uuid, void *userdata);
/** `gate` may be NULL. It is not saved with the engine. @since 0.1 */
void lattice_trust_set_gate(lattice_trust *trust, lattice_trust_gate_fn gate, void *userdata);

/* GPUs */

typedef struct lattice_trust_gpu {
    size_t size;             /**< Set to sizeof(lattice_trust_gpu). */
    const char *uuid;        /**< What its belief follows. */
    const char *label;       /**< What texts call it, such as "n1:0". NULL: its UUID. */
    const char *node;        /**< NULL: it is in none, and no part of the fleet. */
    const char *link_group;  /**< Shared by those under one switch or PCIe root of that node. */
    const char *fingerprint; /**< Only those with the same one witness and vote together. */
} lattice_trust_gpu;

/** Adds a GPU with the prior belief, or updates one, which keeps its own. Fails with INVALID.
 *  @since 0.1 */
lattice_status lattice_trust_set_gpu(lattice_trust *trust, const lattice_trust_gpu *description,
                                     uint64_t now_ms, lattice_gpu *gpu, lattice_error *error);
/** 0 if there is none. @since 0.1 */
lattice_gpu lattice_trust_find_gpu(const lattice_trust *trust, const char *uuid);
/** Which is also the highest number. @since 0.1 */
size_t lattice_trust_get_gpu_count(const lattice_trust *trust);

typedef enum lattice_gpu_use {
    LATTICE_GPU_IDLE = 0,
    LATTICE_GPU_BUSY = 1,        /**< It may witness, but takes part in no round. */
    LATTICE_GPU_UNREACHABLE = 2, /**< It does neither. */
} lattice_gpu_use;

/** Takes constant time, and ignores an unknown GPU. @since 0.1 */
void lattice_trust_set_use(lattice_trust *trust, lattice_gpu gpu, lattice_gpu_use use);

/* Evidence */

typedef enum lattice_purpose {
    LATTICE_PURPOSE_SCHEDULED = 0, /**< Only these count towards the score. */
    LATTICE_PURPOSE_BURST = 1,
    LATTICE_PURPOSE_DEEP_TEST = 2,
    LATTICE_PURPOSE_FOLLOW_UP = 3, /**< Of an anomaly. */
    LATTICE_PURPOSE_WITNESS = 4,
} lattice_purpose;

/** One run, or several alike. */
typedef struct lattice_trust_result {
    size_t size; /**< Set to sizeof(lattice_trust_result). */
    lattice_gpu gpu;
    uint32_t probe;   /**< A lattice_probe. In a deep test, 0 stands for the vendor's diagnostic. */
    uint32_t outcome; /**< A lattice_probe_outcome. */
    uint32_t purpose; /**< A lattice_purpose. */
    uint64_t time_ms;
    uint64_t count; /**< 0 selects 1, which a mismatch must have. */
    uint64_t seed;  /**< 0: unknown. A pass with the seed of another GPU's mismatch witnesses it. */
    const uint32_t *wrong_units;
    uint32_t wrong_unit_count;
    uint32_t right_unit_count;    /**< In a mismatch, any such unit is its witness. */
    uint32_t expected_unit_count; /**< 0: unknown. */
    int32_t temperature_celsius;  /**< 0: unknown. */
} lattice_trust_result;

/** Fails with INVALID. @since 0.1 */
lattice_status lattice_trust_add_result(lattice_trust *trust, const lattice_trust_result *result,
                                        lattice_error *error);
/** A monitor saw something odd in the GPU's real work. Anomalies alone never quarantine. @since 0.1
 */
lattice_status lattice_trust_add_anomaly(lattice_trust *trust, lattice_gpu gpu, const char *what,
                                         uint64_t time_ms, lattice_error *error);

/* Triple redundancy */

/** Its layout never changes. */
typedef struct lattice_triple {
    lattice_gpu gpus[3];
} lattice_triple;

/** Chooses three idle GPUs with one fingerprint, by the strategy. Given a `target`, that is the
 *  first, and the others are the best-trusted reachable ones, idle ones first. Fails with STATE if
 *  there are too few. @since 0.1 */
lattice_status lattice_trust_choose_triple(lattice_trust *trust, lattice_gpu target,
                                           uint64_t now_ms, lattice_triple *triple,
                                           lattice_error *error);

typedef enum lattice_vote {
    LATTICE_VOTE_AGREED = 1,
    LATTICE_VOTE_DISSENT = 2,
    LATTICE_VOTE_INCONCLUSIVE = 3, /**< All differ, or one gave no answer. */
} lattice_vote;

typedef struct lattice_trust_round {
    size_t size; /**< Set to sizeof(lattice_trust_round). */
    lattice_triple triple;
    uint32_t probe;         /**< A lattice_probe; 0 for any other work. */
    const char *digests[3]; /**< NULL or empty: no answer. */
    uint64_t time_ms;
    /** 1 if its author could have rigged it. A dissent then only has each probe run once. */
    uint64_t is_untrusted;
} lattice_trust_round;

/** Counts a round. `*dissenter` is 0 unless there is one. Fails with INVALID. @since 0.1 */
lattice_status lattice_trust_add_round(lattice_trust *trust, const lattice_trust_round *round,
                                       lattice_vote *vote, lattice_gpu *dissenter,
                                       lattice_error *error);

/* Decisions */

typedef enum lattice_trust_state {
    LATTICE_TRUST_HEALTHY = 1,
    LATTICE_TRUST_SUSPECT = 2,
    LATTICE_TRUST_QUARANTINED = 3, /**< From here on, it must get no work. */
    LATTICE_TRUST_DEEP_TEST = 4,
    LATTICE_TRUST_CONDEMNED = 5,
} lattice_trust_state;

/** Such as "DeepTest"; "unknown" for any other value. @since 0.1 */
const char *lattice_trust_state_name(lattice_trust_state state);

typedef enum lattice_trust_action {
    LATTICE_ACTION_QUARANTINE = 1,
    LATTICE_ACTION_REINSTATE = 2, /**< With the prior belief, and no strikes. */
    LATTICE_ACTION_APPROVE = 3,   /**< The change that waits. */
    LATTICE_ACTION_REJECT = 4,
    LATTICE_ACTION_DEEP_TEST = 5,
    LATTICE_ACTION_CONDEMN = 6,
} lattice_trust_action;

/** Does what an operator says. `reason` may be NULL. Fails with INVALID or STATE. @since 0.1 */
lattice_status lattice_trust_act(lattice_trust *trust, lattice_gpu gpu, lattice_trust_action action,
                                 const char *user, const char *reason, uint64_t now_ms,
                                 lattice_error *error);
/** As LATTICE_ACTION_QUARANTINE, by an operator who knows when the fault began; UINT64_MAX says
 *  that it spoilt no work. Evidence of an earlier onset prevails. Fails with STATE, or with
 * INVALID, as for an onset in the future. @since 0.1 */
lattice_status lattice_trust_quarantine_since(lattice_trust *trust, lattice_gpu gpu,
                                              const char *user, const char *reason,
                                              uint64_t onset_ms, uint64_t now_ms,
                                              lattice_error *error);
/** Lets a probe convict again after its cap or a pattern stopped it, and forgets the strikes that
 *  were held back. Fails with INVALID or STATE. @since 0.1 */
lattice_status lattice_trust_resume_probe(lattice_trust *trust, lattice_probe probe,
                                          uint64_t now_ms, lattice_error *error);

typedef enum lattice_trust_event_kind {
    LATTICE_TRUST_ON_STATE = 1,
    LATTICE_TRUST_ON_STRIKE = 2,
    LATTICE_TRUST_ON_APPROVAL = 3, /**< A change waits for it, or no longer does. */
    LATTICE_TRUST_ON_ALERT = 4,    /**< Such as a mismatch without a witness, or a dissent. */
    LATTICE_TRUST_ON_PATTERN = 5,  /**< Also the cap. Its GPU is 0. */
    LATTICE_TRUST_ON_ORDERS = 6,   /**< The GPU's orders have changed. Its text is empty. */
} lattice_trust_event_kind;

/** Made by the library, so it may gain members at its end. Ignore kinds that you do not know. */
typedef struct lattice_trust_event {
    lattice_trust_event_kind kind;
    lattice_gpu gpu;
    uint64_t time_ms;
    lattice_trust_state state; /**< Of the GPU, afterwards. */
    const char *text;          /**< One line. */
} lattice_trust_event;

/** Does what is due. A time earlier than the last counts as the last. Takes constant time if
 *  nothing is. @since 0.1 */
lattice_status lattice_trust_step(lattice_trust *trust, uint64_t now_ms, lattice_error *error);
/** When to step, or UINT64_MAX. That step may find that nothing is due after all. @since 0.1 */
uint64_t lattice_trust_get_deadline_ms(const lattice_trust *trust);
/** Takes the oldest event that any call has raised, lent until the next; or NULL. Those of
 *  ON_ORDERS come after the others, one for each GPU. @since 0.1 */
const lattice_trust_event *lattice_trust_next_event(lattice_trust *trust);

/** Runs that the GPU should have, until their results have come. Its layout never changes. */
typedef struct lattice_trust_order {
    uint64_t id; /**< Another one whenever it starts afresh. */
    lattice_purpose purpose;
    uint32_t probe; /**< As in a result. */
    uint64_t seed;  /**< For a witness, the one to use; else for every other run. 0: fresh ones. */
    uint64_t runs;  /**< That remain. */
} lattice_trust_order;

/** Lent until the next call. Returns how many there are. @since 0.1 */
size_t lattice_trust_get_orders(lattice_trust *trust, lattice_gpu gpu,
                                const lattice_trust_order **orders);

/* Beliefs */

/** Made by the library, so it may gain members at its end. */
typedef struct lattice_belief {
    const char *uuid;
    lattice_trust_state state;
    lattice_trust_state awaited_state; /**< The one that waits for approval, or 0. */
    uint64_t since_ms;
    const char *reason; /**< For its state, in one line; empty while nothing has happened. */
    double alpha, beta;
    double score; /**< The one-sided 95% lower bound. */
    uint64_t strikes;
    uint64_t last_result_ms; /**< Of a run that was not skipped; 0 if there was none. */
    /** Since when a fault that shows as rarely as this one may have been there, which is earlier
     *  than the last pass. UINT64_MAX if there is no sign of one; else `onset_reason` says why. */
    uint64_t onset_ms;
    const char *onset_reason;
    const char *label;
    const char *node; /**< NULL if it is in none. */
} lattice_belief;

/** Lent until the next call. NULL for an unknown GPU. @since 0.1 */
const lattice_belief *lattice_trust_get_belief(lattice_trust *trust, lattice_gpu gpu,
                                               uint64_t now_ms);

/** A unit that has been wrong. Its layout never changes. */
typedef struct lattice_unit_belief {
    lattice_probe probe;
    uint32_t unit;
    uint64_t strikes;
    uint64_t last_strike_ms;
    double score;
} lattice_unit_belief;

/** The least trusted first, lent until the next call. Returns how many there are. @since 0.1 */
size_t lattice_trust_get_units(lattice_trust *trust, lattice_gpu gpu, uint64_t now_ms,
                               const lattice_unit_belief **units);

/** An edge of the trust graph. Its layout never changes. */
typedef struct lattice_trust_peer {
    lattice_gpu gpu;
    uint32_t agreed;
    uint32_t disagreed;
} lattice_trust_peer;

/** Lent until the next call. Returns how many there are. @since 0.1 */
size_t lattice_trust_get_peers(lattice_trust *trust, lattice_gpu gpu,
                               const lattice_trust_peer **peers);
/** Whether the probe's verdicts are held back, by its cap or by a pattern. @since 0.1 */
bool lattice_trust_is_probe_stopped(const lattice_trust *trust, lattice_probe probe);
/** Tells, in lines for people, how the GPU came to its state; for 0, how the fleet stands. The
 *  caller releases `*text` with lattice_free(). @since 0.1 */
lattice_status lattice_trust_dup_account(lattice_trust *trust, lattice_gpu gpu, uint64_t now_ms,
                                         char **text, lattice_error *error);

/* Saving. The bytes are versioned, and the caller releases them with lattice_free(). They need not
 * be trusted: reading fails with CORRUPT, or with UNSUPPORTED for a newer format. */

/** Writes everything but the events that were not taken. @since 0.1 */
lattice_status lattice_trust_save(const lattice_trust *trust, void **bytes, size_t *size,
                                  lattice_error *error);
/** Creates an engine that decides as the saved one would have. @since 0.1 */
lattice_status lattice_trust_restore(const void *bytes, size_t size, lattice_trust **out,
                                     lattice_error *error);
/** Writes what has been learnt of one GPU, or for 0 of the fleet: its caps and patterns. A caller
 *  that saves a part after each of its events loses only some passes when it stops. @since 0.1 */
lattice_status lattice_trust_save_part(const lattice_trust *trust, lattice_gpu gpu, void **bytes,
                                       size_t *size, lattice_error *error);
/** Puts that back, in any engine that has been given the GPUs. It raises no event. @since 0.1 */
lattice_status lattice_trust_restore_part(lattice_trust *trust, lattice_gpu gpu, const void *bytes,
                                          size_t size, lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
