/* A number is its decimal digits and a space. Text is its length and its bytes. A list is its
 * length and its items. */
#include "core/sched/encoding.h"

#include <string.h>

#include "core/sched/request.h"

void lattice__encode_number(struct lattice__buffer *buffer, uint64_t number)
{
    char digits[sizeof("18446744073709551615")];
    size_t first = sizeof(digits);
    digits[--first] = ' ';
    do {
        digits[--first] = (char)('0' + number % 10);
        number /= 10;
    } while (number);
    lattice__buffer_append(buffer, digits + first, sizeof(digits) - first);
}

void lattice__encode_text(struct lattice__buffer *buffer, const char *text)
{
    size_t size = text ? strlen(text) : 0;
    lattice__encode_number(buffer, size);
    lattice__buffer_append(buffer, text, size);
}

static void encode_names(struct lattice__buffer *buffer, const char *const *names)
{
    size_t count = lattice__names_count(names);
    lattice__encode_number(buffer, count);
    for (size_t i = 0; i < count; i++)
        lattice__encode_text(buffer, names[i]);
}

void lattice__encode_fields(struct lattice__buffer *buffer, const struct field *fields,
                            const void *record)
{
    for (const struct field *field = fields; field->type != FIELD_END; field++) {
        const void *value = (const char *)record + field->offset;
        if (field->type == FIELD_FLAG) {
            lattice__encode_number(buffer, *(const bool *)value);
        } else if (field->type == FIELD_32) {
            lattice__encode_number(buffer, *(const uint32_t *)value);
        } else if (field->type == FIELD_TEXT) {
            lattice__encode_text(buffer, *(const char *const *)value);
        } else if (field->type == FIELD_NAMES) {
            encode_names(buffer, *(const char *const *const *)value);
        } else {
            for (size_t i = 0; i < GREATER(field->length, 1); i++) {
                uint64_t bits;
                memcpy(&bits, (const char *)value + i * sizeof(bits), sizeof(bits));
                lattice__encode_number(buffer, bits);
            }
        }
    }
}

uint64_t lattice__decode_number(struct decoder *decoder, uint64_t most)
{
    const char *first = decoder->at;
    uint64_t number = 0;
    while (!decoder->failed && decoder->at < decoder->end) {
        char digit = *decoder->at++;
        if (digit == ' ' && decoder->at > first + 1 && number <= most)
            return number;
        if (digit < '0' || digit > '9' || __builtin_mul_overflow(number, 10, &number) ||
            __builtin_add_overflow(number, digit - '0', &number))
            break;
    }
    decoder->failed = true;
    return 0;
}

size_t lattice__decode_count(struct decoder *decoder)
{
    uint64_t count = lattice__decode_number(decoder, UINT64_MAX);
    decoder->failed |= count > (size_t)(decoder->end - decoder->at);
    return decoder->failed ? 0 : count;
}

const char *lattice__decode_text(struct decoder *decoder)
{
    size_t size = lattice__decode_count(decoder);
    if (size == 0)
        return NULL;
    const char *text = lattice__arena_memdup(&decoder->arena, decoder->at, size);
    decoder->at += size;
    decoder->failed |= !text || strlen(text) != size;
    return text;
}

const char *const *lattice__decode_names(struct decoder *decoder)
{
    size_t count = lattice__decode_count(decoder);
    if (count == 0)
        return NULL;
    const char **names = lattice__arena_calloc(&decoder->arena, count + 1, sizeof(*names));
    decoder->failed |= !names;
    for (size_t i = 0; names && i < count && !decoder->failed; i++) {
        names[i] = lattice__decode_text(decoder);
        decoder->failed |= !names[i];
    }
    return names;
}

void lattice__decode_fields(struct decoder *decoder, const struct field *fields, void *record)
{
    for (const struct field *field = fields; field->type != FIELD_END; field++) {
        if (field->since > decoder->version)
            continue;
        void *value = (char *)record + field->offset;
        if (field->type == FIELD_FLAG) {
            *(bool *)value = lattice__decode_number(decoder, 1);
        } else if (field->type == FIELD_32) {
            *(uint32_t *)value = (uint32_t)lattice__decode_number(decoder, UINT32_MAX);
        } else if (field->type == FIELD_TEXT) {
            *(const char **)value = lattice__decode_text(decoder);
        } else if (field->type == FIELD_NAMES) {
            *(const char *const **)value = lattice__decode_names(decoder);
        } else {
            for (size_t i = 0; i < GREATER(field->length, 1); i++) {
                uint64_t bits = lattice__decode_number(decoder, UINT64_MAX);
                memcpy((char *)value + i * sizeof(bits), &bits, sizeof(bits));
            }
        }
    }
}
