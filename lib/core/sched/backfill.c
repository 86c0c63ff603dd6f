/* Whether a job can start now without delaying the jobs ahead of it, and if not, why. */
#include "core/sched/decide.h"

static struct draw present_draw(const lattice_scheduler *scheduler)
{
    return (struct draw){ scheduler->layout.watts_drawn, scheduler->bandwidth_drawn };
}

static struct draw find_allowed_draw(const lattice_scheduler *scheduler, uint64_t overlapped)
{
    struct draw drawn = present_draw(scheduler);
    drawn.watts += scheduler->plan.pledged.watts;
    drawn.bandwidth += scheduler->plan.pledged.bandwidth;
    struct draw left = lattice__sched_budget_left(scheduler, drawn);
    while (overlapped) {
        struct draw spare = scheduler->plan.reservations[take_first(&overlapped)].spare_draw;
        left.watts = LESSER(left.watts, spare.watts);
        left.bandwidth = LESSER(left.bandwidth, spare.bandwidth);
    }
    return left;
}

static bool choose_within(struct choice *choice, size_t count, uint64_t most_watts)
{
    const struct layout *layout = &choice->scheduler->layout;
    if (!lattice__choice_make(choice, count))
        return false;
    if (lattice__sched_has_power_budget(choice->scheduler))
        choice->watts = lattice__sched_count_watts(layout, layout->chosen, layout->loads);
    return choice->watts <= most_watts;
}

/* Chooses as many nodes as it can, up to `most`. Power or topology may allow fewer than are free.
 */
static bool choose_most(struct choice *choice, size_t most, uint64_t most_watts)
{
    size_t least = choice->queue->request.min_nodes;
    if (choose_within(choice, most, most_watts))
        return true;
    if (most == least || !choose_within(choice, least, most_watts))
        return false;
    while (least + 1 < most) {
        size_t middle = least + (most - least) / 2;
        *(choose_within(choice, middle, most_watts) ? &least : &most) = middle;
    }
    return choose_within(choice, least, most_watts);
}

/* `allowed` is how many of the choice's open nodes the reservations allow. */
static bool choose_allowed(struct choice *choice, size_t allowed, uint64_t most_watts)
{
    lattice_scheduler *scheduler = choice->scheduler;
    struct layout *layout = &scheduler->layout;
    size_t least = choice->queue->request.min_nodes;
    size_t room = lattice__sched_count_room(scheduler, choice->queue);
    if (allowed < least)
        return false;
    if (choose_most(choice, LESSER(allowed, room), most_watts))
        return true;
    if (!lattice__sched_has_power_budget(scheduler))
        return false;
    lattice__sched_mark_frugal(layout, choice->queue, choice->open, layout->loads);
    choice->open = layout->trial;
    return lattice__choice_count_allowed(choice) >= least &&
           choose_within(choice, least, most_watts);
}

static bool leaves_room(uint64_t amount, uint64_t others, uint64_t used, uint64_t capacity)
{
    return amount == 0 || (others <= capacity && amount <= capacity - others &&
                           used <= capacity - others - amount);
}

/* Whether the job takes nothing of a node that `holder` could come to lack there. */
static bool fits_beside(const struct layout *layout, size_t position, const struct queue *queue,
                        const struct queue *holder)
{
    struct amounts own = amounts_of(queue), others = amounts_of(holder);
    const struct amounts *used = &layout->loads[position].used;
    struct amounts room = room_for(layout, position, holder);
    return holder->is_packed && holder->vcluster == queue->vcluster &&
           leaves_room(own.gpus, others.gpus, used->gpus, room.gpus) &&
           leaves_room(own.cpus, others.cpus, used->cpus, room.cpus) &&
           leaves_room(own.memory_bytes, others.memory_bytes, used->memory_bytes,
                       room.memory_bytes) &&
           leaves_room(own.scratch_bytes, others.scratch_bytes, used->scratch_bytes,
                       room.scratch_bytes);
}

