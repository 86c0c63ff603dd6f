#include "service/server/caller.h"

#include <inttypes.h>
#include <unistd.h>

#include "core/message/json.h"

static lattice_status resolve_groups(struct lattice__arena *arena, const char *const *names,
                                     struct lattice__group_list *groups, lattice_error *error)
{
    lattice__list_field(names, &groups->count);
    groups->ids = lattice__arena_calloc(arena, groups->count, sizeof(*groups->ids));
    if (!groups->ids)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < groups->count; i++)
        TRY(lattice__group_id(names[i], &groups->ids[i], error));
    return LATTICE_OK;
}

lattice_status lattice__callers_open(struct lattice__server *server, lattice_error *error)
{
    struct lattice__arena *arena = &server->service.arena;
    TRY(resolve_groups(arena, server->config.admin_groups, &server->admin_groups, error));
    return resolve_groups(arena, server->config.operator_groups, &server->operator_groups, error);
}

static bool is_in_any(const struct lattice__peer *peer, const struct lattice__group_list *groups)
{
    for (size_t i = 0; i < groups->count; i++) {
        bool is_member = peer->gid == groups->ids[i];
        for (size_t j = 0; j < peer->group_count; j++)
            is_member |= peer->groups[j] == groups->ids[i];
        if (is_member)
            return true;
    }
    return false;
}

static void take_identity(struct lattice__caller *caller, const PB(Identity) *identity,
                          PB(Role) role)
{
    caller->identity = identity;
    caller->claims = (struct lattice__claims){ identity->user, identity->uid, role };
}

/* `peer` may be NULL. */
static lattice_status take_account(struct lattice__call *call, uint32_t uid,
                                   const struct lattice__peer *peer, PB(Role) role,
                                   lattice_error *error)
{
    PB(Identity) *identity = lattice__arena_calloc(&call->arena, 1, sizeof(*identity));
    if (!identity)
        return lattice__fail_nomem(error);
    TRY(lattice__account_copy(&server_of(call)->accounts, uid, peer, &call->arena, identity,
                              error));
    take_identity(call->caller, identity, role);
    return LATTICE_OK;
}

static lattice_status identify_peer(struct lattice__call *call, int fd, lattice_error *error)
{
    struct lattice__server *server = server_of(call);
    struct lattice__peer peer;
    TRY(lattice__socket_read_peer(fd, &call->arena, &peer, error));
    /* These could change the server's files anyway. */
    bool owns_server = peer.uid == 0 || peer.uid == geteuid();
    PB(Role) role =
        is_in_any(&peer, &server->operator_groups) ? PB_ENUM(ROLE, OPERATOR) : PB_ENUM(ROLE, USER);
    if (owns_server || is_in_any(&peer, &server->admin_groups))
        role = PB_ENUM(ROLE, ADMIN);
    caller_of(call)->is_agent = owns_server;
    return take_account(call, peer.uid, &peer, role, error);
}

static lattice_status identify_vouched(struct lattice__call *call,
                                       const struct lattice__holder *holder, lattice_error *error)
{
    PB(Voucher) *voucher;
    TRY(lattice__voucher_read(call, &voucher, error));
    bool is_member = holder->kind == LATTICE_HOLDER_MEMBER;
    /* Or root on any one node would be root on all. */
    if (!is_member && voucher->identity->uid == 0 && !server_of(call)->config.trusts_vouched_root)
        return lattice__fail(
            error, LATTICE_ERR_DENIED,
            "Use another account, a token or a certificate; or set auth.vouched_root.",
            "node %.80s may not vouch for root", holder->name);
    take_identity(call->caller, voucher->identity, is_member ? voucher->role : PB_ENUM(ROLE, USER));
    return LATTICE_OK;
}

