#include "core/pmi/store.h"

#include <string.h>

#include "base/error.h"
#include "core/pmi/wire.h"

/* What a map spends on a pair, so that tiny ones count too. */
enum {
    OVERHEAD_BYTES = 64
};

/* Makes room for `count` pairs, and copies them. */
static lattice_status keep(struct lattice__pmi_store *store, struct lattice__map *map,
                           const char *pairs, size_t size, size_t count, lattice_error *error)
{
    size_t cost_bytes = size + count * OVERHEAD_BYTES;
    if (cost_bytes > store->limit_bytes - store->used_bytes)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "",
                             "the keys and values of PMI would pass their limit of %zu bytes",
                             store->limit_bytes);
    char *pair =
        lattice__map_reserve(map, count) ? lattice__arena_memdup(&store->pairs, pairs, size) : NULL;
    if (!pair)
        return lattice__fail_nomem(error);

    store->used_bytes += cost_bytes;
    for (; count > 0; count--) {
        char *value = pair + strlen(pair) + 1;
        lattice__map_put_name(map, pair, value);
        pair = value + strlen(value) + 1;
    }
    return LATTICE_OK;
}

lattice_status lattice__pmi_store_put(struct lattice__pmi_store *store,
                                      enum lattice__pmi_scope scope, const char *key,
                                      const char *value, lattice_error *error)
{
    struct lattice__buffer *news = &store->news;
    size_t start = news->size;
    lattice__buffer_append(news, key, strlen(key) + 1);
    lattice__buffer_append(news, value, strlen(value) + 1);
    lattice_status status = news->failed ? lattice__fail_nomem(error)
                                         : keep(store, &store->scopes[scope], news->data + start,
                                                news->size - start, 1, error);
    if (status != LATTICE_OK || scope == LATTICE__PMI_NODE_SCOPE)
        lattice__buffer_truncate(news, start);
    return status;
}

static bool skip_text(const char *pairs, size_t size, size_t limit_bytes, size_t *offset)
{
    const char *end = memchr(pairs + *offset, '\0', LESSER(size - *offset, limit_bytes + 1));
    if (end)
        *offset = (size_t)(end - pairs) + 1;
    return end != NULL;
}

lattice_status lattice__pmi_store_merge(struct lattice__pmi_store *store, const char *pairs,
                                        size_t size, lattice_error *error)
{
    size_t count = 0;
    for (size_t offset = 0; offset < size; count++) {
        if (!skip_text(pairs, size, LATTICE__PMI_KEY_BYTES, &offset) ||
            !skip_text(pairs, size, LATTICE__PMI_VALUE_BYTES, &offset))
            return lattice__fail(error, LATTICE_ERR_CORRUPT,
                                 "Join the data of the nodes end to end, with nothing between.",
                                 "the data of a fence is damaged at byte %zu", offset);
    }
    if (count == 0)
        return LATTICE_OK;
    return keep(store, &store->scopes[LATTICE__PMI_JOB_SCOPE], pairs, size, count, error);
}

const char *lattice__pmi_store_get(const struct lattice__pmi_store *store,
                                   enum lattice__pmi_scope scope, const char *key)
{
    return lattice__map_get_name(&store->scopes[scope], key);
}

void lattice__pmi_store_clear(struct lattice__pmi_store *store)
{
    for (size_t i = 0; i < ARRAY_LENGTH(store->scopes); i++)
        lattice__map_clear(&store->scopes[i]);
    lattice__arena_clear(&store->pairs);
    lattice__buffer_clear(&store->news);
}
