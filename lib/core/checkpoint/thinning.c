#include "core/checkpoint/thinning.h"

#include <string.h>

#include "base/macros.h"

/* The one whose neighbours are nearest each other on a logarithmic scale of age. */
static size_t least_missed(const struct lattice__generation *all, size_t count)
{
    /* Ages count from when the next is due, so that the newest has one too. */
    double newest_ms = (double)all[count - 1].time_ms;
    double next_ms = newest_ms + GREATER(newest_ms - (double)all[count - 2].time_ms, 1);
    size_t chosen = 0;
    double least = 0;
    for (size_t i = 1; i + 1 < count; i++) {
        double gap =
            (next_ms - (double)all[i - 1].time_ms) / (next_ms - (double)all[i + 1].time_ms);
        if (!chosen || gap < least) {
            chosen = i;
            least = gap;
        }
    }
    return chosen;
}

size_t lattice__generations_thin(struct lattice__generation *all, size_t count, uint32_t keep,
                                 uint64_t keep_bytes)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += all[i].size_bytes;
    while (count > 1 && ((keep && count > keep) || (keep_bytes && bytes > keep_bytes))) {
        size_t at = least_missed(all, count--);
        struct lattice__generation given_up = all[at];
        memmove(&all[at], &all[at + 1], (count - at) * sizeof(*all));
        all[count] = given_up;
        bytes -= given_up.size_bytes;
    }
    return count;
}
