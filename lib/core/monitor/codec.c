/* "LMON", the version, the kind, the record, and a checksum of all that. A number takes 8 bytes,
 * the lowest first. */
#include "core/monitor/codec.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"

enum {
    FORMAT_VERSION = 1,
    WORD_BYTES = 8,
    MARK_BYTES = 4,
};

static const char mark[] = "LMON";

/* FNV-1a, which any change of one byte changes. */
static uint64_t checksum(const unsigned char *bytes, size_t size)
{
    uint64_t sum = 0xcbf29ce484222325;
    for (size_t i = 0; i < size; i++)
        sum = (sum ^ bytes[i]) * 0x100000001b3;
    return sum;
}

static uint64_t read_word(const unsigned char *bytes)
{
    uint64_t word = 0;
    for (int i = 0; i < WORD_BYTES; i++)
        word |= (uint64_t)bytes[i] << 8 * i;
    return word;
}

static void write_word(struct codec *codec, uint64_t word)
{
    unsigned char *bytes = lattice__buffer_extend(&codec->out, WORD_BYTES);
    for (int i = 0; bytes && i < WORD_BYTES; i++)
        bytes[i] = (unsigned char)(word >> 8 * i);
}

/* NULL if there are fewer left. */
static const unsigned char *take_bytes(struct codec *codec, size_t size)
{
    codec->failed |= size > (size_t)(codec->end - codec->at);
    if (codec->failed)
        return NULL;
    codec->at += size;
    return codec->at - size;
}

void lattice__codec_number(struct codec *codec, uint64_t *number, uint64_t most)
{
    if (!codec->is_reading) {
        write_word(codec, *number);
        return;
    }
    const unsigned char *bytes = take_bytes(codec, WORD_BYTES);
    uint64_t word = bytes ? read_word(bytes) : 0;
    codec->failed |= word > most;
    *number = codec->failed ? 0 : word;
}

void lattice__codec_reals(struct codec *codec, double *reals, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t bits;
        memcpy(&bits, &reals[i], sizeof(bits));
        lattice__codec_number(codec, &bits, UINT64_MAX);
        if (codec->is_reading)
            memcpy(&reals[i], &bits, sizeof(bits));
    }
}

void lattice__codec_name(struct codec *codec, char name[LATTICE_SOURCE_BYTES])
{
    uint64_t length = strlen(name);
    lattice__codec_number(codec, &length, LATTICE_SOURCE_BYTES - 1);
    if (!codec->is_reading) {
        lattice__buffer_append(&codec->out, name, length);
        return;
    }
    const unsigned char *bytes = take_bytes(codec, length);
    if (bytes) {
        memcpy(name, bytes, length);
        name[length] = '\0';
    }
}

struct codec lattice__codec_create(enum saved_kind kind)
{
    struct codec codec = { 0 };
    lattice__buffer_append_text(&codec.out, mark);
    write_word(&codec, FORMAT_VERSION);
    write_word(&codec, kind);
    return codec;
}

lattice_status lattice__codec_take(struct codec *codec, void **bytes, size_t *size,
                                   lattice_error *error)
{
    if (!bytes || !size) {
        lattice__buffer_clear(&codec->out);
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "bytes or size is NULL");
    }
    write_word(codec, checksum((unsigned char *)codec->out.data, codec->out.size));
    size_t written = codec->out.size;
    void *taken = lattice__buffer_take(&codec->out);
    if (!taken)
        return lattice__fail_nomem(error);
    *bytes = taken;
    *size = written;
    return LATTICE_OK;
}

lattice_status lattice__codec_open(struct codec *codec, enum saved_kind kind, const void *bytes,
                                   size_t size, lattice_error *error)
{
    if (!bytes || size < MARK_BYTES + 3 * WORD_BYTES || memcmp(bytes, mark, MARK_BYTES) != 0)
        return lattice__codec_refuse(error);
    const unsigned char *start = bytes, *end = start + size - WORD_BYTES;
    if (read_word(end) != checksum(start, size - WORD_BYTES))
        return lattice__codec_refuse(error);

    *codec = (struct codec){ .is_reading = true, .at = start + MARK_BYTES, .end = end };
    uint64_t version = 0, saved_kind = 0;
    lattice__codec_number(codec, &version, UINT64_MAX);
    if (version > FORMAT_VERSION)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "Upgrade liblattice.",
                             "the saved monitor has format %" PRIu64 ", and this release reads %d",
                             version, FORMAT_VERSION);
    lattice__codec_number(codec, &saved_kind, UINT64_MAX);
    return version && saved_kind == kind ? LATTICE_OK : lattice__codec_refuse(error);
}

lattice_status lattice__codec_close(struct codec *codec, lattice_error *error)
{
    codec->failed |= codec->at != codec->end;
    return lattice__codec_check(codec, LATTICE_OK, error);
}
