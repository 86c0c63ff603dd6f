/* For saved state. One description of each record serves for writing it and for reading it, so the
 * two cannot drift apart. Writing changes nothing that it is given. */
#ifndef LATTICE_BASE_CODEC_H
#define LATTICE_BASE_CODEC_H

#include <stdbool.h>
#include <stdint.h>

#include <lattice/error.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/macros.h"

/* After a failure every read gives zero, so check once, before what was read is used. */
struct codec {
    const void *context;         /* The caller's own. */
    struct lattice__buffer *out; /* NULL when reading. */
    const unsigned char *at, *end;
    struct lattice__arena arena; /* Owns the text and the lists that were read. */
    const char *name;            /* Of the format that is being read. */
    bool failed;
};

static inline void lattice__codec_clear_at_exit(struct codec *codec)
{
    lattice__arena_clear(&codec->arena);
}

/* Saved bytes start with a mark and a version. */
struct lattice__format {
    const char *mark;
    const char *name; /* For messages, such as "trust". */
    uint64_t version;
};
struct codec lattice__codec_start_writing(const struct lattice__format *format,
                                          struct lattice__buffer *out);
/* The caller releases `*bytes` with lattice_free(). */
lattice_status lattice__codec_finish_writing(const struct codec *codec, void **bytes, size_t *size,
                                             lattice_error *error);
/* Fails with CORRUPT, or with UNSUPPORTED for a later version. */
lattice_status lattice__codec_start_reading(struct codec *codec,
                                            const struct lattice__format *format, const void *bytes,
                                            size_t size, lattice_error *error);
/* Fails with CORRUPT or NOMEM if a read has failed. */
lattice_status lattice__codec_check(const struct codec *codec, lattice_error *error);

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
