#include "system/images/registry.h"

#include <jansson.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "system/os/clock.h"

enum {
    MOST_HOPS = 8,
    MOST_PAGES = 10000,
    MOST_UENVS = 20000,
    FIRST_PAUSE_MS = 250,
    LONGEST_PAUSE_MS = 60000,
};

struct lattice__fetch lattice__registry_fetch(const struct lattice__registry *registry,
                                              const char *url)
{
    const PB(PullerOrder) *order = registry->order;
    return (struct lattice__fetch){
        .url = url,
        .ca_file = *order->ca_file ? order->ca_file : NULL,
        .limit_ms = order->timeout_ms,
        .cancel_fd = -1,
        .is_direct = lattice__host_is_loopback(order->host),
    };
}

lattice_status lattice__registry_check_url(const struct lattice__registry *registry,
                                           const char *url, lattice_error *error)
{
    if (lattice__text_starts_with(url, "https://") ||
        (registry->order->is_plain && lattice__text_starts_with(url, "http://")))
        return LATTICE_OK;
    return lattice__fail(error, LATTICE_ERR_UNAUTHENTICATED, "Check the registry's setup.",
                         "%s points to an address that is not HTTPS", registry->order->host);
}

static const char *origin_of(const struct lattice__registry *registry)
{
    return lattice__arena_format(registry->arena, "http%s://%s/",
                                 registry->order->is_plain ? "" : "s", registry->order->host);
}

/* `base` is absolute. NULL when memory runs out. */
static const char *follow(struct lattice__arena *arena, const char *base, const char *location)
{
    size_t scheme = strcspn(base, "/"), kept = strcspn(base, "?");
    if (location[strcspn(location, ":/?")] == ':')
        kept = 0;
    else if (lattice__text_starts_with(location, "//"))
        kept = scheme;
    else if (*location == '/')
        kept = scheme + 2 + strcspn(base + scheme + 2, "/?");
    else
        while (*location != '?' && base[kept - 1] != '/')
            kept--;
    return lattice__arena_format(arena, "%.*s%s", (int)kept, base, location);
}

static lattice_status judge(const struct lattice__registry *registry, long status, bool is_own,
                            lattice_error *error)
{
    const char *host = registry->order->host;
    if (status / 100 == 2)
        return LATTICE_OK;
    if (status == 404 && is_own)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND,
                             "Check its name and tag. `lattice uenv list` shows the uenvs.",
                             "it is not in the registry %s", host);
    /* Many a registry says the same of a repository that does not exist. */
    if ((status == 401 || status == 403) && is_own)
        return lattice__fail(error, LATTICE_ERR_DENIED,
                             "Check its name, and the agents' setting images.credentials.",
                             "the registry %s refuses it to a node with%s credentials", host,
                             registry->has_credentials ? " these" : "out");
    return lattice__fail(error, LATTICE_ERR_UNAVAILABLE, "Look at the registry's log.",
                         "the registry %s answers with status %ld", host, status);
}

lattice_status lattice__registry_get(struct lattice__registry *registry, const char *path,
                                     const char *header, lattice__sink *sink, void *userdata,
                                     struct lattice__fetched *fetched, lattice_error *error)
{
    const char *origin = origin_of(registry);
    const char *url = origin ? follow(registry->arena, origin, path) : NULL;
    bool has_logged_in = false;
    for (int hop = 0; hop < MOST_HOPS; hop++) {
        if (!url)
            return lattice__fail_nomem(error);
        TRY(lattice__registry_check_url(registry, url, error));
        /* The storage that a registry sends us to must not learn the credentials. */
        bool is_own = lattice__text_starts_with(url, origin);
        const char *headers[] = { header, is_own ? registry->authorization : NULL, NULL };
        struct lattice__fetch fetch = lattice__registry_fetch(registry, url);
        fetch.headers = headers + !header;
        if (sink) {
            fetch.sink = sink;
            fetch.userdata = userdata;
            fetch.stall_ms = fetch.limit_ms;
            fetch.limit_ms = 0;
        }
        lattice__fetched_clear(fetched);
        *fetched = (struct lattice__fetched){ 0 };
        TRY(lattice__curl_fetch(registry->curl, &fetch, fetched, error));

        const char *location = lattice__fetched_get_header(fetched, "Location");
        const char *challenge = lattice__fetched_get_header(fetched, "WWW-Authenticate");
        if (fetched->status / 100 == 3 && location) {
            url = follow(registry->arena, url, location);
        } else if (fetched->status == 401 && challenge && is_own && !has_logged_in) {
            TRY(lattice__registry_log_in(registry, challenge, error));
            has_logged_in = true;
        } else {
            return judge(registry, fetched->status, is_own, error);
        }
    }
    return lattice__fail(error, LATTICE_ERR_UNAVAILABLE, "Check the registry's setup.",
                         "the registry %s redirects without end", registry->order->host);
}

