/* System calls for mounts and paths that older C libraries do not wrap. */
#ifndef LATTICE_SYSTEM_ENCLOSURE_CALLS_H
#define LATTICE_SYSTEM_ENCLOSURE_CALLS_H

#include <fcntl.h>
#include <linux/mount.h>
#include <linux/openat2.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Never through /proc/PID/fd and the like, which would reach what the caller has open. */
static inline int lattice__open_resolving(int directory, const char *path, int flags,
                                          uint64_t resolve)
{
    struct open_how how = { .flags = (uint64_t)flags | O_CLOEXEC,
                            .resolve = resolve | RESOLVE_NO_MAGICLINKS };
    return (int)syscall(SYS_openat2, directory, path, &how, sizeof(how));
}

/* A copy of the mounts at and below `name`, which is attached nowhere. */
static inline int lattice__mount_clone(int directory, const char *name)
{
    return (int)syscall(SYS_open_tree, directory, name,
                        OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE | AT_EMPTY_PATH |
                            AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT);
}

static inline int lattice__mount_attach(int mount, int directory, const char *name)
{
    return (int)syscall(SYS_move_mount, mount, "", directory, name,
                        MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH);
}

/* `flags` is 0 or AT_RECURSIVE. */
static inline int lattice__mount_change(int mount, unsigned flags, struct mount_attr change)
{
    return (int)syscall(SYS_mount_setattr, mount, "", flags | AT_EMPTY_PATH, &change,
                        sizeof(change));
}

#endif
