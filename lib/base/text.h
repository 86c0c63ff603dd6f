#ifndef LATTICE_BASE_TEXT_H
#define LATTICE_BASE_TEXT_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/macros.h"

/* The bytes of the UTF-8 character that starts `text`; 0 if it is malformed or cut short. */
size_t lattice__utf8_character_size(const char *text, size_t size);
bool lattice__text_is_utf8(const char *text, size_t size);

/* Like snprintf, but the result is safe in a terminal or a header: each control character or
 * malformed byte becomes '?'. */
void lattice__text_format(char *line, size_t capacity, const char *format, ...) PRINTF_LIKE(3, 4);
void lattice__text_vformat(char *line, size_t capacity, const char *format, va_list arguments)
    PRINTF_LIKE(3, 0);

bool lattice__text_starts_with(const char *text, const char *prefix);
bool lattice__text_ends_with(const char *text, const char *suffix);
/* Whether `text` is `name`, ignoring case, and taking '-' for '_'. */
bool lattice__text_spells(const char *text, const char *name);
/* Whether `path` is `directory` or below it, going by their text alone. */
bool lattice__path_is_within(const char *path, const char *directory);

/* Writes two lower-case digits for each byte, and then a NUL. */
void lattice__hex_write(const uint8_t *bytes, size_t size, char *text);

/* Reads the decimal digits at `*cursor` and moves past them. False if there are none, or too many.
 */
bool lattice__text_scan_number(const char **cursor, uint64_t *number);
/* A decimal such as 0.25, without floating point or a locale. Finer digits are dropped. */
bool lattice__text_scan_millionths(const char **cursor, uint64_t *millionths);
/* A whole number in text that must hold nothing else. */
bool lattice__text_to_number(const char *text, uint64_t *number);

/* Finds what a misspelt `word` was meant to be. Set `word`, zero the rest, offer each candidate. */
struct lattice__spelling {
    const char *word;
    const char *nearest; /* NULL while nothing is close. */
    size_t distance;
};
void lattice__spelling_offer(struct lattice__spelling *spelling, const char *candidate);

#endif