static bool choose_harmless(struct choice *choice, const uint64_t *nodes)
{
    struct layout *layout = &choice->scheduler->layout;
    if (!choice->queue->is_packed || !choice->under)
        return false;
    lattice__bitset_copy(layout->choosable, nodes, layout->words);
    for (uint64_t overlapped = choice->under; overlapped;) {
        const struct reservation *each =
            &choice->scheduler->plan.reservations[take_first(&overlapped)];
        for (size_t i = 0; i < layout->words; i++) {
            struct patch rest = { i, layout->choosable[i] & (each->sealed[i] | each->shared[i]) };
            while (rest.bits) {
                size_t position = take_position(&rest);
                if (!fits_beside(layout, position, choice->queue, each->job->queue))
                    lattice__bitset_put(layout->choosable, position, false);
            }
        }
    }
    choice->open = layout->choosable;
    choice->overlapped = 0;
    return choose_allowed(choice, lattice__choice_count_allowed(choice), choice->most_watts);
}

static bool try_among(struct choice *choice, const uint64_t *nodes)
{
    choice->is_harmless = choose_harmless(choice, nodes);
    if (choice->is_harmless)
        return true;
    choice->open = nodes;
    choice->overlapped = choice->under;
    return choose_allowed(choice, lattice__choice_count_allowed(choice), choice->most_watts);
}

bool lattice__choice_try(struct choice *choice, const uint64_t *nodes)
{
    if (!choice->queue->is_uniform)
        return try_among(choice, nodes);
    for (bool is_first = true;
         lattice__sched_next_conforming(choice->scheduler, choice->queue, nodes, is_first);
         is_first = false) {
        if (try_among(choice, choice->scheduler->layout.uniform))
            return true;
    }
    return false;
}

static bool is_booked_out(lattice_scheduler *scheduler, const struct queue *queue)
{
    struct layout *layout = &scheduler->layout;
    lattice__bitset_intersect(layout->trial, queue->pool->nodes, layout->usable, layout->words);
    lattice__sched_drop_booked(scheduler, queue, scheduler->clock.now_ms, layout->trial);
    return !lattice__sched_is_enough(layout, queue, layout->trial);
}

/* What the layout's `open` nodes lack, although they are enough. */
static lattice_wait_reason find_flaw(lattice_scheduler *scheduler, struct queue *queue)
{
    struct layout *layout = &scheduler->layout;
    struct draw left = lattice__sched_budget_left(scheduler, present_draw(scheduler));
    if (!lattice__sched_is_tight_enough(layout, queue, layout->open, queue->request.min_nodes)) {
        bool is_scattered =
            queue->most_groups &&
            (!queue->is_uniform || lattice__sched_count_largest_conforming(layout, layout->open) >=
                                       queue->request.min_nodes);
        return is_scattered ? LATTICE_WAIT_TOPOLOGY : LATTICE_WAIT_CONFORMANCE;
    }
    if (lattice__sched_has_power_budget(scheduler)) {
        queue->needed_watts =
            lattice__sched_mark_frugal(layout, queue, layout->open, layout->loads);
        if (queue->needed_watts > left.watts)
            return LATTICE_WAIT_POWER;
    }
    if (queue->request.storage_bandwidth > left.bandwidth)
        return LATTICE_WAIT_STORAGE;
    return LATTICE_WAIT_NONE;
}

/* Most jobs in a long queue are turned away here, by counts that their pool remembers. */
static lattice_wait_reason recall(const lattice_scheduler *scheduler, const struct queue *queue,
                                  const struct counts *counts, uint64_t overlapped)
{
    size_t least = queue->request.min_nodes;
    if (!queue->is_packed && least > scheduler->layout.free_count)
        return LATTICE_WAIT_RESOURCES;
    if (counts->open.revision != scheduler->revision)
        return LATTICE_WAIT_NONE;
    if (counts->open.count < least)
        return LATTICE_WAIT_RESOURCES;
    if (counts->allowed.revision == scheduler->revision && counts->allowed_under == overlapped &&
        counts->allowed.count < least)
        return LATTICE_WAIT_PRIORITY;
    return LATTICE_WAIT_NONE;
}

