/* A number is seven bits to a byte, the lowest first. Text is its length and its bytes. */
#include "base/codec.h"

#include <string.h>

#include "base/text.h"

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
