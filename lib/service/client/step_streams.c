/* Waits for a step, and meanwhile copies its input and output from and to a caller's descriptors.
 * Those are shared with other processes, so they are neither made non-blocking nor blocked on. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/logs/parcel.h"
#include "service/client/step.h"
#include "system/os/clock.h"

enum {
    /* Nothing tells a process that it has come to the foreground. */
    BACKGROUND_PAUSE_MS = 200,
    ESCAPE = '~',
    CONTROL_Z = 0x1a,
};

struct stream {
    int fd;     /* The caller's, or -1. */
    int own_fd; /* The same pipe or terminal, opened again to be non-blocking; or -1. */
    bool is_socket, is_terminal, may_block;
    bool takes_parcels; /* It leads to a job's supervisor. */
    struct lattice__parcel_key key;
};

struct lattice__step_streams {
    struct stream input, output, error;
    const lattice_step_event *writing;
    size_t written;
    uint64_t read_again_ms;

    bool has_escapes;
    enum {
        AT_LINE_START,
        AFTER_ESCAPE,
        IN_LINE
    } place;
    lattice_step_event escape; /* Of no kind unless one waits. */
};

static struct stream stream_open(int fd, int access)
{
    struct stream stream = { fd, -1 };
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0)
        return stream;
    stream.is_socket = S_ISSOCK(status.st_mode);
    stream.is_terminal = S_ISCHR(status.st_mode) && isatty(fd);
    stream.may_block = stream.is_terminal || S_ISFIFO(status.st_mode);
    /* Opening a pty's master again would make a new one. */
    bool is_master = stream.is_terminal && ioctl(fd, TIOCGPTN, &(unsigned){ 0 }) == 0;
    int flags = fcntl(fd, F_GETFL), mode = flags & O_ACCMODE;
    if (stream.may_block && !is_master && (mode == access || mode == O_RDWR)) {
        char path[32];
        snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
        stream.own_fd = open(path, access | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    }
    /* A pipe that keeps writes apart does so only for a descriptor that asks. */
    if (stream.own_fd >= 0 && flags & O_DIRECT)
        fcntl(stream.own_fd, F_SETFL, O_NONBLOCK | O_DIRECT);
    stream.takes_parcels = S_ISFIFO(status.st_mode) && status.st_mode & LATTICE__TAKES_PARCELS;
    stream.key = lattice__parcel_key(status.st_ino);
    return stream;
}

static ssize_t stream_write(const struct stream *stream, const char *data, size_t size)
{
    if (stream->is_socket)
        return send(stream->fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (stream->own_fd >= 0 || !stream->may_block)
        return write(stream->own_fd >= 0 ? stream->own_fd : stream->fd, data, size);
    /* It is another user's. One that is ready takes this much. */
    if (poll(&(struct pollfd){ stream->fd, POLLOUT }, 1, 0) > 0)
        return write(stream->fd, data, LESSER(size, PIPE_BUF));
    errno = EAGAIN;
    return -1;
}

/* Like write(). */
static ssize_t stream_write_from(const struct stream *stream, const char *node, const char *data,
                                 size_t size)
{
    if (!stream->takes_parcels)
        return stream_write(stream, data, size);
    struct lattice__parcel parcel;
    lattice__parcel_wrap(&stream->key, node, data, size, &parcel);
    return stream_write(stream, parcel.bytes, parcel.size) < 0 ? -1 : (ssize_t)parcel.text_size;
}

static ssize_t stream_read(const struct stream *stream, char *data, size_t size)
{
    if (stream->is_socket)
        return recv(stream->fd, data, size, MSG_DONTWAIT);
    return read(stream->own_fd >= 0 ? stream->own_fd : stream->fd, data, size);
}

void lattice__step_streams_free(struct lattice__step_streams *streams)
{
    if (!streams)
        return;
    lattice__close_at_exit(&streams->input.own_fd);
    lattice__close_at_exit(&streams->output.own_fd);
    lattice__close_at_exit(&streams->error.own_fd);
    lattice_free(streams);
}

lattice_status lattice_step_set_streams(lattice_step *step, int input_fd, int output_fd,
                                        int error_fd, uint32_t flags, lattice_error *error)
{
    if (step->streams)
        return lattice__fail(error, LATTICE_ERR_STATE, "", "the step has its streams already");
    if (flags > LATTICE_STREAMS_ESCAPES)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use values of lattice_streams_flag.",
                             "%#x has an unknown flag", flags);
    if (input_fd < 0)
        TRY(lattice_step_close_input(step, error));
    step->streams = lattice__calloc(1, sizeof(*step->streams));
    if (!step->streams)
        return lattice__fail_nomem(error);
    step->streams->input = stream_open(input_fd, O_RDONLY);
    step->streams->output = stream_open(output_fd, O_WRONLY);
    step->streams->error = stream_open(error_fd, O_WRONLY);
    step->streams->has_escapes = flags & LATTICE_STREAMS_ESCAPES;
    return LATTICE_OK;
}

