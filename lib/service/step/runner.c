/* Sets the process up, and takes it down. */
#include "service/step/runner.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <lattice/supervisor.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "service/step/insider.h"
#include "system/os/packet.h"
#include "system/runtime/step_files.h"

static lattice_status read_order(struct lattice__runner *runner, lattice_error *error)
{
    OWNED(close) int fd = LATTICE__STEP_ORDER_FD;
    PB(StepOrder) *order;
    TRY(lattice__message_from_file(fd, "the step's order", LATTICE__DEFAULT_MESSAGE_BYTES,
                                   &runner->arena, PB_TYPE(step_order), &order, error));
    if (!order->id || order->key.len != LATTICE__CONDUIT_KEY_BYTES)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "the step's order is incomplete");
    runner->order = order;
    return LATTICE_OK;
}

/* Only a test that stands in for the supervisor can set these. A job's variables never come here.
 */
static uint64_t read_wait(const char *variable, uint64_t usual_ms)
{
    const char *text = getenv(variable);
    uint64_t ms;
    return text && lattice__text_to_number(text, &ms) ? ms : usual_ms;
}

static void read_signals(void *userdata)
{
    struct lattice__runner *runner = userdata;
    struct signalfd_siginfo signals[8];
    ssize_t size = read(runner->signal_fd, signals, sizeof(signals));
    for (ssize_t i = 0; i < size / (ssize_t)sizeof(*signals); i++) {
        int signal = (int)signals[i].ssi_signo;
        if (signal == SIGCHLD) {
            lattice__exits_reap(runner);
        } else if (signal == SIGTERM) {
            runner->ranks.have_had_sigterm = true;
            lattice__course_stop_with_job(runner);
        } else if (signal == LATTICE__STEP_RELAY_SIGNAL) {
            lattice__exits_signal(runner, (uint32_t)signals[i].ssi_int, false);
        }
    }
}

static lattice_status take_over_process(struct lattice__runner *runner, lattice_error *error)
{
    sigset_t all;
    sigfillset(&all);
    /* Orphans come here, so "no children" means that the ranks have left nothing behind. */
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 || sigprocmask(SIG_BLOCK, &all, NULL) != 0)
        return lattice__fail_errno(error, errno, "", "cannot set the step up");
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
            signal(number, SIG_DFL);
    }
    runner->signal_fd = signalfd(-1, &all, SFD_NONBLOCK | SFD_CLOEXEC);
    if (runner->signal_fd < 0)
        return lattice__fail_errno(error, errno, "", "cannot watch for signals");
    lattice__spawn_limits_take(&runner->ranks.limits);
    return LATTICE_OK;
}

static lattice_status open_runner(struct lattice__runner *runner, lattice_error *error)
{
    TRY(read_order(runner, error));
    TRY(take_over_process(runner, error));
    TRY(lattice__insider_new(&runner->insider, error));
    TRY(lattice__loop_open(&runner->loop, error));
    runner->signals = lattice__watch_new(&runner->loop, runner->signal_fd, read_signals, runner);
    if (!runner->signals || !lattice__course_open(runner) || !lattice__exits_open(runner) ||
        !lattice__viewer_open(runner))
        return lattice__fail_nomem(error);
    TRY(lattice__entrance_open_local(runner, error));
    /* The agent is told of these when it comes. */
    if (runner->order->version > LATTICE__STEP_PROTOCOL_VERSION)
        lattice__describe(&runner->unfitness, LATTICE_ERR_INVALID, "",
                          "lattice-step is older than the node's agent");
    else
        lattice__entrance_open_network(runner, &runner->unfitness);
    return LATTICE_OK;
}

static void close_runner(struct lattice__runner *runner)
{
    lattice__viewer_close(runner);
    lattice__links_dismiss_children(runner);
    lattice__conduit_free(MOVE(runner->parent));
    lattice__entrance_close(&runner->network);
    lattice__entrance_close(&runner->local);
    lattice__conduit_free(MOVE(runner->agent));

    lattice__insider_free(runner->insider);
    lattice__wireup_free(runner->wireup);
    lattice__feed_close(runner);
    lattice__outlet_close(runner);
    lattice__pty_close(runner);
    lattice__timer_free(runner->ranks.pressure);
    lattice__timer_free(runner->ranks.desertion);
    lattice__timer_free(runner->deadline);
    lattice__task_cancel(&runner->advance);
    lattice__watch_free(runner->signals);
    lattice__close_at_exit(&runner->signal_fd);
    lattice__loop_close(&runner->loop);
    lattice__arena_clear(&runner->arena);
}

lattice_status lattice_supervisor_step(lattice_error *error)
{
    struct lattice__runner runner = {
        .waits.plan_ms = read_wait("LATTICE_TEST_PLAN_MS", 60000),
        .waits.client_ms = read_wait("LATTICE_TEST_CLIENT_MS", 90000),
        .waits.silence_ms = read_wait("LATTICE_TEST_SILENCE_MS", 60000),
        .waits.desertion_ms = read_wait("LATTICE_TEST_DESERTION_MS", 10000),
        .signal_fd = -1,
        .local.fd = -1,
        .network.fd = -1,
        .pty = { -1, -1 },
        .outlet.files = { -1, -1 },
    };
    lattice_error failure;
    lattice_status status = open_runner(&runner, &failure);
    if (status == LATTICE_OK)
        status = lattice__loop_run(&runner.loop, &failure);
    close_runner(&runner);
    if (status == LATTICE_OK)
        return LATTICE_OK;
    struct lattice__fate fate = lattice__fate_of_failure("%s", failure.message);
    PB(StepEnd) end = lattice__fate_to_end(&fate);
    lattice__course_write_end(&end);
    return lattice__error_copy(error, &failure);
}
