#include "base/bitset.h"
#include "base/error.h"
#include "base/memory.h"
#include "core/sched/model.h"
#include "core/sched/request.h"

/* Jobs that agree on these share a pool. */
const struct field lattice__sched_pool_fields[] = {
    { FIELD_TEXT, offsetof(lattice_scheduler_job, gpu_type) },
    { FIELD_NAMES, offsetof(lattice_scheduler_job, features) },
    { FIELD_NAMES, offsetof(lattice_scheduler_job, excluded_nodes) },
    { FIELD_64, offsetof(lattice_scheduler_job, memory_bytes) },
    { FIELD_32, offsetof(lattice_scheduler_job, cpus) },
    { FIELD_32, offsetof(lattice_scheduler_job, gpus) },
    { FIELD_END },
};

/* Those that also agree on these share a queue. */
const struct field lattice__sched_queue_fields[] = {
    { FIELD_TEXT, offsetof(lattice_scheduler_job, tenant) },
    { FIELD_64, offsetof(lattice_scheduler_job, time_limit_ms) },
    { FIELD_32, offsetof(lattice_scheduler_job, min_nodes) },
    { FIELD_32, offsetof(lattice_scheduler_job, max_nodes) },
    { FIELD_NAMES, offsetof(lattice_scheduler_job, required_nodes) },
    { FIELD_32, offsetof(lattice_scheduler_job, priority_class) },
    { FIELD_32, offsetof(lattice_scheduler_job, nice) },
    { FIELD_64, offsetof(lattice_scheduler_job, input_bytes) },
    { FIELD_64, offsetof(lattice_scheduler_job, hot_input_bytes) },
    { FIELD_64, offsetof(lattice_scheduler_job, checkpoint_ms) },
    { FIELD_64, offsetof(lattice_scheduler_job, own_factors),
      LATTICE_FACTOR_COUNT - LATTICE_FACTOR_OWN },
    { FIELD_END },
};

static void free_pool(struct pool *pool)
{
    lattice_free(pool->key);
    lattice_free(pool->nodes);
    lattice_free(pool);
}
DEFINE_OWNED(struct pool, free_pool)

/* Counts one more queue in the pool. NULL when memory runs out. */
static struct pool *acquire_pool(lattice_scheduler *scheduler, const char *key, size_t key_size)
{
    OWNED(free_pool) struct pool *fresh = lattice__calloc(1, sizeof(*fresh));
    if (!fresh)
        return NULL;
    fresh->key = lattice__memdup(key, key_size);
    if (!fresh->key)
        return NULL;
    struct pool *pool = lattice__map_get_name(&scheduler->pools, fresh->key);
    if (!pool) {
        if (!lattice__map_put_name(&scheduler->pools, fresh->key, fresh))
            return NULL;
        pool = MOVE(fresh);
    }
    pool->queue_count++;
    return pool;
}

static void free_queue(struct queue *queue)
{
    lattice__arena_clear(&queue->arena);
    lattice_free(queue->key);
    lattice_free(queue);
}
DEFINE_OWNED(struct queue, free_queue)

static bool add_queue(lattice_scheduler *scheduler, struct queue *queue, size_t pool_key_size)
{
    queue->required_count = lattice__names_count(queue->request.required_nodes);
    if (queue->required_count)
        queue->required =
            lattice__arena_calloc(&queue->arena, queue->required_count, sizeof(*queue->required));
    queue->tenant = lattice__sched_ensure_tenant(scheduler, queue->request.tenant);
    if (queue->arena.failed || !queue->tenant || !lattice__map_reserve(&scheduler->queues, 1))
        return false;
    queue->pool = acquire_pool(scheduler, queue->key, pool_key_size);
    if (!queue->pool)
        return false;

    queue->request.tenant = queue->tenant->name;
    lattice__map_put_name(&scheduler->queues, queue->key, queue);
    lattice__list_append(&scheduler->queue_list, &queue->link);
    scheduler->are_queues_bound = false;
    return true;
}

lattice_status lattice__sched_open_queue(lattice_scheduler *scheduler,
                                         const lattice_scheduler_job *given, struct queue **queue,
                                         lattice_error *error)
{
    OWNED(free_queue) struct queue *fresh = lattice__calloc(1, sizeof(*fresh));
    if (!fresh)
        return lattice__fail_nomem(error);
    TRY(lattice__request_read(given, &fresh->arena, &fresh->request, error));
    fresh->request.time_limit_ms = fresh->request.time_limit_ms != 0;

    struct lattice__buffer key = { 0 };
    lattice__encode_fields(&key, lattice__sched_pool_fields, &fresh->request);
    size_t pool_key_size = key.size;
    lattice__encode_fields(&key, lattice__sched_queue_fields, &fresh->request);
    fresh->key = lattice__buffer_take(&key);
    if (!fresh->key)
        return lattice__fail_nomem(error);

    *queue = lattice__map_get_name(&scheduler->queues, fresh->key);
    if (*queue)
        return LATTICE_OK;
    if (!add_queue(scheduler, fresh, pool_key_size))
        return lattice__fail_nomem(error);
    *queue = MOVE(fresh);
    return LATTICE_OK;
}

