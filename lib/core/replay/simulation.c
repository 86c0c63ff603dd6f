/* The events of a replay. The scheduler hears of each as a server would, and of nothing sooner. */
#include "core/replay/simulation.h"

#include <math.h>

#include "base/error.h"
#include "base/memory.h"
#include "core/replay/incidents.h"

enum {
    STEPS_BETWEEN_REPORTS = 512
};

/* A scheduler with nothing to wait for but its own deadlines is given up on after this long. */
#define LONGEST_STANDSTILL_MS (30 * DAY_MS)
/* Far from where sums of times would wrap. */
#define END_OF_TIME_MS (10 * LATEST_MS)

uint64_t lattice__sim_id(const struct lattice__simulation *sim, const struct lattice__sim_job *job)
{
    return (uint64_t)(job - sim->jobs) + 1;
}

/* The scheduler expects these jobs to leave when they do. */
static bool leaves_as_planned(const struct lattice__sim_job *job)
{
    return job->state == SIM_STOPPING || job->due_ms - job->start_ms == job->time_limit_ms;
}

static bool leaves_sooner(const void *a, const void *b)
{
    const struct lattice__sim_job *first = a, *second = b;
    if (first->due_ms != second->due_ms)
        return first->due_ms < second->due_ms;
    if (leaves_as_planned(first) != leaves_as_planned(second))
        return leaves_as_planned(first);
    return first < second;
}

void lattice__sim_push(struct lattice__heap *heap, void *item)
{
    size_t at = heap->count++;
    for (; at > 0 && heap->comes_before(item, heap->items[(at - 1) / 2]); at = (at - 1) / 2)
        heap->items[at] = heap->items[(at - 1) / 2];
    heap->items[at] = item;
}

static bool is_shared(const struct lattice__sim_job *job)
{
    return job->vcluster->settings.flags & LATTICE_VCLUSTER_SHARED &&
           !(job->entry->job.flags & LATTICE_TRACE_JOB_EXCLUSIVE);
}

/* The largest part of any of a node's resources. */
static double part_of_node(const lattice_trace_job *job, const lattice_scheduler_node *node)
{
    double part = node->cpus ? GREATER(job->cpus, 1) / (double)node->cpus : 1;
    if (node->gpu_count)
        part = fmax(part, job->gpus / (double)node->gpu_count);
    if (node->memory_bytes)
        part = fmax(part, (double)job->memory_bytes / (double)node->memory_bytes);
    return fmin(part, 1);
}

static lattice_status submit(struct lattice__simulation *sim, struct lattice__sim_job *job,
                             lattice_error *error)
{
    const lattice_trace_job *given = &job->entry->job;
    const struct lattice__machine *machine = &sim->trace->inventory.machine;
    lattice_scheduler_job request = {
        .size = sizeof(request),
        .id = lattice__sim_id(sim, job),
        .tenant = given->tenant,
        .user = given->user,
        .vcluster = job->vcluster->settings.name,
        .submit_time_ms = given->submit_time_ms,
        .time_limit_ms = job->time_limit_ms,
        .min_nodes = given->nodes,
        .priority_class = given->priority_class,
        .checkpoint_ms = job->checkpoint_ms,
    };
    if (given->flags & LATTICE_TRACE_JOB_EXCLUSIVE)
        request.flags |= LATTICE_SCHEDULER_JOB_EXCLUSIVE;
    if (given->flags & LATTICE_TRACE_JOB_NO_PREEMPT)
        request.flags |= LATTICE_SCHEDULER_JOB_NO_PREEMPT;
    if (!machine->is_plain) {
        request.gpu_type = given->gpu_type;
        request.memory_bytes = given->memory_bytes;
        request.cpus = given->cpus;
        request.gpus = given->gpus;
    }

    lattice_error cause;
    lattice_status status = lattice_scheduler_check_job(sim->scheduler, &request, &cause);
    if (status == LATTICE_ERR_NOMEM)
        return lattice__fail_nomem(error);
    if (status != LATTICE_OK) {
        enum lattice__skip skip =
            status == LATTICE_ERR_STATE ? SKIP_CLAIM_REFUSED : SKIP_DOES_NOT_FIT;
        if (sim->skipped[skip]++ == 0)
            lattice__replay_note(sim->replay, "Job %.40s was refused: %s.", given->id,
                                 cause.message);
        job->state = SIM_SKIPPED;
        sim->done++;
        return LATTICE_OK;
    }
    TRY(lattice_scheduler_add_job(sim->scheduler, &request, error));
    job->nodes = given->nodes * (is_shared(job) ? part_of_node(given, &machine->nodes[0]) : 1);
    job->queued_ms = given->submit_time_ms;
    job->state = SIM_WAITING;
    lattice__meter_count(&sim->meter, job, 1);
    return LATTICE_OK;
}

