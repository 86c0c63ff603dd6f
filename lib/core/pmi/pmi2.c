/* Version 2. */
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "core/pmi/model.h"

static const char *get_thread(const struct lattice__pmi_call *call)
{
    const char *thread = lattice__pmi_get_field(&call->request, "thrid");
    return thread ? thread : "";
}

static void start_reply(const struct lattice__pmi_call *call, struct lattice__pmi_reply *reply)
{
    lattice__pmi_start_frame(reply, call->command, get_thread(call), 0);
}

static lattice_status acknowledge(struct lattice__pmi_call *call)
{
    struct lattice__pmi_reply reply;
    start_reply(call, &reply);
    lattice__pmi_send(call->pmi, call->rank, &reply);
    return LATTICE_OK;
}

static void add_value(struct lattice__pmi_reply *reply, const char *value)
{
    lattice__pmi_add_text(reply, "found", value ? "TRUE" : "FALSE");
    if (value)
        lattice__pmi_add_text(reply, "value", value);
}

static lattice_status reply_with_value(struct lattice__pmi_call *call, const char *value)
{
    struct lattice__pmi_reply reply;
    start_reply(call, &reply);
    add_value(&reply, value);
    lattice__pmi_send(call->pmi, call->rank, &reply);
    return LATTICE_OK;
}

static lattice_status on_fullinit(struct lattice__pmi_call *call)
{
    struct lattice__pmi_reply reply;
    start_reply(call, &reply);
    lattice__pmi_add_number(&reply, "pmi-version", 2);
    lattice__pmi_add_number(&reply, "pmi-subversion", 0);
    lattice__pmi_add_number(&reply, "rank", call->rank->number);
    lattice__pmi_add_number(&reply, "size", call->pmi->options.rank_count);
    lattice__pmi_add_number(&reply, "appnum", 0);
    lattice__pmi_add_text(&reply, "debugged", "FALSE");
    lattice__pmi_add_text(&reply, "pmiverbose", "FALSE");
    lattice__pmi_send(call->pmi, call->rank, &reply);
    return LATTICE_OK;
}

static lattice_status on_get_job_id(struct lattice__pmi_call *call)
{
    struct lattice__pmi_reply reply;
    start_reply(call, &reply);
    lattice__pmi_add_text(&reply, "jobid", call->pmi->job_name);
    lattice__pmi_send(call->pmi, call->rank, &reply);
    return LATTICE_OK;
}

static lattice_status on_get_job_attribute(struct lattice__pmi_call *call)
{
    const char *key;
    TRY(lattice__pmi_get_key(call, &key));
    if (strcmp(key, "universeSize") != 0)
        return reply_with_value(call, lattice__pmi_get_attribute(call->pmi, key));
    char size[16];
    snprintf(size, sizeof(size), "%u", call->pmi->options.rank_count);
    return reply_with_value(call, size);
}

static lattice_status on_put(struct lattice__pmi_call *call)
{
    TRY(lattice__pmi_put(call, LATTICE__PMI_JOB_SCOPE));
    return acknowledge(call);
}

static lattice_status on_get(struct lattice__pmi_call *call)
{
    const char *key;
    TRY(lattice__pmi_get_key(call, &key));
    return reply_with_value(call,
                            lattice__pmi_store_get(&call->pmi->store, LATTICE__PMI_JOB_SCOPE, key));
}

static lattice_status on_fence(struct lattice__pmi_call *call)
{
    snprintf(call->rank->fence_thread, sizeof(call->rank->fence_thread), "%s", get_thread(call));
    return lattice__pmi_enter_fence(call);
}

