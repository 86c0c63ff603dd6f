/* Takes in what the leader's trust engine has come to: holds cards, and stops the jobs on them. */
#include "core/state/apply.h"

struct draft {
    PB(GpuBelief) **beliefs;
    size_t count;
    uint8_t *fleet;
    struct lattice__list leaves;
};

static void clear_draft_at_exit(struct draft *draft)
{
    for (size_t i = 0; i < draft->count; i++)
        lattice__message_free(draft->beliefs[i]);
    lattice_free(draft->beliefs);
    lattice_free(draft->fleet);
    LIST_FOR_EACH (leaf, &draft->leaves, struct lattice__leaf, link)
        lattice_free(leaf);
}

static lattice_status make_draft(const lattice_state *state, const PB(TrustUpdate) *update,
                                 uint64_t time_ms, struct draft *draft, lattice_error *error)
{
    draft->beliefs = lattice__calloc(update->n_gpus + 1, sizeof(*draft->beliefs));
    draft->fleet =
        update->fleet.len ? lattice__memdup(update->fleet.data, update->fleet.len) : NULL;
    if (!draft->beliefs || (update->fleet.len && !draft->fleet))
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < update->n_gpus; i++) {
        const PB(GpuBelief) *belief = update->gpus[i];
        if (!lattice__state_card(state, belief->uuid))
            return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "Name it by its UUID.",
                                 "there is no GPU \"%.140s\"", belief->uuid);
        if (!belief->state)
            return lattice__fail(error, LATTICE_ERR_INVALID, "", "the belief has no state");
        if (!(draft->beliefs[draft->count++] = lattice__message_clone(belief)))
            return lattice__fail_nomem(error);
    }
    for (size_t i = 0; i < update->n_events; i++) {
        struct lattice__leaf *leaf = lattice__leaf_of_trust(update->events[i], time_ms);
        if (!leaf)
            return lattice__fail_nomem(error);
        lattice__list_append(&draft->leaves, &leaf->link);
    }
    return LATTICE_OK;
}

static void evict_from(lattice_state *state, const struct lattice__node *node, uint32_t index)
{
    LIST_FOR_EACH (occupant, &node->occupants, struct lattice__occupant, link) {
        const struct lattice__allocation *job = lattice__occupant_allocation(state, occupant);
        if (job && !*job->submission->replay_gpu && lattice__occupant_has_gpu(occupant, index))
            lattice__attempt_evict_for(state, node, occupant, PB_ENUM(CAUSE, GPU_QUARANTINED));
    }
}

static void believe(lattice_state *state, PB(GpuBelief) *belief)
{
    struct lattice__card *card = lattice__state_card(state, belief->uuid);
    bool was_held = lattice__card_is_held(card);
    lattice__message_free(card->belief);
    card->belief = belief;
    const struct lattice__node *node =
        card->is_present ? lattice__state_node(state, card->node) : NULL;
    lattice__emit(state, LATTICE_EVENT_GPU_CHANGED, 0, card->uuid);
    if (!node || was_held == lattice__card_is_held(card))
        return;
    if (!was_held)
        evict_from(state, node, card->index);
    lattice__emit(state, LATTICE_EVENT_NODE_CHANGED, 0, node->name);
}

lattice_status lattice__apply_update_trust(lattice_state *state, const PB(TrustUpdate) *update,
                                           uint64_t time_ms, lattice_error *error)
{
    struct lattice__records *records = state->records;
    OWNED(clear_draft) struct draft draft = { 0 };
    TRY(make_draft(state, update, time_ms, &draft, error));

    for (size_t i = 0; i < draft.count; i++)
        believe(state, MOVE(draft.beliefs[i]));
    if (draft.fleet) {
        lattice_free(records->fleet_trust.data);
        records->fleet_trust = (ProtobufCBinaryData){ update->fleet.len, MOVE(draft.fleet) };
    }
    const struct lattice__dag *dag = lattice__map_get(&records->dags_by_id, update->round);
    if (dag && dag->round)
        dag->round->vote = update->vote;
    LIST_FOR_EACH (leaf, &draft.leaves, struct lattice__leaf, link) {
        lattice__list_remove(&leaf->link);
        lattice__leaf_add(state, leaf);
    }
    return LATTICE_OK;
}
