#include "core/state/view.h"
#include "service/server/handlers.h"

static lattice_status reply_tenant(struct lattice__call *call, const char *name,
                                   lattice_error *error)
{
    struct lattice__tenant *tenant;
    TRY(lattice__state_find_tenant(server_of(call)->state, name, &tenant, error));
    PB(Tenant) view = lattice__tenant_view(tenant);
    return lattice__call_reply(call, &view);
}

lattice_status lattice__serve_get_tenant(struct lattice__call *call, lattice_error *error)
{
    return reply_tenant(call, ((PB(TenantRequest) *)call->request)->name, error);
}

static lattice_status reply_changed(struct lattice__call *call, const lattice_verdict *verdict,
                                    lattice_error *error)
{
    (void)verdict;
    return reply_tenant(call, ((PB(TenantSpec) *)call->request)->name, error);
}

lattice_status lattice__serve_create_tenant(struct lattice__call *call, lattice_error *error)
{
    PB(Command) command = PB_COMMAND(CREATE_TENANT, .create_tenant = call->request);
    return lattice__call_commit(call, &command, reply_changed, NULL, error);
}

lattice_status lattice__serve_update_tenant(struct lattice__call *call, lattice_error *error)
{
    PB(Command) command = PB_COMMAND(UPDATE_TENANT, .update_tenant = call->request);
    return lattice__call_commit(call, &command, reply_changed, NULL, error);
}

static lattice_status reply_deleted(struct lattice__call *call, const lattice_verdict *verdict,
                                    lattice_error *error)
{
    (void)verdict, (void)error;
    return lattice__call_reply(call, &(PB(Empty))PB_INIT(EMPTY));
}

lattice_status lattice__serve_delete_tenant(struct lattice__call *call, lattice_error *error)
{
    PB(Command) command = PB_COMMAND(DELETE_TENANT, .delete_tenant = call->request);
    return lattice__call_commit(call, &command, reply_deleted, NULL, error);
}

lattice_status lattice__serve_list_tenants(struct lattice__call *call, lattice_error *error)
{
    const PB(ListTenantsRequest) *request = call->request;
    struct lattice__page page;
    TRY(lattice__page_open(call, request->page_size, request->page_token, &page, error));
    PB(ListTenantsResponse) response = PB_INIT(LIST_TENANTS_RESPONSE);
    uint64_t position = 0;
    LIST_FOR_EACH (tenant, &server_of(call)->state->records->tenants, struct lattice__tenant,
                   link) {
        if (++position <= page.after)
            continue;
        if (lattice__page_is_full(&page)) {
            response.next_page_token = lattice__page_token(call, &page);
            break;
        }
        PB(Tenant) view = lattice__tenant_view(tenant);
        lattice__page_add(call, &page, &view);
        page.after = position;
    }
    response.tenants = (PB(Tenant) **)page.items;
    response.n_tenants = page.count;
    return lattice__reply_built(call, &response, error);
}
