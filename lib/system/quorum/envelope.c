#include "system/quorum/envelope.h"

#include <endian.h>
#include <string.h>

#include "base/error.h"

enum {
    ENVELOPE_VERSION = 1
};

static lattice_hash check_of(struct lattice__envelope envelope, const void *contents, size_t size)
{
    envelope.check = lattice_ledger_hash_entry(contents, size);
    return lattice_ledger_hash_entry(&envelope, sizeof(envelope));
}

struct lattice__envelope lattice__envelope_seal(uint64_t quorum_id, uint64_t index,
                                                const void *contents, size_t size)
{
    struct lattice__envelope envelope = { htole64(ENVELOPE_VERSION), htole64(quorum_id),
                                          htole64(index) };
    envelope.check = check_of(envelope, contents, size);
    return envelope;
}

lattice_status lattice__envelope_open(const void *snapshot, size_t size, uint64_t index,
                                      lattice_error *error)
{
    struct lattice__envelope envelope;
    if (size < sizeof(envelope))
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "", "it is cut short");
    memcpy(&envelope, snapshot, sizeof(envelope));
    lattice_hash check =
        check_of(envelope, (const char *)snapshot + sizeof(envelope), size - sizeof(envelope));
    if (memcmp(&check, &envelope.check, sizeof(check)) != 0 || le64toh(envelope.index) != index)
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "", "its checksum is wrong");
    if (le64toh(envelope.version) != ENVELOPE_VERSION)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "Run the release that wrote it.",
                             "release %s cannot read this snapshot", lattice_version());
    return LATTICE_OK;
}

uint64_t lattice__envelope_get_quorum_id(const void *snapshot)
{
    struct lattice__envelope envelope;
    memcpy(&envelope, snapshot, sizeof(envelope));
    return le64toh(envelope.quorum_id);
}
