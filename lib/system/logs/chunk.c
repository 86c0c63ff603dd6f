#include "system/logs/chunk.h"

#include <endian.h>
#include <string.h>
#include <zstd.h>

#include "base/error.h"
#include "system/os/library.h"

// clang-format off
#define FUNCTIONS(X)                                                                           \
    X(ZSTD_CCtx_setParameter) X(ZSTD_compress2) X(ZSTD_compressBound) X(ZSTD_createCCtx)       \
    X(ZSTD_decompress) X(ZSTD_freeCCtx) X(ZSTD_getFrameContentSize) X(ZSTD_isError)
// clang-format on

#define MEMBER(name) __typeof__(name) *(name);
struct zstd {
    FUNCTIONS(MEMBER)
};

#define SYMBOL(name) { #name, offsetof(struct zstd, name) },
static const struct lattice__symbol symbols[] = { FUNCTIONS(SYMBOL) };
static const struct lattice__library library = {
    "libzstd.so.1",
    symbols,
    ARRAY_LENGTH(symbols),
    .failure = "cannot compress or read stored logs",
    .hint = "Install libzstd.",
};

struct skippable {
    uint32_t mark, size;
};

static bool compress(const struct zstd *zstd, const struct lattice__buffer *plain,
                     struct lattice__buffer *out)
{
    size_t start = out->size, size = zstd->ZSTD_compressBound(plain->size);
    void *room = plain->failed ? NULL : lattice__buffer_extend(out, size);
    ZSTD_CCtx *context = room ? zstd->ZSTD_createCCtx() : NULL;
    if (!context)
        return false;
    zstd->ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, 1);
    zstd->ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
    size = zstd->ZSTD_compress2(context, room, size, plain->data, plain->size);
    zstd->ZSTD_freeCCtx(context);
    if (zstd->ZSTD_isError(size))
        return false;
    lattice__buffer_truncate(out, start + size);
    return true;
}

lattice_status lattice__log_chunk_pack(const struct lattice__buffer *entries,
                                       struct lattice__buffer *chunk, lattice_error *error)
{
    struct zstd zstd;
    TRY(lattice__library_load(&library, &zstd, error));
    OWNED(lattice__buffer_clear)
    struct lattice__buffer headers = { 0 }, text = { 0 }, index = { 0 };
    struct lattice__log_entry entry;
    for (size_t at = 0; lattice__log_entry_next(entries, &at, &entry);) {
        lattice__buffer_append(&headers, entry.origin - LATTICE__LOG_HEADER_BYTES,
                               LATTICE__LOG_HEADER_BYTES + entry.origin_size);
        lattice__buffer_append(&text, entry.text, entry.size);
    }
    lattice__buffer_append(&index, &(unsigned char){ LATTICE__LOG_FORMAT_VERSION }, 1);
    if (!compress(&zstd, &headers, &index))
        return lattice__fail_nomem(error);
    struct skippable frame = { htole32(ZSTD_MAGIC_SKIPPABLE_START), htole32((uint32_t)index.size) };
    lattice__buffer_append(chunk, &frame, sizeof(frame));
    lattice__buffer_append(chunk, index.data, index.size);
    return compress(&zstd, &text, chunk) ? LATTICE_OK : lattice__fail_nomem(error);
}

static lattice_status fail_as_damaged(lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_CORRUPT, "", "the chunk is damaged");
}

static lattice_status check_version(char version, lattice_error *error)
{
    if (!version)
        return fail_as_damaged(error);
    if (version != LATTICE__LOG_FORMAT_VERSION)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "Upgrade Lattice.",
                             "it has format %u, and this release reads format %d",
                             (unsigned char)version, LATTICE__LOG_FORMAT_VERSION);
    return LATTICE_OK;
}

lattice_status lattice__log_segment_unpack(struct lattice__buffer *segment, lattice_error *error)
{
    if (!segment->size)
        return LATTICE_OK;
    TRY(check_version(*segment->data, error));
    lattice__buffer_consume(segment, 1);
    return LATTICE_OK;
}

static lattice_status expand(const struct zstd *zstd, const char *frame, size_t size,
                             struct lattice__buffer *plain, lattice_error *error)
{
    unsigned long long plain_size = zstd->ZSTD_getFrameContentSize(frame, size);
    if (plain_size > LATTICE__LOG_SEGMENT_BYTES)
        return fail_as_damaged(error);
    void *room = lattice__buffer_extend(plain, plain_size);
    if (!room)
        return lattice__fail_nomem(error);
    return zstd->ZSTD_decompress(room, plain_size, frame, size) == plain_size
               ? LATTICE_OK
               : fail_as_damaged(error);
}

lattice_status lattice__log_chunk_unpack(const struct lattice__buffer *chunk,
                                         struct lattice__buffer *entries, lattice_error *error)
{
    struct zstd zstd;
    TRY(lattice__library_load(&library, &zstd, error));
    struct skippable frame;
    if (chunk->size < sizeof(frame))
        return fail_as_damaged(error);
    memcpy(&frame, chunk->data, sizeof(frame));
    size_t index_size = le32toh(frame.size), rest = chunk->size - sizeof(frame);
    if (le32toh(frame.mark) != ZSTD_MAGIC_SKIPPABLE_START || !index_size || index_size > rest)
        return fail_as_damaged(error);
    const char *index = chunk->data + sizeof(frame);
    OWNED(lattice__buffer_clear) struct lattice__buffer headers = { 0 }, text = { 0 };
    TRY(check_version(*index, error));
    TRY(expand(&zstd, index + 1, index_size - 1, &headers, error));
    TRY(expand(&zstd, index + index_size, rest - index_size, &text, error));

    size_t used = 0;
    for (size_t at = 0; at + LATTICE__LOG_HEADER_BYTES <= headers.size;) {
        struct lattice__log_entry entry = {
            .text = text.data + used,
            .origin = headers.data + at + LATTICE__LOG_HEADER_BYTES,
        };
        if (!lattice__log_header_read(headers.data + at, &entry) || entry.size > text.size - used)
            return fail_as_damaged(error);
        at += LATTICE__LOG_HEADER_BYTES + entry.origin_size;
        if (at > headers.size)
            return fail_as_damaged(error);
        lattice__log_entry_append(entries, &entry);
        used += entry.size;
    }
    if (entries->failed)
        return lattice__fail_nomem(error);
    return used == text.size ? LATTICE_OK : fail_as_damaged(error);
}
