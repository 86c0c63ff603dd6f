/* A job that is to be stopped after a checkpoint has its cause at once, so that the scheduler
 * counts on its nodes. Only the order to stop waits, for as long as the request is pending. */
#include <inttypes.h>
#include <string.h>

#include "core/state/apply.h"

enum {
    DEFAULT_SIGNAL = 10, /* SIGUSR1, by number so that every replica agrees. */
    LONGEST_PATH_BYTES = 4096,
    LONGEST_MESSAGE_BYTES = 256,
};

bool lattice__spec_makes_checkpoints(const PB(AllocationSpec) *spec)
{
    const PB(CheckpointSpec) *given = spec->checkpoint;
    return given && given->strategy != PB_ENUM(CHECKPOINT_STRATEGY, NONE) &&
           (given->strategy || given->protocol);
}

PB(CheckpointSpec) lattice__checkpoint_spec(const lattice_state *state,
                                            const PB(AllocationSpec) *spec)
{
    PB(CheckpointSpec) filled = *spec->checkpoint;
    uint64_t longest_ms = state->records->config.checkpoint.timeout_ms;
    filled.strategy = filled.strategy ? filled.strategy : PB_ENUM(CHECKPOINT_STRATEGY, AUTO);
    filled.protocol = filled.protocol ? filled.protocol : PB_ENUM(CHECKPOINT_PROTOCOL, SIGNAL);
    filled.signal = filled.signal ? filled.signal : DEFAULT_SIGNAL;
    filled.timeout_ms = filled.timeout_ms ? LESSER(filled.timeout_ms, longest_ms) : longest_ms;
    return filled;
}

bool lattice__job_owes_checkpoint(const struct lattice__allocation *job)
{
    return job->checkpoints && job->checkpoints->status->pending && lattice__allocation_runs(job) &&
           job->cause == job->checkpoints->stop_cause;
}

bool lattice__job_stops_after_checkpoint(const struct lattice__allocation *job)
{
    return job->cause && lattice__job_owes_checkpoint(job);
}

bool lattice__job_lacks_storage(const struct lattice__allocation *job)
{
    return job->checkpoints && job->checkpoints->status->storage_unavailable &&
           lattice__allocation_runs(job);
}

bool lattice__job_awaits_storage(const struct lattice__allocation *job)
{
    return lattice__job_lacks_storage(job) && !job->checkpoints->is_outage_overdue;
}

bool lattice__job_checkpoints_have_expired(const lattice_state *state,
                                           const struct lattice__allocation *job, uint64_t now_ms)
{
    return !lattice__is_live(job) &&
           now_ms >= job->end_time_ms + state->records->config.checkpoint.retention_ms;
}

PB(Checkpoint) *lattice__job_last_checkpoint(const struct lattice__allocation *job)
{
    const PB(StoredCheckpoints) *all = job->checkpoints;
    return all && all->n_kept ? all->kept[all->n_kept - 1] : NULL;
}

static void ask(struct lattice__allocation *job, PB(CheckpointReason) reason, uint64_t time_ms)
{
    PB(CheckpointStatus) *status = job->checkpoints->status;
    if (status->pending)
        return;
    status->request++;
    status->reason = reason;
    status->pending = true;
    status->asked_time_ms = time_ms;
    status->percent = 0;
    /* It was about the last checkpoint. */
    if (!status->failures && *status->message)
        *status->message = '\0';
}

static bool is_forced_out(const struct lattice__allocation *job)
{
    return job->cause == PB_ENUM(CAUSE, PREEMPTED) &&
           lattice__preemption_is_forced(job->preemption_reason);
}

static void stop_if_it_cannot_wait(struct lattice__allocation *job)
{
    if (!lattice__job_stops_after_checkpoint(job) || !lattice__job_lacks_storage(job) ||
        (lattice__job_awaits_storage(job) && !is_forced_out(job)))
        return;
    job->checkpoints->status->pending = false;
    job->cause = is_forced_out(job) ? PB_ENUM(CAUSE, CHECKPOINT_UNAVAILABLE)
                                    : PB_ENUM(CAUSE, CHECKPOINT_TIMEOUT);
}

void lattice__job_stop_gently(lattice_state *state, struct lattice__allocation *job,
                              PB(Cause) cause, PB(CheckpointReason) reason, uint64_t time_ms)
{
    bool has_begun = job->cause;
    bool asks = job->checkpoints && (!has_begun || lattice__job_stops_after_checkpoint(job));
    job->cause = cause;
    if (asks) {
        ask(job, reason, time_ms);
        job->checkpoints->status->reason = reason;
        job->checkpoints->stop_cause = cause;
        stop_if_it_cannot_wait(job);
    }
    if (!has_begun)
        lattice__emit(state, LATTICE_EVENT_JOB_STOPPING, job->id, NULL);
    if (asks)
        lattice__emit(state, LATTICE_EVENT_CHECKPOINT_CHANGED, job->id, NULL);
}