void lattice__sched_close_queue_if_empty(lattice_scheduler *scheduler, struct queue *queue)
{
    if (!lattice__list_is_empty(&queue->jobs))
        return;
    if (--queue->pool->queue_count == 0) {
        lattice__map_remove_name(&scheduler->pools, queue->pool->key);
        free_pool(queue->pool);
    }
    lattice__map_remove_name(&scheduler->queues, queue->key);
    lattice__list_remove(&queue->link);
    free_queue(queue);
}

static bool fill_pool(lattice_scheduler *scheduler, struct pool *pool,
                      const lattice_scheduler_job *request)
{
    const struct layout *layout = &scheduler->layout;
    uint64_t *nodes = lattice__calloc(layout->words, sizeof(*nodes));
    if (!nodes)
        return false;

    const struct hardware *tested = NULL;
    bool is_met = false;
    for (size_t i = 0; i < layout->node_count; i++) {
        if (layout->nodes[i]->hardware != tested) {
            tested = layout->nodes[i]->hardware;
            is_met = lattice__request_is_met_by(request, &tested->description);
        }
        lattice__bitset_put(nodes, i, is_met);
    }
    for (const char *const *name = request->excluded_nodes; name && *name; name++) {
        const struct node *node = lattice__map_get_name(&scheduler->nodes, *name);
        if (node)
            lattice__bitset_put(nodes, node->position, false);
    }
    lattice_free(pool->nodes);
    pool->nodes = nodes;
    pool->node_count = lattice__bitset_count(nodes, layout->words);
    pool->layout_version = scheduler->layout_version;
    return true;
}

lattice_status lattice__sched_bind_queue(lattice_scheduler *scheduler, struct queue *queue,
                                         lattice_error *error)
{
    struct pool *pool = queue->pool;
    if (queue->layout_version == scheduler->layout_version)
        return LATTICE_OK;
    if (pool->layout_version != scheduler->layout_version &&
        !fill_pool(scheduler, pool, &queue->request))
        return lattice__fail_nomem(error);

    queue->can_fit = pool->node_count >= queue->request.min_nodes;
    for (size_t i = 0; queue->can_fit && i < queue->required_count; i++) {
        const struct node *node =
            lattice__map_get_name(&scheduler->nodes, queue->request.required_nodes[i]);
        queue->can_fit = node && lattice__bitset_has(pool->nodes, node->position);
        queue->required[i] = node ? node->position : 0;
    }
    queue->layout_version = scheduler->layout_version;
    return LATTICE_OK;
}

size_t lattice__sched_count_required(const struct queue *queue, const uint64_t *nodes)
{
    size_t count = 0;
    for (size_t i = 0; i < queue->required_count; i++)
        count += lattice__bitset_has(nodes, queue->required[i]);
    return count;
}

void lattice__sched_mark_required(const struct layout *layout, const struct queue *queue,
                                  uint64_t *nodes)
{
    lattice__bitset_empty(nodes, layout->words);
    for (size_t i = 0; i < queue->required_count; i++)
        lattice__bitset_put(nodes, queue->required[i], true);
}

bool lattice__sched_fits_within(const lattice_scheduler *scheduler, const struct queue *queue,
                                const uint64_t *nodes, struct memo *memo)
{
    if (lattice__sched_count_required(queue, nodes) < queue->required_count)
        return false;
    if (memo->revision != scheduler->revision) {
        memo->revision = scheduler->revision;
        memo->count =
            lattice__bitset_count_common(queue->pool->nodes, nodes, scheduler->layout.words);
    }
    return memo->count >= queue->request.min_nodes;
}

lattice_wait_reason lattice__sched_find_shortage(const lattice_scheduler *scheduler,
                                                 const struct queue *queue)
{
    const struct layout *layout = &scheduler->layout;
    if (!queue->can_fit)
        return LATTICE_WAIT_NEVER_FITS;
    if (tenant_room(queue->tenant) < queue->request.min_nodes)
        return LATTICE_WAIT_QUOTA;
    if (lattice__sched_fits_within(scheduler, queue, layout->free, &queue->pool->free))
        return LATTICE_WAIT_NONE;
    if (lattice__sched_fits_within(scheduler, queue, layout->usable, &queue->pool->usable))
        return LATTICE_WAIT_RESOURCES;
    return LATTICE_WAIT_NODES_UNAVAILABLE;
}
