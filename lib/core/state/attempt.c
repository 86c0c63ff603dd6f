/* One run of an allocation. It lasts until its first node reports or is lost; each node stays
 * owned until that node says that the processes are gone. */
#include <inttypes.h>
#include <string.h>

#include "core/state/apply.h"

enum {
    DEFAULT_MAX_REQUEUES = 3
};

static lattice_status check_start(const struct lattice__allocation *allocation,
                                  const PB(Start) *start, lattice_error *error)
{
    if (allocation->state != PB_ENUM(ALLOCATION_STATE, PENDING) || allocation->is_held ||
        start->attempt != allocation->attempt + 1)
        return lattice__fail(error, LATTICE_ERR_STATE, "Read its state, and decide again.",
                             "job %" PRIu64 " is not waiting for attempt %u", start->id,
                             start->attempt);

    const PB(Resources) *resources = lattice__spec_resources(allocation->submission->spec);
    uint32_t least = GREATER(resources->nodes, 1), most = GREATER(resources->max_nodes, least);
    if (start->n_nodes < least || start->n_nodes > most)
        return lattice__fail(error, LATTICE_ERR_INVALID, "",
                             "job %" PRIu64 " takes from %u to %u nodes, not %zu", start->id, least,
                             most, start->n_nodes);

    const struct lattice__tenant *tenant = allocation->tenant;
    if (tenant->max_nodes && tenant->nodes_in_use + start->n_nodes > tenant->max_nodes)
        return lattice__fail(
            error, LATTICE_ERR_LIMIT, "Start it when another of its jobs has ended.",
            "tenant \"%s\" would pass its quota of %u nodes: it has %u, and job "
            "%" PRIu64 " needs %zu",
            tenant->name, tenant->max_nodes, tenant->nodes_in_use, start->id, start->n_nodes);
    return LATTICE_OK;
}

/* Claiming each in turn also catches a node that is named twice. */
static lattice_status claim_nodes(lattice_state *state, const PB(Start) *start,
                                  lattice_error *error)
{
    for (size_t i = 0; i < start->n_nodes; i++) {
        struct lattice__node *node = lattice__state_node(state, start->nodes[i]);
        if (!node->owner && lattice__node_is_in_service(node)) {
            node->owner = start->id;
            node->owner_attempt = start->attempt;
            continue;
        }
        if (node->owner)
            lattice__describe(error, LATTICE_ERR_STATE, "", "node %s belongs to job %" PRIu64,
                              node->name, node->owner);
        else
            lattice__describe(error, LATTICE_ERR_STATE, "", "node %s is out of service",
                              node->name);
        while (i--)
            lattice__node_disown(lattice__state_node(state, start->nodes[i]));
        return LATTICE_ERR_STATE;
    }
    return LATTICE_OK;
}

lattice_status lattice__apply_start(lattice_state *state, const PB(Start) *start, uint64_t time_ms,
                                    lattice_error *error)
{
    struct lattice__allocation *allocation;
    TRY(lattice__state_find_allocation(state, start->id, &allocation, error));
    TRY(check_start(allocation, start, error));
    TRY(lattice__check_nodes_exist(state, start->nodes, start->n_nodes, error));
    OWNED(lattice_free) char **names = lattice__names_copy(start->nodes, start->n_nodes);
    if (!names)
        return lattice__fail_nomem(error);
    TRY(claim_nodes(state, start, error));

    lattice_free(allocation->nodes);
    lattice_free(MOVE(allocation->detail));
    allocation->nodes = MOVE(names);
    allocation->node_count = start->n_nodes;
    allocation->gpus = 0;
    for (size_t i = 0; i < start->n_nodes; i++)
        allocation->gpus +=
            lattice__node_attributes(lattice__state_node(state, start->nodes[i])).gpu_count;
    allocation->state = PB_ENUM(ALLOCATION_STATE, RUNNING);
    allocation->attempt = start->attempt;
    allocation->start_time_ms = time_ms;
    allocation->cause = PB_ENUM(CAUSE, UNSPECIFIED);
    allocation->exit_code = LATTICE__NO_EXIT_CODE;
    allocation->failed_node = allocation->signal = 0;
    allocation->tenant->nodes_in_use += (uint32_t)start->n_nodes;
    lattice__emit(state, LATTICE_EVENT_JOB_STARTED, allocation->id, NULL);
    return LATTICE_OK;
}

