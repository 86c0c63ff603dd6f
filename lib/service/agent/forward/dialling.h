/* Connects to a port of a job. Where the job shares the node's network, only a listener of its own
 * user will do: the agent must not lead anyone to the services of others, or of root. */
#ifndef LATTICE_SERVICE_AGENT_FORWARD_DIALLING_H
#define LATTICE_SERVICE_AGENT_FORWARD_DIALLING_H

#include "service/agent/agent.h"

/* Set the first five members, and zero the rest. */
struct lattice__dialling {
    struct lattice__agent *agent;
    uint64_t allocation;
    uint32_t attempt;
    uint16_t port;
    /* Takes `fd`, which is -1 after a failure. It may come from within the start. */
    void (*done)(struct lattice__dialling *dialling, int fd, const lattice_error *failure);

    bool shares_network, has_met_stranger;
    uint32_t uid;
    unsigned tries;
    union lattice__address address;
    struct lattice__watch *watch;
    int fd; /* While there is a watch. */
};

void lattice__dialling_start(struct lattice__dialling *dialling);
/* Calls nothing back. */
void lattice__dialling_stop(struct lattice__dialling *dialling);

#endif
