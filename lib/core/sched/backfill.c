/* Which free nodes a job may take without delaying the reservations ahead of it. */
#include "base/bitset.h"
#include "core/sched/model.h"

/* The reservations that start before the job would end, as bits. */
static uint64_t find_overlapped(const lattice_scheduler *scheduler, const struct job *job,
                                size_t ahead)
{
    uint64_t end_ms = job_end_ms(job, scheduler->now_ms), overlapped = 0;
    for (size_t i = 0; i < ahead; i++)
        lattice__bitset_put(&overlapped, i, end_ms > scheduler->plan.reservations[i].start_ms);
    return overlapped;
}

/* Removes the first reservation from a set of them that is not empty. */
static struct reservation *take_first(lattice_scheduler *scheduler, uint64_t *set)
{
    int index = __builtin_ctzll(*set);
    *set &= *set - 1;
    return &scheduler->plan.reservations[index];
}

size_t lattice__sched_count_quota_left(const lattice_scheduler *scheduler,
                                       const struct queue *queue, size_t ahead)
{
    /* Even a short job must leave this alone, or the reservation would lapse for lack of quota. */
    uint64_t room = tenant_room(queue->tenant);
    for (size_t i = 0; i < ahead; i++) {
        const struct queue *holder = scheduler->plan.reservations[i].job->queue;
        if (holder->tenant == queue->tenant)
            room -= LESSER(room, holder->request.min_nodes);
    }
    return LESSER(room, queue->request.max_nodes);
}

static void gather_candidates(lattice_scheduler *scheduler, const struct pool *pool,
                              uint64_t overlapped)
{
    struct layout *layout = &scheduler->layout;
    lattice__bitset_intersect(layout->candidates, pool->nodes, layout->free, layout->words);
    while (overlapped)
        lattice__bitset_subtract(layout->candidates, take_first(scheduler, &overlapped)->sealed,
                                 layout->words);
}

static size_t count_allowed_in_pool(lattice_scheduler *scheduler, struct pool *pool,
                                    uint64_t overlapped)
{
    if (overlapped == 0)
        return pool->free.count;
    if (pool->allowed.revision == scheduler->revision && pool->allowed_under == overlapped)
        return pool->allowed.count;
    pool->allowed.revision = scheduler->revision;
    pool->allowed_under = overlapped;

    /* No node is shared by two reservations, so none is subtracted twice. */
    const struct layout *layout = &scheduler->layout;
    gather_candidates(scheduler, pool, overlapped);
    pool->allowed.count = lattice__bitset_count(layout->candidates, layout->words);
    while (overlapped) {
        const struct reservation *each = take_first(scheduler, &overlapped);
        size_t shared =
            lattice__bitset_count_common(layout->candidates, each->shared, layout->words);
        pool->allowed.count -= shared - LESSER(shared, each->spare);
    }
    return pool->allowed.count;
}

static bool are_required_nodes_spared(lattice_scheduler *scheduler, const struct queue *queue,
                                      uint64_t overlapped)
{
    while (overlapped) {
        const struct reservation *each = take_first(scheduler, &overlapped);
        if (lattice__sched_count_required(queue, each->sealed) > 0 ||
            lattice__sched_count_required(queue, each->shared) > each->spare)
            return false;
    }
    return true;
}

size_t lattice__sched_count_allowed(lattice_scheduler *scheduler, const struct job *job,
                                    size_t ahead)
{
    const struct queue *queue = job->queue;
    uint64_t overlapped = find_overlapped(scheduler, job, ahead);
    if (!are_required_nodes_spared(scheduler, queue, overlapped))
        return 0;
    size_t by_nodes = count_allowed_in_pool(scheduler, queue->pool, overlapped);
    size_t by_quota = lattice__sched_count_quota_left(scheduler, queue, ahead);
    return LESSER(by_nodes, by_quota);
}

static void begin_choice(lattice_scheduler *scheduler, const struct queue *queue,
                         uint64_t overlapped)
{
    struct layout *layout = &scheduler->layout;
    gather_candidates(scheduler, queue->pool, overlapped);
    lattice__sched_mark_required(layout, queue, layout->chosen);
    for (size_t i = 0; i < queue->required_count; i++)
        lattice__bitset_put(layout->candidates, queue->required[i], false);
}

static size_t count_chosen_from(const struct layout *layout, const struct reservation *reservation)
{
    return lattice__bitset_count_common(layout->chosen, reservation->shared, layout->words);
}

static bool is_choice_spared(lattice_scheduler *scheduler, uint64_t overlapped)
{
    while (overlapped) {
        const struct reservation *each = take_first(scheduler, &overlapped);
        if (count_chosen_from(&scheduler->layout, each) > each->spare)
            return false;
    }
    return true;
}

/* Leaves among the candidates only the best of the ration's nodes, as many as it allows. */
static void apply_ration(struct layout *layout, const struct ration *ration)
{
    size_t words = layout->words;
    lattice__bitset_intersect(layout->part, layout->candidates, ration->nodes, words);
    lattice__bitset_intersect(layout->part_chosen, layout->chosen, ration->nodes, words);
    if (lattice__bitset_count(layout->part, words) > ration->most) {
        lattice__layout_select(layout, layout->part, layout->part_chosen, ration->most);
        lattice__bitset_subtract(layout->candidates, layout->part, words);
    }
}

static void limit_to_spare(lattice_scheduler *scheduler, uint64_t overlapped, size_t wanted)
{
    struct layout *layout = &scheduler->layout;
    struct ration rations[MOST_RESERVATIONS];
    size_t count = 0;
    while (overlapped) {
        const struct reservation *each = take_first(scheduler, &overlapped);
        size_t spare = each->spare - count_chosen_from(layout, each);
        if (spare == 0)
            lattice__bitset_subtract(layout->candidates, each->shared, layout->words);
        else if (spare < wanted)
            rations[count++] = (struct ration){ .nodes = each->shared, .most = spare };
    }
    if (count)
        lattice__layout_narrow(layout, rations, count, wanted);
    for (size_t i = 0; i < count; i++)
        apply_ration(layout, &rations[i]);
}

void lattice__sched_choose_allowed(lattice_scheduler *scheduler, const struct job *job,
                                   size_t count)
{
    struct layout *layout = &scheduler->layout;
    uint64_t overlapped = find_overlapped(scheduler, job, scheduler->plan.count);
    size_t wanted = count - job->queue->required_count;

    /* The best nodes of all are usually spared, and only the number taken matters. */
    begin_choice(scheduler, job->queue, overlapped);
    lattice__layout_select(layout, layout->candidates, layout->chosen, wanted);
    if (!is_choice_spared(scheduler, overlapped)) {
        begin_choice(scheduler, job->queue, overlapped);
        limit_to_spare(scheduler, overlapped, wanted);
        lattice__layout_select(layout, layout->candidates, layout->chosen, wanted);
    }

    while (overlapped) {
        struct reservation *each = take_first(scheduler, &overlapped);
        each->spare -= count_chosen_from(layout, each);
    }
    if (job->entry.limit_ms == 0)
        lattice__bitset_subtract(scheduler->plan.timely, layout->chosen, layout->words);
}

uint64_t lattice__sched_next_window_ms(lattice_scheduler *scheduler, const struct job *job)
{
    uint64_t overlapped = find_overlapped(scheduler, job, scheduler->plan.count), window_ms = 0;
    while (overlapped) {
        const struct reservation *each = take_first(scheduler, &overlapped);
        window_ms = GREATER(window_ms, each->start_ms - scheduler->now_ms);
    }
    return window_ms;
}
