/* A length of time in round words, such as "40 s" or "3 days". */
#ifndef LATTICE_BASE_SPAN_H
#define LATTICE_BASE_SPAN_H

#include <stdint.h>

struct lattice__span {
    char text[32];
};

struct lattice__span lattice__span(uint64_t ms);

#endif
