/* Writes the saved form. */
#include "base/error.h"
#include "base/memory.h"
#include "core/sched/saved.h"

const struct field lattice__saved_scheduler[] = {
    { FIELD_64, offsetof(lattice_scheduler, options.reference_wait_ms) },
    { FIELD_64, offsetof(lattice_scheduler, options.half_life_ms) },
    { FIELD_64, offsetof(lattice_scheduler, options.power_watts) },
    { FIELD_64, offsetof(lattice_scheduler, options.storage_bandwidth) },
    { FIELD_64, offsetof(lattice_scheduler, options.max_victims) },
    { FIELD_64, offsetof(lattice_scheduler, options.near_completion_ms) },
    { FIELD_64, offsetof(lattice_scheduler, energy_price) },
    { FIELD_64, offsetof(lattice_scheduler, clock.latest_ms) },
    { FIELD_64, offsetof(lattice_scheduler, clock.now_ms) },
    { FIELD_64, offsetof(lattice_scheduler, clock.backlog) },
    { FIELD_64, offsetof(lattice_scheduler, clock.recheck_ms) },
    { FIELD_64, offsetof(lattice_scheduler, longest_run_ms) },
    { FIELD_64, offsetof(lattice_scheduler, longest_run_at_ms) },
    { FIELD_FLAG, offsetof(lattice_scheduler, has_changed) },
    { FIELD_END },
};

const struct field lattice__saved_usage[] = {
    { FIELD_64, offsetof(struct usage, node_ms) },
    { FIELD_64, offsetof(struct usage, since_ms) },
    { FIELD_64, offsetof(struct usage, charged_rate) },
    { FIELD_END },
};

const struct field lattice__saved_history[] = {
    { FIELD_64, offsetof(struct history, run_ms), 2 },
    { FIELD_END },
};

const struct field lattice__saved_node[] = {
    { FIELD_TEXT, offsetof(lattice_scheduler_node, name) },
    { FIELD_TEXT, offsetof(lattice_scheduler_node, topology_group) },
    { FIELD_TEXT, offsetof(lattice_scheduler_node, conformance_group) },
    { FIELD_END },
};

const struct field lattice__saved_trust[] = {
    { FIELD_32, offsetof(struct trust, tier) },
    { FIELD_32, offsetof(struct trust, suspect_gpus) },
    { FIELD_32, offsetof(struct trust, held_gpus) },
    { FIELD_END },
};

const struct field lattice__saved_group[] = {
    { FIELD_TEXT, offsetof(lattice_scheduler_group, name) },
    { FIELD_TEXT, offsetof(lattice_scheduler_group, parent) },
    { FIELD_NAMES, offsetof(lattice_scheduler_group, adjacent) },
    { FIELD_END },
};

const struct field lattice__saved_booking[] = {
    { FIELD_TEXT, offsetof(lattice_scheduler_booking, name) },
    { FIELD_NAMES, offsetof(lattice_scheduler_booking, nodes) },
    { FIELD_64, offsetof(lattice_scheduler_booking, start_time_ms) },
    { FIELD_64, offsetof(lattice_scheduler_booking, end_time_ms) },
    { FIELD_END },
};

const struct field lattice__saved_vcluster[] = {
    { FIELD_64, offsetof(struct vcluster, weights), LATTICE_FACTOR_COUNT },
    { FIELD_32, offsetof(struct vcluster, policy) },
    { FIELD_32, offsetof(struct vcluster, flags) },
    { FIELD_END },
};

const struct field lattice__saved_tenant[] = {
    { FIELD_TEXT, offsetof(lattice_scheduler_tenant, name) },
    { FIELD_64, offsetof(lattice_scheduler_tenant, max_nodes) },
    { FIELD_64, offsetof(lattice_scheduler_tenant, target_share) },
    { FIELD_64, offsetof(lattice_scheduler_tenant, budget_used) },
    { FIELD_64, offsetof(lattice_scheduler_tenant, burst) },
    { FIELD_64, offsetof(lattice_scheduler_tenant, max_running_jobs) },
    { FIELD_64, offsetof(lattice_scheduler_tenant, user_max_running_jobs) },
    { FIELD_64, offsetof(lattice_scheduler_tenant, user_max_gpus) },
    { FIELD_END },
};

