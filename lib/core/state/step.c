#include <inttypes.h>
#include <string.h>

#include <lattice/hostlist.h>

#include "core/state/apply.h"

enum {
    /* These keep an allocation's view, and its entry in the ledger, well within a message. */
    MOST_RUNNING_BYTES = 2 << 20,
    MOST_ENDED_BYTES = 128 << 10,
    FIXED_STEP_BYTES = 128,
    LARGEST_EXIT_CODE = 255,
};

/* Its place among the job's steps, or their count. */
static size_t place_of(const struct lattice__allocation *job, uint32_t number)
{
    size_t low = 0, high = job->kept_step_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (job->steps[middle]->step->number == number)
            return middle;
        if (job->steps[middle]->step->number < number)
            low = middle + 1;
        else
            high = middle;
    }
    return job->kept_step_count;
}

PB(StoredStep) *lattice__job_step(const struct lattice__allocation *job, uint32_t number)
{
    size_t place = job ? place_of(job, number) : 0;
    return job && place < job->kept_step_count ? job->steps[place] : NULL;
}

PB(StoredStep) *lattice__job_running_step(const struct lattice__allocation *job,
                                          const PB(StepId) *id)
{
    PB(StoredStep) *step = lattice__job_step(job, id->step);
    return step && job->attempt == id->attempt && lattice__step_runs(step) ? step : NULL;
}

lattice_status lattice__job_find_step(const struct lattice__allocation *job, uint32_t number,
                                      const PB(StoredStep) **step, lattice_error *error)
{
    *step = lattice__job_step(job, number);
    if (*step)
        return LATTICE_OK;
    return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "`lattice status ID` lists its steps.",
                         "job %" PRIu64 " %s step %u", job->id,
                         number < job->step_count ? "no longer has" : "has no", number);
}

PB(StepId) lattice__step_id(const struct lattice__allocation *job, const PB(StoredStep) *step)
{
    PB(StepId) id = PB_INIT(STEP_ID);
    id.allocation = job->id;
    id.attempt = job->attempt;
    id.step = step->step->number;
    return id;
}

const PB(Step) *lattice__job_starved_step(const struct lattice__allocation *job)
{
    for (size_t i = job->kept_step_count; i-- > 0;) {
        const PB(Step) *step = job->steps[i]->step;
        if (step->out_of_memory && step->start_time_ms >= job->start_time_ms)
            return step;
    }
    return NULL;
}

PB(StepEnd) lattice__step_end(const PB(StoredStep) *step)
{
    PB(StepEnd) end = PB_INIT(STEP_END);
    end.state = step->step->state;
    /* One that went with its attempt has none, and did not succeed. */
    end.exit_code = step->step->has_exit_code_case ? step->step->exit_code : 1;
    end.signal = step->step->signal;
    end.message = step->step->message;
    end.has_rank_case = step->has_rank_case ? PB_HAS(STEP_END, RANK) : 0;
    end.rank = step->rank;
    end.timed_out = step->step->timed_out;
    end.out_of_memory = step->step->out_of_memory;
    end.left_processes = step->left_processes;
    end.usage = step->step->usage;
    return end;
}

/* About its packed size, which would take far longer to work out. */
static size_t weigh(const PB(StoredStep) *stored)
{
    const PB(Step) *step = stored->step;
    return FIXED_STEP_BYTES + strlen(step->name) + strlen(step->nodelist) + strlen(step->message) +
           sizeof(uint32_t) * (stored->n_nodes + stored->n_gpu_counts + stored->n_gpus);
}

lattice_status lattice__job_check_takes_steps(const struct lattice__allocation *job,
                                              lattice_error *error)
{
    if (lattice__allocation_has_ended(job))
        return lattice__refuse_ended(job, error);
    if (!lattice__allocation_runs(job))
        return lattice__fail(error, LATTICE_ERR_STATE, "`lattice why` says what it waits for.",
                             "job %" PRIu64 " is not running yet", job->id);
    /* It may need a step to write its checkpoint. */
    return lattice__job_stops_after_checkpoint(job) ? LATTICE_OK
                                                    : lattice__job_check_goes_on(job, error);
}

