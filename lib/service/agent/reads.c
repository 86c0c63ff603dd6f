#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "service/agent/agent.h"
#include "system/os/file.h"

enum {
    MOST_READS = 256,
    MOST_READS_OF_USER = 32,
    READ_LIMIT_MS = 15000,
    LARGEST_REPLY_BYTES = 768 << 10,
};

struct read {
    struct lattice__list link;
    struct lattice__agent *agent;
    struct lattice__watch *watch;
    struct lattice__buffer reply;
    uint64_t id;
    uint32_t uid;
    int fd;
};

static void answer(struct lattice__agent *agent, uint64_t id, PB(ReadReply) *reply)
{
    PB(ReadResult) result = PB_INIT(READ_RESULT);
    result.id = id;
    result.reply = reply;
    PB(AgentMessage) message = PB_TO_SERVER(READ_RESULT, .read_result = &result);
    lattice__link_send(agent, &message);
}

static void answer_failure(struct lattice__agent *agent, uint64_t id, const char *failure)
{
    PB(ReadReply) reply = PB_INIT(READ_REPLY);
    reply.failure = (char *)failure;
    answer(agent, id, &reply);
}

static void free_read(struct read *read)
{
    lattice__watch_free(read->watch);
    close(read->fd);
    lattice__buffer_clear(&read->reply);
    lattice__list_remove(&read->link);
    lattice_free(read);
}

DEFINE_OWNED(struct read, free_read)

static void on_readable(void *userdata)
{
    struct read *read = userdata;
    char chunk[64 << 10];
    ssize_t got = recv(read->fd, chunk, sizeof(chunk), MSG_DONTWAIT);
    if (got < 0 && errno == EAGAIN)
        return;
    lattice__buffer_append(&read->reply, chunk, (size_t)GREATER(got, 0));
    if (got > 0 && read->reply.size <= LARGEST_REPLY_BYTES)
        return;

    OWNED(lattice__arena_clear)
    struct lattice__arena arena = lattice__message_arena(LARGEST_REPLY_BYTES);
    PB(ReadReply) *reply;
    if (got == 0 && !read->reply.failed &&
        lattice__message_unpack(&arena, PB_TYPE(read_reply), read->reply.data, read->reply.size,
                                &reply, NULL) == LATTICE_OK &&
        reply->complete)
        answer(read->agent, read->id, reply);
    else
        answer_failure(read->agent, read->id, "the node's reader of the file gave no answer");
    free_read(read);
}

static lattice_status spawn_reader(struct lattice__agent *agent, const PB(ReadOrder) *order,
                                   lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer request = { 0 };
    lattice__message_pack(order->request, &request);
    OWNED(lattice_free) struct read *made = lattice__calloc(1, sizeof(*made));
    int ends[2];
    if (request.failed || !made)
        return lattice__fail_nomem(error);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return lattice__fail_errno(error, errno, "", "cannot make a socket");
    OWNED(close) int theirs = ends[1];
    OWNED(free_read) struct read *read = MOVE(made);
    *read = (struct read){
        .agent = agent, .id = order->id, .uid = order->request->identity->uid, .fd = ends[0]
    };

    if (send(read->fd, request.data, request.size, MSG_DONTWAIT | MSG_NOSIGNAL) !=
        (ssize_t)request.size)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "", "the request to read is too large");
    shutdown(read->fd, SHUT_WR);
    read->watch = lattice__watch_new(&agent->service.loop, read->fd, on_readable, read);
    if (!read->watch)
        return lattice__fail_nomem(error);
    const char *argv[] = { agent->supervisor, "read", NULL };
    TRY(lattice__reaper_spawn(&agent->reaper, argv, (int[]){ theirs, -1, -1 },
                              order->request->wait_ms + READ_LIMIT_MS, error));
    lattice__list_append(&agent->reads, &read->link);
    read = NULL;
    return LATTICE_OK;
}

static bool is_busy(const struct lattice__agent *agent, uint32_t uid)
{
    size_t all = 0, own = 0;
    LIST_FOR_EACH (read, &agent->reads, struct read, link) {
        all++;
        own += read->uid == uid;
    }
    return all >= MOST_READS || own >= MOST_READS_OF_USER;
}

void lattice__reads_start(struct lattice__agent *agent, const PB(ReadOrder) *order)
{
    const struct lattice__attempt *attempt =
        attempt_of(lattice__roster_find(&agent->roster, order->allocation, order->attempt));
    bool is_early =
        order->allocation &&
        (!attempt || (attempt->duty.phase != LATTICE__PHASE_ENDED && !attempt->has_launched));
    lattice_error error;
    PB(ReadReply) reply = PB_INIT(READ_REPLY);
    reply.missing = is_early || !order->request || !order->request->identity;
    reply.busy = !reply.missing && is_busy(agent, order->request->identity->uid);
    if (reply.missing || reply.busy)
        answer(agent, order->id, &reply);
    else if (spawn_reader(agent, order, &error) != LATTICE_OK)
        answer_failure(agent, order->id, error.message);
}

void lattice__reads_cancel(struct lattice__agent *agent)
{
    LIST_FOR_EACH (read, &agent->reads, struct read, link)
        free_read(read);
}
