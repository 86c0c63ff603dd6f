/* One end of the numbered stream between a client and the root of a step. It keeps what it has sent
 * until the other end has dealt with it, so that a new connection can take up where one broke off.
 * A client sends StepInputs through it, and a root StepOutputs. */
#ifndef LATTICE_CORE_STEP_WINDOW_H
#define LATTICE_CORE_STEP_WINDOW_H

#include "base/list.h"
#include "core/message/message.h"

enum {
    LATTICE__WINDOW_BYTES = 1 << 20,
    LATTICE__WINDOW_DATA_BYTES = 64 << 10, /* The most data in one message. */
};

/* Zeroed, it is empty. */
struct lattice__window {
    struct lattice__list sent, waiting;
    size_t kept_bytes;
    uint64_t numbered; /* The last sequence that this end gave. */
    uint64_t arrived;  /* The last of the other end's that came, */
    uint64_t received; /* that has been dealt with, */
    uint64_t told;     /* and that was acknowledged. */
};

void lattice__window_clear(struct lattice__window *window);

/* Copies a message, to be sent in its turn. False when memory runs out. */
bool lattice__window_add(struct lattice__window *window, const void *message);
/* Data should wait for this. Signals and the like need not. */
bool lattice__window_has_room(const struct lattice__window *window);
/* Whether all that was added has been acknowledged. */
bool lattice__window_is_empty(const struct lattice__window *window);
/* Lends the next message to send, with its `sequence` and `received`. NULL if there is none. */
void *lattice__window_next(struct lattice__window *window);

/* For the first message of each connection, `start` or `attached`, and before anything is sent on
 * it. A client that replaces another thereby takes up that one's numbers. */
void lattice__window_resume(struct lattice__window *window, uint64_t received);
/* For each later message. False for a repeat, which is to be ignored. */
bool lattice__window_accept(struct lattice__window *window, uint64_t sequence, uint64_t received);
/* All up to `sequence` has been dealt with. Putting this off is what slows the other end. */
void lattice__window_finish(struct lattice__window *window, uint64_t sequence);
/* Whether a message of no kind should now be sent, with `window->received`. It counts as sent. */
bool lattice__window_take_debt(struct lattice__window *window);

#endif
