/* Text without a NUL, and reading it from the left. What fails to take leaves it as it was. */
#ifndef LATTICE_CORE_KERNEL_LOG_SPAN_H
#define LATTICE_CORE_KERNEL_LOG_SPAN_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/macros.h"

struct span {
    const char *at, *end;
};

static inline struct span span_of(const char *text)
{
    return (struct span){ text, text + strlen(text) };
}

static inline size_t span_size(struct span span)
{
    return (size_t)(span.end - span.at);
}

/* NUL at the end. */
static inline char peek(struct span span)
{
    return (char)(span.at < span.end ? *span.at : '\0');
}

static inline bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static inline bool is_letter(char c)
{
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
}

static inline bool is_hex(char c)
{
    return is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'f');
}

static inline bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

static inline bool is_name_part(char c)
{
    return is_letter(c) || is_digit(c) || c == '_' || c == '-' || c == '.' || c == '/';
}

/* Inlined by force, so that a literal's comparison is compiled in. */
__attribute__((always_inline)) static inline bool starts(struct span span, const char *text)
{
    size_t size = strlen(text);
    return span_size(span) >= size && *span.at == *text && memcmp(span.at, text, size) == 0;
}

__attribute__((always_inline)) static inline bool equals(struct span span, const char *text)
{
    return span_size(span) == strlen(text) && starts(span, text);
}

__attribute__((always_inline)) static inline bool take(struct span *span, const char *text)
{
    if (!starts(*span, text))
        return false;
    span->at += strlen(text);
    return true;
}

__attribute__((always_inline)) static inline struct span take_while(struct span *span,
                                                                    bool (*fits)(char))
{
    struct span taken = { span->at, span->at };
    while (taken.end < span->end && fits(*taken.end))
        taken.end++;
    span->at = taken.end;
    return taken;
}

/* Of up to 18 digits. */
static inline bool take_number(struct span *span, uint64_t *number)
{
    struct span rest = *span, digits = take_while(&rest, is_digit);
    if (span_size(digits) == 0 || span_size(digits) > 18)
        return false;
    for (*number = 0; digits.at < digits.end; digits.at++)
        *number = *number * 10 + (uint64_t)(*digits.at - '0');
    *span = rest;
    return true;
}

static inline bool take_hex(struct span *span, uint32_t *number)
{
    struct span rest = *span;
    take(&rest, "0x");
    struct span digits = take_while(&rest, is_hex);
    if (span_size(digits) == 0 || span_size(digits) > 8)
        return false;
    for (*number = 0; digits.at < digits.end; digits.at++)
        *number = *number << 4 | (uint32_t)((*digits.at & 0xf) + (is_digit(*digits.at) ? 0 : 9));
    *span = rest;
    return true;
}

/* Moves past the first `text`. On a line's length, memmem() spends longer in preparing. */
static inline bool skip_past(struct span *span, const char *text)
{
    for (struct span rest = *span; rest.at < rest.end; rest.at++) {
        if (!(rest.at = memchr(rest.at, *text, span_size(rest))))
            break;
        if (take(&rest, text)) {
            *span = rest;
            return true;
        }
    }
    return false;
}

/* Moves past the last. */
static inline bool skip_past_last(struct span *span, const char *text)
{
    bool is_found = false;
    while (skip_past(span, text))
        is_found = true;
    return is_found;
}

static inline bool contains(struct span span, const char *text)
{
    return skip_past(&span, text);
}

/* Cuts what does not fit. Returns `copy`. */
static inline char *span_copy(char *copy, size_t capacity, struct span span)
{
    size_t size = LESSER(span_size(span), capacity - 1);
    if (size)
        memcpy(copy, span.at, size);
    copy[size] = '\0';
    return copy;
}

#endif
