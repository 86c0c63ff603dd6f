#include "core/control/scheduling.h"

#include <string.h>

#include <lattice/hostlist.h>

#include "base/error.h"
#include "base/memory.h"

/* So that a refusal which would be repeated cannot fill the log. */
enum {
    PAUSE_AFTER_REFUSAL_MS = 20
};

static char **ended_by_null(char *const *items, size_t count)
{
    char **list = lattice__calloc(count + 1, sizeof(*list));
    if (list && count)
        memcpy(list, items, count * sizeof(*list));
    return list;
}

lattice_status lattice__demand_read(struct lattice__demand *demand, const PB(AllocationSpec) *spec,
                                    lattice_error *error)
{
    const PB(Resources) *resources = lattice__spec_resources(spec);
    const PB(Constraints) *constraints = lattice__spec_constraints(spec);
    const PB(Lifecycle) *lifecycle = lattice__spec_lifecycle(spec);
    demand->features = ended_by_null(constraints->features, constraints->n_features);
    if (!demand->features)
        return lattice__fail_nomem(error);
    TRY(lattice_hostlist_expand(constraints->nodelist, &demand->required, &demand->required_count,
                                error));
    TRY(lattice_hostlist_expand(constraints->exclude, &demand->excluded, &(size_t){ 0 }, error));
    demand->job = (lattice_scheduler_job){
        .size = sizeof(demand->job),
        .tenant = spec->tenant,
        .begin_time_ms = lifecycle->begin_time_ms,
        .time_limit_ms = lifecycle->walltime_seconds * 1000,
        .min_nodes = resources->nodes,
        .max_nodes = resources->max_nodes,
        .required_nodes = (const char *const *)demand->required,
        .excluded_nodes = (const char *const *)demand->excluded,
        .gpu_type = constraints->gpu_type,
        .features = (const char *const *)demand->features,
        .memory_bytes = constraints->memory_bytes,
        .cpus = constraints->cpus,
        .gpus = constraints->gpu_count,
        .priority_class = lifecycle->preemption_class,
        .nice = lifecycle->nice,
    };
    return LATTICE_OK;
}

void lattice__demand_clear(struct lattice__demand *demand)
{
    lattice_free(MOVE(demand->features));
    lattice_free(MOVE(demand->required));
    lattice_free(MOVE(demand->excluded));
}

static lattice_status mirror_tenant(struct lattice__scheduling *scheduling, const char *name,
                                    lattice_error *error)
{
    const struct lattice__tenant *known = lattice__state_tenant(scheduling->state, name);
    lattice_scheduler_tenant tenant = { sizeof(tenant), name, known ? known->max_nodes : 0 };
    return lattice_scheduler_set_tenant(scheduling->scheduler, &tenant, error);
}

static void mirror_availability(struct lattice__scheduling *scheduling, const char *name)
{
    const struct lattice__node *node = lattice__state_node(scheduling->state, name);
    if (!node)
        return;
    bool has_leftovers = node->owner && !lattice__node_allocation(scheduling->state, node);
    lattice_availability availability = LATTICE_AVAILABLE;
    if (!lattice__node_is_in_service(node))
        availability = LATTICE_UNAVAILABLE;
    else if (has_leftovers || !lattice__liveness_is_connected(scheduling->liveness, name))
        availability = LATTICE_RELEASING;
    lattice_scheduler_set_availability(scheduling->scheduler, name, availability, NULL);
}

static lattice_status mirror_node(struct lattice__scheduling *scheduling,
                                  const struct lattice__node *known, lattice_error *error)
{
    PB(NodeAttributes) attributes = lattice__node_attributes(known);
    OWNED(lattice_free) char **features = ended_by_null(attributes.features, attributes.n_features);
    if (!features)
        return lattice__fail_nomem(error);
    lattice_scheduler_node node = {
        .size = sizeof(node),
        .name = known->name,
        .topology_group = attributes.group,
        .conformance_group = attributes.conformance_group,
        .gpu_type = attributes.gpu_type,
        .features = (const char *const *)features,
        .memory_bytes = attributes.memory_bytes,
        .cpus = attributes.cpus,
        .gpu_count = attributes.gpu_count,
    };
    TRY(lattice_scheduler_set_node(scheduling->scheduler, &node, error));
    mirror_availability(scheduling, known->name);
    return LATTICE_OK;
}

