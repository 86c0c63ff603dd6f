/* The saved form: a signature, a version, the settings, and then the nodes, the tenants and the
 * queues with their jobs. Nothing derived is saved, and restoring makes the same checks as the
 * calls that add each thing. */
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "core/sched/model.h"

static const char signature[] = "lattice-scheduler ";

enum {
    FORMAT_VERSION = 1
};

DEFINE_OWNED(lattice_scheduler, lattice_scheduler_free)

static const struct field scheduler_fields[] = {
    { FIELD_64, offsetof(lattice_scheduler, weights), LATTICE_FACTOR_COUNT },
    { FIELD_64, offsetof(lattice_scheduler, reference_wait_ms) },
    { FIELD_64, offsetof(lattice_scheduler, energy_price) },
    { FIELD_64, offsetof(lattice_scheduler, latest_ms) },
    { FIELD_64, offsetof(lattice_scheduler, now_ms) },
    { FIELD_64, offsetof(lattice_scheduler, backlog) },
    { FIELD_FLAG, offsetof(lattice_scheduler, has_changed) },
    { FIELD_END },
};

static const struct field node_fields[] = {
    { FIELD_TEXT, offsetof(lattice_scheduler_node, name) },
    { FIELD_TEXT, offsetof(lattice_scheduler_node, topology_group) },
    { FIELD_TEXT, offsetof(lattice_scheduler_node, conformance_group) },
    { FIELD_END },
};

static const struct field tenant_fields[] = {
    { FIELD_TEXT, offsetof(lattice_scheduler_tenant, name) },
    { FIELD_64, offsetof(lattice_scheduler_tenant, max_nodes) },
    { FIELD_64, offsetof(lattice_scheduler_tenant, target_share) },
    { FIELD_64, offsetof(lattice_scheduler_tenant, used_share) },
    { FIELD_64, offsetof(lattice_scheduler_tenant, budget_used) },
    { FIELD_END },
};

static const struct field job_fields[] = {
    { FIELD_64, offsetof(struct job, entry.id) },
    { FIELD_64, offsetof(struct job, entry.limit_ms) },
    { FIELD_64, offsetof(struct job, submit_time_ms) },
    { FIELD_64, offsetof(struct job, begin_time_ms) },
    { FIELD_FLAG, offsetof(struct job, is_held) },
    { FIELD_END },
};

/* Each item of a list follows a 1, and a 0 ends the list. */
enum {
    NO_MORE,
    ONE_MORE
};

static void save_nodes(struct lattice__buffer *out, const lattice_scheduler *scheduler)
{
    LIST_FOR_EACH (node, &scheduler->node_list, struct node, link) {
        lattice_scheduler_node names = { .name = node->name,
                                         .topology_group = node->topology_group,
                                         .conformance_group = node->conformance_group };
        lattice__encode_number(out, ONE_MORE);
        lattice__encode_fields(out, node_fields, &names);
        lattice__buffer_append_text(out, node->hardware->key);
        lattice__encode_number(out, node->availability);
    }
    lattice__encode_number(out, NO_MORE);
}

static void save_tenants(struct lattice__buffer *out, const lattice_scheduler *scheduler)
{
    LIST_FOR_EACH (tenant, &scheduler->tenant_list, struct tenant, link) {
        bool was_set = tenant->settings.size != 0;
        if (was_set) {
            lattice__encode_number(out, ONE_MORE);
            lattice__encode_fields(out, tenant_fields, &tenant->settings);
        }
    }
    lattice__encode_number(out, NO_MORE);
}

static void save_job(struct lattice__buffer *out, const struct job *job)
{
    lattice__encode_fields(out, job_fields, job);
    lattice__encode_number(out, job->state == JOB_RUNNING);
    if (job->state != JOB_RUNNING)
        return;
    lattice__encode_number(out, job->start_time_ms);
    size_t count = 0;
    for (const struct node *node = job->nodes; node; node = node->next_of_job)
        count++;
    lattice__encode_number(out, count);
    for (const struct node *node = job->nodes; node; node = node->next_of_job)
        lattice__encode_text(out, node->name);
}

