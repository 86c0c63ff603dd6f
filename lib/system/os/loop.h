/* The event loop. Its timers and watches can be freed at any time, also from their callbacks. */
#ifndef LATTICE_SYSTEM_OS_LOOP_H
#define LATTICE_SYSTEM_OS_LOOP_H

#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

#include <lattice/error.h>

#include "base/list.h"

struct lattice__loop {
    uv_loop_t uv;
    uv_idle_t idle;
    uv_async_t interrupt;
    struct lattice__list tasks, slow_tasks;
    lattice_error failure;
    bool is_open;
};

lattice_status lattice__loop_open(struct lattice__loop *loop, lattice_error *error);
/* Every timer and watch must have been freed. Does nothing to a zeroed loop. */
void lattice__loop_close(struct lattice__loop *loop);

/* Runs until the loop is stopped, interrupted or failed. */
lattice_status lattice__loop_run(struct lattice__loop *loop, lattice_error *error);
/* Does what is ready, without waiting. */
lattice_status lattice__loop_process(struct lattice__loop *loop, lattice_error *error);
int lattice__loop_get_fd(const struct lattice__loop *loop);
int lattice__loop_get_timeout_ms(const struct lattice__loop *loop);

/* From a callback. */
void lattice__loop_stop(struct lattice__loop *loop);
/* From any thread, or a signal handler. */
void lattice__loop_interrupt(struct lattice__loop *loop);
/* Stops the loop for good, for a failure that has no caller to return to. */
void lattice__loop_fail(struct lattice__loop *loop, const lattice_error *failure);

typedef void (*lattice__callback)(void *userdata);

/* Work that is put off until the present callbacks have returned. Deferring twice runs it once. */
struct lattice__task {
    lattice__callback run;
    void *userdata;
    struct lattice__list link;
};
void lattice__task_defer(struct lattice__task *task, struct lattice__loop *loop);
/* For a costly task, of which each turn of the loop runs only a few milliseconds' worth. An urgent
 * one goes first. */
void lattice__task_defer_slow(struct lattice__task *task, struct lattice__loop *loop,
                              bool is_urgent);
void lattice__task_cancel(struct lattice__task *task);

/* The _new functions return NULL on failure; the _free functions accept it. */
struct lattice__timer;
struct lattice__timer *lattice__timer_new(struct lattice__loop *loop, lattice__callback fire,
                                          void *userdata);
void lattice__timer_free(struct lattice__timer *timer);
/* Fires once. Replaces any earlier start. */
void lattice__timer_start(struct lattice__timer *timer, uint64_t delay_ms);
void lattice__timer_stop(struct lattice__timer *timer);

/* Calls `ready` while a descriptor is ready or broken. Free the watch before closing that. */
struct lattice__watch;
struct lattice__watch *lattice__watch_new(struct lattice__loop *loop, int fd,
                                          lattice__callback ready, void *userdata);
void lattice__watch_free(struct lattice__watch *watch);
/* A new watch is for reading. */
void lattice__watch_set(struct lattice__watch *watch, bool reading, bool writing);

#endif
