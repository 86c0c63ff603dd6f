/* Passing quickly over the lines that cannot matter. */
#ifndef LATTICE_CORE_KERNEL_LOG_SEARCH_H
#define LATTICE_CORE_KERNEL_LOG_SEARCH_H

#include "core/kernel_log/span.h"

/* For each of a keyword's three telling bytes, and each half of that byte: the keywords that have
 * each value there, as bits. */
struct keyword_sieve {
    uint8_t low[3][16], high[3][16];
    bool is_usable; /* The processor can look up 32 bytes in it at once. */
};
void lattice__kernel_make_sieve(struct keyword_sieve *zeroed);

/* The first keyword, or `text.end`. */
const char *lattice__kernel_find_keyword(const struct keyword_sieve *sieve, struct span text);
uint64_t lattice__kernel_count_lines(struct span text);

#endif