/* Looking up every node of every job would take longer than the scheduler does. */
static void survey_nodes(const struct lattice__simulation *sim, struct lattice__sim_job *job,
                         const lattice_placement *placement)
{
    const lattice_trace_job *given = &job->entry->job;
    const struct lattice__machine *machine = &sim->trace->inventory.machine;
    bool shares = is_shared(job);
    job->nodes = (double)placement->node_count;
    job->gpus = job->nodes * given->gpus;
    if (!shares && !sim->has_gpus && !job->placement)
        return;

    double nodes = 0, gpus = 0;
    for (size_t i = 0; i < placement->node_count; i++) {
        size_t index = lattice__machine_find(machine, placement->nodes[i]);
        nodes += shares ? part_of_node(given, &machine->nodes[index]) : 1;
        gpus += machine->nodes[index].gpu_count;
        if (job->placement)
            job->placement[i] = (uint32_t)index;
    }
    job->nodes = nodes;
    if (sim->has_gpus && !shares)
        job->gpus = gpus;
}

static lattice_status start_jobs(struct lattice__simulation *sim,
                                 const lattice_placement *placements, size_t count,
                                 lattice_error *error)
{
    uint64_t now_ms = sim->meter.now_ms;
    for (size_t i = 0; i < count; i++) {
        struct lattice__sim_job *job = &sim->jobs[placements[i].job_id - 1];
        if ((sim->fault_count || sim->incidents) &&
            !(job->placement = lattice__calloc(placements[i].node_count, sizeof(uint32_t))))
            return lattice__fail_nomem(error);
        lattice__meter_count(&sim->meter, job, -1);
        survey_nodes(sim, job, &placements[i]);
        job->state = SIM_RUNNING;
        job->wait_ms += now_ms - job->queued_ms;
        job->start_ms = now_ms;
        job->due_ms = now_ms + job->run_ms - job->saved_ms;
        lattice__sim_push(&sim->running, job);
        if (sim->incidents)
            TRY(lattice__incidents_on_start(sim, job, error));
    }
    while (sim->oldest_waiting < sim->submitted &&
           sim->jobs[sim->oldest_waiting].state != SIM_WAITING)
        sim->oldest_waiting++;
    for (size_t i = 0; i < count; i++) {
        struct lattice__sim_job *job = &sim->jobs[placements[i].job_id - 1];
        job->is_backfilled = job > &sim->jobs[sim->oldest_waiting];
        lattice__meter_count(&sim->meter, job, 1);
    }
    return LATTICE_OK;
}

void lattice__sim_stop(const struct lattice__simulation *sim, struct lattice__sim_job *job,
                       uint64_t after_ms, bool is_saved)
{
    uint64_t every_ms = sim->incidents ? sim->trace->assumptions.checkpoint_every_ms : 0;
    /* One that was stopping already has done no work since. */
    uint64_t done_ms = job->state == SIM_STOPPING && !is_saved ? job->saving_ms
                                                               : sim->meter.now_ms - job->start_ms;
    job->saving_ms = is_saved ? done_ms : every_ms ? done_ms - done_ms % every_ms : 0;
    job->state = SIM_STOPPING;
    job->due_ms = sim->meter.now_ms + after_ms;
}

lattice_status lattice__sim_update_avoided(struct lattice__simulation *sim,
                                           const struct lattice__sim_job *job, lattice_error *error)
{
    lattice_scheduler_job update = {
        .size = sizeof(update),
        .id = lattice__sim_id(sim, job),
        .time_limit_ms = job->time_limit_ms,
        .priority_class = job->entry->job.priority_class,
        .avoided_nodes = job->avoided,
    };
    return lattice_scheduler_update_job(sim->scheduler, &update, error);
}

/* A job that cannot checkpoint dies of the signal at once. One that is too slow is killed. */
static void preempt(struct lattice__simulation *sim, struct lattice__sim_job *job)
{
    uint64_t now_ms = sim->meter.now_ms, timeout_ms = sim->options.checkpoint_timeout_ms;
    bool is_saved = job->checkpoint_ms > 0 && job->checkpoint_ms <= timeout_ms;
    if (job->due_ms == now_ms)
        return;
    sim->preemptions++;
    sim->checkpoints += job->checkpoint_ms > 0;
    sim->late_checkpoints += job->checkpoint_ms > timeout_ms;
    lattice__sim_stop(sim, job, LESSER(job->checkpoint_ms, timeout_ms), is_saved);
}

