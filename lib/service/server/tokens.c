#include <string.h>

#include "core/message/json.h"
#include "service/server/handlers.h"

enum {
    DAY_SECONDS = 24 * 60 * 60,
    DEFAULT_LIFETIME_SECONDS = 30 * DAY_SECONDS,
    LONGEST_LIFETIME_SECONDS = 3650 * DAY_SECONDS,
};

static lattice_status settle_holder(const struct lattice__claims *caller,
                                    const PB(CreateTokenRequest) *request,
                                    struct lattice__claims *claims, lattice_error *error)
{
    bool is_for_another = *request->subject && strcmp(request->subject, caller->subject) != 0;
    claims->role = request->role ? request->role : PB_ENUM(ROLE, USER);
    if (claims->role == PB_ENUM(ROLE, JOB))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use user, operator or admin.",
                             "only a running job gets a job's token");
    if (claims->role > caller->role || (is_for_another && caller->role != PB_ENUM(ROLE, ADMIN)))
        return lattice__fail(error, LATTICE_ERR_DENIED, "Ask an admin.",
                             "%s may make tokens only for themselves, within their own role",
                             caller->subject);
    if (!is_for_another)
        return LATTICE_OK;
    claims->subject = request->subject;
    return lattice__user_id(request->subject, &claims->uid, error);
}

lattice_status lattice__serve_create_token(struct lattice__call *call, lattice_error *error)
{
    const PB(CreateTokenRequest) *request = call->request;
    const struct lattice__claims *caller = claims_of(call);
    struct lattice__claims claims = *caller;
    TRY(settle_holder(caller, request, &claims, error));
    if (request->lifetime_seconds > LONGEST_LIFETIME_SECONDS)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Ask for less.",
                             "a token lives for at most %d days",
                             LONGEST_LIFETIME_SECONDS / DAY_SECONDS);
    claims.expiry_seconds =
        lattice__wall_ms() / 1000 +
        (request->lifetime_seconds ? request->lifetime_seconds : DEFAULT_LIFETIME_SECONDS);
    /* Or a stolen token could renew itself forever. */
    if (caller->expiry_seconds)
        claims.expiry_seconds = LESSER(claims.expiry_seconds, caller->expiry_seconds);

    PB(Token) *token = lattice__message_new(&call->arena, PB_TYPE(token));
    if (!token)
        return lattice__fail_nomem(error);
    token->token = lattice__token_sign(&server_of(call)->token_key, &call->arena, &claims);
    token->expiry_time_ms = claims.expiry_seconds * 1000;
    const char *text = lattice__arena_format(&call->arena, "for %s as %s", claims.subject,
                                             lattice__enum_name(PB_TYPE(role), claims.role).text);
    return lattice__call_note(call, text, lattice__reply_with_context, token, error);
}

lattice_status lattice__serve_get_caller(struct lattice__call *call, lattice_error *error)
{
    const struct lattice__claims *claims = claims_of(call);
    PB(Caller) caller = PB_INIT(CALLER);
    caller.name = (char *)claims->subject;
    caller.uid = claims->uid;
    caller.role = claims->role;
    caller.cluster_name = (char *)server_of(call)->config.cluster_name;
    caller.server_version = (char *)lattice_version();
    caller.http_endpoint = lattice__text_field(server_of(call)->http_endpoint);
    return lattice__reply_built(call, &caller, error);
}
