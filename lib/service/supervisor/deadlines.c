#include <signal.h>

#include "service/supervisor/supervisor.h"
#include "system/os/clock.h"
#include "system/runtime/cgroup.h"
#include "system/runtime/family.h"
#include "system/runtime/spool.h"

void lattice__supervisor_stop(struct lattice__supervisor *supervisor, PB(OutcomeKind) kind,
                              uint64_t grace_ms)
{
    if (!supervisor->outcome.kind)
        supervisor->outcome.kind = kind;
    /* One that has exited by itself would still be waiting in its last write. */
    uint64_t output_due_ms =
        kind == PB_ENUM(OUTCOME_KIND, EXITED) ? supervisor->limit_at_ms : lattice__monotonic_ms();
    if (output_due_ms < NEVER - LAST_OUTPUT_MS)
        supervisor->abandon_output_at_ms =
            LESSER(supervisor->abandon_output_at_ms, output_due_ms + LAST_OUTPUT_MS);
    /* For the agent, which would take a step that has to be killed for one that crashed. */
    if (supervisor->kill_at_ms == NEVER && supervisor->steps.count)
        lattice__attempt_mark_stopping(supervisor->job.directory);
    if (supervisor->kill_at_ms == NEVER && supervisor->has_children)
        lattice__signal_descendants(SIGTERM);
    uint64_t kill_at_ms =
        lattice__monotonic_ms() + (grace_ms ? grace_ms : supervisor->job.order->kill_grace_ms);
    supervisor->kill_at_ms = LESSER(supervisor->kill_at_ms, kill_at_ms);
    supervisor->warn_at_ms = supervisor->limit_at_ms = supervisor->unused_at_ms = NEVER;
}

void lattice__supervisor_set_walltime(struct lattice__supervisor *supervisor, uint64_t seconds)
{
    const PB(Launch) *job = supervisor->job.order->launch;
    supervisor->walltime_seconds = seconds;
    if (!supervisor->has_started || supervisor->kill_at_ms != NEVER)
        return;
    supervisor->warn_at_ms = supervisor->limit_at_ms = NEVER;
    if (seconds == 0 || seconds > (NEVER - supervisor->start_ms) / 1000)
        return;
    uint64_t limit_at_ms = supervisor->start_ms + seconds * 1000;
    if (job->is_first || has_program(job))
        supervisor->limit_at_ms = limit_at_ms;
    /* At least a second in, since a job needs a moment to set its trap. */
    uint64_t warn_at_ms = limit_at_ms - LESSER(job->signal_seconds, seconds - 1) * 1000;
    /* A job is warned again only if its limit has moved beyond the warning's reach. */
    if (job->signal && (!supervisor->has_warned || warn_at_ms > lattice__monotonic_ms()))
        supervisor->warn_at_ms = warn_at_ms;
}

void lattice__supervisor_shut_down(struct lattice__supervisor *supervisor, uint64_t grace_ms)
{
    if (!supervisor->outcome.kind)
        supervisor->outcome.message = "it was shut down";
    lattice__supervisor_stop(supervisor, PB_ENUM(OUTCOME_KIND, LOST), grace_ms);
}

static void warn(struct lattice__supervisor *supervisor)
{
    const PB(Launch) *job = supervisor->job.order->launch;
    if (job->signal_steps)
        lattice__kept_steps_signal(&supervisor->steps, NULL, (int)job->signal);
    else if (supervisor->first_pid)
        kill(supervisor->first_pid, (int)job->signal);
    supervisor->warn_at_ms = NEVER;
    supervisor->has_warned = true;
}

void lattice__supervisor_keep_deadlines(struct lattice__supervisor *supervisor)
{
    uint64_t now_ms = lattice__monotonic_ms();
    if (now_ms >= supervisor->warn_at_ms)
        warn(supervisor);
    if (now_ms >= supervisor->unused_at_ms) {
        supervisor->outcome.message = "the step that it was made for never came";
        lattice__supervisor_stop(supervisor, PB_ENUM(OUTCOME_KIND, LAUNCH_FAILED), 0);
    }
    if (now_ms >= supervisor->limit_at_ms) {
        lattice__supervisor_stop(supervisor, PB_ENUM(OUTCOME_KIND, TIMED_OUT), 0);
        lattice__supervisor_note(supervisor, "the job has reached its time limit");
    }
    if (now_ms >= supervisor->kill_at_ms) {
        if (*supervisor->job.order->cgroup)
            lattice__cgroup_kill(supervisor->job.order->cgroup);
        lattice__signal_descendants(SIGKILL);
        supervisor->kill_at_ms = now_ms + KILL_AGAIN_MS;
    }
}
