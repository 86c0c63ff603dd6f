/* PMI-1 and PMI-2: carries bytes between the server and each rank's PMI_FD. */
#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"
#include "service/wireup/parts.h"

/* More than a socket holds. A rank's children could otherwise keep the loop for ever. */
enum {
    READS_AFTER_EXIT = 256
};

static void on_reply(uint32_t number, const void *bytes, size_t size, void *userdata)
{
    struct lattice__wireup *wireup = userdata;
    const struct lattice__wireup_rank *rank = lattice__wireup_find_rank(wireup, number);
    if (rank->fd < 0)
        return;
    /* A client waits for each reply, so the socket always has room. */
    ssize_t sent = send(rank->fd, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent == (ssize_t)size || (sent < 0 && (errno == EPIPE || errno == ECONNRESET)))
        return;
    lattice_error error;
    lattice__describe(&error, LATTICE_ERR_LIMIT, "", "rank %u does not read its PMI replies",
                      number);
    lattice__wireup_fail(wireup, number, &error);
}

static void on_fence(const void *data, size_t size, void *userdata)
{
    lattice__wireup_arrive(userdata, LATTICE__ALLGATHER_PMI, data, size);
}

static void on_abort(uint32_t rank, int exit_code, const char *message, void *userdata)
{
    lattice__wireup_abort(userdata, rank, exit_code, message);
}

lattice_status lattice__channels_start(struct lattice__wireup *wireup, lattice_error *error)
{
    lattice_pmi_options options = {
        .size = sizeof(options),
        .job_name = wireup->job_name,
        .rank_count = (uint32_t)wireup->host.plan->n_rank_nodes,
        .node = wireup->host.node,
        .rank_nodes = wireup->host.plan->rank_nodes,
        .on_reply = on_reply,
        .on_fence = on_fence,
        .on_abort = on_abort,
        .userdata = wireup,
    };
    return lattice_pmi_new(&options, &wireup->pmi, error);
}

void lattice__channel_close(struct lattice__wireup_rank *rank)
{
    lattice__watch_free(MOVE(rank->watch));
    if (rank->fd >= 0)
        close(rank->fd);
    rank->fd = -1;
}

/* Returns whether there may be more. */
static bool read_some(struct lattice__wireup_rank *rank)
{
    struct lattice__wireup *wireup = rank->wireup;
    char bytes[4096];
    ssize_t size = recv(rank->fd, bytes, sizeof(bytes), MSG_DONTWAIT);
    if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
        lattice__channel_close(rank);
    if (size <= 0)
        return false;

    lattice_error error;
    if (lattice_pmi_receive(wireup->pmi, rank->number, bytes, (size_t)size, NULL, &error))
        lattice__wireup_fail(wireup, rank->number, &error);
    else if (lattice_pmi_get_rank_state(wireup->pmi, rank->number) == LATTICE_PMI_RANK_IN_FENCE)
        lattice__allgather_open(&wireup->allgather);
    return true;
}

static void on_readable(void *userdata)
{
    read_some(userdata);
}

void lattice__channel_drain(struct lattice__wireup_rank *rank)
{
    for (int i = 0; i < READS_AFTER_EXIT && rank->fd >= 0 && read_some(rank); i++)
        continue;
}

lattice_status lattice__channel_open(struct lattice__wireup_rank *rank, int *child_end,
                                     lattice_error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return lattice__fail_errno(error, errno, "", "cannot make the PMI socket of rank %u",
                                   rank->number);
    rank->fd = ends[0];
    rank->watch = lattice__watch_new(rank->wireup->host.loop, rank->fd, on_readable, rank);
    if (!rank->watch) {
        close(ends[1]);
        return lattice__fail_nomem(error);
    }
    *child_end = ends[1];
    return LATTICE_OK;
}
