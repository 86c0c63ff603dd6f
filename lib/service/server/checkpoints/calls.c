/* What users ask about checkpoints. */
#include <inttypes.h>

#include "service/server/checkpoints/checkpoints.h"
#include "service/server/handlers.h"

static bool can_be_asked(const struct lattice__allocation *job)
{
    return job && lattice__allocation_runs(job) &&
           (!job->cause || lattice__job_stops_after_checkpoint(job));
}

static lattice_status refuse_request(const struct lattice__allocation *job, bool is_array,
                                     lattice_error *error)
{
    if (is_array)
        return lattice__fail(error, LATTICE_ERR_STATE, "`lattice status` shows where they are.",
                             "no task of array %" PRIu64 " is running", job->id);
    if (!lattice__is_live(job))
        return lattice__fail(error, LATTICE_ERR_STATE,
                             "`lattice checkpoints` lists those that it made.",
                             "job %" PRIu64 " has already ended", job->id);
    return lattice__fail(error, LATTICE_ERR_STATE, "`lattice status` says why.",
                         "job %" PRIu64 " is %s", job->id,
                         lattice__allocation_runs(job) ? "being stopped" : "not running");
}

static PB(AskedJob) *asked_view(struct lattice__arena *arena, const struct lattice__allocation *job)
{
    PB(AskedJob) view = PB_INIT(ASKED_JOB);
    view.id = job->id;
    view.array_id = job->array_id;
    view.has_array_index_case = job->array_id ? PB_HAS(ASKED_JOB, ARRAY_INDEX) : 0;
    view.array_index = job->array_index;
    view.earlier = job->checkpoints->count;
    return lattice__arena_memdup(arena, &view, sizeof(view));
}

static lattice_status reply_asked(struct lattice__call *call, const lattice_verdict *verdict,
                                  lattice_error *error)
{
    (void)verdict;
    const PB(RequestCheckpointResponse) *reply = call->userdata;
    for (size_t i = 0; i < reply->n_allocations; i++) {
        const struct lattice__allocation *job =
            lattice__state_allocation(server_of(call)->state, reply->allocations[i]->id);
        reply->allocations[i]->request = job ? job->checkpoints->status->request : 0;
    }
    return lattice__reply_built(call, reply, error);
}

/* The call waits for the last of its commands, which are applied in order. */
static lattice_status ask_all(struct lattice__call *call, PB(RequestCheckpointResponse) *reply,
                              lattice_error *error)
{
    struct lattice__server *server = server_of(call);
    PB(AskCheckpoint) request = PB_INIT(ASK_CHECKPOINT);
    PB(Command) command = PB_COMMAND(ASK_CHECKPOINT, .ask_checkpoint = &request);
    for (size_t i = 0; i < reply->n_allocations; i++) {
        request.id = reply->allocations[i]->id;
        request.attempt = lattice__state_allocation(server->state, request.id)->attempt;
        if (i + 1 < reply->n_allocations)
            TRY(lattice__server_propose(server, &command, NULL, NULL, error));
    }
    return lattice__call_commit(call, &command, reply_asked, reply, error);
}

lattice_status lattice__serve_request_checkpoint(struct lattice__call *call, lattice_error *error)
{
    const struct lattice__allocation *job;
    TRY(lattice__caller_find_job(call, caller_of(call)->job_id, LATTICE__TO_MANAGE, &job, error));
    if (!lattice__spec_makes_checkpoints(job->submission->spec))
        return lattice__fail(error, LATTICE_ERR_STATE,
                             "Submit it with --checkpoint=signal, shmem, grpc or dmtcp.",
                             "job %" PRIu64 " makes no checkpoints", job->id);
    bool is_array = lattice__call_names_array(call, job);
    const struct lattice__array *array =
        is_array ? lattice__state_array(server_of(call)->state, job->id) : NULL;
    size_t count = array ? array->count : 1;
    PB(RequestCheckpointResponse) *reply =
        lattice__message_new(&call->arena, PB_TYPE(request_checkpoint_response));
    PB(AskedJob) **asked = lattice__arena_calloc(&call->arena, count, sizeof(*asked));
    for (size_t i = 0; i < count && !call->arena.failed; i++) {
        const struct lattice__allocation *each = array ? array->tasks[i] : job;
        if (can_be_asked(each))
            asked[reply->n_allocations++] = asked_view(&call->arena, each);
    }
    if (call->arena.failed)
        return lattice__fail_nomem(error);
    reply->allocations = asked;
    return reply->n_allocations ? ask_all(call, reply, error)
                                : refuse_request(job, is_array, error);
}