bool lattice__registry_retries(const struct lattice__registry *registry, lattice_status status,
                               const struct lattice__fetched *fetched, uint32_t *failures)
{
    if ((status != LATTICE_ERR_UNAVAILABLE && status != LATTICE_ERR_TIMEOUT) ||
        ++*failures >= registry->order->tries)
        return false;
    uint64_t pause_ms = (uint64_t)FIRST_PAUSE_MS << 2 * LESSER(*failures - 1, 8);
    pause_ms = GREATER(pause_ms, fetched->retry_after_ms);
    lattice__sleep_ms(LESSER(pause_ms, LONGEST_PAUSE_MS));
    return true;
}

lattice_status lattice__registry_read(struct lattice__registry *registry, const char *path,
                                      const char *header, struct lattice__fetched *fetched,
                                      lattice_error *error)
{
    if (!path)
        return lattice__fail_nomem(error);
    lattice_status status;
    uint32_t failures = 0;
    do
        status = lattice__registry_get(registry, path, header, NULL, NULL, fetched, error);
    while (lattice__registry_retries(registry, status, fetched, &failures));
    return status;
}

/* From a header such as </v2/_catalog?last=b&n=100>; rel="next". Only its query is heeded. */
static const char *next_page(struct lattice__arena *arena, const char *path,
                             const struct lattice__fetched *fetched)
{
    const char *link = lattice__fetched_get_header(fetched, "Link");
    const char *query = link && strstr(link, "next") ? strchr(link, '?') : NULL;
    return query ? lattice__arena_format(arena, "%s%.*s", path, (int)strcspn(query, ">"), query)
                 : NULL;
}

static lattice_status gather(struct lattice__registry *registry, const char *path, const char *key,
                             json_t *items, lattice_error *error)
{
    const char *page = path;
    for (int count = 0; page && count < MOST_PAGES; count++) {
        OWNED(lattice__fetched_clear) struct lattice__fetched fetched = { 0 };
        TRY(lattice__registry_read(registry, page, NULL, &fetched, error));
        json_auto_t *document = json_loadb(fetched.body.data, fetched.body.size, 0, NULL);
        json_t *listed = json_object_get(document, key);
        if (!json_is_object(document))
            return lattice__fail(error, LATTICE_ERR_CORRUPT, "Is it a registry?",
                                 "%s gives a list that is not JSON", registry->order->host);
        if (json_is_array(listed) && json_array_extend(items, listed) != 0)
            return lattice__fail_nomem(error);
        page = next_page(registry->arena, path, &fetched);
    }
    if (page)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "", "%s gives a list without end",
                             registry->order->host);
    return registry->arena->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

/* NAME/VERSION, or NULL for a repository that is no uenv. */
static const char *uenv_of(const char *repository, const char *space)
{
    size_t size = strlen(space);
    if (!repository || !lattice__image_repository_is_valid(repository) ||
        (size && (strncmp(repository, space, size) != 0 || repository[size] != '/')))
        return NULL;
    const char *name = repository + size + (size != 0), *slash = strchr(name, '/');
    return slash && !strchr(slash + 1, '/') ? name : NULL;
}

lattice_status lattice__registry_list_uenvs(struct lattice__registry *registry, char ***names,
                                            size_t *count, lattice_error *error)
{
    struct lattice__arena *arena = registry->arena;
    json_auto_t *repositories = json_array();
    *names = lattice__arena_calloc(arena, MOST_UENVS, sizeof(**names));
    TRY(gather(registry, "/v2/_catalog", "repositories", repositories, error));
    for (size_t i = 0; i < json_array_size(repositories); i++) {
        const char *repository = json_string_value(json_array_get(repositories, i));
        const char *uenv = uenv_of(repository, registry->order->repository);
        if (!uenv)
            continue;
        json_auto_t *tags = json_array();
        lattice_status status =
            gather(registry, lattice__arena_format(arena, "/v2/%s/tags/list", repository), "tags",
                   tags, error);
        if (status != LATTICE_ERR_NOT_FOUND && status != LATTICE_ERR_DENIED)
            TRY(status);
        for (size_t j = 0; j < json_array_size(tags); j++) {
            const char *tag = json_string_value(json_array_get(tags, j));
            if (*count == MOST_UENVS)
                return lattice__fail(error, LATTICE_ERR_LIMIT, "", "it has over %d uenvs",
                                     MOST_UENVS);
            /* Those that start so belong to another image: its signature, or its metadata. */
            if (tag && lattice__image_tag_is_valid(tag) &&
                !lattice__text_starts_with(tag, "sha256-"))
                (*names)[(*count)++] = lattice__arena_format(arena, "%s:%s", uenv, tag);
        }
    }
    return arena->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}
