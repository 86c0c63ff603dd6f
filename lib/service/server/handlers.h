/* The handler of each method in methods.c. */
#ifndef LATTICE_SERVICE_SERVER_HANDLERS_H
#define LATTICE_SERVICE_SERVER_HANDLERS_H

#include "service/server/caller.h"

/* allocations.c */
lattice__handler lattice__serve_submit, lattice__serve_get_allocation, lattice__serve_cancel,
    lattice__serve_release, lattice__serve_watch;
PB(Allocation) lattice__job_view(struct lattice__server *server, struct lattice__arena *arena,
                                 const struct lattice__allocation *allocation);
/* listing.c */
lattice__handler lattice__serve_list_allocations, lattice__serve_list_history;
/* Runs the method's handler, having got its job from the index if the state has forgotten that. */
lattice__handler lattice__recall_job;
/* history.c */
lattice__handler lattice__serve_audit, lattice__serve_ledger_head, lattice__serve_get_script;
/* Whose entries the caller may see. Fails if those of `user` are not among them. */
lattice_status lattice__history_scope(const struct lattice__call *call, const char *user,
                                      uint64_t *uid, lattice_error *error);
/* usage.c */
lattice__handler lattice__serve_usage;
/* members.c */
lattice__handler lattice__serve_raft_status, lattice__serve_add_member,
    lattice__serve_promote_member, lattice__serve_remove_member, lattice__serve_transfer,
    lattice__serve_finalize;
void lattice__members_describe(PB(PeerStatus) *status, void *server);
/* backups.c */
lattice__handler lattice__serve_create_backup, lattice__serve_list_backups,
    lattice__serve_verify_backup;
/* catch_up.c */
lattice__handler lattice__serve_fetch_keys, lattice__serve_fetch_history;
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
