/* The typed calls. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include "base/options.h"
#include "core/message/job.h"
#include "core/message/limit.h"
#include "service/client/client.h"

/* umask() can only be read by setting it, which the caller's other threads would feel. */
static lattice_status inherit_umask(PB(AllocationSpec) *spec, lattice_error *error)
{
    static const char label[] = "\nUmask:";
    OWNED(lattice__buffer_clear) struct lattice__buffer status = { 0 };
    TRY(lattice__file_read("/proc/self/status", 1 << 20, &status, error));
    const char *line = strstr(status.data, label);
    if (!line)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "",
                             "the kernel does not show the umask");
    spec->has_umask_case = PB_HAS(ALLOCATION_SPEC, UMASK);
    spec->umask = (uint32_t)strtoul(line + strlen(label), NULL, 8);
    return LATTICE_OK;
}

static void inherit_limits(struct lattice__arena *arena, PB(AllocationSpec) *spec)
{
    spec->limits = lattice__arena_calloc(arena, RLIM_NLIMITS, sizeof(*spec->limits));
    for (const struct lattice__limit *limit = lattice__limits; spec->limits && limit->name;
         limit++) {
        PB(AllocationSpec__LimitsEntry) *entry =
            lattice__message_new(arena, PB_TYPE(allocation_spec__limits_entry));
        struct rlimit now;
        if (!entry || getrlimit(limit->resource, &now) != 0)
            continue;
        entry->key = (char *)limit->name;
        entry->value = now.rlim_cur > INT64_MAX ? -1 : (int64_t)now.rlim_cur;
        spec->limits[spec->n_limits++] = entry;
    }
}

static lattice_status describe(const lattice_client *client, struct lattice__arena *arena,
                               const lattice_job_spec *spec, PB(SubmitRequest) *request,
                               lattice_error *error)
{
    lattice_job_spec given;
    TRY(lattice__options_copy(&given, sizeof(given), spec, error));
    if (!given.tenant && !given.account)
        given.tenant = client->config.default_tenant;
    TRY(lattice__spec_to_message(arena, &given, &request->allocation, error));
    request->check_only = (given.flags & LATTICE_JOB_CHECK_ONLY) != 0;
    if (given.flags & LATTICE_JOB_INHERIT_UMASK)
        TRY(inherit_umask(request->allocation, error));
    if (given.flags & LATTICE_JOB_INHERIT_LIMITS)
        inherit_limits(arena, request->allocation);
    struct utsname host;
    if (uname(&host) == 0)
        request->allocation->submit_host = lattice__arena_strdup(arena, host.nodename);

    if (client->config.default_vcluster)
        lattice__log(&client->log, LATTICE_LOG_WARNING,
                     "default_vcluster has no effect: there is one queue");
    if (client->config.default_uenv)
        lattice__log(&client->log, LATTICE_LOG_WARNING,
                     "default_uenv has no effect: the job sees the node's software");
    return arena->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

lattice_status lattice_client_submit(lattice_client *client, const lattice_job_spec *spec,
                                     uint64_t *id, lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(SubmitRequest) request = PB_INIT(SUBMIT_REQUEST);
    TRY(describe(client, &arena, spec, &request, error));

    OWNED(lattice__message_free) PB(SubmitResponse) *response = NULL;
    TRY(lattice__client_ask(client, "Submit", &request, &response, error));
    for (size_t i = 0; i < response->n_warnings; i++)
        lattice__log(&client->log, LATTICE_LOG_WARNING, "%s", response->warnings[i]);
    *id = response->id;
    return LATTICE_OK;
}

/* `out` may be NULL. */
static lattice_status ask_about(lattice_client *client, const char *method, uint64_t id,
                                uint64_t timeout_ms, lattice_job **out, lattice_error *error)
{
    PB(AllocationRequest) message = PB_INIT(ALLOCATION_REQUEST);
    message.id = id;
    struct lattice__request request = { method, &message, .timeout_ms = timeout_ms,
                                        .is_repeatable = true };
    OWNED(lattice__message_free) PB(Allocation) *allocation = NULL;
    TRY(lattice__client_last_reply(client, &request, &allocation, error));
    return out ? lattice__job_from_message(allocation, out, error) : LATTICE_OK;
}

lattice_status lattice_client_dup_job(lattice_client *client, uint64_t id, lattice_job **out,
                                      lattice_error *error)
{
    return ask_about(client, "GetAllocation", id, client->timeout_ms, out, error);
}

lattice_status lattice_client_cancel(lattice_client *client, uint64_t id, lattice_error *error)
{
    return ask_about(client, "Cancel", id, client->timeout_ms, NULL, error);
}

lattice_status lattice_client_release(lattice_client *client, uint64_t id, lattice_error *error)
{
    return ask_about(client, "Release", id, client->timeout_ms, NULL, error);
}

lattice_status lattice_client_wait(lattice_client *client, uint64_t id, uint64_t timeout_ms,
                                   lattice_job **out, lattice_error *error)
{
    lattice_status status = ask_about(client, "Watch", id, timeout_ms, out, error);
    if (status == LATTICE_ERR_TIMEOUT)
        lattice__describe(error, status, "It goes on; wait again, or cancel it.",
                          "job %" PRIu64 " has not ended in the time allowed", id);
    return status;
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
    reader->request.tail = 0;
    if (chunk->data.len == 0)
        return LATTICE_OK;
    return lattice__client_give(reader->on_data, chunk->data.data, chunk->data.len,
                                reader->userdata, error);
}

lattice_status lattice_client_read_logs(lattice_client *client, uint64_t id, uint32_t flags,
                                        uint32_t tail_lines, lattice_client_data_fn on_data,
                                        void *userdata, lattice_error *error)
{
    struct log_reader reader = { PB_INIT(LOGS_REQUEST), on_data, userdata };
    reader.request.id = id;
    reader.request.follow = (flags & LATTICE_LOGS_FOLLOW) != 0;
    reader.request.error_file = (flags & LATTICE_LOGS_STDERR) != 0;
    reader.request.tail = tail_lines;
    struct lattice__request request = {
        "GetLogs", &reader.request, take_chunk, &reader, .is_repeatable = true,
    };
    return lattice__client_request(client, &request, error);
}
