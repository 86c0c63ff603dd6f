#include "system/domains/namespace.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/error.h"
#include "base/macros.h"
#include "system/os/file.h"

static int open_present(void)
{
    return open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
}

lattice_status lattice__network_visit(const char *path, struct lattice__network_visit *visit,
                                      lattice_error *error)
{
    OWNED(close) int home = open_present();
    OWNED(close) int target = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    /* The first step proves that there is a way back. */
    if (home < 0 || (path && target < 0) || setns(home, CLONE_NEWNET) != 0 ||
        (path ? setns(target, CLONE_NEWNET) : unshare(CLONE_NEWNET)) != 0)
        return lattice__fail_errno(error, errno, "", "cannot %s the job's network namespace",
                                   path ? "enter" : "make");
    visit->home = lattice__move_fd(&home);
    return LATTICE_OK;
}

void lattice__network_return(struct lattice__network_visit *visit)
{
    OWNED(close) int home = lattice__move_fd(&visit->home);
    /* To go on would put the agent's own sockets, and other jobs, in a user's network. */
    if (home >= 0 && setns(home, CLONE_NEWNET) != 0)
        abort();
}

lattice_status lattice__network_make(int *fd, lattice_error *error)
{
    OWNED(lattice__network_return) struct lattice__network_visit visit = { -1 };
    TRY(lattice__network_visit(NULL, &visit, error));
    *fd = open_present();
    return *fd >= 0 ? LATTICE_OK
                    : lattice__fail_errno(error, errno, "", "cannot open a network namespace");
}

struct lattice__fd_path lattice__fd_path(int fd)
{
    struct lattice__fd_path path;
    snprintf(path.text, sizeof(path.text), "/proc/%d/fd/%d", getpid(), fd);
    return path;
}

lattice_status lattice__network_keep(int fd, const char *path, lattice_error *error)
{
    OWNED(close) int point = open(path, O_RDONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (point < 0 || mount(lattice__fd_path(fd).text, path, NULL, MS_BIND, NULL) != 0)
        return lattice__fail_errno(error, errno, "", "cannot mount a namespace at %s", path);
    return LATTICE_OK;
}

bool lattice__network_is_kept(const char *path)
{
    struct statfs system;
    return statfs(path, &system) == 0 && system.f_type == NSFS_MAGIC;
}

void lattice__mount_point_remove(const char *path)
{
    while (umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW) == 0)
        continue;
    /* That also takes it out of the mount namespaces that have a copy. */
    remove(path);
}
