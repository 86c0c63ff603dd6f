#ifndef LATTICE_SYSTEM_OS_CLOCK_H
#define LATTICE_SYSTEM_OS_CLOCK_H

#include <stdint.h>

#define DAY_MS (UINT64_C(24) * 60 * 60 * 1000)

/* Since the Unix epoch. For records; it can jump. */
uint64_t lattice__wall_ms(void);
/* For deadlines. */
uint64_t lattice__monotonic_ms(void);
uint64_t lattice__monotonic_us(void);
void lattice__sleep_ms(uint64_t ms);

#endif
