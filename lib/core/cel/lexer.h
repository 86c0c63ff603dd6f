#ifndef LATTICE_CORE_CEL_LEXER_H
#define LATTICE_CORE_CEL_LEXER_H

#include "core/cel/tree.h"

enum token_kind {
    TOKEN_END,
    TOKEN_SYMBOL,
    TOKEN_NAME,
    TOKEN_QUOTED_NAME,
    TOKEN_CONSTANT,
};

struct token {
    enum token_kind kind;
    size_t at, end;
    const char *text;      /* Of a symbol or a name. */
    struct value constant; /* A number has no sign, so the int 2^63 is here INT64_MIN. */
};

/* Replaces `*token` with the one after it; a zeroed one comes before the first. */
bool lattice__cel_next_token(struct compiler *compiler, struct token *token);

/* Reads a decimal with no sign, in any locale, and gives its length: 0 if there is none. */
size_t lattice__cel_scan_double(const char *text, size_t size, double *real);

#endif
