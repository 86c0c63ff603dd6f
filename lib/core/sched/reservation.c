/* Reservations are made afresh in every pass, in the order of the jobs.
 *
 * A timed reservation starts when enough nodes are expected to be free. It claims every node that
 * the job could have, so jobs that compete for the same nodes get one between them, as in EASY
 * backfill, while a job that waits for other nodes gets its own.
 *
 * An open-ended reservation awaits a job that has no time limit. It keeps out only other such jobs.
 * Their hold on its nodes can then only shrink, until the reservation becomes a timed one. */
#include "core/sched/decide.h"

void lattice__sched_clear_plan(lattice_scheduler *scheduler)
{
    struct plan *plan = &scheduler->plan;
    const struct layout *layout = &scheduler->layout;
    plan->count = 0;
    plan->pledged = (struct draw){ 0 };
    plan->sweep++;
    plan->revision++;
    lattice__bitset_copy(plan->unclaimed, layout->usable, layout->words);
    lattice__bitset_copy(plan->timely, layout->usable, layout->words);
    lattice__bitset_subtract(plan->timely, layout->endless, layout->words);
    scheduler->revision++;
}

/* Lets the jobs end in turn, and gives the first time from `time_ms` on at which the outlook is
 * enough. ENDLESS_MS: it is not, with all that have a limit gone. */
static uint64_t await_jobs(struct outlook *outlook, bool is_predicted, uint64_t time_ms)
{
    lattice_scheduler *scheduler = outlook->scheduler;
    /* Or the groups would be counted after each running job, and never be few enough. */
    if (!lattice__sched_is_tight_enough(&scheduler->layout, outlook->queue, outlook->eligible,
                                        outlook->queue->request.min_nodes))
        return ENDLESS_MS;
    struct cursor cursor;
    struct entry *entry =
        lattice__cursor_begin(&cursor, is_predicted ? scheduler->predicted : scheduler->running);
    for (; entry && entry->time_ms != ENDLESS_MS; entry = lattice__cursor_next(&cursor)) {
        if (entry->time_ms > time_ms && lattice__outlook_is_enough(outlook))
            return time_ms;
        time_ms = GREATER(time_ms, entry->time_ms);
        lattice__outlook_release(
            outlook, is_predicted ? CONTAINER_OF(entry, struct job, predicted_end) : job_of(entry));
    }
    return lattice__outlook_is_enough(outlook) ? time_ms : ENDLESS_MS;
}

static struct outlook look_at(lattice_scheduler *scheduler, const struct queue *queue,
                              const uint64_t *room, uint64_t start_ms)
{
    struct layout *layout = &scheduler->layout;
    lattice__bitset_intersect(layout->eligible, lattice__sched_find_reach(scheduler, queue), room,
                              layout->words);
    lattice__sched_drop_booked(scheduler, queue, start_ms, layout->eligible);
    return lattice__outlook_begin(scheduler, queue, layout->eligible);
}

/* Which bookings a job overlaps depends on its start, so this moves on until the two agree. */
static uint64_t find_start(struct outlook *outlook, const uint64_t *room, bool is_predicted)
{
    lattice_scheduler *scheduler = outlook->scheduler;
    for (uint64_t time_ms = scheduler->clock.now_ms; time_ms != ENDLESS_MS;) {
        *outlook = look_at(scheduler, outlook->queue, room, time_ms);
        uint64_t start_ms = await_jobs(outlook, is_predicted, time_ms);
        if (start_ms == time_ms || scheduler->bookings.count == 0)
            return start_ms;
        uint64_t next_ms = lattice__sched_next_booking_ms(scheduler, time_ms);
        time_ms = LESSER(start_ms, next_ms);
    }
    return ENDLESS_MS;
}

static struct draw find_spare_draw(const struct outlook *outlook, struct draw drawn, uint64_t watts)
{
    drawn.watts += watts;
    drawn.bandwidth += outlook->queue->request.storage_bandwidth;
    return lattice__sched_budget_left(outlook->scheduler, drawn);
}

