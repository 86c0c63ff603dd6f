/* What an agent does with an attempt, given what it has and what the server wants. */
#ifndef LATTICE_CORE_CONTROL_RECONCILE_H
#define LATTICE_CORE_CONTROL_RECONCILE_H

#include <stdbool.h>

enum lattice__phase {
    LATTICE__PHASE_WAITING, /* Recorded on the node; nothing has run. */
    LATTICE__PHASE_RUNNING,
    LATTICE__PHASE_STOPPING,
    LATTICE__PHASE_ENDED, /* No process is left, and its outcome is known. */
};

enum lattice__wish {
    LATTICE__WISH_UNKNOWN, /* No server has said since the agent started. */
    LATTICE__WISH_RUN,
    LATTICE__WISH_STOP,
    LATTICE__WISH_GONE, /* It is not among the node's assignments. */
};

enum lattice__action {
    LATTICE__ACTION_NONE,
    LATTICE__ACTION_START,
    LATTICE__ACTION_STOP,
    LATTICE__ACTION_WITHDRAW, /* End it without its having run. */
    LATTICE__ACTION_REPORT,
    LATTICE__ACTION_FORGET,
};

/* `has_leftovers`: the processes of an attempt that is no longer assigned are still on the node. */
enum lattice__action lattice__reconcile(enum lattice__phase phase, enum lattice__wish wish,
                                        bool has_leftovers);

#endif
