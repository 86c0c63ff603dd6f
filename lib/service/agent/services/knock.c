#include "service/agent/services/knock.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "base/text.h"

enum {
    LONGEST_HEAD_BYTES = 32 << 10,
    MOST_DISCARDED_BYTES = 256 << 10,
};

struct lattice__knock {
    struct lattice__knock_order order;
    int fd, connect_error;
    struct lattice__watch *watch;
    struct lattice__timer *timer;
    struct lattice__buffer request, head;
    size_t sent_bytes, received_bytes;
    bool is_connected, is_over;
    char failure[128];
};

socklen_t lattice__address_of(const char *text, uint32_t port, union lattice__address *address)
{
    *address = (union lattice__address){ .v4 = { AF_INET, htons((uint16_t)port) } };
    if (inet_pton(AF_INET, text, &address->v4.sin_addr) == 1)
        return sizeof(address->v4);
    address->v6 = (struct sockaddr_in6){ AF_INET6, htons((uint16_t)port) };
    return inet_pton(AF_INET6, text, &address->v6.sin6_addr) == 1 ? sizeof(address->v6) : 0;
}

static void hang_up(struct lattice__knock *knock)
{
    lattice__watch_free(MOVE(knock->watch));
    lattice__timer_free(MOVE(knock->timer));
    if (knock->fd >= 0)
        close(knock->fd);
    knock->fd = -1;
}

void lattice__knock_free(struct lattice__knock *knock)
{
    if (!knock)
        return;
    hang_up(knock);
    lattice__buffer_clear(&knock->request);
    lattice__buffer_clear(&knock->head);
    lattice_free(knock);
}

enum progress {
    WAITING,
    PASSED,
    FAILED,
};

#define FAIL(knock, ...) \
    (lattice__text_format((knock)->failure, sizeof((knock)->failure), __VA_ARGS__), FAILED)

/* 0 while the text may still become a status line, and -1 once it cannot. */
static int status_of(const char *text, size_t size)
{
    static const char pattern[] = "HTTP/1.# ### ";
    for (size_t i = 0; i < strlen(pattern); i++) {
        if (i == size)
            return 0;
        bool ends_line = !pattern[i + 1] && (text[i] == '\r' || text[i] == '\n');
        if (pattern[i] == '#' ? !isdigit((unsigned char)text[i])
                              : text[i] != pattern[i] && !ends_line)
            return -1;
    }
    int status = (int)strtol(text + strlen("HTTP/1.1 "), NULL, 10);
    return status >= 100 ? status : -1;
}

/* What follows the first empty line, or NULL. */
static const char *after_head(const char *text, const char *end)
{
    while ((text = memchr(text, '\n', (size_t)(end - text))) && ++text < end) {
        text += *text == '\r' && text + 1 < end;
        if (*text == '\n')
            return text + 1;
    }
    return NULL;
}

static enum progress judge(struct lattice__knock *knock)
{
    const char *text = knock->head.data, *end = text + knock->head.size;
    int status;
    /* An interim answer, such as early hints, comes ahead of the real one. */
    do {
        status = status_of(text, (size_t)(end - text));
        if (status < 0)
            return FAIL(knock, "the answer is not HTTP");
        if (status >= 400 || status == 101)
            return FAIL(knock, "the answer had status %d", status);
        text = status ? after_head(text, end) : NULL;
    } while (text && status < 200);
    if (text)
        return PASSED;
    return knock->head.size < LONGEST_HEAD_BYTES ? WAITING
                                                 : FAIL(knock, "the answer's headers do not end");
}

static enum progress finish_connecting(struct lattice__knock *knock)
{
    union lattice__address peer;
    if (!knock->connect_error)
        getsockopt(knock->fd, SOL_SOCKET, SO_ERROR, &knock->connect_error,
                   &(socklen_t){ sizeof(int) });
    if (knock->connect_error)
        return FAIL(knock, "cannot connect: %s", strerror(knock->connect_error));
    knock->is_connected = getpeername(knock->fd, &peer.any, &(socklen_t){ sizeof(peer) }) == 0;
    return knock->is_connected && !knock->order.path ? PASSED : WAITING;
}

