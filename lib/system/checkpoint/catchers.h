/* Signals those of a job's processes on this node that have a handler, since the rest would die.
 * For a process of the job's user. */
#ifndef LATTICE_SYSTEM_CHECKPOINT_CATCHERS_H
#define LATTICE_SYSTEM_CHECKPOINT_CATCHERS_H

#include "base/map.h"

/* Set the first two, and zero the rest. */
struct lattice__catchers {
    const char *attempt_directory;
    int signal;
    struct lattice__map signalled;
    struct lattice__map sleeps; /* That a signalled process was waiting for. */
};

/* Each is signalled once, however often this is called. False while none has been. */
bool lattice__catchers_signal(struct lattice__catchers *catchers);
/* A shell runs no trap until its foreground command ends. This ends any such `sleep`. */
void lattice__catchers_rouse(struct lattice__catchers *catchers);
/* Forgets who has been signalled. */
void lattice__catchers_clear(struct lattice__catchers *catchers);

void lattice__catchers_kill_job(const struct lattice__catchers *catchers);

#endif
