#include "system/os/clock.h"

#include <time.h>

static uint64_t read_us(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

uint64_t lattice__wall_ms(void)
{
    return read_us(CLOCK_REALTIME) / 1000;
}

uint64_t lattice__monotonic_ms(void)
{
    return read_us(CLOCK_MONOTONIC) / 1000;
}

uint64_t lattice__monotonic_us(void)
{
    return read_us(CLOCK_MONOTONIC);
}

void lattice__sleep_ms(uint64_t ms)
{
    nanosleep(&(struct timespec){ (time_t)(ms / 1000), (long)(ms % 1000) * 1000000 }, NULL);
}
