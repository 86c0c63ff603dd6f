/* The handle, its options and its vClusters. */
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "core/sched/model.h"

#define DEFAULT_NEAR_COMPLETION_MS (5 * MINUTE_MS)

enum {
    DEFAULT_MAX_VICTIMS = 3,
    KNOWN_VCLUSTER_FLAGS = 2 * LATTICE_VCLUSTER_NO_PREEMPT - 1,
};

static uint64_t or_default(uint64_t value, uint64_t otherwise)
{
    return value ? value : otherwise;
}

static lattice_status read_options(const lattice_scheduler_options *given,
                                   lattice_scheduler_options *options, lattice_error *error)
{
    TRY(lattice__options_copy(options, sizeof(*options), given, error));
    options->size = sizeof(*options);
    options->reference_wait_ms = or_default(options->reference_wait_ms, HOUR_MS);
    options->half_life_ms = or_default(options->half_life_ms, WEEK_MS);
    options->max_victims = or_default(options->max_victims, DEFAULT_MAX_VICTIMS);
    options->near_completion_ms =
        or_default(options->near_completion_ms, DEFAULT_NEAR_COMPLETION_MS);
    return LATTICE_OK;
}

lattice_status lattice_scheduler_new(const lattice_scheduler_options *options,
                                     lattice_scheduler **out, lattice_error *error)
{
    lattice_scheduler_options given;
    TRY(read_options(options, &given, error));
    lattice_scheduler *scheduler = lattice__calloc(1, sizeof(*scheduler));
    if (!scheduler)
        return lattice__fail_nomem(error);
    scheduler->options = given;
    scheduler->clock.recheck_ms = UINT64_MAX;
    /* So that whatever is zeroed is out of date. */
    scheduler->revision = scheduler->pass = scheduler->plan.sweep = 1;
    *out = scheduler;
    return LATTICE_OK;
}

static void free_queue_with_jobs(lattice_scheduler *scheduler, struct queue *queue)
{
    LIST_FOR_EACH (job, &queue->jobs, struct job, link) {
        if (job->growth)
            lattice_free(job->growth->extensions);
        lattice_free(job->growth);
        lattice_free(job->status.nodes);
        lattice_free(job);
    }
    queue->jobs = (struct lattice__list){ 0 };
    lattice__sched_close_queue_if_empty(scheduler, queue);
}

void lattice_scheduler_free(lattice_scheduler *scheduler)
{
    if (!scheduler)
        return;
    LIST_FOR_EACH (node, &scheduler->node_list, struct node, link)
        lattice__sched_delete_node(scheduler, node);
    LIST_FOR_EACH (queue, &scheduler->queue_list, struct queue, link)
        free_queue_with_jobs(scheduler, queue);
    LIST_FOR_EACH (tenant, &scheduler->tenant_list, struct tenant, link)
        lattice__sched_free_tenant(tenant);
    LIST_FOR_EACH (vcluster, &scheduler->vcluster_list, struct vcluster, link)
        lattice_free(vcluster);
    LIST_FOR_EACH (booking, &scheduler->booking_list, struct booking, link)
        lattice__sched_delete_booking(scheduler, booking);

    struct lattice__map *maps[] = { &scheduler->nodes,     &scheduler->hardware,
                                    &scheduler->vclusters, &scheduler->bookings,
                                    &scheduler->tenants,   &scheduler->queues,
                                    &scheduler->pools,     &scheduler->jobs };
    for (size_t i = 0; i < ARRAY_LENGTH(maps); i++)
        lattice__map_clear(maps[i]);
    void *arrays[] = { scheduler->lineup,          scheduler->contenders,
                       scheduler->placements,      scheduler->preemptions,
                       scheduler->placed_names,    scheduler->reserved_names,
                       scheduler->journal.changes, scheduler->plan.victims,
                       scheduler->plan.trying,     scheduler->plan.best,
                       scheduler->resizes };
    for (size_t i = 0; i < ARRAY_LENGTH(arrays); i++)
        lattice_free(arrays[i]);
    lattice__network_clear(&scheduler->network);
    lattice__arena_clear(&scheduler->layout.arena);
    lattice__arena_clear(&scheduler->sets);
    lattice_free(scheduler);
}

