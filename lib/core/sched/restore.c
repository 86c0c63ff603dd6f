/* Reads the saved form, and trusts none of it. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "core/sched/saved.h"

DEFINE_OWNED(lattice_scheduler, lattice_scheduler_free)

static lattice_status check_decoded(const struct decoder *in, lattice_error *error)
{
    if (in->arena.failed)
        return lattice__fail_nomem(error);
    if (in->failed)
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "", "it is malformed or cut short");
    return LATTICE_OK;
}

/* Also releases the text of the item before. */
static bool has_more(struct decoder *in)
{
    lattice__arena_clear(&in->arena);
    return lattice__decode_number(in, ONE_MORE) == ONE_MORE;
}

static void restore_usage(struct decoder *in, lattice_scheduler *scheduler, struct usage *usage)
{
    lattice__decode_fields(in, lattice__saved_usage, usage);
    in->failed |=
        !isfinite(usage->node_ms) || usage->node_ms < 0 || usage->since_ms > LAST_REAL_TIME_MS;
    lattice__list_append(&scheduler->unsettled, &usage->link);
}

static lattice_status restore_settings(struct decoder *in, lattice_scheduler *scheduler,
                                       lattice_error *error)
{
    const struct clock *clock = &scheduler->clock;
    const lattice_scheduler_options *options = &scheduler->options;
    lattice__decode_fields(in, lattice__saved_scheduler, scheduler);
    restore_usage(in, scheduler, &scheduler->usage);
    lattice__decode_fields(in, lattice__saved_history, &scheduler->history);
    in->failed |= clock->now_ms > clock->latest_ms || clock->latest_ms > LAST_REAL_TIME_MS ||
                  !(clock->backlog >= 0 && clock->backlog <= 1) ||
                  !(scheduler->energy_price >= 0 && scheduler->energy_price <= 1) ||
                  !options->reference_wait_ms || !options->half_life_ms || !options->max_victims ||
                  !options->near_completion_ms;
    return check_decoded(in, error);
}

static struct locality decode_locality(struct decoder *in)
{
    struct locality locality = { .is_known = in->version >= 2 && lattice__decode_number(in, 1) };
    for (size_t i = 0; locality.is_known && i < LATTICE_LOCALITY_GPUS; i++) {
        locality.of_all[i] = (uint8_t)lattice__decode_number(in, 100);
        locality.of_free[i] = (uint8_t)lattice__decode_number(in, 100);
    }
    return locality;
}

static lattice_status restore_node(struct decoder *in, lattice_scheduler *scheduler,
                                   lattice_error *error)
{
    lattice_scheduler_node node = { .size = sizeof(node) };
    lattice__decode_fields(in, lattice__saved_node, &node);
    lattice__decode_fields(in, lattice__sched_hardware_fields, &node);
    lattice_availability availability = lattice__decode_number(in, LATTICE_UNAVAILABLE);
    struct trust trust = { 0 };
    lattice__decode_fields(in, lattice__saved_trust, &trust);
    in->failed |= trust.tier > TRUST_TIERS;
    struct locality locality = decode_locality(in);
    TRY(check_decoded(in, error));
    TRY(lattice_scheduler_set_node(scheduler, &node, error));
    struct node *known = lattice__map_get_name(&scheduler->nodes, node.name);
    lattice__sched_set_trust(scheduler, known, trust);
    lattice__sched_set_locality(scheduler, known, &locality);
    return lattice_scheduler_set_availability(scheduler, node.name, availability, error);
}

static lattice_status restore_network(struct decoder *in, lattice_scheduler *scheduler,
                                      lattice_error *error)
{
    OWNED(lattice_free) const lattice_scheduler_group **groups = NULL;
    size_t count = 0, capacity = 0;
    while (lattice__decode_number(in, ONE_MORE) == ONE_MORE) {
        lattice_scheduler_group *group = lattice__arena_calloc(&in->arena, 1, sizeof(*group));
        if (!group || !RESERVE(groups, capacity, count + 2))
            return lattice__fail_nomem(error);
        group->size = sizeof(*group);
        lattice__decode_fields(in, lattice__saved_group, group);
        groups[count++] = group;
        groups[count] = NULL;
    }
    TRY(check_decoded(in, error));
    return groups ? lattice_scheduler_set_network(scheduler, groups, error) : LATTICE_OK;
}

