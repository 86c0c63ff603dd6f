/* Accepts connections, and hands each on once its first packet has said what it is for. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/error.h"
#include "core/pmi/allgather.h"
#include "lattice/v1/enclosure.pb-c.h"
#include "service/step/runner.h"
#include "system/net/socket.h"
#include "system/runtime/step_files.h"

enum {
    /* A fence carries the keys of every rank. */
    LARGEST_PACKET_BYTES = LATTICE__ALLGATHER_LIMIT_BYTES + 4096,
};

struct lattice__conduit_options lattice__entrance_options(struct lattice__runner *runner,
                                                          bool is_tcp)
{
    return (struct lattice__conduit_options){
        .loop = &runner->loop,
        .key = is_tcp ? runner->order->key.data : NULL,
        .limit_bytes = LARGEST_PACKET_BYTES,
        .patience_ms = runner->waits.silence_ms,
    };
}

static void forget(struct lattice__entrance *entrance, const struct lattice__conduit *conduit)
{
    for (size_t i = 0; i < ARRAY_LENGTH(entrance->callers); i++) {
        if (entrance->callers[i] == conduit)
            entrance->callers[i] = NULL;
    }
}

static void on_first_packet(struct lattice__conduit *conduit, PB(StepPacket) *packet,
                            void *userdata)
{
    struct lattice__entrance *entrance = userdata;
    struct lattice__runner *runner = entrance->runner;
    bool is_root = lattice__runner_is_root(runner);
    forget(entrance, conduit);
    if (packet->kind_case == PB_KIND(STEP_PACKET, ADOPT) && !entrance->is_tcp) {
        lattice__course_adopt_agent(runner, conduit);
    } else if (packet->kind_case == PB_KIND(STEP_PACKET, INPUT) && is_root &&
               packet->input->kind_case == PB_KIND(STEP_INPUT, START)) {
        lattice__viewer_adopt(runner, conduit, packet->input, entrance->is_tcp);
    } else if (packet->kind_case == PB_KIND(STEP_PACKET, PLAN) && entrance->is_tcp && !is_root) {
        lattice__entrance_close(entrance);
        lattice__links_adopt_parent(runner, conduit);
        lattice__course_take_plan(runner, packet->plan);
    } else {
        lattice__conduit_free(conduit);
    }
}

static void on_closed(struct lattice__conduit *conduit, const char *cause, void *userdata)
{
    (void)cause;
    forget(userdata, conduit);
    lattice__conduit_free(conduit);
}

static void accept_caller(void *userdata)
{
    static const struct lattice__conduit_ops ops = { on_first_packet, on_closed };
    struct lattice__entrance *entrance = userdata;
    /* The oldest makes way, so that strangers who connect and say nothing keep nobody out. */
    struct lattice__conduit **caller =
        &entrance->callers[entrance->next_caller++ % ARRAY_LENGTH(entrance->callers)];
    lattice__conduit_free(MOVE(*caller));
    int fd = lattice__socket_accept(entrance->fd, entrance->is_tcp);
    if (fd < 0)
        return;
    struct lattice__conduit_options options =
        lattice__entrance_options(entrance->runner, entrance->is_tcp);
    options.ops = &ops;
    options.userdata = entrance;
    *caller = lattice__conduit_open(&options, fd);
}

static lattice_status open_entrance(struct lattice__runner *runner,
                                    struct lattice__entrance *entrance, int fd, bool is_tcp,
                                    lattice_error *error)
{
    *entrance = (struct lattice__entrance){ .runner = runner, .fd = fd, .is_tcp = is_tcp };
    entrance->watch = lattice__watch_new(&runner->loop, fd, accept_caller, entrance);
    if (!entrance->watch)
        return lattice__fail(error, LATTICE_ERR_SYSTEM, "", "cannot watch the step's socket");
    return LATTICE_OK;
}

lattice_status lattice__entrance_open_local(struct lattice__runner *runner, lattice_error *error)
{
    return open_entrance(runner, &runner->local, LATTICE__STEP_LISTENER_FD, false, error);
}

static lattice_status parse_address(const char *address, uint16_t port,
                                    struct lattice__endpoint *endpoint, lattice_error *error)
{
    char text[300];
    snprintf(text, sizeof(text), strchr(address, ':') ? "[%s]:%u" : "%s:%u", address, port);
    return lattice__endpoint_parse_tls(text, 0, endpoint, error);
}

/* Any socket that it made itself would be in the job's network, and not in the node's. */
static bool was_given_sockets(const struct lattice__runner *runner)
{
    return runner->order->setup && *runner->order->setup->network_namespace;
}

static lattice_status listen_on_given(struct lattice__endpoint *endpoint, int fd,
                                      lattice_error *error)
{
    union lattice__address *address = &endpoint->address;
    socklen_t size = sizeof(*address);
    if (bind(fd, &address->any, size) != 0 || listen(fd, SOMAXCONN) != 0 ||
        getsockname(fd, &address->any, &size) != 0)
        return lattice__fail_errno(error, errno, "", "cannot listen on %s", endpoint->text);
    endpoint->port =
        ntohs(address->any.sa_family == AF_INET ? address->v4.sin_port : address->v6.sin6_port);
    return LATTICE_OK;
}

lattice_status lattice__entrance_open_network(struct lattice__runner *runner, lattice_error *error)
{
    /* Or its user could take those sockets from it. */
    if (was_given_sockets(runner) && prctl(PR_SET_DUMPABLE, 0) != 0)
        return lattice__fail_errno(error, errno, "", "cannot protect the step's sockets");
    struct lattice__endpoint endpoint;
    TRY(parse_address(runner->order->address, 0, &endpoint, error));
    int fd = LATTICE__STEP_FIRST_SOCKET_FD;
    if (was_given_sockets(runner))
        TRY(listen_on_given(&endpoint, fd, error));
    else
        TRY(lattice__socket_listen(&endpoint, NULL, &fd, error));
    runner->port = endpoint.port;
    return open_entrance(runner, &runner->network, fd, true, error);
}

struct lattice__conduit *lattice__entrance_dial(struct lattice__runner *runner, uint32_t child,
                                                const PB(StepNode) *node,
                                                const struct lattice__conduit_options *options)
{
    if (!was_given_sockets(runner))
        return lattice__conduit_dial(options, node->address, (uint16_t)node->port);
    int fd = LATTICE__STEP_FIRST_SOCKET_FD + 1 + (int)child;
    struct lattice__endpoint endpoint;
    /* The conduit then finds the socket closed, and tells of it. */
    if (parse_address(node->address, (uint16_t)node->port, &endpoint, NULL) != LATTICE_OK ||
        (connect(fd, &endpoint.address.any, sizeof(endpoint.address)) != 0 && errno != EINPROGRESS))
        shutdown(fd, SHUT_RDWR);
    return lattice__conduit_open_dialled(options, fd);
}

void lattice__entrance_close(struct lattice__entrance *entrance)
{
    for (size_t i = 0; i < ARRAY_LENGTH(entrance->callers); i++)
        lattice__conduit_free(MOVE(entrance->callers[i]));
    lattice__watch_free(MOVE(entrance->watch));
    if (entrance->fd >= 0)
        close(lattice__move_fd(&entrance->fd));
}
