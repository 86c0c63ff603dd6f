/* The kernel's ring. The position is the next record's number, and the last one's timestamp. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "core/kernel_log/span.h"
#include "system/health/kernel/reader.h"
#include "system/os/clock.h"
#include "system/os/file.h"

enum {
    LAST_KERNEL_PRIORITY = 7,
    MOST_READS = 1 << 20, /* More than any ring holds, so that a poll ends under any flood. */
};

struct ring {
    int fd;
    bool is_placed; /* `next` is known, so a later record shows a loss. */
    uint64_t next, last_us;
    bool has_read;
    uint64_t boot_ms; /* While the backlog is read. The kernel's clock drifts from the wall's. */
    size_t size;
    char bytes[16384]; /* The device refuses a read that is shorter than its record. */
};

lattice_status lattice__log_open(const char *path, const char *hint, int *fd, lattice_error *error)
{
    struct stat file;
    bool is_fifo = stat(path, &file) == 0 && S_ISFIFO(file.st_mode);
    *fd = open(path, (is_fifo ? O_RDWR : O_RDONLY) | O_NONBLOCK | O_CLOEXEC | O_NOCTTY);
    if (*fd >= 0)
        return LATTICE_OK;
    int cause = errno;
    lattice_status status = cause == ENOENT                     ? LATTICE_ERR_NOT_FOUND
                            : cause == EACCES || cause == EPERM ? LATTICE_ERR_DENIED
                                                                : LATTICE_ERR_SYSTEM;
    lattice__describe_errno(error, cause, hint, "cannot read %s", path);
    if (error)
        error->status = status;
    return status;
}

static lattice_status attach(struct lattice__log_reader *reader, lattice_error *error)
{
    struct ring *ring = reader->own = lattice__calloc(1, sizeof(*ring));
    if (!ring)
        return lattice__fail_nomem(error);
    char usual[PATH_MAX];
    snprintf(usual, sizeof(usual), "%s/dev/kmsg", reader->context->root);
    TRY(lattice__log_open(reader->path ? reader->path : usual,
                          "Run as root or with CAP_SYSLOG, or set `from: journal`.", &ring->fd,
                          error));
    /* A copy of the ring in a file would be readable for ever. */
    struct stat file;
    if (fstat(ring->fd, &file) == 0 && !S_ISREG(file.st_mode))
        reader->wake_fd = ring->fd;
    struct span position = span_of(reader->position);
    ring->is_placed = take_number(&position, &ring->next) && take(&position, " ") &&
                      take_number(&position, &ring->last_us);
    ring->boot_ms = lattice__wall_ms() - lattice__monotonic_ms();
    return LATTICE_OK;
}

/* What the ring dropped while no monitor ran may still be in the journal. Under a flood, the time
 * for this would only lose more. */
static bool recover_gap(struct lattice__log_reader *reader, uint64_t before_us)
{
    const struct ring *ring = reader->own;
    return !reader->path &&
           lattice__journal_read_between(reader, ring->last_us, before_us, NULL) == LATTICE_OK;
}

static void read_record(struct lattice__log_reader *reader, struct span record)
{
    struct ring *ring = reader->own;
    uint64_t priority, sequence, uptime_us;
    /* The lines of keys and values that follow a record start with a space. */
    if (!take_number(&record, &priority) || !take(&record, ",") ||
        !take_number(&record, &sequence) || !take(&record, ",") ||
        !take_number(&record, &uptime_us) || !skip_past(&record, ";") || sequence < ring->next)
        return;
    if (sequence > ring->next && !ring->has_read && !recover_gap(reader, uptime_us))
        snprintf(reader->caveat, sizeof(reader->caveat),
                 "%" PRIu64 " earlier messages are gone from the ring, and no journal has them",
                 sequence - ring->next);
    if (ring->is_placed)
        reader->lost_count += sequence - ring->next;
    ring->is_placed = ring->has_read = true;
    ring->next = sequence + 1;
    ring->last_us = uptime_us;
    if (priority > LAST_KERNEL_PRIORITY && !reader->trusts_root)
        return;
    reader->message_ms =
        ring->boot_ms ? LESSER(ring->boot_ms + uptime_us / 1000, lattice__wall_ms()) : 0;
    lattice_kernel_log_add_message(reader->scanner, record.at, span_size(record), uptime_us);
}

static void read_records(struct lattice__log_reader *reader)
{
    struct ring *ring = reader->own;
    struct span rest = { ring->bytes, ring->bytes + ring->size };
    for (const char *end; (end = memchr(rest.at, '\n', span_size(rest))); rest.at = end + 1)
        read_record(reader, (struct span){ rest.at, end });
    ring->size = span_size(rest) % sizeof(ring->bytes);
    memmove(ring->bytes, rest.at, ring->size);
}

static lattice_status read_ring(struct lattice__log_reader *reader, lattice_error *error)
{
    struct ring *ring = reader->own;
    int cause = 0;
    for (int i = 0; i < MOST_READS; i++) {
        ssize_t size = read(ring->fd, ring->bytes + ring->size, sizeof(ring->bytes) - ring->size);
        if (size > 0) {
            ring->size += (size_t)size;
            read_records(reader);
        } else if (size == 0 || (errno != EINTR && errno != EPIPE)) {
            /* After EPIPE, the next record's number says how many were overwritten. */
            cause = size == 0 || errno == EAGAIN ? 0 : errno;
            break;
        }
    }
    ring->boot_ms = 0;
    if (ring->is_placed)
        snprintf(reader->position, sizeof(reader->position), "%" PRIu64 " %" PRIu64, ring->next,
                 ring->last_us);
    return cause ? lattice__fail_errno(error, cause, "", "cannot read the kernel's messages")
                 : LATTICE_OK;
}

static void detach(struct lattice__log_reader *reader)
{
    const struct ring *ring = reader->own;
    if (ring->fd >= 0)
        close(ring->fd);
}

const struct lattice__log_kind lattice__kmsg_log = { "kmsg", false, attach, read_ring, detach };
