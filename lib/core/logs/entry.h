/* The record of a job's output is a run of entries. Each has eight bytes of time, one of stream and
 * three of size, little-endian, and then its text. */
#ifndef LATTICE_CORE_LOGS_ENTRY_H
#define LATTICE_CORE_LOGS_ENTRY_H

#include <stdint.h>

#include "base/buffer.h"

enum {
    LATTICE__LOG_HEADER_BYTES = 12,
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
};

void lattice__log_header_write(const struct lattice__log_entry *entry,
                               unsigned char header[LATTICE__LOG_HEADER_BYTES]);
/* Leaves `text` alone. False if no entry has such a header. */
bool lattice__log_header_read(const void *header, struct lattice__log_entry *entry);

void lattice__log_entry_append(struct lattice__buffer *entries,
                               const struct lattice__log_entry *entry);
/* Reads the entry at `*at`, and moves past it. False at the end, or where one is cut short. */
bool lattice__log_entry_next(const struct lattice__buffer *entries, size_t *at,
                             struct lattice__log_entry *entry);
size_t lattice__log_entry_count_newlines(const struct lattice__log_entry *entry);

struct lattice__log_time {
    char text[40]; /* 2026-03-01T10:00:00.250Z */
};
struct lattice__log_time lattice__log_time(uint64_t time_us);

#endif
