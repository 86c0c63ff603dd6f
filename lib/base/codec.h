/* For saved state. One description of each record serves for writing it and for reading it, so the
 * two cannot drift apart. Writing changes nothing that it is given. */
#ifndef LATTICE_BASE_CODEC_H
#define LATTICE_BASE_CODEC_H

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/macros.h"

/* After a failure every read gives zero, so check once, before what was read is used. */
struct codec {
    const void *context;         /* The caller's own. */
    struct lattice__buffer *out; /* NULL when reading. */
    const unsigned char *at, *end;
    struct lattice__arena arena; /* Owns the text and the lists that were read. */
    bool failed;
};

void lattice__code_64(struct codec *codec, uint64_t *value);
void lattice__code_32(struct codec *codec, uint32_t *value, uint32_t most);
void lattice__code_flag(struct codec *codec, bool *flag);
/* NULL is the same as empty. */
void lattice__code_text(struct codec *codec, const char **text);
/* For text in an array. What does not fit is cut off. */
void lattice__code_line(struct codec *codec, char *text, size_t capacity);

/* Codes each of the pointers that follow with `code`. */
#define CODE_EACH(code, type, codec, ...)                      \
    do {                                                       \
        __typeof__(type) *const each_[] = { __VA_ARGS__ };     \
        for (size_t at_ = 0; at_ < ARRAY_LENGTH(each_); at_++) \
            code(codec, each_[at_]);                           \
    } while (0)
#define CODE_NUMBERS(...) CODE_EACH(lattice__code_64, uint64_t, __VA_ARGS__)
#define CODE_FLAGS(...) CODE_EACH(lattice__code_flag, bool, __VA_ARGS__)
#define CODE_TEXTS(...) CODE_EACH(lattice__code_text, const char *, __VA_ARGS__)

#endif
