/* A log entry holds many commands, since libraft applies one buffer at a time and each entry costs
 * a write. Numbers are little-endian:
 *     u64 version, and for each command: u64 size, the bytes, zeros up to a multiple of 8 */
#ifndef LATTICE_SYSTEM_QUORUM_ENTRY_H
#define LATTICE_SYSTEM_QUORUM_ENTRY_H

#include <lattice/state.h>

#include "base/buffer.h"

void lattice__entry_begin(struct lattice__buffer *entry);
void lattice__entry_add(struct lattice__buffer *entry, const lattice_command *command);

struct lattice__entry_reader {
    char *at, *end;
};
lattice_status lattice__entry_open(struct lattice__entry_reader *reader, void *bytes, size_t size,
                                   lattice_error *error);
/* Lends the next command. Call it while `at` is before `end`. */
lattice_status lattice__entry_next(struct lattice__entry_reader *reader, lattice_command *command,
                                   lattice_error *error);

#endif
