/* When a job will start: the scheduler runs on with every job taking its time limit, for as many
 * passes as a query can afford, and then all of that is undone. */
#include "base/error.h"
#include "base/memory.h"
#include "core/sched/decide.h"

static void set_available(struct layout *layout, const uint64_t *available)
{
    lattice__bitset_copy(layout->available, available, layout->words);
    lattice__bitset_intersect(layout->free, available, layout->idle, layout->words);
    layout->free_count = lattice__bitset_count(layout->free, layout->words);
}

static void end_jobs(lattice_scheduler *scheduler, uint64_t time_ms)
{
    while (!scheduler->journal.failed) {
        struct job *job = job_of(lattice__timeline_first(scheduler->running));
        if (!job || job->entry.time_ms > time_ms)
            return;
        /* One that is stopped for another job waits again. */
        bool is_victim = job->status.is_stopping &&
                         lattice__holding_count_in(job->status.nodes, scheduler->layout.kept);
        lattice__sched_try_status(scheduler, job, (struct status){ .has_ended = !is_victim });
    }
}

static uint64_t find_reserved_start(const struct plan *plan, const struct job *job)
{
    for (size_t i = 0; i < plan->count; i++) {
        const struct reservation *each = &plan->reservations[i];
        if (each->job == job && !each->is_predicted && each->start_ms != OPEN_ENDED_MS)
            return each->start_ms;
    }
    return UINT64_MAX;
}

static uint64_t run_on(lattice_scheduler *scheduler, const struct job *job)
{
    size_t passes = lattice__sched_count_affordable_passes(scheduler);
    uint64_t time_ms = scheduler->clock.latest_ms;
    for (size_t pass = 0; time_ms <= LAST_REAL_TIME_MS; pass++) {
        end_jobs(scheduler, time_ms);
        lattice__sched_advance(scheduler, time_ms);
        lattice__sched_run_pass(scheduler, pass < passes ? QUICK_PASS : THOROUGH_PASS);
        if (job->state == JOB_RUNNING || scheduler->journal.failed)
            return time_ms;
        if (pass == passes)
            return find_reserved_start(&scheduler->plan, job);

        /* A second look seldom starts anything, so those get only a part of the passes. */
        if (pass > passes / 4)
            scheduler->clock.recheck_ms = UINT64_MAX;
        const struct entry *first = lattice__timeline_first(scheduler->running);
        uint64_t next_ms = lattice_scheduler_get_deadline_ms(scheduler);
        time_ms = GREATER(time_ms, first ? LESSER(next_ms, first->time_ms) : next_ms);
    }
    return UINT64_MAX;
}

lattice_status lattice__sched_forecast_start(lattice_scheduler *scheduler, const struct job *job,
                                             uint64_t *start_ms, lattice_error *error)
{
    struct layout *layout = &scheduler->layout;
    OWNED(lattice_free)
    uint64_t *available = lattice__memdup(layout->available, layout->words * sizeof(*available));
    if (!available)
        return lattice__fail_nomem(error);
    struct clock clock = scheduler->clock;
    set_available(layout, layout->usable);
    *start_ms = run_on(scheduler, job);
    set_available(layout, available);
    return lattice__sched_give_up(scheduler, clock, error);
}
