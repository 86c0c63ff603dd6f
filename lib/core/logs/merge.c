#include "core/logs/merge.h"

#include <stdio.h>
#include <string.h>

static const char *const stream_names[] = {
    [LATTICE__LOG_OUTPUT] = "stdout",
    [LATTICE__LOG_ERROR] = "stderr",
    [LATTICE__LOG_NOTICE] = "notice",
    [LATTICE__LOG_END] = "notice",
};

/* NULL if a lane that has more to come might have an earlier entry. */
static struct lattice__log_lane *find_earliest(struct lattice__log_lane *const *lanes, size_t count)
{
    struct lattice__log_lane *earliest = NULL;
    uint64_t earliest_us = 0;
    for (size_t i = 0; i < count; i++) {
        struct lattice__log_entry entry;
        if (!lattice__log_entry_next(&lanes[i]->entries, &(size_t){ lanes[i]->at }, &entry)) {
            if (lanes[i]->has_more)
                return NULL;
        } else if (!earliest || entry.time_us < earliest_us) {
            earliest = lanes[i];
            earliest_us = entry.time_us;
        }
    }
    return earliest;
}

/* A stamp, or a notice, must not land in the middle of somebody else's line. */
static bool needs_new_line(const struct lattice__log_merge *merge,
                           const struct lattice__log_lane *lane,
                           const struct lattice__log_entry *entry)
{
    if (!merge->open_lane)
        return false;
    return entry->stream == LATTICE__LOG_NOTICE ||
           (merge->has_timestamps &&
            (merge->open_lane != lane || merge->open_stream != entry->stream ||
             !lattice__log_entry_is_from(entry, lane->node, merge->open_node)));
}

static void add_entry(struct lattice__log_merge *merge, const struct lattice__log_lane *lane,
                      const struct lattice__log_entry *entry, struct lattice__buffer *text)
{
    if (needs_new_line(merge, lane, entry)) {
        lattice__buffer_append_text(text, "\n");
        merge->open_lane = NULL;
    }
    struct lattice__log_time time = { "" };
    if (merge->has_timestamps) {
        time = lattice__log_time(entry->time_us);
        snprintf(merge->open_node, sizeof(merge->open_node), "%.*s",
                 entry->origin_size ? (int)entry->origin_size : LATTICE__LONGEST_LOG_ORIGIN,
                 entry->origin_size ? entry->origin : lane->node);
    }
    for (size_t at = 0, size; at < entry->size; at += size) {
        bool goes_by_lines = merge->has_timestamps || merge->lines_to_skip;
        const char *start = entry->text + at;
        const char *end = goes_by_lines ? memchr(start, '\n', entry->size - at) : NULL;
        size = end ? (size_t)(end - start) + 1 : entry->size - at;
        if (merge->lines_to_skip) {
            merge->lines_to_skip -= end != NULL;
            continue;
        }
        if (merge->has_timestamps && !merge->open_lane)
            lattice__buffer_format(text, "%s %s %s ", time.text, merge->open_node,
                                   stream_names[entry->stream]);
        lattice__buffer_append(text, start, size);
        merge->open_lane = start[size - 1] == '\n' ? NULL : lane;
        merge->open_stream = entry->stream;
    }
}

void lattice__log_merge(struct lattice__log_merge *merge, struct lattice__log_lane *const *lanes,
                        size_t count, size_t enough_bytes, struct lattice__buffer *text)
{
    struct lattice__log_lane *lane;
    struct lattice__log_entry entry;
    while (text->size < enough_bytes && (lane = find_earliest(lanes, count)) &&
           lattice__log_entry_next(&lane->entries, &lane->at, &entry)) {
        add_entry(merge, lane, &entry, text);
        merge->time_us = GREATER(merge->time_us, entry.time_us);
    }
}
