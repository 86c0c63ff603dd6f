#include "system/checkpoint/tree.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

enum {
    DEEPEST = 64,
    PIECE_BYTES = 32 << 20,
};

DEFINE_OWNED(DIR, closedir)

struct walk {
    const char *root;
    const struct lattice__pulse *pulse;
    /* For a directory, before and after what is in it. Either may be NULL. False leaves the cause
     * in errno. */
    bool (*enter)(struct walk *walk, const char *path, const struct stat *file);
    bool (*leave)(struct walk *walk, const char *path, const struct stat *file);
    const char *verb;
    void *userdata;
    dev_t device; /* If not 0, no other is entered. */
    char path[PATH_MAX];
};

static lattice_status give_up(const struct walk *walk, lattice_error *error)
{
    if (errno == ECANCELED)
        return lattice__fail(error, LATTICE_ERR_CANCELLED, "", "the agent has gone");
    return lattice__fail_errno(error, errno, "", "cannot %s %s", walk->verb, walk->path);
}

static bool may_go_on(const struct walk *walk)
{
    if (walk->pulse->beat(walk->pulse->userdata))
        return true;
    errno = ECANCELED;
    return false;
}

static lattice_status visit(struct walk *walk, int depth, lattice_error *error);

static lattice_status visit_entries(struct walk *walk, int depth, lattice_error *error)
{
    size_t size = strlen(walk->path), room = sizeof(walk->path) - size;
    OWNED(closedir) DIR *listing = opendir(walk->path);
    if (!listing)
        return give_up(walk, error);
    for (const struct dirent *entry; errno = 0, (entry = readdir(listing));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        errno = ENAMETOOLONG;
        if (depth == DEEPEST ||
            (size_t)snprintf(walk->path + size, room, "/%s", entry->d_name) >= room)
            return give_up(walk, error);
        TRY(visit(walk, depth + 1, error));
        walk->path[size] = '\0';
    }
    return errno ? give_up(walk, error) : LATTICE_OK;
}

static lattice_status visit(struct walk *walk, int depth, lattice_error *error)
{
    struct stat file;
    if (!may_go_on(walk) || lstat(walk->path, &file) != 0 ||
        (walk->enter && !walk->enter(walk, walk->path, &file)))
        return give_up(walk, error);
    if (S_ISDIR(file.st_mode) && (!walk->device || file.st_dev == walk->device))
        TRY(visit_entries(walk, depth, error));
    if (walk->leave && !walk->leave(walk, walk->path, &file))
        return give_up(walk, error);
    return LATTICE_OK;
}

static lattice_status walk_tree(struct walk *walk, lattice_error *error)
{
    snprintf(walk->path, sizeof(walk->path), "%s", walk->root);
    return visit(walk, 0, error);
}

static bool is_kept(const struct stat *file)
{
    return S_ISREG(file->st_mode) || S_ISDIR(file->st_mode) || S_ISLNK(file->st_mode);
}

/* A file that is being truncated is empty at once, but keeps its old times for as long as that
 * waits for the disk. Looking for a hole takes the inode's lock, and so waits too. */
static const struct stat *after_truncation(const char *path, const struct stat *file,
                                           struct stat *later)
{
    if (!S_ISREG(file->st_mode) || file->st_size)
        return file;
    OWNED(close) int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return file;
    lseek(fd, 0, SEEK_HOLE);
    return fstat(fd, later) == 0 ? later : file;
}

static bool note(struct walk *walk, const char *path, const struct stat *found)
{
    struct lattice__survey *survey = walk->userdata;
    struct stat later;
    const struct stat *file = after_truncation(path, found, &later);
    if (!is_kept(file))
        return true;
    uint64_t changed_ns = lattice__nanoseconds(file->st_ctim);
    survey->entry_count += strcmp(path, walk->root) != 0;
    survey->size_bytes += S_ISREG(file->st_mode) ? (uint64_t)file->st_size : 0;
    survey->fingerprint += (changed_ns + (uint64_t)file->st_size) * (file->st_ino * 2 + 1);
    if (changed_ns >= survey->changed_ns) {
        survey->changed_ns = changed_ns;
        snprintf(survey->changed_name, sizeof(survey->changed_name), "%s", basename(path));
    }
    return true;
}

lattice_status lattice__tree_survey(const char *path, const struct lattice__pulse *pulse,
                                    struct lattice__survey *survey, lattice_error *error)
{
    *survey = (struct lattice__survey){ 0 };
    return walk_tree(&(struct walk){ path, pulse, note, NULL, "read", survey }, error);
}

