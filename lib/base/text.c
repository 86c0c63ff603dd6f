#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

size_t lattice__utf8_character_size(const char *text, size_t size)
{
    static const uint32_t least_for_size[] = { 0, 0, 0x80, 0x800, 0x10000 };
    const unsigned char *bytes = (const unsigned char *)text;
    if (size == 0 || bytes[0] < 0x80)
        return size ? 1 : 0;

    size_t needed = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8 || needed > size)
        return 0;
    uint32_t code = bytes[0] & (0x7fU >> needed);
    for (size_t i = 1; i < needed; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < least_for_size[needed] || code > 0x10ffff || is_surrogate ? 0 : needed;
}

bool lattice__text_is_utf8(const char *text, size_t size)
{
    for (size_t at = 0, step; at < size; at += step) {
        uint64_t word = UINT64_MAX;
        if (size - at >= sizeof(word))
            memcpy(&word, text + at, sizeof(word));
        bool is_ascii = !(word & 0x8080808080808080);
        step = is_ascii ? sizeof(word) : lattice__utf8_character_size(text + at, size - at);
        if (step == 0)
            return false;
    }
    return true;
}

static bool is_control(const unsigned char *character)
{
    return character[0] < 0x20 || character[0] == 0x7f ||
           (character[0] == 0xc2 && character[1] < 0xa0);
}

void lattice__text_vformat(char *line, size_t capacity, const char *format, va_list arguments)
{
    if (vsnprintf(line, capacity, format, arguments) < 0)
        line[0] = '\0';
    for (size_t at = 0, size = strlen(line), step; at < size; at += step) {
        step = lattice__utf8_character_size(line + at, size - at);
        if (step == 0 || is_control((unsigned char *)line + at)) {
            line[at] = '?';
            step = 1;
        }
    }
}

void lattice__text_format(char *line, size_t capacity, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(line, capacity, format, arguments);
    va_end(arguments);
}

bool lattice__text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool lattice__text_ends_with(const char *text, const char *suffix)
{
    size_t size = strlen(text), suffix_size = strlen(suffix);
    return size >= suffix_size && strcmp(text + size - suffix_size, suffix) == 0;
}

bool lattice__text_spells(const char *text, const char *name)
{
    for (; *text && *name; text++, name++) {
        if (tolower((unsigned char)(*text == '-' ? '_' : *text)) != tolower((unsigned char)*name))
            return false;
    }
    return *text == *name;
}

bool lattice__text_scan_number(const char **cursor, uint64_t *number)
{
    const char *at = *cursor;
    uint64_t value = 0;
    for (; *at >= '0' && *at <= '9'; at++) {
        if (__builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, *at - '0', &value))
            return false;
    }
    if (at == *cursor)
        return false;
    *cursor = at;
    *number = value;
    return true;
}

bool lattice__text_scan_millionths(const char **cursor, uint64_t *millionths)
{
    const char *at = *cursor;
    uint64_t value;
    if (!lattice__text_scan_number(&at, &value) || value > UINT32_MAX)
        return false;
    value *= 1000000;
    at += *at == '.';
    for (uint64_t unit = 100000; *at >= '0' && *at <= '9'; unit /= 10)
        value += unit * (uint64_t)(*at++ - '0');
    *cursor = at;
    *millionths = value;
    return true;
}

bool lattice__text_to_number(const char *text, uint64_t *number)
{
    uint64_t value;
    if (!lattice__text_scan_number(&text, &value) || *text)
        return false;
    *number = value;
    return true;
}

enum {
    LONGEST_WORD = 63
};

/* Insertions, deletions, changes and swaps of neighbours, ignoring case. */
static size_t edit_distance(const char *a, size_t a_size, const char *b, size_t b_size)
{
    unsigned char cost[LONGEST_WORD + 1][LONGEST_WORD + 1];
    for (size_t i = 0; i <= a_size; i++) {
        for (size_t j = 0; j <= b_size; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = (unsigned char)(i + j);
                continue;
            }
            bool differs = tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]);
            int best = LESSER(cost[i - 1][j], cost[i][j - 1]) + 1;
            best = LESSER(best, cost[i - 1][j - 1] + differs);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = LESSER(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (unsigned char)best;
        }
    }
    return cost[a_size][b_size];
}

void lattice__spelling_offer(struct lattice__spelling *spelling, const char *candidate)
{
    size_t word_size = strlen(spelling->word), candidate_size = strlen(candidate);
    if (word_size > LONGEST_WORD || candidate_size > LONGEST_WORD)
        return;
    size_t distance = edit_distance(spelling->word, word_size, candidate, candidate_size);
    bool is_close = distance <= (GREATER(word_size, candidate_size) + 1) / 3;
    if (is_close && (!spelling->nearest || distance < spelling->distance)) {
        spelling->nearest = candidate;
        spelling->distance = distance;
    }
}

bool lattice__path_is_within(const char *path, const char *directory)
{
    size_t size = strlen(directory);
    return strncmp(path, directory, size) == 0 && (!path[size] || path[size] == '/');
}

void lattice__hex_write(const uint8_t *bytes, size_t size, char *text)
{
    static const char digits[] = "0123456789abcdef";
    for (size_t i = 0; i < size; i++) {
        *text++ = digits[bytes[i] >> 4];
        *text++ = digits[bytes[i] & 15];
    }
    *text = '\0';
}
