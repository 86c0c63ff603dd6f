/* The five states, approvals, and what operators do. */
#include <stdarg.h>
#include <string.h>

#include "base/text.h"
#include "core/trust/model.h"

enum {
    RECOVERY_PASSES = 1000,
    PASSES_PER_CHECK = 100,
};

const char *lattice_trust_state_name(lattice_trust_state state)
{
    static const char *const names[] = { "unknown",     "Healthy",  "Suspect",
                                         "Quarantined", "DeepTest", "Condemned" };
    return names[(uint32_t)state < ARRAY_LENGTH(names) ? state : 0];
}

void lattice__trust_enter(lattice_trust *trust, struct gpu *gpu, lattice_trust_state state,
                          const char *format, ...)
{
    struct dossier *dossier = gpu->dossier;
    char reason[LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(reason, sizeof(reason), format, arguments);
    va_end(arguments);
    lattice__text_format(dossier->reason, sizeof(dossier->reason), "%s", reason);

    if (is_in_service(gpu) && state >= LATTICE_TRUST_QUARANTINED) {
        dossier->isolated_ms = dossier->quarantined_ms = trust->at_ms;
        lattice__trust_end_orders(trust, gpu, LATTICE_PURPOSE_BURST);
        lattice__trust_end_orders(trust, gpu, LATTICE_PURPOSE_FOLLOW_UP);
    }
    lattice__trust_end_orders(trust, gpu, LATTICE_PURPOSE_DEEP_TEST);
    gpu->record.state = state;
    gpu->record.since_ms = trust->at_ms;
    dossier->awaited_state = 0;
    dossier->deferred_until_ms = 0;
    dossier->awaits_test = false;
    lattice__trust_raise(trust, LATTICE_TRUST_ON_STATE, gpu, "is %s%s: %s",
                         state == LATTICE_TRUST_DEEP_TEST ? "in " : "",
                         lattice_trust_state_name(state), reason);
    lattice__trust_reschedule(trust, gpu);
}

static const char *change_name(uint32_t state)
{
    return state == LATTICE_TRUST_HEALTHY ? "reinstatement" : "quarantine";
}

void lattice__trust_await(lattice_trust *trust, struct gpu *gpu, lattice_trust_state state,
                          const char *why)
{
    struct dossier *dossier = gpu->dossier;
    dossier->awaited_state = state;
    lattice__text_format(dossier->reason, sizeof(dossier->reason), "%s; its %s awaits approval",
                         dossier->verdict, change_name(state));
    lattice__trust_raise(trust, LATTICE_TRUST_ON_APPROVAL, gpu,
                         "awaits approval of its %s, since %s: %s", change_name(state), why,
                         dossier->verdict);
    lattice__trust_reschedule(trust, gpu);
}

void lattice__trust_quarantine(lattice_trust *trust, struct gpu *gpu, const char *reason)
{
    lattice__trust_enter(trust, gpu, LATTICE_TRUST_QUARANTINED, "%s", reason);
    gpu->dossier->is_by_hand = false;
    gpu->dossier->awaits_test = true;
    lattice__trust_reschedule(trust, gpu);
}

static void forget_evidence(lattice_trust *trust, struct gpu *gpu)
{
    memset(&gpu->dossier->evidence, 0, sizeof(gpu->dossier->evidence));
    gpu->dossier->cleared_ms = trust->at_ms;
    gpu->record.streak = 0;
    for (uint32_t i = 0; i < gpu->record.edge_count; i++)
        gpu->record.edges[i].has_outvoted = false;
    lattice__trust_index_doubts(trust, gpu);
}

void lattice__trust_reinstate(lattice_trust *trust, struct gpu *gpu, const char *reason)
{
    forget_evidence(trust, gpu);
    for (uint32_t probe = 1; probe < PROBE_SLOTS; probe++)
        gpu->record.coverage[probe].passes = (struct tally){ 0 };
    lattice__trust_end_orders(trust, gpu, LATTICE_PURPOSE_BURST);
    lattice__trust_enter(trust, gpu, LATTICE_TRUST_HEALTHY, "%s", reason);
}

bool lattice__trust_is_clearable(const lattice_trust *trust, const struct gpu *gpu)
{
    return gpu->record.state == LATTICE_TRUST_SUSPECT && !gpu->dossier->awaited_state &&
           !gpu->dossier->deferred_until_ms &&
           !lattice__trust_count_orders(gpu, LATTICE_PURPOSE_BURST) &&
           !lattice__trust_is_held_back(trust, gpu, trust->at_ms);
}

void lattice__trust_consider_recovery(lattice_trust *trust, struct gpu *gpu, uint64_t passes)
{
    uint64_t before = gpu->record.streak, streak = later_by(before, passes);
    gpu->record.streak = streak;
    if (gpu->record.state != LATTICE_TRUST_SUSPECT || streak < RECOVERY_PASSES ||
        streak / PASSES_PER_CHECK == before / PASSES_PER_CHECK ||
        !lattice__trust_is_clearable(trust, gpu))
        return;
    double score = lattice__trust_score(lattice__trust_beta(trust, gpu, trust->at_ms, true));
    if (score >= trust->options.healthy_from)
        lattice__trust_enter(trust, gpu, LATTICE_TRUST_HEALTHY,
                             "it passed %.0f runs in a row, and its score is %.4f", (double)streak,
                             score);
}

/* Why the action cannot be taken, or NULL. */
static const char *obstacle_to(const struct gpu *gpu, lattice_trust_action action)
{
    lattice_trust_state state = gpu->record.state;
    bool is_waiting = gpu->dossier && gpu->dossier->awaited_state;
    if (state == LATTICE_TRUST_CONDEMNED)
        return "that is final";
    switch (action) {
    case LATTICE_ACTION_QUARANTINE:
        return state == LATTICE_TRUST_QUARANTINED && gpu->dossier && gpu->dossier->is_by_hand &&
                       !is_waiting
                   ? "an operator has already quarantined it"
                   : NULL;
    case LATTICE_ACTION_REINSTATE:
        return state == LATTICE_TRUST_HEALTHY ? "it needs no reinstating" : NULL;
    case LATTICE_ACTION_APPROVE:
    case LATTICE_ACTION_REJECT:
        return is_waiting ? NULL : "no change of it awaits approval";
    case LATTICE_ACTION_DEEP_TEST:
        return state == LATTICE_TRUST_QUARANTINED ? NULL
                                                  : "only a Quarantined GPU can start a deep test";
    default:
        return NULL;
    }
}

static void take_out(lattice_trust *trust, struct gpu *gpu, lattice_trust_state state,
                     const char *by)
{
    struct dossier *dossier = gpu->dossier;
    if (is_in_service(gpu))
        dossier->probe = lattice__trust_worst_probe(trust, gpu, trust->at_ms);
    dossier->is_by_hand = true;
    dossier->quarantined_ms = trust->at_ms;
    lattice__trust_enter(trust, gpu, state, "%s %s",
                         state == LATTICE_TRUST_CONDEMNED ? "condemned" : "quarantined", by);
}

static void decide(lattice_trust *trust, struct gpu *gpu, bool is_approved, const char *by)
{
    struct dossier *dossier = gpu->dossier;
    uint32_t state = dossier->awaited_state;
    char reason[LINE_BYTES];
    lattice__text_format(reason, sizeof(reason), "%s; its %s was %s %s", dossier->verdict,
                         change_name(state), is_approved ? "approved" : "rejected", by);
    dossier->awaited_state = 0;
    lattice__trust_raise(trust, LATTICE_TRUST_ON_APPROVAL, gpu, "had its %s %s %s",
                         change_name(state), is_approved ? "approved" : "rejected", by);
    if (is_approved && state == LATTICE_TRUST_HEALTHY) {
        lattice__trust_reinstate(trust, gpu, reason);
    } else if (is_approved) {
        lattice__trust_quarantine(trust, gpu, reason);
    } else {
        lattice__text_format(dossier->reason, sizeof(dossier->reason), "%s", reason);
        if (state == LATTICE_TRUST_HEALTHY) {
            dossier->is_by_hand = true;
            dossier->quarantined_ms = trust->at_ms;
        } else {
            uint64_t onset_ms = lattice__trust_onset_at_stake(trust, gpu, 0);
            forget_evidence(trust, gpu);
            lattice__trust_keep_onset(trust, gpu, onset_ms);
        }
    }
}

lattice_status lattice_trust_act(lattice_trust *trust, lattice_gpu gpu, lattice_trust_action action,
                                 const char *user, const char *reason, uint64_t now_ms,
                                 lattice_error *error)
{
    struct gpu *known;
    TRY(lattice__trust_find(trust, gpu, &known, error));
    if (action < LATTICE_ACTION_QUARANTINE || action > LATTICE_ACTION_CONDEMN)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "there is no action %d", (int)action);
    if (!user || !*user)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "an action needs a user's name");
    const char *obstacle = obstacle_to(known, action);
    if (obstacle)
        return lattice__fail(error, LATTICE_ERR_STATE,
                             "Its account says how it came to this state.", "GPU %s is %s, and %s",
                             known->label, lattice_trust_state_name(known->record.state), obstacle);
    TRY(lattice__trust_prepare(trust, known, 1, error));

    advance_to(trust, now_ms);
    char by[LINE_BYTES], text[LINE_BYTES];
    lattice__text_format(by, sizeof(by), "by %.64s%s%s", user, reason && *reason ? ": " : "",
                         reason ? reason : "");
    if (action == LATTICE_ACTION_APPROVE || action == LATTICE_ACTION_REJECT) {
        decide(trust, known, action == LATTICE_ACTION_APPROVE, by);
    } else if (action == LATTICE_ACTION_REINSTATE) {
        lattice__text_format(text, sizeof(text), "reinstated %s", by);
        lattice__trust_reinstate(trust, known, text);
    } else if (action == LATTICE_ACTION_DEEP_TEST) {
        lattice__text_format(text, sizeof(text), "a deep test was ordered %s", by);
        lattice__trust_start_test(trust, known, text);
    } else {
        take_out(trust, known,
                 action == LATTICE_ACTION_CONDEMN ? LATTICE_TRUST_CONDEMNED
                                                  : LATTICE_TRUST_QUARANTINED,
                 by);
    }
    lattice__trust_reschedule(trust, known);
    return LATTICE_OK;
}

lattice_status lattice_trust_quarantine_since(lattice_trust *trust, lattice_gpu gpu,
                                              const char *user, const char *reason,
                                              uint64_t onset_ms, uint64_t now_ms,
                                              lattice_error *error)
{
    uint64_t latest_ms = GREATER(trust->now_ms, now_ms);
    if (onset_ms != NEVER && onset_ms > latest_ms)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give a time that has passed, or none.",
                             "the onset is %s in the future",
                             lattice__trust_span(onset_ms - latest_ms).text);
    TRY(lattice_trust_act(trust, gpu, LATTICE_ACTION_QUARANTINE, user, reason, now_ms, error));
    struct evidence *evidence = &gpu_at(trust, gpu)->dossier->evidence;
    evidence->stated_onset_ms = onset_ms;
    evidence->has_stated_onset = true;
    return LATTICE_OK;
}
