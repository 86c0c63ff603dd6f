/* Counts bytes with no store for each, which is what bounds a plain histogram.
 *
 * The bytes are parted into four groups by their two highest bits. Within a group, each becomes a
 * word with one of 64 bits set, and counting the bytes is then counting the set bits in each
 * position. Carry-save adders do that for eight words at a time, in two instructions. */
#include <immintrin.h>
#include <string.h>

#include "core/tensor/histogram.h"

#define TARGET __attribute__((target("avx512f,avx512bw,avx512vbmi2,popcnt")))
#define INLINE static inline TARGET __attribute__((always_inline))

enum {
    GROUPS = 4,
    GROUP_VALUES = 64,
    WORDS = 8, /* In a vector. */
    DIGITS = 5,
    BATCH = WORDS << DIGITS, /* The bytes that can carry out of the highest digit once. */
    /* The last batch is padded, and its last word is read whole. */
    PADDING = BATCH + 64,
    GROUP_ROOM = TALLY_LENGTH + PADDING,
};

_Static_assert(TALLY_LENGTH >> DIGITS <= UINT8_MAX && WORDS * ((1 << DIGITS) - 1) <= UINT8_MAX,
               "carries and digits are summed in bytes");

/* Adds `a` and `b` to `*digit`, bit by bit, and returns the carries. */
INLINE __m512i add_bits(__m512i *digit, __m512i a, __m512i b)
{
    enum {
        PARITY = 0x96,
        CARRY_GIVEN_PARITY = 0xb2, /* Of a, the parity and b, which spares a copy of the digit. */
    };
    *digit = _mm512_ternarylogic_epi64(*digit, a, b, PARITY);
    return _mm512_ternarylogic_epi64(a, *digit, b, CARRY_GIVEN_PARITY);
}

/* Of every eighth byte from `bytes` on, since a rotation heeds only the six lowest bits. */
INLINE __m512i one_bit_words(const uint8_t *bytes)
{
    return _mm512_rolv_epi64(_mm512_set1_epi64(1), _mm512_loadu_si512(bytes));
}

/* Binary digits of a counter for each bit of a vector. */
struct digits {
    __m512i ones, twos, fours, eights, sixteens;
};

INLINE __m512i add_four(struct digits *digits, const uint8_t *bytes)
{
    __m512i first = add_bits(&digits->ones, one_bit_words(bytes), one_bit_words(bytes + 1));
    __m512i second = add_bits(&digits->ones, one_bit_words(bytes + 2), one_bit_words(bytes + 3));
    return add_bits(&digits->twos, first, second);
}

INLINE __m512i add_eight(struct digits *digits, const uint8_t *bytes)
{
    __m512i first = add_four(digits, bytes);
    return add_bits(&digits->fours, first, add_four(digits, bytes + 4));
}

INLINE __m512i add_sixteen(struct digits *digits, const uint8_t *bytes)
{
    __m512i first = add_eight(digits, bytes);
    return add_bits(&digits->eights, first, add_eight(digits, bytes + sizeof(__m512i)));
}

/* Byte i is `weight` times the number of words that have bit i set. */
INLINE __m512i count_positions(const uint64_t *words, char weight)
{
    __m512i counts = { 0 };
#pragma GCC unroll 8
    for (size_t i = 0; i < WORDS; i++)
        counts = _mm512_mask_add_epi8(counts, words[i], counts, _mm512_set1_epi8(weight));
    return counts;
}

INLINE __m512i widen_eight(const uint8_t *bytes)
{
    return _mm512_cvtepu8_epi64(_mm_loadl_epi64((const __m128i *)bytes));
}

static TARGET void tally_group(uint64_t *counts, const uint8_t *bytes, size_t batches)
{
    struct digits digits = { 0 };
    _Alignas(64) uint64_t carries[TALLY_LENGTH / BATCH][WORDS], rest[DIGITS][WORDS];
    for (size_t i = 0; i < batches; i++, bytes += BATCH) {
        __m512i first = add_sixteen(&digits, bytes);
        __m512i second = add_sixteen(&digits, bytes + BATCH / 2);
        _mm512_store_si512(carries[i], add_bits(&digits.sixteens, first, second));
    }
    memcpy(rest, &digits, sizeof(rest));

    __m512i carried = { 0 }, units = { 0 };
    for (size_t i = 0; i < batches; i++)
        carried = _mm512_add_epi8(carried, count_positions(carries[i], 1));
    for (size_t i = 0; i < DIGITS; i++)
        units = _mm512_add_epi8(units, count_positions(rest[i], (char)(1 << i)));

    _Alignas(64) uint8_t high[GROUP_VALUES], low[GROUP_VALUES];
    _mm512_store_si512(high, carried);
    _mm512_store_si512(low, units);
    for (size_t i = 0; i < GROUP_VALUES; i += WORDS) {
        __m512i sum = (widen_eight(high + i) << DIGITS) + widen_eight(low + i);
        _mm512_storeu_si512(counts + i, _mm512_loadu_si512(counts + i) + sum);
    }
}

INLINE uint8_t *append(uint8_t *end, __m512i bytes, uint64_t chosen)
{
    _mm512_storeu_si512(end, _mm512_mask_compress_epi8(bytes, chosen, bytes));
    return end + __builtin_popcountll(chosen);
}

TARGET void lattice__tally_avx512(struct tally *tally, const uint8_t *bytes, size_t length)
{
    _Alignas(64) uint8_t groups[GROUPS][GROUP_ROOM];
    uint8_t *ends[GROUPS] = { groups[0], groups[1], groups[2], groups[3] };
    for (size_t i = 0; i < length; i += sizeof(__m512i)) {
        __m512i some = _mm512_loadu_si512(bytes + i);
        uint64_t highest = _mm512_movepi8_mask(some);
        uint64_t second = _mm512_movepi8_mask(_mm512_add_epi8(some, some));
        ends[0] = append(ends[0], some, ~highest & ~second);
        ends[1] = append(ends[1], some, ~highest & second);
        ends[2] = append(ends[2], some, highest & ~second);
        ends[3] = append(ends[3], some, highest & second);
    }
    for (size_t group = 0; group < GROUPS; group++)
        for (size_t i = 0; i < PADDING; i += sizeof(__m512i))
            _mm512_storeu_si512(ends[group] + i, _mm512_setzero_si512());
    for (size_t group = 0; group < GROUPS; group++) {
        size_t count = ends[group] - groups[group], batches = (count + BATCH - 1) / BATCH;
        uint64_t *counts = tally->tables[0] + group * GROUP_VALUES;
        if (count) {
            tally_group(counts, groups[group], batches);
            counts[0] -= batches * BATCH - count;
        }
    }
}