static bool make_timed(lattice_scheduler *scheduler, struct reservation *reservation,
                       const uint64_t *room)
{
    struct plan *plan = &scheduler->plan;
    struct layout *layout = &scheduler->layout;
    const struct queue *queue = reservation->job->queue;
    struct outlook outlook = { scheduler, queue };
    reservation->start_ms = find_start(&outlook, room, reservation->is_predicted);
    if (reservation->start_ms == ENDLESS_MS ||
        !lattice__sched_is_within_booking(queue, reservation->start_ms))
        return false;

    if (has_shape(queue))
        lattice__outlook_steer(&outlook);
    bool must_choose = has_shape(queue) || lattice__sched_has_power_budget(scheduler);
    uint64_t watts = must_choose ? lattice__outlook_choose(&outlook) : 0;
    reservation->spare_draw = find_spare_draw(&outlook, outlook.drawn, watts);
    lattice__sched_mark_required(layout, queue, reservation->sealed);
    if (has_shape(queue) || count_unnamed(queue) == 0) {
        if (has_shape(queue))
            lattice__bitset_copy(reservation->sealed, layout->chosen, layout->words);
        lattice__bitset_empty(reservation->shared, layout->words);
        lattice__bitset_subtract(plan->timely, reservation->sealed, layout->words);
        lattice__bitset_subtract(plan->unclaimed, reservation->sealed, layout->words);
        reservation->spare = 0;
        return true;
    }
    /* Endless nodes too, or a spare node that turned endless would alter later reservations. */
    const uint64_t *reach = lattice__sched_find_reach(scheduler, queue);
    lattice__bitset_subtract(plan->unclaimed, reach, layout->words);
    lattice__bitset_subtract(plan->timely, outlook.eligible, layout->words);
    lattice__bitset_copy(reservation->shared, outlook.ready, layout->words);
    for (size_t i = 0; i < queue->required_count; i++)
        lattice__bitset_put(reservation->shared, queue->required[i], false);
    reservation->spare = outlook.ready_count - queue->request.min_nodes;
    return true;
}

/* Draining every shared node for one job would idle most of them, so it waits for the emptiest. */
static void seal_emptiest(const struct layout *layout, uint64_t *sealed, uint64_t *nodes,
                          size_t count)
{
    while (count > 0) {
        size_t fewest = SIZE_MAX;
        BITSET_FOR_EACH (position, nodes, layout->node_count)
            fewest = LESSER(fewest, layout->loads[position].job_count);
        if (fewest == SIZE_MAX)
            return;
        BITSET_FOR_EACH (position, nodes, layout->node_count) {
            if (count == 0 || layout->loads[position].job_count != fewest)
                continue;
            lattice__bitset_put(nodes, position, false);
            lattice__bitset_put(sealed, position, true);
            count--;
        }
    }
}

/* `finite` are the eligible nodes that jobs without a limit leave room on. */
static void seal_open_ended(lattice_scheduler *scheduler, struct reservation *reservation,
                            uint64_t *finite)
{
    struct layout *layout = &scheduler->layout;
    const struct queue *queue = reservation->job->queue;
    uint64_t *sealed = reservation->sealed;
    lattice__sched_mark_required(layout, queue, sealed);
    lattice__bitset_subtract(finite, sealed, layout->words);
    size_t wanted = count_unnamed(queue), count = lattice__bitset_count(finite, layout->words);

    if (has_shape(queue)) {
        lattice__bitset_copy(sealed, layout->eligible, layout->words);
    } else if (count >= wanted) {
        /* The wait for a required node may be long, so keep no more than is needed: the last nodes,
         * since selection fills groups from the front. */
        lattice__bitset_move_range(finite, layout->part, 0, layout->node_count, count - wanted);
        lattice__bitset_unite(sealed, finite, layout->words);
    } else {
        for (size_t i = 0; i < layout->words; i++) {
            sealed[i] |= finite[i] | (layout->eligible[i] & ~layout->packed[i]);
            layout->part[i] = layout->eligible[i] & ~sealed[i];
        }
        seal_emptiest(layout, sealed, layout->part, wanted - count);
        lattice__bitset_subtract(scheduler->plan.unclaimed, layout->eligible, layout->words);
    }
    lattice__bitset_subtract(scheduler->plan.unclaimed, sealed, layout->words);
}