static PB(Cause) cause_of(const struct lattice__allocation *allocation, const PB(Outcome) *outcome)
{
    bool has_exited = outcome->kind == PB_ENUM(OUTCOME_KIND, EXITED);
    if (allocation->cause == PB_ENUM(CAUSE, CANCELLED))
        return allocation->cause;
    if (has_exited && outcome->has_exit_code_case && outcome->exit_code == 0)
        return PB_ENUM(CAUSE, UNSPECIFIED);
    if (allocation->cause)
        return allocation->cause;
    if (has_exited)
        return outcome->signal ? PB_ENUM(CAUSE, SIGNAL) : PB_ENUM(CAUSE, EXIT_CODE);
    if (outcome->kind == PB_ENUM(OUTCOME_KIND, TIMED_OUT))
        return PB_ENUM(CAUSE, WALLTIME_EXCEEDED);
    if (outcome->kind == PB_ENUM(OUTCOME_KIND, LAUNCH_FAILED))
        return PB_ENUM(CAUSE, LAUNCH_FAILED);
    return PB_ENUM(CAUSE, NODE_FAILURE);
}

static bool may_requeue(const struct lattice__allocation *allocation)
{
    const PB(Lifecycle) *lifecycle = lattice__spec_lifecycle(allocation->submission->spec);
    uint32_t most = lifecycle->max_requeues ? lifecycle->max_requeues : DEFAULT_MAX_REQUEUES;
    if (allocation->attempt > most || lifecycle->requeue == PB_ENUM(REQUEUE_POLICY, NEVER))
        return false;
    if (allocation->cause == PB_ENUM(CAUSE, EXIT_CODE) ||
        allocation->cause == PB_ENUM(CAUSE, SIGNAL))
        return lifecycle->requeue == PB_ENUM(REQUEUE_POLICY, ALWAYS);
    return allocation->cause == PB_ENUM(CAUSE, NODE_FAILURE);
}

static void end_attempt(lattice_state *state, struct lattice__allocation *allocation,
                        const PB(Outcome) *outcome, uint64_t time_ms)
{
    allocation->cause = cause_of(allocation, outcome);
    allocation->exit_code =
        outcome->has_exit_code_case ? outcome->exit_code : LATTICE__NO_EXIT_CODE;
    allocation->signal = outcome->signal;
    allocation->tenant->nodes_in_use -= (uint32_t)allocation->node_count;
    /* The node's own time counts, since its report may have waited through an outage. */
    if (outcome->end_time_ms)
        time_ms = LESSER(outcome->end_time_ms, time_ms);
    if (may_requeue(allocation)) {
        allocation->state = PB_ENUM(ALLOCATION_STATE, PENDING);
        lattice__record_later(state->records, allocation, time_ms);
        lattice__emit(state, LATTICE_EVENT_JOB_REQUEUED, allocation->id, NULL);
        return;
    }
    PB(AllocationState) final_state = PB_ENUM(ALLOCATION_STATE, FAILED);
    if (allocation->cause == PB_ENUM(CAUSE, UNSPECIFIED))
        final_state = PB_ENUM(ALLOCATION_STATE, COMPLETED);
    if (allocation->cause == PB_ENUM(CAUSE, CANCELLED))
        final_state = PB_ENUM(ALLOCATION_STATE, CANCELLED);
    lattice__allocation_end(state, allocation, final_state, time_ms);
}

static bool is_first_node(const struct lattice__allocation *allocation,
                          const struct lattice__node *node)
{
    return strcmp(allocation->nodes[0], node->name) == 0;
}

void lattice__attempt_evict(lattice_state *state, const struct lattice__node *node)
{
    struct lattice__allocation *allocation = lattice__node_allocation(state, node);
    if (node->is_unseen)
        lattice__job_give_up(state, allocation);
    if (!allocation || allocation->cause)
        return;
    allocation->cause = PB_ENUM(CAUSE, NODE_FAILURE);
    for (uint32_t i = 0; i < allocation->node_count; i++) {
        if (strcmp(allocation->nodes[i], node->name) == 0)
            allocation->failed_node = i;
    }
    lattice__emit(state, LATTICE_EVENT_JOB_STOPPING, allocation->id, NULL);
}

