/* A cluster's start, and its new start from a backup. The nodes went on after the backup was taken,
 * so each is taken at its word when it first reports. */
#include "core/state/apply.h"

enum {
    LEAST_SKIPPED_IDS = 1000000,
    /* More than a cluster gives out, so that a later restore of one backup skips further still. */
    SKIPPED_IDS_PER_MS = 10,
};

lattice_status lattice__apply_found(lattice_state *state, const PB(Found) *found, uint64_t time_ms,
                                    lattice_error *error)
{
    struct lattice__records *records = state->records;
    if (!PB_COPY_BYTES(records->ledger_key, found->ledger_key))
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "the ledger's key is malformed");
    if (!found->backup_time_ms)
        return LATTICE_OK;

    uint64_t age_ms = time_ms - LESSER(time_ms, found->backup_time_ms);
    records->epoch = GREATER(records->epoch + 1, time_ms);
    records->last_id += LEAST_SKIPPED_IDS + SKIPPED_IDS_PER_MS * age_ms;
    records->awaited_count = 0;
    LIST_FOR_EACH (node, &records->nodes, struct lattice__node, link) {
        node->is_unseen = true;
        node->is_awaited = node->liveness != PB_ENUM(NODE_STATE, DOWN);
        records->awaited_count += node->is_awaited;
    }
    lattice__emit(state, LATTICE_EVENT_RESTORED, 0, NULL);
    return LATTICE_OK;
}

void lattice__node_stop_awaiting(struct lattice__records *records, struct lattice__node *node)
{
    records->awaited_count -= node->is_awaited;
    node->is_awaited = false;
}

static bool has_its_owner(const struct lattice__node *node, const PB(Register) *registration)
{
    for (size_t i = 0; i < registration->n_present; i++) {
        const PB(AttemptId) *present = registration->present[i];
        if (present->allocation == node->owner && present->attempt == node->owner_attempt)
            return true;
    }
    return false;
}

/* It may well have succeeded, or run on elsewhere, so it is not run again. */
void lattice__job_give_up(lattice_state *state, struct lattice__allocation *job)
{
    if (!job || job->cause == PB_ENUM(CAUSE, CANCELLED) ||
        job->cause == PB_ENUM(CAUSE, OUTCOME_LOST))
        return;
    job->cause = PB_ENUM(CAUSE, OUTCOME_LOST);
    lattice__emit(state, LATTICE_EVENT_JOB_STOPPING, job->id, NULL);
}

/* The backup may hold the same job as one that waits, or in an earlier attempt. */
static void take_in_stranger(lattice_state *state, struct lattice__node *node,
                             const PB(AttemptId) *stranger, char ***node_list)
{
    struct lattice__allocation *twin = lattice__state_allocation(state, stranger->allocation);
    node->owner = stranger->allocation;
    node->owner_attempt = stranger->attempt;
    bool twin_runs = twin && twin->state == PB_ENUM(ALLOCATION_STATE, RUNNING);
    node->has_stranger = !twin || twin->attempt < stranger->attempt ||
                         (twin->attempt == stranger->attempt && (twin->is_held || twin_runs));
    if (twin_runs && twin->attempt < stranger->attempt)
        lattice__job_give_up(state, twin);
    if (!twin || twin->state != PB_ENUM(ALLOCATION_STATE, PENDING) ||
        twin->attempt >= stranger->attempt || lattice__list_is_linked(&twin->history_link))
        return;
    lattice_free(twin->nodes);
    twin->nodes = MOVE(*node_list);
    twin->node_count = 1;
    twin->failed_node = 0;
    twin->attempt = stranger->attempt;
    twin->cause = PB_ENUM(CAUSE, OUTCOME_LOST);
    twin->is_held = true;
    lattice__emit(state, LATTICE_EVENT_JOB_HELD, twin->id, NULL);
}

void lattice__node_see_again(lattice_state *state, struct lattice__node *node,
                             const PB(Register) *registration, char ***node_list, uint64_t time_ms)
{
    lattice__node_stop_awaiting(state->records, node);
    if (!has_its_owner(node, registration)) {
        lattice__attempt_lose(state, node, time_ms);
        lattice__node_disown(node);
    }
    node->is_unseen = false;
    if (!node->owner && registration->n_present)
        take_in_stranger(state, node, registration->present[registration->n_present - 1],
                         node_list);
}

void lattice__stranger_stop_everywhere(lattice_state *state, uint64_t id)
{
    LIST_FOR_EACH (node, &state->records->nodes, struct lattice__node, link) {
        if (node->has_stranger && node->owner == id) {
            node->has_stranger = false;
            lattice__emit(state, LATTICE_EVENT_NODE_CHANGED, 0, node->name);
        }
    }
}
