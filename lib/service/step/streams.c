/* Reads what the ranks write. A stream for which the outlet has no room waits its turn. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "core/step/file_pattern.h"
#include "service/step/runner.h"
#include "system/os/file.h"

enum {
    /* More than a terminal holds. What outlives the ranks could write for ever. */
    MOST_LAST_BYTES = 1 << 20
};

static const char *name_of(const PB(StepSpec) *spec, bool is_error)
{
    return is_error && *spec->error_output ? spec->error_output : spec->output;
}

int lattice__streams_get_clients(const PB(StepSpec) *spec, bool is_error)
{
    const char *name = name_of(spec, is_error);
    if (!*name)
        return is_error ? STDERR_FILENO : STDOUT_FILENO;
    int named = spec->attached ? lattice__pattern_get_descriptor(name) : -1;
    return named == STDOUT_FILENO || named == STDERR_FILENO ? named : -1;
}

/* Empty for the client. */
static const char *pattern_of(const PB(StepSpec) *spec, bool is_error)
{
    return lattice__streams_get_clients(spec, is_error) < 0 ? name_of(spec, is_error) : "";
}

static enum lattice__pattern_scope scope_of(const char *pattern)
{
    return strcmp(pattern, "/dev/null") == 0 ? LATTICE__FILE_OF_RANK
                                             : lattice__pattern_get_scope(pattern);
}

/* Two that go to one file are one, which keeps their order. */
static size_t count_streams(const PB(StepSpec) *spec)
{
    return *spec->output && strcmp(name_of(spec, true), spec->output) == 0 ? 1 : 2;
}

static lattice_status open_file(const struct lattice__runner *runner, const char *pattern,
                                uint32_t rank, int *fd, lattice_error *error)
{
    int flags = O_WRONLY | O_CREAT | O_APPEND | (runner->plan->spec->append ? 0 : O_TRUNC);
    return lattice__rank_file_open(runner, pattern, rank, flags, fd, error);
}

lattice_status lattice__streams_prepare(struct lattice__runner *runner, lattice_error *error)
{
    const PB(StepSpec) *spec = runner->plan->spec;
    for (size_t i = 0; i < count_streams(spec); i++) {
        const char *pattern = pattern_of(spec, i);
        enum lattice__pattern_scope scope = scope_of(pattern);
        if (scope == LATTICE__FILE_OF_NODE ||
            (scope == LATTICE__FILE_OF_STEP && *pattern && lattice__runner_is_root(runner)))
            TRY(open_file(runner, pattern, 0, &runner->outlet.files[i], error));
    }
    return LATTICE_OK;
}

static void pass_on(struct lattice__stream *stream, bool is_last)
{
    struct lattice__runner *runner = stream->rank->runner;
    OWNED(lattice__buffer_clear) struct lattice__buffer piece = { 0 };
    while (lattice__lines_take(&stream->lines, is_last, &piece)) {
        if (stream->file >= 0) {
            lattice__outlet_write(runner, stream->file, piece.data, piece.size);
            continue;
        }
        ProtobufCBinaryData data = { piece.size, (uint8_t *)piece.data };
        PB(StepOutput) output = stream->is_error ? PB_TO_CLIENT(ERROR_DATA, .error_data = data)
                                                 : PB_TO_CLIENT(DATA, .data = data);
        output.rank = stream->rank->number;
        lattice__outlet_add(runner, NULL, &output);
    }
    if (stream->lines.held.failed)
        lattice__course_fail_here(runner, NULL);
}

static void close_stream(struct lattice__stream *stream)
{
    if (!stream->watch)
        return;
    struct lattice__runner *runner = stream->rank->runner;
    pass_on(stream, true);
    lattice__buffer_clear(&stream->lines.held);
    lattice__list_remove(&stream->turn);
    lattice__watch_free(MOVE(stream->watch));
    close(stream->fd);
    if (stream->file >= 0 && stream->file != runner->outlet.files[stream->is_error])
        close(stream->file);
    runner->outlet.open_streams--;
    lattice__course_wake(runner);
}

static void wait_for_turn(struct lattice__stream *stream)
{
    struct lattice__runner *runner = stream->rank->runner;
    lattice__watch_set(stream->watch, false, false);
    lattice__list_append(&runner->outlet.waiting_streams, &stream->turn);
    lattice__course_wake(runner);
}

static void read_stream(struct lattice__stream *stream)
{
    const struct lattice__runner *runner = stream->rank->runner;
    bool is_closing = runner->outlet.is_closing;
    char chunk[LATTICE__WINDOW_DATA_BYTES];
    ssize_t size = read(stream->fd, chunk, sizeof(chunk));
    if (size > 0) {
        lattice__buffer_append(&stream->lines.held, chunk, (size_t)size);
        pass_on(stream, false);
        stream->last_bytes += is_closing && runner->ranks.has_children ? (size_t)size : 0;
    }
    if (size == 0 || (size < 0 && (errno != EAGAIN || is_closing)) ||
        stream->last_bytes >= MOST_LAST_BYTES) {
        close_stream(stream);
    } else if (is_closing) {
        wait_for_turn(stream);
    } else {
        lattice__list_remove(&stream->turn);
        lattice__watch_set(stream->watch, true, false);
    }
}

