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
    entry->height = 1;
    entry->shortest_limit_ms = entry->limit_ms;
    for (int side = EARLIER; side <= LATER; side++) {
        const struct entry *child = entry->children[side];
        if (child) {
            entry->height = GREATER(entry->height, child->height + 1);
            entry->shortest_limit_ms = LESSER(entry->shortest_limit_ms, child->shortest_limit_ms);
        }
    }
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
        struct entry *heir = lattice__timeline_first(entry->children[LATER], UINT64_MAX);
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

struct entry *lattice__timeline_first(struct entry *timeline, uint64_t longest_ms)
{
    struct entry *entry = timeline;
    while (entry && entry->shortest_limit_ms <= longest_ms) {
        struct entry *earlier = entry->children[EARLIER];
        if (earlier && earlier->shortest_limit_ms <= longest_ms)
            entry = earlier;
        else if (entry->limit_ms <= longest_ms)
            return entry;
        else
            entry = entry->children[LATER];
    }
    return NULL;
}

bool lattice__timeline_walk(struct entry *timeline, bool (*visit)(struct entry *, void *userdata),
                            void *userdata)
{
    return !timeline || (lattice__timeline_walk(timeline->children[EARLIER], visit, userdata) &&
                         visit(timeline, userdata) &&
                         lattice__timeline_walk(timeline->children[LATER], visit, userdata));
}