struct listing {
    struct lattice__inquiry inquiry;
    struct lattice__history_filter filter;
    struct lattice__history_page found;
    struct lattice__page page; /* In the call's arena. Its token is the next entry to look at. */
};

static lattice_status find_checkpoints(struct lattice__inquiry *inquiry, sqlite3 *index,
                                       lattice_error *error)
{
    struct listing *listing = (struct listing *)inquiry;
    return lattice__index_list_checkpoints(index, &listing->filter, &inquiry->arena,
                                           &listing->found, error);
}

static PB(CheckpointRecord) record_view(const struct lattice__allocation *job,
                                        const PB(Checkpoint) *made)
{
    PB(CheckpointRecord) view = PB_INIT(CHECKPOINT_RECORD);
    view.number = made->number;
    view.attempt = made->attempt;
    view.reason = made->reason;
    view.path = made->path;
    view.start_time_ms = made->start_time_ms;
    view.end_time_ms = made->end_time_ms;
    view.size_bytes = made->size_bytes;
    for (size_t i = 0; job->checkpoints && i < job->checkpoints->n_kept; i++)
        view.kept |= job->checkpoints->kept[i]->number == made->number;
    return view;
}

static lattice_status reply_listing(struct lattice__inquiry *inquiry, lattice_error *error)
{
    struct listing *listing = (struct listing *)inquiry;
    struct lattice__call *call = inquiry->call;
    const struct lattice__server *server = inquiry->server;
    const struct lattice__allocation *job;
    TRY(lattice__caller_find_job(call, listing->filter.job, LATTICE__TO_SEE, &job, error));
    bool have_expired =
        lattice__job_checkpoints_have_expired(server->state, job, lattice__wall_ms()) &&
        !(server->checkpoints &&
          lattice__brokering_has_resumer(&server->checkpoints->brokering, job->id));
    const struct lattice__mark *mark = lattice__state_mark(server->state, job->id);
    uint64_t exposed_ms = mark && mark->touch != PB_ENUM(TOUCH, RAN)
                              ? 0
                              : lattice__job_first_exposed_ms(server->state, job);
    for (size_t i = 0; i < listing->found.count; i++) {
        const PB(Checkpoint) *made = listing->found.records[i]->checkpoint;
        PB(CheckpointRecord) view = record_view(job, made);
        view.kept &= !have_expired;
        view.exposed = lattice__checkpoint_is_exposed(job, made, exposed_ms);
        lattice__page_add(call, &listing->page, &view);
        listing->page.after = listing->found.entries[i] + 1;
    }
    PB(ListCheckpointsResponse) response = PB_INIT(LIST_CHECKPOINTS_RESPONSE);
    response.checkpoints = (PB(CheckpointRecord) **)listing->page.items;
    response.n_checkpoints = listing->page.count;
    response.next_page_token =
        listing->found.has_more ? lattice__page_token(call, &listing->page) : "";
    return lattice__reply_built(call, &response, error);
}

lattice_status lattice__serve_list_checkpoints(struct lattice__call *call, lattice_error *error)
{
    const PB(ListCheckpointsRequest) *request = call->request;
    struct lattice__server *server = server_of(call);
    const struct lattice__allocation *job;
    struct lattice__page page;
    TRY(lattice__caller_find_job(call, caller_of(call)->job_id, LATTICE__TO_SEE, &job, error));
    TRY(lattice__page_open(call, request->page_size, request->page_token, &page, error));
    struct listing *listing = lattice__calloc(1, sizeof(*listing));
    if (!listing)
        return lattice__fail_nomem(error);
    uint64_t entry_count = lattice_state_get_ledger_size(server->state);
    *listing = (struct listing){
        { .entry_count = entry_count,
          .lane = LATTICE__READER,
          .query = find_checkpoints,
          .answer = reply_listing },
        { entry_count, LATTICE__ANY_UID, .job = job->id, .first = page.after, .limit = page.room },
        .page = page,
    };
    return lattice__inquiry_start(server, call, &listing->inquiry, error);
}

lattice_status lattice__serve_assess_checkpoint(struct lattice__call *call, lattice_error *error)
{
    const struct lattice__allocation *job;
    PB(CheckpointAssessment) view;
    TRY(lattice__caller_find_job(call, caller_of(call)->job_id, LATTICE__TO_SEE, &job, error));
    TRY(lattice__appraisal_view(&server_of(call)->checkpoints->brokering, job, lattice__wall_ms(),
                                &view, error));
    return lattice__call_reply(call, &view);
}
