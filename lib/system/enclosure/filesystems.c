#include "system/enclosure/filesystems.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/loop.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/error.h"
#include "system/enclosure/calls.h"
#include "system/enclosure/rights.h"
#include "system/os/command.h"
#include "system/os/file.h"

enum {
    HARMLESS = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV,
    MOST_LOOP_TRIES = 256,
    FORMAT_LIMIT_MS = 120000,
    SMALLEST_DISK_BYTES = 1 << 20,
};

struct loop {
    int fd;
    char path[32];
};

static void close_loop_at_exit(const struct loop *loop)
{
    lattice__close_at_exit(&loop->fd);
}

/* It detaches itself when its last user has gone. */
static lattice_status attach_loop(int file, uint32_t flags, struct loop *loop, lattice_error *error)
{
    struct loop_config config = { .fd = (uint32_t)file,
                                  .info.lo_flags = flags | LO_FLAGS_AUTOCLEAR };
    OWNED(close) int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    for (int i = 0; control >= 0 && i < MOST_LOOP_TRIES; i++) {
        int number = ioctl(control, LOOP_CTL_GET_FREE);
        if (number < 0)
            break;
        snprintf(loop->path, sizeof(loop->path), "/dev/loop%d", number);
        OWNED(close) int fd = open(loop->path, O_RDWR | O_CLOEXEC);
        if (fd >= 0 && ioctl(fd, LOOP_CONFIGURE, &config) == 0) {
            loop->fd = lattice__move_fd(&fd);
            return LATTICE_OK;
        }
        /* Another process has taken it, or it is still being detached. */
        if (errno != EBUSY && errno != ENXIO)
            break;
    }
    return lattice__fail_errno(error, errno, "", "cannot get a loop device");
}

/* `key` may be NULL. -1 leaves the cause in errno. */
static int make_mount(const char *type, const char *key, const char *value, bool is_writable)
{
    OWNED(close) int context = (int)syscall(SYS_fsopen, type, FSOPEN_CLOEXEC);
    if (context < 0 ||
        (key && syscall(SYS_fsconfig, context, FSCONFIG_SET_STRING, key, value, 0) != 0) ||
        (!is_writable && syscall(SYS_fsconfig, context, FSCONFIG_SET_FLAG, "ro", NULL, 0) != 0) ||
        syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) != 0)
        return -1;
    return (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC,
                        HARMLESS | (is_writable ? 0 : MOUNT_ATTR_RDONLY));
}

static lattice_status open_source(const char *path, const PB(Identity) *user, int flags, int *fd,
                                  lattice_error *error)
{
    *fd = lattice__open_as(user, AT_FDCWD, path, flags, 0);
    if (*fd >= 0)
        return LATTICE_OK;
    int cause = errno;
    lattice__describe_errno(error, cause, "", "cannot open %s", path);
    bool is_misnamed = cause == ENOENT || cause == EACCES || cause == ENOTDIR || cause == ELOOP ||
                       cause == ENAMETOOLONG || cause == ENXIO;
    return user && is_misnamed ? LATTICE_ERR_INVALID : LATTICE_ERR_SYSTEM;
}

lattice_status lattice__bind_open(const char *source, const PB(Identity) *user, bool is_writable,
                                  int *mount, lattice_error *error)
{
    /* Only the first sets an automounter going. */
    OWNED(close) int fd = lattice__open_as(user, AT_FDCWD, source, O_PATH | O_DIRECTORY, 0);
    if (fd < 0)
        TRY(open_source(source, user, O_PATH, &fd, error));
    OWNED(close) int clone = lattice__mount_clone(fd, "");
    struct mount_attr change = { .attr_set = HARMLESS | (is_writable ? 0 : MOUNT_ATTR_RDONLY) };
    if (clone < 0 || lattice__mount_change(clone, AT_RECURSIVE, change) != 0)
        return lattice__fail_errno(error, errno, "", "cannot mount %s", source);
    *mount = lattice__move_fd(&clone);
    return LATTICE_OK;
}

/* A user's FUSE file system can name any owner. */
static bool is_roots_alone(int fd, const struct stat *file)
{
    struct statfs holder;
    return file->st_uid == 0 && !(file->st_mode & (S_IWGRP | S_IWOTH)) &&
           fstatfs(fd, &holder) == 0 && holder.f_type != FUSE_SUPER_MAGIC;
}