void lattice__job_stop_waiting(lattice_state *state, struct lattice__allocation *job)
{
    if (!lattice__job_stops_after_checkpoint(job))
        return;
    job->checkpoints->status->pending = false;
    lattice__emit(state, LATTICE_EVENT_CHECKPOINT_CHANGED, job->id, NULL);
}

lattice_status lattice__apply_ask_checkpoint(lattice_state *state, const PB(AskCheckpoint) *request,
                                             uint64_t time_ms, uint64_t *number,
                                             lattice_error *error)
{
    struct lattice__allocation *job;
    TRY(lattice__state_find_attempt(state, request->id, request->attempt, &job, error));
    if (!job->checkpoints)
        return lattice__fail(error, LATTICE_ERR_STATE, "Submit it with --checkpoint.",
                             "job %" PRIu64 " makes no checkpoints", job->id);
    if (!lattice__job_stops_after_checkpoint(job))
        TRY(lattice__job_check_goes_on(job, error));
    PB(CheckpointReason) reason =
        request->reason ? request->reason : PB_ENUM(CHECKPOINT_REASON, REQUESTED);
    if (request->stops && !job->cause) {
        TRY(lattice__job_check_requeue(state, job, error));
        bool is_moved = reason == PB_ENUM(CHECKPOINT_REASON, DRAIN) ||
                        reason == PB_ENUM(CHECKPOINT_REASON, RISK);
        lattice__job_stop_gently(state, job,
                                 is_moved ? PB_ENUM(CAUSE, DRAINED) : PB_ENUM(CAUSE, REQUESTED),
                                 reason, time_ms);
    } else if (!job->checkpoints->status->pending) {
        ask(job, reason, time_ms);
        lattice__emit(state, LATTICE_EVENT_CHECKPOINT_CHANGED, job->id, NULL);
    }
    *number = job->checkpoints->status->request;
    return LATTICE_OK;
}

/* What a report makes of a job's record. It borrows from both. */
struct revision {
    PB(StoredCheckpoints) all;
    PB(CheckpointStatus) status;
    PB(Checkpoint) *kept[LATTICE__MOST_KEPT_CHECKPOINTS + 1];
    PB(Checkpoint) made;
    bool answers;
    char message[LONGEST_MESSAGE_BYTES + 1];
};

static bool is_repeat(const struct lattice__allocation *job, const PB(Checkpoint) *reported)
{
    for (size_t i = 0; i < job->checkpoints->n_kept; i++) {
        if (strcmp(job->checkpoints->kept[i]->path, reported->path) == 0)
            return true;
    }
    /* It may have been deleted since. */
    const PB(Checkpoint) *last = lattice__job_last_checkpoint(job);
    return last && last->attempt == job->attempt && reported->start_time_ms &&
           reported->start_time_ms < last->start_time_ms;
}

static void take_message(struct revision *revision, const PB(CheckpointReport) *report)
{
    memcpy(revision->message, report->message,
           lattice__text_size_within(report->message, LONGEST_MESSAGE_BYTES));
    revision->status.message = revision->message;
}

static void add_checkpoint(struct revision *revision, const struct lattice__allocation *job,
                           const PB(CheckpointReport) *report, uint64_t time_ms)
{
    PB(Checkpoint) *made = &revision->made;
    const PB(Checkpoint) *last = lattice__job_last_checkpoint(job);
    *made = *report->checkpoint;
    made->allocation = job->id;
    made->attempt = job->attempt;
    made->number = ++revision->all.count;
    made->resumed_from = revision->all.resumed_from;
    made->reason = report->request && report->request == revision->status.request
                       ? revision->status.reason
                       : PB_ENUM(CHECKPOINT_REASON, OWN);
    /* Exposure goes by this time, so a node's clock must not put it outside the attempt. */
    made->end_time_ms = made->end_time_ms ? LESSER(made->end_time_ms, time_ms) : time_ms;
    made->end_time_ms = GREATER(made->end_time_ms, job->start_time_ms);
    made->end_time_ms = GREATER(made->end_time_ms, last ? last->end_time_ms : 0);
    revision->kept[revision->all.n_kept++] = made;
    if (revision->all.n_kept > LATTICE__MOST_KEPT_CHECKPOINTS) {
        revision->all.kept++;
        revision->all.n_kept--;
    }
    revision->all.saved = revision->all.stop_cause != 0;
    revision->status.failures = 0;
    take_message(revision, report);
}

