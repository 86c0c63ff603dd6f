#include "core/state/view.h"

#include <inttypes.h>

#include "base/error.h"
#include "core/message/json.h"

static char *describe_cause(struct lattice__arena *arena,
                            const struct lattice__allocation *allocation)
{
    const char *detail = lattice__text_field(allocation->detail);
    switch (allocation->cause) {
    case PB_ENUM(CAUSE, EXIT_CODE):
        return lattice__arena_format(arena, "exited with code %d", allocation->exit_code);
    case PB_ENUM(CAUSE, SIGNAL):
        return lattice__arena_format(arena, "killed by signal %u", allocation->signal);
    case PB_ENUM(CAUSE, CANCELLED):
        return lattice__arena_format(arena, "cancelled%s%s", *detail ? " by " : "", detail);
    case PB_ENUM(CAUSE, WALLTIME_EXCEEDED):
        return lattice__arena_format(
            arena, "stopped at its time limit of %" PRIu64 " s",
            lattice__spec_lifecycle(allocation->submission->spec)->walltime_seconds);
    case PB_ENUM(CAUSE, NODE_FAILURE):
        return lattice__arena_format(arena, "lost node %s%s%s",
                                     allocation->nodes[allocation->failed_node],
                                     *detail ? ": " : "", detail);
    case PB_ENUM(CAUSE, OUTCOME_LOST):
        return lattice__arena_format(
            arena, "it ran on %s after the backup that the cluster was restored from",
            allocation->nodes[0]);
    default:
        return (char *)detail;
    }
}

static void explain(struct lattice__arena *arena, const struct lattice__allocation *allocation,
                    PB(Allocation) *view)
{
    if (allocation->is_held) {
        view->reason = "held";
        view->message = "held until `lattice release`";
        if (allocation->cause)
            view->message = describe_cause(arena, allocation);
        return;
    }
    if (allocation->cause) {
        view->reason = lattice__arena_strdup(
            arena, lattice__enum_name(PB_TYPE(cause), allocation->cause).text);
        view->message = describe_cause(arena, allocation);
    }
    if (!allocation->cause || lattice__allocation_has_ended(allocation) || arena->failed)
        return;
    bool is_running = allocation->state == PB_ENUM(ALLOCATION_STATE, RUNNING);
    view->reason = is_running ? "stopping" : "requeued";
    view->message = lattice__arena_format(arena, "%s (%s)", view->reason, view->message);
}

PB(Allocation) lattice__allocation_view(struct lattice__arena *arena,
                                        const struct lattice__allocation *allocation)
{
    const PB(Submission) *submission = allocation->submission;
    PB(Allocation) view = PB_INIT(ALLOCATION);
    view.id = allocation->id;
    view.name = submission->spec->name;
    view.state = allocation->state;
    view.attempt = allocation->attempt;
    view.user = submission->owner->user;
    view.uid = submission->owner->uid;
    view.tenant = submission->spec->tenant;
    view.submit_time_ms = allocation->submit_time_ms;
    view.end_time_ms = allocation->end_time_ms;
    view.output = lattice__output_path(arena, allocation, false);
    view.error_output = lattice__output_path(arena, allocation, true);
    view.spec = submission->spec;
    explain(arena, allocation, &view);
    if (allocation->state == PB_ENUM(ALLOCATION_STATE, PENDING))
        return view;

    view.nodes = allocation->nodes;
    view.n_nodes = allocation->node_count;
    view.start_time_ms = allocation->start_time_ms;
    if (allocation->exit_code != LATTICE__NO_EXIT_CODE) {
        view.has_exit_code_case = PB_HAS(ALLOCATION, EXIT_CODE);
        view.exit_code = allocation->exit_code;
    }
    return view;
}

PB(NodeState) lattice__node_state(const struct lattice__node *node)
{
    if (lattice__node_is_disabled(node))
        return PB_ENUM(NODE_STATE, DOWN);
    if (node->liveness != PB_ENUM(NODE_STATE, READY) || lattice__list_is_empty(&node->holds))
        return node->liveness;
    return node->owner ? PB_ENUM(NODE_STATE, DRAINING) : PB_ENUM(NODE_STATE, DRAINED);
}

PB(Node) lattice__node_view(struct lattice__arena *arena, const struct lattice__node *node)
{
    PB(NodeAttributes) attributes = lattice__node_attributes(node);
    PB(Node) view = PB_INIT(NODE);
    view.id = (char *)node->name;
    view.state = lattice__node_state(node);
    view.holds = lattice__node_holds(arena, node, &view.n_holds);
    view.busy = node->owner != 0;
    view.allocations = (uint64_t *)&node->owner;
    view.n_allocations = node->owner != 0;
    view.unknown_allocation = node->has_stranger ? node->owner : 0;
    view.attributes = lattice__arena_memdup(arena, &attributes, sizeof(attributes));
    return view;
}

PB(Tenant) lattice__tenant_view(const struct lattice__tenant *tenant)
{
    PB(Tenant) view = PB_INIT(TENANT);
    view.name = (char *)tenant->name;
    view.max_nodes = tenant->max_nodes;
    view.nodes_in_use = tenant->nodes_in_use;
    view.live_allocations = tenant->live_allocations;
    return view;
}

lattice_status lattice_state_dup_job(const lattice_state *state, uint64_t id, lattice_job **out,
                                     lattice_error *error)
{
    struct lattice__allocation *allocation;
    TRY(lattice__state_find_allocation(state, id, &allocation, error));
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(Allocation) view = lattice__allocation_view(&arena, allocation);
    return arena.failed ? lattice__fail_nomem(error) : lattice__job_from_message(&view, out, error);
}

static void write_item(const void *view, struct lattice__arena *arena, struct lattice__buffer *json)
{
    json->failed |= arena->failed;
    if (!json->failed) {
        lattice__buffer_append_text(json, json->data[json->size - 1] == '[' ? "" : ",");
        lattice__json_write(view, json);
    }
    lattice__arena_clear(arena);
}

lattice_status lattice_state_dup_json(const lattice_state *state, char **json, lattice_error *error)
{
    struct lattice__arena arena = { 0 };
    struct lattice__buffer text = { 0 };
    lattice__buffer_append_text(&text, "{\"tenants\":[");
    LIST_FOR_EACH (tenant, &state->records->tenants, struct lattice__tenant, link) {
        PB(Tenant) view = lattice__tenant_view(tenant);
        write_item(&view, &arena, &text);
    }
    lattice__buffer_append_text(&text, "],\"nodes\":[");
    LIST_FOR_EACH (node, &state->records->nodes, struct lattice__node, link) {
        PB(Node) view = lattice__node_view(&arena, node);
        write_item(&view, &arena, &text);
    }
    lattice__buffer_append_text(&text, "],\"allocations\":[");
    LIST_FOR_EACH (allocation, &state->records->allocations, struct lattice__allocation, link) {
        PB(Allocation) view = lattice__allocation_view(&arena, allocation);
        write_item(&view, &arena, &text);
    }
    lattice__buffer_append_text(&text, "]}");
    char *made = lattice__buffer_take(&text);
    if (!made)
        return lattice__fail_nomem(error);
    *json = made;
    return LATTICE_OK;
}
