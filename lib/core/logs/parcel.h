/* Tells a job's supervisor on which node a rank's output was written, through the pipe that carries
 * the output, so that it keeps its place among the script's.
 *
 * A parcel is one atomic write: the pipe's key, a byte with the size of the node's name, two with
 * that of the text, the name and the text. The supervisor passes on only the text. */
#ifndef LATTICE_CORE_LOGS_PARCEL_H
#define LATTICE_CORE_LOGS_PARCEL_H

#include <sys/stat.h>

#include "core/logs/entry.h"

enum {
    LATTICE__LARGEST_PARCEL_BYTES = 4096,
    /* In the mode of a pipe whose reader unwraps parcels. No other pipe has a use for it. */
    LATTICE__TAKES_PARCELS = S_ISVTX,
};

/* It differs between pipes, so that even a copy of another's parcels stays as it is. */
struct lattice__parcel_key {
    unsigned char bytes[16];
};
struct lattice__parcel_key lattice__parcel_key(uint64_t pipe_inode);

struct lattice__parcel {
    char bytes[LATTICE__LARGEST_PARCEL_BYTES];
    size_t size, text_size;
};

/* Takes as much of `text` as fits, in whole lines where it can: others may write in between. */
void lattice__parcel_wrap(const struct lattice__parcel_key *key, const char *node, const char *text,
                          size_t size, struct lattice__parcel *parcel);
/* Sets the text and origin of `entry` to the first parcel of `bytes`, or to what comes before it.
 * Gives the number of bytes that it has used. Whatever is not a whole parcel is text. */
size_t lattice__parcel_unwrap(const struct lattice__parcel_key *key, const char *bytes, size_t size,
                              struct lattice__log_entry *entry);

#endif
