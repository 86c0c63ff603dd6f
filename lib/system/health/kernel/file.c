/* A file or a FIFO, followed by its name through rotation and truncation. The position is an offset
 * and a hash of the bytes before it, which tells another file under the same name. */
#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "system/health/kernel/reader.h"
#include "system/os/file.h"

enum {
    HASHED_BYTES = 256,
    MOST_FIFO_READS = 64,
};

struct followed {
    int fd, watch_fd, file_watch;
    struct stat file;
    uint64_t offset, hash;
    char bytes[65536];
};

static uint64_t hash_before(int fd, uint64_t offset)
{
    unsigned char bytes[HASHED_BYTES];
    size_t size = LESSER(offset, sizeof(bytes));
    if (pread(fd, bytes, size, (off_t)(offset - size)) != (ssize_t)size)
        return 0;
    uint64_t hash = 1;
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ bytes[i]) * UINT64_C(0x100000001b3);
    return hash;
}

/* The directory's watch sees a new file take the name. */
static void watch(struct lattice__log_reader *reader)
{
    struct followed *followed = reader->own;
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s", reader->path);
    if (followed->watch_fd < 0)
        followed->watch_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    else
        inotify_rm_watch(followed->watch_fd, followed->file_watch);
    reader->wake_fd = followed->watch_fd;
    if (followed->watch_fd < 0 ||
        (followed->file_watch = inotify_add_watch(followed->watch_fd, path, IN_MODIFY)) < 0 ||
        inotify_add_watch(followed->watch_fd, dirname(path), IN_CREATE | IN_MOVED_TO) < 0)
        lattice__log(reader->context->log, LATTICE_LOG_WARNING,
                     "cannot watch %s (%m), so it is read once a second", reader->path);
}

static lattice_status open_by_name(struct lattice__log_reader *reader, lattice_error *error)
{
    struct followed *followed = reader->own;
    OWNED(close) int fd = -1;
    struct stat file;
    TRY(lattice__log_open(reader->path, "Check the `path` of the kernel's log.", &fd, error));
    if (fstat(fd, &file) != 0 || !(S_ISREG(file.st_mode) || S_ISFIFO(file.st_mode)))
        return lattice__fail(error, LATTICE_ERR_INVALID, "For the device, set `from: kmsg`.",
                             "%s is neither a file nor a FIFO", reader->path);
    if (followed->fd >= 0)
        close(followed->fd);
    followed->fd = lattice__move_fd(&fd);
    followed->file = file;
    followed->offset = 0;
    if (S_ISFIFO(file.st_mode))
        reader->wake_fd = followed->fd;
    else
        watch(reader);
    return LATTICE_OK;
}

static lattice_status attach(struct lattice__log_reader *reader, lattice_error *error)
{
    struct followed *followed = reader->own = lattice__calloc(1, sizeof(*followed));
    if (!followed)
        return lattice__fail_nomem(error);
    followed->fd = followed->watch_fd = -1;
    TRY(open_by_name(reader, error));
    const char *cursor = reader->position;
    uint64_t offset;
    if (lattice__text_scan_number(&cursor, &offset) && *cursor++ == ' ' &&
        lattice__text_scan_number(&cursor, &followed->hash))
        followed->offset = offset;
    return LATTICE_OK;
}

static lattice_status drain_fifo(struct lattice__log_reader *reader, lattice_error *error)
{
    struct followed *followed = reader->own;
    for (int i = 0; i < MOST_FIFO_READS; i++) {
        ssize_t size = read(followed->fd, followed->bytes, sizeof(followed->bytes));
        if (size < 0 && errno != EAGAIN && errno != EINTR)
            return lattice__fail_errno(error, errno, "", "cannot read %s", reader->path);
        if (size <= 0)
            break;
        lattice_kernel_log_feed(reader->scanner, followed->bytes, (size_t)size);
    }
    return LATTICE_OK;
}

/* Leaves a last line that is still being written, unless the file has been replaced. */
static lattice_status drain_file(struct lattice__log_reader *reader, bool is_replaced,
                                 lattice_error *error)
{
    struct followed *followed = reader->own;
    if (followed->offset && hash_before(followed->fd, followed->offset) != followed->hash)
        followed->offset = 0;
    off_t end = lseek(followed->fd, 0, SEEK_END);
    while ((off_t)followed->offset < end) {
        ssize_t got =
            pread(followed->fd, followed->bytes, sizeof(followed->bytes), (off_t)followed->offset);
        if (got < 0)
            return lattice__fail_errno(error, errno, "", "cannot read %s", reader->path);
        size_t size = (size_t)got;
        const char *last = memrchr(followed->bytes, '\n', size);
        if (last)
            size = (size_t)(last + 1 - followed->bytes);
        else if (size == 0 || (size < sizeof(followed->bytes) && !is_replaced))
            break;
        lattice_kernel_log_feed(reader->scanner, followed->bytes, size);
        followed->offset += size;
        followed->hash = hash_before(followed->fd, followed->offset);
    }
    snprintf(reader->position, sizeof(reader->position), "%" PRIu64 " %" PRIu64, followed->offset,
             followed->hash);
    return LATTICE_OK;
}

static lattice_status drain(struct lattice__log_reader *reader, bool is_replaced,
                            lattice_error *error)
{
    const struct followed *followed = reader->own;
    return S_ISFIFO(followed->file.st_mode) ? drain_fifo(reader, error)
                                            : drain_file(reader, is_replaced, error);
}

static lattice_status read_file(struct lattice__log_reader *reader, lattice_error *error)
{
    struct followed *followed = reader->own;
    while (followed->watch_fd >= 0 &&
           read(followed->watch_fd, followed->bytes, sizeof(followed->bytes)) > 0)
        continue;
    /* A logger writes to the renamed file until it is told to open the new one. */
    struct stat named;
    bool is_replaced =
        stat(reader->path, &named) == 0 && (named.st_size > 0 || S_ISFIFO(named.st_mode)) &&
        (named.st_ino != followed->file.st_ino || named.st_dev != followed->file.st_dev);
    TRY(drain(reader, is_replaced, error));
    if (!is_replaced)
        return LATTICE_OK;
    lattice_kernel_log_finish(reader->scanner);
    TRY(open_by_name(reader, error));
    return drain(reader, false, error);
}

static void detach(struct lattice__log_reader *reader)
{
    const struct followed *followed = reader->own;
    if (followed->fd >= 0)
        close(followed->fd);
    if (followed->watch_fd >= 0)
        close(followed->watch_fd);
}

const struct lattice__log_kind lattice__file_log = { "file", true, attach, read_file, detach };
