#include "core/cel/lexer.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS

static bool is_one_of(char character, const char *set)
{
    return character && strchr(set, character);
}

/* 16 for what is no digit. */
static unsigned digit_value(char character)
{
    if (is_one_of(character, "abcdefABCDEF"))
        return (unsigned)((character | 32) - 'a' + 10);
    return is_one_of(character, DIGITS) ? (unsigned)(character - '0') : 16;
}

static size_t count_digits(const char *text, size_t at, size_t size)
{
    size_t count = 0;
    while (at + count < size && is_one_of(text[at + count], DIGITS))
        count++;
    return count;
}

size_t lattice__cel_scan_double(const char *text, size_t size, double *real)
{
    char plain[400];
    size_t whole = count_digits(text, 0, size);
    size_t fraction = whole < size && text[whole] == '.' ? count_digits(text, whole + 1, size) : 0;
    if (!(whole + fraction) || whole + fraction > sizeof(plain) - 32)
        return 0;
    size_t at = whole + (fraction ? fraction + 1 : 0);
    long exponent = 0;
    if (at + 1 < size && is_one_of(text[at], "eE")) {
        size_t first = at + 1 + is_one_of(text[at + 1], "+-");
        size_t count = count_digits(text, first, size);
        for (size_t i = 0; i < count; i++)
            exponent = LESSER(10 * exponent + (text[first + i] - '0'), 100000);
        exponent = text[at + 1] == '-' ? -exponent : exponent;
        at = count ? first + count : at;
    }
    /* Without a point, strtod does not depend on the locale. */
    snprintf(plain, sizeof(plain), "%.*s%.*se%ld", (int)whole, text, (int)fraction,
             fraction ? text + whole + 1 : "", exponent - (long)fraction);
    *real = strtod(plain, NULL);
    return at;
}

static bool read_number(struct compiler *compiler, struct token *token)
{
    const char *text = compiler->text + token->at;
    bool is_hex = text[0] == '0' && is_one_of(text[1], "xX") && digit_value(text[2]) < 16;
    unsigned base = is_hex ? 16 : 10;
    size_t size = is_hex ? 2 : 0;
    uint64_t number = 0;
    bool is_too_large = false;
    for (; digit_value(text[size]) < base; size++) {
        is_too_large |= number > ((1ULL << 63) - digit_value(text[size])) / base;
        number = number * base + digit_value(text[size]);
    }
    token->constant = make_int((int64_t)number);

    double real = 0;
    size_t real_size = is_hex ? size : lattice__cel_scan_double(text, strlen(text), &real);
    if (real_size != size) {
        size = real_size;
        is_too_large = !size || isinf(real);
        token->constant = make_double(real);
    }
    token->end = token->at + size;
    if (is_too_large)
        return lattice__cel_refuse(compiler, token->at, "An int and a double have 64 bits.",
                                   "the number is too large");
    if (is_one_of(text[size], "uU"))
        return lattice__cel_refuse(compiler, token->at, "Leave out the u.",
                                   "uint is outside the subset");
    return true;
}

static size_t put_utf8(char *out, uint32_t point)
{
    size_t size = point < 0x80 ? 1 : point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;
    for (size_t i = size - 1; i > 0; i--, point >>= 6)
        out[i] = (char)(0x80 | (point & 0x3f));
    out[0] = (char)(size == 1 ? point : (0xff00U >> size) | point);
    return size;
}

/* Takes what follows a backslash, and gives its length: 0 if it is no escape. */
static size_t read_escape(const char *text, uint32_t *point)
{
    static const char letters[] = "abfnrtv\\?\"'`", meanings[] = "\a\b\f\n\r\t\v\\?\"'`";
    if (is_one_of(*text, letters)) {
        *point = (uint32_t)meanings[strchr(letters, *text) - letters];
        return 1;
    }
    bool is_octal = is_one_of(*text, "0123");
    if (!is_octal && !is_one_of(*text, "xXuU"))
        return 0;
    size_t size = *text == 'U' ? 9 : *text == 'u' ? 5 : 3;
    unsigned base = is_octal ? 8 : 16;
    *point = 0;
    for (size_t i = !is_octal; i < size; i++) {
        if (digit_value(text[i]) >= base)
            return 0;
        *point = *point * base + digit_value(text[i]);
    }
    return *point > 0x10ffff || (*point >= 0xd800 && *point < 0xe000) ? 0 : size;
}

