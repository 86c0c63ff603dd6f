/* A thread of its own, for work that waits on a disk. libuv's pool is left to the Raft log. */
#ifndef LATTICE_SYSTEM_OS_WORKER_H
#define LATTICE_SYSTEM_OS_WORKER_H

#include "system/os/loop.h"

struct lattice__work {
    /* On the worker's thread, one work at a time, in order. */
    lattice_status (*run)(struct lattice__work *work, lattice_error *error);
    /* On the loop's. `failure` is NULL for success, and CANCELLED if the work never ran. */
    void (*done)(struct lattice__work *work, const lattice_error *failure);
    struct lattice__list link;
    lattice_error result;
};

struct lattice__worker;
lattice_status lattice__worker_new(struct lattice__loop *loop, struct lattice__worker **out,
                                   lattice_error *error);
/* Waits for the work that is running, and calls `done` for all. Accepts NULL. */
void lattice__worker_free(struct lattice__worker *worker);
void lattice__worker_add(struct lattice__worker *worker, struct lattice__work *work);

#endif
