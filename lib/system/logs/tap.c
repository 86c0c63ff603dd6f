#include "system/logs/tap.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "system/logs/recorder.h"

enum {
    STREAM_COUNT = 2,
    NOTES = STREAM_COUNT, /* Among the events. */
    MOST_DESCRIPTORS = 1 + 2 * STREAM_COUNT,
    MOST_LAST_EVENTS = 64, /* Something outside the job could write for ever. */
    LAST_BYTES_SECONDS = 60,
    STACK_BYTES = 256 << 10,
};

struct stream {
    int pipe, file;
    uint64_t lost_bytes; /* That the file lacks, */
    int cause;           /* and why. */
};

struct lattice__tap {
    const char *directory;
    const PB(Launch) *launch;
    struct stream streams[STREAM_COUNT];
    int events;
    int notes[2]; /* A pipe to the thread, whose end also ends that. */
    pthread_t thread;
    bool has_thread;
};

union descriptors {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(MOST_DESCRIPTORS * sizeof(int))];
};

/* The first process */

/* Adds the pipe's other end and the file to `handed`. */
static bool replace_with_pipe(int stream, bool holds_one_write, int events, int *handed)
{
    int ends[2], fd = STDOUT_FILENO + stream;
    struct epoll_event event = { EPOLLIN | EPOLLET, { .u32 = (uint32_t)stream } };
    if (pipe2(ends, O_CLOEXEC | (holds_one_write ? O_DIRECT : 0)) != 0)
        return false;
    handed[0] = ends[0];
    handed[1] = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return handed[1] >= 0 && (!holds_one_write || fcntl(ends[0], F_SETPIPE_SZ, 1) > 0) &&
           fcntl(ends[0], F_SETFL, O_NONBLOCK) == 0 &&
           epoll_ctl(events, EPOLL_CTL_ADD, ends[0], &event) == 0 && dup2(ends[1], fd) == fd;
}

lattice_status lattice__tap_insert(int report_fd, lattice_error *error)
{
    struct stat files[STREAM_COUNT];
    unsigned char tapped = 0;
    for (int i = 0; i < STREAM_COUNT; i++)
        tapped |=
            fstat(STDOUT_FILENO + i, &files[i]) == 0 && S_ISREG(files[i].st_mode) ? 1 << i : 0;
    if (!tapped)
        return LATTICE_OK;
    bool is_one_file =
        tapped == 3 && files[0].st_dev == files[1].st_dev && files[0].st_ino == files[1].st_ino;

    int handed[MOST_DESCRIPTORS] = { epoll_create1(EPOLL_CLOEXEC) };
    size_t count = 1;
    for (int i = 0; i < STREAM_COUNT; i++) {
        if (!(tapped & 1 << i))
            continue;
        if (!replace_with_pipe(i, is_one_file, handed[0], handed + count))
            return lattice__fail_errno(error, errno, "", "cannot make a pipe for the output");
        count += 2;
    }
    union descriptors space = { .bytes = { 0 } };
    space.header = (struct cmsghdr){ CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS };
    memcpy(CMSG_DATA(&space.header), handed, count * sizeof(int));
    struct msghdr message = {
        .msg_iov = &(struct iovec){ &tapped, 1 },
        .msg_iovlen = 1,
        .msg_control = &space,
        .msg_controllen = CMSG_SPACE(count * sizeof(int)),
    };
    if (sendmsg(report_fd, &message, MSG_NOSIGNAL) != 1)
        return lattice__fail_errno(error, errno, "", "cannot hand the output to the supervisor");
    return LATTICE_OK;
}

/* The thread. It must not allocate, since the supervisor forks. */

/* So that the user's quota holds, and root's reserve on a disk stays. The C library would change
 * every thread. The real id stays root's, which keeps the user's signals away. */
static void act_as(uid_t user)
{
    syscall(SYS_setresuid, -1, user, -1);
}

static void write_file(const struct lattice__tap *tap, struct stream *stream,
                       struct lattice__recorder *recorder, const char *text, size_t size)
{
    bool is_root = getuid() == 0 && tap->launch->identity->uid != 0;
    if (is_root)
        act_as(tap->launch->identity->uid);
    ssize_t written = 0;
    while (size && (written = write(stream->file, text, size)) > 0) {
        text += written;
        size -= (size_t)written;
    }
    int cause = written < 0 ? errno : ENOSPC;
    if (is_root)
        act_as(0);
    if (size && !stream->lost_bytes) {
        stream->cause = cause;
        lattice__recorder_notify(recorder, "cannot write the job's own file: %s",
                                 strerrordesc_np(cause));
    }
    stream->lost_bytes += size;
}

static int count_waiting(int pipe)
{
    int bytes;
    return ioctl(pipe, FIONREAD, &bytes) == 0 ? bytes : 0;
}

/* False once nothing more can come. */
static bool copy(struct lattice__tap *tap, uint32_t source, struct lattice__recorder *recorder)
{
    struct stream *stream = &tap->streams[source != 0];
    int pipe = source == NOTES ? tap->notes[0] : stream->pipe;
    char text[LATTICE__LONGEST_LOG_TEXT];
    ssize_t size;
    /* Whatever comes after a read gives another event, so only what was there has to be taken.
     * Reading on could take a write ahead of an earlier one to the other pipe. */
    int left = count_waiting(pipe);
    do {
        size = read(pipe, text, sizeof(text));
        if (size <= 0)
            return size < 0;
        write_file(tap, stream, recorder, text, (size_t)size);
        lattice__recorder_add(recorder, source ? LATTICE__LOG_ERROR : LATTICE__LOG_OUTPUT, text,
                              (size_t)size);
    } while ((left -= (int)size) > 0);
    return true;
}

