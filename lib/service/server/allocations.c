#include <inttypes.h>

#include "core/control/admission.h"
#include "core/state/view.h"
#include "service/server/handlers.h"

PB(Allocation) lattice__job_view(struct lattice__server *server, struct lattice__arena *arena,
                                 const struct lattice__allocation *allocation)
{
    PB(Allocation) view = lattice__allocation_view(arena, allocation);
    lattice__scheduling_explain(&server->scheduling, arena, &view);
    return view;
}

static lattice_status reply_submitted(struct lattice__call *call, const lattice_verdict *verdict,
                                      lattice_error *error)
{
    PB(SubmitResponse) *response = call->userdata;
    response->id = verdict->result;
    return lattice__reply_built(call, response, error);
}

static ProtobufCBinaryData key_for(const struct lattice__server *server, ProtobufCBinaryData blob,
                                   struct lattice__blob_key *key)
{
    if (!blob.len)
        return (ProtobufCBinaryData){ 0 };
    *key = lattice__blob_key_of(&server->keys, blob);
    return PB_BYTES_OF(*key);
}

lattice_status lattice__serve_submit(struct lattice__call *call, lattice_error *error)
{
    struct lattice__server *server = server_of(call);
    PB(SubmitRequest) *request = call->request;
    PB(SubmitResponse) *response = lattice__message_new(&call->arena, PB_TYPE(submit_response));
    if (!request->allocation)
        request->allocation = lattice__message_new(&call->arena, PB_TYPE(allocation_spec));
    if (!response || !request->allocation)
        return lattice__fail_nomem(error);

    PB(Identity) owner;
    TRY(lattice__caller_identity(call, &owner, error));
    /* A retry gets its id even if the cluster has since changed so that the job would be refused.
     */
    if (*request->request_id)
        call->exchange->request_id = request->request_id;
    if (lattice__call_was_done(call, &response->id))
        return lattice__call_reply(call, response);

    struct lattice__admission admission = {
        .scheduling = &server->scheduling,
        .arena = &call->arena,
        .owner = &owner,
        .is_admin = claims_of(call)->role == PB_ENUM(ROLE, ADMIN),
        .now_ms = lattice__wall_ms(),
        .script_limit_bytes = server->config.script_bytes,
    };
    TRY(lattice__admit(&admission, request->allocation, error));
    response->warnings = admission.warnings;
    response->n_warnings = admission.warning_count;
    if (request->check_only)
        return lattice__call_reply(call, response);

    PB(Submission) submission = PB_INIT(SUBMISSION);
    submission.spec = request->allocation;
    submission.owner = &owner;
    struct lattice__blob_key script_key, env_key;
    submission.script_key = key_for(server, submission.spec->raw_script, &script_key);
    submission.env_key = key_for(server, submission.spec->inherited_env, &env_key);
    submission.parent = claims_of(call)->job;
    PB(Command) command = PB_COMMAND(SUBMIT, .submit = &submission);
    return lattice__call_commit(call, &command, reply_submitted, response, error);
}

static lattice_status find_requested(const struct lattice__call *call, enum lattice__access access,
                                     const struct lattice__allocation **allocation,
                                     lattice_error *error)
{
    const PB(AllocationRequest) *request = call->request;
    return lattice__caller_find_job(call, request->id, access, allocation, error);
}

lattice_status lattice__serve_get_allocation(struct lattice__call *call, lattice_error *error)
{
    const struct lattice__allocation *allocation;
    TRY(find_requested(call, LATTICE__TO_SEE, &allocation, error));
    PB(Allocation) view = lattice__job_view(server_of(call), &call->arena, allocation);
    return lattice__reply_built(call, &view, error);
}

static lattice_status reply_changed(struct lattice__call *call, const lattice_verdict *verdict,
                                    lattice_error *error)
{
    (void)verdict;
    return lattice__serve_get_allocation(call, error);
}

/* The state cannot speak for a job that it has forgotten. */
static lattice_status commit_unless_ended(struct lattice__call *call,
                                          const struct lattice__allocation *job,
                                          PB(Command) *command, lattice_error *error)
{
    bool is_repeat =
        command->kind_case == PB_KIND(COMMAND, CANCEL) && job->cause == PB_ENUM(CAUSE, CANCELLED);
    if (is_repeat || lattice__call_was_done(call, &(uint64_t){ 0 }))
        return lattice__serve_get_allocation(call, error);
    if (job == caller_of(call)->ended_job)
        return lattice__fail(error, LATTICE_ERR_STATE, "`lattice status` shows how.",
                             "job %" PRIu64 " has already ended", job->id);
    return lattice__call_commit(call, command, reply_changed, NULL, error);
}

lattice_status lattice__serve_cancel(struct lattice__call *call, lattice_error *error)
{
    const struct lattice__allocation *allocation;
    TRY(find_requested(call, LATTICE__TO_MANAGE, &allocation, error));
    PB(Cancel) cancel = PB_INIT(CANCEL);
    cancel.id = allocation->id;
    cancel.user = (char *)claims_of(call)->subject;
    PB(Command) command = PB_COMMAND(CANCEL, .cancel = &cancel);
    return commit_unless_ended(call, allocation, &command, error);
}

lattice_status lattice__serve_release(struct lattice__call *call, lattice_error *error)
{
    const struct lattice__allocation *allocation;
    TRY(find_requested(call, LATTICE__TO_MANAGE, &allocation, error));
    PB(Command) command = PB_COMMAND(RELEASE, .release = call->request);
    return commit_unless_ended(call, allocation, &command, error);
}

struct watcher {
    struct lattice__follower follower;
    struct lattice__call *call;
    bool is_owed; /* A slow reader skips changes, and gets the latest. */
};

static void stop_watching(struct lattice__call *call)
{
    lattice__follower_remove(server_of(call), call->userdata);
}

static void send_change(struct lattice__follower *follower)
{
    struct watcher *watcher = CONTAINER_OF(follower, struct watcher, follower);
    struct lattice__call *call = watcher->call;
    const struct lattice__allocation *allocation =
        lattice__state_allocation(server_of(call)->state, follower->job_id);
    if (!allocation)
        allocation = caller_of(call)->ended_job;
    bool has_ended = lattice__allocation_has_ended(allocation);
    watcher->is_owed = !has_ended && lattice__call_is_behind(call);
    if (watcher->is_owed)
        return;

    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(Allocation) view = lattice__job_view(server_of(call), &arena, allocation);
    if (!arena.failed)
        lattice__call_send(call, &view);
    if (has_ended || arena.failed) {
        stop_watching(call);
        lattice__call_end(
            call, arena.failed ? &(lattice_error){ LATTICE_ERR_NOMEM, "out of memory" } : NULL);
    }
}

static void send_owed(struct lattice__call *call)
{
    struct watcher *watcher = call->userdata;
    if (watcher->is_owed)
        send_change(&watcher->follower);
}

lattice_status lattice__serve_watch(struct lattice__call *call, lattice_error *error)
{
    const struct lattice__allocation *allocation;
    TRY(find_requested(call, LATTICE__TO_SEE, &allocation, error));
    struct watcher *watcher = lattice__arena_calloc(&call->arena, 1, sizeof(*watcher));
    if (!watcher)
        return lattice__fail_nomem(error);
    *watcher = (struct watcher){ { .job_id = allocation->id, .on_change = send_change }, call };
    TRY(lattice__follower_add(server_of(call), &watcher->follower, error));
    call->userdata = watcher;
    call->on_drained = send_owed;
    call->on_abandoned = stop_watching;
    send_change(&watcher->follower);
    return LATTICE_OK;
}
