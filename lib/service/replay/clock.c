#include "system/os/clock.h"

#include <lattice/replay.h>

uint64_t lattice_replay_read_clock_us(void *userdata)
{
    (void)userdata;
    return lattice__monotonic_us();
}