const struct field lattice__saved_user[] = {
    { FIELD_TEXT, offsetof(lattice_scheduler_user, name) },
    { FIELD_64, offsetof(lattice_scheduler_user, max_running_jobs) },
    { FIELD_64, offsetof(lattice_scheduler_user, max_gpus) },
    { FIELD_64, offsetof(lattice_scheduler_user, share) },
    { FIELD_END },
};

const struct field lattice__saved_job[] = {
    { FIELD_64, offsetof(struct job, entry.id) },
    { FIELD_64, offsetof(struct job, submit_time_ms) },
    { FIELD_64, offsetof(struct job, begin_time_ms) },
    { FIELD_FLAG, offsetof(struct job, is_held) },
    { FIELD_FLAG, offsetof(struct job, status.is_running) },
    { FIELD_END },
};

const struct field lattice__saved_run[] = {
    { FIELD_64, offsetof(struct status, start_ms) },
    { FIELD_64, offsetof(struct status, predicted_ms) },
    { FIELD_FLAG, offsetof(struct status, is_packed) },
    { FIELD_FLAG, offsetof(struct status, is_stopping) },
    { FIELD_END },
};

const struct field lattice__saved_progress[] = {
    { FIELD_64, offsetof(struct job, saved_ms), .since = 2 },
    { FIELD_FLAG, offsetof(struct job, cannot_save), .since = 2 },
    { FIELD_END },
};

static void save_item(struct lattice__buffer *out, const struct field *fields, const void *record)
{
    lattice__encode_number(out, ONE_MORE);
    lattice__encode_fields(out, fields, record);
}

static void save_locality(struct lattice__buffer *out, const struct locality *locality)
{
    lattice__encode_number(out, locality->is_known);
    for (size_t i = 0; locality->is_known && i < LATTICE_LOCALITY_GPUS; i++) {
        lattice__encode_number(out, locality->of_all[i]);
        lattice__encode_number(out, locality->of_free[i]);
    }
}

static void save_nodes(struct lattice__buffer *out, const lattice_scheduler *scheduler)
{
    LIST_FOR_EACH (node, &scheduler->node_list, struct node, link) {
        lattice_scheduler_node names = { .name = node->name,
                                         .topology_group = node->topology_group,
                                         .conformance_group = node->conformance_group };
        save_item(out, lattice__saved_node, &names);
        lattice__buffer_append_text(out, node->hardware->key);
        lattice__encode_number(out, node->availability);
        lattice__encode_fields(out, lattice__saved_trust, &node->trust);
        save_locality(out, &node->locality);
    }
    lattice__encode_number(out, NO_MORE);
}

static void save_network(struct lattice__buffer *out, const struct network *network)
{
    if (network->list) {
        LIST_FOR_EACH (place, network->list, struct place, link) {
            if (place->settings.size)
                save_item(out, lattice__saved_group, &place->settings);
        }
    }
    lattice__encode_number(out, NO_MORE);
}

static void save_bookings(struct lattice__buffer *out, const lattice_scheduler *scheduler)
{
    LIST_FOR_EACH (booking, &scheduler->booking_list, struct booking, link)
        save_item(out, lattice__saved_booking, &booking->settings);
    lattice__encode_number(out, NO_MORE);
}

static void save_vclusters(struct lattice__buffer *out, const lattice_scheduler *scheduler)
{
    LIST_FOR_EACH (vcluster, &scheduler->vcluster_list, struct vcluster, link) {
        if (vcluster->was_set) {
            save_item(out, lattice__saved_vcluster, vcluster);
            lattice__encode_text(out, vcluster->name);
        }
    }
    lattice__encode_number(out, NO_MORE);
}

/* A record can be blank, such as one that a failed call left. */
static bool is_user_blank(const struct user *user)
{
    const struct usage *usage = &user->account.usage;
    return !user->settings.size && !user->history.run_ms[0] && !usage->charged_rate &&
           usage->node_ms == 0;
}

static bool is_tenant_blank(const struct tenant *tenant)
{
    LIST_FOR_EACH (user, &tenant->user_list, struct user, link) {
        if (!is_user_blank(user))
            return false;
    }
    return !tenant->settings.size;
}

