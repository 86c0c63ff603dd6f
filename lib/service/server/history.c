/* The ledger as callers see it: its audit, its head, and the scripts that its jobs ran. */
#include <inttypes.h>
#include <sodium.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "core/state/audit.h"
#include "service/server/handlers.h"

lattice_status lattice__history_scope(const struct lattice__call *call, const char *user,
                                      uint64_t *uid, lattice_error *error)
{
    const struct lattice__claims *claims = claims_of(call);
    *uid = claims->role == PB_ENUM(ROLE, USER) ? claims->uid : LATTICE__ANY_UID;
    if (*uid != LATTICE__ANY_UID && *user && strcmp(user, claims->subject) != 0)
        return lattice__fail(error, LATTICE_ERR_DENIED, "Ask an operator or an admin.",
                             "%s may see only their own history", claims->subject);
    return LATTICE_OK;
}

struct audit {
    struct lattice__inquiry inquiry;
    struct lattice__history_filter filter;
    struct lattice__history_page found;
    struct lattice__page page; /* In the call's arena. Its token is the next entry to look at. */
};

static lattice_status find_entries(struct lattice__inquiry *inquiry, sqlite3 *index,
                                   lattice_error *error)
{
    struct audit *audit = (struct audit *)inquiry;
    return lattice__index_list_entries(index, &audit->filter, &inquiry->arena, &audit->found,
                                       error);
}

static lattice_status reply_audit(struct lattice__inquiry *inquiry, lattice_error *error)
{
    struct audit *audit = (struct audit *)inquiry;
    struct lattice__call *call = inquiry->call;
    for (size_t i = 0; i < audit->found.count; i++) {
        PB(AuditRecord) view =
            lattice__audit_view(&call->arena, audit->found.entries[i], audit->found.records[i]);
        lattice__page_add(call, &audit->page, &view);
        audit->page.after = view.entry + 1;
    }
    PB(AuditResponse) response = PB_INIT(AUDIT_RESPONSE);
    response.records = (PB(AuditRecord) **)audit->page.items;
    response.n_records = audit->page.count;
    response.next_page_token = audit->found.has_more ? lattice__page_token(call, &audit->page) : "";
    return lattice__reply_built(call, &response, error);
}

/* A slip would otherwise read as nothing having happened. */
static lattice_status check_audit(const PB(AuditRequest) *request, lattice_error *error)
{
    static const char *const events[] = {
        "",
        "JobEnded",
        "JobRequeued",
        "JobPreempted",
        "JobCheckpointed",
        "JobResized",
        "JobProbed",
        "JobWrittenOff",
        "JobsRecalled",
        "ClusterFounded",
        "ClusterRestored",
        "GpuHealthy",
        "GpuSuspect",
        "GpuQuarantined",
        "GpuDeepTest",
        "GpuCondemned",
        "GpuStrike",
        "GpuApproval",
        "TrustPattern",
        "GpuAnomaly",
        "TrustAlert",
        "GpuRound",
        "CheckpointStorageLost",
        "CheckpointStorageBack",
    };
    struct lattice__spelling spelling = { .word = request->action };
    bool is_known = false;
    for (size_t i = 0; i < ARRAY_LENGTH(events); i++) {
        is_known |= strcasecmp(request->action, events[i]) == 0;
        lattice__spelling_offer(&spelling, events[i]);
    }
    for (const char *const *action = lattice__health_actions; *action; action++) {
        is_known |= strcasecmp(request->action, *action) == 0;
        lattice__spelling_offer(&spelling, *action);
    }
    for (const char *const *action = lattice__conformance_actions; *action; action++) {
        is_known |= strcasecmp(request->action, *action) == 0;
        lattice__spelling_offer(&spelling, *action);
    }
    for (const struct lattice__method *method = lattice__methods; method->name; method++) {
        is_known |= strcasecmp(request->action, method->name) == 0;
        lattice__spelling_offer(&spelling, method->name);
    }
    if (is_known)
        return *request->node ? lattice__name_check("node", request->node, error) : LATTICE_OK;
    lattice__describe(error, LATTICE_ERR_INVALID, "The manual's page on the history lists them.",
                      "there is no action \"%.80s\"", request->action);
    if (spelling.nearest && *spelling.nearest)
        lattice__error_set_hint(error, "Did you mean \"%s\"?", spelling.nearest);
    return LATTICE_ERR_INVALID;
}

lattice_status lattice__serve_audit(struct lattice__call *call, lattice_error *error)
{
    const PB(AuditRequest) *request = call->request;
    struct lattice__page page;
    uint64_t uid, entry_count = lattice_state_get_ledger_size(server_of(call)->state);
    TRY(check_audit(request, error));
    TRY(lattice__page_open(call, request->page_size, request->page_token, &page, error));
    TRY(lattice__history_scope(call, request->user, &uid, error));
    struct audit *audit = lattice__calloc(1, sizeof(*audit));
    if (!audit)
        return lattice__fail_nomem(error);

    struct lattice__arena *arena = &audit->inquiry.arena;
    *audit = (struct audit){ { .entry_count = entry_count,
                               .lane = LATTICE__SCANNER,
                               .query = find_entries,
                               .answer = reply_audit },
                             .page = page };
    audit->filter = (struct lattice__history_filter){
        .entry_count = entry_count,
        .uid = uid,
        .user = lattice__arena_strdup(arena, request->user),
        .job = request->allocation,
        .since_ms = request->since_time_ms,
        .until_ms = request->until_time_ms,
        .first = page.after,
        .limit = page.room,
    };
    audit->filter.action = lattice__arena_strdup(arena, request->action);
    audit->filter.node = lattice__arena_strdup(arena, request->node);
    return lattice__inquiry_start(server_of(call), call, &audit->inquiry, error);
}