static void save_queues(struct lattice__buffer *out, const lattice_scheduler *scheduler)
{
    LIST_FOR_EACH (queue, &scheduler->queue_list, struct queue, link) {
        lattice__encode_number(out, ONE_MORE);
        lattice__buffer_append_text(out, queue->key);
        LIST_FOR_EACH (job, &queue->jobs, struct job, link) {
            lattice__encode_number(out, ONE_MORE);
            save_job(out, job);
        }
        lattice__encode_number(out, NO_MORE);
    }
    lattice__encode_number(out, NO_MORE);
}

lattice_status lattice_scheduler_save(const lattice_scheduler *scheduler, void **bytes,
                                      size_t *size, lattice_error *error)
{
    struct lattice__buffer out = { 0 };
    lattice__buffer_append_text(&out, signature);
    lattice__encode_number(&out, FORMAT_VERSION);
    lattice__encode_fields(&out, scheduler_fields, scheduler);
    save_nodes(&out, scheduler);
    save_tenants(&out, scheduler);
    save_queues(&out, scheduler);

    size_t written = out.size;
    char *data = lattice__buffer_take(&out);
    if (!data)
        return lattice__fail_nomem(error);
    *bytes = data;
    *size = written;
    return LATTICE_OK;
}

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

static lattice_status restore_settings(struct decoder *in, lattice_scheduler *scheduler,
                                       lattice_error *error)
{
    lattice__decode_fields(in, scheduler_fields, scheduler);
    in->failed |= scheduler->now_ms > scheduler->latest_ms ||
                  scheduler->latest_ms > LAST_REAL_TIME_MS ||
                  !(scheduler->backlog >= 0 && scheduler->backlog <= 1) ||
                  !(scheduler->energy_price >= 0 && scheduler->energy_price <= 1);
    TRY(check_decoded(in, error));
    return lattice_cost_check_weights(&scheduler->weights, error);
}

static lattice_status restore_node(struct decoder *in, lattice_scheduler *scheduler,
                                   lattice_error *error)
{
    lattice_scheduler_node node = { .size = sizeof(node) };
    lattice__decode_fields(in, node_fields, &node);
    lattice__decode_fields(in, lattice__sched_hardware_fields, &node);
    lattice_availability availability = lattice__decode_number(in, LATTICE_UNAVAILABLE);
    TRY(check_decoded(in, error));
    TRY(lattice_scheduler_set_node(scheduler, &node, error));
    return lattice_scheduler_set_availability(scheduler, node.name, availability, error);
}

static lattice_status restore_tenant(struct decoder *in, lattice_scheduler *scheduler,
                                     lattice_error *error)
{
    lattice_scheduler_tenant tenant = { .size = sizeof(tenant) };
    lattice__decode_fields(in, tenant_fields, &tenant);
    TRY(check_decoded(in, error));
    return lattice_scheduler_set_tenant(scheduler, &tenant, error);
}

static lattice_status restore_job(struct decoder *in, lattice_scheduler *scheduler,
                                  struct queue *queue, lattice_error *error)
{
    struct job draft = { .queue = queue, .state = JOB_READY };
    const char *const *nodes = NULL;
    lattice__decode_fields(in, job_fields, &draft);
    if (lattice__decode_number(in, 1)) {
        draft.state = JOB_RUNNING;
        draft.start_time_ms = lattice__decode_number(in, UINT64_MAX);
        nodes = lattice__decode_names(in);
    }
    in->failed |= !draft.entry.limit_ms != !queue->request.time_limit_ms;
    TRY(check_decoded(in, error));
    return lattice__sched_insert_job(scheduler, &draft, nodes, error);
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
    size_t signature_size = strlen(signature);
    if (size < signature_size || memcmp(bytes, signature, signature_size) != 0)
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "", "the bytes are not a saved scheduler");
    struct decoder in = { (const char *)bytes + signature_size, (const char *)bytes + size };
    uint64_t version = lattice__decode_number(&in, UINT64_MAX);
    if (version > FORMAT_VERSION)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "Upgrade liblattice.",
                             "the scheduler was saved in format %" PRIu64
                             ", which is newer than %d",
                             version, FORMAT_VERSION);
    in.failed |= version == 0;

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
