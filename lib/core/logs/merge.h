/* Turns the records of a job's nodes into one text, in the order of time. */
#ifndef LATTICE_CORE_LOGS_MERGE_H
#define LATTICE_CORE_LOGS_MERGE_H

#include "core/logs/entry.h"

/* What has come from one node. */
struct lattice__log_lane {
    const char *node;
    struct lattice__buffer entries;
    size_t at;
    bool has_more; /* So once its entries are used up, the others must wait for it. */
};

struct lattice__log_merge {
    bool has_timestamps;
    uint64_t lines_to_skip;
    uint64_t time_us;                                /* Of the last entry that was taken. */
    const struct lattice__log_lane *open_lane;       /* Whose line is unfinished, or NULL, */
    enum lattice__log_stream open_stream;            /* on which stream, */
    char open_node[LATTICE__LONGEST_LOG_ORIGIN + 1]; /* and from where. */
};

static inline bool lattice__log_lane_is_empty(const struct lattice__log_lane *lane)
{
    return !lattice__log_entry_next(&lane->entries, &(size_t){ lane->at },
                                    &(struct lattice__log_entry){ 0 });
}

/* Appends whole entries to `text`, until that has `enough_bytes` or the next is not known. */
void lattice__log_merge(struct lattice__log_merge *merge, struct lattice__log_lane *const *lanes,
                        size_t count, size_t enough_bytes, struct lattice__buffer *text);

#endif
