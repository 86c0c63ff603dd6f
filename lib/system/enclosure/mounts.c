#include "system/enclosure/mounts.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "system/enclosure/calls.h"
#include "system/enclosure/filesystems.h"
#include "system/enclosure/targets.h"
#include "system/enclosure/uenvs.h"
#include "system/os/file.h"

static bool is_mounted(const PB(Scratch) *scratch)
{
    return scratch && (scratch->is_tmpfs || scratch->limit_bytes);
}

bool lattice__setup_has_mounts(const PB(Setup) *setup)
{
    return setup && (setup->n_mounts || setup->n_uenvs || is_mounted(setup->scratch));
}

static bool write_setting(const char *path, const char *text)
{
    OWNED(close) int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && lattice__write_all(fd, text, strlen(text));
}

static bool make_user_namespace(void)
{
    char users[40], groups[40];
    snprintf(users, sizeof(users), "%u %u 1", getuid(), getuid());
    snprintf(groups, sizeof(groups), "%u %u 1", getgid(), getgid());
    return unshare(CLONE_NEWUSER) == 0 && write_setting("/proc/self/setgroups", "deny") &&
           write_setting("/proc/self/uid_map", users) &&
           write_setting("/proc/self/gid_map", groups);
}

/* What the node mounts later still arrives, and nothing goes back. */
static bool leave_node(void)
{
    return unshare(CLONE_NEWNS) == 0 &&
           syscall(SYS_mount, NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) == 0;
}

static lattice_status mount_scratch(const PB(Scratch) *scratch, const PB(Identity) *user,
                                    lattice_error *error)
{
    OWNED(close) int mount = -1;
    if (scratch->is_tmpfs)
        TRY(lattice__tmpfs_open(scratch->limit_bytes, &mount, error));
    else
        TRY(lattice__ext4_open(scratch->directory, scratch->limit_bytes, &mount, error));
    if (fchmodat(mount, ".", 0700, 0) != 0 ||
        (getuid() == 0 && fchownat(mount, ".", user->uid, user->gid, 0) != 0) ||
        lattice__mount_attach(mount, AT_FDCWD, scratch->directory) != 0)
        return lattice__fail_errno(error, errno, "", "cannot mount %s", scratch->directory);
    return LATTICE_OK;
}

static lattice_status open_mount(const PB(Setup) *setup, const PB(Mount) *mount,
                                 const PB(Identity) *user, struct lattice__loose_mount *loose,
                                 lattice_error *error)
{
    *loose = (struct lattice__loose_mount){ -1, mount->target, mount->is_sites };
    user = mount->is_users ? user : NULL;
    if (mount->is_squashfs)
        return lattice__squashfs_open(mount->source, user, setup->allows_users_images, &loose->fd,
                                      error);
    return lattice__bind_open(mount->source, user, mount->writable, &loose->fd, error);
}

lattice_status lattice__mounts_make(struct lattice__arena *arena, const PB(Setup) *setup,
                                    const PB(Identity) *user, int base, PB(Preparation) *result,
                                    lattice_error *error)
{
    if (getuid() != 0 && !(make_user_namespace() && leave_node())) {
        lattice__describe_errno(error, errno, "Run the cluster as root.",
                                "the node's agent is not root, and gets no user namespace");
        return LATTICE_ERR_INVALID;
    }
    if (getuid() == 0 && !leave_node())
        return lattice__fail_errno(error, errno, "", "cannot make a mount namespace");
    if (is_mounted(setup->scratch))
        TRY(mount_scratch(setup->scratch, user, error));

    /* Every source is opened before any user's mount could stand in for it. */
    size_t count = setup->n_uenvs + setup->n_mounts;
    struct lattice__loose_mount *loose = lattice__arena_calloc(arena, count + 1, sizeof(*loose));
    if (!loose)
        return lattice__fail_nomem(error);
    if (setup->n_uenvs)
        TRY(lattice__uenvs_open(arena, setup, user, loose, result, error));
    for (size_t i = 0; i < setup->n_mounts; i++)
        TRY(open_mount(setup, setup->mounts[i], user, &loose[setup->n_uenvs + i], error));
    if (base >= 0 && (setns(base, CLONE_NEWNS) != 0 || unshare(CLONE_NEWNS) != 0))
        return lattice__fail_errno(error, errno, "", "cannot copy the job's mounts");

    struct lattice__targets targets = { user };
    for (size_t i = 0; i < count; i++) {
        TRY(lattice__targets_attach(&targets, loose[i].fd, loose[i].target, loose[i].is_sites,
                                    error));
        result->has_users_mounts |= !loose[i].is_sites;
    }
    result->hides_files = targets.hides_files;
    result->has_namespace = true;
    return lattice__targets_seal(&targets, error);
}
