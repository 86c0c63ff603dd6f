/* Keeps jobs off the nodes that have no room for their images. */
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "core/control/mirror.h"

/* A job may leave out the registry and the tag "latest", which `name` has. */
static bool is_named(const char *name, const char *given)
{
    size_t size = strlen(given);
    for (const char *at = name; (at = strstr(at, given)); at++) {
        if ((at == name || at[-1] == '/') && (!at[size] || strcmp(at + size, ":latest") == 0))
            return true;
    }
    return false;
}

static bool is_pulled(const char *given)
{
    return *given && *given != '/';
}

static bool lacks(const PB(NodeCache) *cache, PB(ImageKind) kind, const char *given)
{
    if (!is_pulled(given))
        return false;
    const char *at = strchr(given, '@');
    for (size_t i = 0; i < cache->n_images; i++) {
        const PB(CachedImage) *image = cache->images[i];
        if (image->kind != kind || image->evicted)
            continue;
        if (at && strcmp(at + 1, image->digest) == 0)
            return false;
        for (size_t j = 0; j < image->n_names; j++) {
            if (is_named(image->names[j], given))
                return false;
        }
    }
    return true;
}

lattice_status lattice__add_full_caches(const struct lattice__scheduling *scheduling,
                                        const struct lattice__allocation *job,
                                        const char ***avoided, lattice_error *error)
{
    const PB(Software) *software = job->submission->spec->environment;
    if (!software || !scheduling->full_caches.count)
        return LATTICE_OK;
    size_t count = job->avoided_count;
    const char **names = lattice__calloc(count + scheduling->full_caches.count + 1, sizeof(*names));
    if (!names)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < count; i++)
        names[i] = job->avoided[i];
    const PB(NodeCache) *cache;
    for (size_t cursor = 0; (cache = lattice__map_next(&scheduling->full_caches, &cursor));) {
        if (lacks(cache, PB_ENUM(IMAGE_KIND, UENV), software->uenv) ||
            lacks(cache, PB_ENUM(IMAGE_KIND, UENV), software->tools_uenv) ||
            lacks(cache, PB_ENUM(IMAGE_KIND, CONTAINER), software->image))
            names[count++] = cache->node;
    }
    *avoided = names;
    return LATTICE_OK;
}

/* Without what changes at each use of an image, so that a use does not make every job be looked at.
 */
static PB(NodeCache) *clone_contents(const char *node, const PB(NodeCache) *cache)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(NodeCache) *copy = lattice__message_copy(&arena, cache);
    if (!copy)
        return NULL;
    copy->node = (char *)node;
    copy->used_bytes = 0;
    for (size_t i = 0; i < copy->n_images; i++)
        copy->images[i]->used_time_ms = copy->images[i]->jobs = 0;
    return lattice__message_clone(copy);
}

lattice_status lattice__scheduling_on_cache(struct lattice__scheduling *scheduling,
                                            const char *node, const PB(NodeCache) *cache,
                                            lattice_error *error)
{
    OWNED(lattice__message_free)
    PB(NodeCache) *former = lattice__map_remove_name(&scheduling->full_caches, node);
    bool is_full = cache && cache->full;
    PB(NodeCache) *fresh = is_full ? clone_contents(node, cache) : NULL;
    if (is_full &&
        (!fresh || !lattice__map_put_name(&scheduling->full_caches, fresh->node, fresh))) {
        lattice__message_free(fresh);
        return lattice__fail_nomem(error);
    }
    if (former && fresh ? lattice__message_equal(former, fresh) : !former && !fresh)
        return LATTICE_OK;
    LIST_FOR_EACH (job, &scheduling->state->records->allocations, struct lattice__allocation,
                   link) {
        if (job->submission->spec->environment && !lattice__allocation_has_ended(job))
            TRY(lattice__mirror_updates(scheduling, job, error));
    }
    return LATTICE_OK;
}

void lattice__forget_caches(struct lattice__scheduling *scheduling)
{
    void *cache;
    for (size_t cursor = 0; (cache = lattice__map_next(&scheduling->full_caches, &cursor));)
        lattice__message_free(cache);
    lattice__map_clear(&scheduling->full_caches);
}
