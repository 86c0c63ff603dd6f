/* Adds nodes to elastic jobs. That comes after all that waits, and under every reservation, so a
 * job grows only into what nothing else can use. It neither reserves nor preempts. */
#include "base/error.h"
#include "core/sched/decide.h"

/* Declares `growth_`. */
#define FOR_EACH_GROWTH(growth_, cursor, scheduler)                          \
    for (struct growth * (growth_) =                                         \
             growth_of(lattice__cursor_begin(cursor, (scheduler)->growths)); \
         growth_; (growth_) = growth_of(lattice__cursor_next(cursor)))

static struct growth *growth_of(struct entry *entry)
{
    return entry ? CONTAINER_OF(entry, struct growth, entry) : NULL;
}

static bool wants_node(const struct growth *growth)
{
    return !growth->job->status.is_stopping &&
           lattice__sched_count_nodes(growth->job) < growth->wanted;
}

static struct job *find_spare(const struct growth *growth)
{
    struct job *last = growth->count ? growth->extensions[growth->count - 1] : NULL;
    return last && !last->status.is_running ? last : NULL;
}

lattice_status lattice__sched_review_growth(lattice_scheduler *scheduler, bool *is_wanted,
                                            lattice_error *error)
{
    struct cursor cursor;
    FOR_EACH_GROWTH (growth, &cursor, scheduler) {
        growth->verdict = LATTICE_WAIT_NONE;
        if (!wants_node(growth))
            continue;
        *is_wanted = true;
        if (!find_spare(growth))
            TRY(lattice__sched_extend(scheduler, growth->job, NULL, (struct status){ 0 }, error));
    }
    return LATTICE_OK;
}

bool lattice__sched_might_grow(const lattice_scheduler *scheduler)
{
    if (!scheduler->layout.free_count && !scheduler->layout.packed_count)
        return false;
    struct cursor cursor;
    FOR_EACH_GROWTH (growth, &cursor, scheduler) {
        if (wants_node(growth) &&
            !lattice__sched_find_limit(scheduler, find_spare(growth)->queue).reason)
            return true;
    }
    return false;
}

static void keep_conforming(struct layout *layout, const uint64_t *held, uint64_t *nodes)
{
    size_t first = lattice__bitset_next(held, 0, layout->node_count);
    if (first == layout->node_count)
        return;
    const struct cell *cell = layout->topology_at[first]->cells;
    while (cell->end <= first)
        cell = cell->next_in_topology;
    lattice__bitset_empty(layout->alike, layout->words);
    for (cell = cell->conformance ? cell->conformance->cells : NULL; cell;
         cell = cell->next_in_conformance)
        lattice__bitset_add_range(layout->alike, cell->first, cell->end);
    lattice__bitset_intersect(nodes, nodes, layout->alike, layout->words);
}

/* Like a job that waits, it gives up on avoiding a node only if no other is left. */
static void drop_avoided(const lattice_scheduler *scheduler, const char *const *names,
                         uint64_t *usable)
{
    size_t count = lattice__bitset_count(usable, scheduler->layout.words);
    for (; names && *names && count > 1; names++) {
        const struct node *node = lattice__map_get_name(&scheduler->nodes, *names);
        if (node && lattice__bitset_has(usable, node->position)) {
            lattice__bitset_put(usable, node->position, false);
            count--;
        }
    }
}

void lattice__sched_narrow_for_growth(lattice_scheduler *scheduler, const struct job *extension,
                                      uint64_t *nodes)
{
    struct layout *layout = &scheduler->layout;
    const struct job *job = lattice__sched_base_of(scheduler, extension);
    uint64_t *held = layout->part, *own = layout->tier, *usable = layout->trial;
    lattice__bitset_empty(held, layout->words);
    lattice__sched_mark_nodes(job, held);
    lattice__bitset_intersect(usable, extension->queue->pool->nodes, layout->usable, layout->words);
    lattice__bitset_subtract(usable, held, layout->words);
    if (must_conform(job->queue))
        keep_conforming(layout, held, usable);
    /* It has lost one of its least nodes, and those are never borrowed. */
    lattice__sched_mark_own_among(scheduler, extension->queue, held, own);
    if (lattice__bitset_count(own, layout->words) < job->queue->request.min_nodes)
        lattice__sched_mark_own_among(scheduler, extension->queue, usable, usable);
    if (job->queue->request.flags & LATTICE_SCHEDULER_JOB_SERVICE)
        lattice__bitset_intersect(usable, usable, nodes, layout->words);
    drop_avoided(scheduler, job->queue->request.avoided_nodes, usable);
    lattice__bitset_intersect(nodes, nodes, usable, layout->words);
}

