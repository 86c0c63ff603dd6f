/* The verdicts on recent requests, so that a retry acts once. Zeroed, it is empty. */
#ifndef LATTICE_CORE_STATE_REQUESTS_H
#define LATTICE_CORE_STATE_REQUESTS_H

#include "base/buffer.h"
#include "core/message/message.h"

/* As a snapshot holds it: the numbers are little-endian. */
struct lattice__request_record {
    uint8_t hash[12];
    uint32_t time_seconds;
    uint64_t result;
};

struct lattice__requests {
    struct lattice__request_record *items; /* The oldest first. Those before `first` are gone. */
    size_t first, count, capacity;
    /* An item's place plus 1, by its hash. A busy minute leaves most of a million items, for which
     * a general map would take four times the memory. */
    uint32_t *slots;
    size_t slot_count;
};

/* `origin` may be NULL. One without a request id is never found. */
bool lattice__requests_find(const struct lattice__requests *requests, const PB(Origin) *origin,
                            uint64_t *result);
/* Makes room for one, so that adding it cannot fail. */
lattice_status lattice__requests_prepare(struct lattice__requests *requests,
                                         const PB(Origin) *origin, lattice_error *error);
void lattice__requests_add(struct lattice__requests *requests, const PB(Origin) *origin,
                           uint64_t time_ms, uint64_t result);

/* Lends them all. */
ProtobufCBinaryData lattice__requests_save(const struct lattice__requests *requests);
/* Fails with CORRUPT or NOMEM. */
lattice_status lattice__requests_restore(struct lattice__requests *requests,
                                         ProtobufCBinaryData bytes, lattice_error *error);
void lattice__requests_clear(struct lattice__requests *requests);

#endif
