/* Version 1, and the line with which both versions begin. */
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "core/pmi/model.h"

/* Sends a reply that has at most one number. */
static lattice_status reply_with(struct lattice__pmi_call *call, const char *command,
                                 const char *name, int64_t number)
{
    struct lattice__pmi_reply reply;
    lattice__pmi_start_line(&reply, command, 0);
    if (name)
        lattice__pmi_add_number(&reply, name, number);
    lattice__pmi_send(call->pmi, call->rank, &reply);
    return LATTICE_OK;
}

static void reply_with_failure(struct lattice__pmi_call *call, const char *command, const char *why)
{
    struct lattice__pmi_reply reply;
    lattice__pmi_start_line(&reply, command, LATTICE__PMI_REFUSED);
    lattice__pmi_add_text(&reply, "msg", why);
    lattice__pmi_send(call->pmi, call->rank, &reply);
}

static lattice_status refuse(struct lattice__pmi_call *call, const char *reply_command)
{
    reply_with_failure(call, reply_command, "not_supported");
    return lattice__pmi_refuse(call->rank->number, call->command, call->error);
}

static lattice_status on_init(struct lattice__pmi_call *call)
{
    const char *version = lattice__pmi_get_field(&call->request, "pmi_version");
    if (!version || (strcmp(version, "1") != 0 && strcmp(version, "2") != 0))
        return lattice__pmi_reject(call, "a version other than 1 or 2");
    if (call->rank->state == LATTICE_PMI_RANK_IN_FENCE)
        return lattice__pmi_reject(call, "an init during a fence");
    call->rank->state = LATTICE_PMI_RANK_JOINED;
    call->rank->sends_frames = version[0] == '2';

    struct lattice__pmi_reply reply;
    lattice__pmi_start_line(&reply, "response_to_init", 0);
    lattice__pmi_add_text(&reply, "pmi_version", version);
    lattice__pmi_add_text(&reply, "pmi_subversion", call->rank->sends_frames ? "0" : "1");
    lattice__pmi_send(call->pmi, call->rank, &reply);
    return LATTICE_OK;
}

static lattice_status on_get_maxes(struct lattice__pmi_call *call)
{
    struct lattice__pmi_reply reply;
    lattice__pmi_start_line(&reply, "maxes", 0);
    lattice__pmi_add_number(&reply, "kvsname_max", 256);
    lattice__pmi_add_number(&reply, "keylen_max", LATTICE__PMI_KEY_BYTES);
    lattice__pmi_add_number(&reply, "vallen_max", LATTICE__PMI_VALUE_BYTES);
    lattice__pmi_send(call->pmi, call->rank, &reply);
    return LATTICE_OK;
}

static lattice_status on_get_appnum(struct lattice__pmi_call *call)
{
    return reply_with(call, "appnum", "appnum", 0);
}

static lattice_status on_get_universe_size(struct lattice__pmi_call *call)
{
    return reply_with(call, "universe_size", "size", call->pmi->options.rank_count);
}

static lattice_status on_get_my_kvsname(struct lattice__pmi_call *call)
{
    struct lattice__pmi_reply reply;
    lattice__pmi_start_line(&reply, "my_kvsname", 0);
    lattice__pmi_add_text(&reply, "kvsname", call->pmi->job_name);
    lattice__pmi_send(call->pmi, call->rank, &reply);
    return LATTICE_OK;
}

static lattice_status on_put(struct lattice__pmi_call *call)
{
    TRY(lattice__pmi_put(call, LATTICE__PMI_JOB_SCOPE));
    return reply_with(call, "put_result", NULL, 0);
}

static lattice_status on_get(struct lattice__pmi_call *call)
{
    const char *key;
    TRY(lattice__pmi_get_key(call, &key));
    const char *value = lattice__pmi_get_attribute(call->pmi, key);
    if (!value)
        value = lattice__pmi_store_get(&call->pmi->store, LATTICE__PMI_JOB_SCOPE, key);
    /* Version 2 can put what a line cannot hold. */
    if (!value || strchr(value, '\n')) {
        reply_with_failure(call, "get_result", value ? "value_has_a_newline" : "key_not_found");
        return LATTICE_OK;
    }
    struct lattice__pmi_reply reply;
    lattice__pmi_start_line(&reply, "get_result", 0);
    lattice__pmi_add_text(&reply, "value", value);
    lattice__pmi_send(call->pmi, call->rank, &reply);
    return LATTICE_OK;
}

