#include "system/auth/token.h"

#include <inttypes.h>
#include <sodium.h>
#include <string.h>

#include "base/base64.h"
#include "base/error.h"
#include "core/message/json.h"

/* {"alg":"HS256","typ":"JWT"}. It is signed and never read, so a token cannot pick its algorithm.
 */
static const char header[] = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.";

static void append_signature(const struct lattice__token_key *key, const char *text, size_t size,
                             struct lattice__buffer *signature)
{
    uint8_t digest[crypto_auth_hmacsha256_BYTES];
    crypto_auth_hmacsha256(digest, (const uint8_t *)text, size, key->bytes);
    lattice__buffer_append_text(signature, ".");
    lattice__base64_encode(digest, sizeof(digest), LATTICE__BASE64_URL, signature);
}

char *lattice__token_sign(const struct lattice__token_key *key, struct lattice__arena *arena,
                          const struct lattice__claims *claims)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer json = { 0 };
    lattice__buffer_append_text(&json, "{\"sub\":");
    lattice__json_write_text(claims->subject, &json);
    lattice__buffer_format(&json, ",\"uid\":%u,\"role\":\"%s\",", claims->uid,
                           lattice__enum_name(PB_TYPE(role), claims->role).text);
    if (claims->job)
        lattice__buffer_format(&json, "\"job\":%" PRIu64 ",\"attempt\":%u}", claims->job,
                               claims->attempt);
    else
        lattice__buffer_format(&json, "\"exp\":%" PRIu64 "}", claims->expiry_seconds);

    OWNED(lattice__buffer_clear) struct lattice__buffer token = { 0 };
    lattice__buffer_append_text(&token, header);
    lattice__base64_encode(json.data, json.size, LATTICE__BASE64_URL, &token);
    append_signature(key, token.data, token.size, &token);
    arena->failed |= json.failed || token.failed;
    return arena->failed ? NULL : lattice__arena_strdup(arena, token.data);
}

static lattice_status refuse(const char *why, lattice_error *error)
{
    return lattice__fail(
        error, LATTICE_ERR_UNAUTHENTICATED,
        "Get one with `lattice token` on the server's Unix socket, or from an admin.",
        "the token %s", why);
}

static lattice_status read_claims(struct lattice__arena *arena, const char *text, size_t size,
                                  struct lattice__claims *claims, lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer decoded = { 0 };
    OWNED(json_decref) json_t *json = NULL;
    const char *subject, *role_name;
    json_int_t uid, expiry = 0, job = 0, attempt = 0;
    int role;
    if (!lattice__base64_decode(text, size, &decoded) ||
        lattice__json_parse(decoded.data, decoded.size, &json, NULL) != LATTICE_OK ||
        json_unpack(json, "{s:s s:I s:s s?I s?I s?I}", "sub", &subject, "uid", &uid, "role",
                    &role_name, "exp", &expiry, "job", &job, "attempt", &attempt) != 0 ||
        lattice__enum_read(PB_TYPE(role), role_name, &role, NULL) != LATTICE_OK)
        return refuse("cannot be read", error);
    *claims = (struct lattice__claims){
        .subject = lattice__arena_strdup(arena, subject),
        .uid = (uint32_t)uid,
        .role = (PB(Role))role,
        .expiry_seconds = (uint64_t)expiry,
        .job = (uint64_t)job,
        .attempt = (uint32_t)attempt,
    };
    return claims->subject ? LATTICE_OK : lattice__fail_nomem(error);
}

static lattice_status check(const struct lattice__token_key *key, struct lattice__arena *arena,
                            const char *token, struct lattice__claims *claims, lattice_error *error)
{
    const char *first_dot = strchr(token, '.'), *last_dot = strrchr(token, '.');
    if (!first_dot || first_dot == last_dot)
        return refuse("is malformed", error);
    OWNED(lattice__buffer_clear) struct lattice__buffer expected = { 0 };
    append_signature(key, token, (size_t)(last_dot - token), &expected);
    if (expected.failed)
        return lattice__fail_nomem(error);
    if (strlen(last_dot) != expected.size || sodium_memcmp(last_dot, expected.data, expected.size))
        return refuse("was not issued by this cluster", error);

    return read_claims(arena, first_dot + 1, (size_t)(last_dot - first_dot - 1), claims, error);
}

lattice_status lattice__token_verify(const struct lattice__token_key *key,
                                     struct lattice__token_cache *cache,
                                     struct lattice__arena *arena, const char *token,
                                     uint64_t now_seconds, struct lattice__claims *claims,
                                     lattice_error *error)
{
    size_t size = strlen(token) + 1, place = (unsigned char)token[size - LESSER(size, 3)];
    struct lattice__checked_token *slot = &cache->slots[place % ARRAY_LENGTH(cache->slots)];
    bool fits = size > 1 && size <= sizeof(slot->token);
    if (fits && sodium_memcmp(slot->token, token, size) == 0) {
        *claims = slot->claims;
        claims->subject = lattice__arena_strdup(arena, slot->subject);
        if (!claims->subject)
            return lattice__fail_nomem(error);
    } else {
        TRY(check(key, arena, token, claims, error));
        size_t subject_size = strlen(claims->subject) + 1;
        if (fits && subject_size <= sizeof(slot->subject)) {
            memcpy(slot->token, token, size);
            memcpy(slot->subject, claims->subject, subject_size);
            slot->claims = *claims;
        }
    }
    return claims->job || now_seconds < claims->expiry_seconds ? LATTICE_OK
                                                               : refuse("has expired", error);
}
