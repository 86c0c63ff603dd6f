/* The handle, its settings and its tenants. */
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "core/sched/model.h"

lattice_status lattice_scheduler_new(const lattice_scheduler_options *options,
                                     lattice_scheduler **out, lattice_error *error)
{
    lattice_scheduler_options given;
    TRY(lattice__options_copy(&given, sizeof(given), options, error));
    lattice_scheduler *scheduler = lattice__calloc(1, sizeof(*scheduler));
    if (!scheduler)
        return lattice__fail_nomem(error);
    scheduler->weights = *lattice_cost_get_weights(LATTICE_PROFILE_BALANCED);
    scheduler->reference_wait_ms = given.reference_wait_ms;
    /* So that a zeroed memo or plan is out of date. */
    scheduler->revision = 1;
    *out = scheduler;
    return LATTICE_OK;
}

static void free_queue_with_jobs(lattice_scheduler *scheduler, struct queue *queue)
{
    LIST_FOR_EACH (job, &queue->jobs, struct job, link)
        lattice_free(job);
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
        lattice_free(tenant);

    struct lattice__map *maps[] = { &scheduler->nodes,  &scheduler->hardware, &scheduler->tenants,
                                    &scheduler->queues, &scheduler->pools,    &scheduler->jobs };
    for (size_t i = 0; i < ARRAY_LENGTH(maps); i++)
        lattice__map_clear(maps[i]);
    lattice__arena_clear(&scheduler->layout.arena);
    lattice_free(scheduler->contenders);
    lattice_free(scheduler->placements);
    lattice_free(scheduler->placed_names);
    lattice_free(scheduler->reserved_names);
    lattice_free(scheduler);
}

lattice_status lattice_scheduler_set_weights(lattice_scheduler *scheduler,
                                             const lattice_cost_weights *weights,
                                             lattice_error *error)
{
    TRY(lattice_cost_check_weights(weights, error));
    scheduler->weights = *weights;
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

struct tenant *lattice__sched_ensure_tenant(lattice_scheduler *scheduler, const char *name)
{
    struct tenant *known = lattice__map_get_name(&scheduler->tenants, name);
    if (known)
        return known;
    size_t name_size = strlen(name) + 1;
    OWNED(lattice_free) struct tenant *tenant = lattice__calloc(1, sizeof(*tenant) + name_size);
    if (!tenant)
        return NULL;
    tenant->settings.name = memcpy(tenant->name, name, name_size);
    if (!lattice__map_put_name(&scheduler->tenants, tenant->name, tenant))
        return NULL;
    lattice__list_append(&scheduler->tenant_list, &tenant->link);
    return MOVE(tenant);
}

static lattice_status check_share(const char *tenant, const char *member, double value,
                                  lattice_error *error)
{
    if (!isfinite(value) || value < 0)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use a fraction, such as 0.25.",
                             "the %s of tenant \"%s\" is %g", member, tenant, value);
    return LATTICE_OK;
}

lattice_status lattice_scheduler_set_tenant(lattice_scheduler *scheduler,
                                            const lattice_scheduler_tenant *tenant,
                                            lattice_error *error)
{
    lattice_scheduler_tenant given;
    TRY(lattice__options_copy(&given, sizeof(given), tenant, error));
    const char *name = given.name ? given.name : "";
    TRY(check_share(name, "target_share", given.target_share, error));
    TRY(check_share(name, "used_share", given.used_share, error));
    TRY(check_share(name, "budget_used", given.budget_used, error));

    struct tenant *known = lattice__sched_ensure_tenant(scheduler, name);
    if (!known)
        return lattice__fail_nomem(error);
    known->settings = given;
    known->settings.name = known->name;
    note_change(scheduler);
    return LATTICE_OK;
}

static lattice_status rebuild_layout(lattice_scheduler *scheduler, lattice_error *error)
{
    struct layout *layout = &scheduler->layout;
    lattice__arena_clear(&layout->arena);
    *layout = (struct layout){ 0 };
    TRY(lattice__layout_build(layout, &scheduler->node_list, scheduler->nodes.count, error));

    struct plan *plan = &scheduler->plan;
    plan->unclaimed = lattice__layout_new_set(layout);
    plan->timely = lattice__layout_new_set(layout);
    for (size_t i = 0; i < MOST_RESERVATIONS; i++) {
        plan->reservations[i].sealed = lattice__layout_new_set(layout);
        plan->reservations[i].shared = lattice__layout_new_set(layout);
    }
    if (layout->arena.failed)
        return lattice__fail_nomem(error);
    scheduler->layout_version++;
    scheduler->has_layout = true;
    scheduler->are_queues_bound = false;
    return LATTICE_OK;
}

lattice_status lattice__sched_prepare(lattice_scheduler *scheduler, lattice_error *error)
{
    if (!scheduler->has_layout)
        TRY(rebuild_layout(scheduler, error));
    if (scheduler->are_queues_bound)
        return LATTICE_OK;
    if (!RESERVE(scheduler->contenders, scheduler->contender_capacity, scheduler->queues.count))
        return lattice__fail_nomem(error);
    LIST_FOR_EACH (queue, &scheduler->queue_list, struct queue, link)
        TRY(lattice__sched_bind_queue(scheduler, queue, error));
    scheduler->are_queues_bound = true;
    return LATTICE_OK;
}
