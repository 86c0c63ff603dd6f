/* Holds one attempt's processes on one node, whatever becomes of the agent. */
#include <lattice/supervisor.h>

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "service/supervisor/steps.h"
#include "system/os/clock.h"
#include "system/runtime/cgroup.h"
#include "system/runtime/digest.h"
#include "system/runtime/family.h"
#include "system/runtime/job_process.h"
#include "system/runtime/spool.h"

enum {
    KILL_AGAIN_MS = 50
};
#define NEVER UINT64_MAX

enum {
    SIGNALS,
    LISTENER,
    LAUNCH_REPORT,
    FIRST_CLIENT,
    WATCHED_COUNT = FIRST_CLIENT + 4,
};

struct supervisor {
    const char *directory;
    const PB(SupervisorOrder) *order;
    struct lattice__kept_steps steps;
    struct pollfd watched[WATCHED_COUNT];
    pid_t first_pid; /* 0 once it has been reaped, and on a node that runs no script. */
    uint64_t start_ms, warn_at_ms, limit_at_ms, kill_at_ms;
    uint64_t unused_at_ms; /* When a session gives up waiting for its first step. */
    bool has_children, has_warned, is_furnished;
    PB(Outcome) outcome; /* The first cause to set its kind stands. */
    lattice_error launch_failure;
};

static void stop(struct supervisor *supervisor, PB(OutcomeKind) kind, uint64_t grace_ms)
{
    if (!supervisor->outcome.kind)
        supervisor->outcome.kind = kind;
    /* For the agent, which would take a step that has to be killed for one that crashed. */
    if (supervisor->kill_at_ms == NEVER && supervisor->steps.count)
        lattice__attempt_mark_stopping(supervisor->directory);
    if (supervisor->kill_at_ms == NEVER && supervisor->has_children)
        lattice__signal_descendants(SIGTERM);
    uint64_t kill_at_ms =
        lattice__monotonic_ms() + (grace_ms ? grace_ms : supervisor->order->kill_grace_ms);
    supervisor->kill_at_ms = LESSER(supervisor->kill_at_ms, kill_at_ms);
    supervisor->warn_at_ms = supervisor->limit_at_ms = supervisor->unused_at_ms = NEVER;
}

static bool has_program(const PB(Launch) *job)
{
    return job->script.len || job->n_command;
}

