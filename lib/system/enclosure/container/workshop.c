#include "system/enclosure/container/workshop.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/nsfs.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/error.h"
#include "system/enclosure/calls.h"
#include "system/enclosure/container/runtimes.h"
#include "system/enclosure/rights.h"
#include "system/os/descriptors.h"
#include "system/os/file.h"

static bool mount_new(const char *type, const char *target, const char *options)
{
    return syscall(SYS_mount, type, target, type, MS_NOSUID | MS_NODEV, options) == 0;
}

/* Without root, a runtime has to believe that it is root. */
static lattice_status furnish(uid_t uid, gid_t gid, lattice_error *error)
{
    if ((uid != 0 && !lattice__rights_map(0, uid, 0, gid)) ||
        prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || !mount_new("proc", "/proc", NULL) ||
        !mount_new("tmpfs", LATTICE__WORKSHOP, "mode=755") || chdir(LATTICE__WORKSHOP) != 0)
        return lattice__fail_errno(error, errno, "", "cannot prepare for the container's runtime");
    /* The agent's own may hold secrets. */
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s:/usr/local/sbin:/usr/sbin:/sbin",
             getenv("PATH") ? getenv("PATH") : "/usr/local/bin:/usr/bin:/bin");
    return clearenv() == 0 && setenv("PATH", path, true) == 0 ? LATTICE_OK
                                                              : lattice__fail_nomem(error);
}

/* A program of the image names the process for Sarus. In a namespace that the user had made, they
 * could undo the flags of its mounts. */
static bool is_of_own_users(int namespace)
{
    OWNED(close) int owner = ioctl(namespace, NS_GET_USERNS);
    struct stat found, own;
    return stat("/proc/self/ns/user", &own) != 0 ||
           (fstat(owner, &found) == 0 && found.st_ino == own.st_ino);
}

static lattice_status make(const PB(Container) *order, const PB(Identity) *user, int *namespace,
                           lattice_error *error)
{
    OWNED(lattice__runtime_release) struct lattice__runtime_hold hold = { .input = -1 };
    TRY(lattice__runtime_start(order, user, &hold, error));
    char path[48];
    snprintf(path, sizeof(path), "/proc/%" PRIu64 "/ns/mnt", hold.pid);
    struct stat found, own;
    *namespace = open(path, O_RDONLY | O_CLOEXEC);
    if (fstat(*namespace, &found) != 0 || stat("/proc/self/ns/mnt", &own) != 0 ||
        found.st_ino == own.st_ino || !is_of_own_users(*namespace))
        return lattice__fail(error, LATTICE_ERR_SYSTEM, "", "%s has made no container",
                             order->program);
    return LATTICE_OK;
}

static lattice_status await_report(const PB(Container) *order, int report, int *namespace,
                                   lattice_error *error)
{
    int limit_ms = (int)LESSER(order->timeout_ms, INT_MAX);
    if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){ report, POLLIN }, 1, limit_ms)) != 1)
        return lattice__fail(error, LATTICE_ERR_TIMEOUT, "An admin can raise containers.timeout.",
                             "%s made no container within %d ms", order->program, limit_ms);
    lattice_error told;
    if (lattice__descriptors_receive(report, &told, sizeof(told), namespace, 1) !=
        (ssize_t)sizeof(told))
        return lattice__fail(error, LATTICE_ERR_SYSTEM, "", "the process that runs %s died",
                             order->program);
    return *namespace >= 0 ? LATTICE_OK : lattice__error_copy(error, &told);
}

lattice_status lattice__workshop_run(const PB(Container) *order, const PB(Identity) *user,
                                     int *namespace, lattice_error *error)
{
    uid_t uid = getuid();
    gid_t gid = getgid();
    if (uid != 0 && order->runtime != PB_ENUM(CONTAINER_RUNTIME, RUNC))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use runc, or run the cluster as root.",
                             "the node's agent is not root, so it cannot use %s", order->program);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return lattice__fail_errno(error, errno, "", "cannot make a socket");
    OWNED(close) int report = ends[0];
    /* After unshare(), the caller could start no other child. */
    long flags = CLONE_NEWPID | CLONE_NEWNS | (uid ? CLONE_NEWUSER : 0) | SIGCHLD;
    pid_t pid = (pid_t)syscall(SYS_clone, flags, NULL, NULL, NULL, NULL);
    if (pid == 0) {
        lattice_error told = { .status = LATTICE_ERR_SYSTEM };
        int made = -1;
        bool is_made =
            furnish(uid, gid, &told) == LATTICE_OK && make(order, user, &made, &told) == LATTICE_OK;
        lattice__descriptors_send(ends[1], &told, sizeof(told), &made, is_made);
        _exit(EXIT_SUCCESS);
    }
    int cause = errno;
    close(ends[1]);
    if (pid < 0)
        return lattice__fail_errno(error, cause, "", "cannot make namespaces for %s",
                                   order->program);
    lattice_status status = await_report(order, report, namespace, error);
    kill(pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    return status;
}