bool lattice__job_has_room_for_step(const struct lattice__allocation *job,
                                    const PB(StoredStep) *step, PB(StoredStep) *const *proposed,
                                    size_t proposed_count)
{
    size_t count = proposed_count, bytes = weigh(step);
    for (size_t i = 0; i < proposed_count; i++)
        bytes += weigh(proposed[i]);
    for (size_t i = 0; i < job->kept_step_count; i++) {
        if (lattice__step_runs(job->steps[i])) {
            count++;
            bytes += weigh(job->steps[i]);
        }
    }
    return !count || (count < LATTICE__MOST_RUNNING_STEPS && bytes <= MOST_RUNNING_BYTES);
}

static bool is_whole(const PB(StoredStep) *step, size_t node_count)
{
    if (!step || !step->step || step->root >= node_count || step->n_tasks != step->n_nodes ||
        (step->n_gpu_counts && step->n_gpu_counts != step->n_nodes) ||
        (lattice__step_runs(step) && !step->n_nodes))
        return false;
    uint64_t gpus = 0;
    for (size_t i = 0; i < step->n_nodes; i++) {
        if (step->nodes[i] >= node_count)
            return false;
        gpus += step->n_gpu_counts ? step->gpu_counts[i] : 0;
    }
    return gpus == step->n_gpus;
}

bool lattice__steps_are_whole(const PB(StoredAllocation) *stored)
{
    for (size_t i = 0; i < stored->n_steps; i++) {
        if (!is_whole(stored->steps[i], stored->n_nodes) ||
            (i && stored->steps[i]->step->number <= stored->steps[i - 1]->step->number))
            return false;
    }
    return true;
}

/* Takes `step`, and has room for it. */
static void append(struct lattice__records *records, struct lattice__allocation *job,
                   PB(StoredStep) *step)
{
    job->steps[job->kept_step_count++] = step;
    records->stored_bytes += weigh(step);
}

static void release(struct lattice__records *records, PB(StoredStep) *step)
{
    records->stored_bytes -= weigh(step);
    lattice__message_free(step);
}

bool lattice__steps_restore(struct lattice__records *records, struct lattice__allocation *job,
                            const PB(StoredAllocation) *stored)
{
    if (stored->n_steps && !(job->steps = lattice__calloc(stored->n_steps, sizeof(void *))))
        return false;
    for (size_t i = 0; i < stored->n_steps; i++) {
        PB(StoredStep) *step = lattice__message_clone(stored->steps[i]);
        if (!step)
            return false;
        append(records, job, step);
    }
    return true;
}

void lattice__steps_free(struct lattice__records *records, struct lattice__allocation *job)
{
    while (job->kept_step_count)
        release(records, job->steps[--job->kept_step_count]);
    lattice_free(MOVE(job->steps));
}

/* A step has its nodes by their places in the job's list, which move up when a replica leaves. */
static lattice_status check_places(const struct lattice__allocation *job,
                                   const PB(StoredStep) *step, lattice_error *error)
{
    if (!job->scaling || !step || !step->step || !*step->step->nodelist)
        return LATTICE_OK;
    OWNED(lattice_free) char **names = NULL;
    size_t count;
    TRY(lattice_hostlist_expand(step->step->nodelist, &names, &count, error));
    for (size_t i = 0; i < LESSER(count, step->n_nodes); i++) {
        if (step->nodes[i] >= job->node_count || strcmp(job->nodes[step->nodes[i]], names[i]) != 0)
            return lattice__fail(error, LATTICE_ERR_STATE, "Launch it again.",
                                 "the nodes of job %" PRIu64 " changed while the step was laid out",
                                 job->id);
    }
    return LATTICE_OK;
}

lattice_status lattice__apply_start_step(lattice_state *state, const PB(StartStep) *start,
                                         uint64_t time_ms, uint64_t *result, lattice_error *error)
{
    struct lattice__allocation *job;
    TRY(lattice__state_find_allocation(state, start->id, &job, error));
    TRY(lattice__job_check_takes_steps(job, error));
    if (job->attempt != start->attempt)
        return lattice__fail(error, LATTICE_ERR_STATE, "Launch it again.",
                             "job %" PRIu64 " is not in attempt %u", job->id, start->attempt);
    TRY(check_places(job, start->step, error));
    if (!is_whole(start->step, job->node_count) || !start->step->n_nodes)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "the step is not on the job's nodes");
    if (job->step_count == UINT32_MAX || !lattice__job_has_room_for_step(job, start->step, NULL, 0))
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Launch it when another has ended.",
                             "job %" PRIu64 " has too many steps", job->id);

    OWNED(lattice__message_free) PB(StoredStep) *step = lattice__message_clone(start->step);
    PB(StoredStep) **steps =
        step ? lattice__realloc(job->steps, job->kept_step_count + 1, sizeof(void *)) : NULL;
    if (!steps)
        return lattice__fail_nomem(error);
    job->steps = steps;
    step->step->number = job->step_count++;
    step->step->state = PB_ENUM(ALLOCATION_STATE, RUNNING);
    step->step->start_time_ms = time_ms;
    *result = lattice__step_result(job->id, step->step->number);
    append(state->records, job, MOVE(step));
    lattice__emit(state, LATTICE_EVENT_STEP_STARTED, job->id, NULL);
    return LATTICE_OK;
}