static enum progress converse(struct lattice__knock *knock)
{
    if (knock->sent_bytes < knock->request.size) {
        ssize_t size = send(knock->fd, knock->request.data + knock->sent_bytes,
                            knock->request.size - knock->sent_bytes, MSG_NOSIGNAL);
        /* If that fails, reading tells why. */
        knock->sent_bytes += size >= 0         ? (size_t)size
                             : errno == EAGAIN ? 0
                                               : knock->request.size - knock->sent_bytes;
        lattice__watch_set(knock->watch, true, knock->sent_bytes < knock->request.size);
    }
    char bytes[LONGEST_HEAD_BYTES];
    ssize_t size = recv(knock->fd, bytes, sizeof(bytes), 0);
    if (size < 0)
        return errno == EAGAIN ? WAITING : FAIL(knock, "cannot read: %s", strerror(errno));
    if (size == 0)
        return FAIL(knock, "it closed the connection without a whole answer");
    lattice__buffer_append(&knock->head, bytes, (size_t)size);
    return knock->head.failed ? FAIL(knock, "the agent is out of memory") : judge(knock);
}

static enum progress advance(struct lattice__knock *knock)
{
    enum progress progress = knock->is_connected ? WAITING : finish_connecting(knock);
    return progress == WAITING && knock->is_connected ? converse(knock) : progress;
}

static void conclude(struct lattice__knock *knock, enum progress progress)
{
    knock->is_over = true;
    if (!knock->head.size)
        hang_up(knock);
    lattice__buffer_clear(&knock->head);
    char failure[sizeof(knock->failure)];
    memcpy(failure, knock->failure, sizeof(failure));
    knock->order.done(progress == FAILED ? failure : NULL, knock->connect_error == ECONNREFUSED,
                      knock->order.userdata);
}

static void discard(struct lattice__knock *knock)
{
    ssize_t size = recv(knock->fd, NULL, MOST_DISCARDED_BYTES, MSG_TRUNC);
    knock->received_bytes += (size_t)GREATER(size, 0);
    if (size == 0 || (size < 0 && errno != EAGAIN) || knock->received_bytes >= MOST_DISCARDED_BYTES)
        hang_up(knock);
}

static void on_ready(void *userdata)
{
    struct lattice__knock *knock = userdata;
    enum progress progress = WAITING;
    if (knock->is_over)
        discard(knock);
    else
        progress = advance(knock);
    if (progress != WAITING)
        conclude(knock, progress);
}

static void on_timeout(void *userdata)
{
    struct lattice__knock *knock = userdata;
    /* If it is the agent that was slow, the answer is there by now. */
    enum progress progress = knock->is_over ? WAITING : advance(knock);
    if (progress == WAITING)
        progress = FAIL(knock, "%s within %g s",
                        !knock->is_connected ? "no connection"
                        : knock->head.size   ? "only a part of an answer"
                                             : "no answer",
                        (double)knock->order.timeout_ms / 1000);
    hang_up(knock);
    if (!knock->is_over)
        conclude(knock, progress);
}

static void write_request(struct lattice__knock *knock)
{
    const union lattice__address *address = &knock->order.address;
    bool is_v6 = address->any.sa_family == AF_INET6;
    char host[INET6_ADDRSTRLEN] = "";
    inet_ntop(address->any.sa_family,
              is_v6 ? (const void *)&address->v6.sin6_addr : (const void *)&address->v4.sin_addr,
              host, sizeof(host));
    lattice__buffer_format(&knock->request,
                           "GET %s HTTP/1.1\r\nHost: %s%s%s:%u\r\nUser-Agent: lattice-liveness\r\n"
                           "Accept: */*\r\nConnection: close\r\n\r\n",
                           knock->order.path, is_v6 ? "[" : "", host, is_v6 ? "]" : "",
                           ntohs(address->v4.sin_port));
}

struct lattice__knock *lattice__knock_new(struct lattice__loop *loop, int fd,
                                          const struct lattice__knock_order *order)
{
    struct lattice__knock *knock = lattice__calloc(1, sizeof(*knock));
    if (!knock) {
        close(fd);
        return NULL;
    }
    *knock = (struct lattice__knock){ .order = *order, .fd = fd };
    if (order->path)
        write_request(knock);
    if (connect(fd, &order->address.any, sizeof(order->address)) != 0 && errno != EINPROGRESS)
        knock->connect_error = errno;
    knock->watch = lattice__watch_new(loop, fd, on_ready, knock);
    knock->timer = lattice__timer_new(loop, on_timeout, knock);
    if (!knock->watch || !knock->timer || knock->request.failed) {
        lattice__knock_free(knock);
        return NULL;
    }
    lattice__watch_set(knock->watch, true, true);
    lattice__timer_start(knock->timer, order->timeout_ms);
    return knock;
}
