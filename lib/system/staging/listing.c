/* Lists a place in S3, a batch at a time. */
#include <string.h>

#include "base/text.h"
#include "system/staging/stager.h"

enum {
    BATCH_COUNT = 1000,
    BATCH_BYTES = 64 << 10,
};

struct listing {
    struct lattice__stager *stager;
    struct lattice__arena arena;
    PB(DataEntry) *entries[BATCH_COUNT];
    size_t count, bytes;
    bool has_any;
};

static void clear_listing_at_exit(struct listing *listing)
{
    lattice__arena_clear(&listing->arena);
}

static void flush(struct listing *listing)
{
    PB(StageReport) batch = PB_INIT(STAGE_REPORT);
    batch.entries = listing->entries;
    batch.n_entries = listing->count;
    if (listing->count)
        lattice__stager_send_batch(listing->stager, &batch);
    lattice__arena_clear(&listing->arena);
    listing->count = listing->bytes = 0;
}

static lattice_status add_entry(void *userdata, const struct lattice__s3_entry *found,
                                lattice_error *error)
{
    struct listing *listing = userdata;
    const char *key = found->location.key;
    PB(DataEntry) *entry = lattice__message_new(&listing->arena, PB_TYPE(data_entry));
    if (!entry || !(entry->key = lattice__arena_strdup(&listing->arena, key)))
        return lattice__fail_nomem(error);
    if (!lattice__text_is_utf8(key, strlen(key)))
        lattice__text_format(entry->key, strlen(key) + 1, "%s", key);
    entry->folder = found->is_folder;
    entry->size_bytes = found->object.bytes;
    entry->modified_time_ms = found->object.modified_ms;
    listing->entries[listing->count++] = entry;
    listing->bytes += strlen(key);
    listing->has_any = true;
    if (listing->count == BATCH_COUNT || listing->bytes >= BATCH_BYTES)
        flush(listing);
    return LATTICE_OK;
}

static lattice_status list_prefix(struct listing *listing,
                                  const struct lattice__s3_location *prefix, lattice_error *error)
{
    OWNED(lattice__s3_free) struct lattice__s3 *s3 = NULL;
    TRY(lattice__stager_connect(listing->stager, prefix, &s3, error));
    return lattice__s3_list(s3, prefix, listing->stager->order->recursive ? NULL : "/", add_entry,
                            listing, error);
}

lattice_status lattice__stager_list(struct lattice__stager *stager, lattice_error *error)
{
    struct lattice__s3_location given, folder;
    const char *url = stager->order->n_sources ? stager->order->sources[0] : "";
    TRY(lattice__s3_location_parse(url, &given, error));
    TRY(lattice__s3_location_join(&given, "", &folder, error));
    OWNED(clear_listing) struct listing listing = { stager };
    TRY(list_prefix(&listing, &folder, error));
    /* What is no folder is the start of some names. */
    lattice_status status = listing.has_any || strcmp(given.key, folder.key) == 0
                                ? LATTICE_OK
                                : list_prefix(&listing, &given, error);
    flush(&listing);
    /* The user's rights may end at the folder, which is empty. */
    bool is_refused = status == LATTICE_ERR_UNAUTHENTICATED || status == LATTICE_ERR_DENIED;
    return is_refused && !listing.has_any ? LATTICE_OK : status;
}