static lattice_status leave_nodes(struct lattice__simulation *sim, struct lattice__sim_job *job,
                                  lattice_error *error)
{
    uint64_t held_ms = job->due_ms - job->start_ms;
    lattice__meter_count(&sim->meter, job, -1);
    lattice_status status =
        sim->incidents ? lattice__incidents_on_leave(sim, job, error) : LATTICE_OK;
    lattice_free(MOVE(job->placement));
    TRY(status);
    job->tenant->used += job->nodes * (double)held_ms;
    if (job->state == SIM_RUNNING) {
        job->state = SIM_FINISHED;
        sim->done++;
        TRY(lattice_scheduler_remove_job(sim->scheduler, lattice__sim_id(sim, job), error));
        return lattice_scheduler_add_run_time(sim->scheduler, job->entry->job.tenant,
                                              job->entry->job.user, job->run_ms, error);
    }
    sim->lost_node_ms += job->nodes * (double)(held_ms - job->saving_ms);
    job->saved_ms += job->saving_ms;
    job->requeues++;
    job->queued_ms = job->due_ms;
    job->state = SIM_WAITING;
    lattice__meter_count(&sim->meter, job, 1);
    sim->oldest_waiting = LESSER(sim->oldest_waiting, (size_t)(job - sim->jobs));
    return lattice_scheduler_requeue_job(sim->scheduler, lattice__sim_id(sim, job), error);
}

static void kill_jobs_on(struct lattice__simulation *sim, size_t node)
{
    for (size_t i = 0; i < sim->running.count; i++) {
        struct lattice__sim_job *job = sim->running.items[i];
        for (size_t k = 0; job->due_ms > sim->meter.now_ms && k < job->entry->job.nodes; k++) {
            if (job->placement[k] == node) {
                sim->fault_requeues++;
                lattice__sim_stop(sim, job, 0, false);
            }
        }
    }
    lattice__heap_arrange(&sim->running);
}

/* Faults may overlap, and a node is down while it has any. */
static lattice_status apply_fault(struct lattice__simulation *sim,
                                  const struct lattice__sim_fault *fault, lattice_error *error)
{
    const lattice_scheduler_node *node = &sim->trace->inventory.machine.nodes[fault->node];
    uint32_t *open = &sim->open_faults[fault->node];
    sim->node_faults += !fault->is_repair;
    if (fault->is_repair ? --*open > 0 : ++*open > 1)
        return LATTICE_OK;
    double sign = fault->is_repair ? 1 : -1;
    sim->meter.up_nodes += sign;
    sim->meter.up_gpus += sign * node->gpu_count;
    if (!fault->is_repair)
        kill_jobs_on(sim, fault->node);
    return lattice_scheduler_set_availability(
        sim->scheduler, node->name, fault->is_repair ? LATTICE_AVAILABLE : LATTICE_UNAVAILABLE,
        error);
}

static lattice_status report_progress(const struct lattice__simulation *sim, double done,
                                      lattice_error *error)
{
    if (sim->options.progress && !sim->options.progress(done, sim->options.userdata))
        return lattice__fail(error, LATTICE_ERR_CANCELLED, "", "the replay was cancelled");
    return LATTICE_OK;
}

static lattice_status count_step(struct lattice__simulation *sim, uint64_t now_us,
                                 lattice_error *error)
{
    uint64_t interval_us = sim->options.clock ? sim->options.progress_interval_us : 0;
    if (interval_us ? now_us - sim->reported_us < interval_us
                    : sim->steps++ % STEPS_BETWEEN_REPORTS != 0)
        return LATTICE_OK;
    sim->reported_us = now_us;
    return report_progress(sim, (double)sim->done / (double)sim->job_count, error);
}

static lattice_status schedule(struct lattice__simulation *sim, lattice_error *error)
{
    const lattice_replay_options *options = &sim->options;
    const lattice_placement *placements;
    size_t count;
    uint64_t began_us = options->clock ? options->clock(options->userdata) : 0;
    TRY(lattice_scheduler_step(sim->scheduler, sim->meter.now_ms, &placements, &count, error));
    uint64_t took_us = options->clock ? options->clock(options->userdata) - began_us : 0;
    sim->replay->slowest_step_us = GREATER(sim->replay->slowest_step_us, took_us);
    TRY(start_jobs(sim, placements, count, error));

    const lattice_preemption *preemptions;
    count = lattice_scheduler_get_preemptions(sim->scheduler, &preemptions);
    for (size_t i = 0; i < count; i++)
        preempt(sim, &sim->jobs[preemptions[i].job_id - 1]);
    if (count)
        lattice__heap_arrange(&sim->running);
    return count_step(sim, began_us + took_us, error);
}

