/* What a job could have once other jobs are gone: a reservation lets them end in turn, and a
 * preemption tries out victims. */
#include "core/sched/decide.h"

static void review(struct outlook *outlook, size_t position)
{
    const struct layout *layout = &outlook->scheduler->layout;
    if (!lattice__bitset_has(outlook->eligible, position))
        return;
    struct amounts room = room_for(layout, position, outlook->queue);
    bool is_ready = lattice__load_has_room(&layout->future_loads[position], &room, outlook->queue);
    outlook->ready_count += (size_t)is_ready - lattice__bitset_has(outlook->ready, position);
    lattice__bitset_put(outlook->ready, position, is_ready);
}

struct outlook lattice__outlook_begin(lattice_scheduler *scheduler, const struct queue *queue,
                                      const uint64_t *eligible)
{
    struct layout *layout = &scheduler->layout;
    struct outlook outlook = { scheduler, queue, eligible, layout->ready };
    outlook.drawn.watts = layout->watts_drawn + scheduler->plan.pledged.watts;
    outlook.drawn.bandwidth = scheduler->bandwidth_drawn + scheduler->plan.pledged.bandwidth;
    lattice__bitset_intersect(outlook.ready, eligible, layout->idle, layout->words);
    outlook.ready_count = lattice__bitset_count(outlook.ready, layout->words);
    BITSET_FOR_EACH (position, layout->packed, layout->packed_count ? layout->node_count : 0) {
        layout->future_loads[position] = layout->loads[position];
        review(&outlook, position);
    }
    return outlook;
}

static void shift_loads(struct outlook *outlook, const struct job *job, bool is_gone)
{
    const struct layout *layout = &outlook->scheduler->layout;
    FOR_EACH_PATCH (patch, job->status.nodes) {
        for (struct patch rest = *patch; rest.bits;) {
            size_t position = take_position(&rest);
            struct load *load = &layout->future_loads[position];
            outlook->drawn.watts -= load->job_count ? layout->watts[position] : 0;
            (is_gone ? lattice__load_remove : lattice__load_add)(load, job->queue);
            outlook->drawn.watts += load->job_count ? layout->watts[position] : 0;
            review(outlook, position);
        }
    }
}

void lattice__outlook_release(struct outlook *outlook, const struct job *job)
{
    outlook->drawn.watts -= job->watts;
    outlook->drawn.bandwidth -= job->queue->request.storage_bandwidth;
    if (job->status.is_packed) {
        shift_loads(outlook, job, true);
        return;
    }
    FOR_EACH_PATCH (patch, job->status.nodes) {
        uint64_t freed = patch->bits & outlook->eligible[patch->word];
        outlook->ready[patch->word] |= freed;
        outlook->ready_count += lattice__count_bits(freed);
    }
}

void lattice__outlook_retake(struct outlook *outlook, const struct job *job)
{
    outlook->drawn.watts += job->watts;
    outlook->drawn.bandwidth += job->queue->request.storage_bandwidth;
    if (job->status.is_packed) {
        shift_loads(outlook, job, false);
        return;
    }
    outlook->ready_count -= lattice__holding_count_in(job->status.nodes, outlook->ready);
    lattice__holding_remove_from(job->status.nodes, outlook->ready);
}

uint64_t lattice__outlook_choose(struct outlook *outlook)
{
    struct layout *layout = &outlook->scheduler->layout;
    const struct queue *queue = outlook->queue;
    lattice__sched_mark_required(layout, queue, layout->chosen);
    bool is_narrowed = queue->is_uniform && lattice__sched_next_conforming(
                                                outlook->scheduler, queue, outlook->ready, true);
    lattice__bitset_copy(layout->candidates, is_narrowed ? layout->uniform : outlook->ready,
                         layout->words);
    lattice__bitset_subtract(layout->candidates, layout->chosen, layout->words);
    lattice__layout_select(layout, layout->candidates, layout->chosen,
                           queue->request.min_nodes - queue->required_count);
    if (!lattice__sched_has_power_budget(outlook->scheduler))
        return 0;

    uint64_t watts = lattice__sched_count_watts(layout, layout->chosen, layout->future_loads);
    if (watts <= lattice__sched_budget_left(outlook->scheduler, outlook->drawn).watts)
        return watts;
    uint64_t least =
        lattice__sched_mark_frugal(layout, queue, outlook->ready, layout->future_loads);
    lattice__bitset_copy(layout->chosen, layout->trial, layout->words);
    return least;
}

/* Spares the choice of nodes while the power is plainly short. */
static uint64_t bound_watts(const struct layout *layout, const struct queue *queue)
{
    if (queue->is_packed)
        return 0;
    if (queue->always_borrows || queue->pool->own_count == queue->pool->node_count)
        return queue->least_watts;
    return queue->request.min_nodes * layout->watts[layout->by_watts[0]];
}

bool lattice__outlook_is_enough(struct outlook *outlook)
{
    struct layout *layout = &outlook->scheduler->layout;
    const struct queue *queue = outlook->queue;
    uint64_t least = queue->request.min_nodes;
    if (outlook->ready_count < least ||
        lattice__sched_count_required(queue, outlook->ready) < queue->required_count)
        return false;
    struct draw left = lattice__sched_budget_left(outlook->scheduler, outlook->drawn);
    bool has_power_budget = lattice__sched_has_power_budget(outlook->scheduler);
    if (queue->request.storage_bandwidth > left.bandwidth ||
        (has_power_budget && bound_watts(layout, queue) > left.watts))
        return false;
    return lattice__sched_is_tight_enough(layout, queue, outlook->ready, least) &&
           (!has_power_budget || lattice__outlook_choose(outlook) <= left.watts);
}
