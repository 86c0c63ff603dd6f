/* The parent's side of one GPU's `lattice-prober`, which may crash, hang, or outlast its killing.
 */
#ifndef LATTICE_SYSTEM_PROBE_CHILD_H
#define LATTICE_SYSTEM_PROBE_CHILD_H

#include <sys/types.h>

#include "system/probe/backend.h"
#include "system/probe/protocol.h"

/* Set the first two members, and zero the rest. */
struct lattice__child {
    const char *program, *uuid;
    pid_t pid; /* 0 while there is none. */
    int process, socket;
    bool is_killed;
    int exit_status;
    struct lattice__report report;
};

/* Starts the child if need be, and waits until `report` says what came of the order. */
void lattice__child_ask(struct lattice__child *child, const struct lattice__order *order,
                        const struct lattice__run *run);

void lattice__child_kill(struct lattice__child *child);
/* Kills it, and waits for its end. False if `cancel_fd`, which may be -1, or the time came first.
 */
bool lattice__child_end(struct lattice__child *child, int cancel_fd, uint64_t until_ms);
/* Gives up on one that has not ended. */
void lattice__child_abandon(struct lattice__child *child);

#endif