static lattice_status find_running(const lattice_state *state, const PB(StepId) *id,
                                   struct lattice__allocation **job, PB(StoredStep) **step,
                                   lattice_error *error)
{
    if (!id)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "the command names no step");
    *job = lattice__state_allocation(state, id->allocation);
    *step = lattice__job_running_step(*job, id);
    if (!*step)
        return lattice__fail(error, LATTICE_ERR_STATE, "",
                             "step %u of job %" PRIu64 " is not running", id->step, id->allocation);
    return LATTICE_OK;
}

/* `changed` may borrow from the step that it replaces. */
static lattice_status replace(struct lattice__records *records, struct lattice__allocation *job,
                              const PB(StoredStep) *changed, lattice_error *error)
{
    PB(StoredStep) *kept = lattice__message_clone(changed);
    if (!kept)
        return lattice__fail_nomem(error);
    PB(StoredStep) **place = &job->steps[place_of(job, kept->step->number)];
    release(records, *place);
    *place = kept;
    records->stored_bytes += weigh(kept);
    return LATTICE_OK;
}

lattice_status lattice__apply_step_launched(lattice_state *state, const PB(StepReady) *root,
                                            lattice_error *error)
{
    struct lattice__allocation *job;
    PB(StoredStep) *step;
    TRY(find_running(state, root->id, &job, &step, error));
    PB(StoredStep) launched = *step;
    launched.address = root->address;
    launched.port = root->port;
    TRY(replace(state->records, job, &launched, error));
    lattice__emit(state, LATTICE_EVENT_STEP_CHANGED, job->id, NULL);
    return LATTICE_OK;
}

static void conclude(PB(StoredStep) *stored, PB(AllocationState) state, char *message,
                     uint64_t time_ms)
{
    stored->n_nodes = stored->n_tasks = stored->n_gpu_counts = stored->n_gpus = 0;
    stored->step->state = state;
    stored->step->message = message;
    stored->step->end_time_ms = GREATER(time_ms, stored->step->start_time_ms);
}

/* Drops the step that ended first, if there are too many and it is not the only one. */
static bool drop_one(struct lattice__records *records, struct lattice__allocation *job)
{
    size_t count = 0, bytes = 0, first = 0;
    for (size_t i = 0; i < job->kept_step_count; i++) {
        if (lattice__step_runs(job->steps[i]))
            continue;
        bytes += weigh(job->steps[i]);
        if (!count++ || job->steps[i]->step->end_time_ms < job->steps[first]->step->end_time_ms)
            first = i;
    }
    if (count < 2 || (count <= LATTICE__MOST_ENDED_STEPS && bytes <= MOST_ENDED_BYTES))
        return false;
    release(records, job->steps[first]);
    memmove(job->steps + first, job->steps + first + 1,
            (--job->kept_step_count - first) * sizeof(void *));
    return true;
}

static void trim(struct lattice__records *records, struct lattice__allocation *job)
{
    while (drop_one(records, job))
        continue;
}

void lattice__steps_cancel(struct lattice__records *records, struct lattice__allocation *job,
                           uint64_t time_ms)
{
    for (size_t i = 0; i < job->kept_step_count; i++) {
        PB(StoredStep) *step = job->steps[i];
        if (!lattice__step_runs(step))
            continue;
        records->stored_bytes -= weigh(step);
        conclude(step, PB_ENUM(ALLOCATION_STATE, CANCELLED), "its job was stopped", time_ms);
        records->stored_bytes += weigh(step);
    }
    /* Most of them at once, since each drop looks at all that are left. */
    size_t surplus = job->kept_step_count - LESSER(job->kept_step_count, LATTICE__MOST_ENDED_STEPS);
    for (size_t i = 0; i < surplus; i++)
        release(records, job->steps[i]);
    job->kept_step_count -= (uint32_t)surplus;
    if (surplus)
        memmove(job->steps, job->steps + surplus, job->kept_step_count * sizeof(void *));
    trim(records, job);
}