static lattice_status on_finalize(struct lattice__pmi_call *call)
{
    TRY(lattice__pmi_finalize(call));
    return reply_with(call, "finalize_ack", NULL, 0);
}

static const struct {
    const char *name;
    lattice_status (*answer)(struct lattice__pmi_call *call);
    const char *refusal;
} commands[] = {
    { "get", on_get },
    { "put", on_put },
    { "barrier_in", lattice__pmi_enter_fence },
    { "get_maxes", on_get_maxes },
    { "get_appnum", on_get_appnum },
    { "get_universe_size", on_get_universe_size },
    { "get_my_kvsname", on_get_my_kvsname },
    { "finalize", on_finalize },
    { "publish_name", NULL, "publish_result" },
    { "unpublish_name", NULL, "unpublish_result" },
    { "lookup_name", NULL, "lookup_result" },
};

static bool is_line(const char *line, size_t size, const char *text)
{
    return size == strlen(text) && memcmp(line, text, size) == 0;
}

/* The client waits for one reply, after its last program. */
static lattice_status skip_spawn(struct lattice__pmi_call *call, size_t size)
{
    struct lattice__pmi_rank *rank = call->rank;
    if (is_line(rank->input, size, "endcmd")) {
        rank->is_in_spawn = false;
        call->command = "spawn";
        return rank->spawns_sent < rank->spawns_total ? LATTICE_OK : refuse(call, "spawn_result");
    }
    if (lattice__pmi_parse_line(rank->input, size, &call->request)) {
        const char *sent = lattice__pmi_get_field(&call->request, "spawnssofar");
        const char *total = lattice__pmi_get_field(&call->request, "totspawns");
        if ((sent && !lattice__text_to_number(sent, &rank->spawns_sent)) ||
            (total && !lattice__text_to_number(total, &rank->spawns_total)))
            return lattice__pmi_reject(call, "a count that is not a number");
    }
    return LATTICE_OK;
}

lattice_status lattice__pmi1_answer(struct lattice__pmi_call *call, size_t size)
{
    struct lattice__pmi_rank *rank = call->rank;
    bool is_whole = rank->input[size - 1] == '\n';
    size -= is_whole;
    if (rank->is_in_spawn && is_whole)
        return skip_spawn(call, size);

    bool is_parsed = lattice__pmi_parse_line(rank->input, size, &call->request);
    call->command = lattice__pmi_get_field(&call->request, "cmd");
    /* However its message is mangled, an abort is the better account of what went wrong. */
    if (call->command && strcmp(call->command, "abort") == 0)
        return lattice__pmi_abort(call);
    if (!is_whole)
        return lattice__pmi_reject(call, "a line that is too long");
    if (is_parsed && call->command && strcmp(call->command, "init") == 0)
        return on_init(call);
    bool starts_spawn = is_line(rank->input, size, "mcmd=spawn");
    if (!is_parsed || !(call->command || starts_spawn))
        return lattice__pmi_reject(call, "a line that is not a request");
    if (rank->state == LATTICE_PMI_RANK_SILENT || rank->state == LATTICE_PMI_RANK_FINALIZED)
        return lattice__pmi_reject(call, "a request before its init");

    if (starts_spawn) {
        rank->is_in_spawn = true;
        rank->spawns_sent = rank->spawns_total = 0;
        return LATTICE_OK;
    }
    for (size_t i = 0; i < ARRAY_LENGTH(commands); i++) {
        if (strcmp(commands[i].name, call->command) == 0)
            return commands[i].answer ? commands[i].answer(call)
                                      : refuse(call, commands[i].refusal);
    }
    return lattice__pmi_reject(call, "an unknown command");
}

void lattice__pmi1_start_release(struct lattice__pmi_reply *reply)
{
    lattice__pmi_start_line(reply, "barrier_out", 0);
}
