/* A stream between an agent and a member, and what is at each end of it. */
#ifndef LATTICE_TESTS_SIMULATION_CONNECTION_H
#define LATTICE_TESTS_SIMULATION_CONNECTION_H

#include "core/control/assignment.h"
#include "core/control/roster.h"
#include "member.h"

enum {
    NODE_COUNT = 6,
    AGENT_HEARTBEAT_MS = 300,
};

enum end {
    AGENT_END,
    MEMBER_END,
};

struct session {
    enum {
        SESSION_NEW,
        SESSION_CONFIRMING,
        SESSION_REGISTERING,
        SESSION_WELCOME,
    } stage;
    PB(Hello) *hello;
    uint64_t confirm_ms;
    uint64_t launched;
    bool is_owed_assignments;
};

struct connection {
    struct lattice__list link;
    struct agent *agent;
    struct member *member;
    struct lattice__list inboxes[2]; /* By `enum end`, like the next. */
    bool is_open[2];
    bool is_broken;
    struct session session;
};

struct agent {
    char name[8];
    unsigned boot_count;
    uint64_t down_until_ms, cut_off_until_ms, due_ms;
    struct lattice__roster roster;
    bool must_reconcile, is_welcome;
    struct connection *connection;
};

extern struct agent agents[NODE_COUNT];
extern struct lattice__list connections;
#define FOR_EACH_AGENT(each) \
    for (struct agent * (each) = agents; (each) < agents + NODE_COUNT; (each)++)

/* connection.c. Messages arrive in order, until it breaks; the ends learn of that late. */
struct connection *connection_new(struct agent *agent, struct member *member);
void connection_send(struct connection *connection, enum end to, const void *message);
void connection_close(struct connection *connection, enum end own);
void connection_break(struct connection *connection);
void connections_step(void);
void connections_free(void);

/* session.c. A NULL `message` is the end of the stream, here and for the agent. */
void session_on_message(struct connection *connection, const PB(AgentMessage) *message);
void session_step(struct connection *connection);
void session_on_node_changed(struct member *member, const char *node);
void sessions_close(struct member *member);

/* agent.c */
void agents_open(void);
void agents_close(void);
void agent_on_message(struct agent *agent, const PB(ServerMessage) *message);
void agent_step(struct agent *agent);
void agent_restart(struct agent *agent, unsigned down_ms);
void agent_reboot(struct agent *agent, unsigned down_ms);
void agent_cut_off(struct agent *agent, unsigned duration_ms);

#endif
