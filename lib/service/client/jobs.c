/* The typed calls about jobs that exist. */
#include <inttypes.h>

#include <lattice/launch.h>

#include "base/options.h"
#include "core/message/job.h"
#include "service/client/client.h"

/* `out` may be NULL. */
static lattice_status ask_about(lattice_client *client, const char *method, uint64_t id,
                                lattice_job **out, lattice_error *error)
{
    PB(AllocationRequest) request = PB_INIT(ALLOCATION_REQUEST);
    request.id = id;
    OWNED(lattice__message_free) PB(Allocation) *allocation = NULL;
    TRY(lattice__client_ask(client, method, &request, &allocation, error));
    return out ? lattice__job_from_message(allocation, out, error) : LATTICE_OK;
}

lattice_status lattice_client_dup_job(lattice_client *client, uint64_t id, lattice_job **out,
                                      lattice_error *error)
{
    return ask_about(client, "GetAllocation", id, out, error);
}

lattice_status lattice_client_cancel(lattice_client *client, uint64_t id, lattice_error *error)
{
    return ask_about(client, "Cancel", id, NULL, error);
}

lattice_status lattice_client_release(lattice_client *client, uint64_t id, lattice_error *error)
{
    return ask_about(client, "Release", id, NULL, error);
}

lattice_status lattice_client_hold(lattice_client *client, uint64_t id, lattice_error *error)
{
    return ask_about(client, "Hold", id, NULL, error);
}

static lattice_status act(lattice_client *client, const char *method, const void *request,
                          lattice_error *error)
{
    OWNED(lattice__message_free) PB(Allocation) *allocation = NULL;
    return lattice__client_ask(client, method, request, &allocation, error);
}

lattice_status lattice_client_requeue(lattice_client *client, uint64_t id, uint32_t hold,
                                      lattice_error *error)
{
    PB(RequeueRequest) request = PB_INIT(REQUEUE_REQUEST);
    request.id = id;
    request.hold = hold != 0;
    return act(client, "Requeue", &request, error);
}

lattice_status lattice_client_signal(lattice_client *client, uint64_t id, uint32_t signal,
                                     lattice_signal_scope scope, int32_t step, lattice_error *error)
{
    PB(SignalRequest) request = PB_INIT(SIGNAL_REQUEST);
    request.id = id;
    request.signal = signal;
    request.scope = (PB(SignalScope))scope;
    request.step = (uint32_t)step;
    if (step >= 0)
        request.has_step_case = PB_HAS(SIGNAL_REQUEST, STEP);
    return act(client, "Signal", &request, error);
}

lattice_status lattice_client_end_session(lattice_client *client, uint64_t id, int32_t exit_code,
                                          lattice_error *error)
{
    PB(EndSessionRequest) request = PB_INIT(END_SESSION_REQUEST);
    request.id = id;
    request.exit_code = exit_code;
    return act(client, "EndSession", &request, error);
}

lattice_status lattice_client_find_task(lattice_client *client, uint64_t array_id, uint32_t index,
                                        uint64_t *id, lattice_error *error)
{
    PB(AllocationRequest) request = PB_INIT(ALLOCATION_REQUEST);
    request.id = array_id;
    request.has_array_index_case = PB_HAS(ALLOCATION_REQUEST, ARRAY_INDEX);
    request.array_index = index;
    OWNED(lattice__message_free) PB(Allocation) *task = NULL;
    TRY(lattice__client_ask(client, "GetAllocation", &request, &task, error));
    *id = task->id;
    return LATTICE_OK;
}

lattice_status lattice_client_explain(lattice_client *client, uint64_t id,
                                      lattice_job_explanation **out, lattice_error *error)
{
    PB(AllocationRequest) request = PB_INIT(ALLOCATION_REQUEST);
    request.id = id;
    OWNED(lattice__message_free) PB(Explanation) *explanation = NULL;
    TRY(lattice__client_ask(client, "Explain", &request, &explanation, error));
    return lattice__explanation_from_message(explanation, out, error);
}