static void set_walltime(struct supervisor *supervisor, uint64_t seconds)
{
    const PB(Launch) *job = supervisor->order->launch;
    if (supervisor->kill_at_ms != NEVER)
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

static void shut_down(struct supervisor *supervisor, uint64_t grace_ms)
{
    if (!supervisor->outcome.kind)
        supervisor->outcome.message = "it was shut down";
    stop(supervisor, PB_ENUM(OUTCOME_KIND, LOST), grace_ms);
}

static void stop_watching(struct pollfd *watched)
{
    if (watched->fd >= 0)
        close(watched->fd);
    watched->fd = -1;
}

static void announce_launch(const struct supervisor *supervisor, int client)
{
    if (client >= 0 && supervisor->watched[LAUNCH_REPORT].fd < 0)
        send(client, "", 1, MSG_NOSIGNAL);
}

static void read_launch_report(struct supervisor *supervisor)
{
    struct pollfd *report = &supervisor->watched[LAUNCH_REPORT];
    lattice_error told;
    if (report->fd < 0)
        return;
    if (read(report->fd, &told, sizeof(told)) == (ssize_t)sizeof(told) &&
        !supervisor->outcome.kind) {
        lattice__describe(&supervisor->launch_failure, LATTICE_ERR_SYSTEM, "", "%.255s",
                          told.message);
        supervisor->outcome.kind = PB_ENUM(OUTCOME_KIND, LAUNCH_FAILED);
        supervisor->outcome.message = supervisor->launch_failure.message;
    }
    stop_watching(report);
    for (int i = FIRST_CLIENT; i < WATCHED_COUNT; i++)
        announce_launch(supervisor, supervisor->watched[i].fd);
}

static void note_exit(struct supervisor *supervisor, int status)
{
    PB(Outcome) *outcome = &supervisor->outcome;
    read_launch_report(supervisor);
    supervisor->first_pid = 0;
    outcome->has_exit_code_case = PB_HAS(OUTCOME, EXIT_CODE);
    outcome->signal = WIFSIGNALED(status) ? (uint32_t)WTERMSIG(status) : 0;
    outcome->exit_code = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

static void reap(struct supervisor *supervisor)
{
    pid_t pid;
    int status;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
        if (pid == supervisor->first_pid)
            note_exit(supervisor, status);
        else
            lattice__kept_steps_on_exit(&supervisor->steps, pid);
    }
    supervisor->has_children = pid == 0;
    /* What the script left in the background ends with it. */
    if (supervisor->outcome.has_exit_code_case)
        stop(supervisor, PB_ENUM(OUTCOME_KIND, EXITED), 0);
}

static void read_signal(struct supervisor *supervisor)
{
    struct signalfd_siginfo signal;
    if (read(supervisor->watched[SIGNALS].fd, &signal, sizeof(signal)) != (ssize_t)sizeof(signal))
        return;
    if (signal.ssi_signo == SIGCHLD)
        reap(supervisor);
    else if (signal.ssi_signo == SIGTERM || signal.ssi_signo == SIGINT)
        shut_down(supervisor, 0);
}

/* NULL if all are taken. */
static struct pollfd *find_free_place(struct supervisor *supervisor)
{
    for (int i = FIRST_CLIENT; i < WATCHED_COUNT; i++) {
        if (supervisor->watched[i].fd < 0)
            return &supervisor->watched[i];
    }
    return NULL;
}

static void accept_client(struct supervisor *supervisor)
{
    struct pollfd *place = find_free_place(supervisor);
    if (!place)
        return;
    place->fd = accept4(supervisor->watched[LISTENER].fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    announce_launch(supervisor, place->fd);
}

/* Put off until a process needs it, since most nodes of many jobs never have one. */
static lattice_status make_welcome(struct supervisor *supervisor, lattice_error *error)
{
    if (supervisor->outcome.kind)
        return lattice__fail(error, LATTICE_ERR_STATE, "", "the job is ending");
    if (!supervisor->is_furnished)
        TRY(lattice__job_furnish(supervisor->directory, supervisor->order, error));
    supervisor->is_furnished = true;
    return LATTICE_OK;
}

static void start_step(struct supervisor *supervisor, uint32_t number, const int *files)
{
    lattice_error error;
    int end_fd = files[LATTICE__STEP_FILE_COUNT - 1];
    if (end_fd < 0)
        return;
    if (make_welcome(supervisor, &error) != LATTICE_OK ||
        lattice__kept_steps_start(&supervisor->steps, supervisor->directory, supervisor->order,
                                  number, files, &error) != LATTICE_OK) {
        lattice__step_refuse(end_fd, error.message);
        return;
    }
    supervisor->has_children = true;
    supervisor->unused_at_ms = NEVER;
}

static void pass_signal(const struct supervisor *supervisor, const PB(SignalRequest) *request)
{
    int signal = (int)request->signal;
    if (request->has_step_case) {
        lattice__kept_steps_signal(&supervisor->steps, &request->step, signal);
        return;
    }
    if (request->scope != PB_ENUM(SIGNAL_SCOPE, SCRIPT))
        lattice__kept_steps_signal(&supervisor->steps, NULL, signal);
    if (!supervisor->first_pid || request->scope == PB_ENUM(SIGNAL_SCOPE, UNSPECIFIED))
        return;
    /* Just after its start, it has no process group yet. */
    if (request->scope == PB_ENUM(SIGNAL_SCOPE, SCRIPT) ||
        killpg(supervisor->first_pid, signal) != 0)
        kill(supervisor->first_pid, signal);
}

static lattice_status admit_guest(struct supervisor *supervisor, int client, bool joins,
                                  lattice_error *error)
{
    const char *cgroup = supervisor->order->cgroup;
    if (!*cgroup)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "", "the job has no cgroup");
    TRY(make_welcome(supervisor, error));
    struct ucred peer;
    if (joins &&
        (getsockopt(client, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }) != 0 ||
         !lattice__cgroup_add(cgroup, peer.pid ? peer.pid : -1)))
        return lattice__fail_errno(error, errno, "", "cannot join the job's cgroup");
    return LATTICE_OK;
}