lattice_status lattice__squashfs_open(const char *file, const PB(Identity) *user,
                                      bool allows_users_images, int *mount, lattice_error *error)
{
    if (getuid() != 0)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Run the cluster as root.",
                             "the node's agent is not root, so it cannot mount a SquashFS image");
    OWNED(close) int fd = -1;
    TRY(open_source(file, user, O_RDONLY | O_NONBLOCK | O_NOCTTY, &fd, error));
    struct stat status;
    char magic[4];
    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode) ||
        pread(fd, magic, sizeof(magic), 0) != sizeof(magic) ||
        memcmp(magic, "hsqs", sizeof(magic)) != 0)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "%s is not a SquashFS image", file);
    if (user && !allows_users_images && !is_roots_alone(fd, &status))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "An admin can install it, or set uenv.user_files.",
                             "%s is refused, since others than root can write to it", file);

    OWNED(close_loop) struct loop loop = { -1 };
    TRY(attach_loop(fd, LO_FLAGS_READ_ONLY, &loop, error));
    *mount = make_mount("squashfs", "source", loop.path, false);
    if (*mount < 0 && (errno == EINVAL || errno == EIO))
        return lattice__fail(error, LATTICE_ERR_INVALID, "",
                             "%s is damaged, or has a compression that the kernel lacks", file);
    if (*mount < 0)
        return lattice__fail_errno(error, errno, "", "cannot mount %s", file);
    return LATTICE_OK;
}

lattice_status lattice__tmpfs_open(uint64_t size_bytes, int *mount, lattice_error *error)
{
    char size[24];
    snprintf(size, sizeof(size), "%" PRIu64, size_bytes);
    *mount = make_mount("tmpfs", size_bytes ? "size" : NULL, size, true);
    return *mount >= 0 ? LATTICE_OK : lattice__fail_errno(error, errno, "", "cannot mount a tmpfs");
}

static lattice_status format(const char *device, lattice_error *error)
{
    /* Discarding or zeroing blocks would give the reserved space back. */
    const char *argv[] = { "/sbin/mkfs.ext4",
                           "-qF",
                           "-m0",
                           "-O^has_journal,^resize_inode",
                           "-Enodiscard,lazy_itable_init",
                           device,
                           NULL };
    OWNED(lattice__program_result_clear) struct lattice__program_result result = { 0 };
    TRY(lattice__program_run(&(struct lattice__program_run){ argv, NULL, FORMAT_LIMIT_MS, -1 },
                             &result, error));
    if (result.exit_code)
        return lattice__fail(error, LATTICE_ERR_SYSTEM, "", "%s failed: %s", argv[0],
                             result.errors.data);
    return LATTICE_OK;
}

lattice_status lattice__ext4_open(const char *directory, uint64_t size_bytes, int *mount,
                                  lattice_error *error)
{
    off_t size = (off_t)LESSER(GREATER(size_bytes, SMALLEST_DISK_BYTES), INT64_MAX);
    OWNED(close) int file = open(directory, O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
    struct statfs disk;
    /* A reservation that fails would fill the disk for a moment. */
    if (file >= 0 && fstatfs(file, &disk) == 0 && (uint64_t)(size / disk.f_bsize) > disk.f_bavail)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "",
                             "the node has only %" PRIu64 " MiB of scratch space free",
                             (uint64_t)disk.f_bavail * (uint64_t)disk.f_bsize >> 20);
    if (file < 0 || fallocate(file, 0, 0, size) != 0)
        return lattice__fail_errno(error, errno, "", "cannot reserve scratch space in %s",
                                   directory);
    OWNED(close_loop) struct loop loop = { -1 };
    TRY(attach_loop(file, 0, &loop, error));
    TRY(format(loop.path, error));
    *mount = make_mount("ext4", "source", loop.path, true);
    if (*mount < 0)
        return lattice__fail_errno(error, errno, "", "cannot mount the scratch space");
    unlinkat(*mount, "lost+found", AT_REMOVEDIR);
    return LATTICE_OK;
}