static lattice_status identify_holder(struct lattice__call *call,
                                      const struct lattice__holder *holder, lattice_error *error)
{
    static const PB(Role) roles[] = {
        [LATTICE_HOLDER_USER] = PB_ENUM(ROLE, USER),
        [LATTICE_HOLDER_OPERATOR] = PB_ENUM(ROLE, OPERATOR),
        [LATTICE_HOLDER_ADMIN] = PB_ENUM(ROLE, ADMIN),
    };
    struct lattice__caller *caller = call->caller;
    uint32_t uid;
    if (roles[holder->kind]) {
        if (lattice__user_id(holder->name, &uid, NULL) != LATTICE_OK)
            return lattice__fail(error, LATTICE_ERR_UNAUTHENTICATED,
                                 "Issue it to a Unix user that the servers know.",
                                 "the certificate is for %.80s, who has no account on the server",
                                 holder->name);
        return take_account(call, uid, NULL, roles[holder->kind], error);
    }
    if (*call->exchange->voucher)
        return identify_vouched(call, holder, error);
    caller->claims.subject = holder->name;
    caller->is_agent = holder->kind == LATTICE_HOLDER_NODE;
    caller->is_member = holder->kind == LATTICE_HOLDER_MEMBER;
    return LATTICE_OK;
}

static lattice_status identify_by_token(struct lattice__call *call, const char *token,
                                        lattice_error *error)
{
    struct lattice__server *server = server_of(call);
    if (!server->has_keys)
        return lattice__fail(error, LATTICE_ERR_UNAVAILABLE,
                             "Ask another member, or add this one with `lattice admin raft add`.",
                             "this server has not joined a cluster yet");
    caller_of(call)->token = token;
    return lattice__token_verify(&server->token_key, &server->token_cache, &call->arena, token,
                                 lattice__wall_ms() / 1000, &caller_of(call)->claims, error);
}

static lattice_status find_own_job(const struct lattice__call *call,
                                   const struct lattice__allocation **job, lattice_error *error)
{
    const struct lattice__claims *claims = claims_of(call);
    *job = lattice__state_allocation(server_of(call)->state, claims->job);
    if (*job && (*job)->state == PB_ENUM(ALLOCATION_STATE, RUNNING) &&
        (*job)->attempt == claims->attempt && (*job)->submission->owner->uid == claims->uid)
        return LATTICE_OK;
    return lattice__fail(
        error, LATTICE_ERR_UNAUTHENTICATED, "Outside the job, unset LATTICE_TOKEN_FILE.",
        "the token ended with attempt %u of job %" PRIu64, claims->attempt, claims->job);
}

lattice_status lattice__caller_check_job(const struct lattice__call *call, lattice_error *error)
{
    return claims_of(call)->job
               ? find_own_job(call, &(const struct lattice__allocation *){ NULL }, error)
               : LATTICE_OK;
}

static lattice_status check_permission(const struct lattice__method *method,
                                       const struct lattice__caller *caller, lattice_error *error)
{
    PB(Role) role = caller->claims.role;
    const struct {
        bool is_met;
        const char *hint;
    } rules[] = {
        [LATTICE__ANYONE] = { role != 0, "" },
        [LATTICE__PEOPLE] = { role && role != PB_ENUM(ROLE, JOB), "Do it outside the job." },
        [LATTICE__OPERATORS] = { role == PB_ENUM(ROLE, OPERATOR) || role == PB_ENUM(ROLE, ADMIN),
                                 "Ask an operator or an admin." },
        [LATTICE__ADMINS] = { role == PB_ENUM(ROLE, ADMIN), "Ask an admin." },
        [LATTICE__AGENTS] = { caller->is_agent, "An agent has a node's certificate, or runs as "
                                                "root or as the server's user." },
        [LATTICE__MEMBERS] = { caller->is_member, "Only servers call this." },
    };
    if (rules[method->permission].is_met)
        return LATTICE_OK;
    if (!role)
        return lattice__fail(error, LATTICE_ERR_DENIED, "Use a person's certificate or token.",
                             "the certificate of %s %.80s is not enough for this (%s)",
                             caller->is_agent ? "node" : "member", caller->claims.subject,
                             method->name);
    return lattice__fail(error, LATTICE_ERR_DENIED, rules[method->permission].hint,
                         "%s has the role %s, which is not enough for this (%s)",
                         caller->claims.subject, lattice__enum_name(PB_TYPE(role), role).text,
                         method->name);
}

