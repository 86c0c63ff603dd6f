/* What change would start a job. Each is tried in a pass that is then undone, so none is a guess.
 */
#include "base/error.h"
#include "core/sched/decide.h"

#define SECOND_MS UINT64_C(1000)
#define LONGEST_ADVISED_MS (365 * DAY_MS)

/* In looks at a queue or at a word of a set of nodes: about a tenth of a second. */
enum {
    AFFORDABLE_WORK = 1 << 20,
    LEAST_WORK_OF_A_PASS = 64,
};

struct adviser {
    lattice_scheduler *scheduler;
    struct job *job;
    size_t passes_left; /* For narrowing down a value. Each kind is always tried once. */
};

size_t lattice__sched_count_affordable_passes(const lattice_scheduler *scheduler)
{
    size_t running = scheduler->jobs.count - scheduler->ready_count;
    return AFFORDABLE_WORK /
           (scheduler->queues.count + running / 4 + scheduler->layout.words + LEAST_WORK_OF_A_PASS);
}

lattice_status lattice__sched_try_step(lattice_scheduler *scheduler, const struct job *job,
                                       uint64_t now_ms, bool *would_go, lattice_error *error)
{
    TRY(lattice__sched_prepare(scheduler, error));
    struct clock clock = scheduler->clock;
    lattice__sched_advance(scheduler, now_ms);
    lattice__sched_run_pass(scheduler, QUICK_PASS);
    *would_go = job->state == JOB_RUNNING || job->state == JOB_OWED;
    return lattice__sched_give_up(scheduler, clock, error);
}

static lattice_scheduler_job follow(const struct queue *queue, lattice_advice advice)
{
    lattice_scheduler_job request = queue->request;
    switch (advice.kind) {
    case LATTICE_ADVICE_TIME_LIMIT:
        request.time_limit_ms = advice.value;
        break;
    case LATTICE_ADVICE_NODES:
        request.min_nodes = request.max_nodes = (uint32_t)advice.value;
        break;
    case LATTICE_ADVICE_CLASS:
        request.priority_class = (uint32_t)advice.value;
        break;
    case LATTICE_ADVICE_NOT_TIGHT:
        request.flags &= ~(uint64_t)LATTICE_SCHEDULER_JOB_TIGHT;
        break;
    case LATTICE_ADVICE_PREEMPTIBLE:
        request.flags &= ~(uint64_t)LATTICE_SCHEDULER_JOB_NO_PREEMPT;
        break;
    case LATTICE_ADVICE_GPUS:
        request.gpus = (uint32_t)advice.value;
        break;
    }
    return request;
}

static void move_to(lattice_scheduler *scheduler, struct job *job, struct queue *queue)
{
    lattice__sched_leave(scheduler, job);
    job->queue = queue;
    lattice__sched_enter(scheduler, job);
}

static lattice_status try_advice(struct adviser *adviser, lattice_advice advice, bool *helps,
                                 lattice_error *error)
{
    lattice_scheduler *scheduler = adviser->scheduler;
    struct queue *own = adviser->job->queue, *other;
    lattice_scheduler_job request = follow(own, advice);
    TRY(lattice__sched_open_queue(scheduler, &request, &other, error));
    move_to(scheduler, adviser->job, other);
    lattice_status status =
        lattice__sched_try_step(scheduler, adviser->job, scheduler->clock.latest_ms, helps, error);
    move_to(scheduler, adviser->job, own);
    lattice__sched_close_queue_if_empty(scheduler, other);
    return status;
}

/* If the value `boldest` helps, looks for one that does and is as near to `present` as it can, in
 * multiples of `unit`. */
static lattice_status advise_on(struct adviser *adviser, lattice_advice_kind kind, uint64_t boldest,
                                uint64_t present, uint64_t unit, lattice_error *error)
{
    bool helps;
    TRY(try_advice(adviser, (lattice_advice){ kind, boldest * unit }, &helps, error));
    if (!helps)
        return LATTICE_OK;
    for (; adviser->passes_left && GREATER(boldest, present) - LESSER(boldest, present) > 1;
         adviser->passes_left--) {
        uint64_t middle = (boldest + present) / 2;
        TRY(try_advice(adviser, (lattice_advice){ kind, middle * unit }, &helps, error));
        *(helps ? &boldest : &present) = middle;
    }
    lattice_scheduler *scheduler = adviser->scheduler;
    scheduler->advice[scheduler->explanation.advice_count++] =
        (lattice_advice){ kind, boldest * unit };
    return LATTICE_OK;
}

lattice_status lattice__sched_advise(lattice_scheduler *scheduler, struct job *job,
                                     lattice_error *error)
{
    struct adviser adviser = { scheduler, job, lattice__sched_count_affordable_passes(scheduler) };
    const lattice_scheduler_job *request = &job->queue->request;
    uint64_t limit_ms = request->time_limit_ms ? request->time_limit_ms : ENDLESS_MS;
    uint64_t seconds = (LESSER(limit_ms, LONGEST_ADVISED_MS + 1) + SECOND_MS - 1) / SECOND_MS;
    uint64_t fewest = GREATER(job->queue->required_count, 1);
    /* The highest class may not borrow, so the one below it can help where that does not. */
    uint64_t highest = request->priority_class + 1 < HIGHEST_CLASS && scheduler->homeless
                           ? HIGHEST_CLASS - 1
                           : HIGHEST_CLASS;

    if (seconds > 1)
        TRY(advise_on(&adviser, LATTICE_ADVICE_TIME_LIMIT, 1, seconds, SECOND_MS, error));
    if (request->min_nodes > fewest)
        TRY(advise_on(&adviser, LATTICE_ADVICE_NODES, fewest, request->min_nodes, 1, error));
    if (request->priority_class < highest)
        TRY(advise_on(&adviser, LATTICE_ADVICE_CLASS, highest, request->priority_class, 1, error));
    if (request->flags & LATTICE_SCHEDULER_JOB_TIGHT)
        TRY(advise_on(&adviser, LATTICE_ADVICE_NOT_TIGHT, 0, 0, 1, error));
    if (request->flags & LATTICE_SCHEDULER_JOB_NO_PREEMPT)
        TRY(advise_on(&adviser, LATTICE_ADVICE_PREEMPTIBLE, 0, 0, 1, error));
    if (request->gpus > 1)
        TRY(advise_on(&adviser, LATTICE_ADVICE_GPUS, 1, request->gpus, 1, error));
    return LATTICE_OK;
}