static bool has_room(const struct lattice__outlet *outlet)
{
    return outlet->own_bytes < LATTICE__CREDIT_BYTES;
}

static void on_readable(void *userdata)
{
    struct lattice__stream *stream = userdata;
    const struct lattice__outlet *outlet = &stream->rank->runner->outlet;
    if (has_room(outlet) && lattice__list_is_empty(&outlet->waiting_streams))
        read_stream(stream);
    else
        wait_for_turn(stream);
}

bool lattice__streams_pump(struct lattice__runner *runner)
{
    struct lattice__stream *stream =
        LIST_FIRST(&runner->outlet.waiting_streams, struct lattice__stream, turn);
    if (!stream || !has_room(&runner->outlet))
        return false;
    read_stream(stream);
    return true;
}

void lattice__streams_read(struct lattice__rank *rank)
{
    for (size_t i = 0; i < ARRAY_LENGTH(rank->streams); i++) {
        if (rank->streams[i].watch)
            on_readable(&rank->streams[i]);
    }
}

void lattice__streams_close(struct lattice__rank *rank)
{
    for (size_t i = 0; i < ARRAY_LENGTH(rank->streams); i++)
        close_stream(&rank->streams[i]);
}

void lattice__streams_finish(struct lattice__runner *runner)
{
    if (runner->outlet.is_closing)
        return;
    runner->outlet.is_closing = true;
    for (size_t i = 0; i < runner->ranks.count; i++) {
        struct lattice__stream *streams = runner->ranks.items[i].streams;
        for (struct lattice__stream *stream = streams; stream < streams + 2; stream++) {
            if (stream->watch)
                wait_for_turn(stream);
        }
    }
}

/* Takes `fd`. */
static lattice_status watch_stream(struct lattice__stream *stream, int fd, lattice_error *error)
{
    struct lattice__runner *runner = stream->rank->runner;
    stream->fd = fd;
    stream->watch = lattice__watch_new(&runner->loop, fd, on_readable, stream);
    if (!stream->watch) {
        close(fd);
        return lattice__fail_nomem(error);
    }
    runner->outlet.open_streams++;
    return LATTICE_OK;
}

static lattice_status open_stream(struct lattice__stream *stream, int *fd, lattice_error *error)
{
    const struct lattice__rank *rank = stream->rank;
    const PB(StepPlan) *plan = rank->runner->plan;
    const char *pattern = pattern_of(plan->spec, stream->is_error);
    enum lattice__pattern_scope scope = scope_of(pattern);
    OWNED(close) int file = -1;
    if (scope == LATTICE__FILE_OF_RANK)
        TRY(open_file(rank->runner, pattern, rank->number, &file, error));
    if (file >= 0 && !plan->spec->label) {
        *fd = lattice__move_fd(&file);
        return LATTICE_OK;
    }
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return lattice__fail_errno(error, errno, "", "cannot make a pipe for rank %u",
                                   rank->number);
    *fd = ends[1];
    TRY(watch_stream(stream, ends[0], error));
    stream->file = scope == LATTICE__FILE_OF_NODE ? rank->runner->outlet.files[stream->is_error]
                                                  : lattice__move_fd(&file);
    if (plan->spec->label)
        lattice__lines_set_label(&stream->lines, rank->number, (uint32_t)plan->n_rank_nodes);
    /* A lone rank has nobody to be mixed with, and its prompts should show. */
    stream->lines.is_unbuffered =
        plan->spec->unbuffered || (plan->n_rank_nodes == 1 && !plan->spec->label);
    return LATTICE_OK;
}

lattice_status lattice__streams_open(struct lattice__rank *rank, int fds[2], lattice_error *error)
{
    const struct lattice__runner *runner = rank->runner;
    for (size_t i = 0; i < ARRAY_LENGTH(rank->streams); i++)
        rank->streams[i] = (struct lattice__stream){ rank, .file = -1, .is_error = i == 1 };
    if (runner->pty.master < 0 || rank->number != 0) {
        for (size_t i = 0; i < count_streams(runner->plan->spec); i++)
            TRY(open_stream(&rank->streams[i], &fds[i], error));
        return LATTICE_OK;
    }
    rank->streams[0].lines.is_unbuffered = true;
    fds[0] = fcntl(runner->pty.slave, F_DUPFD_CLOEXEC, 0);
    int master = fds[0] < 0 ? -1 : fcntl(runner->pty.master, F_DUPFD_CLOEXEC, 0);
    if (master < 0)
        return lattice__fail_errno(error, errno, "", "cannot read the terminal");
    return watch_stream(&rank->streams[0], master, error);
}
