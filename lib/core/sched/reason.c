/* Why a job waits, in a word. A step records nothing: a query makes a thorough pass, notes what it
 * found, and undoes it. */
#include "base/error.h"
#include "base/memory.h"
#include "core/sched/decide.h"

static const char *const reason_names[] = {
    [LATTICE_WAIT_NONE] = "none",
    [LATTICE_WAIT_HELD] = "held",
    [LATTICE_WAIT_BEGIN_TIME] = "begin_time",
    [LATTICE_WAIT_NEVER_FITS] = "never_fits",
    [LATTICE_WAIT_QUOTA] = "quota",
    [LATTICE_WAIT_NODES_UNAVAILABLE] = "nodes_unavailable",
    [LATTICE_WAIT_RESOURCES] = "resources",
    [LATTICE_WAIT_PRIORITY] = "priority",
    [LATTICE_WAIT_USER_LIMIT] = "user_limit",
    [LATTICE_WAIT_BURST] = "burst",
    [LATTICE_WAIT_POWER] = "power",
    [LATTICE_WAIT_STORAGE] = "storage",
    [LATTICE_WAIT_BOOKING] = "booking",
    [LATTICE_WAIT_PREEMPTING] = "preempting",
    [LATTICE_WAIT_TOPOLOGY] = "topology",
    [LATTICE_WAIT_CONFORMANCE] = "conformance",
};

const char *lattice_wait_reason_name(lattice_wait_reason reason)
{
    return (size_t)reason < ARRAY_LENGTH(reason_names) ? reason_names[reason] : "unknown";
}

lattice_wait_reason lattice__sched_read_verdict(const struct job *job)
{
    static const lattice_wait_reason by_state[JOB_ENDED + 1] = {
        [JOB_HELD] = LATTICE_WAIT_HELD,
        [JOB_DEFERRED] = LATTICE_WAIT_BEGIN_TIME,
        [JOB_OWED] = LATTICE_WAIT_PREEMPTING,
    };
    return job->state == JOB_READY ? job->queue->verdict : by_state[job->state];
}

static lattice_status rehearse(lattice_scheduler *scheduler, lattice_error *error)
{
    TRY(lattice__sched_prepare(scheduler, error));
    if (scheduler->rehearsed_revision == scheduler->revision)
        return LATTICE_OK;
    struct clock clock = scheduler->clock;
    lattice__sched_run_pass(scheduler, THOROUGH_PASS);
    for (size_t i = 0; i < scheduler->journal.count; i++) {
        struct job *job = scheduler->journal.changes[i].job;
        job->rehearsed_in = scheduler->pass;
        job->rehearsed_reason = lattice__sched_read_verdict(job);
    }
    TRY(lattice__sched_give_up(scheduler, clock, error));
    scheduler->rehearsed_revision = scheduler->revision;
    return LATTICE_OK;
}

static bool is_in_contention(const struct job *job)
{
    return job->state == JOB_READY || job->state == JOB_OWED;
}

lattice_status lattice_scheduler_get_reason(lattice_scheduler *scheduler, uint64_t id,
                                            lattice_wait_reason *reason, lattice_error *error)
{
    struct job *job;
    TRY(lattice__sched_find_job(scheduler, id, &job, error));
    if (is_in_contention(job))
        TRY(rehearse(scheduler, error));
    bool would_move = is_in_contention(job) && job->rehearsed_in == scheduler->pass;
    *reason = would_move ? job->rehearsed_reason : lattice__sched_read_verdict(job);
    return LATTICE_OK;
}

/* Describes the nodes in the layout's `chosen`. */
static lattice_status describe(lattice_scheduler *scheduler, uint64_t start_ms,
                               lattice_reservation *description, lattice_error *error)
{
    const struct layout *layout = &scheduler->layout;
    OWNED(lattice_free) struct holding *nodes = lattice__holding_new(layout->chosen, layout->words);
    if (!nodes || !RESERVE(scheduler->reserved_names, scheduler->reserved_name_capacity,
                           nodes->node_count + 1))
        return lattice__fail_nomem(error);
    lattice__holding_list(nodes, layout, scheduler->reserved_names);
    *description = (lattice_reservation){ start_ms == OPEN_ENDED_MS ? UINT64_MAX : start_ms,
                                          scheduler->reserved_names, nodes->node_count };
    return LATTICE_OK;
}

lattice_status lattice_scheduler_get_reservation(lattice_scheduler *scheduler, uint64_t id,
                                                 lattice_reservation *reservation,
                                                 lattice_error *error)
{
    struct layout *layout = &scheduler->layout;
    struct job *job;
    TRY(lattice__sched_find_job(scheduler, id, &job, error));
    if (is_in_contention(job))
        TRY(rehearse(scheduler, error));
    for (size_t i = 0; is_in_contention(job) && i < scheduler->plan.count; i++) {
        const struct reservation *each = &scheduler->plan.reservations[i];
        if (each->job == job) {
            lattice__sched_choose_reserved(scheduler, each);
            return describe(scheduler, each->start_ms, reservation, error);
        }
    }
    if (job->state == JOB_OWED && job->status.nodes->node_count) {
        lattice__bitset_empty(layout->chosen, layout->words);
        lattice__holding_add_to(job->status.nodes, layout->chosen);
        return describe(scheduler, scheduler->clock.latest_ms, reservation, error);
    }
    *reservation = (lattice_reservation){ 0 };
    return LATTICE_OK;
}

lattice_status lattice_scheduler_get_score(lattice_scheduler *scheduler, uint64_t id,
                                           lattice_cost_score *score, lattice_error *error)
{
    struct job *job;
    TRY(lattice__sched_find_job(scheduler, id, &job, error));
    TRY(lattice__sched_prepare(scheduler, error));
    if (!lattice__sched_bind_queue(scheduler, job->queue))
        return lattice__fail_nomem(error);
    if (scheduler->weighed_revision != scheduler->revision)
        lattice__sched_weigh_tenants(scheduler);
    scheduler->weighed_revision = scheduler->revision;
    lattice__sched_score_job(scheduler, job, score);
    return LATTICE_OK;
}
