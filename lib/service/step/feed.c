/* The client's input, which is kept until each rank and child that takes it has done so. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "core/step/file_pattern.h"
#include "service/step/runner.h"

enum {
    END_AGAIN_MS = 500
};

struct lattice__taker {
    struct lattice__rank *rank; /* One of these two. */
    struct lattice__branch *branch;
    struct lattice__watch *watch; /* Once the rank has started. */
    int fd;
    uint64_t position;
    size_t unpaid_bytes;
    bool is_closed;
};

struct audience {
    enum {
        NOBODY,
        ONE_RANK,
        EVERY_RANK,
        FROM_FILE
    } kind;
    uint64_t rank;
};

static struct audience audience_of(const PB(StepSpec) *spec)
{
    struct audience audience = { ONE_RANK, 0 };
    if (spec->terminal)
        return audience;
    if (strcmp(spec->input, "all") == 0 ||
        lattice__pattern_get_descriptor(spec->input) == STDIN_FILENO)
        audience.kind = EVERY_RANK;
    else if (strcmp(spec->input, "none") == 0)
        audience.kind = NOBODY;
    else if (*spec->input && !lattice__text_to_number(spec->input, &audience.rank))
        audience.kind = FROM_FILE;
    if (!spec->attached && audience.kind != FROM_FILE)
        audience.kind = NOBODY;
    return audience;
}

lattice_status lattice__feed_prepare(struct lattice__runner *runner, lattice_error *error)
{
    const PB(StepPlan) *plan = runner->plan;
    struct lattice__feed *feed = &runner->feed;
    struct audience audience = audience_of(plan->spec);
    if (audience.kind == NOBODY || audience.kind == FROM_FILE)
        return LATTICE_OK;
    if (audience.rank >= plan->n_rank_nodes)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "there is no rank %s to take input",
                             plan->spec->input);
    feed->takers = lattice__arena_calloc(&runner->arena, runner->ranks.count + runner->branch_count,
                                         sizeof(*feed->takers));
    if (!feed->takers)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < runner->ranks.count; i++) {
        if (audience.kind == EVERY_RANK || runner->ranks.items[i].number == audience.rank)
            feed->takers[feed->taker_count++].rank = &runner->ranks.items[i];
    }
    uint32_t here = runner->order->index, node = plan->rank_nodes[audience.rank];
    for (size_t i = 0; i < runner->branch_count; i++) {
        if (audience.kind == EVERY_RANK ||
            (node > here && lattice__tree_next_hop(here, node) == runner->branches[i].node))
            feed->takers[feed->taker_count++].branch = &runner->branches[i];
    }
    return LATTICE_OK;
}

static struct lattice__taker *find_taker(const struct lattice__feed *feed, const void *reader)
{
    for (size_t i = 0; i < feed->taker_count; i++) {
        if (feed->takers[i].rank == reader || feed->takers[i].branch == reader)
            return &feed->takers[i];
    }
    return NULL;
}

static void on_writable(void *userdata)
{
    lattice__course_wake(userdata);
}

lattice_status lattice__feed_open(struct lattice__rank *rank, int *fd, lattice_error *error)
{
    struct lattice__runner *runner = rank->runner;
    const PB(StepSpec) *spec = runner->plan->spec;
    if (audience_of(spec).kind == FROM_FILE)
        return lattice__rank_file_open(runner, spec->input, rank->number, O_RDONLY, fd, error);
    struct lattice__taker *taker = find_taker(&runner->feed, rank);
    if (!taker)
        return LATTICE_OK;
    int ends[2] = { -1, -1 };
    if (runner->pty.master < 0)
        (void)!pipe2(ends, O_CLOEXEC);
    else if ((ends[0] = fcntl(runner->pty.slave, F_DUPFD_CLOEXEC, 0)) >= 0)
        ends[1] = fcntl(runner->pty.master, F_DUPFD_CLOEXEC, 0);
    *fd = ends[0];
    if (ends[1] < 0)
        return lattice__fail_errno(error, errno, "", "cannot give rank %u its input", rank->number);
    taker->fd = ends[1];
    taker->watch = lattice__watch_new(&runner->loop, taker->fd, on_writable, runner);
    if (!taker->watch) {
        close(taker->fd);
        return lattice__fail_nomem(error);
    }
    lattice__watch_set(taker->watch, false, false);
    return LATTICE_OK;
}

static void close_taker(struct lattice__taker *taker)
{
    taker->is_closed = true;
    if (!taker->watch)
        return;
    lattice__watch_free(MOVE(taker->watch));
    close(taker->fd);
}

void lattice__feed_drop(struct lattice__runner *runner, const void *reader)
{
    struct lattice__taker *taker = find_taker(&runner->feed, reader);
    if (taker)
        close_taker(taker);
}

void lattice__feed_credit(struct lattice__branch *branch, size_t bytes)
{
    struct lattice__taker *taker = find_taker(&branch->runner->feed, branch);
    if (taker)
        taker->unpaid_bytes -= LESSER(bytes, taker->unpaid_bytes);
}

