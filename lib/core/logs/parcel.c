#include "core/logs/parcel.h"

#include <string.h>

enum {
    KEY_BYTES = sizeof(struct lattice__parcel_key),
    HEAD_BYTES = KEY_BYTES + 3,
};

struct lattice__parcel_key lattice__parcel_key(uint64_t pipe_inode)
{
    /* UTF-8 never has the first byte. */
    struct lattice__parcel_key key = { { 0xf9, 0x8c, 0x1e, 0xc0, 0xa7, 0xfd, 0x93, 0xc1 } };
    memcpy(key.bytes + KEY_BYTES - sizeof(pipe_inode), &pipe_inode, sizeof(pipe_inode));
    return key;
}

void lattice__parcel_wrap(const struct lattice__parcel_key *key, const char *node, const char *text,
                          size_t size, struct lattice__parcel *parcel)
{
    size_t node_size = strnlen(node, LATTICE__LONGEST_LOG_ORIGIN);
    size_t room = sizeof(parcel->bytes) - HEAD_BYTES - node_size;
    if (size > room) {
        const char *end = memrchr(text, '\n', room);
        size = end ? (size_t)(end - text) + 1 : room;
    }
    const unsigned char sizes[] = { (uint8_t)node_size, (uint8_t)size, (uint8_t)(size >> 8) };
    char *next = mempcpy(parcel->bytes, key->bytes, KEY_BYTES);
    next = mempcpy(next, sizes, sizeof(sizes));
    memcpy(mempcpy(next, node, node_size), text, size);
    parcel->size = HEAD_BYTES + node_size + size;
    parcel->text_size = size;
}

/* A reader prints it between a line's time and its stream. */
static bool is_one_word(const char *text, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        if ((unsigned char)text[i] <= ' ' || (unsigned char)text[i] > '~')
            return false;
    }
    return true;
}

static bool open_parcel(const char *bytes, size_t size, struct lattice__log_entry *entry)
{
    if (size < HEAD_BYTES)
        return false;
    const unsigned char *sizes = (const unsigned char *)bytes + KEY_BYTES;
    entry->origin = bytes + HEAD_BYTES;
    entry->origin_size = sizes[0];
    entry->size = sizes[1] | (size_t)sizes[2] << 8;
    if (HEAD_BYTES + entry->origin_size + entry->size > size)
        return false;
    entry->text = entry->origin + entry->origin_size;
    return is_one_word(entry->origin, entry->origin_size);
}

static size_t find_key(const struct lattice__parcel_key *key, const char *bytes, size_t size)
{
    /* Text has no such byte, and memchr() is many times as fast. */
    const char *first = memchr(bytes, key->bytes[0], size);
    const char *found =
        first ? memmem(first, size - (size_t)(first - bytes), key->bytes, KEY_BYTES) : NULL;
    return found ? (size_t)(found - bytes) : size;
}

size_t lattice__parcel_unwrap(const struct lattice__parcel_key *key, const char *bytes, size_t size,
                              struct lattice__log_entry *entry)
{
    size_t plain_size = find_key(key, bytes, size);
    if (!plain_size && open_parcel(bytes, size, entry))
        return HEAD_BYTES + entry->origin_size + entry->size;
    entry->text = entry->origin = bytes;
    entry->origin_size = 0;
    return entry->size = plain_size ? plain_size : LESSER(size, KEY_BYTES);
}