lattice_status lattice_scheduler_set_options(lattice_scheduler *scheduler,
                                             const lattice_scheduler_options *options,
                                             lattice_error *error)
{
    lattice_scheduler_options given;
    TRY(read_options(options, &given, error));
    if (given.half_life_ms != scheduler->options.half_life_ms)
        lattice__sched_settle_all(scheduler);
    scheduler->has_sets &= given.power_watts == scheduler->options.power_watts;
    scheduler->options = given;
    note_change(scheduler);
    return LATTICE_OK;
}

lattice_status lattice_scheduler_set_energy_price(lattice_scheduler *scheduler, double price,
                                                  lattice_error *error)
{
    if (!(price >= 0 && price <= 1))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Scale prices to the range from 0 to 1.",
                             "the energy price is %g", price);
    scheduler->energy_price = price;
    note_change(scheduler);
    return LATTICE_OK;
}

lattice_status lattice_scheduler_set_network(lattice_scheduler *scheduler,
                                             const lattice_scheduler_group *const *groups,
                                             lattice_error *error)
{
    TRY(lattice__network_replace(&scheduler->network, groups, error));
    scheduler->has_sets = false;
    note_change(scheduler);
    return LATTICE_OK;
}

struct vcluster *lattice__sched_ensure_vcluster(lattice_scheduler *scheduler, const char *name)
{
    struct vcluster *known = lattice__map_get_name(&scheduler->vclusters, name);
    if (known)
        return known;
    size_t name_size = strlen(name) + 1;
    OWNED(lattice_free) struct vcluster *fresh = lattice__calloc(1, sizeof(*fresh) + name_size);
    if (!fresh)
        return NULL;
    memcpy(fresh->name, name, name_size);
    fresh->weights = *lattice_cost_get_weights(LATTICE_PROFILE_HPC_BATCH);
    if (!lattice__map_put_name(&scheduler->vclusters, fresh->name, fresh))
        return NULL;
    lattice__list_append(&scheduler->vcluster_list, &fresh->link);
    scheduler->has_sets = false;
    return MOVE(fresh);
}

static void mark_claims(lattice_scheduler *scheduler)
{
    struct cursor cursor;
    FOR_EACH_JOB (job, &cursor, scheduler->owed) {
        if (is_claim(job->queue))
            lattice__holding_add_to(job->status.nodes, scheduler->layout.kept_by_claims);
        else
            lattice__holding_remove_from(job->status.nodes, scheduler->layout.kept_by_claims);
    }
}

lattice_status lattice_scheduler_set_vcluster(lattice_scheduler *scheduler,
                                              const lattice_scheduler_vcluster *vcluster,
                                              lattice_error *error)
{
    lattice_scheduler_vcluster given;
    TRY(lattice__options_copy(&given, sizeof(given), vcluster, error));
    const char *name = name_or_default(given.name);
    if (given.policy > LATTICE_POLICY_EASY || given.flags > KNOWN_VCLUSTER_FLAGS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "vCluster \"%s\" has an unknown %s",
                             name, given.policy > LATTICE_POLICY_EASY ? "policy" : "flag");
    if (!given.weights)
        given.weights = lattice_cost_get_weights(LATTICE_PROFILE_HPC_BATCH);
    TRY(lattice_cost_check_weights(given.weights, error));

    struct vcluster *known = lattice__sched_ensure_vcluster(scheduler, name);
    if (!known)
        return lattice__fail_nomem(error);
    scheduler->has_sets &= known->policy == given.policy && known->flags == given.flags;
    known->weights = *given.weights;
    known->policy = given.policy;
    known->flags = given.flags;
    known->was_set = true;
    mark_claims(scheduler);
    note_change(scheduler);
    return LATTICE_OK;
}
