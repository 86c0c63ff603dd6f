/* What the benchmarks' own clients share. */
#ifndef LATTICE_TESTS_BENCH_BENCH_H
#define LATTICE_TESTS_BENCH_BENCH_H

#include <stdio.h>
#include <stdlib.h>

#include <lattice/error.h>

/* Where each call puts its error. */
static lattice_error error;

static inline void require(int condition)
{
    if (!condition) {
        fprintf(stderr, "Error: %s\n",
                error.status ? error.message : "an argument, a file or a result is wrong");
        exit(EXIT_FAILURE);
    }
}

#endif
