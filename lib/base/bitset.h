/* Sets of small numbers, as arrays of words. The sets in one call have the same number of words. */
#ifndef LATTICE_BASE_BITSET_H
#define LATTICE_BASE_BITSET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Without a processor flag the compiler's builtin is a library call, which is slower than this. */
static inline size_t lattice__count_bits(uint64_t word)
{
    word -= word >> 1 & 0x5555555555555555;
    word = (word & 0x3333333333333333) + (word >> 2 & 0x3333333333333333);
    return ((word + (word >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56;
}

static inline size_t lattice__bitset_words(size_t bits)
{
    return (bits + 63) / 64;
}

static inline bool lattice__bitset_has(const uint64_t *set, size_t bit)
{
    return set[bit / 64] >> (bit % 64) & 1;
}

static inline void lattice__bitset_put(uint64_t *set, size_t bit, bool is_member)
{
    set[bit / 64] = (set[bit / 64] & ~(UINT64_C(1) << (bit % 64))) | (uint64_t)is_member
                                                                         << (bit % 64);
}

void lattice__bitset_empty(uint64_t *set, size_t words);
void lattice__bitset_copy(uint64_t *set, const uint64_t *other, size_t words);
void lattice__bitset_unite(uint64_t *set, const uint64_t *other, size_t words);
void lattice__bitset_subtract(uint64_t *set, const uint64_t *other, size_t words);
/* `result` may be `a` or `b`. */
void lattice__bitset_intersect(uint64_t *result, const uint64_t *a, const uint64_t *b,
                               size_t words);

size_t lattice__bitset_count(const uint64_t *set, size_t words);
size_t lattice__bitset_count_common(const uint64_t *a, const uint64_t *b, size_t words);
/* Counts the members from `first` up to, but without, `end`, which must be greater. */
size_t lattice__bitset_count_range(const uint64_t *set, size_t first, size_t end);
size_t lattice__bitset_count_common_range(const uint64_t *a, const uint64_t *b, size_t first,
                                          size_t end);

/* The least member from `first` on; `end` if there is none before that. */
size_t lattice__bitset_next(const uint64_t *set, size_t first, size_t end);

/* Declares `bit`, and gives it each member below `end` in turn. */
#define BITSET_FOR_EACH(bit, set, end) \
    for (size_t bit = 0; ((bit) = lattice__bitset_next(set, bit, end)) < (end); (bit)++)

void lattice__bitset_add_range(uint64_t *set, size_t first, size_t end);
/* Moves the least members of a range, up to `most`, to another set. Returns how many. */
size_t lattice__bitset_move_range(uint64_t *from, uint64_t *to, size_t first, size_t end,
                                  size_t most);

#endif