lattice_status lattice_client_update(lattice_client *client, uint64_t id,
                                     const lattice_job_change *change, lattice_error *error)
{
    lattice_job_change given;
    TRY(lattice__options_copy(&given, sizeof(given), change, error));
    if (given.fields >= (uint64_t)2 * LATTICE_CHANGE_COMMENT)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use values of lattice_job_change_field.",
                             "%#" PRIx64 " names an unknown field", given.fields);
    PB(UpdateRequest) request = PB_INIT(UPDATE_REQUEST);
    request.id = id;
    request.walltime_seconds = given.walltime_seconds;
    request.preemption_class = given.priority_class;
    request.nice = given.nice;
    if (given.fields & LATTICE_CHANGE_WALLTIME)
        request.has_walltime_seconds_case = PB_HAS(UPDATE_REQUEST, WALLTIME_SECONDS);
    if (given.fields & LATTICE_CHANGE_PRIORITY_CLASS)
        request.has_preemption_class_case = PB_HAS(UPDATE_REQUEST, PREEMPTION_CLASS);
    if (given.fields & LATTICE_CHANGE_NICE)
        request.has_nice_case = PB_HAS(UPDATE_REQUEST, NICE);
    request.name = lattice__text_field(given.name);
    request.comment = lattice__text_field(given.comment);
    if (given.fields & LATTICE_CHANGE_NAME)
        request.has_name_case = PB_HAS(UPDATE_REQUEST, NAME);
    if (given.fields & LATTICE_CHANGE_COMMENT)
        request.has_comment_case = PB_HAS(UPDATE_REQUEST, COMMENT);
    return act(client, "Update", &request, error);
}

struct log_reader {
    PB(LogsRequest) request;
    lattice_client_data_fn on_data;
    void *userdata;
};

static lattice_status take_chunk(void *reply, void *userdata, lattice_error *error)
{
    struct log_reader *reader = userdata;
    const PB(LogChunk) *chunk = reply;
    /* After a lost connection, reading goes on from here. */
    reader->request.offset = chunk->offset + chunk->data.len;
    reader->request.after_time_us = chunk->time_us;
    reader->request.tail = 0;
    if (chunk->data.len == 0)
        return LATTICE_OK;
    return lattice__client_give(reader->on_data, chunk->data.data, chunk->data.len,
                                reader->userdata, error);
}

lattice_status lattice_client_query_logs(lattice_client *client, uint64_t id,
                                         const lattice_logs_options *options,
                                         lattice_client_data_fn on_data, void *userdata,
                                         lattice_error *error)
{
    lattice_logs_options given;
    TRY(lattice__options_copy(&given, sizeof(given), options, error));
    if (given.flags & ~(uint32_t)(LATTICE_LOGS_FOLLOW | LATTICE_LOGS_STDERR |
                                  LATTICE_LOGS_TIMESTAMPS | LATTICE_LOGS_STORED))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use values of lattice_logs_flag.",
                             "the request for logs has an unknown flag");
    struct log_reader reader = { PB_INIT(LOGS_REQUEST), on_data, userdata };
    reader.request.id = id;
    reader.request.follow = (given.flags & LATTICE_LOGS_FOLLOW) != 0;
    reader.request.error_file = (given.flags & LATTICE_LOGS_STDERR) != 0;
    reader.request.timestamps = (given.flags & LATTICE_LOGS_TIMESTAMPS) != 0;
    reader.request.stored = (given.flags & LATTICE_LOGS_STORED) != 0;
    reader.request.tail = given.tail_lines;
    reader.request.since_time_ms = given.since_time_ms;
    reader.request.until_time_ms = given.until_time_ms;
    reader.request.node = lattice__text_field(given.node);
    struct lattice__request request = {
        "GetLogs", &reader.request, take_chunk, &reader, .is_repeatable = true,
    };
    return lattice__client_request(client, &request, error);
}

lattice_status lattice_client_read_logs(lattice_client *client, uint64_t id, uint32_t flags,
                                        uint32_t tail_lines, lattice_client_data_fn on_data,
                                        void *userdata, lattice_error *error)
{
    lattice_logs_options options = { sizeof(options), flags, tail_lines };
    return lattice_client_query_logs(client, id, &options, on_data, userdata, error);
}
