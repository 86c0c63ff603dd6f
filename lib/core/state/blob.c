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

struct lattice__blob *lattice__blob_acquire(struct lattice__records *records,
                                            ProtobufCBinaryData bytes)
{
    if (bytes.len == 0)
        return NULL;
    uint64_t hash = hash_of(bytes);
    struct lattice__blob *first = lattice__map_get(&records->blobs_by_hash, hash), *blob;
    for (blob = first; blob; blob = blob->next_with_hash) {
        if (blob->size == bytes.len && memcmp(blob->bytes, bytes.data, bytes.len) == 0) {
            blob->references++;
            return blob;
        }
    }
    blob = lattice__realloc(NULL, 1, sizeof(*blob) + bytes.len);
    if (!blob || !lattice__map_put(&records->blobs_by_hash, hash, blob)) {
        lattice_free(blob);
        return NULL;
    }
    *blob = (struct lattice__blob){ first, hash, .references = 1, .size = bytes.len };
    memcpy(blob->bytes, bytes.data, bytes.len);
    records->stored_bytes += bytes.len;
    return blob;
}

void lattice__blob_release(struct lattice__records *records, struct lattice__blob *blob)
{
    if (!blob || --blob->references)
        return;
    struct lattice__blob *first = lattice__map_remove(&records->blobs_by_hash, blob->hash);
    struct lattice__blob **link = &first;
    while (*link != blob)
        link = &(*link)->next_with_hash;
    *link = blob->next_with_hash;
    if (first) /* Into the room that was just made. */
        lattice__map_put(&records->blobs_by_hash, blob->hash, first);
    records->stored_bytes -= blob->size;
    lattice_free(blob);
}