static void answer_guest(struct supervisor *supervisor, int client, const PB(Guest) *guest)
{
    lattice_error error;
    PB(GuestAnswer) answer = PB_INIT(GUEST_ANSWER);
    answer.version = LATTICE__SUPERVISOR_PROTOCOL_VERSION;
    if (admit_guest(supervisor, client, guest->joins, &error) != LATTICE_OK)
        answer.refusal = error.message;
    uint8_t packet[sizeof(error.message) + 16];
    send(client, packet, protobuf_c_message_pack(&answer.base, packet), MSG_NOSIGNAL);
}

static void obey(struct supervisor *supervisor, int client, const PB(SupervisorRequest) *request,
                 const int *files)
{
    if (request->stop == PB_ENUM(OUTCOME_KIND, LOST))
        shut_down(supervisor, request->kill_grace_ms);
    else if (request->stop)
        stop(supervisor, request->stop, request->kill_grace_ms);
    else if (request->has_walltime_seconds_case)
        set_walltime(supervisor, request->walltime_seconds);
    else if (request->has_new_step_case)
        start_step(supervisor, request->new_step, files);
    else if (request->signal)
        pass_signal(supervisor, request->signal);
    else if (request->guest)
        answer_guest(supervisor, client, request->guest);
}

static void read_request(struct supervisor *supervisor, struct pollfd *client)
{
    uint8_t packet[256];
    int files[LATTICE__STEP_FILE_COUNT];
    ssize_t size = lattice__control_receive(client->fd, packet, sizeof(packet), files);
    if (size == 0 || (size < 0 && errno != EAGAIN))
        stop_watching(client);
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(SupervisorRequest) *request;
    if (size > 0 && lattice__message_unpack(&arena, PB_TYPE(supervisor_request), packet,
                                            (size_t)size, &request, NULL) == LATTICE_OK)
        obey(supervisor, client->fd, request, files);
    for (int i = 0; i < LATTICE__STEP_FILE_COUNT; i++)
        lattice__close_at_exit(&files[i]);
}

static void warn(struct supervisor *supervisor)
{
    const PB(Launch) *job = supervisor->order->launch;
    if (job->signal_steps)
        lattice__kept_steps_signal(&supervisor->steps, NULL, (int)job->signal);
    else if (supervisor->first_pid)
        kill(supervisor->first_pid, (int)job->signal);
    supervisor->warn_at_ms = NEVER;
    supervisor->has_warned = true;
}

static void keep_deadlines(struct supervisor *supervisor)
{
    uint64_t now_ms = lattice__monotonic_ms();
    if (now_ms >= supervisor->warn_at_ms)
        warn(supervisor);
    if (now_ms >= supervisor->unused_at_ms) {
        supervisor->outcome.message = "the step that it was made for never came";
        stop(supervisor, PB_ENUM(OUTCOME_KIND, LAUNCH_FAILED), 0);
    }
    if (now_ms >= supervisor->limit_at_ms) {
        stop(supervisor, PB_ENUM(OUTCOME_KIND, TIMED_OUT), 0);
        const PB(Launch) *job = supervisor->order->launch;
        if (has_program(job))
            supervisor->has_children |=
                lattice__job_note(job, "the job has reached its time limit");
    }
    if (now_ms >= supervisor->kill_at_ms) {
        if (*supervisor->order->cgroup)
            lattice__cgroup_destroy(supervisor->order->cgroup);
        lattice__signal_descendants(SIGKILL);
        supervisor->kill_at_ms = now_ms + KILL_AGAIN_MS;
    }
}

static void wait_for_news(struct supervisor *supervisor)
{
    struct pollfd *watched = supervisor->watched;
    uint64_t now_ms = lattice__monotonic_ms();
    uint64_t next_ms = LESSER(LESSER(supervisor->warn_at_ms, supervisor->unused_at_ms),
                              LESSER(supervisor->limit_at_ms, supervisor->kill_at_ms));
    watched[LISTENER].events = find_free_place(supervisor) ? POLLIN : 0;
    if (poll(watched, WATCHED_COUNT,
             next_ms > now_ms ? (int)LESSER(next_ms - now_ms, INT32_MAX) : 0) <= 0)
        return;

    if (watched[LAUNCH_REPORT].revents)
        read_launch_report(supervisor);
    if (watched[SIGNALS].revents)
        read_signal(supervisor);
    for (int i = FIRST_CLIENT; i < WATCHED_COUNT; i++) {
        if (watched[i].revents)
            read_request(supervisor, &watched[i]);
    }
    if (watched[LISTENER].revents)
        accept_client(supervisor);
}

