/* Queues and pools, and the nodes that they may use. */
#include "base/error.h"
#include "base/memory.h"
#include "core/sched/decide.h"

/* Jobs that agree on these share a pool. */
const struct field lattice__sched_pool_fields[] = {
    { FIELD_TEXT, offsetof(lattice_scheduler_job, gpu_type) },
    { FIELD_NAMES, offsetof(lattice_scheduler_job, features) },
    { FIELD_NAMES, offsetof(lattice_scheduler_job, excluded_nodes) },
    { FIELD_64, offsetof(lattice_scheduler_job, memory_bytes) },
    { FIELD_32, offsetof(lattice_scheduler_job, cpus) },
    { FIELD_32, offsetof(lattice_scheduler_job, gpus) },
    { FIELD_TEXT, offsetof(lattice_scheduler_job, vcluster) },
    { FIELD_TEXT, offsetof(lattice_scheduler_job, booking) },
    { FIELD_64, offsetof(lattice_scheduler_job, flags) },
    { FIELD_32, offsetof(lattice_scheduler_job, priority_class) },
    { FIELD_64, offsetof(lattice_scheduler_job, scratch_bytes), .since = 2 },
    { FIELD_END },
};

/* Those that also agree on these share a queue. */
const struct field lattice__sched_queue_fields[] = {
    { FIELD_TEXT, offsetof(lattice_scheduler_job, tenant) },
    { FIELD_TEXT, offsetof(lattice_scheduler_job, user) },
    { FIELD_64, offsetof(lattice_scheduler_job, time_limit_ms) },
    { FIELD_32, offsetof(lattice_scheduler_job, min_nodes) },
    { FIELD_32, offsetof(lattice_scheduler_job, max_nodes) },
    { FIELD_NAMES, offsetof(lattice_scheduler_job, required_nodes) },
    { FIELD_32, offsetof(lattice_scheduler_job, nice) },
    { FIELD_64, offsetof(lattice_scheduler_job, input_bytes) },
    { FIELD_64, offsetof(lattice_scheduler_job, hot_input_bytes) },
    { FIELD_64, offsetof(lattice_scheduler_job, checkpoint_ms) },
    { FIELD_64, offsetof(lattice_scheduler_job, storage_bandwidth) },
    { FIELD_64, offsetof(lattice_scheduler_job, own_factors),
      LATTICE_FACTOR_COUNT - LATTICE_FACTOR_OWN },
    { FIELD_NAMES, offsetof(lattice_scheduler_job, avoided_nodes), .since = 2 },
    { FIELD_END },
};

static void free_pool(struct pool *pool)
{
    lattice_free(pool->key);
    lattice_free(pool->all);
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
    queue->user = lattice__sched_ensure_user(scheduler, queue->request.tenant, queue->request.user);
    queue->vcluster = lattice__sched_ensure_vcluster(scheduler, queue->request.vcluster);
    if (queue->arena.failed || !queue->user || !queue->vcluster ||
        !lattice__map_reserve(&scheduler->queues, 1))
        return false;
    queue->pool = acquire_pool(scheduler, queue->key, pool_key_size);
    if (!queue->pool)
        return false;

    queue->request.tenant = queue->user->tenant->name;
    queue->request.user = queue->user->name;
    queue->request.vcluster = queue->vcluster->name;
    lattice__map_put_name(&scheduler->queues, queue->key, queue);
    lattice__list_append(&scheduler->queue_list, &queue->link);
    return true;
}

