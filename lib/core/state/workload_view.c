/* How a job's checkpoints, data, size and ports stand, as the API shows them. */
#include <inttypes.h>

#include "core/state/view.h"

static PB(CheckpointStatus) *show_checkpoint(struct lattice__arena *arena,
                                             const struct lattice__allocation *job)
{
    if (!job->checkpoints)
        return NULL;
    PB(CheckpointStatus) status = *job->checkpoints->status;
    status.last = lattice__job_last_checkpoint(job);
    status.pending = lattice__job_owes_checkpoint(job);
    return lattice__arena_memdup(arena, &status, sizeof(status));
}

static char *format_address(struct lattice__arena *arena, uint32_t address)
{
    uint32_t ip = lattice__domain_ipv4(address);
    return lattice__arena_format(arena, "%u.%u.%u.%u", ip >> 24, ip >> 16 & 0xff, ip >> 8 & 0xff,
                                 ip & 0xff);
}

/* Maps the name of each of its nodes to its occupant there. */
static bool find_addresses(const struct lattice__allocation *job, struct lattice__map *by_node)
{
    const struct lattice__map *all = &job->domain->occupants_by_address;
    size_t cursor = 0;
    for (struct lattice__occupant *each; (each = lattice__map_next(all, &cursor));) {
        if (each->is.job == job->id && each->is.attempt == job->attempt &&
            !lattice__map_put_name(by_node, each->node->name, each))
            return false;
    }
    return true;
}

static void show_endpoints(struct lattice__arena *arena, const struct lattice__allocation *job,
                           PB(Allocation) *view)
{
    const PB(AllocationSpec) *spec = job->submission->spec;
    size_t port_count = spec->connectivity ? spec->connectivity->n_expose : 0;
    if (!port_count || !lattice__allocation_runs(job))
        return;
    OWNED(lattice__map_clear) struct lattice__map by_node = { 0 };
    if (job->is_isolated && job->domain)
        arena->failed |= !find_addresses(job, &by_node);
    size_t count = port_count * (job->scaling ? job->node_count : 1);
    view->endpoints = lattice__arena_calloc(arena, count, sizeof(void *));
    for (size_t i = 0; i < count && !arena->failed; i++) {
        const PB(ExposedPort) *port = spec->connectivity->expose[i % port_count];
        PB(ServiceEndpoint) endpoint = PB_INIT(SERVICE_ENDPOINT);
        endpoint.name = *port->name ? port->name : lattice__job_name(job);
        endpoint.allocation = job->id;
        endpoint.tenant = spec->tenant;
        endpoint.node = job->nodes[i / port_count];
        endpoint.port = port->port;
        endpoint.protocol = *port->protocol ? port->protocol : "tcp";
        endpoint.ready = !spec->liveness_probe && !job->cause;
        const struct lattice__occupant *occupant = lattice__map_get_name(&by_node, endpoint.node);
        if (occupant)
            endpoint.address = format_address(arena, occupant->is.address);
        view->endpoints[view->n_endpoints++] =
            lattice__arena_memdup(arena, &endpoint, sizeof(endpoint));
    }
}

PB(AllocationState) lattice__job_shown_state(const struct lattice__allocation *job)
{
    if (lattice__job_stops_after_checkpoint(job))
        return PB_ENUM(ALLOCATION_STATE, CHECKPOINTING);
    const PB(StagingStatus) *staging = lattice__job_staging(job);
    if (job->state == PB_ENUM(ALLOCATION_STATE, PENDING) && !job->is_held && !job->blocker &&
        lattice__job_awaits_data(job) && !(staging && staging->given_up))
        return PB_ENUM(ALLOCATION_STATE, STAGING);
    return job->state;
}

void lattice__view_add_workload(struct lattice__arena *arena, const struct lattice__allocation *job,
                                PB(Allocation) *view)
{
    const PB(Connectivity) *connectivity = job->submission->spec->connectivity;
    view->state = lattice__job_shown_state(job);
    view->checkpoint = show_checkpoint(arena, job);
    view->staging = lattice__job_staging(job);
    view->scaling = lattice__allocation_runs(job) ? job->scaling : NULL;
    view->restarts = job->restarts;
    view->restart_time_ms = lattice__state_is_waiting(job->state) ? job->restart_time_ms : 0;
    view->vni = job->vni;
    if (connectivity && *connectivity->network_domain)
        view->network_domain = connectivity->network_domain;
    else if (job->vni)
        view->network_domain =
            lattice__arena_format(arena, LATTICE__PRIVATE_DOMAIN_FORMAT, job->id);
    show_endpoints(arena, job, view);
}

bool lattice__view_explain_wait(struct lattice__arena *arena, const struct lattice__allocation *job,
                                PB(Allocation) *view)
{
    const PB(StagingStatus) *staging = lattice__job_staging(job);
    if (lattice__job_awaits_data(job) && staging && staging->given_up) {
        view->reason = "staging_failed";
        view->message = lattice__arena_format(
            arena, "its data could not be staged (%s); `lattice release` tries again",
            staging->message);
    } else if (lattice__job_awaits_data(job)) {
        view->reason = "staging";
        view->message =
            staging && *staging->message
                ? lattice__arena_format(arena, "waiting for its data (%s)", staging->message)
                : "waiting for its data";
    } else if (job->awaits_vni && lattice__state_is_waiting(job->state)) {
        view->reason = "vni_pool_exhausted";
        view->message =
            "waiting for a network domain: the VNI pool or its tenant's limit is used up";
    } else {
        return false;
    }
    return true;
}
