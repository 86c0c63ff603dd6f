#include <errno.h>
#include <string.h>
#include <strings.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/error.h"
#include "base/memory.h"
#include "system/net/http_connection.h"

enum {
    IDLE_TIMEOUT_MS = 60000,
    ACCEPT_PAUSE_MS = 100,
    ACCEPTS_PER_TURN = 32,
    /* Clients must not use up the descriptors that the Raft log needs. */
    SPARE_DESCRIPTORS = 64,
};

struct listener {
    struct lattice__http_server *server;
    struct lattice__endpoint endpoint;
    struct lattice__watch *watch;
    struct lattice__timer *pause;
    struct lattice__list link;
    size_t connection_limit;
    int fd;
};

struct lattice__exchange *lattice__exchange_new(struct lattice__http_connection *connection)
{
    struct lattice__exchange *exchange = lattice__calloc(1, sizeof(*exchange));
    if (!exchange)
        return NULL;
    exchange->connection = connection;
    exchange->method = exchange->target = exchange->content_type = exchange->authorization = "";
    exchange->is_http2 = connection->protocol == &lattice__http2;
    lattice__list_append(&connection->exchanges, &exchange->link);
    return exchange;
}

void lattice__exchange_free(struct lattice__exchange *exchange)
{
    struct lattice__http_connection *connection = exchange->connection;
    if (exchange->is_open)
        connection->server->handler->closed(exchange);
    if (exchange->is_active && --connection->active_count == 0)
        lattice__timer_start(connection->idle_timer, IDLE_TIMEOUT_MS);
    lattice__list_remove(&exchange->link);
    lattice__arena_clear(&exchange->arena);
    lattice__buffer_clear(&exchange->body);
    lattice_free(exchange);
}

bool lattice__exchange_take_header(struct lattice__exchange *exchange, const char *name,
                                   const char *value, size_t value_size)
{
    const char **place = strcmp(name, ":method") == 0             ? &exchange->method
                         : strcmp(name, ":path") == 0             ? &exchange->target
                         : strcasecmp(name, "content-type") == 0  ? &exchange->content_type
                         : strcasecmp(name, "authorization") == 0 ? &exchange->authorization
                                                                  : NULL;
    if (!place || **place || value_size == 0 || exchange->is_open)
        return true;
    const char *copy = value_size <= LATTICE__LARGEST_HEADER_BYTES
                           ? lattice__arena_memdup(&exchange->arena, value, value_size)
                           : NULL;
    if (copy)
        *place = copy;
    return copy != NULL;
}

void lattice__exchange_open(struct lattice__exchange *exchange)
{
    struct lattice__http_server *server = exchange->connection->server;
    exchange->is_open = true;
    server->handler->opened(exchange, server->userdata);
}

void lattice__exchange_advance(struct lattice__exchange *exchange, size_t sent)
{
    exchange->body_sent += sent;
    if (sent == 0 || exchange->body_sent < exchange->body.size || exchange->body.failed)
        return;
    lattice__buffer_clear(&exchange->body);
    exchange->body_sent = 0;
    exchange->connection->server->handler->drained(exchange);
}

void lattice__exchange_wake(struct lattice__exchange *exchange)
{
    exchange->is_aborted |= exchange->body.failed;
    lattice__transport_wake(&exchange->connection->transport);
}

void lattice__exchange_keep_alive(struct lattice__exchange *exchange)
{
    exchange->connection->active_count += !exchange->is_active;
    exchange->is_active = true;
    lattice__timer_stop(exchange->connection->idle_timer);
}

int lattice__exchange_get_unix_fd(const struct lattice__exchange *exchange)
{
    return exchange->connection->is_unix ? exchange->connection->transport.fd : -1;
}

static void free_connection(void *userdata)
{
    struct lattice__http_connection *connection = userdata;
    if (connection->protocol)
        connection->protocol->close(connection);
    LIST_FOR_EACH (exchange, &connection->exchanges, struct lattice__exchange, link)
        lattice__exchange_free(exchange);
    lattice__transport_close(&connection->transport);
    lattice__timer_free(connection->idle_timer);
    lattice__list_remove(&connection->link);
    connection->server->connection_count--;
    lattice_free(connection);
}

