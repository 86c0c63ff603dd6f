#include "system/net/listener.h"

#include <errno.h>
#include <unistd.h>

#include "base/error.h"
#include "system/net/socket.h"

enum {
    PAUSE_MS = 100,
    ACCEPTS_PER_TURN = 32,
};

static void accept_connections(void *userdata)
{
    struct lattice__listener *listener = userdata;
    bool is_tcp = !lattice__endpoint_get_path(&listener->endpoint);
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        bool has_room = listener->has_room(listener);
        int fd = has_room ? lattice__socket_accept(listener->fd, is_tcp) : -1;
        if (fd >= 0) {
            listener->accepted(listener, fd);
            continue;
        }
        if (!has_room || errno != EAGAIN) {
            lattice__watch_set(listener->watch, false, false);
            lattice__timer_start(listener->pause, PAUSE_MS);
        }
        return;
    }
}

static void resume_accepting(void *userdata)
{
    struct lattice__listener *listener = userdata;
    lattice__watch_set(listener->watch, true, false);
}

lattice_status lattice__listener_open(struct lattice__listener *listener,
                                      const struct lattice__network *network,
                                      const struct lattice__endpoint *endpoint,
                                      lattice_error *error)
{
    listener->endpoint = *endpoint;
    listener->fd = -1;
    listener->pause = lattice__timer_new(network->loop, resume_accepting, listener);
    if (!listener->pause)
        return lattice__fail_nomem(error);
    TRY(lattice__socket_listen(&listener->endpoint, endpoint->is_tls ? network->interface : NULL,
                               &listener->fd, error));
    listener->watch = lattice__watch_new(network->loop, listener->fd, accept_connections, listener);
    return listener->watch ? LATTICE_OK : lattice__fail_nomem(error);
}

void lattice__listener_close(struct lattice__listener *listener)
{
    if (!listener->pause)
        return;
    lattice__timer_free(MOVE(listener->pause));
    lattice__watch_free(MOVE(listener->watch));
    if (listener->fd < 0)
        return;
    const char *path = lattice__endpoint_get_path(&listener->endpoint);
    if (path)
        unlink(path);
    close(listener->fd);
}
