/* The API: each call's gRPC name, REST route, permission and traits. */
#include "service/server/handlers.h"

#define ALLOCATIONS PB_TYPE(allocation_service)
#define NODES PB_TYPE(node_service)
#define ADMIN PB_TYPE(admin_service)
#define POLICY PB_TYPE(policy_service)
#define HISTORY PB_TYPE(history_service)
#define CLUSTER PB_TYPE(cluster_service)
#define MEMBER PB_TYPE(member_service)

enum {
    ANYONE = LATTICE__ANYONE,
    PEOPLE = LATTICE__PEOPLE,
    OPERATORS = LATTICE__OPERATORS,
    ADMINS = LATTICE__ADMINS,

    WRITES = 0,
    READS = LATTICE__READS,
    WRITES_JOB = LATTICE__NAMES_JOB,
    READS_JOB = LATTICE__READS | LATTICE__NAMES_JOB,
};

/* A method that comes again has a second route. */
const struct lattice__method lattice__methods[] = {
    { ALLOCATIONS, "Submit", "POST /allocations", ANYONE, WRITES, lattice__serve_submit,
      .body_field = "allocation" },
    { ALLOCATIONS, "ListAllocations", "GET /allocations", ANYONE, READS,
      lattice__serve_list_allocations },
    { ALLOCATIONS, "GetAllocation", "GET /allocations/{id}", ANYONE, READS_JOB,
      lattice__serve_get_allocation },
    { ALLOCATIONS, "Cancel", "DELETE /allocations/{id}", ANYONE, WRITES_JOB,
      lattice__serve_cancel },
    { ALLOCATIONS, "Release", "POST /allocations/{id}/release", ANYONE, WRITES_JOB,
      lattice__serve_release },
    { ALLOCATIONS, "Update", "PATCH /allocations/{id}", ANYONE, WRITES_JOB, lattice__serve_update },
    { ALLOCATIONS, "Explain", "GET /allocations/{id}/why", ANYONE, READS_JOB, lattice__serve_explain },
    { ALLOCATIONS, "ListQueue", "GET /vclusters/{vcluster}/queue", ANYONE, READS, lattice__serve_list_queue },
    { ALLOCATIONS, "Watch", "GET /allocations/{id}/watch", ANYONE, READS_JOB, lattice__serve_watch,
      LATTICE__STREAM },
    { ALLOCATIONS, "GetLogs", "GET /allocations/{id}/logs", ANYONE, READS_JOB,
      lattice__serve_get_logs, LATTICE__TEXT_STREAM },
    { ALLOCATIONS, "StreamLogs", "GET /allocations/{id}/logs/stream", ANYONE, READS_JOB,
      lattice__serve_stream_logs, LATTICE__STREAM },

    { ALLOCATIONS, "SubmitDag", "POST /dags", ANYONE, WRITES, lattice__serve_submit_dag, .body_field = "dag" },
    { ALLOCATIONS, "ListDags", "GET /dags", ANYONE, READS, lattice__serve_list_dags },
    { ALLOCATIONS, "GetDag", "GET /dags/{id}", ANYONE, READS, lattice__serve_get_dag },
    { ALLOCATIONS, "GetDag", "GET /dags/{id}/graph", ANYONE, READS, lattice__serve_get_dag },
    { ALLOCATIONS, "CancelDag", "DELETE /dags/{id}", ANYONE, WRITES, lattice__serve_cancel_dag },

    { NODES, "ListNodes", "GET /nodes", ANYONE, READS, lattice__serve_list_nodes },
    { NODES, "GetNode", "GET /nodes/{id}", ANYONE, READS, lattice__serve_get_node },
    { NODES, "DrainNode", "POST /nodes/{nodes}/drain", OPERATORS, WRITES, lattice__serve_drain },
    { NODES, "UndrainNode", "POST /nodes/{nodes}/undrain", OPERATORS, WRITES,
      lattice__serve_undrain },
    { NODES, "DisableNode", "POST /nodes/{nodes}/disable", OPERATORS, WRITES,
      lattice__serve_disable },
    { NODES, "EnableNode", "POST /nodes/{nodes}/enable", OPERATORS, WRITES, lattice__serve_enable },
    { NODES, "UpdateNode", "PATCH /nodes/{nodes}", ADMINS, WRITES, lattice__serve_update_node },
    { NODES, "RemoveNode", "DELETE /nodes/{nodes}", ADMINS, WRITES, lattice__serve_remove_node },

    { ADMIN, "ListTenants", "GET /tenants", ANYONE, READS, lattice__serve_list_tenants },
    { ADMIN, "GetTenant", "GET /tenants/{name}", ANYONE, READS, lattice__serve_get_tenant },
    { ADMIN, "CreateTenant", "POST /tenants", ADMINS, WRITES, lattice__serve_create_tenant },
    { ADMIN, "UpdateTenant", "PATCH|PUT /tenants/{name}", ADMINS, WRITES,
      lattice__serve_update_tenant },
    { ADMIN, "DeleteTenant", "DELETE /tenants/{name}", ADMINS, WRITES,
      lattice__serve_delete_tenant },
    { ADMIN, "ListUsers", "GET /users", PEOPLE, READS, lattice__serve_list_users },
    { ADMIN, "ListUsers", "GET /tenants/{tenant}/users", PEOPLE, READS, lattice__serve_list_users },
    { ADMIN, "SetUser", "PATCH|PUT /tenants/{tenant}/users/{name}", ADMINS, WRITES, lattice__serve_set_user },
    { ADMIN, "CreateToken", "POST /tokens", PEOPLE, WRITES, lattice__serve_create_token },
    { ADMIN, "GetCaller", "GET /caller", ANYONE, LATTICE__LOCAL, lattice__serve_get_caller },

    { POLICY, "ListVClusters", "GET /vclusters", ANYONE, READS, lattice__serve_list_vclusters },
    { POLICY, "GetVCluster", "GET /vclusters/{name}", ANYONE, READS, lattice__serve_get_vcluster },
    { POLICY, "CreateVCluster", "POST /vclusters", ADMINS, WRITES, lattice__serve_create_vcluster },
    { POLICY, "UpdateVCluster", "PATCH|PUT /vclusters/{name}", ADMINS, WRITES, lattice__serve_update_vcluster },
    { POLICY, "DeleteVCluster", "DELETE /vclusters/{name}", ADMINS, WRITES, lattice__serve_delete_vcluster },
    { POLICY, "ListReservations", "GET /reservations", ANYONE, READS, lattice__serve_list_reservations },
    { POLICY, "CreateReservation", "POST /reservations", OPERATORS, WRITES, lattice__serve_create_reservation },
    { POLICY, "DeleteReservation", "DELETE /reservations/{name}", OPERATORS, WRITES, lattice__serve_delete_reservation },
    { POLICY, "GetTopology", "GET /topology", ANYONE, READS, lattice__serve_get_topology },
    { POLICY, "SetTopology", "PUT /topology", ADMINS, WRITES, lattice__serve_set_topology },
    { POLICY, "GetConfig", "GET /config", ANYONE, READS, lattice__serve_get_config },
    { POLICY, "SetConfig", "PATCH|PUT /config", ADMINS, WRITES, lattice__serve_set_config, .body_field = "settings" },

    { HISTORY, "ListHistory", "GET /accounting", ANYONE, READS, lattice__serve_list_history },
    { HISTORY, "GetScript", "GET /allocations/{id}/script", ANYONE, READS_JOB,
      lattice__serve_get_script },
    { HISTORY, "GetUsage", "GET /usage", PEOPLE, READS, lattice__serve_usage },
    { HISTORY, "GetUsage", "GET /tenants/{tenant}/usage", PEOPLE, READS, lattice__serve_usage },
    { HISTORY, "QueryAudit", "GET /audit", PEOPLE, READS, lattice__serve_audit },
    { HISTORY, "QueryAudit", "GET /audit/logs", PEOPLE, READS, lattice__serve_audit },
    { HISTORY, "GetLedgerHead", "GET /ledger/head", ANYONE, READS, lattice__serve_ledger_head },

    { CLUSTER, "GetRaftStatus", "GET /raft/status", OPERATORS, LATTICE__INFORMS,
      lattice__serve_raft_status },
    { CLUSTER, "AddMember", "POST /raft/members", ADMINS, WRITES, lattice__serve_add_member },
    { CLUSTER, "PromoteMember", "POST /raft/members/{id}/promote", ADMINS, WRITES,
      lattice__serve_promote_member },
    { CLUSTER, "RemoveMember", "DELETE /raft/members/{id}", ADMINS, WRITES,
      lattice__serve_remove_member },
    { CLUSTER, "TransferLeadership", "POST /raft/transfer", ADMINS, WRITES,
      lattice__serve_transfer },
    { CLUSTER, "FinalizeUpgrade", "POST /admin/upgrade/finalize", ADMINS, WRITES,
      lattice__serve_finalize },
    { CLUSTER, "CreateBackup", "POST /admin/backup", ADMINS, READS, lattice__serve_create_backup },
    { CLUSTER, "ListBackups", "GET /admin/backup", ADMINS, READS, lattice__serve_list_backups },
    { CLUSTER, "VerifyBackup", "GET|POST /admin/backup/verify", ADMINS, READS,
      lattice__serve_verify_backup },

    { MEMBER, "FetchKeys", NULL, LATTICE__MEMBERS, LATTICE__LOCAL, lattice__serve_fetch_keys },
    { MEMBER, "FetchHistory", NULL, LATTICE__MEMBERS, LATTICE__LOCAL,
      lattice__serve_fetch_history },
    { PB_TYPE(agent_service), "Connect", NULL, LATTICE__AGENTS, WRITES, lattice__serve_connect,
      LATTICE__TWO_WAY },
    { NULL },
};
