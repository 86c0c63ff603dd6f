#ifndef LATTICE_TESTS_CORE_TENSOR_FIXTURE_H
#define LATTICE_TESTS_CORE_TENSOR_FIXTURE_H

#include <lattice/tensor.h>

#include "../../support/test.h"

/* A loop test from PORTABLE to this runs once on each path that the processor has. */
#define PAST_THE_BEST_PATH ((int)lattice_simd_best() + 1)

/* By the definition of the format. */
double float16_value(uint16_t bits);

/* Stores `values` as `dtype`, `misalignment` bytes into an allocation that ends with them, and
 * rounds `values` to what the library should then read. Release it with free_tensor(). */
lattice_tensor make_tensor(double *values, size_t count, lattice_dtype dtype, size_t misalignment);
void free_tensor(const lattice_tensor *tensor, size_t misalignment);

#endif
