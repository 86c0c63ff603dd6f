/* What comes before a machine's bytes in a snapshot. libraft keeps no checksum of them. */
#ifndef LATTICE_SYSTEM_QUORUM_ENVELOPE_H
#define LATTICE_SYSTEM_QUORUM_ENVELOPE_H

#include <lattice/ledger.h>

/* As it is stored: the numbers are little-endian. */
struct lattice__envelope {
    uint64_t version;
    uint64_t quorum_id; /* Chosen at random by its first member, so that two quorums never mix. */
    uint64_t index;
    lattice_hash check;
};

struct lattice__envelope lattice__envelope_seal(uint64_t quorum_id, uint64_t index,
                                                const void *contents, size_t size);
/* Checks a whole snapshot. Fails with CORRUPT or UNSUPPORTED. */
lattice_status lattice__envelope_open(const void *snapshot, size_t size, uint64_t index,
                                      lattice_error *error);
/* Of one that has been checked. */
uint64_t lattice__envelope_get_quorum_id(const void *snapshot);

#endif