static bool make_open_ended(lattice_scheduler *scheduler, struct reservation *reservation)
{
    struct layout *layout = &scheduler->layout;
    struct outlook outlook =
        look_at(scheduler, reservation->job->queue, scheduler->plan.unclaimed, LAST_REAL_TIME_MS);
    if (await_jobs(&outlook, false, LAST_REAL_TIME_MS) != ENDLESS_MS)
        return false;
    uint64_t *finite = reservation->shared;
    struct draw lasting = outlook.drawn;
    lattice__bitset_copy(finite, outlook.ready, layout->words);

    struct cursor cursor;
    FOR_EACH_JOB (job, &cursor, scheduler->running) {
        if (job->entry.time_ms == ENDLESS_MS)
            lattice__outlook_release(&outlook, job);
    }
    if (!lattice__outlook_is_enough(&outlook))
        return false;
    reservation->spare_draw = find_spare_draw(&outlook, lasting, lattice__outlook_choose(&outlook));
    seal_open_ended(scheduler, reservation, finite);
    lattice__bitset_empty(reservation->shared, layout->words);
    reservation->start_ms = OPEN_ENDED_MS;
    reservation->is_predicted = false;
    reservation->spare = 0;
    return true;
}

static bool fits_within(lattice_scheduler *scheduler, const struct queue *queue,
                        const uint64_t *nodes, struct memo *memo)
{
    if (memo->revision != scheduler->plan.revision) {
        memo->revision = scheduler->plan.revision;
        memo->count = lattice__bitset_count_common(lattice__sched_find_reach(scheduler, queue),
                                                   nodes, scheduler->layout.words);
    }
    return memo->count >= queue->request.min_nodes &&
           lattice__sched_count_required(queue, nodes) == queue->required_count;
}

bool lattice__sched_has_room_to_reserve(lattice_scheduler *scheduler, const struct queue *queue)
{
    struct counts *counts = &queue->pool->counts[queue->must_borrow];
    return fits_within(scheduler, queue, scheduler->plan.unclaimed, &counts->unclaimed) ||
           (queue->request.time_limit_ms &&
            fits_within(scheduler, queue, scheduler->plan.timely, &counts->timely));
}

/* Nothing can delay a job that takes the first whole node to come free. It is given a reservation
 * only at the very front, to show when it will start. */
static bool could_be_delayed(const lattice_scheduler *scheduler, const struct queue *queue)
{
    return queue->request.min_nodes > 1 || scheduler->layout.packed_count ||
           scheduler->options.power_watts || scheduler->options.storage_bandwidth;
}

bool lattice__sched_reserve(lattice_scheduler *scheduler, struct job *job)
{
    struct plan *plan = &scheduler->plan;
    struct layout *layout = &scheduler->layout;
    const struct queue *queue = job->queue;
    if (plan->count >= (could_be_delayed(scheduler, queue) ? MOST_RESERVATIONS : 1))
        return false;
    struct counts *counts = &queue->pool->counts[queue->must_borrow];
    struct reservation *reservation = &plan->reservations[plan->count];
    reservation->job = job;
    reservation->is_predicted =
        scheduler->clock.now_ms < lattice__sched_patient_until_ms(scheduler, job);

    bool is_made = false;
    if (fits_within(scheduler, queue, plan->timely, &counts->timely)) {
        /* A job without a limit must keep out of open-ended reservations too. */
        if (!queue->request.time_limit_ms)
            lattice__bitset_intersect(layout->tier, plan->timely, plan->unclaimed, layout->words);
        is_made = make_timed(scheduler, reservation,
                             queue->request.time_limit_ms ? plan->timely : layout->tier);
    }
    if (!is_made && !(fits_within(scheduler, queue, plan->unclaimed, &counts->unclaimed) &&
                      make_open_ended(scheduler, reservation)))
        return false;
    /* Even a short job must leave this alone, or the reservation would lapse for lack of room. */
    lattice__sched_pledge(scheduler, queue);
    plan->count++;
    plan->revision++;
    scheduler->revision++;
    return true;
}

