/* Gives the readers their text, from a file or from bytes, gzipped or not. */
#define ZLIB_CONST
#include <string.h>
#include <zlib.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "core/replay/reader.h"
#include "system/os/file.h"

enum {
    CHUNK_BYTES = 1 << 18,
    GZIP_WINDOW_BITS = 16 + MAX_WBITS,
};

#define LARGEST_TRACE_BYTES ((size_t)UINT32_MAX)
#define LARGEST_DOCUMENT_BYTES ((size_t)64 << 20)

static bool starts_with(const void *bytes, size_t size, const char *mark)
{
    return size >= strlen(mark) && memcmp(bytes, mark, strlen(mark)) == 0;
}

static bool is_gzip(const void *bytes, size_t size)
{
    return starts_with(bytes, size, "\x1f\x8b");
}

static lattice_status fail_for_size(const char *name, size_t limit_bytes, lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_LIMIT, "Check that it is the right file, or split it.",
                         "%s is larger than the limit of %zu bytes", name, limit_bytes);
}

static void *allocate(void *unused, unsigned count, unsigned size)
{
    (void)unused;
    return lattice__calloc(count, size);
}

static void release(void *unused, void *memory)
{
    (void)unused;
    lattice_free(memory);
}

/* Files that were joined with cat hold one member after another. */
static lattice_status inflate_members(z_stream *stream, size_t limit_bytes,
                                      struct lattice__source *source, lattice_error *error)
{
    for (;;) {
        stream->next_out = lattice__buffer_extend(&source->text, CHUNK_BYTES);
        stream->avail_out = CHUNK_BYTES;
        int result = stream->next_out ? inflate(stream, Z_NO_FLUSH) : Z_MEM_ERROR;
        if (result == Z_MEM_ERROR)
            return lattice__fail_nomem(error);
        lattice__buffer_truncate(&source->text, source->text.size - stream->avail_out);
        if (source->text.size > limit_bytes)
            return fail_for_size(source->name, limit_bytes, error);
        if (result == Z_STREAM_END && !is_gzip(stream->next_in, stream->avail_in))
            return LATTICE_OK;
        if (result == Z_STREAM_END)
            inflateReset(stream);
        else if (result != Z_OK)
            return lattice__fail(error, LATTICE_ERR_CORRUPT, "Copy or download it again.",
                                 "%s is gzipped, and %s", source->name,
                                 result == Z_BUF_ERROR ? "cut short" : "damaged");
    }
}

static lattice_status gunzip(const void *bytes, size_t size, size_t limit_bytes,
                             struct lattice__source *source, lattice_error *error)
{
    z_stream stream = {
        .next_in = bytes, .avail_in = (uInt)size, .zalloc = allocate, .zfree = release
    };
    if (inflateInit2(&stream, GZIP_WINDOW_BITS) != Z_OK)
        return lattice__fail_nomem(error);
    lattice_status status = inflate_members(&stream, limit_bytes, source, error);
    inflateEnd(&stream);
    return status;
}

static lattice_status require_text(struct lattice__source *source, lattice_error *error)
{
    struct lattice__buffer *text = &source->text;
    if (starts_with(text->data, text->size, "\xef\xbb\xbf"))
        lattice__buffer_consume(text, 3);
    if (starts_with(text->data, text->size, "\xff\xfe") ||
        starts_with(text->data, text->size, "\xfe\xff"))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Save it as UTF-8.", "%s is in UTF-16",
                             source->name);
    if (memchr(text->data, '\0', LESSER(text->size, 512)))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Give plain or gzipped text; unpack any other archive first.",
                             "%s is not text", source->name);
    return LATTICE_OK;
}

static lattice_status load(const lattice_replay_input *given, size_t limit_bytes,
                           struct lattice__source *source, lattice_error *error)
{
    lattice_replay_input input;
    TRY(lattice__options_copy(&input, sizeof(input), given, error));
    if (!input.path && !input.bytes)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "an input has no path and no bytes");
    source->name = input.path ? input.path : "the input";

    OWNED(lattice__buffer_clear) struct lattice__buffer file = { 0 };
    if (!input.bytes) {
        TRY(lattice__file_read(input.path, limit_bytes, &file, error));
        input.bytes = file.data;
        input.byte_count = file.size;
    }
    if (input.byte_count > limit_bytes)
        return fail_for_size(source->name, limit_bytes, error);
    if (is_gzip(input.bytes, input.byte_count))
        TRY(gunzip(input.bytes, input.byte_count, limit_bytes, source, error));
    else
        lattice__buffer_append(&source->text, input.bytes, input.byte_count);
    return source->text.failed ? lattice__fail_nomem(error) : require_text(source, error);
}

static void clear_source_at_exit(struct lattice__source *source)
{
    lattice__buffer_clear(&source->text);
}

lattice_status lattice_trace_read(const lattice_replay_input *input,
                                  const lattice_trace_options *options, lattice_trace **out,
                                  lattice_error *error)
{
    OWNED(clear_source) struct lattice__source source = { 0 };
    TRY(load(input, LARGEST_TRACE_BYTES, &source, error));
    return lattice__trace_parse(&source, options, out, error);
}

lattice_status lattice_trace_read_nodes(lattice_trace *trace, const lattice_replay_input *input,
                                        lattice_error *error)
{
    OWNED(clear_source) struct lattice__source source = { 0 };
    TRY(load(input, LARGEST_DOCUMENT_BYTES, &source, error));
    return lattice__inventory_parse(trace, &source, error);
}

lattice_status lattice_trace_read_faults(lattice_trace *trace, const lattice_replay_input *input,
                                         lattice_error *error)
{
    OWNED(clear_source) struct lattice__source source = { 0 };
    TRY(load(input, LARGEST_DOCUMENT_BYTES, &source, error));
    return lattice__faults_parse(trace, &source, error);
}

lattice_status lattice_trace_read_assumptions(lattice_trace *trace,
                                              const lattice_replay_input *input,
                                              lattice_error *error)
{
    OWNED(clear_source) struct lattice__source source = { 0 };
    TRY(load(input, LARGEST_DOCUMENT_BYTES, &source, error));
    return lattice__assumptions_parse(trace, &source, error);
}

lattice_status lattice_trace_read_health_policies(lattice_trace *trace,
                                                  const lattice_replay_input *input,
                                                  lattice_error *error)
{
    OWNED(clear_source) struct lattice__source source = { 0 };
    TRY(load(input, LARGEST_DOCUMENT_BYTES, &source, error));
    return lattice__health_policies_parse(trace, &source, error);
}

lattice_status lattice_replay_read_weights(const lattice_replay_input *input,
                                           lattice_replay_weights **weights, size_t *count,
                                           lattice_error *error)
{
    OWNED(clear_source) struct lattice__source source = { 0 };
    TRY(load(input, LARGEST_DOCUMENT_BYTES, &source, error));
    return lattice__weights_parse(&source, weights, count, error);
}

lattice_status lattice_replay_read_summary(const lattice_replay_input *input, lattice_replay **out,
                                           lattice_error *error)
{
    OWNED(clear_source) struct lattice__source source = { 0 };
    TRY(load(input, LARGEST_DOCUMENT_BYTES, &source, error));
    return lattice__summary_parse(&source, out, error);
}
