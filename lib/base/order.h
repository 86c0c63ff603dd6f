/* Comparisons for qsort() and bsearch(). */
#ifndef LATTICE_BASE_ORDER_H
#define LATTICE_BASE_ORDER_H

#include <stdint.h>

static inline int lattice__compare_uint64(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

#endif
