/* Passing quickly over the lines that cannot matter. */
#ifndef LATTICE_CORE_KERNEL_LOG_SEARCH_H
#define LATTICE_CORE_KERNEL_LOG_SEARCH_H

#include "core/kernel_log/span.h"

/* The first keyword, or `text.end`. */
const char *lattice__kernel_find_keyword(struct span text);
uint64_t lattice__kernel_count_lines(struct span text);

#endif
