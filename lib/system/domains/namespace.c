#include "system/domains/namespace.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/error.h"
#include "base/macros.h"
#include "system/os/file.h"
#include "system/os/listing.h"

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

static bool is_namespace(int fd)
{
    struct statfs system;
    return fstatfs(fd, &system) == 0 && system.f_type == NSFS_MAGIC;
}

static bool are_same(int directory, const char *name, const char *other)
{
    struct stat first, second;
    return fstatat(directory, name, &first, 0) == 0 && stat(other, &second) == 0 &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

/* As that process sees it, or -1. Only mounts that root has made, on our own file, are trusted. */
static int open_through(int process, const char *path)
{
    struct stat owner;
    if (fstat(process, &owner) != 0 || owner.st_uid != 0 ||
        !are_same(process, "ns/user", "/proc/self/ns/user"))
        return -1;
    struct lattice__path theirs = lattice__path_join("root", path), parent = theirs;
    char *slash = strrchr(parent.text, '/');
    if (!slash)
        return -1;
    *slash = '\0';
    if (!are_same(process, parent.text, parent.text + strlen("root/")))
        return -1;
    OWNED(close) int fd = openat(process, theirs.text, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    return fd >= 0 && is_namespace(fd) ? lattice__move_fd(&fd) : -1;
}

/* A mount of another mount namespace cannot be bound as it is. */
static bool adopt(int foreign, const char *path)
{
    OWNED(lattice__network_return) struct lattice__network_visit visit = { -1 };
    if (lattice__network_visit(lattice__fd_path(foreign).text, &visit, NULL) != LATTICE_OK)
        return false;
    OWNED(close) int own = open_present();
    return lattice__network_keep(own, path, NULL) == LATTICE_OK;
}

bool lattice__network_find(const char *path)
{
    OWNED(close) int point = open(path, O_RDONLY | O_CLOEXEC);
    if (point < 0 || is_namespace(point))
        return point >= 0;
    OWNED(closedir) DIR *processes = opendir("/proc");
    for (const struct dirent *entry; processes && (entry = readdir(processes));) {
        if (!isdigit((unsigned char)*entry->d_name))
            continue;
        OWNED(close) int process = openat(dirfd(processes), entry->d_name, O_RDONLY | O_CLOEXEC);
        OWNED(close) int foreign = open_through(process, path);
        if (foreign >= 0)
            return adopt(foreign, path);
    }
    return false;
}

void lattice__mount_point_remove(const char *path)
{
    while (umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW) == 0)
        continue;
    /* That also takes it out of the mount namespaces that have a copy. */
    remove(path);
}
