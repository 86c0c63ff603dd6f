#include <string.h>

#include "core/state/apply.h"

static uint64_t hash_of(ProtobufCBinaryData bytes)
{
    uint64_t hash = bytes.len;
    for (size_t at = 0; at < bytes.len; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, bytes.data + at, LESSER(sizeof(word), bytes.len - at));
        hash = (hash ^ word ^ hash >> 29) * 0x9e3779b97f4a7c15;
    }
    return hash;
}

struct lattice__blob *lattice__blob_share(struct lattice__records *records,
                                          struct lattice__blob *blob)
{
    if (blob && blob->references++ == 0)
        records->stored_bytes += blob->size;
    return blob;
}

struct lattice__blob *lattice__blob_acquire(struct lattice__records *records,
                                            ProtobufCBinaryData bytes)
{
    if (bytes.len == 0)
        return NULL;
    uint64_t hash = hash_of(bytes);
    struct lattice__blob *first = lattice__map_get(&records->blobs_by_hash, hash), *blob;
    for (blob = first; blob; blob = blob->next_with_hash) {
        if (blob->size == bytes.len && memcmp(blob->bytes, bytes.data, bytes.len) == 0)
            return lattice__blob_share(records, blob);
    }
    blob = lattice__realloc(NULL, 1, sizeof(*blob) + bytes.len);
    if (!blob || !lattice__map_put(&records->blobs_by_hash, hash, blob)) {
        lattice_free(blob);
        return NULL;
    }
    *blob = (struct lattice__blob){ first, hash, .size = bytes.len };
    memcpy(blob->bytes, bytes.data, bytes.len);
    return lattice__blob_share(records, blob);
}

static void free_if_unused(struct lattice__records *records, struct lattice__blob *blob)
{
    if (blob->references || blob->pins)
        return;
    struct lattice__blob *first = lattice__map_remove(&records->blobs_by_hash, blob->hash);
    struct lattice__blob **link = &first;
    while (*link != blob)
        link = &(*link)->next_with_hash;
    *link = blob->next_with_hash;
    if (first) /* Into the room that was just made. */
        lattice__map_put(&records->blobs_by_hash, blob->hash, first);
    lattice_free(blob);
}

void lattice__blob_release(struct lattice__records *records, struct lattice__blob *blob)
{
    if (!blob || --blob->references)
        return;
    records->stored_bytes -= blob->size;
    free_if_unused(records, blob);
}

struct lattice__blob *lattice__blob_pin(struct lattice__blob *blob)
{
    if (blob)
        blob->pins++;
    return blob;
}

void lattice__blob_unpin(struct lattice__records *records, struct lattice__blob *blob)
{
    if (blob && --blob->pins == 0)
        free_if_unused(records, blob);
}