static lattice_status on_put_node_attribute(struct lattice__pmi_call *call)
{
    TRY(lattice__pmi_put(call, LATTICE__PMI_NODE_SCOPE));
    const char *key = lattice__pmi_get_field(&call->request, "key");
    for (uint32_t i = 0; i < call->pmi->local_count; i++) {
        struct lattice__pmi_rank *other = &call->pmi->ranks[i];
        if (strcmp(other->awaited_key, key) != 0)
            continue;
        other->awaited_key[0] = '\0';
        struct lattice__pmi_reply reply;
        lattice__pmi_start_frame(&reply, "info-getnodeattr", other->awaiting_thread, 0);
        add_value(&reply, lattice__pmi_get_field(&call->request, "value"));
        lattice__pmi_send(call->pmi, other, &reply);
    }
    return acknowledge(call);
}

static lattice_status on_get_node_attribute(struct lattice__pmi_call *call)
{
    struct lattice__pmi_rank *rank = call->rank;
    const char *key, *wait = lattice__pmi_get_field(&call->request, "wait");
    TRY(lattice__pmi_get_key(call, &key));
    const char *value = lattice__pmi_store_get(&call->pmi->store, LATTICE__PMI_NODE_SCOPE, key);
    if (value || !wait || (strcmp(wait, "TRUE") != 0 && strcmp(wait, "true") != 0))
        return reply_with_value(call, value);
    if (rank->awaited_key[0])
        return lattice__pmi_reject(call, "a second wait for an attribute");
    snprintf(rank->awaited_key, sizeof(rank->awaited_key), "%s", key);
    snprintf(rank->awaiting_thread, sizeof(rank->awaiting_thread), "%s", get_thread(call));
    return LATTICE_OK;
}

static lattice_status on_finalize(struct lattice__pmi_call *call)
{
    TRY(lattice__pmi_finalize(call));
    return acknowledge(call);
}

static lattice_status refuse(struct lattice__pmi_call *call)
{
    struct lattice__pmi_reply reply;
    lattice__pmi_start_frame(&reply, call->command, get_thread(call), LATTICE__PMI_REFUSED);
    lattice__pmi_add_text(&reply, "errmsg", "not supported");
    lattice__pmi_send(call->pmi, call->rank, &reply);
    return lattice__pmi_refuse(call->rank->number, call->command, call->error);
}

static const struct {
    const char *name;
    lattice_status (*answer)(struct lattice__pmi_call *call);
} commands[] = {
    { "kvs-get", on_get },
    { "kvs-put", on_put },
    { "kvs-fence", on_fence },
    { "fullinit", on_fullinit },
    { "job-getid", on_get_job_id },
    { "info-getjobattr", on_get_job_attribute },
    { "info-putnodeattr", on_put_node_attribute },
    { "info-getnodeattr", on_get_node_attribute },
    { "finalize", on_finalize },
    { "spawn", refuse },
    { "job-connect", refuse },
    { "job-disconnect", refuse },
    { "name-publish", refuse },
    { "name-unpublish", refuse },
    { "name-lookup", refuse },
    { "ring", refuse },
};

lattice_status lattice__pmi2_answer(struct lattice__pmi_call *call, size_t size)
{
    bool is_parsed = lattice__pmi_parse_frame(call->rank->input + LATTICE__PMI_HEADER_BYTES,
                                              size - LATTICE__PMI_HEADER_BYTES, &call->request);
    call->command = lattice__pmi_get_field(&call->request, "cmd");
    if (call->command && strcmp(call->command, "abort") == 0)
        return lattice__pmi_abort(call);
    if (!is_parsed || !call->command || strlen(get_thread(call)) > LATTICE__PMI_THREAD_BYTES)
        return lattice__pmi_reject(call, "a frame that is not a request");
    for (size_t i = 0; i < ARRAY_LENGTH(commands); i++) {
        if (strcmp(commands[i].name, call->command) == 0)
            return commands[i].answer(call);
    }
    return lattice__pmi_reject(call, "an unknown command");
}

void lattice__pmi2_start_release(struct lattice__pmi_reply *reply,
                                 const struct lattice__pmi_rank *rank)
{
    lattice__pmi_start_frame(reply, "kvs-fence", rank->fence_thread, 0);
}
