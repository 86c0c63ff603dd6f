/* The API: each call's gRPC name, REST route and permission. */
#include "service/server/handlers.h"

#define ALLOCATIONS PB_TYPE(allocation_service)
#define NODES PB_TYPE(node_service)
#define ADMIN PB_TYPE(admin_service)

const struct lattice__method lattice__methods[] = {
    { ALLOCATIONS, "Submit", "POST /allocations", LATTICE__ANYONE, lattice__serve_submit,
      .body_field = "allocation" },
    { ALLOCATIONS, "ListAllocations", "GET /allocations", LATTICE__ANYONE,
      lattice__serve_list_allocations },
    { ALLOCATIONS, "GetAllocation", "GET /allocations/{id}", LATTICE__ANYONE,
      lattice__serve_get_allocation },
    { ALLOCATIONS, "Cancel", "DELETE /allocations/{id}", LATTICE__ANYONE, lattice__serve_cancel },
    { ALLOCATIONS, "Release", "POST /allocations/{id}/release", LATTICE__ANYONE,
      lattice__serve_release },
    { ALLOCATIONS, "Watch", "GET /allocations/{id}/watch", LATTICE__ANYONE, lattice__serve_watch,
      LATTICE__STREAM },
    { ALLOCATIONS, "GetLogs", "GET /allocations/{id}/logs", LATTICE__ANYONE,
      lattice__serve_get_logs, LATTICE__TEXT_STREAM },
    { ALLOCATIONS, "StreamLogs", "GET /allocations/{id}/logs/stream", LATTICE__ANYONE,
      lattice__serve_stream_logs, LATTICE__STREAM },

    { NODES, "ListNodes", "GET /nodes", LATTICE__ANYONE, lattice__serve_list_nodes },
    { NODES, "GetNode", "GET /nodes/{id}", LATTICE__ANYONE, lattice__serve_get_node },
    { NODES, "DrainNode", "POST /nodes/{nodes}/drain", LATTICE__OPERATORS, lattice__serve_drain },
    { NODES, "UndrainNode", "POST /nodes/{nodes}/undrain", LATTICE__OPERATORS,
      lattice__serve_undrain },
    { NODES, "DisableNode", "POST /nodes/{nodes}/disable", LATTICE__OPERATORS,
      lattice__serve_disable },
    { NODES, "EnableNode", "POST /nodes/{nodes}/enable", LATTICE__OPERATORS,
      lattice__serve_enable },
    { NODES, "UpdateNode", "PATCH /nodes/{nodes}", LATTICE__ADMINS, lattice__serve_update_node },
    { NODES, "RemoveNode", "DELETE /nodes/{nodes}", LATTICE__ADMINS, lattice__serve_remove_node },

    { ADMIN, "ListTenants", "GET /tenants", LATTICE__ANYONE, lattice__serve_list_tenants },
    { ADMIN, "GetTenant", "GET /tenants/{name}", LATTICE__ANYONE, lattice__serve_get_tenant },
    { ADMIN, "CreateTenant", "POST /tenants", LATTICE__ADMINS, lattice__serve_create_tenant },
    { ADMIN, "UpdateTenant", "PATCH|PUT /tenants/{name}", LATTICE__ADMINS,
      lattice__serve_update_tenant },
    { ADMIN, "DeleteTenant", "DELETE /tenants/{name}", LATTICE__ADMINS,
      lattice__serve_delete_tenant },
    { ADMIN, "CreateToken", "POST /tokens", LATTICE__PEOPLE, lattice__serve_create_token },
    { ADMIN, "GetCaller", "GET /caller", LATTICE__ANYONE, lattice__serve_get_caller },

    { PB_TYPE(agent_service), "Connect", NULL, LATTICE__AGENTS, lattice__serve_connect,
      LATTICE__TWO_WAY },
    { NULL },
};