static void take_phase(struct revision *revision, const struct lattice__allocation *job,
                       const PB(CheckpointReport) *report, uint64_t time_ms)
{
    PB(CheckpointStatus) *status = &revision->status;
    bool is_asked = status->pending && report->request == status->request;
    switch (report->phase) {
    case PB_ENUM(CHECKPOINT_PHASE, DONE):
        if (!is_repeat(job, report->checkpoint))
            add_checkpoint(revision, job, report, time_ms);
        status->storage_unavailable &= !revision->made.number;
        revision->answers = is_asked;
        break;
    case PB_ENUM(CHECKPOINT_PHASE, FAILED):
    case PB_ENUM(CHECKPOINT_PHASE, TIMED_OUT):
        if (!is_asked)
            break;
        take_message(revision, report);
        status->failures++;
        revision->answers = true;
        break;
    case PB_ENUM(CHECKPOINT_PHASE, STORAGE_LOST):
    case PB_ENUM(CHECKPOINT_PHASE, STORAGE_BACK):
        status->storage_unavailable = report->phase == PB_ENUM(CHECKPOINT_PHASE, STORAGE_LOST) &&
                                      lattice__allocation_runs(job);
        break;
    case PB_ENUM(CHECKPOINT_PHASE, OUTAGE_OVERDUE):
        revision->all.is_outage_overdue = true;
        break;
    default:
        status->percent = is_asked ? LESSER(report->percent, 100) : status->percent;
    }
    status->pending &= !revision->answers;
    revision->all.is_outage_overdue &= status->storage_unavailable;
    if (!status->storage_unavailable || !revision->all.storage_lost_ms)
        revision->all.storage_lost_ms = status->storage_unavailable ? time_ms : 0;
}

/* What a recall may need stays, whatever the node would thin out: the last from before any sign of
 * a fault, and all those of a job that is cancelled, since that may be for its rerun. */
static void take_deletions(struct revision *revision, const lattice_state *state,
                           const struct lattice__allocation *job,
                           const PB(CheckpointReport) *report)
{
    const PB(StoredCheckpoints) *old = job->checkpoints;
    uint64_t doubted_ms = lattice__job_first_doubted_ms(state, job);
    const PB(Checkpoint) *spared =
        doubted_ms == LATTICE__NEVER_EXPOSED
            ? NULL
            : lattice__last_unexposed(old->kept, old->n_kept, doubted_ms);
    revision->all.kept = revision->kept;
    revision->all.n_kept = 0;
    for (size_t i = 0; i < old->n_kept; i++) {
        if (old->kept[i] == spared || job->cause == PB_ENUM(CAUSE, CANCELLED) ||
            !lattice__names_have(report->deleted, report->n_deleted, old->kept[i]->path))
            revision->kept[revision->all.n_kept++] = old->kept[i];
    }
}

static lattice_status check_report(const struct lattice__allocation *job,
                                   const PB(CheckpointReport) *report, lattice_error *error)
{
    if (!lattice__is_live(job))
        return lattice__refuse_ended(job, error);
    if (!job->checkpoints || report->attempt != job->attempt)
        return lattice__fail(error, LATTICE_ERR_STATE, "",
                             "attempt %u of job %" PRIu64 " has no checkpoints to report",
                             report->attempt, job->id);
    const PB(Checkpoint) *made = report->checkpoint;
    if (report->phase == PB_ENUM(CHECKPOINT_PHASE, DONE) &&
        (!made || *made->path != '/' || strlen(made->path) > LONGEST_PATH_BYTES))
        return lattice__fail(error, LATTICE_ERR_INVALID, "",
                             "a checkpoint needs an absolute path of at most %d bytes",
                             LONGEST_PATH_BYTES);
    return LATTICE_OK;
}

lattice_status lattice__apply_note_checkpoint(lattice_state *state,
                                              const PB(CheckpointReport) *report, uint64_t time_ms,
                                              lattice_error *error)
{
    struct lattice__allocation *job;
    TRY(lattice__state_find_allocation(state, report->allocation, &job, error));
    TRY(check_report(job, report, error));
    struct revision revision = { *job->checkpoints, *job->checkpoints->status };
    revision.all.status = &revision.status;
    take_deletions(&revision, state, job, report);
    take_phase(&revision, job, report, time_ms);

    OWNED(lattice__message_free) PB(StoredCheckpoints) *all = lattice__message_clone(&revision.all);
    struct lattice__leaf *leaf =
        all && revision.made.number ? lattice__leaf_of_checkpoint(job, &revision.made) : NULL;
    if (!all || (revision.made.number && !leaf))
        return lattice__fail_nomem(error);
    bool was_waiting = lattice__job_stops_after_checkpoint(job);
    lattice__message_free(job->checkpoints);
    job->checkpoints = MOVE(all);
    if (leaf)
        lattice__leaf_add(state, leaf);
    if (was_waiting && revision.answers && !revision.all.saved)
        job->cause = PB_ENUM(CAUSE, CHECKPOINT_TIMEOUT);
    /* One that comes in the grace before the kill counts. */
    if (leaf && lattice__allocation_runs(job) && lattice__cause_is_unsaved(job->cause))
        job->cause = revision.all.stop_cause;
    stop_if_it_cannot_wait(job);
    lattice__emit(state, LATTICE_EVENT_CHECKPOINT_CHANGED, job->id, NULL);
    return LATTICE_OK;
}