static lattice_status open_queue(lattice_scheduler *scheduler, const lattice_scheduler_job *given,
                                 uint64_t own_flags, struct queue **queue, lattice_error *error)
{
    OWNED(free_queue) struct queue *fresh = lattice__calloc(1, sizeof(*fresh));
    if (!fresh)
        return lattice__fail_nomem(error);
    TRY(lattice__request_read(given, &fresh->arena, &fresh->request, error));
    fresh->request.size = sizeof(fresh->request);
    fresh->request.flags &= ~(uint64_t)LATTICE_SCHEDULER_JOB_HELD;
    fresh->request.flags |= own_flags;

    struct lattice__buffer key = { 0 };
    lattice__encode_fields(&key, lattice__sched_pool_fields, &fresh->request);
    size_t pool_key_size = key.size;
    lattice__encode_fields(&key, lattice__sched_queue_fields, &fresh->request);
    /* What it can afford to avoid depends on all of its request, so it has a pool to itself. */
    if (fresh->request.avoided_nodes)
        pool_key_size = key.size;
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

lattice_status lattice__sched_open_queue(lattice_scheduler *scheduler,
                                         const lattice_scheduler_job *given, struct queue **queue,
                                         lattice_error *error)
{
    return open_queue(scheduler, given, 0, queue, error);
}

lattice_status lattice__sched_open_extension_queue(lattice_scheduler *scheduler,
                                                   const struct job *job, const struct queue *base,
                                                   struct queue **queue, lattice_error *error)
{
    lattice_scheduler_job request = base->request;
    request.min_nodes = request.max_nodes = 1;
    request.required_nodes = request.avoided_nodes = NULL;
    request.storage_bandwidth = 0;
    request.flags &= ~(uint64_t)(LATTICE_SCHEDULER_JOB_ELASTIC | LATTICE_SCHEDULER_JOB_TIGHT);
    request.flags |= job->status.is_packed ? 0 : LATTICE_SCHEDULER_JOB_EXCLUSIVE;
    return open_queue(scheduler, &request, EXTENSION_FLAG, queue, error);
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

void lattice__sched_mark_own_among(const lattice_scheduler *scheduler, const struct queue *queue,
                                   const uint64_t *among, uint64_t *nodes)
{
    const uint64_t *home = queue->vcluster->home;
    bool is_all_own = !scheduler->homeless || queue->pool->booking;
    for (size_t i = 0; i < scheduler->layout.words; i++) {
        uint64_t own = is_all_own ? UINT64_MAX : scheduler->homeless[i] | (home ? home[i] : 0);
        nodes[i] = among[i] & own;
    }
}

void lattice__sched_mark_own(const lattice_scheduler *scheduler, const struct queue *queue,
                             uint64_t *nodes)
{
    lattice__sched_mark_own_among(scheduler, queue, queue->pool->nodes, nodes);
}

static void match_hardware(const struct layout *layout, const struct queue *queue)
{
    struct amounts *largest = &queue->pool->largest;
    *largest = (struct amounts){ 0 };
    for (size_t i = 0; i < layout->run_count; i++) {
        const struct run *run = &layout->runs[i];
        if (!lattice__request_is_met_by(&queue->request, &run->hardware->description))
            continue;
        lattice__bitset_add_range(queue->pool->all, run->first, run->end);
        const struct amounts *each = &layout->capacities[run->first];
        *largest = (struct amounts){ GREATER(largest->cpus, each->cpus),
                                     GREATER(largest->gpus, each->gpus),
                                     GREATER(largest->memory_bytes, each->memory_bytes) };
    }
}

/* How many GPUs of each node must not be held. A whole node is given with all that are not, so a
 * type alone asks for one. */
static uint64_t count_needed_gpus(const struct queue *queue)
{
    const lattice_scheduler_job *request = &queue->request;
    if (request->gpus || is_packed(request, queue->vcluster))
        return request->gpus;
    return request->gpu_type != NULL;
}

static void drop_unfit(const struct layout *layout, const struct queue *queue)
{
    struct pool *pool = queue->pool;
    uint64_t needed = count_needed_gpus(queue);
    pool->offered = pool->nodes = pool->all + layout->words;
    lattice__bitset_copy(pool->nodes, pool->all, layout->words);
    if (must_conform(queue))
        lattice__bitset_subtract(pool->nodes, layout->nonconforming, layout->words);
    BITSET_FOR_EACH (position, layout->impaired, layout->node_count) {
        if (room_at(layout, position).gpus < needed)
            lattice__bitset_put(pool->nodes, position, false);
    }
}

static bool fill_pool(lattice_scheduler *scheduler, const struct queue *queue)
{
    const lattice_scheduler_job *request = &queue->request;
    struct layout *layout = &scheduler->layout;
    struct pool *pool = queue->pool;
    bool has_unfit = layout->impaired_count || must_conform(queue);
    size_t set_count = 1U + has_unfit + (request->avoided_nodes != NULL);
    uint64_t *nodes = lattice__calloc(layout->words, set_count * sizeof(*nodes));
    if (!nodes)
        return false;
    lattice_free(pool->all);
    pool->all = pool->offered = pool->nodes = nodes;

    match_hardware(layout, queue);
    for (const char *const *name = request->excluded_nodes; name && *name; name++) {
        const struct node *node = lattice__map_get_name(&scheduler->nodes, *name);
        if (node)
            lattice__bitset_put(nodes, node->position, false);
    }
    pool->booking =
        request->booking ? lattice__map_get_name(&scheduler->bookings, request->booking) : NULL;
    if (pool->booking)
        lattice__bitset_intersect(nodes, nodes, pool->booking->nodes, layout->words);

    lattice__sched_mark_own(scheduler, queue, layout->trial);
    pool->own_count = lattice__bitset_count(layout->trial, layout->words);
    if (may_borrow(request, queue->vcluster))
        lattice__bitset_intersect(nodes, nodes, scheduler->lendable, layout->words);
    else
        lattice__bitset_empty(nodes, layout->words);
    lattice__bitset_unite(nodes, layout->trial, layout->words);
    pool->node_count = lattice__bitset_count(nodes, layout->words);
    pool->least_shortfall = lattice__sched_find_least_shortfall(scheduler, queue);
    if (has_unfit)
        drop_unfit(layout, queue);
    if (request->avoided_nodes) {
        pool->nodes = pool->offered + layout->words;
        lattice__bitset_copy(pool->nodes, pool->offered, layout->words);
    }
    pool->sets_version = scheduler->sets_version;
    return true;
}

static size_t count_least_span(struct layout *layout, struct queue *queue, const uint64_t *nodes)
{
    if (!must_conform(queue))
        return lattice__sched_count_span(layout, queue, nodes, queue->request.min_nodes);
    queue->most_groups = 0;
    size_t span = lattice__sched_count_conforming_span(layout, queue, nodes);
    if (span == SIZE_MAX)
        span = lattice__sched_count_conforming_span(layout, queue, queue->pool->all);
    return LESSER(span, layout->topology_count);
}

static void measure_needs(lattice_scheduler *scheduler, struct queue *queue)
{
    struct layout *layout = &scheduler->layout;
    const struct pool *pool = queue->pool;
    uint64_t *own = layout->tier;
    bool is_tight = queue->request.flags & LATTICE_SCHEDULER_JOB_TIGHT;
    bool has_budget = lattice__sched_has_power_budget(scheduler);
    if (queue->required_count || is_tight || has_budget)
        lattice__sched_mark_own_among(scheduler, queue, pool->all, own);
    queue->always_borrows = pool->own_count < queue->request.min_nodes ||
                            lattice__sched_count_required(queue, own) < queue->required_count;
    if (is_tight)
        queue->most_groups =
            count_least_span(layout, queue, queue->always_borrows ? pool->all : own);
    queue->least_watts = 0;
    if (!has_budget)
        return;
    if (!queue->always_borrows) {
        queue->least_watts = lattice__sched_mark_frugal(layout, queue, own, NULL);
        queue->always_borrows = queue->least_watts > scheduler->options.power_watts;
    }
    if (queue->always_borrows)
        queue->least_watts = lattice__sched_mark_frugal(layout, queue, pool->all, NULL);
}

bool lattice__sched_bind_queue(lattice_scheduler *scheduler, struct queue *queue)
{
    const struct pool *pool = queue->pool;
    if (queue->sets_version == scheduler->sets_version)
        return true;
    if (pool->sets_version != scheduler->sets_version && !fill_pool(scheduler, queue))
        return false;

    queue->is_packed = is_packed(&queue->request, queue->vcluster);
    queue->is_choosy = must_conform(queue) || queue->request.avoided_nodes;
    queue->is_uniform = must_conform(queue) && queue->request.max_nodes > 1;
    queue->can_fit = pool->node_count >= queue->request.min_nodes;
    for (size_t i = 0; queue->can_fit && i < queue->required_count; i++) {
        const struct node *node =
            lattice__map_get_name(&scheduler->nodes, queue->request.required_nodes[i]);
        queue->can_fit = node && lattice__bitset_has(pool->all, node->position);
        queue->required[i] = node ? node->position : 0;
    }
    if (queue->can_fit)
        measure_needs(scheduler, queue);
    queue->sets_version = scheduler->sets_version;
    return true;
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
