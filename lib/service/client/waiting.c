/* Waits for a job, an array or a DAG to end, or for a job to start. */
#include <inttypes.h>

#include "core/message/job.h"
#include "service/client/client.h"
#include "system/os/clock.h"

enum {
    /* So that what has ended in time can still be asked about. */
    SHORTEST_CALL_MS = 100,
    DAG_PAUSE_MS = 10,
};

struct wait {
    lattice_client *client;
    uint64_t timeout_ms, start_ms;
};

static struct wait wait_begin(lattice_client *client, uint64_t timeout_ms)
{
    return (struct wait){ client, timeout_ms, lattice__monotonic_ms() };
}

static lattice_status wait_end(lattice_status status, const char *what, uint64_t id,
                               lattice_error *error)
{
    if (status == LATTICE_ERR_TIMEOUT)
        lattice__describe(error, status, "It goes on; wait again, or cancel it.",
                          "%s %" PRIu64 " has not ended in the time allowed", what, id);
    return status;
}

static bool is_overdue(const struct wait *wait)
{
    return wait->timeout_ms && lattice__monotonic_ms() - wait->start_ms >= wait->timeout_ms;
}

static lattice_status ask(const struct wait *wait, const char *method, const void *message,
                          void *reply, lattice_error *error)
{
    uint64_t spent_ms = LESSER(lattice__monotonic_ms() - wait->start_ms, wait->timeout_ms);
    uint64_t left_ms = GREATER(wait->timeout_ms - spent_ms, SHORTEST_CALL_MS);
    struct lattice__request request = { method, message, .is_repeatable = true,
                                        .is_interruptible = true,
                                        .timeout_ms = wait->timeout_ms ? left_ms : 0 };
    return lattice__client_last_reply(wait->client, &request, reply, error);
}

static lattice_status watch(const struct wait *wait, uint64_t id, PB(Allocation) **ended,
                            lattice_error *error)
{
    PB(AllocationRequest) request = PB_INIT(ALLOCATION_REQUEST);
    request.id = id;
    return ask(wait, "Watch", &request, ended, error);
}

lattice_status lattice_client_wait(lattice_client *client, uint64_t id, uint64_t timeout_ms,
                                   lattice_job **out, lattice_error *error)
{
    struct wait wait = wait_begin(client, timeout_ms);
    OWNED(lattice__message_free) PB(Allocation) *job = NULL;
    TRY(wait_end(watch(&wait, id, &job, error), "job", id, error));
    return out ? lattice__job_from_message(job, out, error) : LATTICE_OK;
}

static bool has_ended(PB(AllocationState) state)
{
    return state == PB_ENUM(ALLOCATION_STATE, COMPLETED) ||
           state == PB_ENUM(ALLOCATION_STATE, FAILED) ||
           state == PB_ENUM(ALLOCATION_STATE, CANCELLED);
}

static lattice_status keep_unless_waiting(void *reply, void *kept, lattice_error *error)
{
    const PB(Allocation) *job = reply;
    if (job->state != PB_ENUM(ALLOCATION_STATE, RUNNING) &&
        job->state != PB_ENUM(ALLOCATION_STATE, CHECKPOINTING) && !has_ended(job->state))
        return LATTICE_OK;
    TRY(lattice__job_from_message(job, kept, error));
    return lattice__fail(error, LATTICE_ERR_CANCELLED, "", "the job no longer waits");
}

DEFINE_OWNED(lattice_job, lattice_job_free)

lattice_status lattice_client_wait_for_start(lattice_client *client, uint64_t id,
                                             uint64_t timeout_ms, lattice_job **out,
                                             lattice_error *error)
{
    PB(AllocationRequest) message = PB_INIT(ALLOCATION_REQUEST);
    message.id = id;
    OWNED(lattice_job_free) lattice_job *job = NULL;
    struct lattice__request request = {
        "Watch",
        &message,
        keep_unless_waiting,
        &job,
        timeout_ms,
        .is_repeatable = true,
        .is_interruptible = true,
    };
    lattice_status status = lattice__client_request(client, &request, error);
    if (status == LATTICE_ERR_TIMEOUT)
        lattice__describe(error, status, "It goes on waiting; wait again, or cancel it.",
                          "job %" PRIu64 " has not started in the time allowed", id);
    TRY(status);
    if (!job)
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "", "the server sent no reply to Watch");
    *out = MOVE(job);
    return LATTICE_OK;
}

