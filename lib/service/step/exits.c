/* Signals this node's ranks, sees them end, and ends what they leave behind. */
#include <signal.h>
#include <sys/wait.h>

#include "service/step/runner.h"
#include "system/confinement/memory_use.h"
#include "system/os/clock.h"
#include "system/runtime/family.h"

enum {
    GRACE_MS = 3000,     /* From SIGTERM to SIGKILL. */
    KILL_AGAIN_MS = 100, /* A process may have forked meanwhile. */
    KILL_FOR_MS = 10000,
    LINGER_MS = 500,     /* What ranks leave behind may still be writing their output. */
    SUPERVISOR_MS = 500, /* For this node's supervisor to stop the job as another's has. */
    HANG_UP_MS = 2000,   /* What outlives a hang-up by this much means to stay. */
};

static uint64_t bit_of(int signal)
{
    return UINT64_C(1) << (signal - 1);
}

static bool is_terminal(const struct lattice__runner *runner)
{
    return runner->plan && runner->plan->spec->terminal;
}

static void signal_ranks(const struct lattice__runner *runner, int signal, bool is_typed)
{
    pid_t foreground = lattice__pty_get_foreground(runner);
    if (foreground > 0)
        kill(-foreground, signal);
    for (size_t i = 0; i < runner->ranks.count; i++) {
        pid_t pid = runner->ranks.items[i].pid;
        bool is_spared = is_typed && foreground > 0 && pid == runner->pty.leader;
        if (pid > 0 && pid != foreground && !is_spared && kill(-pid, signal) != 0)
            kill(pid, signal);
    }
}

void lattice__exits_signal(struct lattice__runner *runner, uint32_t signal, bool is_typed)
{
    if (signal == 0 || signal > 64)
        return;
    uint64_t bit = bit_of((int)signal);
    if (!runner->plan)
        runner->ranks.early_signals |= bit;
    runner->ranks.asked_signals |= bit;
    lattice__ranks_start(runner);
    signal_ranks(runner, (int)signal, is_typed);
}

/* A terminal's background is left to the supervisor. */
static void signal_all(const struct lattice__runner *runner, int signal)
{
    if (is_terminal(runner))
        signal_ranks(runner, signal, false);
    else if (runner->ranks.has_children)
        lattice__signal_descendants(signal);
}

static void press_after(struct lattice__runner *runner, uint64_t delay_ms,
                        void (*press)(struct lattice__runner *runner))
{
    runner->ranks.press = press;
    lattice__timer_start(runner->ranks.pressure, delay_ms);
}

static void on_pressure(void *userdata)
{
    struct lattice__runner *runner = userdata;
    if (!lattice__exits_are_over(runner))
        runner->ranks.press(runner);
    lattice__course_wake(runner);
}

static void kill_all(struct lattice__runner *runner)
{
    struct lattice__ranks *ranks = &runner->ranks;
    uint64_t now_ms = lattice__monotonic_ms();
    if (!ranks->killed_at_ms)
        ranks->killed_at_ms = now_ms;
    signal_all(runner, SIGKILL);
    ranks->are_given_up = now_ms - ranks->killed_at_ms > KILL_FOR_MS;
    if (ranks->are_given_up)
        lattice__outlet_notify(runner, "on %s: some of the step's processes cannot be killed",
                               lattice__runner_node_name(runner));
    else
        press_after(runner, KILL_AGAIN_MS, kill_all);
}

static void terminate(struct lattice__runner *runner)
{
    if (!runner->ranks.have_had_sigterm)
        signal_all(runner, SIGTERM);
    runner->ranks.have_had_sigterm = true;
    lattice__pty_dismiss_shell(runner);
}

void lattice__exits_force(struct lattice__runner *runner)
{
    if (runner->ranks.press == kill_all)
        return;
    terminate(runner);
    press_after(runner, GRACE_MS, kill_all);
}

/* A rank may be writing a checkpoint, so the supervisor decides when it is killed. */
void lattice__exits_leave_to_job(struct lattice__runner *runner)
{
    if (!runner->pty.is_hung_up)
        press_after(runner, runner->ranks.have_had_sigterm ? 0 : SUPERVISOR_MS, terminate);
}

static void leave_processes(struct lattice__runner *runner)
{
    runner->ranks.are_given_up = runner->verdict.left_processes = true;
}

void lattice__exits_hang_up(struct lattice__runner *runner)
{
    signal_ranks(runner, SIGHUP, false);
    signal_ranks(runner, SIGCONT, false);
    if (runner->pty.master >= 0 && runner->ranks.count > 0) {
        lattice__feed_drop(runner, &runner->ranks.items[0]);
        lattice__streams_close(&runner->ranks.items[0]);
    }
    lattice__pty_close(runner);
    runner->pty.is_hung_up = true;
    press_after(runner, HANG_UP_MS, leave_processes);
}

