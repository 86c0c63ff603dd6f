#include "base/bitset.h"

#include <string.h>

#include "base/macros.h"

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
    for (size_t i = 0; i < words; i++)
        set[i] |= other[i];
}

void lattice__bitset_subtract(uint64_t *set, const uint64_t *other, size_t words)
{
    for (size_t i = 0; i < words; i++)
        set[i] &= ~other[i];
}

void lattice__bitset_intersect(uint64_t *result, const uint64_t *a, const uint64_t *b, size_t words)
{
    for (size_t i = 0; i < words; i++)
        result[i] = a[i] & b[i];
}

size_t lattice__bitset_count(const uint64_t *set, size_t words)
{
    return lattice__bitset_count_common(set, set, words);
}

size_t lattice__bitset_count_common(const uint64_t *a, const uint64_t *b, size_t words)
{
    size_t count = 0;
    for (size_t i = 0; i < words; i++) {
        if (a[i] & b[i])
            count += lattice__count_bits(a[i] & b[i]);
    }
    return count;
}

static inline size_t count_common_range(const uint64_t *a, const uint64_t *b, size_t first,
                                        size_t end)
{
    size_t count = 0, i = first / 64, last = end - 1;
    uint64_t word = a[i] & b[i] & UINT64_MAX << (first % 64);
    for (; i < last / 64; i++, word = a[i] & b[i])
        count += lattice__count_bits(word);
    return count + lattice__count_bits(word & UINT64_MAX >> (63 - last % 64));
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