/* Leaves the nodes that could take the job in the layout's `open`. */
static lattice_wait_reason find_shortage(lattice_scheduler *scheduler, const struct job *job,
                                         struct counts *counts, bool is_booked)
{
    struct layout *layout = &scheduler->layout;
    const struct queue *queue = job->queue;
    lattice__sched_mark_open(scheduler, job);
    if (counts->open.revision != scheduler->revision)
        counts->open = (struct memo){ scheduler->revision,
                                      lattice__bitset_count(layout->open, layout->words) };
    if (counts->open.count < queue->request.min_nodes ||
        lattice__sched_count_required(queue, layout->open) < queue->required_count)
        return LATTICE_WAIT_RESOURCES;
    if (is_booked) {
        lattice__sched_drop_booked(scheduler, queue, scheduler->clock.now_ms, layout->open);
        if (!lattice__sched_is_enough(layout, queue, layout->open))
            return LATTICE_WAIT_BOOKING;
    }
    return find_flaw(scheduler, job->queue);
}

lattice_wait_reason lattice__sched_choose(lattice_scheduler *scheduler, const struct job *job,
                                          struct choice *choice)
{
    const struct queue *queue = job->queue;
    bool is_booked = lattice__sched_drop_booked(scheduler, queue, scheduler->clock.now_ms, NULL);
    if (is_booked && is_booked_out(scheduler, queue))
        return LATTICE_WAIT_BOOKING;

    /* The pool's counts are of no use to a job that has more to it than a number of nodes. */
    bool is_special = is_booked || is_flooding(queue) || job->state == JOB_OWED ||
                      queue->required_count || has_shape(queue) || scheduler->options.power_watts ||
                      queue->request.storage_bandwidth || is_extension(queue);
    struct counts own_counts = { 0 };
    struct counts *counts = is_special ? &own_counts : &queue->pool->counts[queue->must_borrow];
    uint64_t overlapped = lattice__sched_find_overlapped(scheduler, job, scheduler->plan.count);
    lattice_wait_reason reason = recall(scheduler, queue, counts, overlapped);
    if (reason == LATTICE_WAIT_NONE)
        reason = find_shortage(scheduler, job, counts, is_booked);
    if (reason != LATTICE_WAIT_NONE)
        return reason;

    struct draw left = find_allowed_draw(scheduler, overlapped);
    if (lattice__sched_count_room(scheduler, queue) < queue->request.min_nodes ||
        queue->request.storage_bandwidth > left.bandwidth)
        return LATTICE_WAIT_PRIORITY;
    choice->scheduler = scheduler;
    choice->queue = queue;
    choice->watts = 0;
    choice->under = overlapped;
    choice->most_watts = left.watts;
    choice->favours_sound = false;
    if (queue->is_uniform)
        return lattice__choice_try(choice, scheduler->layout.open) ? LATTICE_WAIT_NONE
                                                                   : LATTICE_WAIT_PRIORITY;
    choice->is_harmless = choose_harmless(choice, scheduler->layout.open);
    if (choice->is_harmless)
        return LATTICE_WAIT_NONE;

    choice->open = scheduler->layout.open;
    choice->overlapped = overlapped;
    size_t allowed =
        overlapped || is_booked ? lattice__choice_count_allowed(choice) : counts->open.count;
    if (!queue->is_packed) {
        counts->allowed = (struct memo){ scheduler->revision, allowed };
        counts->allowed_under = overlapped;
    }
    return choose_allowed(choice, allowed, left.watts) ? LATTICE_WAIT_NONE : LATTICE_WAIT_PRIORITY;
}