struct signing {
    struct lattice__inquiry inquiry;
    lattice_ledger_head head;
};

static lattice_status reply_head(struct lattice__inquiry *inquiry, lattice_error *error)
{
    const lattice_ledger_head *head = &((struct signing *)inquiry)->head;
    OWNED(lattice_free) char *text = NULL;
    TRY(lattice_ledger_head_dup_text(head, &text, error));
    char root[2 * sizeof(head->root) + 1];
    PB(LedgerHead) reply = PB_INIT(LEDGER_HEAD);
    reply.size = head->size;
    reply.time_ms = head->time_ms;
    reply.root = sodium_bin2hex(root, sizeof(root), head->root.bytes, sizeof(head->root));
    reply.text = text;
    return lattice__call_reply(inquiry->call, &reply);
}

/* It is given once the copies hold all that it vouches for, so that each can be verified against
 * it. */
lattice_status lattice__serve_ledger_head(struct lattice__call *call, lattice_error *error)
{
    OWNED(lattice_free) struct signing *signing = lattice__calloc(1, sizeof(*signing));
    if (!signing)
        return lattice__fail_nomem(error);
    TRY(lattice__scribe_sign(server_of(call), &signing->head, error));
    signing->inquiry = (struct lattice__inquiry){ .entry_count = signing->head.size,
                                                  .awaits_members = true,
                                                  .answer = reply_head };
    return lattice__inquiry_start(server_of(call), call, MOVE(signing), error);
}

struct retrieval {
    struct lattice__inquiry inquiry;
    const PB(Submission) *submission;
    PB(Script) script;
    bool has_expired;
};

static lattice_status find_blobs(struct lattice__inquiry *inquiry, struct lattice__archive *archive,
                                 lattice_error *error)
{
    struct retrieval *retrieval = (struct retrieval *)inquiry;
    const PB(Submission) *submission = retrieval->submission;
    PB(Script) *script = &retrieval->script;
    TRY(lattice__blobs_find(archive->blobs, submission->script_key, &inquiry->arena,
                            &script->script, error));
    TRY(lattice__blobs_find(archive->blobs, submission->env_key, &inquiry->arena,
                            &script->inherited_env, error));
    if ((submission->script_key.len && !script->script.len) ||
        (submission->env_key.len && !script->inherited_env.len))
        return retrieval->has_expired
                   ? lattice__fail(
                         error, LATTICE_ERR_NOT_FOUND, "An earlier backup has them.",
                         "a job's script and environment are kept for %d days after it ends",
                         LATTICE__BLOB_DAYS)
                   : lattice__fail(error, LATTICE_ERR_CORRUPT,
                                   "Tell an admin: another member or a backup may have them.",
                                   "the leader has lost the job's script and environment from "
                                   "its " LATTICE__BLOBS_FILE);
    return LATTICE_OK;
}

static lattice_status reply_script(struct lattice__inquiry *inquiry, lattice_error *error)
{
    (void)error;
    return lattice__call_reply(inquiry->call, &((struct retrieval *)inquiry)->script);
}

static ProtobufCBinaryData bytes_of(struct lattice__blob *blob)
{
    return blob ? (ProtobufCBinaryData){ blob->size, blob->bytes } : (ProtobufCBinaryData){ 0 };
}

lattice_status lattice__serve_get_script(struct lattice__call *call, lattice_error *error)
{
    const struct lattice__allocation *job;
    TRY(lattice__caller_find_job(call, caller_of(call)->job_id, LATTICE__TO_MANAGE, &job, error));
    if (job->submission->owner->uid != claims_of(call)->uid)
        return lattice__fail(error, LATTICE_ERR_DENIED, "Ask its owner.",
                             "the script and the environment of job %" PRIu64 " may hold secrets",
                             job->id);
    PB(Script) script = PB_INIT(SCRIPT);
    script.script = bytes_of(job->script);
    script.inherited_env = bytes_of(job->env);
    if (job->script || job->env)
        return lattice__call_reply(call, &script);

    struct retrieval *retrieval = lattice__calloc(1, sizeof(*retrieval));
    if (!retrieval)
        return lattice__fail_nomem(error);
    *retrieval = (struct retrieval){
        { .entry_count = job->record + 1, .prepare = find_blobs, .answer = reply_script },
        .script = script
    };
    retrieval->has_expired = job->end_time_ms + LATTICE__BLOB_DAYS * DAY_MS < lattice__wall_ms();
    retrieval->submission = lattice__message_copy(&retrieval->inquiry.arena, job->submission);
    return lattice__inquiry_start(server_of(call), call, &retrieval->inquiry, error);
}
