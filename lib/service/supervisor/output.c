#include "service/supervisor/supervisor.h"
#include "system/os/clock.h"
#include "system/runtime/job_streams.h"

ssize_t lattice__supervisor_receive_report(struct lattice__supervisor *supervisor,
                                           lattice_error *told)
{
    const struct lattice__job_site *job = &supervisor->job;
    for (;;) {
        ssize_t size = lattice__tap_receive(supervisor->watched[LAUNCH_REPORT].fd, told,
                                            sizeof(*told), job->directory, job->order->launch,
                                            supervisor->arena, &supervisor->tap);
        if (size != 1)
            return size;
        for (int i = 0; supervisor->tap && i < 2; i++)
            supervisor->watched[OUTPUT + i].fd = lattice__tap_get_pipe(supervisor->tap, i);
    }
}

static void set_message(struct lattice__supervisor *supervisor, const lattice_error *cause)
{
    if (*supervisor->outcome.message)
        return;
    supervisor->launch_failure = *cause;
    supervisor->outcome.message = supervisor->launch_failure.message;
}

void lattice__supervisor_on_output(struct lattice__supervisor *supervisor, struct pollfd *pipe)
{
    lattice_error error;
    pipe->fd = -1;
    if (!(pipe->revents & POLLIN) || lattice__tap_start(supervisor->tap, &error) == LATTICE_OK)
        return;
    /* It would wait for ever at its next write. */
    set_message(supervisor, &error);
    lattice__supervisor_stop(supervisor, PB_ENUM(OUTCOME_KIND, LOST), 0);
}

void lattice__supervisor_note(struct lattice__supervisor *supervisor, const char *note)
{
    const PB(Launch) *job = supervisor->job.order->launch;
    if (has_program(job) && !(supervisor->tap && lattice__tap_note(supervisor->tap, note)))
        supervisor->has_children |= lattice__job_note(job, note);
}

bool lattice__supervisor_finish_output(struct lattice__supervisor *supervisor)
{
    lattice_error error;
    if (!supervisor->tap || lattice__tap_finish(supervisor->tap, &error) == LATTICE_OK)
        return true;
    if (error.status == LATTICE_ERR_TIMEOUT &&
        lattice__monotonic_ms() < supervisor->abandon_output_at_ms)
        return false;
    set_message(supervisor, &error);
    /* The job's writes seemed to succeed, so it could not fail by itself as it would have. */
    PB(Outcome) *outcome = &supervisor->outcome;
    if (outcome->kind == PB_ENUM(OUTCOME_KIND, EXITED) && outcome->exit_code == 0)
        outcome->exit_code = 1;
    return true;
}