static void prepare_recorder(const struct lattice__tap *tap, struct lattice__recorder *recorder)
{
    const PB(LogPlan) *plan = tap->launch->log;
    const char *name = strrchr(tap->directory, '/'), *dot = strrchr(tap->directory, '.');
    uint64_t attempt = 0;
    if (name && dot && lattice__text_to_number(dot + 1, &attempt) &&
        lattice__log_job_parse(plan->job, &recorder->segment.job))
        snprintf(recorder->store.text, sizeof(recorder->store.text), "%.*s/" LATTICE__LOG_STORE,
                 (int)(name - tap->directory), tap->directory);
    recorder->segment.attempt = (uint32_t)attempt;
    recorder->max_bytes = plan->max_bytes;
    recorder->spool_bytes = plan->spool_bytes;
}

static void *run(void *userdata)
{
    struct lattice__tap *tap = userdata;
    struct lattice__recorder recorder = { .fd = -1 };
    prepare_recorder(tap, &recorder);
    bool is_ending = false;
    for (int last_events = 0; last_events < MOST_LAST_EVENTS; last_events += is_ending) {
        struct epoll_event event;
        int count =
            epoll_wait(tap->events, &event, 1, is_ending ? 0 : lattice__recorder_tend(&recorder));
        if (count == 0 && is_ending)
            break;
        if (count == 1 && !copy(tap, event.data.u32, &recorder) && event.data.u32 == NOTES) {
            epoll_ctl(tap->events, EPOLL_CTL_DEL, tap->notes[0], NULL);
            is_ending = true;
        }
    }
    lattice__recorder_close(&recorder);
    /* A network file system writes back now, and only now may find that there is no room. */
    for (struct stream *stream = tap->streams; stream < tap->streams + STREAM_COUNT; stream++) {
        if (stream->file >= 0 && close(stream->file) != 0 && !stream->cause)
            stream->cause = errno;
    }
    return NULL;
}

/* The supervisor */

ssize_t lattice__tap_receive(int report_fd, void *packet, size_t capacity, const char *directory,
                             const PB(Launch) *launch, struct lattice__arena *arena,
                             struct lattice__tap **tap)
{
    union descriptors space;
    struct msghdr message = {
        .msg_iov = &(struct iovec){ packet, capacity },
        .msg_iovlen = 1,
        .msg_control = &space,
        .msg_controllen = CMSG_LEN(MOST_DESCRIPTORS * sizeof(int)),
    };
    ssize_t size = recvmsg(report_fd, &message, MSG_CMSG_CLOEXEC);
    if (size != 1 || !CMSG_FIRSTHDR(&message))
        return size;
    int handed[MOST_DESCRIPTORS] = { -1, -1, -1, -1, -1 }, *next = handed + 1;
    memcpy(handed, CMSG_DATA(&space.header), space.header.cmsg_len - CMSG_LEN(0));
    struct lattice__tap made = { directory, launch, .events = handed[0] };
    for (int i = 0; i < STREAM_COUNT; i++) {
        bool is_tapped = *(unsigned char *)packet & 1 << i;
        made.streams[i] = (struct stream){ is_tapped ? next[0] : -1, is_tapped ? next[1] : -1 };
        next += is_tapped ? 2 : 0;
    }
    *tap = lattice__arena_memdup(arena, &made, sizeof(made));
    return size;
}

int lattice__tap_get_pipe(const struct lattice__tap *tap, int stream)
{
    return tap->streams[stream].pipe;
}

lattice_status lattice__tap_start(struct lattice__tap *tap, lattice_error *error)
{
    if (tap->has_thread)
        return LATTICE_OK;
    struct epoll_event event = { EPOLLIN, { .u32 = NOTES } };
    if (pipe2(tap->notes, O_CLOEXEC | O_NONBLOCK) != 0 ||
        epoll_ctl(tap->events, EPOLL_CTL_ADD, tap->notes[0], &event) != 0)
        return lattice__fail_errno(error, errno, "", "cannot copy the job's output");
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int cause = pthread_create(&tap->thread, &attributes, run, tap);
    pthread_attr_destroy(&attributes);
    if (cause)
        return lattice__fail_errno(error, cause, "", "cannot copy the job's output");
    tap->has_thread = true;
    return LATTICE_OK;
}

bool lattice__tap_note(struct lattice__tap *tap, const char *note)
{
    return tap->streams[1].file >= 0 && lattice__tap_start(tap, NULL) == LATTICE_OK &&
           dprintf(tap->notes[1], "lattice: %s\n", note) > 0;
}

lattice_status lattice__tap_finish(struct lattice__tap *tap, lattice_error *error)
{
    for (int i = 0; i < STREAM_COUNT; i++) {
        if (count_waiting(tap->streams[i].pipe))
            TRY(lattice__tap_start(tap, error));
    }
    if (!tap->has_thread)
        return LATTICE_OK;
    close(tap->notes[1]);
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += LAST_BYTES_SECONDS;
    if (pthread_timedjoin_np(tap->thread, NULL, &deadline) != 0)
        return lattice__fail(error, LATTICE_ERR_TIMEOUT, "",
                             "its output file may lack its end, since the file system hangs");
    const struct stream *streams = tap->streams;
    int cause = streams[0].cause ? streams[0].cause : streams[1].cause;
    if (cause)
        return lattice__fail_errno(error, cause, "", "its output file is incomplete");
    return LATTICE_OK;
}