static lattice_status take_over_process(struct supervisor *supervisor, lattice_error *error)
{
    sigset_t signals;
    sigfillset(&signals);
    /* Orphans come here, so "no children" means that the job has no process left. */
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 || sigprocmask(SIG_BLOCK, &signals, NULL) != 0 ||
        chdir("/") != 0)
        return lattice__fail_errno(error, errno, "", "cannot set the supervisor up");
    supervisor->watched[SIGNALS].fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    if (supervisor->watched[SIGNALS].fd < 0)
        return lattice__fail_errno(error, errno, "", "cannot watch for signals");
    return LATTICE_OK;
}

static lattice_status start_program(struct supervisor *supervisor, struct lattice__arena *arena,
                                    lattice_error *error)
{
    struct lattice__job_process process;
    TRY(make_welcome(supervisor, error));
    TRY(lattice__job_process_start(arena, supervisor->directory, supervisor->order, &process,
                                   error));
    supervisor->first_pid = process.pid;
    supervisor->has_children = true;
    supervisor->watched[LAUNCH_REPORT].fd = process.report_fd;
    return LATTICE_OK;
}

static lattice_status launch(struct supervisor *supervisor, struct lattice__arena *arena,
                             lattice_error *error)
{
    const PB(Launch) *job = supervisor->order->launch;
    TRY(take_over_process(supervisor, error));
    if (has_program(job))
        TRY(start_program(supervisor, arena, error));
    supervisor->start_ms = lattice__monotonic_ms();
    if (job->step_wait_seconds)
        supervisor->unused_at_ms = supervisor->start_ms + job->step_wait_seconds * UINT64_C(1000);
    set_walltime(supervisor, job->walltime_seconds);
    return LATTICE_OK;
}

static bool is_over(const struct supervisor *supervisor)
{
    return supervisor->outcome.kind && !supervisor->has_children;
}

static bool has_client(struct supervisor *supervisor)
{
    accept_client(supervisor);
    bool is_connected = false;
    for (int i = FIRST_CLIENT; i < WATCHED_COUNT; i++)
        is_connected |= supervisor->watched[i].fd >= 0;
    return is_connected;
}

lattice_status lattice_supervisor_run(const char *directory, int control_fd, lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    OWNED(close) int outcome_fd = -1;
    PB(SupervisorOrder) *order;
    TRY(lattice__order_read(directory, &arena, &order, error));
    TRY(lattice__outcome_reserve(directory, &outcome_fd, error));

    struct supervisor supervisor = {
        .directory = directory,
        .order = order,
        .unused_at_ms = NEVER,
        .warn_at_ms = NEVER,
        .limit_at_ms = NEVER,
        .kill_at_ms = NEVER,
        .outcome = PB_INIT(OUTCOME),
    };
    for (int i = 0; i < WATCHED_COUNT; i++)
        supervisor.watched[i] = (struct pollfd){ i == LISTENER ? control_fd : -1, POLLIN };
    if (launch(&supervisor, &arena, &supervisor.launch_failure) != LATTICE_OK) {
        supervisor.outcome.kind = PB_ENUM(OUTCOME_KIND, NODE_FAULT);
        supervisor.outcome.message = supervisor.launch_failure.message;
    }
    while (!is_over(&supervisor)) {
        wait_for_news(&supervisor);
        keep_deadlines(&supervisor);
    }
    lattice__kept_steps_clear(&supervisor.steps);
    while (*order->cgroup && !lattice__cgroup_destroy(order->cgroup))
        lattice__sleep_ms(KILL_AGAIN_MS);

    struct lattice__digest digest = { "" };
    if (order->launch->digest_output && supervisor.outcome.kind == PB_ENUM(OUTCOME_KIND, EXITED))
        digest = lattice__digest_output(order->launch);
    supervisor.outcome.digest = digest.text;
    supervisor.outcome.end_time_ms = lattice__wall_ms();
    TRY(lattice__outcome_write(outcome_fd, &supervisor.outcome, error));
    /* An agent that is there passes it on at once, or else syncs it. */
    if (!has_client(&supervisor))
        lattice__outcome_sync(directory);
    return LATTICE_OK;
}
