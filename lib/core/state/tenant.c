#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "core/state/apply.h"

struct lattice__tenant *lattice__state_tenant(const lattice_state *state, const char *name)
{
    return lattice__map_get_name(&state->records->tenants_by_name, name);
}

lattice_status lattice__state_find_tenant(const lattice_state *state, const char *name,
                                          struct lattice__tenant **tenant, lattice_error *error)
{
    *tenant = lattice__state_tenant(state, name);
    if (*tenant)
        return LATTICE_OK;
    struct lattice__spelling spelling = { .word = name };
    LIST_FOR_EACH (each, &state->records->tenants, struct lattice__tenant, link)
        lattice__spelling_offer(&spelling, each->name);
    lattice__describe(error, LATTICE_ERR_NOT_FOUND, "`lattice admin tenant list` shows them.",
                      "there is no tenant \"%s\"", name);
    if (spelling.nearest)
        lattice__error_set_hint(error, "Did you mean \"%s\"?", spelling.nearest);
    return LATTICE_ERR_NOT_FOUND;
}

char *lattice__spec_tenant(const lattice_state *state, const PB(AllocationSpec) *spec)
{
    if (*spec->tenant)
        return spec->tenant;
    return lattice__state_tenant(state, spec->account) ? spec->account : LATTICE__DEFAULT_TENANT;
}

lattice_status lattice__tenant_add(struct lattice__records *records, const PB(TenantSpec) *spec,
                                   lattice_error *error)
{
    TRY(lattice__name_check("tenant", spec->name, error));
    if (lattice__map_get_name(&records->tenants_by_name, spec->name))
        return lattice__fail(error, LATTICE_ERR_EXISTS, "Update it, or choose another name.",
                             "tenant \"%s\" exists already", spec->name);
    size_t name_size = strlen(spec->name) + 1;
    struct lattice__tenant *tenant = lattice__map_reserve(&records->tenants_by_name, 1)
                                         ? lattice__calloc(1, sizeof(*tenant) + name_size)
                                         : NULL;
    if (!tenant)
        return lattice__fail_nomem(error);
    memcpy(tenant->name, spec->name, name_size);
    tenant->max_nodes = spec->has_max_nodes_case ? spec->max_nodes : 0;
    lattice__map_put_name(&records->tenants_by_name, tenant->name, tenant);
    lattice__list_append(&records->tenants, &tenant->link);
    return LATTICE_OK;
}

lattice_status lattice__apply_create_tenant(lattice_state *state, const PB(TenantSpec) *spec,
                                            lattice_error *error)
{
    TRY(lattice__tenant_add(state->records, spec, error));
    lattice__emit(state, LATTICE_EVENT_TENANT_CHANGED, 0, spec->name);
    return LATTICE_OK;
}

lattice_status lattice__apply_update_tenant(lattice_state *state, const PB(TenantSpec) *spec,
                                            lattice_error *error)
{
    struct lattice__tenant *tenant;
    TRY(lattice__state_find_tenant(state, spec->name, &tenant, error));
    if (spec->has_max_nodes_case)
        tenant->max_nodes = spec->max_nodes;
    lattice__emit(state, LATTICE_EVENT_TENANT_CHANGED, 0, spec->name);
    return LATTICE_OK;
}

lattice_status lattice__apply_delete_tenant(lattice_state *state, const char *name,
                                            lattice_error *error)
{
    struct lattice__tenant *tenant;
    TRY(lattice__state_find_tenant(state, name, &tenant, error));
    if (strcmp(name, LATTICE__DEFAULT_TENANT) == 0)
        return lattice__fail(error, LATTICE_ERR_STATE, "Jobs that name no tenant belong to it.",
                             "tenant \"%s\" cannot be deleted", name);
    if (tenant->live_allocations)
        return lattice__fail(error, LATTICE_ERR_STATE, "Cancel them, or wait until they end.",
                             "tenant \"%s\" still has %" PRIu64 " pending or running jobs", name,
                             tenant->live_allocations);
    lattice__map_remove_name(&state->records->tenants_by_name, name);
    lattice__list_remove(&tenant->link);
    lattice_free(tenant);
    lattice__emit(state, LATTICE_EVENT_TENANT_CHANGED, 0, name);
    return LATTICE_OK;
}
