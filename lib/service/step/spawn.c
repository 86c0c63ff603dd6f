#include "service/step/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "core/message/limit.h"

void lattice__spawn_limits_take(struct lattice__spawn_limits *limits)
{
    for (const struct lattice__limit *limit = lattice__limits; limit->name; limit++) {
        struct rlimit *value = &limits->values[limit->resource];
        getrlimit(limit->resource, value);
        if (value->rlim_cur == value->rlim_max || limit->resource == RLIMIT_CORE ||
            limit->resource == RLIMIT_STACK)
            continue;
        setrlimit(limit->resource, &(struct rlimit){ value->rlim_max, value->rlim_max });
        limits->differs[limit->resource] = true;
    }
}

void lattice__spawn_limits_apply(struct lattice__spawn_limits *limits, const PB(StepSpec) *spec)
{
    for (size_t i = 0; i < spec->n_limits; i++) {
        int resource = lattice__limit_resource(spec->limits[i]->key);
        if (resource < 0)
            continue;
        int64_t wanted = spec->limits[i]->value;
        struct rlimit *value = &limits->values[resource];
        value->rlim_cur = wanted < 0 ? value->rlim_max : LESSER((rlim_t)wanted, value->rlim_max);
        limits->differs[resource] = true;
    }
}

static bool arrange_descriptors(const struct lattice__spawn_request *request)
{
    const int *streams = request->streams;
    if ((streams[0] >= 0 && dup2(streams[0], STDIN_FILENO) < 0) ||
        dup2(streams[1], STDOUT_FILENO) < 0 ||
        dup2(streams[2] >= 0 ? streams[2] : streams[1], STDERR_FILENO) < 0)
        return false;
    /* libpmix's are not all closed on exec. */
    if (request->wireup_fd < 0) {
        close_range(STDERR_FILENO + 1, ~0U, 0);
        return true;
    }
    if (dup2(request->wireup_fd, LATTICE__WIREUP_FD) < 0)
        return false;
    close_range(STDERR_FILENO + 1, LATTICE__WIREUP_FD - 1, 0);
    close_range(LATTICE__WIREUP_FD + 1, ~0U, 0);
    return fcntl(LATTICE__WIREUP_FD, F_SETFD, 0) == 0;
}

static bool lead(const struct lattice__spawn_request *request)
{
    if (request->has_terminal)
        return setsid() >= 0 && ioctl(STDIN_FILENO, TIOCSCTTY, 0) == 0;
    /* Nobody would end it if this process were killed. A terminal would be hung up. */
    return setpgid(0, 0) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0;
}

/* It runs in its parent's memory, so it allocates nothing and takes no lock. */
__attribute__((noinline)) static _Noreturn void
become_rank(const struct lattice__spawn_request *request, volatile int *number)
{
    if (arrange_descriptors(request) && lead(request)) {
        for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
            if (request->limits->differs[resource])
                setrlimit(resource, &request->limits->values[resource]);
        }
        snprintf(request->pid_text, LATTICE__PID_DIGITS + 1, "%u", (unsigned)getpid());
        /* A library may have ignored it since this process began. */
        signal(SIGPIPE, SIG_DFL);
        sigset_t none;
        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
        execvpe(request->argv[0], request->argv, request->environment);
    }
    *number = errno;
    _exit(EXIT_FAILURE);
}

struct lattice__spawn_result lattice__spawn_rank(const struct lattice__spawn_request *request)
{
    /* posix_spawn() can set neither limits nor a terminal. */
    volatile int number = 0;
    pid_t pid = vfork(); /* NOLINT(clang-analyzer-security.insecureAPI.vfork) */
    if (pid == 0)
        become_rank(request, &number); /* NOLINT(clang-analyzer-unix.Vfork) */
    return (struct lattice__spawn_result){ pid, pid < 0 ? errno : number };
}