lattice_status lattice__caller_admit(struct lattice__call *call, const char *token, int unix_fd,
                                     lattice_error *error)
{
    struct lattice__caller *caller = lattice__arena_calloc(&call->arena, 1, sizeof(*caller));
    if (!caller)
        return lattice__fail_nomem(error);
    call->caller = caller;
    const struct lattice__holder *holder = lattice__exchange_get_holder(call->exchange);
    if (token)
        TRY(identify_by_token(call, token, error));
    else if (holder)
        TRY(identify_holder(call, holder, error));
    else if (unix_fd >= 0)
        TRY(identify_peer(call, unix_fd, error));
    else
        return lattice__fail(error, LATTICE_ERR_UNAUTHENTICATED,
                             "Set LATTICE_TOKEN, send \"Authorization: Bearer TOKEN\", or use the "
                             "server's Unix socket.",
                             "the call has no credentials");
    if (!call->method)
        return LATTICE_OK;
    TRY(check_permission(call->method, caller, error));
    return call->method->permission >= LATTICE__AGENTS
               ? LATTICE_OK
               : lattice__call_charge(call, caller->claims.uid, error);
}

lattice_status lattice__caller_identity(struct lattice__call *call, PB(Identity) *identity,
                                        lattice_error *error)
{
    const struct lattice__caller *caller = call->caller;
    if (caller->claims.job) {
        const struct lattice__allocation *job;
        TRY(find_own_job(call, &job, error));
        *identity = *job->submission->owner;
        return LATTICE_OK;
    }
    const PB(Identity) *account = caller->identity;
    if (!account)
        TRY(lattice__account_find(&server_of(call)->accounts, caller->claims.uid, &account, error));
    *identity = *account;
    if (identity->gid == LATTICE__NO_GID)
        return lattice__fail(error, LATTICE_ERR_DENIED,
                             "Submit through the server's Unix socket, or add the account.",
                             "user %s has no account on the server", caller->claims.subject);
    return LATTICE_OK;
}

bool lattice__caller_may(const struct lattice__call *call, enum lattice__access access,
                         const struct lattice__allocation *allocation)
{
    const struct lattice__claims *claims = claims_of(call);
    if (claims->role == PB_ENUM(ROLE, JOB))
        return allocation->id == claims->job || allocation->submission->parent == claims->job;
    return claims->role == PB_ENUM(ROLE, ADMIN) ||
           allocation->submission->owner->uid == claims->uid ||
           (claims->role == PB_ENUM(ROLE, OPERATOR) && access == LATTICE__TO_SEE);
}

void lattice__caller_hide_jobs(const struct lattice__call *call, uint64_t *ids, size_t *count)
{
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++) {
        const struct lattice__allocation *job =
            lattice__state_allocation(server_of(call)->state, ids[i]);
        if (job && lattice__caller_may(call, LATTICE__TO_SEE, job))
            ids[kept++] = job->id;
    }
    *count = kept;
}

lattice_status lattice__caller_keep_job(struct lattice__call *call, const PB(StoredAllocation) *job,
                                        lattice_error *error)
{
    const PB(StoredAllocation) *copy = lattice__message_copy(&call->arena, job);
    struct lattice__allocation *kept = lattice__arena_calloc(&call->arena, 1, sizeof(*kept));
    if (!copy || !kept)
        return lattice__fail_nomem(error);
    *kept = lattice__allocation_borrow(copy);
    caller_of(call)->ended_job = kept;
    return LATTICE_OK;
}

lattice_status lattice__caller_check_access(const struct lattice__call *call, uint64_t id,
                                            enum lattice__access access,
                                            const struct lattice__allocation *job,
                                            lattice_error *error)
{
    if (!job)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND,
                             lattice__map_get(&server_of(call)->state->records->dags_by_id, id)
                                 ? "That is a DAG: see `lattice dag status`."
                                 : "`lattice status` lists your jobs.",
                             "there is no job %" PRIu64, id);
    if (lattice__caller_may(call, access, job))
        return LATTICE_OK;
    if (claims_of(call)->job)
        return lattice__fail(error, LATTICE_ERR_DENIED, "Do it outside the job.",
                             "job %" PRIu64 " is neither this job nor one that it submitted", id);
    return lattice__fail(error, LATTICE_ERR_DENIED, "Ask its owner or an admin.",
                         "job %" PRIu64 " belongs to another user", id);
}

lattice_status lattice__caller_find_job(const struct lattice__call *call, uint64_t id,
                                        enum lattice__access access,
                                        const struct lattice__allocation **allocation,
                                        lattice_error *error)
{
    const struct lattice__allocation *kept = caller_of(call)->ended_job;
    *allocation = lattice__state_allocation(server_of(call)->state, id);
    if (!*allocation && kept && kept->id == id)
        *allocation = kept;
    return lattice__caller_check_access(call, id, access, *allocation, error);
}
