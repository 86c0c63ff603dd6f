/* Turns the trust engine's events and beliefs into commands. */
#include "base/error.h"
#include "base/memory.h"
#include "core/control/trusting.h"

enum {
    MOST_PER_COMMAND = 128,
    /* A checkpoint that is due takes along those that soon would be. */
    EARLY_CHECKPOINT_PARTS = 10,
};

static const char *action_of(const lattice_trust_event *event)
{
    static const char *const of_states[] = {
        [LATTICE_TRUST_HEALTHY] = "GpuHealthy",         [LATTICE_TRUST_SUSPECT] = "GpuSuspect",
        [LATTICE_TRUST_QUARANTINED] = "GpuQuarantined", [LATTICE_TRUST_DEEP_TEST] = "GpuDeepTest",
        [LATTICE_TRUST_CONDEMNED] = "GpuCondemned",
    };
    switch (event->kind) {
    case LATTICE_TRUST_ON_STATE:
        return of_states[event->state];
    case LATTICE_TRUST_ON_STRIKE:
        return "GpuStrike";
    case LATTICE_TRUST_ON_APPROVAL:
        return "GpuApproval";
    case LATTICE_TRUST_ON_PATTERN:
        return "TrustPattern";
    default:
        return "TrustAlert";
    }
}

PB(TrustEvent) lattice__trust_event_of(const struct lattice__watched *watched, const char *action,
                                       const char *text)
{
    PB(TrustEvent) event = PB_INIT(TRUST_EVENT);
    event.action = (char *)action;
    event.text = (char *)text;
    if (watched) {
        event.uuid = (char *)watched->card->uuid;
        event.node = (char *)watched->card->node;
        event.index = watched->card->index;
        event.state = lattice__card_state(watched->card);
    }
    return event;
}

static uint64_t onset_of(const lattice_belief *belief)
{
    return belief->onset_ms == UINT64_MAX ? 0 : GREATER(belief->onset_ms, 1);
}

static PB(TrustEvent) *record_event(struct lattice__trusting *trusting,
                                    struct lattice__arena *arena, const lattice_trust_event *event)
{
    const struct lattice__watched *watched = lattice__watched_at(trusting, event->gpu);
    lattice__log(trusting->log, LATTICE_LOG_WARNING, "%s", event->text);
    PB(TrustEvent) record = lattice__trust_event_of(watched, action_of(event),
                                                    lattice__arena_strdup(arena, event->text));
    if (watched) {
        record.state = (PB(TrustState))event->state;
        record.onset_ms =
            onset_of(lattice_trust_get_belief(trusting->engine, watched->gpu, trusting->now_ms));
    }
    return lattice__arena_memdup(arena, &record, sizeof(record));
}

static ProtobufCBinaryData save_part(const struct lattice__trusting *trusting,
                                     struct lattice__arena *arena, lattice_gpu gpu)
{
    OWNED(lattice_free) void *bytes = NULL;
    size_t size = 0;
    arena->failed |=
        lattice_trust_save_part(trusting->engine, gpu, &bytes, &size, NULL) != LATTICE_OK;
    return (ProtobufCBinaryData){ size, bytes ? lattice__arena_memdup(arena, bytes, size) : NULL };
}

static PB(GpuBelief) *record_belief(struct lattice__trusting *trusting,
                                    struct lattice__arena *arena, struct lattice__watched *watched)
{
    lattice__list_remove(&watched->urgent_link);
    lattice__list_remove(&watched->unsaved_link);
    const lattice_belief *belief =
        lattice_trust_get_belief(trusting->engine, watched->gpu, trusting->now_ms);
    PB(GpuBelief) record = PB_INIT(GPU_BELIEF);
    record.uuid = (char *)watched->card->uuid;
    record.state = (PB(TrustState))belief->state;
    record.score_millionths = (uint32_t)(belief->score * 1e6);
    record.reason = lattice__arena_strdup(arena, lattice__text_field(belief->reason));
    record.onset_ms = onset_of(belief);
    record.onset_reason = lattice__arena_strdup(arena, lattice__text_field(belief->onset_reason));
    record.engine = save_part(trusting, arena, watched->gpu);
    record.counted = watched->report;
    record.sequence = watched->sequence;
    record.anomalies = watched->anomalies;
    return lattice__arena_memdup(arena, &record, sizeof(record));
}

static struct lattice__watched *next_to_save(const struct lattice__trusting *trusting,
                                             bool may_be_early)
{
    struct lattice__watched *watched =
        LIST_FIRST(&trusting->urgent, struct lattice__watched, urgent_link);
    if (watched)
        return watched;
    uint64_t interval_ms = trusting->state->records->config.trust.checkpoint_interval_ms;
    interval_ms -= may_be_early ? interval_ms / EARLY_CHECKPOINT_PARTS : 0;
    watched = LIST_FIRST(&trusting->unsaved, struct lattice__watched, unsaved_link);
    return watched && watched->unsaved_since_ms + interval_ms <= trusting->now_ms ? watched : NULL;
}

/* An event goes into the same command as its card's belief, so that neither is kept alone. */
static lattice_status propose_some(struct lattice__trusting *trusting, PB(TrustUpdate) update,
                                   bool *has_more, lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(TrustEvent) *events[MOST_PER_COMMAND] = { update.n_events ? update.events[0] : NULL };
    PB(GpuBelief) *beliefs[MOST_PER_COMMAND];
    update.events = events;
    update.gpus = beliefs;
    struct lattice__list named = { 0 };
    size_t taken = update.n_events;
    for (const lattice_trust_event *event;
         taken < MOST_PER_COMMAND && (event = lattice_trust_next_event(trusting->engine));
         taken++) {
        struct lattice__watched *watched = lattice__watched_at(trusting, event->gpu);
        if (watched)
            lattice__list_append(&named, &watched->urgent_link);
        if (event->kind != LATTICE_TRUST_ON_ORDERS)
            events[update.n_events++] = record_event(trusting, &arena, event);
    }
    LIST_FOR_EACH (watched, &named, struct lattice__watched, urgent_link)
        beliefs[update.n_gpus++] = record_belief(trusting, &arena, watched);
    for (struct lattice__watched *watched;
         update.n_gpus < MOST_PER_COMMAND && (watched = next_to_save(trusting, update.n_gpus));)
        beliefs[update.n_gpus++] = record_belief(trusting, &arena, watched);
    if (update.n_events)
        update.fleet = save_part(trusting, &arena, 0);

    *has_more = taken == MOST_PER_COMMAND || update.n_gpus == MOST_PER_COMMAND;
    if (arena.failed)
        return lattice__fail_nomem(error);
    if (!update.n_events && !update.n_gpus)
        return LATTICE_OK;
    return trusting->proposer.propose(&PB_COMMAND(UPDATE_TRUST, .update_trust = &update),
                                      trusting->proposer.userdata, error);
}

lattice_status lattice__trusting_propose(struct lattice__trusting *trusting, PB(TrustUpdate) update,
                                         lattice_error *error)
{
    for (bool has_more = true; has_more; update = (PB(TrustUpdate))PB_INIT(TRUST_UPDATE))
        TRY(propose_some(trusting, update, &has_more, error));
    return LATTICE_OK;
}
