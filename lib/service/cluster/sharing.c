/* What `up` settles beyond the daemons: the real hardware, packing, and the network. */
#include <inttypes.h>

#include "service/cluster/cluster.h"

static lattice_status share_nodes(lattice_client *client, lattice_error *error)
{
    PB(VClusterSpec) spec = PB_INIT(VCLUSTER_SPEC);
    spec.name = "default";
    spec.has_shared_case = PB_HAS(VCLUSTER_SPEC, SHARED);
    spec.shared = true;
    OWNED(lattice__message_free) void *reply = NULL;
    return lattice__client_ask(client, "UpdateVCluster", &spec, &reply, error);
}

static lattice_status set_topology(lattice_client *client, const lattice_topology *topology,
                                   lattice_error *error)
{
    OWNED(lattice_free) char *request = NULL;
    OWNED(lattice_free) char *reply = NULL;
    TRY(lattice_topology_dup_json(topology, &request, error));
    return lattice_client_call(client, "SetTopology", request, &reply, error);
}

static lattice_status report_machine(const struct lattice__cluster *cluster, lattice_client *client,
                                     lattice_error *error)
{
    PB(GetNodeRequest) which = PB_INIT(GET_NODE_REQUEST);
    which.id = (char *)cluster->agents[0].name;
    OWNED(lattice__message_free) PB(Node) *node = NULL;
    TRY(lattice__client_ask(client, "GetNode", &which, &node, error));
    const PB(NodeAttributes) *has = node->attributes;
    lattice__log(&cluster->log, LATTICE_LOG_INFO,
                 "Jobs share %" PRIu32 " CPU%s, %.1f GiB of memory and %" PRIu32 " %s%sGPU%s.",
                 has->cpus, has->cpus == 1 ? "" : "s", (double)has->memory_bytes / (1 << 30),
                 has->gpu_count, has->gpu_type, *has->gpu_type ? " " : "",
                 has->gpu_count == 1 ? "" : "s");
    return LATTICE_OK;
}

lattice_status lattice__cluster_share(struct lattice__cluster *cluster,
                                      const lattice_cluster_options *options, lattice_error *error)
{
    OWNED(lattice_client_free) lattice_client *client = NULL;
    TRY(lattice__cluster_connect(cluster, 0, &client, error));
    if (options->flags & (LATTICE_CLUSTER_SHARED | LATTICE_CLUSTER_THIS_MACHINE))
        TRY(share_nodes(client, error));
    if (options->topology)
        TRY(set_topology(client, options->topology, error));
    if (options->flags & LATTICE_CLUSTER_THIS_MACHINE)
        TRY(report_machine(cluster, client, error));
    return LATTICE_OK;
}
