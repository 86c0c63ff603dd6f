#include "core/sched/timeline.h"

#include "base/macros.h"

enum {
    EARLIER,
    LATER
};

static int height_of(const struct entry *entry)
{
    return entry ? entry->height : 0;
}

static void summarise(struct entry *entry)
{
    int earlier = height_of(entry->children[EARLIER]), later = height_of(entry->children[LATER]);
    entry->height = GREATER(earlier, later) + 1;
}

static void lift_child(struct entry **link, int side)
{
    struct entry *parent = *link, *child = parent->children[side];
    parent->children[side] = child->children[!side];
    child->children[!side] = parent;
    summarise(parent);
    summarise(child);
    *link = child;
}

static void rebalance(struct entry **link)
{
    struct entry **children = (*link)->children;
    int tall = height_of(children[LATER]) > height_of(children[EARLIER]);
    struct entry *child = children[tall];
    if (!child || child->height - height_of(children[!tall]) < 2) {
        summarise(*link);
        return;
    }
    if (child->children[!tall] && child->children[!tall]->height > height_of(child->children[tall]))
        lift_child(&children[tall], !tall);
    lift_child(link, tall);
}

static struct entry **link_towards(struct entry *parent, const struct entry *entry)
{
    return &parent->children[lattice__timeline_is_earlier(parent, entry) ? LATER : EARLIER];
}

void lattice__timeline_insert(struct entry **timeline, struct entry *entry)
{
    if (*timeline) {
        lattice__timeline_insert(link_towards(*timeline, entry), entry);
    } else {
        entry->children[EARLIER] = entry->children[LATER] = NULL;
        *timeline = entry;
    }
    rebalance(timeline);
}

void lattice__timeline_remove(struct entry **timeline, struct entry *entry)
{
    if (*timeline != entry) {
        lattice__timeline_remove(link_towards(*timeline, entry), entry);
    } else if (entry->children[LATER]) {
        struct entry *heir = lattice__timeline_first(entry->children[LATER]);
        lattice__timeline_remove(&entry->children[LATER], heir);
        heir->children[EARLIER] = entry->children[EARLIER];
        heir->children[LATER] = entry->children[LATER];
        *timeline = heir;
    } else {
        *timeline = entry->children[EARLIER];
        return;
    }
    rebalance(timeline);
}

struct entry *lattice__timeline_first(struct entry *timeline)
{
    while (timeline && timeline->children[EARLIER])
        timeline = timeline->children[EARLIER];
    return timeline;
}

static struct entry *descend(struct cursor *cursor, struct entry *entry)
{
    for (; entry; entry = entry->children[EARLIER])
        cursor->path[cursor->depth++] = entry;
    return cursor->depth ? cursor->path[cursor->depth - 1] : NULL;
}

struct entry *lattice__cursor_begin(struct cursor *cursor, struct entry *timeline)
{
    cursor->depth = 0;
    return descend(cursor, timeline);
}

struct entry *lattice__cursor_next(struct cursor *cursor)
{
    return descend(cursor, cursor->path[--cursor->depth]->children[LATER]);
}
