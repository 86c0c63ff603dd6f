/* The stream between the server and one node's agent. */
#ifndef LATTICE_SERVICE_SERVER_SESSION_H
#define LATTICE_SERVICE_SERVER_SESSION_H

#include "core/control/assignment.h"
#include "service/server/server.h"
#include "service/tunnel/trunk.h"

enum {
    LATTICE__AGENTS_RETURN_MS = 5000 /* How long they may take to dial a new leader. */
};

struct lattice__session {
    struct lattice__server *server;
    struct lattice__call *call;
    const PB(Hello) *hello;
    const char *node;
    uint64_t heartbeat_sequence, heard_time_ms;

    struct lattice__task assign;
    bool is_owed_assignments; /* They wait until the agent has read what was sent before. */
    bool is_owed_plan;        /* It goes ahead of them. */
    uint64_t launched;
    struct lattice__list reads;
    struct lattice__trunk trunk;
};

/* NULL unless the node's agent is connected. */
struct lattice__session *lattice__session_find(const struct lattice__server *server,
                                               const char *node);
/* What should run on the node may have changed, or it may have been removed. */
void lattice__session_on_node_changed(struct lattice__server *server, const char *node);

/* The node's probe plan has changed; with NULL, every node's. */
void lattice__sessions_replan(const char *node, void *server);

/* A read of a job's output on a node. Take it out of its list to withdraw it. */
struct lattice__read {
    struct lattice__list link;
    uint64_t id;
    /* `reply` is NULL if the agent has gone. May withdraw this read, and no other. */
    void (*done)(struct lattice__read *read, const PB(ReadReply) *reply);
};
void lattice__session_read(struct lattice__session *session, struct lattice__read *read,
                           PB(ReadOrder) *order);

#endif