static bool pump(struct lattice__transport *transport)
{
    static const char http2_start[] = "PRI ";
    struct lattice__http_connection *connection =
        CONTAINER_OF(transport, struct lattice__http_connection, transport);
    if (!connection->protocol) {
        if (transport->input.size < strlen(http2_start))
            return true;
        bool is_http2 = memcmp(transport->input.data, http2_start, strlen(http2_start)) == 0;
        connection->protocol = is_http2 ? &lattice__http2 : &lattice__http1;
        if (!connection->protocol->open(connection))
            return false;
    }
    return connection->protocol->pump(connection);
}

static void on_broken(struct lattice__transport *transport, int cause)
{
    (void)cause;
    free_connection(CONTAINER_OF(transport, struct lattice__http_connection, transport));
}

static void add_connection(struct lattice__http_server *server, int fd, bool is_unix)
{
    static const struct lattice__transport_ops ops = { pump, on_broken };
    struct lattice__http_connection *connection = lattice__calloc(1, sizeof(*connection));
    if (!connection) {
        close(fd);
        return;
    }
    connection->server = server;
    connection->is_unix = is_unix;
    lattice__list_append(&server->connections, &connection->link);
    server->connection_count++;
    connection->idle_timer = lattice__timer_new(server->loop, free_connection, connection);
    if (lattice__transport_open(&connection->transport, server->loop, fd, &ops) &&
        connection->idle_timer)
        lattice__timer_start(connection->idle_timer, IDLE_TIMEOUT_MS);
    else
        free_connection(connection);
}

static void accept_connections(void *userdata)
{
    struct listener *listener = userdata;
    bool is_unix = lattice__endpoint_get_path(&listener->endpoint) != NULL;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        bool has_room = listener->server->connection_count < listener->connection_limit;
        int fd = has_room ? lattice__socket_accept(listener->fd, !is_unix) : -1;
        if (fd >= 0) {
            add_connection(listener->server, fd, is_unix);
            continue;
        }
        if (!has_room || errno != EAGAIN) {
            lattice__watch_set(listener->watch, false, false);
            lattice__timer_start(listener->pause, ACCEPT_PAUSE_MS);
        }
        return;
    }
}

static void resume_accepting(void *userdata)
{
    struct listener *listener = userdata;
    lattice__watch_set(listener->watch, true, false);
}

static size_t connection_limit(void)
{
    struct rlimit files = { 0 };
    getrlimit(RLIMIT_NOFILE, &files);
    return files.rlim_cur - LESSER(files.rlim_cur / 2, SPARE_DESCRIPTORS);
}

lattice_status lattice__http_listen(struct lattice__http_server *server,
                                    struct lattice__endpoint *endpoint, lattice_error *error)
{
    OWNED(lattice_free) struct listener *made = lattice__calloc(1, sizeof(*made));
    if (!made)
        return lattice__fail_nomem(error);
    TRY(lattice__socket_listen(endpoint, &made->fd, error));

    struct listener *listener = MOVE(made);
    lattice__list_append(&server->listeners, &listener->link);
    listener->server = server;
    listener->endpoint = *endpoint;
    listener->connection_limit = connection_limit();
    listener->pause = lattice__timer_new(server->loop, resume_accepting, listener);
    if (listener->pause)
        listener->watch =
            lattice__watch_new(server->loop, listener->fd, accept_connections, listener);
    return listener->watch ? LATTICE_OK : lattice__fail_nomem(error);
}

void lattice__http_close(struct lattice__http_server *server)
{
    LIST_FOR_EACH (listener, &server->listeners, struct listener, link) {
        const char *path = lattice__endpoint_get_path(&listener->endpoint);
        if (path)
            unlink(path);
        lattice__watch_free(listener->watch);
        lattice__timer_free(listener->pause);
        close(listener->fd);
        lattice__list_remove(&listener->link);
        lattice_free(listener);
    }
    LIST_FOR_EACH (connection, &server->connections, struct lattice__http_connection, link)
        free_connection(connection);
}
