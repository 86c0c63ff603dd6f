/* The views for callers of <lattice/state.h>. */
#include "base/error.h"
#include "core/message/json.h"
#include "core/state/view.h"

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
        PB(Tenant) view = lattice__tenant_view(state, tenant, 0);
        write_item(&view, &arena, &text);
    }
    lattice__buffer_append_text(&text, "],\"vclusters\":[");
    LIST_FOR_EACH (vcluster, &state->records->vclusters, struct lattice__vcluster, link) {
        PB(VCluster) view = lattice__vcluster_view(&arena, state, vcluster);
        write_item(&view, &arena, &text);
    }
    lattice__buffer_append_text(&text, "],\"nodes\":[");
    LIST_FOR_EACH (node, &state->records->nodes, struct lattice__node, link) {
        PB(Node) view = lattice__node_view(&arena, state, node);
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
