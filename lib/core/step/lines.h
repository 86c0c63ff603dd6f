/* Cuts what a rank writes into pieces that can be mixed with those of other ranks. */
#ifndef LATTICE_CORE_STEP_LINES_H
#define LATTICE_CORE_STEP_LINES_H

#include <stdint.h>

#include "base/buffer.h"

/* Zeroed, it gives whole lines with no label. */
struct lattice__lines {
    struct lattice__buffer held; /* Append what the rank writes. */
    size_t taken;
    char label[16];
    bool is_unbuffered;
};

/* Each line will start with the rank, as wide as the step's last, and end with a newline. */
void lattice__lines_set_label(struct lattice__lines *lines, uint32_t rank, uint32_t rank_count);

/* Replaces `piece` with the next, which fits one message. False if none is ready. A line is cut
 * only if it is too long for that, or if `is_last` says that its end will not come. */
bool lattice__lines_take(struct lattice__lines *lines, bool is_last, struct lattice__buffer *piece);

#endif