static bool read_string(struct compiler *compiler, struct token *token, bool is_raw)
{
    const char *quote = compiler->text + token->at + is_raw;
    size_t quote_size = quote[1] == *quote && quote[2] == *quote ? 3 : 1;
    char bytes[LONGEST_CONDITION_BYTES]; /* No escape is shorter than what it stands for. */
    size_t size = 0;
    const char *at = quote + quote_size;
    while (strncmp(at, quote, quote_size) != 0) {
        if (!*at || (quote_size == 1 && is_one_of(*at, "\r\n")))
            return lattice__cel_refuse(compiler, token->at, "Add the closing quote.",
                                       "the string does not end");
        if (is_raw || *at != '\\') {
            bytes[size++] = *at++;
            continue;
        }
        uint32_t point;
        size_t escape_size = read_escape(at + 1, &point);
        if (!escape_size)
            return lattice__cel_refuse(compiler, (size_t)(at - compiler->text),
                                       "Double the backslash, or write a raw string, as r'\\d+'.",
                                       "there is no such escape");
        size += put_utf8(bytes + size, point);
        at += 1 + escape_size;
    }
    token->end = (size_t)(at - compiler->text) + quote_size;
    token->constant = make_string(lattice__arena_memdup(compiler->arena, bytes, size), size);
    return !compiler->arena->failed;
}

static bool read_name(struct compiler *compiler, struct token *token)
{
    const char *text = compiler->text + token->at;
    bool is_quoted = *text == '`';
    size_t size =
        is_quoted ? strspn(text + 1, NAME_CHARACTERS "./- ") : strspn(text, NAME_CHARACTERS);
    if (is_quoted && (!size || text[size + 1] != '`'))
        return lattice__cel_refuse(compiler, token->at, "Write the key as in map['key'].",
                                   "the name in backticks is malformed");
    if (size <= 2 && strspn(text, "bBrR") == size && is_one_of(text[size], "'\""))
        return lattice__cel_refuse(compiler, token->at, "Leave out the b.",
                                   "bytes are outside the subset");
    token->end = token->at + size + (is_quoted ? 2 : 0);
    token->text = lattice__arena_memdup(compiler->arena, text + is_quoted, size);
    if (!token->text)
        return false;
    token->kind = is_quoted ? TOKEN_QUOTED_NAME : TOKEN_NAME;
    if (!is_quoted && strcmp(token->text, "in") == 0)
        token->kind = TOKEN_SYMBOL;
    return true;
}

static bool read_symbol(struct compiler *compiler, struct token *token)
{
    static const char *const symbols[] = { "==", "!=", "<=", ">=", "&&", "||", "<", ">",
                                           "!",  "+",  "-",  "*",  "/",  "%",  "?", ":",
                                           ".",  ",",  "(",  ")",  "[",  "]",  "{", "}" };
    const char *text = compiler->text + token->at;
    for (size_t i = 0; i < ARRAY_LENGTH(symbols); i++) {
        if (strncmp(text, symbols[i], strlen(symbols[i])) == 0) {
            token->kind = TOKEN_SYMBOL;
            token->text = symbols[i];
            token->end = token->at + strlen(symbols[i]);
            return true;
        }
    }
    if (*text < ' ' || *text > '~')
        return lattice__cel_refuse(compiler, token->at,
                                   "Retype it: it may be a curly quote or a no-break space.",
                                   "this character can only stand in a string");
    return lattice__cel_refuse(compiler, token->at,
                               *text == '=' ? "Compare with ==, and match with text.matches('...')."
                               : *text == '#' ? "A comment starts with //."
                                              : "Join conditions with && and ||.",
                               "there is no operator %c", *text);
}

bool lattice__cel_next_token(struct compiler *compiler, struct token *token)
{
    const char *text = compiler->text + token->end;
    for (text += strspn(text, " \t\r\n\f"); text[0] == '/' && text[1] == '/';) {
        text += strcspn(text, "\n");
        text += strspn(text, " \t\r\n\f");
    }
    size_t at = (size_t)(text - compiler->text);
    *token = (struct token){ *text ? TOKEN_CONSTANT : TOKEN_END, at, at, "" };
    if (!*text)
        return true;
    bool is_raw = is_one_of(*text, "rR");
    if (is_one_of(text[is_raw], "'\""))
        return read_string(compiler, token, is_raw);
    if (is_one_of(text[*text == '.'], DIGITS))
        return read_number(compiler, token);
    if (is_one_of(*text, NAME_CHARACTERS "`"))
        return read_name(compiler, token);
    return read_symbol(compiler, token);
}
