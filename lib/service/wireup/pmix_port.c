/* Where ranks reach PMIx. It admits the step's own user, starts libpmix when the first rank comes,
 * and carries bytes between the two. A step without Open MPI pays only for this listener. */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"
#include "base/memory.h"
#include "service/wireup/parts.h"
#include "service/wireup/pmix_seal.h"
#include "system/net/socket.h"
#include "system/os/file.h"

enum {
    LINKS_PER_RANK = 64,
    REFUSAL_BYTES = 4, /* To a client that it accepts, libpmix sends more than a status. */
};

struct side {
    int fd;
    struct lattice__watch *watch;
    uint64_t read_bytes;
    bool has_ended;
    size_t start, end; /* What has been read here, and not yet written to the other side. */
    char bytes[32768];
};

struct link {
    struct lattice__pmix_port *port;
    struct lattice__list member;
    struct side rank, server;
};

struct lattice__pmix_port {
    struct lattice__wireup *wireup;
    int fd, stranded_fd;
    uint16_t number;
    struct lattice__watch *watch;
    struct lattice__list links;
    size_t link_count;
};

/* The connection to libpmix stays open. It corrupts its memory when it loses a client in a fence.
 */
static void free_link(struct link *link)
{
    lattice__watch_free(link->rank.watch);
    lattice__watch_free(link->server.watch);
    lattice__close_at_exit(&link->rank.fd);
    lattice__list_remove(&link->member);
    lattice_free(link);
}

DEFINE_OWNED(struct link, free_link)

static bool is_empty(const struct side *side)
{
    return side->start == side->end;
}

static bool is_passing(ssize_t result)
{
    return result < 0 && (errno == EAGAIN || errno == EINTR);
}

static void carry(struct side *from, struct side *to)
{
    if (is_empty(from)) {
        ssize_t size = recv(from->fd, from->bytes, sizeof(from->bytes), 0);
        from->has_ended |= size <= 0 && !is_passing(size);
        from->start = 0;
        from->end = (size_t)GREATER(size, 0);
        from->read_bytes += from->end;
    }
    if (!is_empty(from)) {
        ssize_t size =
            send(to->fd, from->bytes + from->start, from->end - from->start, MSG_NOSIGNAL);
        to->has_ended |= size < 0 && !is_passing(size);
        from->start += (size_t)GREATER(size, 0);
    }
}

static void end_link(struct link *link)
{
    struct lattice__pmix_port *port = link->port;
    struct lattice__wireup *wireup = port->wireup;
    /* Open MPI 5 would carry on as a world of one. */
    if (link->server.has_ended && link->server.read_bytes <= REFUSAL_BYTES) {
        lattice_error error;
        lattice__describe(&error, LATTICE_ERR_INVALID, "",
                          "libpmix refused a connection, whose input is malformed or of a version "
                          "that it does not know");
        lattice__wireup_fail(wireup, -1, &error);
    }
    /* Until a client has been accepted, libpmix does nothing but wait for it. */
    bool is_client = link->server.read_bytes > REFUSAL_BYTES;
    int server_fd = link->server.fd;
    free_link(link);
    lattice__pmix_drain(wireup->pmix);
    if (is_client && wireup->pmix_leaves == 0)
        return;
    wireup->pmix_leaves -= is_client;
    close(server_fd);
    port->link_count--;
}

static void on_link_ready(void *userdata)
{
    struct link *link = userdata;
    carry(&link->rank, &link->server);
    carry(&link->server, &link->rank);
    if (!link->rank.has_ended && !link->server.has_ended) {
        lattice__watch_set(link->rank.watch, is_empty(&link->rank), !is_empty(&link->server));
        lattice__watch_set(link->server.watch, is_empty(&link->server), !is_empty(&link->rank));
        return;
    }
    end_link(link);
}

static lattice_status add_link(struct lattice__pmix_port *port, int *fd, lattice_error *error)
{
    struct lattice__wireup *wireup = port->wireup;
    if (port->link_count >= (size_t)wireup->rank_count * LINKS_PER_RANK)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "",
                             "there are more than %d connections to PMIx for each rank",
                             LINKS_PER_RANK);
    OWNED(free_link) struct link *link = lattice__calloc(1, sizeof(*link));
    if (!link)
        return lattice__fail_nomem(error);
    link->port = port;
    link->rank.fd = lattice__move_fd(fd);
    link->server.fd = -1;
    port->link_count++;
    TRY(lattice__pmix_connect(wireup->pmix, &link->server.fd, error));
    link->rank.watch = lattice__watch_new(wireup->host.loop, link->rank.fd, on_link_ready, link);
    link->server.watch =
        lattice__watch_new(wireup->host.loop, link->server.fd, on_link_ready, link);
    if (!link->rank.watch || !link->server.watch)
        return lattice__fail_nomem(error);
    struct link *kept = MOVE(link);
    lattice__list_append(&port->links, &kept->member);
    return LATTICE_OK;
}

static lattice_status admit(struct lattice__pmix_port *port, int *fd, lattice_error *error)
{
    bool is_own;
    TRY(lattice__loopback_is_own(*fd, &is_own, error));
    if (!is_own)
        return LATTICE_OK;
    if (!port->wireup->pmix)
        TRY(lattice__pmix_start(port->wireup, error));
    return add_link(port, fd, error);
}

static void on_connection(void *userdata)
{
    struct lattice__pmix_port *port = userdata;
    lattice_error error;
    OWNED(close) int fd = lattice__socket_accept(port->fd, true);
    if (fd < 0 && errno != EMFILE && errno != ENFILE)
        return;
    if (fd < 0)
        lattice__describe_errno(&error, errno, "", "cannot accept a connection to PMIx");
    else if (admit(port, &fd, &error) == LATTICE_OK)
        return;

    /* The ranks are left waiting: turned away, each would run as a world of its own. */
    lattice__watch_free(MOVE(port->watch));
    port->stranded_fd = lattice__move_fd(&fd);
    lattice__wireup_fail(port->wireup, -1, &error);
}

DEFINE_OWNED(struct lattice__pmix_port, lattice__pmix_port_free)

lattice_status lattice__pmix_port_new(struct lattice__wireup *wireup,
                                      struct lattice__pmix_port **out, lattice_error *error)
{
    OWNED(lattice__pmix_port_free)
    struct lattice__pmix_port *port = lattice__calloc(1, sizeof(*port));
    if (!port)
        return lattice__fail_nomem(error);
    *port = (struct lattice__pmix_port){ .wireup = wireup, .fd = -1, .stranded_fd = -1 };
    struct lattice__endpoint endpoint;
    TRY(lattice__endpoint_parse("127.0.0.1:0", &endpoint, error));
    TRY(lattice__socket_listen(&endpoint, NULL, &port->fd, error));
    port->number = endpoint.port;
    port->watch = lattice__watch_new(wireup->host.loop, port->fd, on_connection, port);
    if (!port->watch)
        return lattice__fail_nomem(error);
    *out = MOVE(port);
    return LATTICE_OK;
}

void lattice__pmix_port_free(struct lattice__pmix_port *port)
{
    if (!port)
        return;
    LIST_FOR_EACH (link, &port->links, struct link, member)
        free_link(link);
    lattice__watch_free(port->watch);
    lattice__close_at_exit(&port->fd);
    lattice__close_at_exit(&port->stranded_fd);
    lattice_free(port);
}

uint16_t lattice__pmix_port_get_number(const struct lattice__pmix_port *port)
{
    return port->number;
}
