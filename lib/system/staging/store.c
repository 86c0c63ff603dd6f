/* The pieces of the staging directory. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "system/checkpoint/tree.h"
#include "system/staging/stager.h"

#define SHARED_HINT "Every node needs staging.dir on one shared file system, which root may write."

enum {
    LARGEST_RECORD_BYTES = 2 * PATH_MAX
};

lattice_status lattice__store_make_home(struct lattice__stager *stager, lattice_error *error)
{
    const char *top = stager->order->site->directory;
    const PB(Identity) *user = stager->order->identity;
    stager->home = lattice__path_format("%s/%u", top, user->uid);
    /* Its parents are not made: their absence means that the file system is not mounted. */
    struct stat file;
    if ((mkdir(top, 0711) != 0 && errno != EEXIST) || stat(top, &file) != 0)
        return lattice__fail_errno(error, errno, SHARED_HINT, "cannot make %s", top);
    if (file.st_uid != getuid() || (file.st_mode & (S_IWGRP | S_IWOTH)))
        return lattice__fail(error, LATTICE_ERR_DENIED, "Give it to that user, with mode 0711.",
                             "others than the agent's user can write in %s", top);
    const char *home = stager->home.text;
    if ((mkdir(home, 0700) != 0 && errno != EEXIST) || lstat(home, &file) != 0 ||
        (file.st_uid != user->uid && lchown(home, user->uid, user->gid) != 0))
        return lattice__fail_errno(error, errno, SHARED_HINT, "cannot make %s", home);
    return LATTICE_OK;
}

lattice_status lattice__store_make(const char *directory, lattice_error *error)
{
    if (mkdir(directory, 0755) != 0 && errno != EEXIST)
        return lattice__fail_errno(error, errno, "The staging directory may be full.",
                                   "cannot make %.180s", directory);
    return LATTICE_OK;
}

int lattice__store_lock(const char *directory, bool may_wait)
{
    struct lattice__path path = lattice__path_join(directory, "lock");
    for (;;) {
        struct stat held, named;
        if (may_wait)
            mkdir(directory, 0700);
        OWNED(close)
        int fd = open(path.text, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
        if (fd < 0 || flock(fd, LOCK_EX | (may_wait ? 0 : LOCK_NB)) != 0 || fstat(fd, &held) != 0)
            return -1;
        /* Its last holder may have removed it. */
        if (lstat(path.text, &named) == 0 && named.st_ino == held.st_ino)
            return lattice__move_fd(&fd);
        if (!may_wait)
            return -1;
    }
}

const char *lattice__store_next_name(DIR *listing)
{
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        if (*entry->d_name != '.')
            return entry->d_name;
    }
    return NULL;
}

PB(StagedCopy) *lattice__record_read(struct lattice__arena *arena, const char *version)
{
    struct lattice__path path = lattice__path_join(version, "record");
    OWNED(close) int fd = open(path.text, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    OWNED(lattice__buffer_clear) struct lattice__buffer bytes = { 0 };
    struct stat file;
    PB(StagedCopy) *record;
    /* Its user can write to it. */
    if (fd < 0 || fstat(fd, &file) != 0 || !S_ISREG(file.st_mode) ||
        lattice__read_all(fd, path.text, LARGEST_RECORD_BYTES, &bytes, NULL) != LATTICE_OK ||
        lattice__message_unpack(arena, PB_TYPE(staged_copy), bytes.data, bytes.size, &record,
                                NULL) != LATTICE_OK ||
        lattice__message_check(record, NULL) != LATTICE_OK || !*record->source)
        return NULL;
    record->used_time_ms = lattice__nanoseconds(file.st_mtim) / 1000000;
    return record;
}

lattice_status lattice__record_write(const char *version, const PB(StagedCopy) *record,
                                     lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer bytes = { 0 };
    lattice__message_pack(record, &bytes);
    if (bytes.failed)
        return lattice__fail_nomem(error);
    return lattice__file_replace(lattice__path_join(version, "record").text, bytes.data, bytes.size,
                                 0600, false, error);
}

void lattice__record_touch(const char *version)
{
    utimensat(AT_FDCWD, lattice__path_join(version, "record").text, NULL, AT_SYMLINK_NOFOLLOW);
}

void lattice__store_prune(const char *source_directory)
{
    OWNED(closedir) DIR *files = opendir(lattice__path_join(source_directory, "files").text);
    struct stat file;
    for (const char *name; files && (name = lattice__store_next_name(files));) {
        if (fstatat(dirfd(files), name, &file, AT_SYMLINK_NOFOLLOW) == 0 && file.st_nlink == 1)
            unlinkat(dirfd(files), name, 0);
    }
}
