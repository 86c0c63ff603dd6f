#include "system/net/endpoint.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"

static const char hint[] = "Write it as unix:/PATH, https://HOST:PORT or http://127.0.0.1:PORT.";

static const char *after(const char *text, const char *prefix)
{
    return lattice__text_starts_with(text, prefix) ? text + strlen(prefix) : text;
}

void lattice__endpoint_set_port(struct lattice__endpoint *endpoint, uint16_t port)
{
    bool is_v6 = endpoint->address.any.sa_family == AF_INET6;
    endpoint->port = port;
    *(is_v6 ? &endpoint->address.v6.sin6_port : &endpoint->address.v4.sin_port) = htons(port);
    snprintf(endpoint->text, sizeof(endpoint->text),
             strchr(endpoint->host, ':') ? "%s://[%s]:%u" : "%s://%s:%u",
             endpoint->is_tls ? "https" : "http", endpoint->host, port);
}

/* Returns what follows the host, or NULL if there is none. */
static const char *read_host(const char *text, struct lattice__endpoint *endpoint)
{
    static const char name_characters[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_";
    bool is_v6 = *text == '[';
    text += is_v6;
    size_t size = is_v6 ? strcspn(text, "]") : strspn(text, name_characters);
    if (size == 0 || size >= sizeof(endpoint->host) || (is_v6 && !text[size]))
        return NULL;
    memcpy(endpoint->host, text, size);
    if (!endpoint->is_tls && strcmp(endpoint->host, "localhost") == 0)
        snprintf(endpoint->host, sizeof(endpoint->host), "127.0.0.1");

    union lattice__address *address = &endpoint->address;
    if (is_v6 && inet_pton(AF_INET6, endpoint->host, &address->v6.sin6_addr) != 1)
        return NULL;
    if (is_v6 || inet_pton(AF_INET, endpoint->host, &address->v4.sin_addr) == 1)
        address->any.sa_family = is_v6 ? AF_INET6 : AF_INET;
    return text + size + is_v6;
}

/* A `default_port` of 0 demands one. */
static bool read_tcp(const char *text, uint16_t default_port, struct lattice__endpoint *endpoint)
{
    const char *rest = read_host(text, endpoint);
    uint64_t port = default_port;
    if (!rest || (*rest != ':' && !default_port))
        return false;
    if (*rest == ':') {
        rest++;
        if (!lattice__text_scan_number(&rest, &port) || port > UINT16_MAX)
            return false;
    }
    lattice__endpoint_set_port(endpoint, (uint16_t)port);
    return !*after(rest, "/");
}

static bool is_loopback(const union lattice__address *address)
{
    if (address->any.sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
    return address->any.sa_family == AF_INET &&
           ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

lattice_status lattice__endpoint_parse_tls(const char *text, uint16_t default_port,
                                           struct lattice__endpoint *endpoint, lattice_error *error)
{
    *endpoint = (struct lattice__endpoint){ .is_tls = true };
    if (!read_tcp(after(text, "https://"), default_port, endpoint))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Write it as HOST:PORT, with an IPv6 address in brackets.",
                             "\"%s\" is not an address", text);
    return LATTICE_OK;
}

lattice_status lattice__endpoint_parse(const char *text, struct lattice__endpoint *endpoint,
                                       lattice_error *error)
{
    if (lattice__text_starts_with(text, "https://"))
        return lattice__endpoint_parse_tls(text, LATTICE__API_PORT, endpoint, error);

    *endpoint = (struct lattice__endpoint){ 0 };
    if (text[0] == '/' || lattice__text_starts_with(text, "unix:")) {
        const char *path = after(after(text, "unix:"), "//");
        int length = snprintf(endpoint->text, sizeof(endpoint->text), "unix:%s", path);
        endpoint->address.any.sa_family = AF_UNIX;
        if (*path && length < (int)sizeof(endpoint->text))
            return LATTICE_OK;
    } else if (read_tcp(after(text, "http://"), 0, endpoint)) {
        if (is_loopback(&endpoint->address))
            return LATTICE_OK;
        return lattice__fail(error, LATTICE_ERR_INVALID, hint,
                             "%s is not plain HTTP on loopback, and tokens may travel no further "
                             "unencrypted",
                             text);
    }
    return lattice__fail(error, LATTICE_ERR_INVALID, hint, "\"%s\" is not an endpoint", text);
}

const char *lattice__endpoint_get_path(const struct lattice__endpoint *endpoint)
{
    return endpoint->address.any.sa_family == AF_UNIX ? after(endpoint->text, "unix:") : NULL;
}

const char *lattice__endpoint_get_authority(const struct lattice__endpoint *endpoint)
{
    return after(after(endpoint->text, "https://"), "http://");
}

bool lattice__endpoint_is_wildcard(const struct lattice__endpoint *endpoint)
{
    const union lattice__address *address = &endpoint->address;
    return address->any.sa_family == AF_INET6
               ? IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr)
               : address->any.sa_family == AF_INET && address->v4.sin_addr.s_addr == INADDR_ANY;
}

/* A path may hold a comma, so only one before a scheme separates. */
static size_t size_of_first(const char *text)
{
    for (const char *comma = text; (comma = strchr(comma, ',')); comma++) {
        const char *next = comma + 1 + strspn(comma + 1, " ");
        if (lattice__text_starts_with(next, "unix:") || lattice__text_starts_with(next, "http"))
            return (size_t)(comma - text);
    }
    return strlen(text);
}

lattice_status lattice__endpoints_parse(const char *text, struct lattice__arena *arena,
                                        struct lattice__endpoints *endpoints, lattice_error *error)
{
    *endpoints = (struct lattice__endpoints){ .count = 1 };
    for (const char *at = text; *(at += size_of_first(at)); at++)
        endpoints->count++;
    endpoints->items = lattice__arena_calloc(arena, endpoints->count, sizeof(*endpoints->items));
    for (size_t i = 0; i < endpoints->count; i++) {
        size_t size = size_of_first(text);
        const char *one = lattice__arena_memdup(arena, text, size);
        if (!endpoints->items || !one)
            return lattice__fail_nomem(error);
        TRY(lattice__endpoint_parse(one, &endpoints->items[i], error));
        endpoints->has_tls |= endpoints->items[i].is_tls;
        text += size + strspn(text + size, ", ");
    }
    return LATTICE_OK;
}

char *lattice__endpoints_join(const char *const *list, struct lattice__arena *arena)
{
    char *text = lattice__arena_strdup(arena, *list ? *list++ : "");
    for (; text && *list; list++)
        text = lattice__arena_format(arena, "%s,%s", text, *list);
    return text;
}
