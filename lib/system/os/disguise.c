#include "system/os/disguise.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "system/os/file.h"

/* Written before the fork, since the caller may have other threads. */
struct credentials {
    char fellows_namespace[40], uid_map[40], gid_map[40];
};

static bool enter_user_namespace(const struct credentials *credentials)
{
    OWNED(close) int fellows = open(credentials->fellows_namespace, O_RDONLY | O_CLOEXEC);
    if (fellows >= 0 && setns(fellows, CLONE_NEWUSER) == 0)
        return true;
    return unshare(CLONE_NEWUSER) == 0 && lattice__file_set("/proc/self/setgroups", "deny") &&
           lattice__file_set("/proc/self/uid_map", credentials->uid_map) &&
           lattice__file_set("/proc/self/gid_map", credentials->gid_map);
}

/* As a slave, it sees the machine's later mounts, and the machine sees none of its own. */
static bool put_on(const struct lattice__disguise *disguise)
{
    return unshare(CLONE_NEWNS | CLONE_NEWUTS) == 0 &&
           mount("none", "/", NULL, MS_REC | MS_SLAVE, NULL) == 0 &&
           mount(disguise->hosts_file, "/etc/hosts", NULL, MS_BIND, NULL) == 0 &&
           sethostname(disguise->host_name, strlen(disguise->host_name)) == 0;
}

static bool detach(int output_fd, int report_fd)
{
    sigset_t none;
    sigemptyset(&none);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    if (setsid() < 0 || sigprocmask(SIG_SETMASK, &none, NULL) != 0 ||
        dup2(output_fd, STDOUT_FILENO) < 0 || dup2(output_fd, STDERR_FILENO) < 0)
        return false;
    close(STDIN_FILENO);
    close_range(STDERR_FILENO + 1, (unsigned)report_fd - 1, 0);
    close_range((unsigned)report_fd + 1, ~0U, 0);
    return open("/dev/null", O_RDWR) == STDIN_FILENO;
}

bool lattice__spawn_disguised(const struct lattice__disguise *disguise, const char *const *argv,
                              int output_fd, pid_t *pid)
{
    struct credentials own;
    snprintf(own.fellows_namespace, sizeof(own.fellows_namespace), "/proc/%d/ns/user",
             disguise->fellow);
    snprintf(own.uid_map, sizeof(own.uid_map), "%u %u 1", geteuid(), geteuid());
    snprintf(own.gid_map, sizeof(own.gid_map), "%u %u 1", getegid(), getegid());
    int report[2], cause;
    if (pipe2(report, O_CLOEXEC) != 0)
        return false;
    OWNED(close) int listening = report[0];
    pid_t child = fork();
    if (child == 0) {
        if ((geteuid() == 0 || enter_user_namespace(&own)) && put_on(disguise) &&
            detach(output_fd, report[1]))
            execv(argv[0], (char *const *)argv);
        lattice__write_all(report[1], &(int){ errno }, sizeof(int));
        _exit(EXIT_FAILURE);
    }
    lattice__close_at_exit(&report[1]);
    if (child < 0)
        return false;
    if (TEMP_FAILURE_RETRY(read(listening, &cause, sizeof(cause))) != sizeof(cause)) {
        *pid = child;
        return true;
    }
    TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    errno = cause;
    return false;
}
