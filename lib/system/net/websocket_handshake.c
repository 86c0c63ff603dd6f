#include <openssl/sha.h>
#include <string.h>
#include <strings.h>

#include "base/base64.h"
#include "base/error.h"
#include "base/text.h"
#include "system/net/websocket.h"

#define PROTOCOL "lattice.v1"
#define TOKEN_PREFIX "lattice.bearer."
#define VERSION "13"

enum {
    KEY_BYTES = 16,
    KEY_LENGTH = 24,
};

/* The item of a list with commas that starts with `prefix`, or NULL. */
static const char *find_item(const char *list, const char *prefix, bool is_whole, size_t *size)
{
    for (const char *at = list; *(at += strspn(at, ", \t")); at += *size) {
        *size = strcspn(at, ", \t");
        if (strncasecmp(at, prefix, strlen(prefix)) == 0 && (!is_whole || *size == strlen(prefix)))
            return at;
    }
    return NULL;
}

static bool has_item(const char *list, const char *item)
{
    return find_item(list, item, true, &(size_t){ 0 }) != NULL;
}

static bool is_key(const char *text)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer key = { 0 };
    return strlen(text) == KEY_LENGTH && lattice__base64_decode(text, KEY_LENGTH, &key) &&
           key.size == KEY_BYTES;
}

static bool is_own_origin(const struct lattice__exchange *exchange)
{
    const char *authority = strstr(exchange->origin, "://"), *colon = strrchr(exchange->host, ':');
    if (!authority || strcasecmp(authority + strlen("://"), exchange->host) != 0)
        return false;
    /* Without a port, it is the scheme that tells two servers apart. */
    return (colon && !strchr(colon, ']')) || !lattice__exchange_get_holder(exchange) ||
           lattice__text_starts_with(exchange->origin, "https:");
}

static lattice_status check_headers(const struct lattice__exchange *exchange, lattice_error *error)
{
    if (!exchange->asks_upgrade || !has_item(exchange->upgrade, "websocket"))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use a WebSocket client, or gRPC.",
                             "this route is a WebSocket over HTTP/1.1");
    if (strcmp(exchange->websocket_version, VERSION) != 0)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use version " VERSION ".",
                             "WebSocket version \"%.20s\" is not supported",
                             exchange->websocket_version);
    if (!is_key(exchange->websocket_key))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Send 16 random bytes in base64.",
                             "Sec-WebSocket-Key is malformed");
    if (*exchange->websocket_protocols && !has_item(exchange->websocket_protocols, PROTOCOL))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Offer \"" PROTOCOL "\" too.",
                             "none of the subprotocols is one that the server speaks");
    return LATTICE_OK;
}

lattice_status lattice__handshake_check(struct lattice__call *call, const char **token,
                                        lattice_error *error)
{
    const struct lattice__exchange *exchange = call->exchange;
    size_t size, skipped = strlen(TOKEN_PREFIX);
    const char *offered = find_item(exchange->websocket_protocols, TOKEN_PREFIX, false, &size);
    if (offered && !*token) {
        *token = lattice__arena_memdup(&call->arena, offered + skipped, size - skipped);
        if (!*token)
            return lattice__fail_nomem(error);
    }
    /* A browser lets any page open a WebSocket, and shows the user's certificate for it. */
    if (!*token && *exchange->origin && !is_own_origin(exchange))
        return lattice__fail(error, LATTICE_ERR_DENIED,
                             "Offer a token as the subprotocol \"" TOKEN_PREFIX "TOKEN\".",
                             "a page of %.120s cannot attach without a token", exchange->origin);
    return check_headers(exchange, error);
}

void lattice__handshake_accept(struct lattice__exchange *exchange)
{
    char challenge[KEY_LENGTH + 40];
    lattice__text_format(challenge, sizeof(challenge), "%s258EAFA5-E914-47DA-95CA-C5AB0DC85B11",
                         exchange->websocket_key);
    unsigned char digest[SHA_DIGEST_LENGTH];
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    if (SHA1((unsigned char *)challenge, strlen(challenge), digest))
        lattice__base64_encode(digest, sizeof(digest), LATTICE__BASE64_STANDARD, &text);
    const char *proof =
        text.size && !text.failed ? lattice__arena_strdup(&exchange->arena, text.data) : NULL;

    exchange->status = 101;
    exchange->body.failed |= !proof;
    exchange->headers[0] = (struct lattice__header){ "upgrade", "websocket" };
    exchange->headers[1] = (struct lattice__header){ "connection", "Upgrade" };
    exchange->headers[2] = (struct lattice__header){ "sec-websocket-accept", proof };
    if (*exchange->websocket_protocols)
        exchange->headers[3] = (struct lattice__header){ "sec-websocket-protocol", PROTOCOL };
}

void lattice__handshake_refuse(struct lattice__exchange *exchange)
{
    exchange->headers[3] = (struct lattice__header){ "sec-websocket-version", VERSION };
}