static bool runs_into(const lattice_scheduler *scheduler, const struct queue *queue,
                      const struct reservation *reservation)
{
    uint64_t run_ms = queue->request.time_limit_ms;
    if (run_ms && reservation->is_predicted && !is_flooding(queue))
        run_ms = lattice__sched_predict_ms(queue);
    return end_after(scheduler->clock.now_ms, run_ms) > reservation->start_ms;
}

uint64_t lattice__sched_find_overlapped(const lattice_scheduler *scheduler, const struct job *job,
                                        size_t ahead)
{
    uint64_t overlapped = 0;
    for (size_t i = 0; i < ahead && job->state != JOB_OWED; i++) {
        /* There is no point in waiting for a job to start, only to preempt it. */
        const struct reservation *each = &scheduler->plan.reservations[i];
        if (runs_into(scheduler, job->queue, each) &&
            !lattice__sched_outranks(job->queue, each->job->queue))
            overlapped |= UINT64_C(1) << i;
    }
    return overlapped;
}

static void take_away(uint64_t *spare, uint64_t amount)
{
    *spare -= LESSER(*spare, amount);
}

void lattice__sched_charge_plan(lattice_scheduler *scheduler, const struct job *job,
                                const struct holding *nodes, uint64_t watts)
{
    struct plan *plan = &scheduler->plan;
    const struct queue *queue = job->queue;
    for (struct reservation *each = plan->reservations; each < plan->reservations + plan->count;
         each++) {
        if (!runs_into(scheduler, queue, each))
            continue;
        take_away(&each->spare_draw.watts, watts);
        if (scheduler->options.storage_bandwidth)
            take_away(&each->spare_draw.bandwidth, queue->request.storage_bandwidth);
        if (!nodes)
            continue;
        size_t taken = lattice__holding_count_in(nodes, each->shared);
        if (taken <= each->spare)
            lattice__holding_remove_from(nodes, each->shared);
        each->spare -= LESSER(each->spare, taken);
    }
    if (nodes && !queue->request.time_limit_ms && !queue->is_packed) {
        lattice__holding_remove_from(nodes, plan->timely);
        plan->revision++;
    }
}

void lattice__sched_choose_reserved(lattice_scheduler *scheduler,
                                    const struct reservation *reservation)
{
    struct layout *layout = &scheduler->layout;
    const struct queue *queue = reservation->job->queue;
    size_t missing = count_unnamed(queue);
    lattice__sched_mark_required(layout, queue, layout->chosen);
    lattice__bitset_copy(layout->candidates, reservation->shared, layout->words);
    lattice__bitset_unite(layout->candidates, reservation->sealed, layout->words);
    lattice__bitset_subtract(layout->candidates, layout->chosen, layout->words);
    if (reservation->start_ms == OPEN_ENDED_MS && !has_shape(queue)) {
        /* It is sure of the nodes whose jobs have a limit. */
        lattice__bitset_copy(layout->part, layout->candidates, layout->words);
        lattice__bitset_subtract(layout->part, layout->endless, layout->words);
        missing -= lattice__bitset_move_range(layout->part, layout->chosen, 0, layout->node_count,
                                              missing);
        lattice__bitset_subtract(layout->candidates, layout->chosen, layout->words);
    }
    if (queue->is_uniform) {
        lattice__bitset_unite(layout->candidates, layout->chosen, layout->words);
        if (lattice__sched_next_conforming(scheduler, queue, layout->candidates, true))
            lattice__bitset_copy(layout->candidates, layout->uniform, layout->words);
        lattice__bitset_subtract(layout->candidates, layout->chosen, layout->words);
    }
    lattice__sched_drop_doubted(layout, queue, layout->candidates, missing);
    lattice__layout_select(layout, layout->candidates, layout->chosen, missing);
}