void lattice__steps_lose_node(lattice_state *state, struct lattice__allocation *job, uint32_t index,
                              uint64_t time_ms)
{
    bool has_ended_any = false;
    for (size_t i = 0; i < job->kept_step_count; i++) {
        PB(StoredStep) *step = job->steps[i];
        bool was_there = false;
        for (size_t j = 0; j < step->n_nodes; j++) {
            was_there |= step->nodes[j] == index;
            step->nodes[j] -= step->nodes[j] >= index;
        }
        step->root -= step->root >= index;
        if (!was_there || !lattice__step_runs(step))
            continue;
        state->records->stored_bytes -= weigh(step);
        conclude(step, PB_ENUM(ALLOCATION_STATE, CANCELLED), "one of its nodes left the job",
                 time_ms);
        state->records->stored_bytes += weigh(step);
        has_ended_any = true;
    }
    if (has_ended_any)
        lattice__emit(state, LATTICE_EVENT_STEP_CHANGED, job->id, NULL);
    trim(state->records, job);
}

static void stop_session(lattice_state *state, struct lattice__allocation *job, int32_t exit_code,
                         uint32_t signal)
{
    job->exit_code = exit_code;
    job->signal = signal;
    lattice__job_stop(state, job, PB_ENUM(CAUSE, SESSION_ENDED));
}

static bool is_exit_code(int32_t code)
{
    return code >= 0 && code <= LARGEST_EXIT_CODE;
}

lattice_status lattice__apply_end_step(lattice_state *state, const PB(StepReport) *report,
                                       uint64_t time_ms, lattice_error *error)
{
    struct lattice__allocation *job;
    PB(StoredStep) *running;
    TRY(find_running(state, report->id, &job, &running, error));
    const PB(StepEnd) *end = report->end;
    if (!end || !lattice__step_can_end_as(end->state) || !is_exit_code(end->exit_code) ||
        strlen(end->message) > LATTICE__LONGEST_STEP_MESSAGE)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "a step cannot end like this");

    PB(StoredStep) stored = *running;
    PB(Step) step = *running->step;
    stored.step = &step;
    conclude(&stored, end->state, end->message, time_ms);
    stored.has_rank_case = end->has_rank_case ? PB_HAS(STORED_STEP, RANK) : 0;
    stored.rank = end->rank;
    stored.left_processes = end->left_processes;
    step.has_exit_code_case = PB_HAS(STEP, EXIT_CODE);
    step.exit_code = end->exit_code;
    step.signal = end->signal;
    step.timed_out = end->timed_out;
    step.out_of_memory = end->out_of_memory;
    step.usage = end->usage;
    TRY(replace(state->records, job, &stored, error));
    lattice__emit(state, LATTICE_EVENT_STEP_CHANGED, job->id, NULL);
    trim(state->records, job);
    if (stored.ends_session && job->submission->spec->session && !end->left_processes &&
        !job->cause)
        stop_session(state, job, end->exit_code, end->signal);
    return LATTICE_OK;
}

lattice_status lattice__apply_end_session(lattice_state *state, const PB(EndSession) *end,
                                          uint64_t time_ms, lattice_error *error)
{
    struct lattice__allocation *job;
    TRY(lattice__state_find_allocation(state, end->id, &job, error));
    if (!job->submission->spec->session)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Cancel it instead.",
                             "job %" PRIu64 " is not a session", job->id);
    if (!is_exit_code(end->exit_code))
        return lattice__fail(error, LATTICE_ERR_INVALID, "It must be from 0 to 255.",
                             "the exit code cannot be %d", end->exit_code);
    if (!lattice__allocation_runs(job))
        return lattice__jobs_cancel(state, (struct lattice__jobs){ &job, 1 }, end->user, time_ms,
                                    error);
    if (!job->cause || job->cause == PB_ENUM(CAUSE, PREEMPTED))
        stop_session(state, job, end->exit_code, 0);
    else if (!lattice__session_was_ended(job))
        job->exit_code = end->exit_code; /* It keeps the reason for which it is being stopped. */
    return LATTICE_OK;
}