static lattice_status restore_booking(struct decoder *in, lattice_scheduler *scheduler,
                                      lattice_error *error)
{
    lattice_scheduler_booking booking = { .size = sizeof(booking) };
    lattice__decode_fields(in, lattice__saved_booking, &booking);
    TRY(check_decoded(in, error));
    return lattice_scheduler_set_booking(scheduler, &booking, error);
}

static lattice_status restore_vcluster(struct decoder *in, lattice_scheduler *scheduler,
                                       lattice_error *error)
{
    struct vcluster saved = { 0 };
    lattice__decode_fields(in, lattice__saved_vcluster, &saved);
    lattice_scheduler_vcluster vcluster = { sizeof(vcluster), lattice__decode_text(in),
                                            &saved.weights, saved.policy, saved.flags };
    TRY(check_decoded(in, error));
    return lattice_scheduler_set_vcluster(scheduler, &vcluster, error);
}

static lattice_status restore_user(struct decoder *in, lattice_scheduler *scheduler,
                                   const struct tenant *tenant, lattice_error *error)
{
    lattice_scheduler_user settings = { .size = sizeof(settings), .tenant = tenant->name };
    lattice__decode_fields(in, lattice__saved_user, &settings);
    bool was_set = lattice__decode_number(in, 1);
    TRY(check_decoded(in, error));
    if (was_set)
        TRY(lattice_scheduler_set_user(scheduler, &settings, error));
    struct user *user = lattice__sched_ensure_user(scheduler, tenant->name, settings.name);
    if (!user)
        return lattice__fail_nomem(error);
    restore_usage(in, scheduler, &user->account.usage);
    lattice__decode_fields(in, lattice__saved_history, &user->history);
    return check_decoded(in, error);
}

static lattice_status restore_tenant(struct decoder *in, lattice_scheduler *scheduler,
                                     lattice_error *error)
{
    lattice_scheduler_tenant settings = { .size = sizeof(settings) };
    lattice__decode_fields(in, lattice__saved_tenant, &settings);
    bool was_set = lattice__decode_number(in, 1);
    TRY(check_decoded(in, error));
    if (was_set)
        TRY(lattice_scheduler_set_tenant(scheduler, &settings, error));
    struct tenant *tenant = lattice__sched_ensure_tenant(scheduler, settings.name);
    if (!tenant)
        return lattice__fail_nomem(error);
    restore_usage(in, scheduler, &tenant->account.usage);
    while (has_more(in))
        TRY(restore_user(in, scheduler, tenant, error));
    return LATTICE_OK;
}

static lattice_status restore_run(struct decoder *in, lattice_scheduler *scheduler, struct job *job,
                                  lattice_error *error)
{
    lattice__decode_fields(in, lattice__saved_progress, job);
    job->risk_percent = (uint8_t)lattice__decode_number(in, 100);
    if (!(job->queue->request.flags & LATTICE_SCHEDULER_JOB_ELASTIC))
        return LATTICE_OK;
    uint32_t wanted = (uint32_t)lattice__decode_number(in, UINT32_MAX);
    TRY(lattice_scheduler_set_wanted_nodes(scheduler, job->entry.id, wanted, error));
    job->growth->reason = lattice__decode_number(in, LATTICE_WAIT_CONFORMANCE);
    while (has_more(in)) {
        struct status status = { 0 };
        lattice__decode_fields(in, lattice__saved_run, &status);
        const char *node = lattice__decode_text(in);
        in->failed |= !node;
        TRY(check_decoded(in, error));
        TRY(lattice__sched_extend(scheduler, job, node, status, error));
    }
    return LATTICE_OK;
}

