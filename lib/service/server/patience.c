/* Holds a call for a moment, until something that is on its way has come. */
#include "service/server/server.h"

enum {
    LOOK_AGAIN_MS = 5
};

struct patience {
    struct lattice__call *call;
    struct lattice__timer *timer;
    bool (*must_wait)(const struct lattice__call *call);
    lattice__handler *then;
    uint64_t deadline_ms;
};

static void stop_waiting(struct lattice__call *call)
{
    lattice__timer_free(((struct patience *)call->userdata)->timer);
    call->on_abandoned = NULL;
}

static void look_again(void *userdata)
{
    struct patience *patience = userdata;
    struct lattice__call *call = patience->call;
    if (patience->must_wait(call) && lattice__monotonic_ms() < patience->deadline_ms) {
        lattice__timer_start(patience->timer, LOOK_AGAIN_MS);
        return;
    }
    stop_waiting(call);
    lattice_error error;
    if (patience->then(call, &error) != LATTICE_OK)
        lattice__call_abort(call, &error);
}

lattice_status lattice__call_wait(struct lattice__call *call,
                                  bool (*must_wait)(const struct lattice__call *call),
                                  uint64_t longest_ms, lattice__handler *then, lattice_error *error)
{
    if (!must_wait(call))
        return then(call, error);
    struct patience *patience = lattice__arena_calloc(&call->arena, 1, sizeof(*patience));
    struct lattice__timer *timer =
        patience ? lattice__timer_new(&server_of(call)->service.loop, look_again, patience) : NULL;
    if (!timer)
        return lattice__fail_nomem(error);
    *patience =
        (struct patience){ call, timer, must_wait, then, lattice__monotonic_ms() + longest_ms };
    call->userdata = patience;
    call->on_abandoned = stop_waiting;
    lattice__timer_start(timer, LOOK_AGAIN_MS);
    return LATTICE_OK;
}
