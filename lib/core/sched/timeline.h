/* Jobs in the order of a time, and then of id. It is an AVL tree whose links live inside the jobs,
 * so moving a job between timelines cannot fail. NULL is an empty timeline. */
#ifndef LATTICE_SCHED_TIMELINE_H
#define LATTICE_SCHED_TIMELINE_H

#include <stdbool.h>
#include <stdint.h>

struct entry {
    uint64_t time_ms, id;      /* Set by the caller, and fixed while in a timeline. */
    struct entry *children[2]; /* The earlier, and the later. */
    int height;
    uint32_t part; /* Orders the extensions of a job, which have its id. */
};

void lattice__timeline_insert(struct entry **timeline, struct entry *entry);
void lattice__timeline_remove(struct entry **timeline, struct entry *entry);

/* NULL if it is empty. */
struct entry *lattice__timeline_first(struct entry *timeline);

/* A walk through a timeline, which must not change meanwhile. */
struct cursor {
    struct entry *path[64]; /* A tree of that height would not fit in memory. */
    int depth;
};

/* These give the first entry, and each later one; NULL at the end. */
struct entry *lattice__cursor_begin(struct cursor *cursor, struct entry *timeline);
struct entry *lattice__cursor_next(struct cursor *cursor);

static inline bool lattice__timeline_is_earlier(const struct entry *a, const struct entry *b)
{
    if (a->time_ms != b->time_ms)
        return a->time_ms < b->time_ms;
    return a->id != b->id ? a->id < b->id : a->part < b->part;
}

#endif
