/* Jobs in the order of a time, and then of id. It is an AVL tree whose links live inside the jobs,
 * so moving a job between timelines cannot fail. NULL is an empty timeline. */
#ifndef LATTICE_SCHED_TIMELINE_H
#define LATTICE_SCHED_TIMELINE_H

#include <stdbool.h>
#include <stdint.h>

struct entry {
    uint64_t time_ms, id, limit_ms; /* Set by the caller, and fixed while in a timeline. */
    uint64_t shortest_limit_ms;     /* Of this entry and those below it. */
    struct entry *children[2];      /* The earlier, and the later. */
    int height;
};

void lattice__timeline_insert(struct entry **timeline, struct entry *entry);
void lattice__timeline_remove(struct entry **timeline, struct entry *entry);

/* The earliest entry whose limit is at most `longest_ms`, or NULL. Takes logarithmic time. */
struct entry *lattice__timeline_first(struct entry *timeline, uint64_t longest_ms);

/* Visits the entries in order until `visit` returns false, and then returns false itself. */
bool lattice__timeline_walk(struct entry *timeline, bool (*visit)(struct entry *, void *userdata),
                            void *userdata);

static inline bool lattice__timeline_is_earlier(const struct entry *a, const struct entry *b)
{
    return a->time_ms != b->time_ms ? a->time_ms < b->time_ms : a->id < b->id;
}

#endif
