/* A step: a pass, if one could change anything, and its decisions in the caller's terms. */
#include "base/memory.h"
#include "core/sched/decide.h"

uint64_t lattice_scheduler_get_deadline_ms(const lattice_scheduler *scheduler)
{
    const struct entry *deferred = lattice__timeline_first(scheduler->deferred);
    uint64_t booking_ms = lattice__sched_next_booking_ms(scheduler, scheduler->clock.latest_ms);
    uint64_t deadline_ms = LESSER(booking_ms, scheduler->clock.recheck_ms);
    return deferred ? LESSER(deadline_ms, deferred->time_ms) : deadline_ms;
}

static bool has_use_for_pass(const lattice_scheduler *scheduler)
{
    const struct layout *layout = &scheduler->layout;
    if (scheduler->owed || scheduler->bookings.count)
        return true;
    if (scheduler->ready_count == 0)
        return false;
    if (layout->free_count || layout->packed_count || scheduler->vclusters.count > 1)
        return true;
    /* All that is left is to preempt within the one vCluster. */
    const struct vcluster *vcluster = LIST_FIRST(&scheduler->vcluster_list, struct vcluster, link);
    bool has_lower = vcluster->policy == LATTICE_POLICY_RESERVATION;
    for (size_t each = 0; each <= HIGHEST_CLASS; each++) {
        if (has_lower && scheduler->ready_by_class[each])
            return true;
        has_lower |= scheduler->running_by_class[each] != 0;
    }
    return false;
}

static bool make_room_for_decisions(lattice_scheduler *scheduler)
{
    const struct journal *journal = &scheduler->journal;
    size_t name_count = 0;
    for (size_t i = 0; i < journal->count; i++)
        name_count += journal->changes[i].is_start ? journal->changes[i].nodes->node_count + 1 : 0;
    return RESERVE(scheduler->placements, scheduler->placement_capacity, journal->count) &&
           RESERVE(scheduler->preemptions, scheduler->preemption_capacity, journal->count) &&
           RESERVE(scheduler->resizes, scheduler->resize_capacity,
                   scheduler->growths ? journal->count : 0) &&
           RESERVE(scheduler->placed_names, scheduler->placed_name_capacity, name_count);
}

static void write_resize(lattice_scheduler *scheduler, const struct change *change)
{
    bool shrinks = change->preemption.reason &&
                   !lattice__sched_base_of(scheduler, change->job)->status.is_stopping;
    if (!shrinks && !change->is_start)
        return;
    const char *names[2];
    lattice__holding_list(change->nodes, &scheduler->layout, names);
    scheduler->resizes[scheduler->resize_count++] =
        (lattice_resize){ change->job->entry.id, names[0], change->preemption.for_id,
                          shrinks ? LATTICE_RESIZE_SHRINK : LATTICE_RESIZE_GROW };
}

/* Returns the number of placements. */
static size_t write_decisions(lattice_scheduler *scheduler)
{
    size_t count = 0;
    const char **names = scheduler->placed_names;
    for (size_t i = 0; i < scheduler->journal.count; i++) {
        const struct change *change = &scheduler->journal.changes[i];
        if (change->job->entry.part) {
            write_resize(scheduler, change);
            continue;
        }
        if (change->preemption.reason)
            scheduler->preemptions[scheduler->preemption_count++] = change->preemption;
        if (!change->is_start)
            continue;
        lattice__holding_list(change->nodes, &scheduler->layout, names);
        scheduler->placements[count++] =
            (lattice_placement){ change->job->entry.id, names, change->nodes->node_count };
        names += change->nodes->node_count + 1;
    }
    return count;
}

static lattice_status decide(lattice_scheduler *scheduler, uint64_t now_ms, lattice_error *error)
{
    bool is_growth_wanted = false;
    if (scheduler->growths)
        TRY(lattice__sched_review_growth(scheduler, &is_growth_wanted, error));
    /* While no job waits, nodes can come and go without being arranged after each. */
    bool needs_layout = scheduler->ready_count || scheduler->deferred || scheduler->owed ||
                        scheduler->layout.packed_count || is_growth_wanted ||
                        (scheduler->bookings.count && scheduler->running);
    if (needs_layout)
        TRY(lattice__sched_prepare(scheduler, error));
    struct clock before = scheduler->clock;
    lattice__sched_advance(scheduler, now_ms);
    if (is_growth_wanted) {
        lattice__sched_run_pass(scheduler,
                                lattice__sched_might_grow(scheduler) ? THOROUGH_PASS : QUICK_PASS);
        lattice__sched_grow(scheduler);
    } else if (needs_layout && has_use_for_pass(scheduler)) {
        lattice__sched_run_pass(scheduler, QUICK_PASS);
    }
    scheduler->journal.failed |= !make_room_for_decisions(scheduler);
    if (scheduler->journal.failed)
        return lattice__sched_give_up(scheduler, before, error);
    if (scheduler->growths)
        lattice__sched_keep_verdicts(scheduler);
    return LATTICE_OK;
}

lattice_status lattice_scheduler_step(lattice_scheduler *scheduler, uint64_t now_ms,
                                      const lattice_placement **placements, size_t *count,
                                      lattice_error *error)
{
    now_ms = GREATER(LESSER(now_ms, LAST_REAL_TIME_MS), scheduler->clock.latest_ms);
    if (scheduler->has_changed || lattice_scheduler_get_deadline_ms(scheduler) <= now_ms)
        TRY(decide(scheduler, now_ms, error));
    scheduler->clock.latest_ms = now_ms;
    scheduler->has_changed = false;
    scheduler->preemption_count = scheduler->resize_count = 0;
    *count = write_decisions(scheduler);
    *placements = scheduler->placements;
    lattice__sched_commit(scheduler);
    lattice__sched_settle_rates(scheduler);
    return LATTICE_OK;
}

size_t lattice_scheduler_get_resizes(const lattice_scheduler *scheduler,
                                     const lattice_resize **resizes)
{
    *resizes = scheduler->resizes;
    return scheduler->resize_count;
}

size_t lattice_scheduler_get_preemptions(const lattice_scheduler *scheduler,
                                         const lattice_preemption **preemptions)
{
    *preemptions = scheduler->preemptions;
    return scheduler->preemption_count;
}
