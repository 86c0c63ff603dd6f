#include "system/enclosure/scratch.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>

#include "base/error.h"
#include "base/text.h"
#include "system/enclosure/calls.h"
#include "system/os/file.h"
#include "system/os/listing.h"

#define LEFTOVER "leftover."

/* -1 leaves the cause in errno. */
static int open_parent(const char *path)
{
    OWNED(close) int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0)
        return -1;
    errno = EPERM;
    bool is_own = status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH));
    return is_own ? lattice__move_fd(&fd) : -1;
}

static struct lattice__path parent_of(const char *directory)
{
    struct lattice__path parent;
    snprintf(parent.text, sizeof(parent.text), "%.*s", (int)(strrchr(directory, '/') - directory),
             directory);
    return parent;
}

/* Root needs no modes, and must change none through a name that its user could swap for a link. */
static void unlock(int parent, const char *name)
{
    if (geteuid() != 0)
        fchmodat(parent, name, 0700, AT_SYMLINK_NOFOLLOW);
}

static DIR *enter(int parent, const char *name)
{
    unlock(parent, name);
    int fd = lattice__open_resolving(parent, name, O_RDONLY | O_DIRECTORY,
                                     RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
    return fd < 0 ? NULL : fdopendir(fd);
}

static bool remove_entry(int parent, const char *name)
{
    return unlinkat(parent, name, 0) == 0 || unlinkat(parent, name, AT_REMOVEDIR) == 0;
}

/* Gives a directory a name in `top` that no other can have been given. */
static bool hoist(int parent, const char *name, int top, const char *prefix)
{
    struct stat status;
    char fresh[64];
    unlock(parent, name);
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISDIR(status.st_mode))
        return false;
    for (unsigned i = 0;; i++) {
        snprintf(fresh, sizeof(fresh), "%s%" PRIu64 ".%u", prefix, (uint64_t)status.st_ino, i);
        if (renameat(parent, name, top, fresh) == 0)
            return true;
        if (errno != ENOTEMPTY && errno != EEXIST && errno != ENOTDIR)
            return false;
    }
}

/* What is deeper moves to the top, so two descriptors do for any depth. False if nothing changed.
 */
static bool peel(DIR *top)
{
    bool has_changed = false;
    rewinddir(top);
    for (const char *name; (name = lattice__listing_next(top));) {
        if (remove_entry(dirfd(top), name)) {
            has_changed = true;
            continue;
        }
        OWNED(closedir) DIR *below = enter(dirfd(top), name);
        for (const char *inner; (inner = lattice__listing_next(below));)
            has_changed |=
                remove_entry(dirfd(below), inner) || hoist(dirfd(below), inner, dirfd(top), ".");
    }
    return has_changed;
}

static void remove_tree(int parent, const char *name)
{
    if (unlinkat(parent, name, AT_REMOVEDIR) == 0 || errno == ENOENT)
        return;
    OWNED(closedir) DIR *top = enter(parent, name);
    while (top && peel(top))
        ;
    remove_entry(parent, name);
}

lattice_status lattice__job_scratch_make(const char *directory, const PB(Identity) *user,
                                         lattice_error *error)
{
    struct lattice__path path = parent_of(directory);
    const char *name = strrchr(directory, '/') + 1;
    OWNED(close) int parent = open_parent(path.text);
    if (parent < 0 && errno == ENOENT) {
        TRY(lattice__directory_make(path.text, 0711, error));
        parent = open_parent(path.text);
    }
    if (parent < 0)
        return lattice__fail_errno(error, errno, "It must be the agent's alone.",
                                   "cannot use %s for scratch space", path.text);
    int result = mkdirat(parent, name, 0700);
    if (result != 0 && errno == EEXIST) {
        remove_tree(parent, name);
        result = mkdirat(parent, name, 0700);
    }
    if (result != 0 ||
        (geteuid() == 0 && fchownat(parent, name, user->uid, user->gid, AT_SYMLINK_NOFOLLOW) != 0))
        return lattice__fail_errno(error, errno, "", "cannot make %s", directory);
    return LATTICE_OK;
}

void lattice__job_scratch_remove(const char *directory)
{
    OWNED(close) int parent = open_parent(parent_of(directory).text);
    if (parent >= 0)
        remove_tree(parent, strrchr(directory, '/') + 1);
}

static DIR *list_parent(const char *parent)
{
    int fd = open_parent(parent);
    return fd < 0 ? NULL : fdopendir(fd);
}

static bool is_attempts(const char *name)
{
    uint64_t number;
    return lattice__text_scan_number(&name, &number) && *name == '.' &&
           lattice__text_to_number(name + 1, &number);
}

bool lattice__job_scratch_set_aside(const char *parent, const char *spool)
{
    bool has_any = false;
    OWNED(closedir) DIR *listing = list_parent(parent);
    for (const char *name; (name = lattice__listing_next(listing));) {
        if (is_attempts(name) && access(lattice__path_join(spool, name).text, F_OK) != 0 &&
            errno == ENOENT)
            has_any |= hoist(dirfd(listing), name, dirfd(listing), LEFTOVER);
        has_any |= lattice__text_starts_with(name, LEFTOVER);
    }
    return has_any;
}

void lattice__job_scratch_sweep(const char *parent)
{
    OWNED(closedir) DIR *listing = list_parent(parent);
    for (const char *name; (name = lattice__listing_next(listing));) {
        if (lattice__text_starts_with(name, LEFTOVER))
            remove_tree(dirfd(listing), name);
    }
}

/* RAID and LVM devices list what they are made of. */
static bool is_nvme(const char *device)
{
    struct lattice__path real, parts = lattice__path_join(device, "slaves");
    if (realpath(device, real.text) && strstr(real.text, "/nvme"))
        return true;
    OWNED(closedir) DIR *listing = opendir(parts.text);
    size_t count = 0;
    for (const char *name; (name = lattice__listing_next(listing)); count++) {
        if (!is_nvme(lattice__path_join(parts.text, name).text))
            return false;
    }
    return count > 0;
}

bool lattice__is_on_nvme(const char *directory)
{
    struct stat status;
    if (stat(directory, &status) != 0)
        return errno == ENOENT && strchr(directory, '/') &&
               lattice__is_on_nvme(
                   strrchr(directory, '/') == directory ? "/" : parent_of(directory).text);
    char device[64];
    snprintf(device, sizeof(device), "/sys/dev/block/%u:%u", major(status.st_dev),
             minor(status.st_dev));
    return is_nvme(device);
}

uint64_t lattice__filesystem_bytes(const char *directory)
{
    struct statvfs status;
    if (statvfs(directory, &status) == 0)
        return (uint64_t)status.f_blocks * status.f_frsize;
    if (errno != ENOENT || !strchr(directory, '/'))
        return 0;
    return lattice__filesystem_bytes(
        strrchr(directory, '/') == directory ? "/" : parent_of(directory).text);
}