/* Keeps in `*kept` the first job that did not complete, or else the last. */
static lattice_status wait_for_page(const struct wait *wait,
                                    const PB(ListAllocationsResponse) *page, PB(Allocation) **kept,
                                    lattice_error *error)
{
    for (size_t i = 0; i < page->n_allocations; i++) {
        const PB(Allocation) *job = page->allocations[i];
        OWNED(lattice__message_free) PB(Allocation) *ended = NULL;
        if (!has_ended(job->state) && is_overdue(wait))
            return LATTICE_ERR_TIMEOUT;
        if (!has_ended(job->state))
            TRY(watch(wait, job->id, &ended, error));
        if (*kept && (*kept)->state != PB_ENUM(ALLOCATION_STATE, COMPLETED))
            continue;
        lattice__message_free(*kept);
        *kept = ended ? MOVE(ended) : lattice__message_clone(job);
        if (!*kept)
            return lattice__fail_nomem(error);
    }
    return LATTICE_OK;
}

static lattice_status wait_for_listed(const struct wait *wait, PB(ListAllocationsRequest) request,
                                      PB(Allocation) **kept, lattice_error *error)
{
    OWNED(lattice__message_free) PB(ListAllocationsResponse) *page = NULL;
    do {
        PB(ListAllocationsResponse) *next;
        TRY(ask(wait, "ListAllocations", &request, &next, error));
        lattice__message_free(page); /* Only now, since it held the token. */
        page = next;
        TRY(wait_for_page(wait, page, kept, error));
        request.page_token = page->next_page_token;
    } while (*request.page_token);
    return LATTICE_OK;
}

lattice_status lattice_client_wait_array(lattice_client *client, uint64_t array_id,
                                         uint64_t timeout_ms, lattice_job **out,
                                         lattice_error *error)
{
    struct wait wait = wait_begin(client, timeout_ms);
    PB(ListAllocationsRequest) request = PB_INIT(LIST_ALLOCATIONS_REQUEST);
    request.array_id = array_id;
    OWNED(lattice__message_free) PB(Allocation) *task = NULL;
    if (array_id)
        TRY(wait_end(wait_for_listed(&wait, request, &task, error), "array", array_id, error));
    if (!task)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "An array has the id of its first task.",
                             "there is no array %" PRIu64, array_id);
    return out ? lattice__job_from_message(task, out, error) : LATTICE_OK;
}

static lattice_status wait_for_dag(const struct wait *wait, uint64_t id, lattice_job_state *state,
                                   lattice_error *error)
{
    PB(DagRequest) request = PB_INIT(DAG_REQUEST);
    PB(ListAllocationsRequest) jobs = PB_INIT(LIST_ALLOCATIONS_REQUEST);
    request.id = jobs.dag_id = id;
    for (bool has_waited = false;; has_waited = true) {
        OWNED(lattice__message_free) PB(Dag) *dag = NULL;
        TRY(ask(wait, "GetDag", &request, &dag, error));
        if (has_ended(dag->state)) {
            *state = (lattice_job_state)dag->state;
            return LATTICE_OK;
        }
        if (has_waited && is_overdue(wait))
            return LATTICE_ERR_TIMEOUT;
        if (has_waited)
            lattice__sleep_ms(DAG_PAUSE_MS);
        OWNED(lattice__message_free) PB(Allocation) *job = NULL;
        TRY(wait_for_listed(wait, jobs, &job, error));
    }
}

lattice_status lattice_client_wait_dag(lattice_client *client, uint64_t id, uint64_t timeout_ms,
                                       lattice_job_state *state, lattice_error *error)
{
    struct wait wait = wait_begin(client, timeout_ms);
    return wait_end(wait_for_dag(&wait, id, state, error), "DAG", id, error);
}