/* A job that is being stopped may have left some of its nodes already. */
static lattice_status add_running(struct lattice__scheduling *scheduling,
                                  const struct lattice__allocation *allocation,
                                  const lattice_scheduler_job *job, lattice_error *error)
{
    OWNED(lattice_free)
    const char **names = lattice__calloc(allocation->node_count + 1, sizeof(*names));
    if (!names)
        return lattice__fail_nomem(error);
    for (size_t i = 0, count = 0; i < allocation->node_count; i++) {
        const struct lattice__node *node =
            lattice__state_node(scheduling->state, allocation->nodes[i]);
        if (node && lattice__node_allocation(scheduling->state, node) == allocation)
            names[count++] = node->name;
    }
    return lattice_scheduler_add_running_job(scheduling->scheduler, job, names,
                                             allocation->start_time_ms, error);
}

static lattice_status mirror_job(struct lattice__scheduling *scheduling,
                                 const struct lattice__allocation *allocation, lattice_error *error)
{
    OWNED(lattice__demand_clear) struct lattice__demand demand = { 0 };
    TRY(lattice__demand_read(&demand, allocation->submission->spec, error));
    demand.job.id = allocation->id;
    demand.job.submit_time_ms = allocation->submit_time_ms;
    demand.job.flags |= allocation->is_held ? LATTICE_SCHEDULER_JOB_HELD : 0;
    if (allocation->state == PB_ENUM(ALLOCATION_STATE, RUNNING))
        return add_running(scheduling, allocation, &demand.job, error);
    return lattice_scheduler_add_job(scheduling->scheduler, &demand.job, error);
}

lattice_status lattice__scheduling_open(struct lattice__scheduling *scheduling,
                                        const lattice_cost_weights *weights, lattice_error *error)
{
    const struct lattice__records *records = scheduling->state->records;
    TRY(lattice_scheduler_new(NULL, &scheduling->scheduler, error));
    lattice_scheduler_vcluster vcluster = { .size = sizeof(vcluster), .weights = weights };
    TRY(lattice_scheduler_set_vcluster(scheduling->scheduler, &vcluster, error));
    LIST_FOR_EACH (tenant, &records->tenants, struct lattice__tenant, link)
        TRY(mirror_tenant(scheduling, tenant->name, error));
    LIST_FOR_EACH (node, &records->nodes, struct lattice__node, link)
        TRY(mirror_node(scheduling, node, error));
    LIST_FOR_EACH (allocation, &records->allocations, struct lattice__allocation, link) {
        if (!lattice__allocation_has_ended(allocation))
            TRY(mirror_job(scheduling, allocation, error));
    }
    return LATTICE_OK;
}

void lattice__scheduling_close(struct lattice__scheduling *scheduling)
{
    lattice_scheduler_free(MOVE(scheduling->scheduler));
}

static lattice_status leave_nodes(struct lattice__scheduling *scheduling,
                                  const struct lattice__allocation *allocation,
                                  lattice_error *error)
{
    for (size_t i = 0; i < allocation->node_count; i++)
        mirror_availability(scheduling, allocation->nodes[i]);
    if (lattice__allocation_has_ended(allocation))
        return lattice_scheduler_remove_job(scheduling->scheduler, allocation->id, error);
    return lattice_scheduler_requeue_job(scheduling->scheduler, allocation->id, error);
}

lattice_status lattice__scheduling_on_event(struct lattice__scheduling *scheduling,
                                            const lattice_event *event, lattice_error *error)
{
    const lattice_state *state = scheduling->state;
    switch (event->kind) {
    case LATTICE_EVENT_JOB_SUBMITTED:
        return mirror_job(scheduling, lattice__state_allocation(state, event->job_id), error);
    case LATTICE_EVENT_JOB_HELD:
    case LATTICE_EVENT_JOB_RELEASED:
        return lattice_scheduler_set_held(scheduling->scheduler, event->job_id,
                                          event->kind == LATTICE_EVENT_JOB_HELD, error);
    case LATTICE_EVENT_JOB_REQUEUED:
    case LATTICE_EVENT_JOB_ENDED:
        return leave_nodes(scheduling, lattice__state_allocation(state, event->job_id), error);
    case LATTICE_EVENT_NODE_DESCRIBED:
        return mirror_node(scheduling, lattice__state_node(state, event->name), error);
    case LATTICE_EVENT_NODE_CHANGED:
        mirror_availability(scheduling, event->name);
        return LATTICE_OK;
    case LATTICE_EVENT_NODE_REMOVED:
        return lattice_scheduler_remove_node(scheduling->scheduler, event->name, error);
    case LATTICE_EVENT_TENANT_CHANGED:
        return mirror_tenant(scheduling, event->name, error);
    default: /* The scheduler counted a job as started when it placed it. */
        return LATTICE_OK;
    }
}

