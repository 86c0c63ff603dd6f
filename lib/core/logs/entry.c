#include "core/logs/entry.h"

#include <endian.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

void lattice__log_header_write(const struct lattice__log_entry *entry,
                               unsigned char header[LATTICE__LOG_HEADER_BYTES])
{
    uint64_t time_us = htole64(entry->time_us);
    uint32_t rest = htole32((uint32_t)entry->size << 8 | entry->stream);
    memcpy(header, &time_us, sizeof(time_us));
    memcpy(header + sizeof(time_us), &rest, sizeof(rest));
    header[LATTICE__LOG_HEADER_BYTES - 1] = (unsigned char)entry->origin_size;
}

bool lattice__log_header_read(const void *header, struct lattice__log_entry *entry)
{
    uint64_t time_us;
    uint32_t rest;
    memcpy(&time_us, header, sizeof(time_us));
    memcpy(&rest, (const char *)header + sizeof(time_us), sizeof(rest));
    uint32_t stream = le32toh(rest) & 0xff, size = le32toh(rest) >> 8;
    if (stream < LATTICE__LOG_OUTPUT || stream > LATTICE__LOG_END ||
        (size == 0) != (stream == LATTICE__LOG_END) || size > LATTICE__LONGEST_LOG_TEXT)
        return false;
    entry->time_us = le64toh(time_us);
    entry->stream = (enum lattice__log_stream)stream;
    entry->size = size;
    entry->origin_size = ((const unsigned char *)header)[LATTICE__LOG_HEADER_BYTES - 1];
    return true;
}

void lattice__log_entry_append(struct lattice__buffer *entries,
                               const struct lattice__log_entry *entry)
{
    unsigned char header[LATTICE__LOG_HEADER_BYTES];
    lattice__log_header_write(entry, header);
    lattice__buffer_append(entries, header, sizeof(header));
    if (entry->origin_size)
        lattice__buffer_append(entries, entry->origin, entry->origin_size);
    lattice__buffer_append(entries, entry->text, entry->size);
}

bool lattice__log_entry_next(const struct lattice__buffer *entries, size_t *at,
                             struct lattice__log_entry *entry)
{
    size_t left = entries->size - *at;
    if (left < LATTICE__LOG_HEADER_BYTES || !lattice__log_header_read(entries->data + *at, entry) ||
        lattice__log_entry_get_stored_size(entry) > left)
        return false;
    entry->origin = entries->data + *at + LATTICE__LOG_HEADER_BYTES;
    entry->text = entry->origin + entry->origin_size;
    *at += lattice__log_entry_get_stored_size(entry);
    return true;
}

bool lattice__log_entry_is_from(const struct lattice__log_entry *entry, const char *recorder,
                                const char *node)
{
    if (!entry->origin_size)
        return strcmp(recorder, node) == 0;
    return strlen(node) == entry->origin_size &&
           memcmp(node, entry->origin, entry->origin_size) == 0;
}

size_t lattice__log_entry_count_newlines(const struct lattice__log_entry *entry)
{
    size_t count = 0;
    for (size_t i = 0; i < entry->size; i++)
        count += entry->text[i] == '\n';
    return count;
}

struct lattice__log_time lattice__log_time(uint64_t time_us)
{
    struct lattice__log_time time;
    struct tm parts = { 0 };
    gmtime_r(&(time_t){ (time_t)(time_us / 1000000) }, &parts);
    size_t size = strftime(time.text, sizeof(time.text), "%Y-%m-%dT%H:%M:%S", &parts);
    snprintf(time.text + size, sizeof(time.text) - size, ".%03uZ",
             (unsigned)(time_us / 1000 % 1000));
    return time;
}
