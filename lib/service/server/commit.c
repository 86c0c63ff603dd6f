#include "service/server/caller.h"

lattice_status lattice__server_propose(struct lattice__server *server, PB(Command) *command,
                                       lattice_verdict_fn done, void *userdata,
                                       lattice_error *error)
{
    lattice_command packed;
    command->time_ms = lattice__wall_ms();
    TRY(lattice__command_pack(command, &packed, error));
    lattice_status status = lattice__quorum_enqueue(server->quorum, &packed, done, userdata, error);
    lattice_free(packed.data);
    return status;
}

struct waiting_call {
    struct lattice__call *call; /* NULL once the client has left. */
    lattice__committed_fn committed;
    void *context;
};

static void forget_call(struct lattice__call *call)
{
    ((struct waiting_call *)call->userdata)->call = NULL;
}

static void answer(const lattice_verdict *verdict, void *userdata)
{
    OWNED(lattice_free) struct waiting_call *waiting = userdata;
    struct lattice__call *call = waiting->call;
    if (!call)
        return;
    call->userdata = waiting->context;
    call->on_abandoned = NULL;
    lattice_error error = verdict->refusal;
    if (error.status != LATTICE_OK || waiting->committed(call, verdict, &error) != LATTICE_OK)
        lattice__call_end(call, &error);
}

static PB(Origin) origin_of(const struct lattice__call *call)
{
    PB(Origin) origin = PB_INIT(ORIGIN);
    origin.user = (char *)claims_of(call)->subject;
    origin.uid = claims_of(call)->uid;
    origin.action = (char *)call->method->name;
    origin.request_id = (char *)call->exchange->request_id;
    return origin;
}

bool lattice__call_was_done(const struct lattice__call *call, uint64_t *result)
{
    PB(Origin) origin = origin_of(call);
    return lattice__requests_find(&server_of(call)->state->records->requests, &origin, result);
}

lattice_status lattice__call_commit(struct lattice__call *call, PB(Command) *command,
                                    lattice__committed_fn committed, void *context,
                                    lattice_error *error)
{
    TRY(lattice__quorum_check_room(server_of(call)->quorum, error));
    OWNED(lattice_free) struct waiting_call *waiting = lattice__calloc(1, sizeof(*waiting));
    if (!waiting)
        return lattice__fail_nomem(error);
    *waiting = (struct waiting_call){ call, committed, context };
    PB(Origin) origin = origin_of(call);
    PB(Command) attributed = *command;
    if (call->method->permission != LATTICE__AGENTS)
        attributed.origin = &origin;
    TRY(lattice__server_propose(server_of(call), &attributed, answer, waiting, error));
    call->userdata = MOVE(waiting);
    call->on_abandoned = forget_call;
    return LATTICE_OK;
}