/* `kept` has room for one byte more than `typed`. Returns how many it got. */
static size_t take_escapes(struct lattice__step_streams *streams, const char *typed, size_t size,
                           char *kept)
{
    size_t count = 0;
    for (const char *byte = typed; byte < typed + size; byte++) {
        bool is_escaped = streams->place == AFTER_ESCAPE;
        if (streams->place == AT_LINE_START && *byte == ESCAPE) {
            streams->place = AFTER_ESCAPE;
        } else if (is_escaped && (*byte == '.' || *byte == CONTROL_Z)) {
            streams->place = AT_LINE_START;
            streams->escape = (lattice_step_event){ LATTICE_STEP_ESCAPE, .size = 1, .rank = -1,
                                                    .data = *byte == '.' ? "." : "\x1a" };
        } else {
            if (is_escaped && *byte != ESCAPE)
                kept[count++] = ESCAPE;
            kept[count++] = *byte;
            streams->place = *byte == '\r' || *byte == '\n' ? AT_LINE_START : IN_LINE;
        }
    }
    return count;
}

/* The window has room, and so takes one whole message. */
static lattice_status copy_input(lattice_step *step, lattice_error *error)
{
    struct lattice__step_streams *streams = step->streams;
    char data[LATTICE__WINDOW_DATA_BYTES], typed[PIPE_BUF];
    ssize_t got = streams->has_escapes ? stream_read(&streams->input, typed, sizeof(typed))
                                       : stream_read(&streams->input, data, sizeof(data));
    int cause = got < 0 ? errno : 0;
    if (cause == EAGAIN || cause == EINTR)
        return LATTICE_OK;
    /* A terminal that has not been hung up has refused a process in the background, which may be in
     * the foreground by now. */
    if (cause == EIO && streams->input.is_terminal && tcgetpgrp(streams->input.fd) > 0) {
        streams->read_again_ms = lattice__monotonic_ms() + BACKGROUND_PAUSE_MS;
        return LATTICE_OK;
    }
    /* nohup leaves an input that cannot be read, to say that there is none. */
    if (cause && cause != EBADF && !streams->input.is_terminal)
        lattice__step_notice(step, "cannot read the input: %s", strerrordesc_np(cause));
    if (got <= 0)
        return lattice_step_close_input(step, error);
    size_t size =
        streams->has_escapes ? take_escapes(streams, typed, (size_t)got, data) : (size_t)got;
    streams->escape.step = step->link.launched->step->number;
    return lattice_step_write(step, data, size, &(size_t){ 0 }, error);
}

/* NULL for an event that is the caller's. */
static const struct stream *stream_for(const lattice_step *step, const lattice_step_event *event)
{
    const struct stream *stream = NULL;
    if (step->streams && event->kind == LATTICE_STEP_OUTPUT)
        stream = &step->streams->output;
    if (step->streams && event->kind == LATTICE_STEP_ERROR_OUTPUT)
        stream = &step->streams->error;
    return stream && stream->fd >= 0 ? stream : NULL;
}

/* Returns an errno value, which is EAGAIN if some is left. */
static int write_event(lattice_step *step)
{
    struct lattice__step_streams *streams = step->streams;
    const lattice_step_event *event = streams->writing;
    while (streams->written < event->size && !step->is_hanging_up) {
        ssize_t count =
            stream_write_from(stream_for(step, event), lattice__step_get_lent_node(step),
                              event->data + streams->written, event->size - streams->written);
        if (count < 0)
            return errno == EINTR ? EAGAIN : errno;
        streams->written += (size_t)count;
    }
    streams->writing = NULL;
    streams->written = 0;
    return 0;
}

