/* Reads a piece of a job's output. The job chose the path, so only its owner's rights may open it,
 * and a file system that hangs must hang this process and not the agent. */
#include <lattice/supervisor.h>

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/memory.h"
#include "system/os/clock.h"
#include "system/os/file.h"
#include "system/os/packet.h"
#include "system/runtime/identity.h"

enum {
    PIECE_BYTES = 512 << 10,
    LARGEST_REQUEST_BYTES = 1 << 20,
    LOOK_AGAIN_MS = 25,
    LONGEST_TAIL_BYTES = 256 << 20,
};

/* Where the last `lines` lines begin. A last line without a newline counts. */
static uint64_t find_tail(int fd, uint64_t size, uint32_t lines, char *scratch)
{
    for (uint64_t end = size ? size - 1 : 0; end > 0;) {
        if (size - end > LONGEST_TAIL_BYTES)
            return end;
        uint64_t start = end - LESSER(end, PIECE_BYTES);
        for (ssize_t i = pread(fd, scratch, end - start, (off_t)start); i > 0; i--) {
            if (scratch[i - 1] == '\n' && --lines == 0)
                return start + (uint64_t)i;
        }
        end = start;
    }
    return 0;
}

static lattice_status read_piece(const PB(ReadRequest) *request, PB(ReadReply) *reply,
                                 lattice_error *error)
{
    OWNED(close) int fd = open(request->path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    reply->missing = fd < 0 && errno == ENOENT;
    if (reply->missing)
        return LATTICE_OK;
    struct stat file;
    if (fd < 0 || fstat(fd, &file) != 0)
        return lattice__fail_errno(error, errno, "", "cannot open %s", request->path);
    if (!S_ISREG(file.st_mode))
        return lattice__fail(error, LATTICE_ERR_INVALID, "",
                             "the job's output went to %s, which keeps nothing", request->path);

    reply->file_size = (uint64_t)file.st_size;
    /* A file that has shrunk was written anew. */
    reply->offset = request->offset <= reply->file_size ? request->offset : 0;
    if (request->tail)
        reply->offset = find_tail(fd, reply->file_size, request->tail, (char *)reply->data.data);
    ssize_t got = pread(fd, reply->data.data, LESSER(PIECE_BYTES, reply->file_size - reply->offset),
                        (off_t)reply->offset);
    if (got < 0)
        return lattice__fail_errno(error, errno, "", "cannot read %s", request->path);
    reply->data.len = (size_t)got;
    return LATTICE_OK;
}

static lattice_status wait_for_piece(int agent, const PB(ReadRequest) *request,
                                     PB(ReadReply) *reply, lattice_error *error)
{
    if (!request->identity)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "the request names no user");
    TRY(lattice__become(request->identity, error));
    uint64_t deadline_ms = lattice__monotonic_ms() + request->wait_ms;
    /* With no events asked for, poll() is a sleep that the agent's leaving cuts short. */
    do
        TRY(read_piece(request, reply, error));
    while (reply->data.len == 0 && (reply->missing || !request->tail) &&
           lattice__monotonic_ms() < deadline_ms &&
           poll(&(struct pollfd){ .fd = agent }, 1, LOOK_AGAIN_MS) == 0);
    return LATTICE_OK;
}

lattice_status lattice_supervisor_read(int fd, lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(ReadRequest) *request;
    TRY(lattice__message_from_file(fd, "the request", LARGEST_REQUEST_BYTES, &arena,
                                   PB_TYPE(read_request), &request, error));
    OWNED(lattice_free) uint8_t *piece = lattice__realloc(NULL, PIECE_BYTES, 1);
    if (!piece)
        return lattice__fail_nomem(error);

    PB(ReadReply) reply = PB_INIT(READ_REPLY);
    reply.data.data = piece;
    reply.complete = true;
    lattice_error failure;
    if (wait_for_piece(fd, request, &reply, &failure) != LATTICE_OK)
        reply.failure = failure.message;
    OWNED(lattice__buffer_clear) struct lattice__buffer bytes = { 0 };
    lattice__message_pack(&reply, &bytes);
    if (bytes.failed)
        return lattice__fail_nomem(error);
    if (!lattice__write_all(fd, bytes.data, bytes.size))
        return lattice__fail_errno(error, errno, "", "cannot answer the agent");
    return LATTICE_OK;
}