void lattice__feed_add(struct lattice__runner *runner, ProtobufCBinaryData data)
{
    struct lattice__feed *feed = &runner->feed;
    if (feed->has_ended || data.len == 0)
        return;
    if (feed->ending)
        lattice__timer_stop(feed->ending);
    lattice__buffer_append(&feed->bytes, data.data, data.len);
    if (feed->bytes.failed)
        lattice__course_fail_here(runner, NULL);
}

/* A terminal has no end but the key for it. That ends one read, or within a line only the line, and
 * a shell that is starting up loses it. So it is typed again and again. */
static void type_end(void *userdata)
{
    struct lattice__runner *runner = userdata;
    struct lattice__feed *feed = &runner->feed;
    if (lattice__feed_get_backlog(runner) == 0)
        lattice__feed_add(runner, (ProtobufCBinaryData){ 1, (uint8_t[]){ CEOF } });
    lattice__timer_start(feed->ending, END_AGAIN_MS);
    lattice__course_wake(runner);
}

void lattice__feed_end(struct lattice__runner *runner)
{
    struct lattice__feed *feed = &runner->feed;
    feed->has_ended = !runner->plan->spec->terminal;
    if (feed->has_ended)
        return;
    if (!feed->ending)
        feed->ending = lattice__timer_new(&runner->loop, type_end, runner);
    if (!feed->ending) {
        lattice__course_fail_here(runner, NULL);
        return;
    }
    lattice__feed_add(runner, (ProtobufCBinaryData){ 1, (uint8_t[]){ CEOF } });
    lattice__timer_start(feed->ending, END_AGAIN_MS);
}

static ProtobufCBinaryData next_for(const struct lattice__feed *feed,
                                    const struct lattice__taker *taker)
{
    size_t at = taker->position - feed->start;
    size_t size = LESSER(feed->bytes.size - at, LATTICE__WINDOW_DATA_BYTES);
    return (ProtobufCBinaryData){ size, size ? (uint8_t *)feed->bytes.data + at : NULL };
}

static void feed_rank(const struct lattice__feed *feed, struct lattice__taker *taker)
{
    ProtobufCBinaryData data;
    while ((data = next_for(feed, taker)).len > 0) {
        ssize_t written = write(taker->fd, data.data, data.len);
        if (written < 0 && errno != EAGAIN) {
            close_taker(taker);
            return;
        }
        if (written <= 0)
            break;
        taker->position += (size_t)written;
    }
    lattice__watch_set(taker->watch, false, data.len > 0);
    if (data.len == 0 && feed->has_ended)
        close_taker(taker);
}

static void feed_branch(const struct lattice__feed *feed, struct lattice__taker *taker)
{
    struct lattice__conduit *conduit = taker->branch->conduit;
    ProtobufCBinaryData data;
    while ((data = next_for(feed, taker)).len > 0 && taker->unpaid_bytes < LATTICE__CREDIT_BYTES) {
        lattice__conduit_send(conduit,
                              &PB_PACKET(INPUT, .input = &PB_FROM_CLIENT(DATA, .data = data)));
        taker->position += data.len;
        taker->unpaid_bytes += data.len;
    }
    if (data.len == 0 && feed->has_ended) {
        PB(StepInput) end = PB_FROM_CLIENT(END_OF_INPUT, .end_of_input = true);
        lattice__conduit_send(conduit, &PB_PACKET(INPUT, .input = &end));
        close_taker(taker);
    }
}

size_t lattice__feed_get_backlog(const struct lattice__runner *runner)
{
    const struct lattice__feed *feed = &runner->feed;
    return feed->start + feed->bytes.size - feed->taken;
}

void lattice__feed_pump(struct lattice__runner *runner)
{
    struct lattice__feed *feed = &runner->feed;
    uint64_t taken = feed->start + feed->bytes.size;
    bool is_wanted = false;
    for (size_t i = 0; i < feed->taker_count; i++) {
        struct lattice__taker *taker = &feed->takers[i];
        if (taker->watch)
            feed_rank(feed, taker);
        else if (!taker->is_closed && taker->branch && taker->branch->conduit)
            feed_branch(feed, taker);
        if (!taker->is_closed) {
            is_wanted = true;
            taken = LESSER(taken, taker->position);
        }
    }
    if (taken == feed->taken)
        return;
    if (is_wanted)
        lattice__links_send_up(runner,
                               &PB_PACKET(CREDIT, .credit = (uint32_t)(taken - feed->taken)));
    else
        lattice__links_send_up(runner, &PB_PACKET(INPUT_CLOSED, .input_closed = true));
    feed->taken = taken;
    /* Not after each write, which would move the rest again and again. */
    if (taken - feed->start >= lattice__feed_get_backlog(runner)) {
        lattice__buffer_consume(&feed->bytes, taken - feed->start);
        feed->start = taken;
    }
}

void lattice__feed_close(struct lattice__runner *runner)
{
    for (size_t i = 0; i < runner->feed.taker_count; i++)
        close_taker(&runner->feed.takers[i]);
    lattice__timer_free(runner->feed.ending);
    lattice__buffer_clear(&runner->feed.bytes);
}