static bool flush(struct walk *walk, const char *path, const struct stat *file)
{
    if (!S_ISREG(file->st_mode) && !S_ISDIR(file->st_mode))
        return true;
    OWNED(close) int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    /* In pieces, so that a large file is not taken for storage that hangs. */
    for (off_t at = 0; fd >= 0 && at + PIECE_BYTES < file->st_size; at += PIECE_BYTES) {
        const unsigned how = SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
        if ((sync_file_range(fd, at, PIECE_BYTES, how) != 0 && errno != ENOSYS) || !may_go_on(walk))
            return false;
    }
    return fd >= 0 && (fsync(fd) == 0 || errno == EINVAL);
}

lattice_status lattice__tree_sync(const char *path, const struct lattice__pulse *pulse,
                                  lattice_error *error)
{
    return walk_tree(&(struct walk){ path, pulse, NULL, flush, "flush" }, error);
}

static bool copy_bytes(const struct walk *walk, int from, int to)
{
    if (ioctl(to, FICLONE, from) == 0)
        return true;
    /* The first lets a file server copy by itself, but is refused between file systems. */
    for (bool is_plain = false; may_go_on(walk);) {
        ssize_t size = is_plain ? sendfile(to, from, NULL, PIECE_BYTES)
                                : copy_file_range(from, NULL, to, NULL, PIECE_BYTES, 0);
        if (size == 0 || (size < 0 && is_plain))
            return size == 0;
        is_plain |= size < 0;
    }
    return false;
}

static bool copy_file(const struct walk *walk, const char *path, const struct stat *file,
                      const char *target)
{
    OWNED(close) int from = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    OWNED(close)
    int to = from < 0 ? -1 : open(target, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return to >= 0 && copy_bytes(walk, from, to) && fchmod(to, file->st_mode & 0777) == 0 &&
           futimens(to, (struct timespec[]){ file->st_atim, file->st_mtim }) == 0 &&
           close(lattice__move_fd(&to)) == 0;
}

static bool link_unchanged(const struct lattice__tree_copy *copy, const char *below,
                           const struct stat *file, const char *target)
{
    if (!copy->earlier || lattice__nanoseconds(file->st_ctim) >= copy->earlier_ns)
        return false;
    struct stat old;
    struct lattice__path earlier = lattice__path_join(copy->earlier, below);
    return lstat(earlier.text, &old) == 0 && S_ISREG(old.st_mode) && old.st_size == file->st_size &&
           lattice__nanoseconds(old.st_mtim) == lattice__nanoseconds(file->st_mtim) &&
           link(earlier.text, target) == 0;
}

static bool copy_entry(struct walk *walk, const char *path, const struct stat *file)
{
    const struct lattice__tree_copy *copy = walk->userdata;
    const char *below = path + strlen(walk->root);
    struct lattice__path target = lattice__path_join(copy->to, below);
    if (S_ISDIR(file->st_mode))
        return mkdir(target.text, (file->st_mode & 0777) | 0700) == 0;
    if (S_ISREG(file->st_mode))
        return link_unchanged(copy, below, file, target.text) ||
               copy_file(walk, path, file, target.text);
    char text[PATH_MAX] = "";
    return !S_ISLNK(file->st_mode) ||
           (readlink(path, text, sizeof(text) - 1) > 0 && symlink(text, target.text) == 0);
}

lattice_status lattice__tree_copy(const struct lattice__tree_copy *copy,
                                  const struct lattice__pulse *pulse, lattice_error *error)
{
    return walk_tree(&(struct walk){ copy->from, pulse, copy_entry, NULL, "copy", (void *)copy },
                     error);
}

static bool unlock(struct walk *walk, const char *path, const struct stat *file)
{
    walk->device = walk->device ? walk->device : file->st_dev;
    if (S_ISDIR(file->st_mode) && file->st_dev == walk->device && (file->st_mode & 0700) != 0700)
        chmod(path, 0700);
    return true;
}

static bool remove_entry(struct walk *walk, const char *path, const struct stat *file)
{
    (void)walk, (void)file;
    remove(path);
    return true;
}

void lattice__tree_remove(const char *path, const struct lattice__pulse *pulse)
{
    walk_tree(&(struct walk){ path, pulse, unlock, remove_entry, "remove" }, NULL);
}
