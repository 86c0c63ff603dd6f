#include "core/step/verdict.h"

#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "base/text.h"

struct lattice__fate lattice__fate_of_failure(const char *format, ...)
{
    struct lattice__fate fate = { PB_ENUM(ALLOCATION_STATE, FAILED), .exit_code = 1 };
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(fate.message, sizeof(fate.message), format, arguments);
    va_end(arguments);
    return fate;
}

struct lattice__fate lattice__fate_of_cancel(int signal, const char *why)
{
    struct lattice__fate fate = { PB_ENUM(ALLOCATION_STATE, CANCELLED), 128 + signal, signal };
    lattice__text_format(fate.message, sizeof(fate.message), "%s", why);
    return fate;
}

struct lattice__fate lattice__fate_of_rank(uint32_t rank, const char *node, int status,
                                           bool was_asked)
{
    struct lattice__fate fate = { 0 };
    if (WIFSIGNALED(status)) {
        const char *name = strsignal(WTERMSIG(status));
        fate = lattice__fate_of_failure("rank %u on %s was killed by signal %d (%s)", rank, node,
                                        WTERMSIG(status), name);
        fate.signal = WTERMSIG(status);
        fate.exit_code = 128 + fate.signal;
        if (was_asked)
            fate.state = PB_ENUM(ALLOCATION_STATE, CANCELLED);
    } else if (WEXITSTATUS(status) != 0) {
        fate = lattice__fate_of_failure("rank %u on %s exited with code %d", rank, node,
                                        WEXITSTATUS(status));
        fate.exit_code = WEXITSTATUS(status);
    }
    fate.has_rank = fate.state != 0;
    fate.rank = rank;
    return fate;
}

void lattice__fate_blame_memory(struct lattice__fate *fate, const char *node, const char *story)
{
    fate->out_of_memory = true;
    if (fate->signal == SIGKILL)
        lattice__text_format(fate->message, sizeof(fate->message),
                             "out of memory: the kernel killed rank %u on %s; %s", fate->rank, node,
                             story);
    else
        lattice__text_format(fate->message, sizeof(fate->message),
                             "out of memory: the kernel killed a process on %s, and rank %u "
                             "failed; %s",
                             node, fate->rank, story);
}

struct lattice__fate lattice__fate_from_end(const PB(StepEnd) *end)
{
    struct lattice__fate fate = {
        .state = end->state == PB_ENUM(ALLOCATION_STATE, COMPLETED) ? 0 : end->state,
        .exit_code = end->exit_code,
        .signal = (int)end->signal,
        .has_rank = end->has_rank_case != 0,
        .timed_out = end->timed_out,
        .out_of_memory = end->out_of_memory,
        .rank = end->rank,
    };
    lattice__text_format(fate.message, sizeof(fate.message), "%s", end->message);
    return fate;
}

PB(StepEnd) lattice__fate_to_end(const struct lattice__fate *fate)
{
    PB(StepEnd) end = PB_INIT(STEP_END);
    end.state = fate->state ? fate->state : PB_ENUM(ALLOCATION_STATE, COMPLETED);
    end.exit_code = fate->exit_code;
    end.signal = (uint32_t)fate->signal;
    end.message = lattice__text_field(fate->message);
    end.has_rank_case = fate->has_rank ? PB_HAS(STEP_END, RANK) : 0;
    end.rank = fate->rank;
    end.timed_out = fate->timed_out;
    end.out_of_memory = fate->out_of_memory;
    return end;
}

bool lattice__verdict_add_cause(struct lattice__verdict *verdict, const struct lattice__fate *cause)
{
    if (verdict->cause.state || verdict->job_is_stopping)
        return false;
    verdict->cause = *cause;
    return true;
}

/* As Slurm orders them: a signal outranks every exit code. */
static bool is_worse(const struct lattice__fate *fate, const struct lattice__fate *other)
{
    if (fate->signal != other->signal)
        return fate->signal > other->signal;
    if (fate->exit_code != other->exit_code)
        return fate->exit_code > other->exit_code;
    return fate->rank < other->rank;
}

void lattice__verdict_add_exit(struct lattice__verdict *verdict, const struct lattice__fate *exit)
{
    if (exit->state && is_worse(exit, &verdict->worst))
        verdict->worst = *exit;
}

void lattice__verdict_add_job_stop(struct lattice__verdict *verdict)
{
    verdict->job_is_stopping = true;
    /* The job's SIGTERM can end a rank, or the client, before it gets here. */
    const struct lattice__fate *cause = &verdict->cause;
    if (!cause->timed_out && (cause->signal == SIGTERM || cause->signal == SIGHUP))
        verdict->cause = (struct lattice__fate){ 0 };
}

void lattice__verdict_add_summary(struct lattice__verdict *verdict, const PB(StepEnd) *summary)
{
    struct lattice__fate worst = lattice__fate_from_end(summary);
    lattice__verdict_add_exit(verdict, &worst);
    verdict->left_processes |= summary->left_processes;
    verdict->out_of_memory |= summary->out_of_memory;
    if (!summary->usage)
        return;
    verdict->user_us += summary->usage->user_ms * 1000;
    verdict->system_us += summary->usage->system_ms * 1000;
    verdict->max_rss_bytes = GREATER(verdict->max_rss_bytes, summary->usage->max_rss_bytes);
}

void lattice__verdict_sum_up(const struct lattice__verdict *verdict, bool is_final,
                             struct lattice__summary *summary)
{
    summary->fate = is_final && verdict->cause.state ? verdict->cause : verdict->worst;
    if (is_final && verdict->job_is_stopping && !verdict->cause.state) {
        summary->fate = lattice__fate_of_cancel(SIGTERM, "the job was stopped");
        /* A rank that tidied up and exited with 0 did not finish, and its script must know. */
        if (verdict->worst.state) {
            summary->fate.exit_code = verdict->worst.exit_code;
            summary->fate.signal = verdict->worst.signal;
        }
    }
    summary->usage = (PB(StepUsage))PB_INIT(STEP_USAGE);
    summary->usage.user_ms = verdict->user_us / 1000;
    summary->usage.system_ms = verdict->system_us / 1000;
    summary->usage.max_rss_bytes = verdict->max_rss_bytes;
    summary->end = lattice__fate_to_end(&summary->fate);
    summary->end.usage = &summary->usage;
    summary->end.left_processes = verdict->left_processes;
    summary->end.out_of_memory |= verdict->out_of_memory;
}
