#include "system/probe/child.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "system/os/clock.h"
#include "system/os/file.h"
#include "system/os/process.h"

enum {
    CANCEL_GRACE_MS = 500, /* A warm child is worth a short wait. */
    EXIT_GRACE_MS = 5000,  /* The driver takes a while to undo a context. */
};

enum event {
    READABLE,
    CANCELLED,
    TIME_UP
};

static enum event wait_for(int fd, int cancel_fd, uint64_t until_ms)
{
    struct pollfd watched[] = { { fd, POLLIN }, { cancel_fd, POLLIN } };
    for (;;) {
        uint64_t now_ms = lattice__monotonic_ms();
        uint64_t left_ms = until_ms > now_ms ? until_ms - now_ms : 0;
        if (poll(watched, 2, (int)LESSER(left_ms, INT_MAX)) > 0)
            return watched[0].revents ? READABLE : CANCELLED;
        if (left_ms == 0)
            return TIME_UP;
    }
}

void lattice__child_kill(struct lattice__child *child)
{
    if (!child->pid || child->is_killed)
        return;
    lattice__process_signal(child->process, SIGKILL);
    close(child->socket);
    child->is_killed = true;
}

void lattice__child_abandon(struct lattice__child *child)
{
    if (child->pid)
        close(child->process);
    child->pid = 0;
}

bool lattice__child_end(struct lattice__child *child, int cancel_fd, uint64_t until_ms)
{
    lattice__child_kill(child);
    if (!child->pid)
        return true;
    if (wait_for(child->process, cancel_fd, until_ms) != READABLE)
        return false;
    /* A tracer, such as a leak checker, keeps it from its parent for a moment longer. */
    TEMP_FAILURE_RETRY(waitpid(child->pid, &child->exit_status, 0));
    lattice__child_abandon(child);
    return true;
}

static lattice_status start(struct lattice__child *child, lattice_error *error)
{
    int ends[2];
    pid_t pid;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return lattice__fail_errno(error, errno, "", "cannot make a socket for lattice-prober");
    OWNED(close) int ours = ends[0];
    OWNED(close) int theirs = ends[1];
    TRY(lattice__spawn((const char *[]){ child->program, "serve", child->uuid, NULL },
                       (int[]){ theirs, -1, -1 }, &pid, error));
    child->process = lattice__process_open(pid);
    if (child->process < 0) {
        int cause = errno;
        /* It has had no order, so it holds nothing that could keep it. */
        kill(pid, SIGKILL);
        waitpid(pid, NULL, 0);
        return lattice__fail_errno(error, cause, "", "cannot watch lattice-prober");
    }
    child->pid = pid;
    child->socket = lattice__move_fd(&ours);
    child->is_killed = false;
    child->exit_status = 0;
    return LATTICE_OK;
}

static void fail(struct lattice__child *child, lattice_probe_outcome failure, const char *reason)
{
    memset(&child->report, 0, sizeof(child->report));
    child->report.failure = failure;
    lattice__text_format(child->report.detail, sizeof(child->report.detail), "%s", reason);
    lattice__child_kill(child);
}

static void report_death(struct lattice__child *child, const struct lattice__run *run)
{
    char reason[96] = "lattice-prober ended without a report";
    uint64_t until_ms = lattice__monotonic_ms() + EXIT_GRACE_MS;
    /* Its socket closes before it has a status, which killing it now would replace. */
    bool has_ended = wait_for(child->process, run->cancel_fd, until_ms) == READABLE &&
                     lattice__child_end(child, -1, until_ms);
    int status = child->exit_status;
    /* A fault of the GPU comes as a report or a signal. This is a refusal, or a failure to load. */
    if (has_ended && WIFEXITED(status) && WEXITSTATUS(status) != 0) {
        lattice__text_format(
            reason, sizeof(reason),
            "lattice-prober exited with %d: after an upgrade, restart this program",
            WEXITSTATUS(status));
        fail(child, LATTICE_PROBE_SKIPPED, reason);
        return;
    }
    if (has_ended && WIFSIGNALED(status))
        lattice__text_format(reason, sizeof(reason), "lattice-prober was ended by signal %d",
                             WTERMSIG(status));
    fail(child, LATTICE_PROBE_CRASHED, reason);
}

static bool is_well_formed(struct lattice__report *report)
{
    report->detail[sizeof(report->detail) - 1] = 0;
    return report->failure <= LATTICE_PROBE_TIMED_OUT && report->failure != LATTICE_PROBE_PASSED &&
           report->tally.count <= MOST_UNITS + 1 &&
           lattice__tally_count_units(&report->tally) <= MOST_UNITS;
}

static void take_report(struct lattice__child *child, const struct lattice__run *run)
{
    uint64_t start_us = lattice__monotonic_us();
    enum event event = wait_for(child->socket, run->cancel_fd, run->deadline_ms);
    if (event == CANCELLED) {
        send(child->socket, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
        event = wait_for(child->socket, -1, lattice__monotonic_ms() + CANCEL_GRACE_MS);
    }
    if (event != READABLE)
        fail(child, LATTICE_PROBE_TIMED_OUT, "the GPU did not answer in time");
    else if (recv(child->socket, &child->report, sizeof(child->report), MSG_TRUNC) !=
                 sizeof(child->report) ||
             !is_well_formed(&child->report))
        report_death(child, run);
    else if (child->report.is_ending)
        lattice__child_kill(child);
    if (event != READABLE || (child->report.failure == LATTICE_PROBE_CRASHED))
        child->report.duration_us = lattice__monotonic_us() - start_us;
}

void lattice__child_ask(struct lattice__child *child, const struct lattice__order *order,
                        const struct lattice__run *run)
{
    lattice_error error;
    /* That it died while idle says nothing about the GPU. */
    if (child->pid && wait_for(child->process, -1, 0) == READABLE)
        lattice__child_kill(child);
    uint64_t until_ms = LESSER(lattice__monotonic_ms() + EXIT_GRACE_MS, run->deadline_ms);
    if (child->is_killed && !lattice__child_end(child, run->cancel_fd, until_ms)) {
        fail(child, LATTICE_PROBE_SKIPPED, "the last lattice-prober is still stuck in the driver");
    } else if (!child->pid && start(child, &error) != LATTICE_OK) {
        fail(child, LATTICE_PROBE_SKIPPED, error.message);
    } else {
        /* If this fails, the child has gone, which the wait for its report finds. */
        send(child->socket, order, sizeof(*order), MSG_NOSIGNAL | MSG_DONTWAIT);
        take_report(child, run);
    }
}
