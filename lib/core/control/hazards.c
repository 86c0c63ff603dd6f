/* What health and trust say of each node, as the broker's faults and conditions. */
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "core/control/brokering.h"

#define CURSOR "checkpoint.broker"

enum {
    /* A fault is saved after the first, so that one command has all of an incident. */
    SAVE_DELAY_MS = 60 * 1000,
    LEAST_SAVE_GAP_MS = 10 * 60 * 1000,
    /* Time without faults is a lesson too, while there are jobs that gain from it. */
    QUIET_SAVE_GAP_MS = 6 * 60 * 60 * 1000,
    LONGEST_STEP_MS = 60 * 60 * 1000,
};

struct standing {
    bool is_broken;
    uint32_t warnings, doubted_cards, held_cards;
};

struct seen_node {
    struct standing standing;
    char name[];
};

static bool is_doubted(const lattice_state *state, const struct lattice__card *card)
{
    if (!card || !card->belief || lattice__card_is_held(card))
        return false;
    uint32_t score = card->belief->score_millionths;
    return card->belief->state == PB_ENUM(TRUST_STATE, SUSPECT) ||
           (score && score < state->records->config.trust.suspect_below);
}

static bool is_held_for_harm(const struct lattice__node *node)
{
    return lattice__node_hold_of(node, LATTICE__HEALTH_HOLD) &&
           !(node->health && node->health->harmless);
}

static uint32_t count_warnings(const struct lattice__node *node)
{
    const PB(StoredHealth) *health = node->health;
    uint32_t faults = health && health->summary && !health->harmless ? health->summary->faults : 0;
    return GREATER(faults, (uint32_t)is_held_for_harm(node));
}

static struct standing standing_of(const lattice_state *state, const struct lattice__node *node)
{
    struct standing standing = {
        .is_broken = node->liveness == PB_ENUM(NODE_STATE, DOWN) || is_held_for_harm(node),
        .warnings = count_warnings(node),
    };
    size_t count = lattice__node_attributes(node).n_gpu_uuids;
    for (uint32_t i = 0; i < count; i++) {
        const struct lattice__card *card = lattice__node_card(state, node, i);
        standing.doubted_cards += is_doubted(state, card);
        standing.held_cards += lattice__card_is_held(card);
    }
    return standing;
}

static lattice_broker_condition condition_of(const struct lattice__node *node,
                                             struct standing standing)
{
    if (node->liveness == PB_ENUM(NODE_STATE, DOWN) ||
        (!lattice__list_is_empty(&node->holds) && !lattice__node_is_busy(node)))
        return LATTICE_BROKER_OUT;
    return standing.warnings || standing.doubted_cards ? LATTICE_BROKER_SUSPECT
                                                       : LATTICE_BROKER_SOUND;
}

/* With a `node`, only one that is there. */
static bool has_doubted_card(const lattice_state *state, const struct lattice__allocation *job,
                             const struct lattice__node *node)
{
    for (uint32_t i = 0; i < job->gpu_uuid_count; i++) {
        const struct lattice__card *card = lattice__state_card(state, job->gpu_uuids[i]);
        if (is_doubted(state, card) && (!node || strcmp(card->node, node->name) == 0))
            return true;
    }
    return false;
}

bool lattice__job_has_suspect_hardware(const lattice_state *state,
                                       const struct lattice__allocation *job)
{
    for (size_t i = 0; i < job->node_count; i++) {
        const struct lattice__node *node = lattice__state_node(state, job->nodes[i]);
        if (node && count_warnings(node))
            return true;
    }
    return has_doubted_card(state, job, NULL);
}

static void alarm_jobs(struct lattice__brokering *brokering, const struct lattice__node *node,
                       bool concerns_all, uint64_t now_ms)
{
    LIST_FOR_EACH (occupant, &node->occupants, struct lattice__occupant, link) {
        struct lattice__saver *saver = lattice__map_get(&brokering->savers_by_id, occupant->is.job);
        if (!saver || saver->job->attempt != occupant->is.attempt ||
            !(concerns_all || has_doubted_card(brokering->state, saver->job, node)))
            continue;
        saver->is_alarmed = true;
        brokering->due_ms = now_ms;
    }
}

static struct seen_node *see(struct lattice__brokering *brokering, const char *name,
                             struct standing standing)
{
    size_t size = strlen(name) + 1;
    OWNED(lattice_free) struct seen_node *seen = lattice__calloc(1, sizeof(*seen) + size);
    if (!seen)
        return NULL;
    seen->standing = standing;
    memcpy(seen->name, name, size);
    return lattice__map_put_name(&brokering->nodes, seen->name, seen) ? MOVE(seen) : NULL;
}