static void save_users(struct lattice__buffer *out, const struct tenant *tenant)
{
    LIST_FOR_EACH (user, &tenant->user_list, struct user, link) {
        if (is_user_blank(user))
            continue;
        save_item(out, lattice__saved_user, &user->settings);
        lattice__encode_number(out, user->settings.size != 0);
        lattice__encode_fields(out, lattice__saved_usage, &user->account.usage);
        lattice__encode_fields(out, lattice__saved_history, &user->history);
    }
    lattice__encode_number(out, NO_MORE);
}

static void save_tenants(struct lattice__buffer *out, const lattice_scheduler *scheduler)
{
    LIST_FOR_EACH (tenant, &scheduler->tenant_list, struct tenant, link) {
        if (is_tenant_blank(tenant))
            continue;
        save_item(out, lattice__saved_tenant, &tenant->settings);
        lattice__encode_number(out, tenant->settings.size != 0);
        lattice__encode_fields(out, lattice__saved_usage, &tenant->account.usage);
        save_users(out, tenant);
    }
    lattice__encode_number(out, NO_MORE);
}

/* `names` has room for those of all nodes. */
static void save_job(struct lattice__buffer *out, const struct job *job,
                     const struct layout *layout, const char **names)
{
    const struct status *status = &job->status;
    save_item(out, lattice__saved_job, job);
    if (status->is_running)
        lattice__encode_fields(out, lattice__saved_run, status);
    else
        lattice__encode_number(out, status->nodes != NULL);
    if (!status->nodes)
        return;
    lattice__holding_list(status->nodes, layout, names);
    lattice__encode_number(out, status->nodes->node_count);
    for (; *names; names++)
        lattice__encode_text(out, *names);
}

static void save_run(struct lattice__buffer *out, const struct job *job,
                     const struct layout *layout, const char **names)
{
    lattice__encode_fields(out, lattice__saved_progress, job);
    lattice__encode_number(out, job->risk_percent);
    if (!(job->queue->request.flags & LATTICE_SCHEDULER_JOB_ELASTIC))
        return;
    lattice__encode_number(out, job->growth ? job->growth->wanted : 0);
    lattice__encode_number(out, job->growth ? job->growth->reason : 0);
    FOR_EACH_EXTENSION (extension, job) {
        save_item(out, lattice__saved_run, &extension->status);
        lattice__holding_list(extension->status.nodes, layout, names);
        lattice__encode_text(out, names[0]);
    }
    lattice__encode_number(out, NO_MORE);
}

static void save_queues(struct lattice__buffer *out, const lattice_scheduler *scheduler,
                        const char **names)
{
    LIST_FOR_EACH (queue, &scheduler->queue_list, struct queue, link) {
        if (is_extension(queue))
            continue;
        lattice__encode_number(out, ONE_MORE);
        lattice__buffer_append_text(out, queue->key);
        LIST_FOR_EACH (job, &queue->jobs, struct job, link) {
            save_job(out, job, &scheduler->layout, names);
            if (job->status.is_running)
                save_run(out, job, &scheduler->layout, names);
        }
        lattice__encode_number(out, NO_MORE);
    }
    lattice__encode_number(out, NO_MORE);
}

lattice_status lattice_scheduler_save(const lattice_scheduler *scheduler, void **bytes,
                                      size_t *size, lattice_error *error)
{
    OWNED(lattice_free)
    const char **names = lattice__calloc(scheduler->nodes.count + 1, sizeof(*names));
    if (!names)
        return lattice__fail_nomem(error);
    struct lattice__buffer out = { 0 };
    lattice__buffer_append_text(&out, SIGNATURE);
    lattice__encode_number(&out, FORMAT_VERSION);
    lattice__encode_fields(&out, lattice__saved_scheduler, scheduler);
    lattice__encode_fields(&out, lattice__saved_usage, &scheduler->usage);
    lattice__encode_fields(&out, lattice__saved_history, &scheduler->history);
    save_nodes(&out, scheduler);
    save_network(&out, &scheduler->network);
    save_bookings(&out, scheduler);
    save_vclusters(&out, scheduler);
    save_tenants(&out, scheduler);
    save_queues(&out, scheduler, names);

    size_t written = out.size;
    char *data = lattice__buffer_take(&out);
    if (!data)
        return lattice__fail_nomem(error);
    *bytes = data;
    *size = written;
    return LATTICE_OK;
}
