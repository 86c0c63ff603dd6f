#include "system/os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/memory.h"

void lattice__close_at_exit(const int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    errno = saved;
}

struct lattice__path lattice__path_format(const char *format, ...)
{
    struct lattice__path path;
    va_list arguments;
    va_start(arguments, format);
    if ((size_t)vsnprintf(path.text, sizeof(path.text), format, arguments) >= sizeof(path.text))
        path.text[0] = '\0';
    va_end(arguments);
    return path;
}

struct lattice__path lattice__path_join(const char *directory, const char *name)
{
    return lattice__path_format("%s/%s", directory, name);
}

lattice_status lattice__read_all(int fd, const char *name, size_t limit_bytes,
                                 struct lattice__buffer *contents, lattice_error *error)
{
    for (size_t total = 0;;) {
        char chunk[16384];
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof(chunk)));
        if (got < 0)
            return lattice__fail_errno(error, errno, "", "cannot read %s", name);
        total += (size_t)got;
        if (total > limit_bytes)
            return lattice__fail(error, LATTICE_ERR_LIMIT, "Check that it is the right file.",
                                 "%s is larger than the limit of %zu bytes", name, limit_bytes);
        lattice__buffer_append(contents, chunk, (size_t)got);
        if (contents->failed)
            return lattice__fail_nomem(error);
        if (got == 0)
            return LATTICE_OK;
    }
}

lattice_status lattice__file_read(const char *path, size_t limit_bytes,
                                  struct lattice__buffer *contents, lattice_error *error)
{
    OWNED(close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "Check the path.", "%s does not exist",
                             path);
    if (fd < 0)
        return lattice__fail_errno(error, errno, "", "cannot open %s", path);
    return lattice__read_all(fd, path, limit_bytes, contents, error);
}

bool lattice__write_all(int fd, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, (const char *)bytes + done, size - done));
        if (written < 0)
            return false;
        done += (size_t)written;
    }
    return true;
}

bool lattice__file_set(const char *path, const char *text)
{
    OWNED(close) int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && lattice__write_all(fd, text, strlen(text));
}

bool lattice__sync(const char *path)
{
    OWNED(close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && fsync(fd) == 0;
}

lattice_status lattice__file_replace(const char *path, const void *bytes, size_t size, mode_t mode,
                                     bool durable, lattice_error *error)
{
    OWNED(lattice_free) char *draft = lattice__format("%s.XXXXXX", path);
    if (!draft)
        return lattice__fail_nomem(error);
    OWNED(close) int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return lattice__fail_errno(error, errno, "", "cannot write %s", path);

    if (fchmod(fd, mode) != 0 || !lattice__write_all(fd, bytes, size) ||
        (durable && fsync(fd) != 0) || rename(draft, path) != 0) {
        int cause = errno;
        unlink(draft);
        return lattice__fail_errno(error, cause, "", "cannot write %s", path);
    }
    if (durable && !lattice__sync(dirname(draft)))
        return lattice__fail_errno(error, errno, "", "cannot sync the directory of %s", path);
    return LATTICE_OK;
}

lattice_status lattice__directory_make(const char *path, mode_t mode, lattice_error *error)
{
    int result = mkdir(path, mode);
    if (result != 0 && errno == ENOENT && strchr(path, '/')) {
        OWNED(lattice_free) char *copy = lattice__strdup(path);
        if (!copy)
            return lattice__fail_nomem(error);
        TRY(lattice__directory_make(dirname(copy), 0755, error));
        result = mkdir(path, mode);
    }
    if (result == 0 && chmod(path, mode) == 0)
        return LATTICE_OK;

    int cause = errno;
    struct stat found;
    if (result != 0 && stat(path, &found) == 0 && S_ISDIR(found.st_mode))
        return LATTICE_OK;
    return lattice__fail_errno(error, cause, "Choose a place where you may write.",
                               "cannot make the directory %s", path);
}

static int remove_one(const char *path, const struct stat *file, int kind, struct FTW *walk)
{
    (void)file, (void)kind, (void)walk;
    remove(path);
    return 0;
}

void lattice__directory_remove(const char *path)
{
    nftw(path, remove_one, 4, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

lattice_status lattice__directory_lock(const char *path, int *fd, lattice_error *error)
{
    /* A private file, since anyone who can open a directory could lock it. */
    struct lattice__path file = lattice__path_join(path, "lock");
    OWNED(close) int lock = open(file.text, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (lock < 0)
        return lattice__fail_errno(error, errno, "Run this as the user who owns the directory.",
                                   "cannot open %s", file.text);
    if (flock(lock, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK)
            return lattice__fail_errno(error, errno, "", "cannot lock %s", file.text);
        return lattice__fail(error, LATTICE_ERR_EXISTS, "Stop it, or choose another directory.",
                             "another process is using %s", path);
    }
    *fd = lattice__move_fd(&lock);
    return LATTICE_OK;
}
