/* YAML, and so JSON, as a tree whose every value knows its file and line. */
#ifndef LATTICE_BASE_DOCUMENT_H
#define LATTICE_BASE_DOCUMENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/error.h"

enum lattice__value_kind {
    LATTICE__VALUE_NULL, /* Nothing, "~" or "null", without quotes. */
    LATTICE__VALUE_TEXT,
    LATTICE__VALUE_LIST,
    LATTICE__VALUE_MAP,
};

struct lattice__value {
    enum lattice__value_kind kind;
    const char *key;                    /* Its name in the map that holds it; otherwise NULL. */
    const char *text;                   /* NULL unless it is text. */
    const struct lattice__value *items; /* Of a list or a map, as written; merged keys come last. */
    size_t count;
    const char *file_name;
    size_t line; /* From 1; that of its key, if it has one. */
};

/* `*root` lives in `arena`. It takes a byte-order mark, CRLF, tabs, no-break spaces, aliases and
 * merge keys; maps that "---" separates are read as one. It refuses a key given twice, and fails
 * with LIMIT past a depth of 64 or when aliases stand for more than 64 MiB. */
lattice_status lattice__document_read(struct lattice__arena *arena, const char *text, size_t size,
                                      const char *file_name, const struct lattice__value **root,
                                      lattice_error *error);

/* NULL if `map` is NULL or no map, or if `key` is absent or null. */
const struct lattice__value *lattice__value_get(const struct lattice__value *map, const char *key);

/* Puts "FILE:LINE: KEY: " before the message of a failure, if `status` is one, and returns it. */
lattice_status lattice__value_locate(const struct lattice__value *value, lattice_status status,
                                     lattice_error *error);
/* Describes a fault in `value`, from a hint and a format, and yields INVALID. */
#define lattice__value_fail(value, error, ...)                   \
    (lattice__describe(error, LATTICE_ERR_INVALID, __VA_ARGS__), \
     lattice__value_locate(value, LATTICE_ERR_INVALID, error), LATTICE_ERR_INVALID)

/* The rest accept a value that is NULL or null, and then leave their output alone. Their errors
 * are already located. Lists of names end with NULL. */
lattice_status lattice__value_expect(const struct lattice__value *value,
                                     enum lattice__value_kind kind, lattice_error *error);
/* A map with none but these keys. The error gives the nearest. */
lattice_status lattice__value_check_keys(const struct lattice__value *map, const char *const *keys,
                                         lattice_error *error);
lattice_status lattice__value_to_text(const struct lattice__value *value, const char **text,
                                      lattice_error *error);
lattice_status lattice__value_to_choice(const struct lattice__value *value,
                                        const char *const *choices, size_t *index,
                                        lattice_error *error);
lattice_status lattice__value_to_flag(const struct lattice__value *value, bool *flag,
                                      lattice_error *error);
lattice_status lattice__value_to_number(const struct lattice__value *value, uint64_t least,
                                        uint64_t most, uint64_t *number, lattice_error *error);
lattice_status lattice__value_to_real(const struct lattice__value *value, double *real,
                                      lattice_error *error);
lattice_status lattice__value_to_duration(const struct lattice__value *value, uint64_t *ms,
                                          lattice_error *error);
lattice_status lattice__value_to_size(const struct lattice__value *value, uint64_t *bytes,
                                      lattice_error *error);
/* A list of texts, or one text as a list of one. */
lattice_status lattice__value_to_texts(const struct lattice__value *value,
                                       const struct lattice__value **items, size_t *count,
                                       lattice_error *error);

#endif
