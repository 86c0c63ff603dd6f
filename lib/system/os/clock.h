#ifndef LATTICE_SYSTEM_OS_CLOCK_H
#define LATTICE_SYSTEM_OS_CLOCK_H

#include <stdint.h>

/* Since the Unix epoch. For records; it can jump. */
uint64_t lattice__wall_ms(void);
/* For deadlines. */
uint64_t lattice__monotonic_ms(void);
void lattice__sleep_ms(uint64_t ms);

#endif
