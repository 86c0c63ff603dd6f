/* A chunk is two zstd frames. The first is one that `zstd -d` skips, and holds the index: the
 * version, and a frame of the entries' headers and origins. The second holds their text. */
#ifndef LATTICE_SYSTEM_LOGS_CHUNK_H
#define LATTICE_SYSTEM_LOGS_CHUNK_H

#include <lattice/error.h>

#include "core/logs/entry.h"

enum {
    LATTICE__LARGEST_LOG_CHUNK_BYTES = 2 * LATTICE__LOG_SEGMENT_BYTES
};

/* These append, and open libzstd. An entry that is cut short is left out. */
lattice_status lattice__log_chunk_pack(const struct lattice__buffer *entries,
                                       struct lattice__buffer *chunk, lattice_error *error);
/* Fails with CORRUPT. */
lattice_status lattice__log_chunk_unpack(const struct lattice__buffer *chunk,
                                         struct lattice__buffer *entries, lattice_error *error);
/* Leaves only its entries. Like the last, it fails with UNSUPPORTED for a later format. */
lattice_status lattice__log_segment_unpack(struct lattice__buffer *segment, lattice_error *error);

#endif
