/* What a lattice-step is started with. Its supervisor has put it in the job's cgroup and
 * namespaces, in a session of its own, as the job's user and with the job's limits. It has no
 * arguments, and its standard streams are /dev/null. Its environment holds only variables that
 * every rank must get.
 *
 * SIGTERM means that the job is being stopped, and that the ranks have had one too. Unless it exits
 * with 0, all that it has started is killed. */
#ifndef LATTICE_SYSTEM_RUNTIME_STEP_FILES_H
#define LATTICE_SYSTEM_RUNTIME_STEP_FILES_H

#include <signal.h>
#include <stdint.h>

#include "core/step/tree.h"
#include "system/os/file.h"

enum {
    LATTICE__STEP_PROTOCOL_VERSION = 1,

    /* A listening Unix stream socket, for conduits from the agent: its own, and its tunnels. */
    LATTICE__STEP_LISTENER_FD = 3,
    LATTICE__STEP_ORDER_FD = 4, /* To read to its end: a StepOrder. */
    LATTICE__STEP_END_FD = 5,   /* For one StepEnd: a root's, or why any other could not start. */
    LATTICE__STEP_FILE_COUNT = 3,

    /* Only if its order's setup names a network namespace, which it is then in: TCP sockets of the
     * node's own network. One is to listen on, and the rest are for its children in the tree. */
    LATTICE__STEP_FIRST_SOCKET_FD = 6,
    LATTICE__STEP_SOCKET_COUNT = 1 + LATTICE__TREE_WIDTH,

    /* Only if its ranks run in a container: that mount namespace. It then starts with the
     * capabilities to enter it, and gives them up at once. */
    LATTICE__STEP_CONTAINER_FD = LATTICE__STEP_FIRST_SOCKET_FD + LATTICE__STEP_SOCKET_COUNT,
};

/* Queued by the supervisor. Its value is a signal for this node's ranks. It starts out blocked. */
#define LATTICE__STEP_RELAY_SIGNAL SIGRTMIN

/* That socket, in the attempt's directory. */
struct lattice__path lattice__step_socket_path(const char *attempt_directory, uint32_t step);

#endif
