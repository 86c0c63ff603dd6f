/* A circular list whose links live inside its items. */
#ifndef LATTICE_BASE_LIST_H
#define LATTICE_BASE_LIST_H

#include <stdbool.h>

#include "base/macros.h"

/* Both the head and each link. Zeroed, it is an empty list or an item that is in none. */
struct lattice__list {
    struct lattice__list *next, *previous;
};

static inline bool lattice__list_is_empty(const struct lattice__list *head)
{
    return !head->next || head->next == head;
}

static inline bool lattice__list_is_linked(const struct lattice__list *link)
{
    return link->next != NULL;
}

/* Does nothing to a link that is in no list. */
static inline void lattice__list_remove(struct lattice__list *link)
{
    if (!link->next)
        return;
    link->previous->next = link->next;
    link->next->previous = link->previous;
    *link = (struct lattice__list){ 0 };
}

/* Moves `link` to the end of the list, out of any that it was in. */
static inline void lattice__list_append(struct lattice__list *head, struct lattice__list *link)
{
    lattice__list_remove(link);
    if (!head->next)
        head->next = head->previous = head;
    *link = (struct lattice__list){ .next = head, .previous = head->previous };
    head->previous->next = link;
    head->previous = link;
}

static inline void *lattice__list_item_after(const struct lattice__list *head,
                                             const struct lattice__list *link, size_t offset)
{
    return link && link->next && link->next != head ? (char *)link->next - offset : NULL;
}

/* NULL if the list is empty. */
#define LIST_FIRST(head, type, member) \
    ((type *)lattice__list_item_after(head, head, offsetof(type, member)))
#define LIST_NEXT(head, item, type, member) \
    ((type *)lattice__list_item_after(head, &(item)->member, offsetof(type, member)))

/* Declares `item`. The body may remove or free it, but no other. */
#define LIST_FOR_EACH(item, head, type, member)                                   \
    for (__typeof__(type) *(item) = LIST_FIRST(head, type, member), *item##_next; \
         (item) && (item##_next = LIST_NEXT(head, item, type, member), true);     \
         (item) = item##_next)

#endif