void lattice__scheduling_on_connection(struct lattice__scheduling *scheduling, const char *node)
{
    mirror_availability(scheduling, node);
}

void lattice__scheduling_on_refused(struct lattice__scheduling *scheduling, uint64_t id,
                                    uint64_t now_ms)
{
    /* A job that was cancelled meanwhile is gone already. */
    if (lattice_scheduler_requeue_job(scheduling->scheduler, id, NULL) == LATTICE_OK)
        scheduling->paused_until_ms = now_ms + PAUSE_AFTER_REFUSAL_MS;
}

/* After a restore, a job that seems to wait may be running on one of them. */
static bool is_awaiting_nodes(const struct lattice__scheduling *scheduling)
{
    return scheduling->state->records->awaited_count != 0;
}

lattice_status lattice__scheduling_step(struct lattice__scheduling *scheduling, uint64_t now_ms,
                                        lattice_error *error)
{
    if (is_awaiting_nodes(scheduling))
        return LATTICE_OK;
    /* The second test ends the pause if the clock is set back. */
    if (now_ms < scheduling->paused_until_ms &&
        now_ms + PAUSE_AFTER_REFUSAL_MS >= scheduling->paused_until_ms)
        return LATTICE_OK;
    scheduling->paused_until_ms = 0;

    const lattice_placement *placements;
    size_t count;
    TRY(lattice_scheduler_step(scheduling->scheduler, now_ms, &placements, &count, error));
    for (size_t i = 0; i < count; i++) {
        PB(Start) start = PB_INIT(START);
        start.id = placements[i].job_id;
        start.attempt = lattice__state_allocation(scheduling->state, start.id)->attempt + 1;
        start.nodes = (char **)placements[i].nodes;
        start.n_nodes = placements[i].node_count;
        PB(Command) command = PB_COMMAND(START, .start = &start);
        TRY(scheduling->proposer.propose(&command, scheduling->proposer.userdata, error));
    }
    return LATTICE_OK;
}

uint64_t lattice__scheduling_get_deadline_ms(const struct lattice__scheduling *scheduling)
{
    if (is_awaiting_nodes(scheduling))
        return LATTICE__NO_DEADLINE;
    return scheduling->paused_until_ms ? scheduling->paused_until_ms
                                       : lattice_scheduler_get_deadline_ms(scheduling->scheduler);
}

void lattice__scheduling_explain(struct lattice__scheduling *scheduling,
                                 struct lattice__arena *arena, PB(Allocation) *view)
{
    static const char *const messages[] = {
        [LATTICE_WAIT_NONE] = "about to start",
        [LATTICE_WAIT_HELD] = "held until `lattice release`",
        [LATTICE_WAIT_BEGIN_TIME] = "waiting for its begin time",
        [LATTICE_WAIT_NEVER_FITS] = "the cluster no longer has the nodes that it needs",
        [LATTICE_WAIT_QUOTA] = "waiting for room in its tenant's quota",
        [LATTICE_WAIT_NODES_UNAVAILABLE] = "it needs nodes that are drained or down",
        [LATTICE_WAIT_RESOURCES] = "waiting for nodes to come free",
        [LATTICE_WAIT_PRIORITY] = "starting now would delay a job ahead of it",
    };
    if (view->state != PB_ENUM(ALLOCATION_STATE, PENDING) || arena->failed)
        return;
    lattice_wait_reason reason;
    lattice_reservation reservation;
    if (lattice_scheduler_get_reason(scheduling->scheduler, view->id, &reason, NULL) !=
            LATTICE_OK ||
        lattice_scheduler_get_reservation(scheduling->scheduler, view->id, &reservation, NULL) !=
            LATTICE_OK) {
        arena->failed = true;
        return;
    }
    if (reason != LATTICE_WAIT_HELD && is_awaiting_nodes(scheduling)) {
        view->reason = "restored";
        view->message = "waiting for the nodes to report after a restore";
        return;
    }
    view->reason = (char *)(reason ? lattice_wait_reason_name(reason) : "starting");
    view->message = view->attempt
                        ? lattice__arena_format(arena, "%s; %s", view->message, messages[reason])
                        : (char *)messages[reason];
    if (reservation.start_time_ms != UINT64_MAX)
        view->expected_start_time_ms = reservation.start_time_ms;
}
