#include "service/tunnel/plug.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    PIECE_BYTES = 64 << 10
};

static bool wants_data(const struct lattice__plug *plug)
{
    return !plug->is_paused && !plug->has_read_all;
}

static void set_watch(struct lattice__plug *plug)
{
    lattice__watch_set(plug->watch, wants_data(plug), plug->backlog.size > 0);
}

/* How many bytes need not be sent again. */
static size_t send_some(struct lattice__plug *plug, const char *data, size_t size)
{
    ssize_t sent = plug->is_deaf ? (ssize_t)size : send(plug->fd, data, size, MSG_NOSIGNAL);
    if (sent >= 0)
        return (size_t)sent;
    if (errno == EAGAIN || errno == EINTR)
        return 0;
    /* The kernel tells of a reset once, and reading would then seem to end well. */
    plug->was_reset = errno != EPIPE;
    plug->is_deaf = true;
    return size;
}

static void flush(struct lattice__plug *plug)
{
    struct lattice__buffer *backlog = &plug->backlog;
    if (backlog->size)
        plug->sent_bytes +=
            send_some(plug, backlog->data + plug->sent_bytes, backlog->size - plug->sent_bytes);
    if (plug->sent_bytes < backlog->size)
        return;
    lattice__buffer_clear(backlog);
    plug->sent_bytes = 0;
    if (plug->is_finishing && !plug->has_written_all && !plug->failure) {
        shutdown(plug->fd, SHUT_WR);
        plug->has_written_all = true;
    }
}

static void receive(struct lattice__plug *plug)
{
    uint8_t piece[PIECE_BYTES];
    ssize_t size = recv(plug->fd, piece, sizeof(piece), 0);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    plug->has_read_all = size <= 0;
    if (size < 0 || (size == 0 && plug->was_reset))
        plug->failure = size < 0 ? errno : ECONNRESET;
    else
        plug->ops->on_data(plug, piece, (size_t)size);
}

static void on_ready(void *userdata)
{
    struct lattice__plug *plug = userdata;
    flush(plug);
    if (wants_data(plug))
        receive(plug);
    set_watch(plug);
    plug->ops->on_turn(plug);
}

bool lattice__plug_open(struct lattice__plug *plug, struct lattice__loop *loop, int fd,
                        const struct lattice__plug_ops *ops)
{
    *plug = (struct lattice__plug){ ops, lattice__watch_new(loop, fd, on_ready, plug), fd,
                                    .is_paused = true };
    if (!plug->watch) {
        close(fd);
        return false;
    }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    /* From the start, so that it also holds if this process is killed. */
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
    set_watch(plug);
    return true;
}

void lattice__plug_close(struct lattice__plug *plug)
{
    if (!plug->watch)
        return;
    lattice__watch_free(MOVE(plug->watch));
    if (plug->has_written_all)
        setsockopt(plug->fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 0 }, sizeof(struct linger));
    close(plug->fd);
    lattice__buffer_clear(&plug->backlog);
}

void lattice__plug_pause(struct lattice__plug *plug, bool is_paused)
{
    if (plug->is_paused == is_paused)
        return;
    plug->is_paused = is_paused;
    set_watch(plug);
}

void lattice__plug_write(struct lattice__plug *plug, const void *data, size_t size)
{
    if (!size || plug->is_finishing)
        return;
    size_t sent = plug->backlog.size ? 0 : send_some(plug, data, size);
    if (sent == size)
        return;
    lattice__buffer_append(&plug->backlog, (const char *)data + sent, size - sent);
    if (plug->backlog.failed) {
        plug->failure = ENOMEM;
        plug->is_deaf = plug->has_read_all = true;
    }
    set_watch(plug);
}

void lattice__plug_finish(struct lattice__plug *plug)
{
    plug->is_finishing = true;
    flush(plug);
    set_watch(plug);
}
