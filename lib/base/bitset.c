#include "base/bitset.h"

#include <string.h>

#include "base/macros.h"

/* Two words at a time, which any 64-bit processor can do in one instruction. */
typedef uint64_t pair __attribute__((vector_size(16)));

static inline pair load(const uint64_t *words)
{
    pair loaded;
    memcpy(&loaded, words, sizeof(loaded));
    return loaded;
}

static inline void store(uint64_t *words, pair value)
{
    memcpy(words, &value, sizeof(value));
}

void lattice__bitset_empty(uint64_t *set, size_t words)
{
    memset(set, 0, words * sizeof(*set));
}

void lattice__bitset_copy(uint64_t *set, const uint64_t *other, size_t words)
{
    memcpy(set, other, words * sizeof(*set));
}

void lattice__bitset_unite(uint64_t *set, const uint64_t *other, size_t words)
{
    for (size_t i = 0; i + 1 < words; i += 2)
        store(set + i, load(set + i) | load(other + i));
    if (words % 2)
        set[words - 1] |= other[words - 1];
}

void lattice__bitset_subtract(uint64_t *set, const uint64_t *other, size_t words)
{
    for (size_t i = 0; i + 1 < words; i += 2)
        store(set + i, load(set + i) & ~load(other + i));
    if (words % 2)
        set[words - 1] &= ~other[words - 1];
}

void lattice__bitset_intersect(uint64_t *result, const uint64_t *a, const uint64_t *b, size_t words)
{
    for (size_t i = 0; i + 1 < words; i += 2)
        store(result + i, load(a + i) & load(b + i));
    if (words % 2)
        result[words - 1] = a[words - 1] & b[words - 1];
}

size_t lattice__bitset_count(const uint64_t *set, size_t words)
{
    return lattice__bitset_count_common(set, set, words);
}

static inline pair load_common(const uint64_t *a, const uint64_t *b)
{
    return load(a) & load(b);
}

/* Each byte of the result counts the bits of that byte. */
static inline pair count_in_bytes(pair words)
{
    words -= words >> 1 & 0x5555555555555555;
    words = (words & 0x3333333333333333) + (words >> 2 & 0x3333333333333333);
    return (words + (words >> 4)) & 0x0f0f0f0f0f0f0f0f;
}

size_t lattice__bitset_count_common(const uint64_t *a, const uint64_t *b, size_t words)
{
    size_t count = 0, i = 0;
    for (; i + 8 <= words; i += 8) {
        pair first = load_common(a + i, b + i), second = load_common(a + i + 2, b + i + 2);
        pair third = load_common(a + i + 4, b + i + 4), fourth = load_common(a + i + 6, b + i + 6);
        /* Sets of nodes mostly come in long runs. */
        pair any = first | second | third | fourth, all = first & second & third & fourth;
        if (!(any[0] | any[1]))
            continue;
        if ((all[0] & all[1]) == UINT64_MAX) {
            count += 512;
            continue;
        }
        pair bytes = count_in_bytes(first) + count_in_bytes(second) + count_in_bytes(third) +
                     count_in_bytes(fourth);
        uint64_t sum = bytes[0] + bytes[1];
        sum = (sum & 0x00ff00ff00ff00ff) + (sum >> 8 & 0x00ff00ff00ff00ff);
        count += sum * 0x0001000100010001 >> 48;
    }
    for (; i < words; i++)
        count += lattice__count_bits(a[i] & b[i]);
    return count;
}

static inline size_t count_common_range(const uint64_t *a, const uint64_t *b, size_t first,
                                        size_t end)
{
    size_t i = first / 64, last = (end - 1) / 64;
    uint64_t head = a[i] & b[i] & UINT64_MAX << (first % 64);
    uint64_t tail_mask = UINT64_MAX >> (63 - (end - 1) % 64);
    if (i == last)
        return lattice__count_bits(head & tail_mask);
    size_t between = last - i - 1;
    return lattice__count_bits(head) + lattice__count_bits(a[last] & b[last] & tail_mask) +
           (between ? lattice__bitset_count_common(a + i + 1, b + i + 1, between) : 0);
}

size_t lattice__bitset_count_range(const uint64_t *set, size_t first, size_t end)
{
    return count_common_range(set, set, first, end);
}

size_t lattice__bitset_count_common_range(const uint64_t *a, const uint64_t *b, size_t first,
                                          size_t end)
{
    return count_common_range(a, b, first, end);
}

size_t lattice__bitset_next(const uint64_t *set, size_t first, size_t end)
{
    for (size_t bit = first; bit < end; bit = (bit | 63) + 1) {
        uint64_t rest = set[bit / 64] >> (bit % 64);
        if (rest)
            return LESSER(bit + (size_t)__builtin_ctzll(rest), end);
    }
    return end;
}

/* The part of a range that lies in the word of `bit`, from that bit on. */
static inline uint64_t mask_from(size_t bit, size_t end)
{
    uint64_t mask = UINT64_MAX << (bit % 64);
    return end <= (bit | 63) ? mask & ~(UINT64_MAX << (end % 64)) : mask;
}

void lattice__bitset_add_range(uint64_t *set, size_t first, size_t end)
{
    for (size_t bit = first; bit < end; bit = (bit | 63) + 1)
        set[bit / 64] |= mask_from(bit, end);
}

size_t lattice__bitset_move_range(uint64_t *from, uint64_t *to, size_t first, size_t end,
                                  size_t most)
{
    size_t moved = 0;
    for (size_t bit = first; bit < end && moved < most; bit = (bit | 63) + 1) {
        if (!from[bit / 64])
            continue;
        uint64_t word = from[bit / 64] & mask_from(bit, end);
        size_t count = lattice__count_bits(word);
        if (count > most - moved) {
            uint64_t rest = word;
            for (count = 0; count < most - moved; count++)
                rest &= rest - 1;
            word &= ~rest;
        }
        from[bit / 64] &= ~word;
        to[bit / 64] |= word;
        moved += count;
    }
    return moved;
}