/* Writes output until an event is for the caller, none is left, or it gives an errno value. */
static int copy_output(lattice_step *step, const lattice_step_event **event)
{
    for (;;) {
        int cause = step->streams && step->streams->writing ? write_event(step) : 0;
        if (cause)
            return cause;
        const lattice_step_event *next = lattice_step_next_event(step);
        if (!next || !stream_for(step, next)) {
            *event = next;
            return 0;
        }
        step->streams->writing = next;
    }
}

/* Negative is for ever. */
static int sooner(int timeout_ms, uint64_t now_ms, uint64_t deadline_ms)
{
    int left_ms = (int)LESSER(deadline_ms - LESSER(now_ms, deadline_ms), INT_MAX);
    return timeout_ms < 0 ? left_ms : LESSER(timeout_ms, left_ms);
}

static lattice_status sleep_and_read(lattice_step *step, uint64_t deadline_ms, lattice_error *error)
{
    const struct lattice__step_streams *streams = step->streams;
    uint64_t now_ms = lattice__monotonic_ms();
    if (now_ms >= deadline_ms)
        return lattice__fail(error, LATTICE_ERR_TIMEOUT, "It goes on; wait again, or hang it up.",
                             "the step had no event in the time allowed");
    bool is_writing = streams && streams->writing;
    bool is_stuck = step->is_over && is_writing;
    int timeout_ms = sooner(is_stuck ? -1 : lattice_step_get_timeout_ms(step), now_ms, deadline_ms);
    bool wants_input = streams && step->link.has_started && !step->has_closed_input &&
                       !step->is_over && !step->is_hanging_up &&
                       lattice__window_has_room(&step->window);
    if (wants_input && now_ms < streams->read_again_ms) {
        wants_input = false;
        timeout_ms = sooner(timeout_ms, now_ms, streams->read_again_ms);
    }
    struct pollfd waits[] = {
        { step->client->interrupt_fd, POLLIN },
        { wants_input ? streams->input.fd : -1, POLLIN },
        { is_writing ? stream_for(step, streams->writing)->fd : -1, POLLOUT },
        { is_stuck ? -1 : lattice_step_get_fd(step), POLLIN },
    };
    if (poll(waits, ARRAY_LENGTH(waits), timeout_ms) < 0 && errno != EINTR)
        return lattice__fail_nomem(error);
    if (waits[0].revents)
        return lattice__client_fail_interrupted(error);
    if (wants_input && waits[1].revents)
        TRY(copy_input(step, error));
    return is_stuck ? LATTICE_OK : lattice__loop_process(&step->loop, error);
}

static lattice_status wait_for_event(lattice_step *step, uint64_t deadline_ms,
                                     const lattice_step_event **event, int *cause,
                                     lattice_error *error)
{
    for (;;) {
        const lattice_step_event *found = NULL;
        if (step->streams && step->streams->escape.kind)
            found = &step->streams->escape;
        else
            *cause = copy_output(step, &found);
        if (found) {
            *event = found;
            return LATTICE_OK;
        }
        if (*cause && *cause != EAGAIN)
            return lattice__fail_errno(error, *cause, "", "cannot write the output");
        if (step->is_over && !*cause && step->failure.status)
            return lattice__error_copy(error, &step->failure);
        if (step->is_over && !*cause)
            return lattice__fail(error, LATTICE_ERR_STATE, "", "the step has ended");
        TRY(sleep_and_read(step, deadline_ms, error));
    }
}

lattice_status lattice_step_wait(lattice_step *step, uint64_t timeout_ms,
                                 const lattice_step_event **event, lattice_error *error)
{
    if (step->streams)
        step->streams->escape.kind = 0;
    /* Blocked, these become errors of the write and the read that raise them. */
    sigset_t quiet, before;
    sigemptyset(&quiet);
    sigaddset(&quiet, SIGPIPE);
    sigaddset(&quiet, SIGTTIN);
    pthread_sigmask(SIG_BLOCK, &quiet, &before);

    uint64_t now_ms = lattice__monotonic_ms();
    uint64_t deadline_ms =
        timeout_ms && timeout_ms < UINT64_MAX - now_ms ? now_ms + timeout_ms : UINT64_MAX;
    int cause = 0;
    lattice_status status = wait_for_event(step, deadline_ms, event, &cause, error);

    sigdelset(&quiet, SIGTTIN);
    if (cause == EPIPE)
        sigtimedwait(&quiet, NULL, &(struct timespec){ 0 });
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = cause;
    return status;
}
