#include "connection.h"

#include "base/memory.h"

enum {
    USUAL_LATENCY_MS = 15,
    LONGEST_UNNOTICED_MS = 1500,
};

struct packet {
    struct lattice__list link;
    uint64_t due_ms;
    void *message;
};

struct lattice__list connections;
/* A verdict may still be due to one that is closed, so they are kept for the whole run. */
static struct lattice__arena arena;

struct connection *connection_new(struct agent *agent, struct member *member)
{
    struct connection *connection = present(lattice__arena_calloc(&arena, 1, sizeof(*connection)));
    *connection = (struct connection){ .agent = agent, member, .is_open = { true, true } };
    lattice__list_append(&connections, &connection->link);
    return connection;
}

static void enqueue(struct connection *connection, enum end to, const void *message,
                    uint64_t due_ms)
{
    if (connection->is_broken || !connection->is_open[to])
        return;
    struct packet *packet = present(lattice__calloc(1, sizeof(*packet)));
    packet->due_ms = due_ms;
    packet->message = message ? present(lattice__message_clone(message)) : NULL;
    lattice__list_append(&connection->inboxes[to], &packet->link);
}

void connection_send(struct connection *connection, enum end to, const void *message)
{
    enqueue(connection, to, message, after_delay(USUAL_LATENCY_MS));
}

static void empty_inbox(struct connection *connection, enum end end)
{
    LIST_FOR_EACH (packet, &connection->inboxes[end], struct packet, link) {
        lattice__list_remove(&packet->link);
        lattice__message_free(packet->message);
        lattice_free(packet);
    }
}

void connection_close(struct connection *connection, enum end own)
{
    connection->is_open[own] = false;
    empty_inbox(connection, own);
    connection_send(connection, own == AGENT_END ? MEMBER_END : AGENT_END, NULL);
}

void connection_break(struct connection *connection)
{
    if (connection->is_broken)
        return;
    for (enum end end = AGENT_END; end <= MEMBER_END; end++) {
        empty_inbox(connection, end);
        enqueue(connection, end, NULL, now_ms() + below(LONGEST_UNNOTICED_MS));
    }
    connection->is_broken = true;
}

static void deliver(struct connection *connection, enum end end)
{
    struct packet *first;
    while ((first = LIST_FIRST(&connection->inboxes[end], struct packet, link)) &&
           first->due_ms <= now_ms()) {
        OWNED(lattice__message_free) void *message = first->message;
        lattice__list_remove(&first->link);
        lattice_free(first);
        if (end == AGENT_END)
            agent_on_message(connection->agent, message);
        else
            session_on_message(connection, message);
    }
}

static void retire(struct connection *connection)
{
    empty_inbox(connection, AGENT_END);
    empty_inbox(connection, MEMBER_END);
    lattice__message_free(MOVE(connection->session.hello));
    lattice__list_remove(&connection->link);
}

void connections_step(void)
{
    LIST_FOR_EACH (connection, &connections, struct connection, link) {
        deliver(connection, AGENT_END);
        deliver(connection, MEMBER_END);
        if (connection->is_open[MEMBER_END])
            session_step(connection);
        else if (!connection->is_open[AGENT_END])
            retire(connection);
    }
}

void connections_free(void)
{
    LIST_FOR_EACH (connection, &connections, struct connection, link)
        retire(connection);
    lattice__arena_clear(&arena);
}
