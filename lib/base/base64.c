#include "base/base64.h"

#include <stdint.h>
#include <string.h>

#define LETTERS_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

static const char alphabets[][65] = {
    [LATTICE__BASE64_STANDARD] = LETTERS_AND_DIGITS "+/",
    [LATTICE__BASE64_URL] = LETTERS_AND_DIGITS "-_",
};

void lattice__base64_encode(const void *bytes, size_t size, enum lattice__base64_form form,
                            struct lattice__buffer *text)
{
    for (size_t at = 0; at < size; at += 3) {
        size_t taken = LESSER(size - at, 3);
        uint8_t group[3] = { 0 };
        memcpy(group, (const uint8_t *)bytes + at, taken);
        uint32_t bits = (uint32_t)group[0] << 16 | (uint32_t)group[1] << 8 | group[2];
        char digits[4] = { '=', '=', '=', '=' };
        for (size_t i = 0; i <= taken; i++)
            digits[i] = alphabets[form][bits >> (18 - 6 * i) & 63];
        lattice__buffer_append(text, digits, form == LATTICE__BASE64_URL ? taken + 1 : 4);
    }
}

static int digit_value(char digit)
{
    for (size_t form = 0; form < ARRAY_LENGTH(alphabets); form++) {
        const char *found = memchr(alphabets[form], digit, 64);
        if (found)
            return (int)(found - alphabets[form]);
    }
    return -1;
}

bool lattice__base64_decode(const char *text, size_t size, struct lattice__buffer *bytes)
{
    while (size && text[size - 1] == '=')
        size--;
    lattice__buffer_append_text(bytes, "");
    uint32_t bits = 0, bit_count = 0;
    for (size_t i = 0; i < size; i++) {
        int value = digit_value(text[i]);
        if (value < 0)
            return false;
        bits = bits << 6 | (uint32_t)value;
        bit_count += 6;
        if (bit_count >= 8) {
            bit_count -= 8;
            lattice__buffer_append(bytes, &(uint8_t){ (uint8_t)(bits >> bit_count) }, 1);
        }
    }
    return size % 4 != 1;
}