lattice_status lattice__hazards_review(struct lattice__brokering *brokering, const char *name,
                                       uint64_t now_ms, lattice_error *error)
{
    const struct lattice__node *node = lattice__state_node(brokering->state, name);
    if (!node) {
        lattice_broker_remove_node(brokering->engine, name);
        lattice_free(lattice__map_remove_name(&brokering->nodes, name));
        return LATTICE_OK;
    }
    struct standing is = standing_of(brokering->state, node);
    struct seen_node *seen = lattice__map_get_name(&brokering->nodes, name);
    if (!seen && !(seen = see(brokering, name, is)))
        return lattice__fail_nomem(error);
    /* With no job to assess, nothing else keeps the rates in step with the nodes' time. */
    if (now_ms >= brokering->stepped_ms + LONGEST_STEP_MS)
        lattice_broker_step(brokering->engine, brokering->stepped_ms = now_ms);
    struct standing was = seen->standing;
    seen->standing = is;
    /* Ahead of its new condition, since a fault of a node that is out teaches nothing. */
    if (is.is_broken > was.is_broken || is.held_cards > was.held_cards) {
        TRY(lattice_broker_note_fault(brokering->engine, name, now_ms, error));
        uint64_t due_ms = GREATER(now_ms + SAVE_DELAY_MS, brokering->saved_ms + LEAST_SAVE_GAP_MS);
        brokering->save_due_ms = LESSER(brokering->save_due_ms, due_ms);
    }
    if (is.warnings > was.warnings || is.doubted_cards > was.doubted_cards)
        alarm_jobs(brokering, node, is.warnings > was.warnings, now_ms);
    return lattice_broker_set_node(brokering->engine, name, condition_of(node, is), now_ms, error);
}

lattice_status lattice__hazards_configure(struct lattice__brokering *brokering,
                                          lattice_error *error)
{
    const struct lattice__checkpoint_config *config = lattice__brokering_config(brokering);
    lattice_broker_options options = {
        .size = sizeof(options),
        .node_mtbf_ms = config->node_mtbf_ms,
        .shortest_interval_ms =
            LESSER(GREATER(config->shortest_interval_ms, 1), config->longest_interval_ms),
        .longest_interval_ms = config->longest_interval_ms,
        .evaluation_interval_ms = config->evaluation_interval_ms,
        .write_bandwidth = config->write_bandwidth,
        .concurrent_writes = config->concurrent_writes,
    };
    return lattice_broker_configure(brokering->engine, &options, error);
}

static lattice_status make_engine(struct lattice__brokering *brokering, lattice_error *error)
{
    const PB(StoredCursor) *saved = lattice__state_cursor(brokering->state, CURSOR);
    lattice_error cause;
    if (saved && lattice_broker_restore(saved->data.data, saved->data.len, &brokering->engine,
                                        &cause) != LATTICE_OK) {
        if (cause.status == LATTICE_ERR_NOMEM)
            return lattice__fail_nomem(error);
        lattice__log(brokering->log, LATTICE_LOG_WARNING,
                     "the checkpoint broker learns its failure rates afresh: %s", cause.message);
    }
    return brokering->engine ? LATTICE_OK : lattice_broker_new(NULL, &brokering->engine, error);
}

lattice_status lattice__hazards_open(struct lattice__brokering *brokering, uint64_t now_ms,
                                     lattice_error *error)
{
    const PB(StoredCursor) *saved = lattice__state_cursor(brokering->state, CURSOR);
    brokering->saved_ms =
        saved ? LESSER(saved->position, now_ms) : now_ms - LESSER(now_ms, LEAST_SAVE_GAP_MS);
    brokering->save_due_ms = LATTICE__NO_DEADLINE;
    TRY(make_engine(brokering, error));
    TRY(lattice__hazards_configure(brokering, error));
    /* One that was removed since the save would seem never to fail. */
    for (const char *name = lattice_broker_get_next_node(brokering->engine, NULL), *next; name;
         name = next) {
        next = lattice_broker_get_next_node(brokering->engine, name);
        if (!lattice__state_node(brokering->state, name))
            lattice_broker_remove_node(brokering->engine, name);
    }
    LIST_FOR_EACH (node, &brokering->state->records->nodes, struct lattice__node, link)
        TRY(lattice__hazards_review(brokering, node->name, now_ms, error));
    return LATTICE_OK;
}

void lattice__hazards_close(struct lattice__brokering *brokering)
{
    size_t cursor = 0;
    for (void *seen; (seen = lattice__map_next(&brokering->nodes, &cursor));)
        lattice_free(seen);
    lattice__map_clear(&brokering->nodes);
    lattice_broker_free(MOVE(brokering->engine));
}

lattice_status lattice__hazards_save(struct lattice__brokering *brokering, uint64_t now_ms,
                                     lattice_error *error)
{
    if (now_ms < brokering->save_due_ms &&
        !(brokering->savers_by_id.count && now_ms >= brokering->saved_ms + QUIET_SAVE_GAP_MS))
        return LATTICE_OK;
    brokering->saved_ms = now_ms;
    brokering->save_due_ms = LATTICE__NO_DEADLINE;
    OWNED(lattice_free) void *bytes = NULL;
    size_t size;
    lattice_broker_step(brokering->engine, now_ms);
    TRY(lattice_broker_save(brokering->engine, &bytes, &size, error));
    if (size > LATTICE__MOST_CURSOR_BYTES) {
        lattice__log(brokering->log, LATTICE_LOG_WARNING,
                     "there are too many nodes to replicate what the checkpoint broker has learnt");
        return LATTICE_OK;
    }
    PB(StoredCursor) cursor = PB_INIT(STORED_CURSOR);
    cursor.name = CURSOR;
    cursor.position = now_ms;
    cursor.data = (ProtobufCBinaryData){ size, bytes };
    return brokering->proposer.propose(&PB_COMMAND(SET_CURSOR, .set_cursor = &cursor),
                                       brokering->proposer.userdata, error);
}
