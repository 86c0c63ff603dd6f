/* The record of a job's output is a run of entries. Each has eight bytes of time, one of stream,
 * three of size and one of its origin's size, little-endian, and then its origin and its text. */
#ifndef LATTICE_CORE_LOGS_ENTRY_H
#define LATTICE_CORE_LOGS_ENTRY_H

#include <stdint.h>

#include "base/buffer.h"

enum {
    LATTICE__LOG_FORMAT_VERSION = 1, /* The first byte of a segment, and of a chunk's index. */
    LATTICE__LOG_HEADER_BYTES = 13,
    LATTICE__LONGEST_LOG_ORIGIN = UINT8_MAX,
    LATTICE__LONGEST_LOG_TEXT = 64 << 10,
    LATTICE__LOG_SEGMENT_BYTES = 4 << 20, /* No segment or chunk holds more, with its headers. */
};

/* The first three are those of LogStream. */
enum lattice__log_stream {
    LATTICE__LOG_OUTPUT = 1,
    LATTICE__LOG_ERROR = 2,
    LATTICE__LOG_NOTICE = 3,
    LATTICE__LOG_END = 4, /* An attempt's last entry, which alone has no text. */
};

struct lattice__log_entry {
    uint64_t time_us;
    enum lattice__log_stream stream;
    const char *text;
    size_t size;
    const char *origin; /* The node of the rank that wrote it. It has no terminator. */
    size_t origin_size; /* 0 for what was written where it was recorded. */
};

static inline size_t lattice__log_entry_get_stored_size(const struct lattice__log_entry *entry)
{
    return LATTICE__LOG_HEADER_BYTES + entry->origin_size + entry->size;
}

void lattice__log_header_write(const struct lattice__log_entry *entry,
                               unsigned char header[LATTICE__LOG_HEADER_BYTES]);
/* Leaves `text` and `origin` alone. False if no entry has such a header. */
bool lattice__log_header_read(const void *header, struct lattice__log_entry *entry);

void lattice__log_entry_append(struct lattice__buffer *entries,
                               const struct lattice__log_entry *entry);
/* Reads the entry at `*at`, and moves past it. False at the end, or where one is cut short. */
bool lattice__log_entry_next(const struct lattice__buffer *entries, size_t *at,
                             struct lattice__log_entry *entry);
/* `recorder` is the node whose record has the entry. */
bool lattice__log_entry_is_from(const struct lattice__log_entry *entry, const char *recorder,
                                const char *node);
size_t lattice__log_entry_count_newlines(const struct lattice__log_entry *entry);

struct lattice__log_time {
    char text[40]; /* 2026-03-01T10:00:00.250Z */
};
struct lattice__log_time lattice__log_time(uint64_t time_us);

#endif
