#include "system/net/dial.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "system/net/socket.h"
#include "system/os/file.h"

/* Long enough for one lost packet. */
enum {
    CONNECT_TIMEOUT_MS = 2500
};

struct lattice__dial {
    struct lattice__loop *loop;
    const char *interface;
    lattice__dialled_fn done; /* NULL once it is cancelled. */
    void *userdata;

    uv_getaddrinfo_t lookup;
    bool is_looking_up;
    struct addrinfo *found, *untried;

    int fd;
    const char *cause;
    struct lattice__watch *watch;
    struct lattice__timer *timer;
    struct lattice__task conclude;
};

static void hang_up(struct lattice__dial *dial)
{
    lattice__watch_free(MOVE(dial->watch));
    lattice__close_at_exit(&dial->fd);
    dial->fd = -1;
}

void lattice__dial_cancel(struct lattice__dial *dial)
{
    if (!dial)
        return;
    dial->done = NULL;
    hang_up(dial);
    lattice__task_cancel(&dial->conclude);
    lattice__timer_free(MOVE(dial->timer));
    if (dial->is_looking_up) {
        uv_cancel((uv_req_t *)&dial->lookup);
        return;
    }
    uv_freeaddrinfo(dial->found);
    lattice_free(dial);
}

static void conclude(void *userdata)
{
    struct lattice__dial *dial = userdata;
    lattice__dialled_fn done = dial->done;
    const char *cause = dial->cause;
    userdata = dial->userdata;
    int fd = lattice__move_fd(&dial->fd);
    lattice__dial_cancel(dial);
    done(fd, cause, userdata);
}

static void on_writable(void *userdata);

static bool begin(struct lattice__dial *dial, const union lattice__address *address)
{
    dial->fd = lattice__socket_connect(address, dial->interface);
    if (dial->fd >= 0)
        dial->watch = lattice__watch_new(dial->loop, dial->fd, on_writable, dial);
    if (!dial->watch) {
        dial->cause = strerrordesc_np(errno);
        hang_up(dial);
        return false;
    }
    lattice__watch_set(dial->watch, false, true);
    lattice__timer_start(dial->timer, CONNECT_TIMEOUT_MS);
    return true;
}

static void try_next(struct lattice__dial *dial)
{
    hang_up(dial);
    while (dial->untried) {
        union lattice__address address = { 0 };
        memcpy(&address, dial->untried->ai_addr,
               LESSER(sizeof(address), dial->untried->ai_addrlen));
        dial->untried = dial->untried->ai_next;
        if (begin(dial, &address))
            return;
    }
    lattice__timer_stop(dial->timer);
    lattice__task_defer(&dial->conclude, dial->loop);
}

/* Looks at the socket also on a timeout, since it may be this process that was held up. */
static void on_writable(void *userdata)
{
    struct lattice__dial *dial = userdata;
    union lattice__address peer;
    if (getpeername(dial->fd, &peer.any, &(socklen_t){ sizeof(peer) }) == 0) {
        conclude(dial);
        return;
    }
    int cause = 0;
    getsockopt(dial->fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){ sizeof(cause) });
    dial->cause = strerrordesc_np(cause ? cause : ETIMEDOUT);
    try_next(dial);
}

static void on_found(uv_getaddrinfo_t *lookup, int status, struct addrinfo *found)
{
    struct lattice__dial *dial = CONTAINER_OF(lookup, struct lattice__dial, lookup);
    dial->is_looking_up = false;
    dial->found = dial->untried = found;
    dial->cause =
        status == UV_EAI_AGAIN ? "its name cannot be looked up now" : "no host has that name";
    if (dial->done)
        try_next(dial);
    else
        lattice__dial_cancel(dial);
}

static bool look_up(struct lattice__dial *dial, const struct lattice__endpoint *endpoint)
{
    char port[8];
    snprintf(port, sizeof(port), "%u", endpoint->port);
    struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV };
    dial->cause = "no host has that name";
    dial->is_looking_up =
        uv_getaddrinfo(&dial->loop->uv, &dial->lookup, on_found, endpoint->host, port, &hints) == 0;
    return dial->is_looking_up;
}

struct lattice__dial *lattice__dial_start(struct lattice__loop *loop,
                                          const struct lattice__endpoint *endpoint,
                                          const char *interface, lattice__dialled_fn done,
                                          void *userdata)
{
    OWNED(lattice_free) struct lattice__dial *dial = lattice__calloc(1, sizeof(*dial));
    if (!dial)
        return NULL;
    *dial = (struct lattice__dial){
        loop,
        endpoint->is_tls ? interface : NULL,
        done,
        userdata,
        .fd = -1,
        .timer = lattice__timer_new(loop, on_writable, dial),
        .conclude = { conclude, dial },
    };
    if (!dial->timer)
        return NULL;

    const char *path = lattice__endpoint_get_path(endpoint);
    if (path) {
        dial->fd = lattice__unix_connect(path, SOCK_STREAM);
        dial->cause = strerrordesc_np(errno);
    } else if (endpoint->address.any.sa_family ? begin(dial, &endpoint->address)
                                               : look_up(dial, endpoint)) {
        return MOVE(dial);
    }
    lattice__task_defer(&dial->conclude, loop);
    return MOVE(dial);
}