void lattice__attempt_lose(lattice_state *state, const struct lattice__node *node, uint64_t time_ms)
{
    struct lattice__allocation *allocation = lattice__node_allocation(state, node);
    if (node->is_unseen)
        lattice__job_give_up(state, allocation);
    if (allocation && is_first_node(allocation, node))
        end_attempt(state, allocation, &(PB(Outcome))PB_INIT(OUTCOME), time_ms);
    else
        lattice__attempt_evict(state, node);
}

static bool is_owned_by(const struct lattice__node *node, const PB(Finish) *finish)
{
    return node && node->owner && node->owner == finish->id &&
           node->owner_attempt == finish->attempt;
}

static void free_node(lattice_state *state, struct lattice__node *node)
{
    if (node->has_stranger)
        lattice__stranger_stop_everywhere(state, node->owner);
    lattice__node_disown(node);
    lattice__emit(state, LATTICE_EVENT_NODE_CHANGED, 0, node->name);
}

static lattice_status finish_on_node(lattice_state *state, struct lattice__node *node,
                                     const PB(Outcome) *outcome, uint64_t time_ms,
                                     lattice_error *error)
{
    OWNED(lattice_free) char *detail = lattice__strdup(outcome->message);
    if (!detail)
        return lattice__fail_nomem(error);
    if (outcome->kind == PB_ENUM(OUTCOME_KIND, NODE_FAULT)) {
        /* Otherwise the node would fail the whole queue, one job after another. */
        PB(Hold) hold = PB_INIT(HOLD);
        hold.owner = LATTICE__AGENT_HOLD;
        hold.kind = PB_ENUM(HOLD_KIND, DRAIN);
        hold.reason = outcome->message;
        hold.time_ms = time_ms;
        struct lattice__hold *made = lattice__hold_new(&hold);
        if (!made)
            return lattice__fail_nomem(error);
        lattice__node_put_hold(node, made);
    }

    struct lattice__allocation *allocation = lattice__node_allocation(state, node);
    if (allocation && !allocation->cause) {
        lattice_free(allocation->detail);
        allocation->detail = MOVE(detail);
    }
    if (allocation && is_first_node(allocation, node))
        end_attempt(state, allocation, outcome, time_ms);
    else
        lattice__attempt_evict(state, node);
    free_node(state, node);
    return LATTICE_OK;
}

static lattice_status refuse_stale(const PB(Finish) *finish, lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_STATE, "", "attempt %u of job %" PRIu64 " is not on %s",
                         finish->attempt, finish->id, *finish->node ? finish->node : "any node");
}

static lattice_status finish_everywhere(lattice_state *state, const PB(Finish) *finish,
                                        uint64_t time_ms, lattice_error *error)
{
    struct lattice__allocation *allocation;
    TRY(lattice__state_find_allocation(state, finish->id, &allocation, error));
    if (allocation->state != PB_ENUM(ALLOCATION_STATE, RUNNING) ||
        allocation->attempt != finish->attempt)
        return refuse_stale(finish, error);
    end_attempt(state, allocation, finish->outcome, time_ms);
    for (size_t i = 0; i < allocation->node_count; i++) {
        struct lattice__node *node = lattice__state_node(state, allocation->nodes[i]);
        if (is_owned_by(node, finish))
            free_node(state, node);
    }
    return LATTICE_OK;
}

lattice_status lattice__apply_finish(lattice_state *state, const PB(Finish) *finish,
                                     uint64_t time_ms, lattice_error *error)
{
    if (!finish->outcome)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "the report has no outcome");
    if (!*finish->node)
        return finish_everywhere(state, finish, time_ms, error);
    struct lattice__node *node = lattice__state_node(state, finish->node);
    if (!is_owned_by(node, finish))
        return refuse_stale(finish, error);
    return finish_on_node(state, node, finish->outcome, time_ms, error);
}
