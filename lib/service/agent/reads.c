/* Reads jobs' output for the server: their files as their owners, and the record of it. */
#include "service/agent/logs/logs.h"

enum {
    MOST_READS = 256,
    MOST_READS_OF_USER = 32,
    READ_LIMIT_MS = 15000,
};

struct read {
    struct lattice__log_errand errand;
    struct lattice__list link;
    struct lattice__agent *agent;
    uint64_t id;
    uint32_t uid;
};

static void answer(struct lattice__agent *agent, uint64_t id, PB(ReadReply) *reply)
{
    PB(ReadResult) result = PB_INIT(READ_RESULT);
    result.id = id;
    result.reply = reply;
    PB(AgentMessage) message = PB_TO_SERVER(READ_RESULT, .read_result = &result);
    lattice__link_send(agent, &message);
}

static void free_read(struct read *read)
{
    lattice__log_errand_cancel(&read->errand);
    lattice__list_remove(&read->link);
    lattice_free(read);
}

static void on_reply(struct lattice__log_errand *errand, PB(ReadReply) *reply)
{
    struct read *read = CONTAINER_OF(errand, struct read, errand);
    answer(read->agent, read->id, reply);
    free_read(read);
}

static void fail(struct read *read, lattice_error *error)
{
    PB(ReadReply) reply = PB_INIT(READ_REPLY);
    reply.failure = error->message;
    on_reply(&read->errand, &reply);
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

/* NULL once the server has been told to ask again. */
static struct read *new_read(struct lattice__agent *agent, uint64_t id, uint32_t uid)
{
    struct read *read = is_busy(agent, uid) ? NULL : lattice__calloc(1, sizeof(*read));
    if (!read) {
        PB(ReadReply) reply = PB_INIT(READ_REPLY);
        reply.busy = true;
        answer(agent, id, &reply);
        return NULL;
    }
    *read = (struct read){ { on_reply }, .agent = agent, .id = id, .uid = uid };
    lattice__list_append(&agent->reads, &read->link);
    return read;
}

void lattice__reads_start(struct lattice__agent *agent, const PB(ReadOrder) *order)
{
    const struct lattice__attempt *attempt =
        attempt_of(lattice__roster_find(&agent->roster, order->allocation, order->attempt));
    bool is_early =
        order->allocation &&
        (!attempt || (attempt->duty.phase != LATTICE__PHASE_ENDED && !attempt->has_launched));
    if (is_early || !order->request || !order->request->identity) {
        PB(ReadReply) reply = PB_INIT(READ_REPLY);
        reply.missing = true;
        answer(agent, order->id, &reply);
        return;
    }
    lattice_error error;
    const char *argv[] = { agent->supervisor, "read", NULL };
    struct read *read = new_read(agent, order->id, order->request->identity->uid);
    if (read &&
        lattice__log_errand_start(&read->errand, &agent->reaper, argv, order->request,
                                  order->request->wait_ms + READ_LIMIT_MS, &error) != LATTICE_OK)
        fail(read, &error);
}

void lattice__reads_start_query(struct lattice__agent *agent, const PB(LogOrder) *order)
{
    lattice_error error;
    struct read *read = new_read(agent, order->read_id, order->uid);
    if (read && lattice__log_task_start(agent, PB_ENUM(LOGGER_TASK, READ), order->query,
                                        &read->errand, &error) != LATTICE_OK)
        fail(read, &error);
}

void lattice__reads_cancel(struct lattice__agent *agent)
{
    LIST_FOR_EACH (read, &agent->reads, struct read, link)
        free_read(read);
}
