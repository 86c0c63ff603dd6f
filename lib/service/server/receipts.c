/* Issues a job's receipt. The index finds its entries, and the writer's thread, which alone may
 * read the ledger, proves them. */
#include <inttypes.h>

#include "service/server/handlers.h"
#include "system/history/receipt.h"

enum {
    /* A node that takes longer leaves a gap in the receipt. */
    LONGEST_WAIT_MS = 10000
};

struct issue {
    struct lattice__inquiry inquiry;
    uint64_t job_id;
    lattice_ledger_head head;
    PB(Receipt) receipt;
};

static lattice_status gather(struct lattice__inquiry *inquiry, sqlite3 *index, lattice_error *error)
{
    struct issue *issue = (struct issue *)inquiry;
    return lattice__dossier_gather(index, issue->job_id, issue->head.size, &inquiry->arena,
                                   &issue->receipt, error);
}

static lattice_status prove(struct lattice__inquiry *inquiry, struct lattice__archive *archive,
                            lattice_error *error)
{
    struct issue *issue = (struct issue *)inquiry;
    return lattice__dossier_prove(archive->ledger, &issue->head, &inquiry->arena, &issue->receipt,
                                  error);
}

static lattice_status sign(struct lattice__inquiry *inquiry, lattice_error *error)
{
    PB(Receipt) *receipt = &((struct issue *)inquiry)->receipt;
    TRY(lattice__receipt_derive(&inquiry->arena, receipt, &(lattice_claim){ 0 }, error));
    return lattice__receipt_sign(&inquiry->arena, receipt, &inquiry->server->keys.ledger, error);
}

static lattice_status reply_receipt(struct lattice__inquiry *inquiry, lattice_error *error)
{
    (void)error;
    return lattice__call_reply(inquiry->call, &((struct issue *)inquiry)->receipt);
}

static lattice_status start_proving(struct lattice__inquiry *inquiry, lattice_error *error)
{
    const struct issue *gathered = (struct issue *)inquiry;
    struct issue *issue = lattice__calloc(1, sizeof(*issue));
    if (!issue)
        return lattice__fail_nomem(error);
    *issue = (struct issue){ { .arena = inquiry->arena,
                               .entry_count = inquiry->entry_count,
                               .lane = LATTICE__SCANNER,
                               .prepare = prove,
                               .carry = sign,
                               .answer = reply_receipt },
                             gathered->job_id,
                             gathered->head,
                             gathered->receipt };
    inquiry->arena = (struct lattice__arena){ 0 };
    return lattice__inquiry_start(inquiry->server, inquiry->call, &issue->inquiry, error);
}

static lattice_status start_gathering(struct lattice__call *call, lattice_error *error)
{
    lattice_ledger_head head;
    TRY(lattice__scribe_sign(server_of(call), &head, error));
    struct issue *issue = lattice__calloc(1, sizeof(*issue));
    if (!issue)
        return lattice__fail_nomem(error);
    *issue = (struct issue){ { .entry_count = head.size,
                               .lane = LATTICE__SCANNER,
                               .query = gather,
                               .answer = start_proving },
                             caller_of(call)->job_id,
                             head,
                             PB_INIT(RECEIPT) };
    return lattice__inquiry_start(server_of(call), call, &issue->inquiry, error);
}

/* A job ends with its first node's report, and each of the others brings its own coverage. */
static bool awaits_news(const struct lattice__call *call)
{
    const lattice_state *state = server_of(call)->state;
    const struct lattice__allocation *job = caller_of(call)->ended_job;
    for (size_t i = 0; i < job->node_count && job->gpu_uuid_count; i++) {
        const struct lattice__node *node = lattice__state_node(state, job->nodes[i]);
        if (node && node->liveness != PB_ENUM(NODE_STATE, DOWN) &&
            lattice__node_occupant(node, job->id, job->attempt))
            return true;
    }
    return lattice__marking_is_imminent(call);
}

lattice_status lattice__serve_receipt(struct lattice__call *call, lattice_error *error)
{
    const struct lattice__allocation *job;
    TRY(lattice__caller_find_job(call, caller_of(call)->job_id, LATTICE__TO_SEE, &job, error));
    if (!lattice__allocation_has_ended(job))
        return lattice__fail(error, LATTICE_ERR_STATE, "Ask again after `lattice wait`.",
                             "job %" PRIu64 " has not ended, so it has no receipt yet", job->id);
    PB(StoredAllocation) stored = lattice__allocation_store(job);
    TRY(lattice__caller_keep_job(call, &stored, error));
    return lattice__call_wait(call, awaits_news, LONGEST_WAIT_MS, start_gathering, error);
}