static lattice_status restore_job(struct decoder *in, lattice_scheduler *scheduler,
                                  struct queue *queue, lattice_error *error)
{
    /* All of a job's nodes may have been removed. */
    static const char *const no_nodes[] = { NULL };
    struct job draft = { .queue = queue };
    const char *const *nodes = NULL;
    lattice__decode_fields(in, lattice__saved_job, &draft);
    if (draft.status.is_running)
        lattice__decode_fields(in, lattice__saved_run, &draft.status);
    if (draft.status.is_running || lattice__decode_number(in, 1)) {
        nodes = lattice__decode_names(in);
        nodes = nodes ? nodes : no_nodes;
        in->failed |= draft.is_held && !draft.status.is_running;
    }
    TRY(check_decoded(in, error));
    TRY(lattice__sched_insert_job(scheduler, &draft, nodes, error));
    if (!draft.status.is_running || in->version < 2)
        return LATTICE_OK;
    return restore_run(in, scheduler, lattice__map_get(&scheduler->jobs, draft.entry.id), error);
}

static lattice_status restore_queue(struct decoder *in, lattice_scheduler *scheduler,
                                    lattice_error *error)
{
    lattice_scheduler_job request = { .size = sizeof(request) };
    lattice__decode_fields(in, lattice__sched_pool_fields, &request);
    lattice__decode_fields(in, lattice__sched_queue_fields, &request);
    TRY(check_decoded(in, error));
    struct queue *queue;
    TRY(lattice__sched_open_queue(scheduler, &request, &queue, error));
    while (has_more(in))
        TRY(restore_job(in, scheduler, queue, error));
    lattice__sched_close_queue_if_empty(scheduler, queue);
    return LATTICE_OK;
}

static lattice_status restore_all(struct decoder *in, lattice_scheduler *scheduler,
                                  lattice_error *error)
{
    TRY(restore_settings(in, scheduler, error));
    bool had_changed = scheduler->has_changed;
    while (has_more(in))
        TRY(restore_node(in, scheduler, error));
    TRY(restore_network(in, scheduler, error));
    while (has_more(in))
        TRY(restore_booking(in, scheduler, error));
    while (has_more(in))
        TRY(restore_vcluster(in, scheduler, error));
    while (has_more(in))
        TRY(restore_tenant(in, scheduler, error));
    while (has_more(in))
        TRY(restore_queue(in, scheduler, error));
    scheduler->has_changed = had_changed;
    in->failed |= in->at != in->end;
    return check_decoded(in, error);
}

lattice_status lattice_scheduler_restore(const void *bytes, size_t size, lattice_scheduler **out,
                                         lattice_error *error)
{
    size_t signature_size = strlen(SIGNATURE);
    if (size < signature_size || memcmp(bytes, SIGNATURE, signature_size) != 0)
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "", "the bytes are not a saved scheduler");
    struct decoder in = { (const char *)bytes + signature_size, (const char *)bytes + size };
    uint64_t version = lattice__decode_number(&in, UINT64_MAX);
    if (version > FORMAT_VERSION)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "Upgrade liblattice.",
                             "the scheduler was saved in format %" PRIu64
                             ", which is newer than %d",
                             version, FORMAT_VERSION);
    in.failed |= version == 0;
    in.version = version;

    OWNED(lattice_scheduler_free) lattice_scheduler *scheduler = NULL;
    TRY(lattice_scheduler_new(NULL, &scheduler, error));
    lattice_error cause;
    lattice_status status = restore_all(&in, scheduler, &cause);
    lattice__arena_clear(&in.arena);
    if (status == LATTICE_ERR_NOMEM)
        return lattice__fail_nomem(error);
    if (status != LATTICE_OK)
        return lattice__fail(error, LATTICE_ERR_CORRUPT,
                             "Use another copy, or add everything anew.",
                             "the saved scheduler is damaged: %s", cause.message);
    *out = MOVE(scheduler);
    return LATTICE_OK;
}
