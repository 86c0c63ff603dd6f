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
    TRY(resolve_groups(arena, server->config.operator_groups, &server->operator_groups, error));
    const char *path = lattice__arena_format(arena, "%s/token.key", server->config.data_dir);
    return path ? lattice__token_key_load(path, &server->key, error) : lattice__fail_nomem(error);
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

/* These could change the server's files anyway. */
static bool owns_server(const struct lattice__peer *peer)
{
    return peer && (peer->uid == 0 || peer->uid == geteuid());
}

static lattice_status identify_peer(struct lattice__call *call, int fd,
                                    struct lattice__caller *caller, lattice_error *error)
{
    struct lattice__server *server = server_of(call);
    struct lattice__peer *peer = lattice__arena_calloc(&call->arena, 1, sizeof(*peer));
    if (!peer)
        return lattice__fail_nomem(error);
    TRY(lattice__socket_read_peer(fd, &call->arena, peer, error));
    const PB(Identity) *account;
    TRY(lattice__account_find(&server->accounts, peer->uid, &account, error));

    caller->peer = peer;
    caller->claims.subject = lattice__arena_strdup(&call->arena, account->user);
    caller->claims.uid = peer->uid;
    caller->claims.role = PB_ENUM(ROLE, USER);
    if (is_in_any(peer, &server->operator_groups))
        caller->claims.role = PB_ENUM(ROLE, OPERATOR);
    if (owns_server(peer) || is_in_any(peer, &server->admin_groups))
        caller->claims.role = PB_ENUM(ROLE, ADMIN);
    return caller->claims.subject ? LATTICE_OK : lattice__fail_nomem(error);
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

static lattice_status check_permission(const struct lattice__method *method,
                                       const struct lattice__caller *caller, lattice_error *error)
{
    PB(Role) role = caller->claims.role;
    const struct {
        bool is_met;
        const char *hint;
    } rules[] = {
        [LATTICE__ANYONE] = { true, "" },
        [LATTICE__PEOPLE] = { role != PB_ENUM(ROLE, JOB), "Do it outside the job." },
        [LATTICE__OPERATORS] = { role == PB_ENUM(ROLE, OPERATOR) || role == PB_ENUM(ROLE, ADMIN),
                                 "Ask an operator or an admin." },
        [LATTICE__ADMINS] = { role == PB_ENUM(ROLE, ADMIN), "Ask an admin." },
        [LATTICE__AGENTS] = { owns_server(caller->peer),
                              "An agent runs as root or as the server's user." },
    };
    if (rules[method->permission].is_met)
        return LATTICE_OK;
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
    if (token)
        TRY(lattice__token_verify(&server_of(call)->key, &call->arena, token,
                                  lattice__wall_ms() / 1000, &caller->claims, error));
    else if (unix_fd >= 0)
        TRY(identify_peer(call, unix_fd, caller, error));
    else
        return lattice__fail(error, LATTICE_ERR_UNAUTHENTICATED,
                             "Set LATTICE_TOKEN, send \"Authorization: Bearer TOKEN\", or use the "
                             "server's Unix socket.",
                             "the call has no credentials");
    if (caller->claims.job)
        TRY(find_own_job(call, &(const struct lattice__allocation *){ NULL }, error));
    if (!call->method)
        return LATTICE_OK;
    TRY(check_permission(call->method, caller, error));
    return call->method->permission == LATTICE__AGENTS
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
    const PB(Identity) *account;
    TRY(lattice__account_find(&server_of(call)->accounts, caller->claims.uid, &account, error));
    *identity = *account;
    if (caller->peer) {
        identity->gid = caller->peer->gid;
        identity->groups = caller->peer->groups;
        identity->n_groups = caller->peer->group_count;
    }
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

lattice_status lattice__caller_find_job(const struct lattice__call *call, uint64_t id,
                                        enum lattice__access access,
                                        struct lattice__allocation **allocation,
                                        lattice_error *error)
{
    TRY(lattice__state_find_allocation(server_of(call)->state, id, allocation, error));
    if (lattice__caller_may(call, access, *allocation))
        return LATTICE_OK;
    if (claims_of(call)->job)
        return lattice__fail(error, LATTICE_ERR_DENIED, "Do it outside the job.",
                             "job %" PRIu64 " is neither this job nor one that it submitted", id);
    return lattice__fail(error, LATTICE_ERR_DENIED, "Ask its owner or an admin.",
                         "job %" PRIu64 " belongs to another user", id);
}
