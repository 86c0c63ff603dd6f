/* A number is seven bits to a byte, the lowest first. Text is its length and its bytes. */
#include "base/codec.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"

struct codec lattice__codec_start_writing(const struct lattice__format *format,
                                          struct lattice__buffer *out)
{
    struct codec codec = { .out = out };
    lattice__buffer_append_text(out, format->mark);
    lattice__code_64(&codec, &(uint64_t){ format->version });
    return codec;
}

lattice_status lattice__codec_finish_writing(const struct codec *codec, void **bytes, size_t *size,
                                             lattice_error *error)
{
    assert(!codec->failed);
    size_t written = codec->out->size;
    void *taken = lattice__buffer_take(codec->out);
    if (!taken)
        return lattice__fail_nomem(error);
    *bytes = taken;
    *size = written;
    return LATTICE_OK;
}

lattice_status lattice__codec_check(const struct codec *codec, lattice_error *error)
{
    if (codec->arena.failed)
        return lattice__fail_nomem(error);
    if (codec->failed)
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "",
                             "the saved %s is damaged, or of another kind", codec->name);
    return LATTICE_OK;
}

lattice_status lattice__codec_start_reading(struct codec *codec,
                                            const struct lattice__format *format, const void *bytes,
                                            size_t size, lattice_error *error)
{
    size_t mark_size = strlen(format->mark);
    codec->name = format->name;
    codec->failed = size < mark_size || memcmp(bytes, format->mark, mark_size) != 0;
    TRY(lattice__codec_check(codec, error));
    codec->at = (const unsigned char *)bytes + mark_size;
    codec->end = (const unsigned char *)bytes + size;
    uint64_t version = 0;
    lattice__code_64(codec, &version);
    if (version > format->version)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "Upgrade liblattice.",
                             "the saved %s has format %" PRIu64 ", and this release reads %" PRIu64,
                             format->name, version, format->version);
    codec->failed |= !version;
    return lattice__codec_check(codec, error);
}

void lattice__code_64(struct codec *codec, uint64_t *value)
{
    if (codec->out) {
        unsigned char bytes[10];
        size_t size = 0;
        for (uint64_t rest = *value; rest || !size; rest >>= 7)
            bytes[size++] = (unsigned char)((rest & 127) | (rest > 127 ? 128 : 0));
        lattice__buffer_append(codec->out, bytes, size);
        return;
    }
    *value = 0;
    for (unsigned shift = 0; !codec->failed && shift < 64 && codec->at < codec->end; shift += 7) {
        *value |= (uint64_t)(*codec->at & 127) << shift;
        if (*codec->at++ < 128)
            return;
    }
    codec->failed = true;
    *value = 0;
}

void lattice__code_32(struct codec *codec, uint32_t *value, uint32_t most)
{
    uint64_t wide = *value;
    lattice__code_64(codec, &wide);
    codec->failed |= wide > most;
    if (!codec->out)
        *value = codec->failed ? 0 : (uint32_t)wide;
}

void lattice__code_flag(struct codec *codec, bool *flag)
{
    uint32_t number = *flag;
    lattice__code_32(codec, &number, 1);
    if (!codec->out)
        *flag = number;
}

void lattice__code_text(struct codec *codec, const char **text)
{
    uint64_t size = codec->out && *text ? strlen(*text) : 0;
    lattice__code_64(codec, &size);
    if (codec->out) {
        lattice__buffer_append(codec->out, *text ? *text : "", size);
        return;
    }
    *text = "";
    codec->failed |= size > (size_t)(codec->end - codec->at);
    if (codec->failed || !size)
        return;
    const char *copy = lattice__arena_memdup(&codec->arena, codec->at, size);
    codec->at += size;
    codec->failed |= !copy || strlen(copy) != size;
    if (copy)
        *text = copy;
}

void lattice__code_line(struct codec *codec, char *text, size_t capacity)
{
    const char *coded = text;
    lattice__code_text(codec, &coded);
    if (!codec->out)
        lattice__text_format(text, capacity, "%s", coded);
}