bool lattice__exits_are_over(const struct lattice__runner *runner)
{
    const struct lattice__ranks *ranks = &runner->ranks;
    if (!ranks->has_started)
        return runner->is_stopping;
    if (is_terminal(runner) && !runner->pty.is_hung_up && ranks->running == 0)
        return true;
    return !ranks->has_children || ranks->are_given_up;
}

static void on_desertion(void *userdata)
{
    struct lattice__runner *runner = userdata;
    struct lattice__fate cause = lattice__fate_of_failure(
        "rank %u on %s exited without finalizing MPI, and others may be waiting for it",
        runner->ranks.deserter, lattice__runner_node_name(runner));
    cause.has_rank = true;
    cause.rank = runner->ranks.deserter;
    lattice__course_fail(runner, cause);
}

static bool was_asked(const struct lattice__runner *runner, int status)
{
    uint64_t cancelling =
        bit_of(SIGHUP) | bit_of(SIGINT) | bit_of(SIGQUIT) | bit_of(SIGTERM) | bit_of(SIGKILL);
    return WIFSIGNALED(status) &&
           (bit_of(WTERMSIG(status)) & cancelling & runner->ranks.asked_signals);
}

static const PB(Confinement) *limits_of(const struct lattice__runner *runner)
{
    return runner->order->setup ? runner->order->setup->confinement : NULL;
}

/* The kernel counts its victims, but does not name them. */
static void check_memory(struct lattice__runner *runner, struct lattice__fate *fate)
{
    if (lattice__count_oom_kills(limits_of(runner)) <= runner->ranks.earlier_oom_kills)
        return;
    runner->verdict.out_of_memory = true;
    if (fate->state == PB_ENUM(ALLOCATION_STATE, FAILED))
        lattice__fate_blame_memory(fate, lattice__runner_node_name(runner),
                                   lattice__explain_oom(limits_of(runner)).text);
}

static void note_exit(struct lattice__rank *rank, int status)
{
    struct lattice__runner *runner = rank->runner;
    struct lattice__ranks *ranks = &runner->ranks;
    if (rank->pid == runner->pty.leader)
        runner->pty.leader = 0;
    rank->pid = 0;
    ranks->running--;
    lattice__feed_drop(runner, rank);
    bool is_awaited = lattice__wireup_on_exit(runner->wireup, rank->number);
    struct lattice__fate fate = lattice__fate_of_rank(
        rank->number, lattice__runner_node_name(runner), status, was_asked(runner, status));
    check_memory(runner, &fate);
    lattice__verdict_add_exit(&runner->verdict, &fate);
    if (runner->is_stopping)
        return;
    if (fate.state && (is_awaited || !runner->plan->spec->keep_going)) {
        lattice__course_fail(runner, fate);
    } else if (fate.state) {
        /* Its last words come first. */
        lattice__streams_read(rank);
        lattice__outlet_notify(runner, "%s", fate.message);
    } else if (is_awaited && !ranks->is_deserted) {
        /* Many programs never finalize, and do no harm if all their ranks end together. */
        ranks->is_deserted = true;
        ranks->deserter = rank->number;
        lattice__timer_start(ranks->desertion, runner->waits.desertion_ms);
    }
}

static uint64_t microseconds(struct timeval time)
{
    return (uint64_t)time.tv_sec * 1000000 + (uint64_t)time.tv_usec;
}

void lattice__exits_reap(struct lattice__runner *runner)
{
    struct lattice__ranks *ranks = &runner->ranks;
    struct lattice__verdict *verdict = &runner->verdict;
    pid_t pid;
    int status;
    struct rusage usage;
    while ((pid = wait4(-1, &status, WNOHANG, &usage)) > 0) {
        verdict->user_us += microseconds(usage.ru_utime);
        verdict->system_us += microseconds(usage.ru_stime);
        verdict->max_rss_bytes = GREATER(verdict->max_rss_bytes, (uint64_t)usage.ru_maxrss * 1024);
        for (size_t i = 0; i < ranks->count; i++) {
            if (ranks->items[i].pid == pid)
                note_exit(&ranks->items[i], status);
        }
    }
    ranks->has_children = pid == 0;
    if (ranks->has_started && ranks->running == 0 && !ranks->press &&
        !lattice__exits_are_over(runner))
        press_after(runner, LINGER_MS, lattice__exits_force);
    lattice__course_wake(runner);
}

bool lattice__exits_open(struct lattice__runner *runner)
{
    runner->ranks.earlier_oom_kills = lattice__count_oom_kills(limits_of(runner));
    runner->ranks.pressure = lattice__timer_new(&runner->loop, on_pressure, runner);
    runner->ranks.desertion = lattice__timer_new(&runner->loop, on_desertion, runner);
    return runner->ranks.pressure && runner->ranks.desertion;
}