static uint64_t next_due_ms(const struct lattice__simulation *sim)
{
    return sim->running.count ? ((struct lattice__sim_job *)sim->running.items[0])->due_ms
                              : UINT64_MAX;
}

static uint64_t next_submission_ms(const struct lattice__simulation *sim)
{
    return sim->submitted < sim->job_count ? sim->jobs[sim->submitted].entry->job.submit_time_ms
                                           : UINT64_MAX;
}

static uint64_t next_fault_ms(const struct lattice__simulation *sim)
{
    return sim->next_fault < sim->fault_count ? sim->faults[sim->next_fault].time_ms : UINT64_MAX;
}

/* A trace rounds times to seconds, so the events of one instant really came one after another, and
 * each gets its own step. The published results of EASY depend on this order. */
static lattice_status play_instant(struct lattice__simulation *sim, lattice_error *error)
{
    uint64_t now_ms = sim->meter.now_ms;
    while (next_fault_ms(sim) <= now_ms)
        TRY(apply_fault(sim, &sim->faults[sim->next_fault++], error));
    if (sim->incidents)
        TRY(lattice__incidents_play(sim, error));
    do {
        while (next_due_ms(sim) <= now_ms && leaves_as_planned(sim->running.items[0]))
            TRY(leave_nodes(sim, lattice__heap_pop(&sim->running), error));
        if (next_due_ms(sim) <= now_ms)
            TRY(leave_nodes(sim, lattice__heap_pop(&sim->running), error));
        else if (next_submission_ms(sim) <= now_ms)
            TRY(submit(sim, &sim->jobs[sim->submitted++], error));
        if (sim->incidents)
            TRY(lattice__incidents_play(sim, error));
        TRY(schedule(sim, error));
    } while (next_due_ms(sim) <= now_ms || next_submission_ms(sim) <= now_ms);
    return LATTICE_OK;
}

static lattice_status play(struct lattice__simulation *sim, lattice_error *error)
{
    uint64_t last_event_ms = sim->meter.now_ms;
    while (sim->done < sim->job_count) {
        uint64_t event_ms = LESSER(next_due_ms(sim), next_submission_ms(sim));
        event_ms = LESSER(event_ms, next_fault_ms(sim));
        if (sim->incidents)
            event_ms = LESSER(event_ms, lattice__incidents_next_ms(sim->incidents));
        uint64_t deadline_ms = lattice_scheduler_get_deadline_ms(sim->scheduler);
        if (sim->meter.waiting_jobs == 0)
            deadline_ms = UINT64_MAX;
        if (event_ms == UINT64_MAX && deadline_ms > last_event_ms + LONGEST_STANDSTILL_MS)
            break;
        if (event_ms != UINT64_MAX && event_ms > END_OF_TIME_MS)
            return lattice__fail(error, LATTICE_ERR_INVALID, "Check the unit of the run times.",
                                 "the jobs of %s would run for more than 30,000 years",
                                 sim->trace->name);
        /* One absurd run time would otherwise cost a step for every few minutes of it. */
        uint64_t still_ms = sim->meter.now_ms - last_event_ms;
        if (still_ms > LONGEST_STANDSTILL_MS)
            deadline_ms = GREATER(deadline_ms, sim->meter.now_ms + still_ms);
        if (event_ms <= deadline_ms)
            last_event_ms = event_ms;
        deadline_ms = GREATER(deadline_ms, sim->meter.now_ms + 1);
        lattice__meter_advance(&sim->meter, LESSER(event_ms, deadline_ms));
        TRY(play_instant(sim, error));
    }
    sim->skipped[SKIP_NEVER_PLACED] = sim->job_count - sim->done;
    return report_progress(sim, 1, error);
}

lattice_status lattice_replay_run(const lattice_trace *trace, const lattice_replay_options *options,
                                  lattice_replay **out, lattice_error *error)
{
    OWNED(lattice__simulation_free)
    struct lattice__simulation *sim = lattice__calloc(1, sizeof(*sim));
    if (!sim)
        return lattice__fail_nomem(error);
    sim->trace = trace;
    sim->running.comes_before = leaves_sooner;
    TRY(lattice__simulation_prepare(sim, options, error));
    TRY(play(sim, error));
    TRY(lattice__simulation_conclude(sim, error));
    *out = MOVE(sim->replay);
    return LATTICE_OK;
}
