#include "system/net/transport.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    MOST_UNTAKEN_BYTES = 256 << 10
};

static bool must_retry(int cause)
{
    return cause == EAGAIN || cause == EINTR;
}

/* So that an idle connection costs little. */
static void release_if_empty(struct lattice__buffer *buffer)
{
    if (buffer->size == 0)
        lattice__buffer_clear(buffer);
}

static void flush(void *userdata)
{
    struct lattice__transport *transport = userdata;
    struct lattice__buffer *input = &transport->input, *output = &transport->output;
    if (transport->is_ending)
        lattice__buffer_clear(input);
    else if (input->failed || !transport->ops->pump(transport) || output->failed) {
        transport->ops->broken(transport, input->failed || output->failed ? ENOMEM : EPROTO);
        return;
    }

    bool was_full = output->size >= LATTICE__TRANSPORT_FULL_BYTES;
    ssize_t sent = output->size ? send(transport->fd, output->data, output->size, MSG_NOSIGNAL) : 0;
    if (sent < 0 && !must_retry(errno)) {
        transport->ops->broken(transport, errno);
        return;
    }
    lattice__buffer_consume(output, (size_t)GREATER(sent, 0));
    release_if_empty(input);
    release_if_empty(output);

    /* Closing with input unread would reset the connection, and could lose the reply. */
    if (transport->is_ending && output->size == 0)
        shutdown(transport->fd, SHUT_WR);
    lattice__watch_set(transport->watch, true, output->size > 0 || was_full);
}

static void on_ready(void *userdata)
{
    struct lattice__transport *transport = userdata;
    char chunk[LATTICE__TRANSPORT_FULL_BYTES];
    ssize_t got = recv(transport->fd, chunk, sizeof(chunk), 0);
    if (got == 0 || (got < 0 && !must_retry(errno))) {
        transport->ops->broken(transport, got ? errno : 0);
        return;
    }
    /* Were reading to pause instead, the peer's leaving would go unseen. */
    if (transport->input.size > MOST_UNTAKEN_BYTES) {
        transport->ops->broken(transport, ENOBUFS);
        return;
    }
    if (got > 0)
        lattice__buffer_append(&transport->input, chunk, (size_t)got);
    flush(transport);
}

bool lattice__transport_open(struct lattice__transport *transport, struct lattice__loop *loop,
                             int fd, const struct lattice__transport_ops *ops)
{
    *transport = (struct lattice__transport){
        .ops = ops,
        .loop = loop,
        .watch = lattice__watch_new(loop, fd, on_ready, transport),
        .flush = { flush, transport },
        .fd = fd,
    };
    if (!transport->watch)
        close(fd);
    return transport->watch != NULL;
}

void lattice__transport_close(struct lattice__transport *transport)
{
    if (!transport->watch)
        return;
    lattice__task_cancel(&transport->flush);
    lattice__watch_free(MOVE(transport->watch));
    close(transport->fd);
    lattice__buffer_clear(&transport->input);
    lattice__buffer_clear(&transport->output);
}

void lattice__transport_wake(struct lattice__transport *transport)
{
    if (transport->watch)
        lattice__task_defer(&transport->flush, transport->loop);
}
