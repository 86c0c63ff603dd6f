/* The handler of each method in methods.c. */
#ifndef LATTICE_SERVICE_SERVER_HANDLERS_H
#define LATTICE_SERVICE_SERVER_HANDLERS_H

#include "service/server/caller.h"

typedef lattice_status lattice__handler(struct lattice__call *call, lattice_error *error);

/* allocations.c */
lattice__handler lattice__serve_submit, lattice__serve_get_allocation,
    lattice__serve_list_allocations, lattice__serve_cancel, lattice__serve_release,
    lattice__serve_watch;
/* logs.c */
lattice__handler lattice__serve_get_logs, lattice__serve_stream_logs;
/* nodes.c */
lattice__handler lattice__serve_list_nodes, lattice__serve_get_node, lattice__serve_drain,
    lattice__serve_undrain, lattice__serve_disable, lattice__serve_enable,
    lattice__serve_update_node, lattice__serve_remove_node;
/* tenants.c */
lattice__handler lattice__serve_create_tenant, lattice__serve_update_tenant,
    lattice__serve_delete_tenant, lattice__serve_get_tenant, lattice__serve_list_tenants;
/* tokens.c */
lattice__handler lattice__serve_create_token, lattice__serve_get_caller;
/* session.c */
lattice__handler lattice__serve_connect;

#endif