/* Moves the choice to the job's topology groups, unless it would be borrowed or doubted there. */
static void draw_near(struct choice *choice, const struct job *job)
{
    struct layout *layout = &choice->scheduler->layout;
    uint64_t *near = layout->eligible, *held = layout->part;
    lattice__bitset_empty(near, layout->words);
    lattice__bitset_empty(held, layout->words);
    lattice__sched_mark_nodes(job, held);
    BITSET_FOR_EACH (position, held, layout->node_count) {
        const struct group *group = layout->topology_at[position];
        lattice__bitset_add_range(near, group->cells->first, group->cells->first + group->size);
    }
    const uint64_t *home = job->queue->vcluster->home;
    if (home && lattice__bitset_count_common(layout->chosen, home, layout->words))
        lattice__bitset_intersect(near, near, home, layout->words);
    lattice__sched_mark_own_among(choice->scheduler, choice->queue, near, near);
    for (size_t i = 0; i < layout->words; i++)
        near[i] &=
            layout->open[i] & ~(layout->suspect[i] | layout->impaired[i] | layout->drifted[i]);
    if (lattice__choice_try(choice, near))
        lattice__bitset_copy(layout->open, near, layout->words);
    else
        lattice__choice_try(choice, layout->open);
}

static lattice_wait_reason add_node(lattice_scheduler *scheduler, struct growth *growth)
{
    struct job *extension = find_spare(growth);
    struct queue *queue = extension->queue;
    if (!lattice__sched_bind_queue(scheduler, queue)) {
        scheduler->journal.failed = true;
        return LATTICE_WAIT_NONE;
    }
    lattice__sched_review_supply(scheduler, queue);
    /* It can do without, so it yields to every waiting job of an owner. */
    queue->must_borrow = false;
    struct choice choice;
    lattice_wait_reason reason = lattice__sched_find_bar(scheduler, queue);
    if (reason == LATTICE_WAIT_NONE)
        reason = lattice__sched_choose(scheduler, extension, &choice);
    if (reason != LATTICE_WAIT_NONE)
        return reason;
    if (queue->vcluster->blocker)
        return LATTICE_WAIT_PRIORITY;
    draw_near(&choice, growth->job);
    lattice__sched_start(scheduler, extension, &choice);
    return LATTICE_WAIT_NONE;
}

void lattice__sched_grow(lattice_scheduler *scheduler)
{
    struct cursor cursor;
    FOR_EACH_GROWTH (growth, &cursor, scheduler) {
        if (scheduler->journal.failed || !wants_node(growth))
            continue;
        growth->verdict = add_node(scheduler, growth);
        if (growth->verdict == LATTICE_WAIT_NONE && wants_node(growth))
            scheduler->clock.recheck_ms = scheduler->clock.now_ms;
    }
}

void lattice__sched_keep_verdicts(lattice_scheduler *scheduler)
{
    struct cursor cursor;
    FOR_EACH_GROWTH (growth, &cursor, scheduler)
        growth->reason = growth->verdict;
}

lattice_status lattice_scheduler_get_growth_reason(const lattice_scheduler *scheduler, uint64_t id,
                                                   lattice_wait_reason *reason,
                                                   lattice_error *error)
{
    struct job *job;
    TRY(lattice__sched_find_job(scheduler, id, &job, error));
    *reason = job->growth && wants_node(job->growth) ? job->growth->reason : LATTICE_WAIT_NONE;
    return LATTICE_OK;
}
