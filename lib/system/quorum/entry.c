#include "system/quorum/entry.h"

#include <endian.h>
#include <string.h>

#include "base/error.h"

enum {
    ENTRY_VERSION = 1
};

static size_t padding_after(size_t size)
{
    return -size % sizeof(uint64_t);
}

static void write_number(struct lattice__buffer *entry, uint64_t number)
{
    number = htole64(number);
    lattice__buffer_append(entry, &number, sizeof(number));
}

void lattice__entry_begin(struct lattice__buffer *entry)
{
    write_number(entry, ENTRY_VERSION);
}

void lattice__entry_add(struct lattice__buffer *entry, const lattice_command *command)
{
    write_number(entry, command->size);
    lattice__buffer_append(entry, command->data, command->size);
    lattice__buffer_append(entry, &(uint64_t){ 0 }, padding_after(command->size));
}

static lattice_status cut_short(lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_CORRUPT, "", "an entry of the Raft log is cut short");
}

static lattice_status read_number(struct lattice__entry_reader *reader, uint64_t *number,
                                  lattice_error *error)
{
    if (reader->end - reader->at < (ptrdiff_t)sizeof(*number))
        return cut_short(error);
    memcpy(number, reader->at, sizeof(*number));
    *number = le64toh(*number);
    reader->at += sizeof(*number);
    return LATTICE_OK;
}

lattice_status lattice__entry_open(struct lattice__entry_reader *reader, void *bytes, size_t size,
                                   lattice_error *error)
{
    *reader = (struct lattice__entry_reader){ bytes, (char *)bytes + size };
    uint64_t version;
    TRY(read_number(reader, &version, error));
    if (version != ENTRY_VERSION)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "Run the release that wrote it.",
                             "release %s cannot read this Raft log", lattice_version());
    return LATTICE_OK;
}

lattice_status lattice__entry_next(struct lattice__entry_reader *reader, lattice_command *command,
                                   lattice_error *error)
{
    uint64_t size;
    TRY(read_number(reader, &size, error));
    size_t left = (size_t)(reader->end - reader->at);
    if (size > left || padding_after(size) > left - size)
        return cut_short(error);
    *command = (lattice_command){ reader->at, size };
    reader->at += size + padding_after(size);
    return LATTICE_OK;
}
