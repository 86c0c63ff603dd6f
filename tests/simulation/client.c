#include "client.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/memory.h"
#include "history.h"

enum {
    USUAL_RETRY_MS = 600,
    REPLIES_PER_LOSS = 8,
};

struct call {
    struct lattice__list link; /* Until it is answered. */
    lattice_command command;
    uint64_t due_ms;
    uint64_t job_id;
    unsigned acceptances;
};

static struct call calls[MOST_REQUESTS];
static unsigned call_count;
static struct lattice__list unanswered;

void request(const char *format, ...)
{
    if (call_count == MOST_REQUESTS)
        violate(STUCK, "the clients have run out of requests");
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    OWNED(lattice__buffer_clear) struct lattice__buffer json = { 0 };
    lattice__buffer_format(&json,
                           "{\"time_ms\": %" PRIu64 ", \"origin\": {\"request_id\": \"%u\"},",
                           now_ms(), call_count);
    for (const char *at = text; *at; at++) {
        if (*at == '#')
            lattice__buffer_format(&json, "%u", call_count);
        else
            lattice__buffer_append(&json, *at == '\'' ? "\"" : at, 1);
    }
    lattice__buffer_append_text(&json, "}");
    struct call *call = &calls[call_count++];
    *call = (struct call){ 0 };
    MUST(lattice_command_from_json(json.data, &call->command, &last_error));
    lattice__list_append(&unanswered, &call->link);
}

static void on_verdict(const lattice_verdict *verdict, void *userdata)
{
    struct call *call = userdata;
    unsigned number = (unsigned)(call - calls);
    if (verdict->refusal.status == LATTICE_OK && call->acceptances++)
        tally(REPEATED_REQUESTS);
    if (verdict->refusal.status == LATTICE_ERR_UNAVAILABLE || one_in(REPLIES_PER_LOSS))
        return;
    lattice__list_remove(&call->link);
    if (verdict->refusal.status != LATTICE_OK)
        return;
    if (verdict->result != history_get_job(number))
        violate(JOB_LOST, "request %u was told of job %" PRIu64 ", which is not its own", number,
                verdict->result);
    if (verdict->result && !call->job_id)
        tally(JOBS_ACKNOWLEDGED);
    call->job_id = verdict->result;
}

void clients_step(void)
{
    LIST_FOR_EACH (call, &unanswered, struct call, link) {
        if (now_ms() < call->due_ms)
            continue;
        call->due_ms = now_ms() + between(1, USUAL_RETRY_MS);
        struct member *member = find_leader(true);
        if (member)
            MUST(lattice__replica_propose(&member->replica, &call->command, on_verdict, call,
                                          &last_error));
    }
}

bool clients_are_answered(void)
{
    return lattice__list_is_empty(&unanswered);
}

void clients_check_leader(const struct member *leader)
{
    for (const struct call *call = calls; call < calls + call_count; call++) {
        bool is_in_ledger = call->job_id <= leader->state->records->last_id &&
                            history_has_final_record(call->job_id);
        if (call->job_id && !is_in_ledger &&
            !lattice__state_allocation(leader->state, call->job_id))
            violate(JOB_LOST, "member %llu leads without job %" PRIu64, leader->id, call->job_id);
    }
}

void clients_check_ledger(void)
{
    for (const struct call *call = calls; call < calls + call_count; call++) {
        if (call->job_id && !history_has_final_record(call->job_id))
            violate(JOB_LOST, "the end of job %" PRIu64 " is not in the ledger", call->job_id);
    }
}

void clients_open(void)
{
    call_count = 0;
    unanswered = (struct lattice__list){ 0 };
}

void clients_close(void)
{
    for (unsigned i = 0; i < call_count; i++)
        lattice_free(calls[i].command.data);
}
